"""A logistic model as points: a nomogram, and a score of whole numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import expit

from bayeshiv.errors import DataError

_BANDS = 4


@dataclass(frozen=True, eq=False)
class Axis:
    """One term: its `coefficient` times a number, or the log odds of each of its `levels`.

    With a `cutoff`, the two levels are the values under it and the rest.
    """

    values: np.ndarray
    coefficient: float = 1.0
    levels: Mapping[str, float] | None = None
    cutoff: float | None = None

    @cached_property
    def ends(self) -> np.ndarray:
        """The least and the most that the term adds to the log odds."""
        given = [*self.levels.values()] if self.levels else self.values * self.coefficient
        return np.array([np.min(given), np.max(given)])


@dataclass(frozen=True, eq=False)
class Nomogram:
    """Each term earns points from 0, and the strongest one's span is 100."""

    intercept: float
    axes: Mapping[str, Axis]

    @cached_property
    def log_odds_a_point(self) -> float:
        return max(float(np.ptp(axis.ends)) for axis in self.axes.values()) / 100 or 1.0

    def points(self, term: str, value: str | float | np.ndarray) -> np.ndarray:
        """For a factor's level, or for values of a number."""
        if term not in self.axes:
            raise DataError(f"The nomogram has {', '.join(self.axes)}, not {term!r}.")
        axis = self.axes[term]
        if not axis.levels:
            odds = axis.coefficient * np.asarray(value, float)
        elif axis.cutoff is not None and not isinstance(value, str):
            high = np.heaviside(np.asarray(value, float) - axis.cutoff, 1)
            odds = high * [*axis.levels.values()][1]
        elif str(value) in axis.levels:
            odds = np.asarray(axis.levels[str(value)])
        else:
            raise DataError(f"{term} has the levels {', '.join(axis.levels)}, not {value!r}.")
        return (odds - axis.ends[0]) / self.log_odds_a_point

    @property
    def lowest(self) -> float:
        """The log odds at 0 points."""
        return self.intercept + sum(float(axis.ends[0]) for axis in self.axes.values())

    def risk(self, total: float | np.ndarray) -> np.ndarray:
        return expit(self.lowest + np.asarray(total) * self.log_odds_a_point)


@dataclass(frozen=True, eq=False)
class Bands:
    """One term's whole `points`. A number goes to the first band whose upper edge it is within."""

    labels: Sequence[str]
    edges: np.ndarray
    points: np.ndarray

    def of(self, values: np.ndarray) -> np.ndarray:
        return self.points[np.searchsorted(self.edges, values)]


def _banded(axis: Axis) -> tuple[list[str], np.ndarray, np.ndarray]:
    if axis.levels:
        odds = np.array([*axis.levels.values()])
        return [*axis.levels], np.arange(len(odds) - 1) + 0.5, odds
    if len(seen := np.unique(axis.values)) <= _BANDS:
        return [f"{x:g}" for x in seen], (seen[1:] + seen[:-1]) / 2, seen * axis.coefficient
    quartiles = np.quantile(axis.values, np.arange(1, _BANDS) / _BANDS)
    edges = np.unique([float(f"{x:.3g}") for x in quartiles])
    edges = edges[(edges >= seen[0]) & (edges < seen[-1])]
    edges = edges if len(edges) else seen[-2:-1]
    means = pd.Series(axis.values).groupby(np.searchsorted(edges, axis.values)).mean()
    means = means.reindex(range(len(edges) + 1)).interpolate().to_numpy()
    between = (f"over {a:g}, up to {b:g}" for a, b in pairwise(edges))
    return [f"up to {edges[0]:g}", *between, f"over {edges[-1]:g}"], edges, means * axis.coefficient


def whole_points(axes: Mapping[str, Axis], most: int) -> dict[str, Bands]:
    """Numbers in quarters of the cohort, and points in which the strongest term spans `most`."""
    banded = {name: _banded(axis) for name, axis in axes.items()}
    unit = max(float(np.ptp(odds)) for *_, odds in banded.values()) / most or 1.0
    return {
        name: Bands(labels, edges, np.round((odds - odds.min()) / unit).astype(int))
        for name, (labels, edges, odds) in banded.items()
    }
