"""A posterior under other priors, from the draws at hand, by Pareto-smoothed importance sampling.

The weights are ratios of two priors on one scale, so the likelihood, the subjects' effects, the
local shrinkage scales and every Jacobian cancel.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from bayeshiv.design.correlations import correlation_factor
from bayeshiv.design.stages import Stage, correlation
from bayeshiv.graph.priors import Prior

# Beyond this Pareto shape the weights have no variance, and so no Monte Carlo error to judge by.
MOST_SHAPE = 0.5
# Effective draws that must be left. Their mean errs by a tenth of an SD.
LEAST_LEFT = 100
# Draws cannot show the tails of a wider posterior, and the Pareto shape is slow to notice that.
_MOST_WIDENING = 1.1
# Weights that all lie under this multiple of their mean have no tail to fit.
_EVEN = 2

type Values = Mapping[str, np.ndarray]


class Unreliable(Exception):
    """These draws cannot stand in for a refit."""


def _gamma(alpha: float = 0, beta: float = 0, mu: float = 0, sigma: float = 0) -> Any:
    return stats.gamma(alpha or (mu / sigma) ** 2, scale=1 / beta if beta else sigma**2 / mu)


def _inverse_gamma(alpha: float = 0, beta: float = 0, mu: float = 0, sigma: float = 0) -> Any:
    alpha = alpha or 2 + (mu / sigma) ** 2
    return stats.invgamma(alpha, scale=beta or mu * (alpha - 1))


# A half or truncated distribution is the whole one, up to a constant, inside its support.
_SHAPES: dict[str, Callable[..., Any]] = {
    "Normal": lambda mu, sigma: stats.norm(mu, sigma),
    "StudentT": lambda nu, mu, sigma: stats.t(nu, mu, sigma),
    "Cauchy": lambda alpha, beta: stats.cauchy(alpha, beta),
    "Laplace": lambda mu, b: stats.laplace(mu, b),
    "Logistic": lambda mu, s: stats.logistic(mu, s),
    "SkewNormal": lambda mu, sigma, alpha: stats.skewnorm(alpha, mu, sigma),
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "HalfNormal": lambda sigma: stats.norm(0, sigma),
    "HalfStudentT": lambda nu, sigma: stats.t(nu, 0, sigma),
    "HalfCauchy": lambda beta: stats.cauchy(0, beta),
    "Exponential": lambda lam=0, scale=0: stats.expon(scale=scale or 1 / lam),
    "Gamma": _gamma,
    "InverseGamma": _inverse_gamma,
    "Weibull": lambda alpha, beta: stats.weibull_min(alpha, scale=beta),
    "Beta": lambda alpha, beta: stats.beta(alpha, beta),
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "TruncatedNormal": lambda mu, sigma, **bounds: stats.norm(mu, sigma),
}


def log_density(prior: Prior, x: np.ndarray) -> np.ndarray:
    """Up to a constant. It is SciPy's, since PyMC's would have to be compiled."""
    lower, upper = prior.support
    inside = _SHAPES[prior.distribution](**prior.arguments).logpdf(x)
    return np.where((lower <= x) & (x <= upper), inside, -np.inf)


@dataclass(frozen=True)
class Reweighting:
    """From the priors `old` to `new`, for draws whose effective size is `ess`."""

    old: Mapping[str, Prior]
    new: Mapping[str, Prior]
    stages: Sequence[Stage]
    ess: float

    def log_ratio(self, values: Values) -> np.ndarray:
        """Of the priors on the parameters that `values` has draws of."""
        if self.old.keys() != self.new.keys():
            raise Unreliable("A prior takes the place of shrinkage.")
        ratio = np.zeros(np.shape(next(iter(values.values()))))
        for name in filter(values.__contains__, self.old):
            if (old := self.old[name]) == (new := self.new[name]):
                continue
            if new.support[0] < old.support[0] or new.support[1] > old.support[1]:
                raise Unreliable(f"No draw of {name} lies where only the new prior reaches.")
            with np.errstate(invalid="ignore"):
                ratio += log_density(new, values[name]) - log_density(old, values[name])
        for stage in self.stages:
            if stage.pairs and correlation(*stage.pairs[0]) in values:
                before, after = (x[f"corr_{stage.name}"].arguments for x in (self.old, self.new))
                # LKJ's density is the determinant to the power eta - 1.
                factor = correlation_factor(stage, {stage.noise: ratio, **values})
                diagonal = np.einsum("...ii->...i", factor)
                ratio += 2 * (after["eta"] - before["eta"]) * np.log(diagonal).sum(axis=-1)
        return ratio

    def positions(self, values: Values, strata: np.ndarray | None = None) -> np.ndarray:
        """Which of the draws to take, in order, so that they follow the new posterior.

        `strata` gives each draw's imputation. Each is a posterior of its own, and keeps its places.
        """
        ratio = self.log_ratio(values)
        strata = np.zeros(len(ratio)) if strata is None else strata
        members = [np.flatnonzero(strata == each) for each in np.unique(strata)]
        for own in members:
            if not np.isfinite(ratio[own].max()):
                raise Unreliable("The priors do not overlap at these draws.")
            ratio[own] -= logsumexp(ratio[own]) - np.log(len(own))
        weights, found = _smoothed(ratio), np.empty(len(ratio), int)
        if self.ess * weights.mean() ** 2 / np.mean(weights**2) < LEAST_LEFT:
            raise Unreliable("A few draws have most of the weight.")
        # Systematic resampling adds the least noise, and neighbours in a chain stay neighbours.
        for own in members:
            marks = (np.arange(len(own)) + 0.5) / len(own) * weights[own].sum()
            found[own] = own[np.searchsorted(np.cumsum(weights[own]), marks)]
        if any(x[found].std() > _MOST_WIDENING * x.std() for x in values.values()):
            raise Unreliable("The new posterior reaches where few draws lie.")
        return found


def _smoothed(log_weights: np.ndarray) -> np.ndarray:
    from arviz_stats.base import array_stats

    weights = np.exp(log_weights)
    if weights.max() < _EVEN * weights.mean():
        return weights
    try:
        # ArviZ negates what it is given, which it takes for a log-likelihood to leave out.
        with np.errstate(all="ignore"):
            smoothed, shape = array_stats.psislw(-log_weights)
    except ValueError as error:
        raise Unreliable("The largest weights are too few or too alike to judge.") from error
    if not shape <= MOST_SHAPE:
        raise Unreliable(f"The weights have a Pareto shape of {shape:.2f}.")
    return np.exp(smoothed)
