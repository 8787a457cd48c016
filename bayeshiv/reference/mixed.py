"""The Gaussian linear mixed model, exactly, from each subject's cross-products."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from bayeshiv.reference.stage import Array

# An SD of 0 has no slope, so a search that starts near it may never leave. This is in sigmas.
_INSIDE = 0.1


@dataclass(frozen=True, eq=False)
class MixedFit:
    """`covariance` is that of the subject effects; `effects` holds their BLUPs by subject."""

    coefficients: Array
    coefficient_covariance: Array
    covariance: Array
    sigma: float
    effects: Array
    log_likelihood: float
    aic: float
    bic: float
    converged: bool
    # Where the search ended and the inverse curvature there, for a similar fit to `start` from.
    ending: tuple[Array, Array] | None = None

    @property
    def se(self) -> Array:
        return np.sqrt(np.diag(self.coefficient_covariance))


def fit_mixed(
    value: Array,
    fixed: Array,
    random: Array,
    subject: Array,
    *,
    subjects: int | None = None,
    diagonal: bool = False,
    reml: bool = False,
    start: tuple[Array, Array] | None = None,
) -> MixedFit:
    """Fit value = fixed @ coefficients + random @ effects[subject] + error.

    `subject` counts from 0; a subject without rows gets effects of zero. The log-likelihood, AIC
    and BIC follow nlme: BIC counts rows, less the number of coefficients under REML.
    """
    rows, width = fixed.shape
    count = random.shape[1]
    if not all(np.isfinite(array).all() for array in (value, fixed, random)):
        raise ValueError("Values and designs must be finite.")
    if rows <= width or not (independent(fixed) and independent(random)):
        raise ValueError("The columns of a design are collinear, or there are too few rows.")
    # Orthonormal columns and least-squares residuals: no dependence on units, no cancellation.
    basis, triangle = np.linalg.qr(fixed)
    least_squares = basis.T @ value
    residual = value - basis @ least_squares
    if residual @ residual <= 1e-24 * (value @ value):
        raise ValueError("The fixed effects fit the values exactly.")
    moments = random.T @ random / rows
    whiten = np.linalg.inv(np.linalg.cholesky(np.diag(np.diag(moments)) if diagonal else moments)).T
    profile = _Profile(
        np.column_stack([basis, residual]),
        random @ whiten,
        subject,
        subjects or int(subject.max()) + 1,
        reml,
    )
    free = np.diag_indices(count) if diagonal else np.tril_indices(count)

    def objective(entries: Array) -> tuple[float, Array]:
        factor = np.zeros((count, count))
        factor[free] = entries
        deviance, gradient = profile.evaluate(factor)
        return deviance / profile.subjects, gradient[free] / profile.subjects

    first, curvature = start or (np.eye(count)[free], None)
    with np.errstate(all="ignore"):
        best = minimize(objective, first, jac=True, options={"gtol": 1e-7, "hess_inv0": curvature})
        deviance = objective(best.x)[0] * profile.subjects
    if reml:
        deviance += 2 * np.log(np.abs(np.diag(triangle))).sum()
    back = np.linalg.inv(triangle)
    size = width + len(best.x) + 1
    inverse = np.nan_to_num(best.hess_inv + best.hess_inv.T) / 2
    inside = np.abs(best.x[free[0] == free[1]]).min() > _INSIDE
    return MixedFit(
        coefficients=back @ (least_squares + profile.coefficients),
        coefficient_covariance=profile.variance * back @ profile.unscaled @ back.T,
        covariance=profile.variance * whiten @ profile.relative @ whiten.T,
        sigma=math.sqrt(profile.variance),
        effects=profile.effects @ whiten.T,
        log_likelihood=-deviance / 2,
        aic=deviance + 2 * size,
        bic=deviance + math.log(profile.freedom) * size,
        # The search may stop on rounding error, so judge it by its slope.
        converged=bool(np.abs(best.jac * np.maximum(1, np.abs(best.x))).max() < 1e-4),
        ending=(best.x, inverse) if inside and np.linalg.eigvalsh(inverse)[0] > 1e-8 else None,
    )


def fit_linear(value: Array, fixed: Array) -> MixedFit:
    """The same by REML with no subject effects, which is least squares."""
    freedom = len(value) - fixed.shape[1]
    if freedom < 1 or not independent(fixed):
        raise ValueError("The columns of a design are collinear, or there are too few rows.")
    inverse = np.linalg.pinv(fixed)
    variance, unscaled = (
        np.sum((value - fixed @ (inverse @ value)) ** 2) / freedom,
        inverse @ inverse.T,
    )
    deviance = freedom * (1 + np.log(2 * np.pi * variance)) - np.linalg.slogdet(unscaled).logabsdet
    size, none = fixed.shape[1] + 1, np.empty((0, 0))
    return MixedFit(
        inverse @ value, variance * unscaled, none, math.sqrt(variance), none,
        -deviance / 2, deviance + 2 * size, deviance + math.log(freedom) * size, True,
    )  # fmt: skip


def independent(design: Array) -> bool:
    """Whether the columns are linearly independent, whatever their units."""
    norms = np.linalg.norm(design, axis=0)
    if len(design) < design.shape[1] or not norms.all():
        return False
    return bool(np.linalg.svd(design / norms, compute_uv=False)[-1] > 1e-7)


class _Profile:
    """−2 log-likelihood as a function of the effects' covariance over sigma², F F'.

    The coefficients and sigma are profiled out; `evaluate` leaves their values on the object.
    """

    def __init__(
        self, columns: Array, random: Array, subject: Array, subjects: int, reml: bool
    ) -> None:
        self.subjects, self.reml = subjects, reml
        self.freedom = len(columns) - reml * (columns.shape[1] - 1)
        self.total = columns.T @ columns
        both = np.hstack([random, columns])
        sums = [[np.bincount(subject, z * x, subjects) for x in both.T] for z in random.T]
        products: Array = np.array(sums).transpose(2, 0, 1)
        self.zz = products[..., : random.shape[1]].copy()
        self.zx = products[..., random.shape[1] :].copy()

    def evaluate(self, factor: Array) -> tuple[float, Array]:
        """The deviance and its gradient in F."""
        inner = np.eye(len(factor)) + factor.T @ self.zz @ factor
        # By Woodbury's identity, a subject's V⁻¹ is I − Z shrink Z'.
        shrink = factor @ np.linalg.inv(inner) @ factor.T
        shrunk = shrink @ self.zx
        cross = self.total - np.tensordot(self.zx, shrunk, axes=([0, 1], [0, 1]))
        self.relative = factor @ factor.T
        self.unscaled = np.linalg.inv(cross[:-1, :-1])
        self.coefficients = self.unscaled @ cross[:-1, -1]
        contrast = np.append(-self.coefficients, 1)
        self.variance = contrast @ cross @ contrast / self.freedom
        self.effects = shrunk @ contrast
        deviance = np.linalg.slogdet(inner).logabsdet.sum()
        deviance += self.freedom * (1 + np.log(2 * np.pi * self.variance))

        zvx = self.zx - self.zz @ shrunk
        pull = zvx @ contrast
        slope = (self.zz - self.zz @ shrink @ self.zz).sum(axis=0) - pull.T @ pull / self.variance
        if self.reml:
            deviance += np.linalg.slogdet(cross[:-1, :-1]).logabsdet
            zvx = zvx[..., :-1]
            slope -= np.tensordot(zvx @ self.unscaled, zvx, axes=([0, 2], [0, 2]))
        return float(deviance), 2 * slope @ factor
