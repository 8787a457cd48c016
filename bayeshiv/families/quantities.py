"""Clinical quantities of curves, and their summaries when some draws are infinite."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design import curves, subjects
from bayeshiv.design.stages import Design, Stage
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_number
from bayeshiv.families.patients import Patients, in_pieces
from bayeshiv.units import days_in

# A level that is not crossed within a century is never crossed.
_SEARCHED_DAYS = np.concatenate([[0], np.geomspace(0.25, 36525, 100)])
_BISECTIONS, _TURN_BISECTIONS, _INSTANT = 16, 8, 1e-6
# Shares of a window, from its end back. The second shows whether a curve has turned by the end.
_WINDOW = np.insert(np.linspace(1, 0, 8) ** 2, 1, 1 - _INSTANT)
_IMAGINED_SUBJECTS, _CHANCE_DRAWS = 2048, 1000
_TURN_ONCE = curves.decay, curves.rebound
FALLS, RISES = -1, 1

type Arguments = Sequence[np.ndarray]
type Excess = Callable[[np.ndarray | float, Arguments], np.ndarray]


@dataclass(frozen=True)
class Quantity:
    """A function of one stage's curve arguments. A `chance` is the share of subjects with 1."""

    stage: Stage
    unit: str
    compute: Callable[[Arguments], np.ndarray]
    chance: bool = False


def half_life(rate: np.ndarray) -> np.ndarray:
    """Infinite for a phase that does not fall."""
    return np.divide(np.log(2), rate, out=np.full(rate.shape, np.inf), where=rate > 0)


def _excess(stage: Stage, level: float, direction: int) -> Excess:
    """How far beyond `level` a curve is; negative while it is short of it."""
    return lambda time, arguments: direction * (stage.curve(np, time, *arguments) - level)


def _time_beyond(excess: Excess, flat: Arguments, grid: np.ndarray) -> np.ndarray:
    """The first time of `grid`, in its own order, with no shortfall; infinite if there is none.

    A curve that turns back may pass the level only between two of these times, so its turning
    point is tried too.
    """
    found, waiting = np.full(flat[0].size, np.inf), np.arange(flat[0].size)
    best, step = np.full(len(found), -np.inf), np.zeros(len(found), dtype=int)
    for k, time in enumerate(grid):
        value = excess(time, flat)
        step[value > best], best = k, np.maximum(best, value)
        if not (short := value < 0).all():
            found[waiting[~short]] = time
            kept = np.flatnonzero(short)
            waiting, best, step, *flat = (x[kept] for x in (waiting, best, step, *flat))
    turned = np.flatnonzero((step > 0) & (step < len(grid) - 1))
    waiting, step, *flat = (x[turned] for x in (waiting, step, *flat))
    before, after = np.sort([grid[step - 1], grid[step + 1]], axis=0)
    for _ in range(_TURN_BISECTIONS):
        middle = (before + after) / 2
        nearing = excess(middle * (1 + _INSTANT), flat) > excess(middle, flat)
        before, after = np.where(nearing, middle, before), np.where(nearing, after, middle)
    found[waiting] = np.where(excess(middle, flat) >= 0, middle, np.inf)
    return found


def first_crossing(
    stage: Stage, arguments: Arguments, level: float, direction: int, time_unit: str
) -> np.ndarray:
    """The first time at which the curve is at or beyond `level`; infinite if there is none."""
    excess, grid = _excess(stage, level, direction), _SEARCHED_DAYS / days_in(time_unit)
    flat = [x.ravel() for x in arguments]
    found = _time_beyond(excess, flat, grid)
    after = np.minimum(found, grid[-1])
    before = grid[np.maximum(np.searchsorted(grid, after) - 1, 0)]
    for _ in range(_BISECTIONS):
        middle = (before + after) / 2
        crossed = excess(middle, flat) >= 0
        before, after = np.where(crossed, before, middle), np.where(crossed, middle, after)
    return np.where(np.isinf(found), np.inf, after).reshape(arguments[0].shape)


def crossed_by(
    stage: Stage, arguments: Arguments, level: float, direction: int, last: float
) -> np.ndarray:
    """Whether the curve has been at or beyond `level` by time `last`, even if it turned back."""
    excess, flat = _excess(stage, level, direction), [x.ravel() for x in arguments]
    at_end = excess(last, flat)
    crossed, unsure = at_end >= 0, np.flatnonzero(at_end < 0)
    if stage.curve in _TURN_ONCE:
        # If such a curve is still nearing the level, it has been nearest at one of its ends.
        own = [x[unsure] for x in flat]
        nearing = at_end[unsure] > excess(last * (1 - _INSTANT), own)
        unsure = unsure[~nearing | (excess(0.0, own) >= 0)]
    crossed[unsure] = np.isfinite(_time_beyond(excess, [x[unsure] for x in flat], last * _WINDOW))
    return 1.0 * crossed.reshape(arguments[0].shape)


def crossing_quantities(
    design: Design,
    stage: Stage,
    direction: int,
    words: tuple[str, str],
    threshold: float,
    weeks: Sequence[float] | float,
    **unknown: Any,
) -> dict[str, Quantity]:
    """The time at which the true viral load crosses `threshold`, and its chance by each week."""
    if unknown:
        raise DataError(f"The options are threshold and weeks, not {', '.join(unknown)}.")
    # A smaller number is far more likely to be a log10 value than a viral load.
    check_number("threshold, in copies/mL,", threshold, 10)
    level, unit = np.log10(threshold), design.time_unit
    target = f"{threshold:,.0f} copies/mL"
    found = {
        f"time_to_{words[0]}": Quantity(
            stage,
            f"{unit}s to {target}",
            lambda x: first_crossing(stage, x, level, direction, unit),
        )
    }
    for week in np.atleast_1d(weeks).tolist():
        check_number("weeks", week, 0)
        last = 7 * week / days_in(unit)
        found[f"{words[1]}_by_week_{week:g}"] = Quantity(
            stage,
            f"chance of reaching {target}",
            partial(crossed_by, stage, level=level, direction=direction, last=last),
            chance=True,
        )
    return found


def highest(values: Callable[[np.ndarray], np.ndarray], time_unit: str) -> np.ndarray:
    """The maximum over time of a smooth function with a few broad peaks at most."""
    grid = _SEARCHED_DAYS[:75] / days_in(time_unit)
    best = values(grid[0])
    step = np.zeros(best.shape, dtype=int)
    for k, time in enumerate(grid[1:], 1):
        value = values(time)
        step[value > best], best = k, np.maximum(best, value)
    before, after = grid[np.maximum(step - 1, 0)], grid[np.minimum(step + 1, len(grid) - 1)]
    for share in np.linspace(0, 1, 13):
        best = np.maximum(best, values(before + share * (after - before)))
    return best


@cache
def _even_normals(size: int) -> np.ndarray:
    """Fixed, evenly spread standard normals, and a uniform that picks covariates."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    points = qmc.Sobol(size + 1, seed=0).random(_IMAGINED_SUBJECTS).T
    return np.vstack([ndtri(points[:-1]), points[-1:]])


def imagined_subjects(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread new subjects: whose covariates each one takes, and their standard normals."""
    *normals, uniform = _even_normals(len(design.effect_names))
    # Sorted, so that the evenly spread picks also spread evenly over the covariates.
    order = np.lexsort([*design.covariates.values(), np.zeros(len(design.subjects))])
    return order[(uniform * len(order)).astype(int)], np.array(normals)


def typical_subject(design: Design, population: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The subject with the cohort's mean covariates and no deviation, as (draw, 1)."""
    covariates = {name: x.mean() for name, x in design.covariates.items()}
    centre = np.zeros((len(design.effect_names), 1))
    return subjects.own_values(design.stages, population, covariates, centre)


def of_population(
    design: Design, population: Mapping[str, np.ndarray], quantities: Mapping[str, Quantity]
) -> dict[str, np.ndarray]:
    """Draws of each quantity: the typical subject's value, or a chance among new subjects."""
    typical = typical_subject(design, population)
    draws = {
        name: [] if q.chance else [q.compute(q.stage.natural(np, typical))[:, 0]]
        for name, q in quantities.items()
    }
    picked, normals = imagined_subjects(design)
    covariates = {name: x[picked] for name, x in design.covariates.items()}
    total = len(population[design.names[0]])
    spaced = np.linspace(0, total - 1, min(total, _CHANCE_DRAWS)).astype(int)
    for piece in in_pieces(len(spaced), 8 * _IMAGINED_SUBJECTS):
        some = {name: x[spaced[piece]] for name, x in population.items()}
        own = subjects.own_values(design.stages, some, covariates, normals)
        for name, q in quantities.items():
            if q.chance:
                draws[name].append(q.compute(q.stage.natural(np, own)).mean(axis=1))
    return {name: np.concatenate(parts) for name, parts in draws.items()}


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where neither time ever comes, the two do not differ."""
    return np.subtract(first, second, out=np.zeros(first.shape), where=first != second)


def summarise(draws: np.ndarray) -> dict[str, np.ndarray]:
    """Order statistics along the first axis: interpolating would turn infinity into NaN."""
    median, lower, upper = np.quantile(draws, [0.5, 0.025, 0.975], axis=0, method="inverted_cdf")
    infinite = np.isinf(draws).mean(axis=0)
    return {"estimate": median, "lower": lower, "upper": upper, "infinite": infinite}


def by_group(
    draws: Mapping[str, Mapping[str, np.ndarray]], units: Mapping[str, str], by: str | None
) -> pd.DataFrame:
    """Each group's quantities, and then their differences from the first group's."""
    first, *others = draws = dict(draws)
    for level in others:
        draws[f"{level} - {first}"] = {
            name: difference(x, draws[first][name]) for name, x in draws[level].items()
        }
    rows = {
        (group, name): summarise(x) | {"unit": units[name]}
        for group, own in draws.items()
        for name, x in own.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["group", "quantity"])
    return table.loc["all"] if by is None else table


def of_patients(patients: Patients, quantities: Mapping[str, Quantity]) -> pd.DataFrame:
    """A row per subject and quantity. A patient's chance is one number, with no interval."""
    names, tables = np.array(patients.design.subjects), []
    for piece in in_pieces(len(names), 8 * patients.draws):
        for name, quantity in quantities.items():
            draws = quantity.compute(patients.arguments(quantity.stage, piece))
            columns = summarise(draws)
            if quantity.chance:
                none = np.full(draws.shape[1], np.nan)
                columns |= {"estimate": draws.mean(axis=0), "lower": none, "upper": none}
            labels = {"subject": names[piece], "quantity": name}
            extra = {"unit": quantity.unit, "basis": patients.basis[piece]}
            tables.append(pd.DataFrame(labels | columns | extra))
    table = pd.concat(tables).set_index(["subject", "quantity"])
    return table.reindex(pd.MultiIndex.from_product([names, quantities], names=table.index.names))
