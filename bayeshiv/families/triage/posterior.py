"""Default priors, and the posterior of the change-point model."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshiv.design.additive import INTERCEPT
from bayeshiv.design.coding import storable
from bayeshiv.errors import DataError
from bayeshiv.families.compiled import compiled_prior
from bayeshiv.families.family import Run
from bayeshiv.families.parameters import checked_priors
from bayeshiv.families.posterior import provenance, stopping_rule
from bayeshiv.families.triage.graph import PARTIAL, ROW, build_graph
from bayeshiv.families.triage.joining import SPREADS, TriageDesign
from bayeshiv.families.triage.terms import BASELINE, EARLY, LATE, SCALES, Terms
from bayeshiv.graph.additive import CORRELATIONS
from bayeshiv.graph.priors import Prior
from bayeshiv.progress import progress_bar
from bayeshiv.sampling import gaussian, independence, marginal, nuts
from bayeshiv.sampling.draws import Draws
from bayeshiv.units import days_in

type Priors = Mapping[str, Prior]

_USUAL_COUNT = 300


def default_priors(terms: Terms) -> dict[str, Prior]:
    """A term may move the count by about half of what patients differ by, over its usual range."""
    scale, year = SCALES[terms.scale], days_in("year") / days_in(terms.time_unit)
    steps = {LATE: year, EARLY: terms.change_point}
    steps |= {storable(name): terms.spreads[name] for name in terms.marker_inputs}
    sds = {name: scale.spread / 2 / step for name, step in steps.items()}
    sds |= {f"{BASELINE}:{name}": sd / 2 / scale.spread for name, sd in sds.items()}
    return {
        INTERCEPT: Prior("Normal", mu=scale.of_count(_USUAL_COUNT), sigma=scale.spread),
        BASELINE: Prior("Normal", mu=0.75, sigma=0.5),
        **{name: Prior("Normal", mu=0, sigma=sd) for name, sd in sds.items()},
        **dict.fromkeys(SPREADS[:2], Prior("HalfNormal", sigma=scale.spread)),
        SPREADS[2]: Prior("HalfNormal", sigma=scale.spread / 2 / year),
        CORRELATIONS: Prior("LKJ", eta=2),
    }


def priors_in_force(design: TriageDesign, given: Priors) -> dict[str, Prior]:
    defaults = default_priors(design.terms)
    names = [CORRELATIONS if name == SPREADS[3] else name for name in design.names]
    return checked_priors(
        {n: defaults[n] for n in names}, given, [CORRELATIONS], design.spreads[:3]
    )


def parameter_table(design: TriageDesign) -> pd.DataFrame:
    terms, unit = design.terms, SCALES[design.terms.scale].unit
    per_time = f"{unit} per {terms.time_unit}"
    known = {
        LATE: ("slope after the change point", per_time),
        EARLY: ("slope before the change point", per_time),
        **{
            storable(name): (f"change per unit of {name}, from {terms.centres[name]:g}", unit)
            for name in terms.marker_inputs
        },
    }
    rows = {name: ("coefficient", *words) for name, words in known.items()}
    for name, (_, own) in known.items():
        meaning = f"change in {name}'s coefficient with the baseline"
        rows[f"{BASELINE}:{name}"] = "coefficient", meaning, f"{own}, per {unit}"
    centre = f"{terms.centres[BASELINE]:g}"
    rows |= {
        INTERCEPT: ("mean", "a typical patient's count at the change point", unit),
        BASELINE: ("coefficient", f"change per unit of the baseline, from {centre}", ""),
        SPREADS[0]: ("noise", "SD of a count about the patient's own line", unit),
        SPREADS[1]: ("sd", "SD of the level at time 0 between patients", unit),
        SPREADS[2]: ("sd", "SD of the slope between patients", per_time),
        SPREADS[3]: ("correlation", "correlation of level and slope between patients", ""),
    }
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["kind", "meaning", "unit"])
    return table.loc[design.names].rename_axis("parameter")


def _log_density(priors: list[Prior], values: np.ndarray) -> np.ndarray:
    """One by one, so that only a new distribution compiles, and no new number of terms."""
    pairs = zip(priors, values.T[:, :, None], strict=True)
    return sum((independence.log_prior(*compiled_prior([p]), x) for p, x in pairs), np.zeros(1))


def _log_spread_prior(priors: Priors, names: Any, values: np.ndarray) -> np.ndarray:
    density = _log_density([priors[name] for name in names[:3]], values[:, :3])
    if CORRELATIONS not in priors:
        return density
    return density + (priors[CORRELATIONS].arguments["eta"] - 1) * np.log1p(-(values[:, 3] ** 2))


def problem(design: TriageDesign, priors: Priors) -> gaussian.Problem:
    """A coefficient's prior that is not normal has a normal stand-in here."""
    centre, sd = np.array([priors[name].bulk for name in design.terms.names]).T
    columns = np.column_stack([design.matrix, design.value])
    log_prior = partial(_log_spread_prior, priors, design.spreads)
    return gaussian.Problem(columns, design.fitted.time, design.subject, centre, sd**-2, log_prior)


def start(design: TriageDesign, priors: Priors) -> np.ndarray:
    """Unconstrained spreads that share out the least-squares residual, if the priors allow."""
    weights = np.linalg.lstsq(design.matrix, design.value)[0]
    sd = np.std(design.value - design.matrix @ weights) / np.sqrt(2)
    if sd < 1e-6 * design.value.std():
        raise DataError("The baseline and markers give CD4 exactly. Is a marker a copy of it?")
    guesses = zip(design.spreads[:3], [sd, sd, sd / design.fitted.time.max()], strict=False)
    allowed = [x if priors[name].allows(x) else priors[name].bulk[0] for name, x in guesses]
    return np.append(np.log(allowed), 0)[: len(design.spreads)]


def _fast(design: TriageDesign, priors: Priors, run: Run) -> tuple[Draws, float] | None:
    """Nothing, if a coefficient's prior is not normal and says more than the data do."""
    own = [priors[name] for name in design.terms.names]
    other = np.array([prior.distribution != "Normal" for prior in own])
    with progress_bar(run.progress) as report:
        report("Preparing the sampler", 0.0)
        for prior in (*np.array(own)[other], *(priors[name] for name in design.spreads[:3])):
            compiled_prior([prior])
        began, point, full = time.process_time(), start(design, priors), problem(design, priors)
        flat = replace(full, precision=full.precision * ~other)
        if other.any():
            variances = flat.conditional(gaussian.natural(point))[1].diagonal()
            if (variances * full.precision)[other].max() > 1:
                return None

        def others(coefficients: np.ndarray) -> np.ndarray:
            return _log_density([*np.array(own)[other]], coefficients[:, other])

        def named(found: np.ndarray, thin: int = 1) -> Draws:
            return Draws(
                dict(zip(design.names, np.moveaxis(found, -1, 0), strict=True)), {}, {}, thin
            )

        rule, rng = stopping_rule(design, run.ess), np.random.default_rng(run.seed)
        found = marginal.sample(
            flat, point, others if other.any() else None, run.chains, run.draws, rng,
            lambda draws: rule(named(draws)), report,
        )  # fmt: skip
    return found and (named(*found), time.process_time() - began)


def _nuts(design: TriageDesign, priors: Priors, run: Run) -> tuple[Draws, float]:
    full = problem(design, priors)
    spreads = gaussian.natural(marginal.mode(full, start(design, priors))[0])
    mode = zip(design.names, [*full.conditional(spreads)[0], *spreads], strict=True)
    first = {name: x for name, x in mode if name in priors and priors[name].allows(x)}
    jittered = [*design.spreads[:3], *[PARTIAL] * (CORRELATIONS in priors)]
    sizes = np.random.default_rng(run.seed), run.chains, run.draws
    rule = stopping_rule(design, run.ess)
    return nuts.sample(build_graph(design, priors), first, jittered, *sizes, rule, run.progress)


def draw(design: TriageDesign, priors: Priors, run: Run) -> xr.DataTree:
    fast = _fast(design, priors, run) if run.sampler == "fast" else None
    draws, seconds = fast or _nuts(design, priors, run)
    variables = {name: draws.population[name] for name in design.names}
    if CORRELATIONS in priors:
        variables[PARTIAL] = (1 + variables[SPREADS[3]]) / 2
    axes, shape = ("chain", "draw"), variables[INTERCEPT].shape
    coords = {axis: np.arange(size) for axis, size in zip(axes, shape, strict=True)}
    attributes: dict[str, Any] = provenance() | {"sampler": "independence" if fast else "nuts"}
    attributes |= {"seed": str(run.seed), "ess": float(run.ess), "cpu_seconds": seconds}
    attributes |= {"thin": draws.thin, "sweeps": shape[1] * draws.thin}
    names, rows = np.array(design.subjects, object), {ROW: design.position[design.is_fitted]}
    constant = {"cd4_subject": names[design.subject], "cd4_time": design.fitted.time}
    groups = {
        "/": xr.Dataset(attrs=attributes | {"interrupted": int(draws.interrupted)}),
        "posterior": xr.Dataset({n: (axes, x) for n, x in variables.items()}, coords),
        "observed_data": xr.Dataset({"cd4": (ROW, design.value)}, rows | {"subject": names}),
        "constant_data": xr.Dataset({n: (ROW, x) for n, x in constant.items()}, rows),
    }
    if draws.statistics:
        statistics = {name: (axes, x) for name, x in draws.statistics.items()}
        groups["sample_stats"] = xr.Dataset(statistics, coords)
    return xr.DataTree.from_dict(groups)
