"""Draws a design's posterior with either sampler, and labels it for ArviZ."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bayeshiv import __version__
from bayeshiv.design import subjects
from bayeshiv.design.correlations import correlations_from_factor, factor_from_partials
from bayeshiv.design.stages import Design
from bayeshiv.errors import DataError
from bayeshiv.families.compiled import compiled_density
from bayeshiv.families.family import Run
from bayeshiv.families.parameters import Submodels
from bayeshiv.families.starts import central_start, dispersed_start
from bayeshiv.graph.mixed import build_graph
from bayeshiv.graph.priors import Prior
from bayeshiv.graph.subjects import SUBJECT_DIM
from bayeshiv.progress import progress_bar
from bayeshiv.results.convergence import Convergence
from bayeshiv.sampling import blocked, nuts
from bayeshiv.sampling.chain import compiled_sweeps
from bayeshiv.sampling.density import Density
from bayeshiv.sampling.draws import Draws

type Priors = Mapping[str, Prior]


def stopping_rule(design: Any, ess: float, vectors: Iterable[str] = ()) -> Callable[[Draws], bool]:
    def enough(draws: Draws) -> bool:
        population = {name: draws.population[name] for name in design.names}
        effects = [draws.subjects[name] for name in (*design.effect_names, *vectors)]
        diverged = int(np.sum(draws.statistics.get("diverging", 0)))
        convergence = Convergence.of(population, effects, diverged)
        # With few draws or one chain the standard is out of reach, however long the run.
        stored = population[design.names[0]].size
        return not replace(convergence, chains=2).problems(min(ess, stored / 2))

    return enough


def _valid_start(
    density: Density, propose: Callable[[], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """An unconstrained position that the priors and the order of the rates allow."""
    size = len(density.layout.effects)
    effects, surrogate = density.empty(size), density.empty(size + len(density.layout.pairs))
    for attempt in range(200):
        position = density.unconstrain(propose())
        outside = ~np.isfinite(position)
        # Where a prior excludes the data's guess, start anywhere inside it, ever more widely.
        position[outside] = rng.normal(-1, 1 + attempt / 20, outside.sum())
        if attempt >= 100:
            position += rng.standard_normal(len(position))
        position[density.layout.walled] = np.abs(position[density.layout.walled])
        out = np.empty(1 + len(position))
        if np.isfinite(density.call("population", position, effects, surrogate, out=out)).all():
            return position
    raise DataError("No starting point is possible. Check that the priors allow lambda1 > lambda2.")


def _blocked(
    design: Design,
    submodels: Submodels,
    priors: Priors,
    seed: int,
    chains: int,
    draws: int,
    ess: float,
    progress: bool,
) -> tuple[Draws, dict[str, Any]]:
    rule = stopping_rule(design, ess)
    with progress_bar(progress) as report:
        report("Preparing the sampler", 0.0)
        density, names = compiled_density(design, priors)
        compiled_sweeps()
        began = time.process_time()

        def named(result: Draws) -> Draws:
            population = dict(zip(names, result.population.values(), strict=True))
            for stage in design.stages:
                factor = factor_from_partials(np, stage, population)
                population |= correlations_from_factor(stage, factor)
            own = dict(zip(design.effect_names, result.subjects.values(), strict=True))
            own = subjects.shifted(design, population, own, undo=True)
            return replace(result, population=population, subjects=own)

        def start(rng: np.random.Generator) -> np.ndarray:
            def propose() -> np.ndarray:
                values = dispersed_start(design, submodels, centre, rng)
                for k in density.layout.walled:
                    # From far outside a tight prior, steps of that prior's size would never arrive.
                    most = priors[names[k]].bulk[0] * rng.uniform(1, 4)
                    values[names[k]] = min(values[names[k]], most)
                return np.array([values[name] for name in names])

            return _valid_start(density, propose, rng)

        centre = central_start(design, submodels)
        rngs = np.random.default_rng(seed).spawn(chains)
        starts = np.array([start(rng) for rng in rngs])
        result = blocked.sample(density, starts, rngs, draws, lambda d: rule(named(d)), report)
    made = next(iter(result.population.values())).shape[1]
    sweeps = blocked.WARM_UP_SWEEPS + made * result.thin
    return named(result), {"cpu_seconds": time.process_time() - began, "sweeps": sweeps}


def _nuts(
    design: Design,
    submodels: Submodels,
    priors: Priors,
    seed: int,
    chains: int,
    draws: int,
    ess: float,
    progress: bool,
) -> tuple[Draws, dict[str, Any]]:
    model, centre = build_graph(design, priors), central_start(design, submodels)
    rng = np.random.default_rng(seed)
    start: dict[str, Any] = {}
    for stage in design.stages:
        for name in stage.centred:
            mean = np.log(centre[name]) if name in stage.log_scale else centre[name]
            # At their mean exactly, a coefficient's gradient can be 0, and nutpie refuses to start.
            scatter = 0.1 * centre[f"sd_{name}"]
            start[stage.own(name)] = rng.normal(mean, scatter, len(design.subjects))
    start |= {
        name: centre[name]
        for name in priors
        if name in centre and priors[name].allows(centre[name])
    }
    # What is on a log scale, or standardised, can be scattered alike in every time unit.
    jittered = [
        rv.name
        for rv in model.free_RVs
        if rv.name.startswith("z_") or model.rvs_to_transforms[rv] is not None
    ]
    rule = stopping_rule(design, ess)
    result, seconds = nuts.sample(model, start, jittered, rng, chains, draws, rule, progress)
    return result, {"cpu_seconds": seconds}


SAMPLERS = {"blocked": _blocked, "nuts": _nuts}


def sample(
    design: Design, submodels: Submodels, priors: Priors, run: Run, seed: Any
) -> tuple[Draws, dict[str, Any]]:
    """The draws, and what they cost."""
    options = seed, run.chains, run.draws, run.ess, run.progress
    return SAMPLERS[run.sampler](design, submodels, priors, *options)


def _with_innovations(design: Design, draws: Draws) -> dict[str, np.ndarray]:
    """Add the non-centred variables of `build`'s graph, which PyMC would otherwise redraw."""
    missing = [
        (stage, name)
        for stage in design.stages
        for name in stage.parameters
        if name not in stage.centred and f"z_{name}" not in draws.subjects
    ]
    shape = draws.subjects[design.effect_names[0]].shape
    added = {f"z_{name}": np.empty(shape, np.float32) for _, name in missing}
    for chain in range(shape[0] if missing else 0):
        population = {name: x[chain] for name, x in draws.population.items()}
        own = {name: x[chain] for name, x in draws.subjects.items()}
        deviation = subjects.deviations(design.stages, population, design.covariates, own)
        for stage, name in missing:
            added[f"z_{name}"][chain] = subjects.innovation(stage, name, population, deviation)
    return draws.subjects | added


def provenance() -> dict[str, str]:
    versions = {f"{n}_version": version(n) for n in ("pymc", "pytensor", "nutpie", "numba")}
    return {"bayeshiv_version": __version__, **versions}


def labelled(design: Design, draws: Draws, attributes: Mapping[str, Any]) -> xr.DataTree:
    """ArviZ's groups. Observed rows are in the order of the cohort's timeline."""
    axes = "chain", "draw"
    shape = draws.population[design.names[0]].shape
    coords: dict[str, Any] = {axis: np.arange(n) for axis, n in zip(axes, shape, strict=True)}
    order = dict.fromkeys([*design.names, *draws.population])
    variables: dict[str, Any] = {name: (axes, draws.population[name]) for name in order}
    for name, values in _with_innovations(design, draws).items():
        variables[name] = (*axes, SUBJECT_DIM), values
    names = np.array(design.subjects, dtype=object)
    observed, positions = {}, {}
    constant: dict[str, Any] = {}
    for stage in design.stages:
        rows, dim = design.rows[stage.name].observed, f"{stage.name}_row"
        positions[dim], observed[stage.name] = rows.position, (dim, rows.value)
        columns = {"subject": names[rows.subject], "time": rows.time, "censoring": rows.side}
        constant |= {f"{stage.name}_{column}": (dim, x) for column, x in columns.items()}
    attributes = {**provenance(), **attributes}
    attributes |= {"thin": draws.thin, "interrupted": int(draws.interrupted)}
    groups = {
        "/": xr.Dataset(attrs=attributes),
        "posterior": xr.Dataset(variables, coords | {SUBJECT_DIM: names}),
        "observed_data": xr.Dataset(observed, positions),
        "constant_data": xr.Dataset(constant, positions),
    }
    if draws.statistics:
        statistics = {name: (axes, x) for name, x in draws.statistics.items()}
        groups["sample_stats"] = xr.Dataset(statistics, coords)
    return xr.DataTree.from_dict(groups)
