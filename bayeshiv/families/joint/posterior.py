"""Draws each quantile's raw posterior, and the flexible fit that calibrates them."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayeshiv.design.joint import JointDesign
from bayeshiv.design.stages import FLEXIBLE
from bayeshiv.families import posterior
from bayeshiv.families.family import Run
from bayeshiv.families.joint.parameters import submodels
from bayeshiv.families.parameters import priors_in_force
from bayeshiv.families.quantiles import GROUP
from bayeshiv.graph.priors import Prior
from bayeshiv.parallel import spawn
from bayeshiv.sampling.draws import Draws

_FEWEST_TO_CALIBRATE = 400


def priors_for(model: Any, design: JointDesign) -> dict[str, Prior]:
    """With quantiles they include those of the calibration's error."""
    given, whole = dict(model.priors), replace(design, errors=FLEXIBLE)
    if design.errors == FLEXIBLE:
        # The user's prior is for the asymmetric Laplace's scale, which is another quantity.
        given.pop("sigma", None)
    return priors_in_force(
        design if model.quantile is None else whole, submodels(model, design), given
    )


def _calibrated(model: Any, design: JointDesign, draws: Draws, seed: Any) -> xr.Dataset:
    from bayeshiv.families.joint.calibration import calibrate

    rng = np.random.default_rng(seed)
    found = calibrate(design, draws, priors_for(model, design), model.quantiles, rng)
    group = posterior.labelled(design, draws, {})["posterior"].to_dataset()
    shift = np.stack([each.shift for each in found], axis=2)
    group = group[[*design.names, *design.effect_names]].assign(
        shift=(("chain", "draw", "quantile", "curve_parameter"), shift),
        stretch=(("quantile", "parameter"), np.stack([each.stretch for each in found])),
    )
    verdicts = [
        {"quantile": quantile, "reason": each.reason, "converged": each.converged}
        for quantile, each in zip(model.quantiles, found, strict=True)
    ]
    return group.assign_coords(quantile=model.quantiles).assign_attrs(verdicts=json.dumps(verdicts))


def draw(model: Any, design: JointDesign, run: Run) -> xr.DataTree:
    """ArviZ's groups. With quantiles they have a dimension for those, and there is one more."""
    sampler, seed = run.sampler, run.seed
    parts, attributes = submodels(model, design), {"sampler": sampler, "seed": str(seed)}

    def sample(own: JointDesign, name: str, own_seed: Any) -> tuple[Draws, Mapping[str, Any]]:
        priors = priors_for(model, own)
        return posterior.sample(own, parts, priors, replace(run, sampler=name), own_seed)

    if model.quantile is None:
        draws, timing = sample(design, sampler, seed)
        return posterior.labelled(design, draws, {**attributes, **timing})
    imputing, calibrating, *seeds = spawn(seed, 2 + len(model.quantiles))
    trees: list[xr.DataTree] = []
    timings, interrupted = [], False
    for quantile, own in zip(model.quantiles, seeds, strict=True):
        # Ctrl-C keeps the finished quantiles or, if there are none, the one that it cut short.
        try:
            draws, timing = sample(replace(design, errors=quantile), sampler, own)
            interrupted = draws.interrupted
        except KeyboardInterrupt:
            interrupted = True
            if not trees:
                raise
        if not (interrupted and trees):
            trees.append(posterior.labelled(design, draws, attributes))
            timings.append({**timing, "thin": draws.thin})
        if interrupted:
            model = replace(model, quantile=model.quantiles[: len(trees)])
            break
    # Even after Ctrl-C, since raw draws alone would give intervals that are too narrow.
    flexible = replace(design, errors=FLEXIBLE)
    draws, timing = sample(flexible, "blocked", imputing)
    if draws.interrupted and draws.population["sigma"].size < _FEWEST_TO_CALIBRATE:
        raise KeyboardInterrupt
    tree, began = trees[0], time.process_time()
    tree[GROUP] = _calibrated(model, flexible, draws, calibrating)
    for name in {"posterior", "sample_stats"} & tree.children.keys():
        joined = xr.concat([each[name].to_dataset() for each in trees], "quantile")
        tree[name] = joined.assign_coords(quantile=model.quantiles).transpose("chain", "draw", ...)
    tree.attrs |= {key: sum(each[key] for each in timings) for key in timings[0]}
    tree.attrs["interrupted"] = int(interrupted or draws.interrupted)
    tree.attrs["thin"] = max(each["thin"] for each in timings)
    tree.attrs["calibration_cpu_seconds"] = timing["cpu_seconds"] + time.process_time() - began
    return tree
