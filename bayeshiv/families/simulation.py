"""Simulated cohorts: a schedule of visits, and values drawn on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.design import subjects as subject_arrays
from bayeshiv.design.correlations import correlations_from_factor, factor_from_partials
from bayeshiv.design.stages import MOST_GROUPS, Design, Rows
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_names, check_number

type Times = Sequence[float] | Sequence[Sequence[float]]


def simulated_names(subjects: int) -> list[str]:
    return [f"sim-{k + 1:0{len(str(subjects))}d}" for k in range(subjects)]


def _visit_table(names: list[str], times: Times) -> pd.DataFrame:
    given: list[Any] = list(times)
    patterns = given if given and np.ndim(given[0]) else [given]
    own = [patterns[k % len(patterns)] for k in range(len(names))]
    subject = np.repeat(names, [len(pattern) for pattern in own])
    return pd.DataFrame({"subject": subject, "time": np.concatenate(own)})


def schedule(
    subjects: int,
    visits: Times | None = None,
    *,
    time_unit: str,
    rebound: Times | None = None,
    limit: float | None = 50,
    upper_limit: float | None = None,
    covariates: Mapping[str, Sequence[Any]] | None = None,
) -> Cohort:
    """A planned cohort with no measurements yet, to simulate or to predict on.

    Parameters
    ----------
    subjects : int
    visits, rebound : list
        Times since the start of ART, and since its interruption. Give a list of lists for
        several schedules, which the subjects take in turn.
    time_unit : {"day", "week", "month", "year"}
    limit, upper_limit : float, optional
        The assay's range, in copies/mL.
    covariates : dict, optional
        Values by column, which the subjects take in turn: ``{"arm": ["A", "B"]}``.

    Examples
    --------
    >>> len(schedule(20, [0, 2, 7, 14, 28], time_unit="day").visits)
    100
    """
    check_number("subjects", subjects, 1, whole=True)
    names = simulated_names(subjects)
    columns = {
        name: [values[k % len(values)] for k in range(subjects)]
        for name, values in (covariates or {}).items()
    }
    return Cohort(
        None if visits is None else _visit_table(names, visits),
        pd.DataFrame({"subject": names, **columns}),
        rebound=None if rebound is None else _visit_table(names, rebound),
        time_unit=time_unit,
        limit=limit,
        upper_limit=upper_limit,
        simulated=True,
    )


def checked_truth(
    design: Design, example: Mapping[str, float], given: Mapping[str, float]
) -> dict[str, float]:
    """Every population parameter: as `given`, or as in the `example`, or else 0."""
    check_names("truth", given, design.names)
    truth = {name: given.get(name, example.get(name, 0.0)) for name in design.names}
    scales = {
        name
        for stage in design.stages
        for name in (stage.noise, *stage.log_scale, *(f"sd_{p}" for p in stage.parameters))
    }
    for name, value in truth.items():
        check_number(f"The true {name}", value, 0 if name in scales else -np.inf)
    return {name: float(value) for name, value in truth.items()}


def viral_columns(loads: Iterable[Rows], size: int) -> dict[str, np.ndarray]:
    """Simulated viral loads along a timeline of this `size`, censored at each row's limits."""
    columns = {"log10_viral_load": np.full(size, np.nan)}
    columns |= {"below": np.zeros(size, dtype=bool), "above": np.zeros(size, dtype=bool)}
    for rows in loads:
        columns["log10_viral_load"][rows.position] = rows.value.clip(rows.lower, rows.upper)
        columns["below"][rows.position] = rows.value < rows.lower
        columns["above"][rows.position] = rows.value > rows.upper
    return columns


def _without_other_markers(drawn: Cohort, design: Design) -> Cohort:
    """A marker that was not simulated would pass for simulated, unless it is a covariate."""
    size, used = len(drawn.timeline()), {drawn.keyword_of(name) for name in design.variables}
    blank: dict[str, np.ndarray] = {}
    if "cd4" in drawn.roles and not (design.stage("cd4") or used & {"cd4", "sqrt_cd4"}):
        blank["cd4"] = np.full(size, np.nan)
    if "log10_viral_load" in drawn.roles and not any(stage.censored for stage in design.stages):
        blank |= viral_columns([], size)
    return drawn.with_values(pd.DataFrame(blank)) if blank else drawn


def with_truth(drawn: Cohort, source: Cohort, design: Design, own: Mapping[str, Any]) -> Cohort:
    """A simulated cohort that can be shared, with each subject's own parameters."""
    true = {
        f"true_{name}": x
        for stage in design.stages
        for name, x in zip(stage.parameters, stage.natural(np, own), strict=True)
    }
    tables, settings = _without_other_markers(drawn, design).to_parts()
    known = pd.DataFrame(true, index=list(design.subjects)).reindex(tables["subjects"]["subject"])
    tables["subjects"] = tables["subjects"].assign(**{k: v.to_numpy() for k, v in known.items()})
    return shareable(Cohort.from_parts(tables, settings), source, [*design.variables, *true])


def draw_cohort(
    cohort: Cohort,
    design: Design,
    truth: Mapping[str, float],
    cd4_transform: str | None,
    rng: np.random.Generator,
) -> Cohort:
    """New subjects and measurements at the cohort's visits, censored at each row's limits."""
    normals = rng.standard_normal((len(design.effect_names), len(design.subjects)))
    population = {name: np.array([value]) for name, value in truth.items()}
    drawn = subject_arrays.own_values(design.stages, population, design.covariates, normals)
    own = {name: x[0] for name, x in drawn.items()}
    size, columns, loads = len(cohort.timeline()), {}, []
    for stage in design.stages:
        rows, arguments = design.rows[stage.name], stage.natural(np, own)
        rows = rows.where(rows.measurable)
        value = stage.curve(np, rows.time, *(x[rows.subject] for x in arguments))
        value = value + truth[stage.noise] * rng.standard_normal(len(rows))
        if stage.censored:
            loads.append(replace(rows, value=value))
        else:
            columns["cd4"] = np.full(size, np.nan)
            counts = np.exp(value) if cd4_transform == "log" else np.square(value.clip(0))
            columns["cd4"][rows.position] = counts
    drawn_values = pd.DataFrame(viral_columns(loads, size) | columns)
    return with_truth(cohort.with_values(drawn_values), cohort, design, own)


def shareable(drawn: Cohort, source: Cohort, used: list[str]) -> Cohort:
    """A simulation on a real cohort's design, without its identifiers or unused columns.

    Columns with a few values, such as the arm, stay for other analyses to use.
    """
    if source.simulated:
        return drawn
    subjects = drawn.subjects.select_dtypes(exclude=["datetime", "datetimetz"])
    most = min(MOST_GROUPS, len(subjects) // 3)
    groups = [name for name in subjects if subjects[name].nunique() <= most and name != "start"]
    tables, settings = drawn.keep_columns([*used, *groups]).to_parts()
    names = dict(zip(subjects["subject"], simulated_names(len(subjects)), strict=True))
    tables["left_out"] = tables["left_out"].iloc[:0]
    for key, table in tables.items():
        relabelled = table["subject"].map(names).astype("str")
        tables[key] = table.assign(subject=relabelled).reset_index(drop=True)
    return Cohort.from_parts(tables, settings)


def prior_values(graph: Any, names: Iterable[str], draws: int, seed: Any) -> dict[str, np.ndarray]:
    """Draws of a graph's population parameters, whose priors are independent, in one pass.

    Compiling would cost more than it saves.
    """
    import pymc as pm
    from pymc.distributions.shape_utils import change_dist_size
    from pytensor.graph.replace import vectorize_graph

    names = list(names)
    many = {rv: change_dist_size(rv, draws) for rv in graph.free_RVs if rv.ndim == 0}
    outputs = vectorize_graph([graph[name] for name in names], many)
    arrays = pm.draw(outputs, 1, seed, mode="FAST_COMPILE")
    return dict(zip(names, arrays, strict=True))


def draw_prior(design: Design, model: Any, draws: int, seed: Any) -> pd.DataFrame:
    """Draws of the population parameters from a graph's priors, with the rates in order."""
    # The order is a potential, which drawing ignores. Spare draws replace those that break it.
    free = [rv.name for rv in model.free_RVs if rv.ndim == 0]
    values = prior_values(model, free, 4 * draws + 100, seed)
    kept = np.ones(len(values[free[0]]), dtype=bool)
    for stage in design.stages:
        values |= correlations_from_factor(stage, factor_from_partials(np, stage, values))
        if stage.ordered:
            kept &= values[stage.ordered[0]] > values[stage.ordered[1]]
    if kept.sum() < draws:
        raise DataError("These priors put lambda2 above lambda1 most of the time. Separate them.")
    return pd.DataFrame({name: values[name][kept][:draws] for name in design.names})
