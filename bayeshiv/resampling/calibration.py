"""Estimates and intervals for quantile mixed models that hold in repeated samples.

The asymmetric Laplace is a working likelihood. Its posterior is too narrow, and with few visits
its subject effects soak up the extreme rows, which pulls every quantile toward the median. So:

1. The subjects' effects, and any censored values, are imputed many times from a location–scale
   mixed model that learns the errors' shape.
2. Each quantile's coefficients minimise the check loss, averaged over these imputations. This
   step assumes no shape, and repairs the first more fully the more visits there are.
3. The covariance is a sandwich over subjects, whose influence runs through both steps.
4. The fixed coefficients' priors are applied to the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from bayeshiv.errors import DataError
from bayeshiv.parallel import Seed, spawn
from bayeshiv.progress import Report
from bayeshiv.resampling import reweighting, support
from bayeshiv.resampling.imputed import correct
from bayeshiv.resampling.influence import Influence, covariance, pooled
from bayeshiv.sampling.gibbs.flexible import intercept_effect, sample_flexible
from bayeshiv.sampling.gibbs.problem import Arrays, arrays
from bayeshiv.sampling.gibbs.quantile import Priors, QuantileDraws, Regression
from bayeshiv.sampling.gibbs.runs import mixed


@dataclass(frozen=True, eq=False)
class Calibrated:
    """One quantile's coefficients: the fixed ones, then each smooth's.

    `coefficients` (draw, coefficient) and `effects` (draw, subject, effect) are joint draws, from
    which a subject's own quantile follows. `effect_covariance` has draws of the covariance of
    those effects in the population. A draw's position means the same at every quantile.
    `problems` lists failures to converge, which are apart from `supported`.
    """

    quantile: float
    estimate: np.ndarray
    covariance: np.ndarray
    influence: np.ndarray
    bounds: np.ndarray
    coefficients: np.ndarray
    effects: np.ndarray
    effect_covariance: np.ndarray
    # The imputing model, for new subjects. `rise` is this quantile's part of the coefficients.
    rise: np.ndarray
    error_quantile: np.ndarray
    location_covariance: np.ndarray
    mixture: np.ndarray
    own_sd: np.ndarray
    spread: np.ndarray
    unit: float
    # How far the priors moved a fixed coefficient, at most, in its standard errors.
    prior_shift: float
    reason: str
    supportable: tuple[float, float] | None
    problems: list[str]

    @property
    def supported(self) -> bool:
        return not self.reason

    @property
    def se(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    @property
    def df(self) -> np.ndarray:
        return self.degrees(np.eye(len(self.estimate)))

    def degrees(self, contrasts: np.ndarray) -> np.ndarray:
        """Satterthwaite's degrees of freedom for each row of `contrasts` times the estimate."""
        squares = (self.influence @ contrasts.T) ** 2
        variance = np.sum(contrasts @ self.covariance * contrasts, axis=1)
        variance = np.maximum(variance, squares.sum(axis=0))
        noise, most = len(squares) * squares.var(axis=0), max(len(squares) - 1, 1)
        df = np.divide(2 * variance**2, noise, out=np.full_like(noise, most), where=noise > 0)
        return np.minimum(df, most)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Student's intervals, cut where a prior rules values out."""
        half = stats.t.ppf((1 + level) / 2, self.df) * self.se
        low, high = self.bounds
        return np.maximum(self.estimate - half, low), np.minimum(self.estimate + half, high)


def _root(matrix: np.ndarray, power: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-12 * values.max()) ** power @ vectors.T


def _recoloured(draws: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Deviations from the mean, changed as little as may be to have the wanted covariance."""
    sd = draws.std(axis=0, ddof=1)
    standard = (draws - draws.mean(axis=0)) / sd
    correlation = covariance(standard, standard)
    whiten, colour = _root(correlation, -0.5), _root(correlation, 0.5)
    stretch = _root(whiten @ (wanted / np.outer(sd, sd)) @ whiten, 0.5)
    return standard @ whiten @ stretch @ colour * sd


def _own_quantiles(
    influence: Influence, error_quantile: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The effects at a quantile, their covariance, and each subject's shift per unit of scale."""
    regression, flexible = influence.regression, influence.flexible
    effects, between = pooled(flexible.effects).copy(), pooled(flexible.covariance).copy()
    scale = regression.by_subject(flexible.scale) / regression.visits
    shift = (error_quantile[:, None] * np.expm1(pooled(flexible.own))).astype(np.float32)
    if (k := intercept_effect(regression)) is not None:
        effects[..., k] += shift * scale
        variance = np.expm1(pooled(flexible.own_sd) ** 2)
        between[:, k, k] += error_quantile**2 * np.mean(scale**2) * variance
    return effects, between, shift


def _calibrate(
    influence: Influence,
    model: Arrays,
    posterior: QuantileDraws,
    limits: list[support.Limit],
    ess: float,
    rng: np.random.Generator,
) -> Calibrated:
    regression, flexible, tau = influence.regression, influence.flexible, posterior.quantile
    error_quantile = flexible.error_quantile(tau)
    by_chain = flexible.quantile_coefficients(error_quantile)
    draws = pooled(by_chain)
    effects, between, shift = _own_quantiles(influence, pooled(error_quantile))
    rise = (draws - pooled(flexible.coefficients)).astype(np.float32)
    residuals = pooled(flexible.residuals) - rise @ regression.design.T.astype(np.float32)
    # Row by row: a subject's own spread multiplies that which the covariates give.
    residuals -= shift[:, regression.subject] * flexible.scale.astype(np.float32)

    # Each quantile's smooths are as free as its own posterior found them to be.
    smooths = np.repeat(np.mean(pooled(posterior.smooth_sd) ** 2, axis=0), np.diff(model.edges))
    variance = np.concatenate([flexible.vague_sd**2, smooths])
    offset = draws.mean(axis=0) - np.pad(flexible.vague_mean, (0, len(smooths)))
    scale = flexible.scale * np.exp(flexible.own.mean(axis=(0, 1)))[regression.subject]
    correction = correct(regression, residuals, scale, tau, offset, 1 / variance)
    free = draws.mean(axis=0) + correction.change

    linear = draws - draws @ correction.shrinkage.T + correction.by_draw
    by_subject = correction.by_subject + influence.of(linear)
    by_subject -= by_subject.mean(axis=0)
    # As in a Bayesian band, the bias from smoothing counts as variance under the smooth's prior.
    shrinkage, from_spread = influence.shrinkage(linear)
    smoothing = shrinkage / np.sqrt(influence.prior_precision)
    smoothing += correction.shrinkage * np.sqrt(variance)
    total = by_subject.T @ by_subject + smoothing @ smoothing.T + from_spread
    total += influence.hidden(covariance(linear, linear) + correction.covariance)

    inside = posterior.prior_argument((0, -1), model.edges[0])
    free_se = np.sqrt(np.diag(total))
    estimate, total = reweighting.with_priors(model, inside, free, total, rng)
    coefficients = estimate + _recoloured(draws, total)
    moved = (coefficients - draws - correction.change).astype(np.float32)
    effects -= np.tensordot(moved, influence.giving.astype(np.float32), (1, 2))

    problems = []
    if flexible.interrupted:
        problems.append("the calibration was interrupted")
    if not mixed(by_chain, ess):
        problems.append(f"the calibration's chains did not converge with an ESS of {ess:g}")
    if not correction.converged:
        problems.append("the calibration's quantile regression did not converge")
    return Calibrated(
        quantile=tau,
        estimate=estimate,
        covariance=total,
        influence=by_subject,
        bounds=reweighting.bounds(model, inside, estimate, np.sqrt(np.diag(total))),
        coefficients=coefficients,
        effects=effects,
        effect_covariance=between,
        rise=rise,
        error_quantile=pooled(error_quantile),
        location_covariance=pooled(flexible.covariance),
        mixture=pooled(np.stack([flexible.shares, flexible.means, flexible.variances], axis=2)),
        own_sd=pooled(flexible.own_sd) * flexible.spread.has_own,
        spread=flexible.spread.to_design @ flexible.slopes.mean(axis=(0, 1)),
        unit=float(flexible.spread.unit),
        prior_shift=float(np.max((np.abs(estimate - free) / free_se)[: model.edges[0]])),
        reason=support.reason(limits, tau),
        supportable=support.supportable(limits),
        problems=problems,
    )


def calibrate(
    regression: Regression,
    priors: Priors,
    posteriors: Sequence[QuantileDraws],
    *,
    seed: Seed,
    chains: int = 4,
    ess: float = 400,
    report: Report | None = None,
) -> list[Calibrated]:
    """Calibrate each of these posteriors. They share the imputations, which are most of the work.

    The imputing chains run until every quantile's coefficients have an effective size of `ess`.
    """
    central = min(posteriors, key=lambda posterior: abs(posterior.quantile - 0.5))
    first, *seeds = spawn(seed, 1 + len(posteriors))
    flexible = sample_flexible(
        regression,
        priors,
        central,
        [posterior.quantile for posterior in posteriors],
        seed=first,
        chains=chains,
        draws=-(-int(max(2.5 * ess, 600)) // chains),
        ess=ess,
        report=report,
    )
    if not np.isfinite(flexible.coefficients).all():
        raise DataError(
            "The calibration broke down, as it can when a group or most subjects have hardly any "
            "measured values. Merge small or mostly censored groups, or simplify the formula."
        )
    limits = support.design_limits(regression) + support.censoring_limits(regression, flexible)
    influence, model = Influence(regression, flexible), arrays(regression, priors)
    return [
        _calibrate(influence, model, posterior, limits, ess, np.random.default_rng(child))
        for posterior, child in zip(posteriors, seeds, strict=True)
    ]
