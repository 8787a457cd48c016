"""Importance sampling of each subject's effects, from a mixture shaped like their posterior."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from bayeshiv.sampling.draws import log_mean_exp

_COMPONENTS, _STEPS, _LEARNED_FROM = 4, 6, 1000
# A Student's t takes this share, so that no corner of a subject's posterior is out of reach.
_WIDE_SHARE, _WIDE_DEGREES, _WIDENING = 0.15, 3, 1.1


def _moments(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each component's mean and Cholesky factor. One with few draws leans on the overall spread."""
    size, pooled = x.shape[1], x.var(axis=-1)[:, None, None] * np.eye(x.shape[1])
    totals = weights.sum(axis=-1)[..., None] + 1e-6
    means = weights @ x.mT / totals
    centred = x[:, None] - means[..., None]
    scatter = (centred * weights[:, :, None]) @ centred.mT
    covariance = (scatter + pooled + 1e-30 * np.eye(size)) / (totals[..., None] + 1)
    return means, np.linalg.cholesky(covariance)


def _distances(x: np.ndarray, means: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, ...]:
    """Squared Mahalanobis distances as (subject, component, point), and the log of each volume."""
    standard = np.linalg.inv(roots) @ (x[:, None] - means[..., None])
    volumes = np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
    return np.einsum("sked,sked->skd", standard, standard), volumes


@dataclass(frozen=True)
class Proposal:
    """For each subject, normal components and a last, wide one. Points are (subject, effect, n)."""

    shares: np.ndarray
    means: np.ndarray
    roots: np.ndarray

    @classmethod
    def like(cls, draws: np.ndarray, rng: np.random.Generator) -> Self:
        """A few steps of EM, which follow curved ridges and second modes."""
        x = np.ascontiguousarray(draws[..., rng.permutation(draws.shape[-1])[:_LEARNED_FROM]])
        centre, root = _moments(x, np.ones_like(x[:, :1]))
        means, roots = x[..., :_COMPONENTS].mT, root
        shares = np.ones((len(x), _COMPONENTS))
        for _ in range(_STEPS):
            squares, volumes = _distances(x, means, roots)
            heights = np.log(shares)[..., None] - volumes - squares / 2
            weights = np.exp(heights - heights.max(axis=1, keepdims=True))
            weights /= weights.sum(axis=1, keepdims=True)
            shares, (means, roots) = weights.mean(axis=-1) + 0.01, _moments(x, weights)
        shares *= (1 - _WIDE_SHARE) / shares.sum(axis=1, keepdims=True)
        return cls(
            np.pad(shares, ((0, 0), (0, 1)), constant_values=_WIDE_SHARE),
            np.concatenate([means, centre], axis=1),
            np.concatenate([roots * _WIDENING, root], axis=1),
        )

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        subjects, components, size = self.means.shape
        edges = np.cumsum(self.shares, axis=1)[:, :-1, None]
        chosen = (rng.random((subjects, 1, count)) > edges).sum(axis=1, keepdims=True)
        tails = np.sqrt(_WIDE_DEGREES / rng.chisquare(_WIDE_DEGREES, chosen.shape))
        normals = rng.standard_normal((subjects, size, count))
        points = np.empty_like(normals)
        for k in range(components):
            standard = normals * tails if k == components - 1 else normals
            own = self.roots[:, k] @ standard + self.means[:, k, :, None]
            np.copyto(points, own, where=chosen == k)
        return points

    def log_density(self, points: np.ndarray) -> np.ndarray:
        size, degrees = points.shape[1], _WIDE_DEGREES
        squares, volumes = _distances(points, self.means, self.roots)
        heights = -(squares + size * np.log(2 * np.pi)) / 2
        heights[:, -1] = (
            gammaln((degrees + size) / 2)
            - gammaln(degrees / 2)
            - size / 2 * np.log(degrees * np.pi)
            - (degrees + size) / 2 * np.log1p(squares[:, -1] / degrees)
        )
        heights += np.log(self.shares * heights.shape[1])[..., None] - volumes
        return log_mean_exp(heights, axis=1)
