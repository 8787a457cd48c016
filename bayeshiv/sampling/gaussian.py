"""A Gaussian mixed model's likelihood, with its subject effects and coefficients integrated out.

What is left are at most four `spreads`: sigma, the SDs of a random intercept and slope, and their
correlation. Each subject's sums are taken once, and then one matrix product scores many spreads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

type LogPrior = Callable[[np.ndarray], np.ndarray]

_CELLS, _POINTS = 2**15, 256


def natural(points: np.ndarray) -> np.ndarray:
    """sigma, the SDs and the correlation, along the last axis."""
    return np.concatenate([np.exp(points[..., :3]), np.tanh(points[..., 3:])], axis=-1)


def unconstrained(spreads: np.ndarray) -> np.ndarray:
    return np.concatenate([np.log(spreads[..., :3]), np.arctanh(spreads[..., 3:])], axis=-1)


def padded(spreads: np.ndarray) -> np.ndarray:
    """All four of them along the first axis, with 0 for those that the model lacks."""
    absent = np.zeros((*spreads.shape[:-1], 4 - spreads.shape[-1]))
    return np.moveaxis(np.concatenate([spreads, absent], axis=-1), -1, 0)


def factor(spreads: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the effects' covariance, with its two axes first."""
    _, level, slope, rho = padded(spreads)
    return np.array([[level, 0 * level], [slope * rho, slope * np.sqrt(1 - rho**2)]])


@dataclass(frozen=True, eq=False)
class Problem:
    """`columns` has the design and then the response, in rows that are sorted by `subject`.

    Each subject has a random intercept and a random slope in `time`. The coefficients have normal
    priors with this `centre` and `precision`, which may be 0. `log_prior` takes `natural` values.
    """

    columns: np.ndarray
    time: np.ndarray
    subject: np.ndarray
    centre: np.ndarray
    precision: np.ndarray
    log_prior: LogPrior

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.subject, prepend=-1))

    @cached_property
    def _least_squares(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A basis and an origin for the coefficients in which no sum suffers cancellation."""
        design = np.vstack([self.columns[:, :-1], np.diag(np.sqrt(self.precision)) * 1e-3])
        basis = np.linalg.inv(np.linalg.qr(design, mode="r"))
        whitened = self.columns[:, :-1] @ basis
        weights = whitened.T @ self.columns[:, -1]
        residual = self.columns[:, -1] - whitened @ weights
        return basis, basis @ weights, np.column_stack([whitened, residual])

    @cached_property
    def _sums(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By subject: the sums of 1, t and t², of the columns, and of t times the columns."""
        columns, t = self._least_squares[2], self.time[:, None]
        parts = t ** np.arange(3), columns, t * columns
        moments, level, slope = (np.add.reduceat(x, self.firsts) for x in parts)
        return moments, level, slope

    @cached_property
    def _total(self) -> np.ndarray:
        return self._least_squares[2].T @ self._least_squares[2]

    def _blocks(self, width: int) -> Iterator[slice]:
        step = max(_CELLS // width, 32)
        return (slice(k, k + step) for k in range(0, len(self.firsts), step))

    def _woodbury(self, spreads: np.ndarray, block: slice) -> tuple[np.ndarray, np.ndarray]:
        """W's entries as (3, subject, point), where σ²V⁻¹ = I − Z W Z', and |V / σ²|."""
        sigma, level, slope, rho = padded(spreads)
        a, b, c = level**2 / sigma**2, level * slope * rho / sigma**2, slope**2 / sigma**2
        both, (n, t, tt) = a * c * (1 - rho**2), self._sums[0][block].T
        counts = np.column_stack([np.ones(len(n)), n, t, tt, n * tt - t * t])
        determinant = counts @ np.array([np.ones(len(a)), a, 2 * b, c, both])
        entries = np.array([tt, -t, n])[:, :, None] * both
        entries += np.array([a, b, c])[:, None]
        entries *= 1 / determinant
        return entries, determinant

    def _prior_products(self) -> np.ndarray:
        basis, origin, _ = self._least_squares
        rows = np.column_stack([basis, self.centre - origin])
        return rows.T @ (self.precision[:, None] * rows)

    def _products(self, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[X y]' V⁻¹ [X y] with the prior's part, and log |V|, at each point."""
        size, count = len(self._total), len(spreads)
        i, j = np.tril_indices(size)
        shrunk, logs = np.zeros((count, len(i))), np.zeros(count)
        for block in self._blocks(max(min(count, _POINTS), len(i))):
            u, v = (x[block] for x in self._sums[1:])
            pairs = np.vstack([u[:, i] * u[:, j], u[:, i] * v[:, j] + v[:, i] * u[:, j]])
            pairs = np.vstack([pairs, v[:, i] * v[:, j]])
            for some in (slice(k, k + _POINTS) for k in range(0, count, _POINTS)):
                entries, determinant = self._woodbury(spreads[some], block)
                shrunk[some] += entries.reshape(len(pairs), -1).T @ pairs
                logs[some] += np.log(determinant, out=determinant).sum(axis=0)
        products, variance = np.empty((count, size, size)), spreads[:, 0] ** 2
        products[:, i, j] = products[:, j, i] = (self._total[i, j] - shrunk) / variance[:, None]
        return products + self._prior_products(), logs + len(self.time) * np.log(variance)

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-posterior of unconstrained points, and the Cholesky factor of their products."""
        spreads = natural(points)
        with np.errstate(all="ignore"):
            density = self.log_prior(spreads) + points[:, :3].sum(axis=1)
            density += np.log1p(-(spreads[:, 3:] ** 2)).sum(axis=1)
            products, logs = self._products(spreads)
            root = _cholesky(products)
            diagonal = root.diagonal(axis1=1, axis2=2)
            density -= (logs + diagonal[:, -1] ** 2) / 2 + np.log(diagonal[:, :-1]).sum(axis=1)
        return np.where(np.isfinite(density), density, -np.inf), root

    def coefficients(self, root: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """From `evaluate`'s factors. Normals of 0 give the conditional mean."""
        basis, origin, _ = self._least_squares
        solved = root[:, -1, :-1] + normals
        for k in reversed(range(len(origin))):
            solved[:, k] /= root[:, k, k]
            solved[:, :k] -= solved[:, k, None] * root[:, k, :k]
        return origin + solved @ basis.T

    def conditional(self, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients' mean and covariance, given one set of natural `spreads`."""
        (basis, origin, _), products = self._least_squares, self._products(spreads[None])[0][0]
        covariance = np.linalg.inv(products[:-1, :-1])
        return origin + basis @ covariance @ products[:-1, -1], basis @ covariance @ basis.T

    def without_each(self, spreads: np.ndarray) -> np.ndarray:
        """The coefficients' conditional mean with each subject left out in turn."""
        (basis, origin, columns), found = self._least_squares, []
        products, ends = self._products(spreads[None])[0], np.append(self.firsts, len(columns))
        for block in self._blocks(products.size // 4):
            firsts = self.firsts[block]
            rows = columns[firsts[0] : ends[block.start + len(firsts)]]
            own = np.add.reduceat(rows[:, :, None] * rows[:, None], firsts - firsts[0])
            weights = self._woodbury(spreads[None], block)[0][[0, 1, 1, 2]].T.reshape(-1, 2, 2)
            sums = np.stack([x[block] for x in self._sums[1:]], axis=1)
            rest = products - (own - sums.mT @ weights @ sums) / spreads[0] ** 2
            # A subject who alone informs a term with a flat prior must not make this singular.
            rest += 1e-12 * products * np.eye(len(products[0]))
            found.append(np.linalg.solve(rest[:, :-1, :-1], rest[:, :-1, -1:])[..., 0])
        return origin + np.vstack(found) @ basis.T

    def _contrast(self, coefficients: np.ndarray) -> np.ndarray:
        """What turns the whitened columns into residuals, as (column, draw)."""
        basis, origin, _ = self._least_squares
        moves = np.linalg.solve(basis, (origin - coefficients).T)
        return np.vstack([moves, np.ones(len(coefficients))])

    def effects(
        self, coefficients: np.ndarray, spreads: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each subject's intercept and slope given each draw, as (2, draw, subject)."""
        contrast, found = self._contrast(coefficients), []
        for block in self._blocks(len(spreads)):
            (a, b, c), (u, v) = (
                self._woodbury(spreads, block)[0],
                [x[block] @ contrast for x in self._sums[1:]],
            )
            # Their conditional covariance is σ²W.
            first, second = spreads[:, 0] * rng.standard_normal((2, *a.shape))
            along = np.divide(b, np.sqrt(a), out=np.zeros(a.shape), where=a > 0)
            slope = along * first + np.sqrt((c - along**2).clip(0)) * second
            found.append([a * u + b * v + np.sqrt(a) * first, b * u + c * v + slope])
        return np.concatenate(found, axis=1).mT

    def subject_log_likelihood(self, coefficients: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """As (draw, subject), with the subject's effects integrated out."""
        columns, (moments, level, slope) = self._least_squares[2], self._sums
        contrast = self._contrast(coefficients)
        ends, variance = np.append(self.firsts, len(columns)), spreads[:, 0] ** 2
        found = np.empty((len(self.firsts), len(spreads)))
        for block in self._blocks(len(spreads)):
            firsts, u, v = self.firsts[block], level[block] @ contrast, slope[block] @ contrast
            residual = columns[firsts[0] : ends[block.start + len(firsts)]] @ contrast
            (a, b, c), determinant = self._woodbury(spreads, block)
            squares = np.add.reduceat(residual**2, firsts - firsts[0])
            squares -= a * u * u + 2 * b * u * v + c * v * v
            logs = np.log(determinant) + moments[block, :1] * np.log(2 * np.pi * variance)
            found[block] = -(squares / variance + logs) / 2
        return found.T


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """NumPy's raises if one of a stack fails. This gives NaN for that one."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([_cholesky(half) for half in np.array_split(matrices, 2)])
