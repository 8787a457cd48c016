"""Tables of fitted values: predictions, curves, residuals and subject effects."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from bayeshiv.design import subjects
from bayeshiv.design.stages import MEASURED, SIDES, Design, Rows, Stage, Who
from bayeshiv.families.description import check_number
from bayeshiv.families.patients import Patients, in_pieces
from bayeshiv.families.quantities import typical_subject

# Draws of one stage's curve at some times, as (draw, time).
type Curve = Callable[[Stage, np.ndarray], np.ndarray]

_POINTS, _AVERAGED_SUBJECTS = 80, 500
_BAND = {"estimate": 0.5, "lower": 0.025, "upper": 0.975}


def band(draws: np.ndarray) -> np.ndarray:
    """(row, `_BAND`) from (draw, row). NumPy sorts faster than it selects three quantiles."""
    ordered = np.sort(draws.T, axis=1)
    return ordered[:, (np.array([*_BAND.values()]) * (len(draws) - 1)).round().astype(int)]


def predictions(
    patients: Patients, timeline: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    design = patients.design
    columns = np.full((len(timeline), 5), np.nan)
    basis = np.full(len(timeline), "not modelled", dtype=object)
    for stage in [stage for stage in design.stages if stage.censored] or design.stages:
        rows = design.rows[stage.name]
        basis[rows.position] = patients.basis[rows.subject]
        # The same errors for every row, so that a row's interval does not depend on the others.
        errors = rng.standard_normal(patients.draws) * patients.population[stage.noise]
        for piece in in_pieces(len(rows), patients.draws):
            level = patients.level(stage, rows.subject[piece], rows.time[piece])
            true = band(level)
            # Each error with both signs keeps the interval centred.
            measured = band(np.concatenate([level + errors[:, None], level - errors[:, None]]))
            columns[rows.position[piece]] = np.hstack([true[:, :1], measured[:, 1:], true[:, 1:]])
    names = ["estimate", "lower", "upper", "true_lower", "true_upper"]
    table = timeline[["subject", "time", "phase"]]
    return table.assign(**dict(zip(names, columns.T, strict=True)), basis=basis)


def typical_curve(
    design: Design, population: Mapping[str, np.ndarray], stage: Stage, time: np.ndarray
) -> np.ndarray:
    """The `Curve` of the subject with the cohort's mean covariates and no deviation."""
    count = len(design.subjects)
    spaced = np.linspace(0, count - 1, min(count, _AVERAGED_SUBJECTS)).astype(int)
    columns = design.columns(stage, *np.broadcast_arrays(spaced[:, None], time))
    who = Who(
        {name: x[:, None] for name, x in population.items()},
        typical_subject(design, population),
        {name: x.mean() for name, x in design.terms.items()},
    )
    return design.level(np, stage, who, time, [x.mean(axis=0) for x in columns])


def own_curves(patients: Patients) -> dict[str, Curve]:
    def curve(k: int, stage: Stage, time: np.ndarray) -> np.ndarray:
        return patients.level(stage, np.full(len(time), k), time)

    return {name: partial(curve, k) for k, name in enumerate(patients.design.subjects)}


def checked_times(what: str, times: Sequence[float]) -> np.ndarray:
    listed = np.ravel(times).tolist()
    for time in listed or [listed]:
        check_number(what, time, 0)
    return np.array(listed, float)


def curve_table(
    fitted: Design, groups: Mapping[str, Curve], times: Sequence[float] | None
) -> pd.DataFrame:
    """Bands of each group's curve in each stage."""
    tables = []
    for stage in fitted.stages:
        # Points crowd toward time 0, where these curves bend.
        grid = fitted.rows[stage.name].observed.time.max() * np.linspace(0, 1, _POINTS) ** 2
        grid = grid if times is None else checked_times("Each of a curve's times", times)
        for group, curve in groups.items():
            columns = {"stage": stage.name, "group": group, "time": grid}
            bands = dict(zip(_BAND, band(curve(stage, grid)).T, strict=True))
            tables.append(pd.DataFrame(columns | bands))
    return pd.concat(tables, ignore_index=True)


def beyond_limits(scores: np.ndarray, side: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standard normals from the tail beyond each censored row's score."""
    from scipy.special import log_ndtr, ndtri_exp

    return -side * ndtri_exp(log_ndtr(-side * scores) - rng.standard_exponential(scores.shape))


def fitted_and_scores(
    patients: Patients, stage: Stage, rows: Rows
) -> tuple[np.ndarray, np.ndarray]:
    """As (draw, row), the curve and the error as a standard normal."""
    fitted, who = patients.level(stage, rows.subject, rows.time), patients.at(rows.subject)
    return fitted, patients.design.normal_scores(stage, who, rows.time, rows.value - fitted)


def observations(patients: Patients, rng: np.random.Generator) -> pd.DataFrame:
    design, tables = patients.design, []
    for stage in design.stages:
        rows = design.rows[stage.name].observed
        (fitted,), (residual,) = fitted_and_scores(patients.some(slice(-1, None)), stage, rows)
        drawn = beyond_limits(residual, rows.side, rng)
        columns = {
            "stage": stage.name,
            "subject": np.array(design.subjects)[rows.subject],
            "time": rows.time,
            "value": rows.value,
            "side": pd.Series(rows.side).map(SIDES),
            "fitted": fitted,
            "residual": np.where(rows.side == MEASURED, residual, drawn),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def effects(patients: Patients) -> pd.DataFrame:
    design, population = patients.design, patients.population
    deviation = subjects.deviations(design.stages, population, design.covariates, patients.own)
    tables = []
    for stage in design.stages:
        # A subject with no rows in a stage would only echo the population.
        seen = np.unique(design.rows[stage.name].observed.subject)
        for name in stage.parameters:
            columns = {
                "stage": stage.name,
                "parameter": name,
                "subject": np.array(design.subjects)[seen],
                "estimate": deviation[name].mean(axis=0)[seen],
                "standardised": deviation[name][-1, seen] / population[f"sd_{name}"][-1],
            }
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)
