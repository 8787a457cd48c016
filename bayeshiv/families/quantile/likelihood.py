"""The working likelihood of each subject, with their effects integrated out."""

from collections.abc import Callable

import numpy as np

from bayeshiv.design.additive import AdditiveDesign
from bayeshiv.design.correlations import correlation_factor
from bayeshiv.design.stages import BELOW
from bayeshiv.families.scoring import Arrays
from bayeshiv.resampling.marginal import integrated
from bayeshiv.resampling.proposal import Proposal


def check_loss(error: np.ndarray, quantile: float) -> np.ndarray:
    return np.maximum(quantile * error, (quantile - 1) * error)


def _log_cdf(error: np.ndarray, quantile: np.ndarray) -> np.ndarray:
    left = np.log(quantile) + (1 - quantile) * error
    right = np.log1p((quantile - 1) * np.exp(-quantile * np.maximum(error, 0)))
    return np.where(error <= 0, left, right)


def working_log_likelihood(
    design: AdditiveDesign, quantile: float, draws: Arrays, rng: np.random.Generator
) -> np.ndarray:
    """(draw, subject), for rows in order of subject, and a posterior's `draws` of their effects."""
    rows, z, sigma = design.rows, design.effect_matrix, draws["sigma"][:, None]
    coefficients = np.column_stack([draws[name] for name in (*design.fixed, *design.smooths)])
    starts, censored = np.flatnonzero(np.diff(rows.subject, prepend=-1)), np.flatnonzero(rows.side)
    visits, measured = np.bincount(rows.subject), np.bincount(rows.subject, rows.side == 0)
    below = rows.side[censored] == BELOW

    def of_rows(errors: np.ndarray, some: slice) -> np.ndarray:
        """From errors of (row, draw) in units of sigma."""
        losses = check_loss(errors, quantile)
        mirrored = np.where(below, 1, -1)[:, None] * errors[censored]
        losses[censored] = -_log_cdf(mirrored, np.where(below, quantile, 1 - quantile)[:, None])
        constant = measured * np.log(quantile * (1 - quantile) / sigma[some])
        return constant - np.add.reduceat(losses, starts).T

    def errors_at(some: slice) -> np.ndarray:
        return (rows.value[:, None] - design.matrix @ coefficients[some].T) / sigma[some].T

    if not design.effects:
        return of_rows(errors_at(slice(None)), slice(None))
    sds = np.column_stack([draws[f"sd_{name}"] for name in design.effects])
    roots = sds[..., None] * correlation_factor(design.stage, draws)
    # Effects are measured in a normal model's frame, which follows the population's draws.
    weight = quantile * (1 - quantile) / sigma[..., None, None] ** 2
    products = np.add.reduceat(z[:, :, None] * z[:, None], starts)
    cross = np.add.reduceat(z[:, :, None] * design.matrix[:, None], starts)
    own = np.stack([draws[name] for name in design.effect_names], axis=-1)
    mean = own.mean(axis=0, dtype=float)[..., None]
    pull = (weight.mean() * products + np.linalg.inv((roots @ roots.mT).mean(axis=0))) @ mean
    moved = np.tensordot(coefficients - coefficients.mean(axis=0), cross, (1, 2))[..., None]
    precision = np.linalg.inv(roots @ roots.mT)
    inner = weight * products + precision[:, None]
    factor = np.linalg.cholesky(np.linalg.inv(inner))
    centre = factor @ (factor.mT @ (weight * (pull / weight.mean() - moved)))
    standardised = np.linalg.solve(factor, own[..., None] - centre)[..., 0].transpose(1, 2, 0)
    volume = np.log(np.linalg.det(factor) / np.linalg.det(roots)[:, None])
    volume -= z.shape[1] / 2 * np.log(2 * np.pi)
    columns = z.T[..., None].astype(np.float32)

    def log_joint(some: slice) -> Callable[[np.ndarray], np.ndarray]:
        errors = errors_at(some).astype(np.float32)

        def at(points: np.ndarray) -> np.ndarray:
            effects = centre[some, ..., 0] + np.einsum("dsij,dsj->dsi", factor[some], points)
            scaled = (effects / sigma[some, None]).T.astype(np.float32)
            pairs = zip(scaled, columns, strict=True)
            left = errors - sum(np.repeat(x, visits, axis=0) * column for x, column in pairs)
            squares = np.einsum("dsi,dsi->ds", effects @ precision[some], effects)
            return of_rows(left, some) - squares / 2 + volume[some]

        return at

    proposal = Proposal.like(standardised, rng)
    return integrated(
        log_joint, lambda x: x.transpose(2, 0, 1), proposal, len(sigma), standardised, rng
    )
