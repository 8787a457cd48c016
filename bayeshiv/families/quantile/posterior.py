"""Draws each quantile's posterior with either sampler, calibrates them, and labels the result."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import xarray as xr

from bayeshiv.design.additive import AdditiveDesign
from bayeshiv.design.correlations import partial
from bayeshiv.design.stages import correlation
from bayeshiv.families.compiled import compiled_prior
from bayeshiv.families.posterior import provenance, stopping_rule
from bayeshiv.families.quantiles import GROUP
from bayeshiv.graph.additive import CORRELATIONS, basis_dim, build_graph
from bayeshiv.graph.priors import Prior
from bayeshiv.graph.subjects import SUBJECT_DIM
from bayeshiv.parallel import Workers, as_completed, spawn
from bayeshiv.progress import Report, progress_bar
from bayeshiv.resampling.calibration import Calibrated, calibrate
from bayeshiv.sampling import nuts
from bayeshiv.sampling.draws import Draws
from bayeshiv.sampling.gibbs import quantile as gibbs

# The axes of `Calibrated`'s arrays, after the quantile's. Its other fields are kept as JSON.
_AXES = {
    "estimate": ["coefficient"],
    "covariance": ["coefficient", "other_coefficient"],
    "influence": [SUBJECT_DIM, "coefficient"],
    "bounds": ["end", "coefficient"],
    "coefficients": ["sample", "coefficient"],
    "rise": ["sample", "coefficient"],
    "error_quantile": ["sample"],
    "location_covariance": ["sample", "effect", "other_effect"],
    "mixture": ["sample", "property", "component"],
    "own_sd": ["sample"],
    "spread": ["coefficient"],
    "effects": ["sample", SUBJECT_DIM, "effect"],
    "effect_covariance": ["sample", "effect", "other_effect"],
}


def _named(design: AdditiveDesign, draws: gibbs.QuantileDraws) -> Draws:
    fixed = draws.coefficients[..., : len(design.fixed)]
    scalars = np.concatenate([fixed, draws.sigma[..., None], draws.smooth_sd, draws.effect_sd], -1)
    population = dict(zip(design.scalar_names, np.moveaxis(scalars, -1, 0), strict=True))
    matrix, place = draws.correlation, list(design.effects).index
    for first, second in design.stage.pairs:
        population[correlation(first, second)] = matrix[..., place(first), place(second)]
    vectors = dict(zip(design.effect_names, np.moveaxis(draws.effects, -1, 0), strict=True))
    vectors |= {name: draws.coefficients[..., block] for name, block in design.blocks.items()}
    return Draws(population, vectors, thin=draws.thin)


def _unnamed(design: AdditiveDesign, quantile: float, draws: Draws) -> gibbs.QuantileDraws:
    sigma, effects = draws.population["sigma"], list(design.effects)

    def stacked(names: Sequence[str]) -> np.ndarray:
        return np.dstack([np.empty((*sigma.shape, 0)), *(draws.population[n] for n in names)])

    own = np.empty((*sigma.shape, len(design.subjects), len(effects)), np.float32)
    for k, name in enumerate(design.effect_names):
        own[..., k] = draws.subjects[name]
    return gibbs.QuantileDraws(
        quantile,
        np.dstack([stacked([*design.fixed]), *(draws.subjects[name] for name in design.smooths)]),
        sigma,
        stacked([f"sd_{name}" for name in design.smooths]),
        stacked([f"sd_{name}" for name in effects]),
        stacked([partial(a, b) for k, b in enumerate(effects) for a in effects[:k]]),
        own,
        draws.thin,
    )


@dataclass(frozen=True)
class Sampling:
    """What every quantile's run shares."""

    design: AdditiveDesign
    priors: Mapping[str, Prior]
    sampler: str
    chains: int
    draws: int
    ess: float

    def problem(self) -> tuple[gibbs.Regression, gibbs.Priors]:
        design, rows = self.design, self.design.rows
        listed = [self.priors[name] for name in design.scalar_names]
        centres, scales = np.array([prior.bulk for prior in listed]).T
        size = len(design.fixed)
        eta = self.priors[CORRELATIONS].arguments["eta"] if design.stage.pairs else 1.0
        regression = gibbs.Regression(
            rows.value,
            design.matrix[:, :size],
            list(design.smooths.values()),
            design.effect_matrix,
            rows.subject,
            rows.side,
        )
        stand_ins = centres[:size], scales[:size]
        return regression, gibbs.Priors(*compiled_prior(listed), *stand_ins, centres, eta)

    def _nuts(self, quantile: float, seed: np.random.SeedSequence) -> tuple[Draws, float]:
        design, rng = self.design, np.random.default_rng(seed)
        model = build_graph(design, self.priors, [quantile])
        fitted = np.linalg.lstsq(design.matrix[:, : len(design.fixed)], design.rows.value)[0]
        start = {
            n: x for n, x in zip(design.fixed, fitted, strict=True) if self.priors[n].allows(x)
        }
        jittered = [rv.name for rv in model.free_RVs if rv.name not in design.fixed]
        rule = stopping_rule(design, self.ess, design.smooths)
        return nuts.sample(model, start, jittered, rng, self.chains, self.draws, rule, False)

    def run(
        self, job: tuple[float, Any, Report | None]
    ) -> tuple[gibbs.QuantileDraws, Draws, float]:
        """One quantile's draws in both forms, and their CPU seconds."""
        (quantile, seed, report), design = job, self.design
        if self.sampler == "nuts":
            named, seconds = self._nuts(quantile, seed)
            result, interrupted = _unnamed(design, quantile, named), named.interrupted
        else:
            rule, problem, began = (
                stopping_rule(design, self.ess, design.smooths),
                self.problem(),
                time.process_time(),
            )
            result = gibbs.sample_quantile(
                *problem,
                quantile,
                seed=seed,
                chains=self.chains,
                draws=self.draws,
                enough=lambda draws: rule(_named(design, draws)),
                report=report,
            )
            named, interrupted = _named(design, result), result.interrupted
            seconds = time.process_time() - began
        if interrupted:
            raise _CutShort(result, named, seconds)
        return result, named, seconds


class _CutShort(KeyboardInterrupt):
    """Ctrl-C, with what the quantile in hand had drawn."""


def _until_interrupted(finished: Iterator[tuple[int, Any]]) -> tuple[list[Any], bool]:
    """The finished quantiles in order. If Ctrl-C leaves none, the one that it cut short."""
    found: dict[int, Any] = {}
    try:
        found.update(finished)
    except KeyboardInterrupt as interrupt:
        if not found and not isinstance(interrupt, _CutShort):
            raise
        return [found[k] for k in sorted(found)] or [interrupt.args], True
    return [found[k] for k in sorted(found)], False


def draw(
    sampling: Sampling, quantiles: Sequence[float], seed: int, workers: Workers, progress: bool
) -> xr.DataTree:
    """ArviZ's groups with a dimension `quantile`, and the calibrated results in one more."""
    calibrating, *seeds = spawn(seed, 1 + len(quantiles))
    with progress_bar(progress) as report:
        report("Preparing the sampler", 0.0)
        problem = sampling.problem()

        def reporter(quantile: float) -> Report:
            return lambda text, share: report(f"Quantile {quantile:g}: {text.lower()}", share)

        jobs = [(q, own, reporter(q)) for q, own in zip(quantiles, seeds, strict=True)]
        finished = as_completed(
            sampling.run,
            jobs,
            workers=workers,
            progress=lambda done, total: report(f"{done} of {total} quantiles", done / total),
        )
        results, interrupted = _until_interrupted(finished)
        raw, named, seconds = zip(*results, strict=True)
        # Even after Ctrl-C, since raw draws alone would give intervals that are too narrow.
        began = time.process_time()
        calibrated = calibrate(
            *problem,
            raw,
            seed=calibrating,
            chains=max(sampling.chains, 2),
            ess=sampling.ess,
            report=lambda _, share: report("Calibrating", share),
        )
    attributes: dict[str, Any] = provenance() | {"sampler": sampling.sampler, "seed": str(seed)}
    attributes["interrupted"] = int(interrupted)
    attributes |= {"cpu_seconds": sum(seconds), "thin": max(draws.thin for draws in named)}
    attributes["sweeps"] = sum(each.sweeps for each in raw)
    attributes["calibration_cpu_seconds"] = time.process_time() - began
    groups = _raw_groups(sampling.design, named, [each.quantile for each in raw])
    groups |= {"/": xr.Dataset(attrs=attributes), GROUP: _calibrated_group(calibrated)}
    return xr.DataTree.from_dict(groups)


def _raw_groups(
    design: AdditiveDesign, named: Sequence[Draws], quantiles: Sequence[float]
) -> dict[str, xr.Dataset]:
    axes, rows = ("chain", "draw", "quantile"), design.rows
    chains, length = named[0].population["sigma"].shape
    coords = dict(zip(axes, (range(chains), range(length), list(quantiles)), strict=True))
    last = dict.fromkeys(design.effect_names, SUBJECT_DIM) | {
        n: basis_dim(n) for n in design.smooths
    }
    variables: dict[str, Any] = {
        name: (axes, np.stack([each.population[name] for each in named], 2))
        for name in design.names
    }
    for name, axis in last.items():
        variables[name] = (*axes, axis), np.stack([each.subjects[name] for each in named], 2)
    subjects, row = np.array(design.subjects, dtype=object), {"response_row": rows.position}
    columns = {"subject": subjects[rows.subject], "time": rows.time, "censoring": rows.side}
    groups = {
        "posterior": xr.Dataset(variables, coords | {SUBJECT_DIM: subjects}),
        "observed_data": xr.Dataset({"response": ([*row], rows.value)}, row),
        "constant_data": xr.Dataset(
            {f"response_{k}": ([*row], x) for k, x in columns.items()}, row
        ),
    }
    if statistics := named[0].statistics:
        stacked = {
            k: (axes, np.stack([each.statistics[k] for each in named], 2)) for k in statistics
        }
        groups["sample_stats"] = xr.Dataset(stacked, coords)
    return groups


def _calibrated_group(calibrated: Sequence[Calibrated]) -> xr.Dataset:
    arrays = {
        name: (["quantile", *axes], np.stack([getattr(each, name) for each in calibrated]))
        for name, axes in _AXES.items()
    }
    others = [field.name for field in fields(Calibrated) if field.name not in _AXES]
    verdicts = [{name: getattr(each, name) for name in others} for each in calibrated]
    quantiles = {"quantile": [each.quantile for each in calibrated]}
    return xr.Dataset(arrays, quantiles, {"verdicts": json.dumps(verdicts)})


def read_calibrated(idata: xr.DataTree) -> dict[float, Calibrated]:
    group = idata[GROUP].to_dataset()
    verdicts = {each["quantile"]: each for each in json.loads(group.attrs["verdicts"])}
    return {
        q: Calibrated(**verdicts[q], **{name: group[name].values[k] for name in _AXES})
        for k, q in enumerate(group["quantile"].values.tolist())
    }
