"""Logistic regression by Newton's method, and Rubin's rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from bayeshiv.reference.stage import Array

_MOST_STEPS, _MOST_HALVINGS = 40, 30
# Newton's method ends when no row's log odds moves further. Under separation some never stop.
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Logistic:
    """`converged` is false under separation or collinearity, where there is no maximum."""

    coefficients: Array
    covariance: Array
    log_likelihood: float
    converged: bool

    @property
    def se(self) -> Array:
        return np.sqrt(np.diag(self.covariance))


def fit_logistic(
    design: Array, outcome: Array, *, offset: Any = 0.0, centre: Any = 0.0, precision: Any = 0.0
) -> Logistic:
    """Maximum likelihood, less the penalty `precision` (coefficient − `centre`)² / 2."""
    size = design.shape[1]
    sign, precision = 2.0 * outcome - 1, np.broadcast_to(precision, size)
    scale = np.sqrt(np.mean(design**2, axis=0) + precision / len(design))
    # A resample can lose every subject of a rare level.
    scale[scale == 0] = 1

    def likelihood(coefficients: Array) -> float:
        return float(-np.logaddexp(0, -sign * (design @ coefficients + offset)).sum())

    def objective(coefficients: Array) -> float:
        return likelihood(coefficients) - precision @ (coefficients - centre) ** 2 / 2

    coefficients = np.where(precision > 0, centre, 0.0)
    best, converged = objective(coefficients), False
    for _ in range(_MOST_STEPS):
        miss = expit(-sign * (design @ coefficients + offset))
        information = (design.T * (miss * (1 - miss))) @ design + np.diag(precision)
        values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
        vectors, determined = vectors / scale[:, None], values[0] > 1e-13 * values[-1]
        covariance = vectors / values.clip(1e-13 * values[-1] + 1e-300) @ vectors.T
        step = covariance @ ((sign * miss) @ design - precision * (coefficients - centre))
        if converged := bool(np.abs(design @ step).max() < _TOLERANCE):
            break
        for _ in range(_MOST_HALVINGS):
            if (value := objective(coefficients + step)) >= best - 1e-9 * abs(best):
                break
            step = step / 2
        coefficients, best = coefficients + step, value
    return Logistic(coefficients, covariance, likelihood(coefficients), converged and determined)


def rubin(estimates: Array, variances: Array) -> tuple[Array, Array, Array]:
    """The pooled estimate, its standard error and degrees of freedom, from a row per imputation."""
    count, within = len(estimates), variances.mean(axis=0)
    between = (1 + 1 / count) * estimates.var(axis=0, ddof=1) if count > 1 else 0 * within
    with np.errstate(divide="ignore"):
        degrees = max(count - 1, 1) * (1 + within / between) ** 2
    return estimates.mean(axis=0), np.sqrt(within + between), degrees
