"""Whom to test: forecasts that learn from earlier results, and cut-offs that hold a miss rate.

A visit's score is the number of SDs by which its forecast clears the threshold. It is spared if
that exceeds a cut-off, which is to say if a lower prediction bound lies above the threshold.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

# About 3 in 1,000 counts lie this many SDs from their forecast by chance.
RETEST_SDS = 3
_HIGHEST, _HALVINGS = 8.0, 12
_STRATA, _STRATUM = 10, 40


class Cutoffs(NamedTuple):
    """For a patient with no result since the baseline, and for one with. Infinity tests all."""

    first: float
    updated: float


TEST_ALL = Cutoffs(np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Visits:
    """Visits after the baseline, on the model's scale.

    A result is `mean` + `loading` @ the patient's two standard normal effects + an error with
    the variance `noise`. `doubt` is the variance of `mean` itself. `result` is NaN where there is
    none, and a visit that is not `eligible` is tested whatever its forecast.
    """

    patient: np.ndarray
    time: np.ndarray
    mean: np.ndarray
    loading: np.ndarray
    noise: np.ndarray
    doubt: np.ndarray
    result: np.ndarray
    eligible: np.ndarray
    threshold: float

    @cached_property
    def low(self) -> np.ndarray:
        return self.result <= self.threshold

    @cached_property
    def measured(self) -> np.ndarray:
        return ~np.isnan(self.result)

    @cached_property
    def rounds(self) -> list[np.ndarray]:
        """Every patient's first visit, then every second one, and so on. Ties go together."""
        order = np.lexsort((self.time, self.patient))
        new_patient = np.diff(self.patient[order], prepend=-1) != 0
        count = np.cumsum(new_patient | (np.diff(self.time[order], prepend=0) != 0))
        turn = count - np.maximum.accumulate(count * new_patient)
        return np.split(order[np.argsort(turn, stable=True)], np.bincount(turn).cumsum()[:-1])

    @cached_property
    def evidence(self) -> np.ndarray:
        residual = self.result - self.mean
        return np.where(np.isnan(residual), 0, evidence(self.loading, residual, self.noise))


@dataclass(frozen=True, eq=False)
class Decisions:
    """Each visit's forecast, whether an earlier result `updated` it, and what the rule said.

    A result is `far` from its forecast or not. After one that was, the patient is `in_doubt`.
    """

    mean: np.ndarray
    sd: np.ndarray
    score: np.ndarray
    updated: np.ndarray
    cutoff: np.ndarray
    test: np.ndarray
    far: np.ndarray
    in_doubt: np.ndarray


def evidence(loading: Any, residual: Any, noise: Any) -> list[Any]:
    """What a result adds to the precision of the effects, and to their weighted sum."""
    a, b = loading
    return [x / noise for x in (a * a, a * b, b * b, a * residual, b * residual)]


def learned(loading: Any, evidence: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of a patient's own part of a forecast, given summed `evidence`."""
    (a, b), (aa, ab, bb, ar, br) = loading, evidence
    determinant = (1 + aa) * (1 + bb) - ab * ab
    first, second = ((1 + bb) * a - ab * b) / determinant, ((1 + aa) * b - ab * a) / determinant
    return first * ar + second * br, first * a + second * b


def replay(visits: Visits, cutoffs: Cutoffs, known: np.ndarray | bool | None) -> Decisions:
    """Apply the rule in visit order. A result is seen if its visit is tested, or `known` anyway.

    With `known=None` no result is ever seen, as in the paper. A result far from its forecast is
    a wrong count or a sudden change, so the patient is tested until one is not.
    """
    size = len(visits.time)
    mean, sd, score, cutoff = np.empty((4, size))
    updated, test, far, in_doubt = np.empty((4, size), bool)
    totals = np.zeros((5, visits.patient.max(initial=0) + 1))
    doubted = np.zeros(totals.shape[1], bool)
    anyway = np.broadcast_to(bool(known) if known is None else known, size)
    for rows in [np.arange(size)] if known is None else visits.rounds:
        patient = visits.patient[rows]
        shift, variance = learned(visits.loading[:, rows], own := totals[:, patient])
        mean[rows] = centre = visits.mean[rows] + shift
        sd[rows] = spread = np.sqrt(variance + visits.noise[rows] + visits.doubt[rows])
        score[rows] = margin = (centre - visits.threshold) / spread
        updated[rows] = informed = own[0] > 0
        cutoff[rows] = bar = np.where(informed, cutoffs.updated, cutoffs.first)
        in_doubt[rows] = doubted[patient]
        test[rows] = tested = doubted[patient] | ~(visits.eligible[rows] & (margin > bar))
        far[rows] = np.abs(visits.result[rows] - centre) > RETEST_SDS * spread
        seen = rows[(tested | anyway[rows]) & visits.measured[rows]]
        doubted[visits.patient[seen]] = False
        doubted[visits.patient[seen[far[seen]]]] = True
        for total, part in zip(totals, visits.evidence[:, seen], strict=True):
            np.add.at(total, visits.patient[seen], part)
    return Decisions(mean, sd, score, updated, cutoff, test, far, in_doubt)


def result_weights(visits: Visits) -> np.ndarray | None:
    """How many visits each measured one stands for, and 0 for the others.

    Where a clinic has been sparing tests, the low counts that look high are the ones it lacks.
    So results are weighted within bands of the score. Nothing is returned if a band has none.
    """
    rows, weights = np.flatnonzero(visits.eligible), visits.measured * 1.0
    rows = rows[np.argsort(replay(visits, TEST_ALL, True).score[rows], stable=True)]
    for band in np.array_split(rows, np.clip(len(rows) // _STRATUM, 1, _STRATA)):
        if not visits.measured[band].any():
            return None
        weights[band] /= visits.measured[band].mean()
    return weights


def low_weights(visits: Visits) -> np.ndarray | None:
    """Those weights for the low counts that could be missed, and 0 for the rest."""
    weights = result_weights(visits)
    return None if weights is None else weights * (visits.low & visits.eligible)


def shortfall(visits: Visits, weights: np.ndarray, max_miss: float) -> float:
    """The factor by which the low counts fall short of certifying the rate; 1 or less if none.

    The rate must allow for one more patient with as many low counts as anyone, all of them missed.
    """
    most = np.bincount(visits.patient, weights).max(initial=0)
    return float((1 - max_miss) * most / (max_miss * weights.sum())) - 1e-9 if most else np.inf


def allowance(visits: Visits, weights: np.ndarray, max_miss: float, certified: bool) -> float:
    """How many low counts the learning sample may miss.

    A `certified` rule leaves room for one more patient, who does as badly as the worst one. That
    is conformal risk control by patient, with the worst loss seen in place of a known bound.
    """
    allowed = float(max_miss * weights.sum()) + 1e-9
    if not certified:
        return allowed
    spared = ~replay(visits, tuned(visits, weights, allowed, False), None).test
    worst = np.bincount(visits.patient, weights * (spared - max_miss)).max()
    return max(allowed - max(worst, 1 - max_miss), 0)


def _lowest_cutoff(scores: np.ndarray, weights: np.ndarray, allowed: float) -> float:
    """The lowest cut-off above which the weights sum to no more than is `allowed`."""
    order = np.argsort(-scores)
    return float(np.append(scores[order], -np.inf)[np.sum(weights[order].cumsum() <= allowed)])


def tuned(visits: Visits, weights: np.ndarray, allowed: float, update: bool) -> Cutoffs:
    """The cut-offs that spare the most, and miss no more than is `allowed`.

    The first holds if no result ever comes back. Given that, the other holds if the tested visits
    get a result, and also if all do.
    """
    if not (low := weights > 0).any():
        return TEST_ALL
    first = _lowest_cutoff(replay(visits, TEST_ALL, None).score[low], weights[low], allowed)
    if not update:
        return Cutoffs(first, first)
    # Patients with no low count cannot be missed, which spares replaying them.
    rows = np.isin(visits.patient, visits.patient[low])
    visits, weights = _some(visits, rows), weights[rows]
    rate = allowed / weights.sum()

    def holds(cutoff: float, known: bool) -> bool:
        found = replay(visits, Cutoffs(first, cutoff), known)
        # To be the more lenient it must hold for its own visits too, however few those are here.
        own = weights[found.updated] @ (rate - ~found.test[found.updated]) >= 1 - rate
        return weights @ ~found.test <= allowed and (own or cutoff >= first)

    failing, holding = min(first, 0), np.inf
    for _ in range(_HALVINGS):
        cutoff = (failing + min(holding, _HIGHEST)) / 2
        if holds(cutoff, known=False) and holds(cutoff, known=True):
            holding = cutoff
        else:
            failing = cutoff
    return Cutoffs(first, holding)


def _some(visits: Visits, rows: np.ndarray) -> Visits:
    names = "patient", "time", "mean", "loading", "noise", "doubt", "result", "eligible"
    return replace(visits, **{name: getattr(visits, name)[..., rows] for name in names})
