"""What a family hands to the checks: its data beside what the model says of them.

A fit supplies three hooks, each a list of the classes below: `replicas` from its posterior,
`prior_replicas` from its priors, and `residuals`. The statistics, verdicts and plots are written
once, in `bayeshiv.checks`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayeshiv.design.stages import ABOVE, BELOW, Rows

# Copies/mL and cells/µL that nobody exceeds.
MOST_COPIES, MOST_CELLS = 1e10, 9000


@dataclass(frozen=True)
class Scale:
    """`clinical` carries the model's values to the `unit`. `possible` is on the model's scale."""

    name: str
    unit: str
    clinical: Callable[[np.ndarray], np.ndarray]
    possible: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def cd4(cls, forward: Callable[..., np.ndarray], counts: Callable[..., np.ndarray]) -> "Scale":
        """From the transform of a count, and its inverse."""
        with np.errstate(divide="ignore"):
            low, high = forward(np.array([0.0, MOST_CELLS]))
        return cls("CD4", "cells/µL", counts, (low, high))

    @classmethod
    def viral_load(
        cls,
        forward: Callable[..., np.ndarray] = np.log10,
        copies: Callable[..., np.ndarray] = lambda x: 10.0**x,
    ) -> "Scale":
        with np.errstate(divide="ignore"):
            low, high = forward(np.array([0.0, MOST_COPIES]))
        return cls("Viral load", "copies/mL", copies, (low, high))


@dataclass(frozen=True)
class Measurements:
    """Observed `rows`, and as (draw, row) the values of new subjects there, before censoring."""

    title: str
    subjects: Sequence[str]
    rows: Rows
    time_label: str
    scale: Scale
    replicates: np.ndarray


@dataclass(frozen=True)
class Curves:
    """Fitted quantile curves. By (quantile, row): the share of draws in which the row is `placed`
    against its subject's curve, and in which it is placed and `under` it.
    """

    title: str
    subjects: Sequence[str]
    rows: Rows
    time_label: str
    quantiles: Sequence[float]
    supported: Sequence[bool]
    placed: np.ndarray
    under: np.ndarray

    def share(self, curve: int, rows: np.ndarray) -> tuple[float, float]:
        """How many of these rows are placed against a curve, and what share of those is under."""
        count = self.placed[curve, rows].sum()
        return count, self.under[curve, rows].sum() / max(count, 1)


@dataclass(frozen=True)
class Events:
    """A yes-or-no `outcome` of each subject, and its `log_odds` as (draw, subject).

    Subjects are grouped `along` each of some numbers, by its label.
    """

    title: str
    subjects: Sequence[str]
    outcome: np.ndarray
    log_odds: np.ndarray
    along: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Deaths:
    """Follow-up `ended` for each subject, and some `died` by then. The rest is (draw, subject).

    `placed` has each real death at a time within its interval, and is infinite for a survivor.
    `replicates` are the deaths of new subjects, infinite past the longest follow-up, by which
    their cumulative hazard reaches `total`.
    """

    title: str
    subjects: Sequence[str]
    time_label: str
    ended: np.ndarray
    died: np.ndarray
    placed: np.ndarray
    replicates: np.ndarray
    total: np.ndarray


type Replicas = Measurements | Curves | Events | Deaths


@dataclass(frozen=True)
class Residuals:
    """As (draw, row), bounds on a score that the model makes independent and standard normal.

    Each draw is of the posterior, subject effects included. The bounds are equal for a measured
    value, and one is infinite for a censored one. The scores should show no trend `along` any of
    some numbers, of (row) or (draw, row). `visits` are the rows, if subjects have several.
    """

    title: str
    low: np.ndarray
    high: np.ndarray
    along: Mapping[str, np.ndarray]
    visits: Rows | None = None

    @classmethod
    def of_visits(
        cls, title: str, rows: Rows, scores: np.ndarray, along: Mapping[str, np.ndarray]
    ) -> "Residuals":
        """From the normal score of each row's value, which for a censored row is its limit."""
        low = np.where(rows.side == BELOW, -np.inf, scores)
        return cls(title, low, np.where(rows.side == ABOVE, np.inf, scores), along, rows)


def fitted_along(scale: Scale, fitted: np.ndarray) -> dict[str, np.ndarray]:
    """Fitted values as an entry of `Residuals.along`."""
    unit = f" ({scale.unit})" * bool(scale.unit)
    return {f"Fitted: {scale.name}{unit}": scale.clinical(fitted.clip(*scale.possible))}


def spread_over(total: int, count: int) -> np.ndarray:
    """The positions of `count` evenly spaced draws among `total`, repeated if those are few."""
    return np.linspace(0, total - 1, count).astype(int)
