"""Draws the coefficients of a logistic regression, from one imputation or several at once.

Such a posterior is usually close to normal, so independent proposals from a t distribution are
nearly all accepted. Where they are not, and under shrinkage priors, Hamiltonian moves take over.
Either accepts by the exact likelihood and the compiled priors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeshiv.graph.shrinkage import Shrinkage
from bayeshiv.sampling import independence
from bayeshiv.sampling.draws import Draws

_FREEDOM, _LEAST_ACCEPTANCE, _DISCARDED = 40, 0.4, 10
# This many SDs out, the posterior may exceed the proposal by this much on the log scale.
_PROBE, _MOST_EXCESS = 4, 2.5
_ROWS_AT_ONCE, _DRAWS_AT_ONCE, _FACTORS = 256, 256, 64
_WARM_UP, _SCALE_MOVES, _ACCEPTANCE, _LEAPS = 150, 3, 0.8, 3
MOST_THINNING = 64


@dataclass(frozen=True, eq=False)
class Problem:
    """`designs` is (imputation, row, column).

    The compiled prior at `address` takes the coefficients that are not `shrunk`, then the global
    scale if any is. `centre` and `sd` are normal stand-ins for the priors; a shrunk coefficient's
    `sd` is its unit. `modes` and `covariances` are the Laplace approximation under those.
    """

    designs: np.ndarray
    outcome: np.ndarray
    address: int
    table: np.ndarray
    centre: np.ndarray
    sd: np.ndarray
    modes: np.ndarray
    covariances: np.ndarray
    support: np.ndarray
    shrunk: np.ndarray
    shrinkage: Shrinkage | None = None
    scale: float = 1.0

    def log_prior(self, values: np.ndarray) -> np.ndarray:
        return independence.log_prior(self.address, self.table, values)


def log_likelihoods(signed: np.ndarray, points: np.ndarray) -> np.ndarray:
    """At many points, for design rows that are negated where the outcome is 0.

    The logarithm is taken of products of 64 rows' terms, which leaves one exponential for each row
    and point. Blocks in single precision are summed in double.
    """
    padded = np.zeros((-(-len(signed) // _ROWS_AT_ONCE) * _ROWS_AT_ONCE, signed.shape[1]), "f")
    padded[: len(signed)] = signed
    total = points @ signed.sum(axis=0) / 2 + np.log(2) * (len(padded) - len(signed))
    halves = np.full(_ROWS_AT_ONCE, 0.5, "f")
    for first in range(0, len(points), _DRAWS_AT_ONCE):
        some, into = points[first : first + _DRAWS_AT_ONCE].T.astype("f"), total[first:]
        x = np.empty((_ROWS_AT_ONCE, some.shape[1]), "f")
        for rows in padded.reshape(-1, _ROWS_AT_ONCE, signed.shape[1]):
            np.copysign(np.matmul(rows, some, out=x), -1, out=x)
            into[: x.shape[1]] += halves @ x
            np.add(np.exp(x, out=x), 1, out=x)
            products = np.multiply.reduce(x.reshape(_FACTORS, -1))
            into[: x.shape[1]] -= np.log(products).reshape(-1, x.shape[1]).sum(axis=0)
    return total


def _whitened(problem: Problem, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Signed rows for the point (1, z), where the coefficients are a centre plus a root times z.

    The centre is the mode, moved toward the mean by the likelihood's third derivative.
    """
    design, covariance = problem.designs[k], problem.covariances[k]
    root, tanh = np.linalg.cholesky(covariance), np.tanh(design @ problem.modes[k] / 2)
    skews = tanh * (1 - tanh**2) / 8 * np.square(design @ root).sum(axis=1)
    centre = problem.modes[k] + covariance @ (skews @ design)
    signed = design * (2 * problem.outcome - 1)[:, None]
    return signed @ np.column_stack([centre, root]), centre, root


def _log_weights(problem: Problem, k: int, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients, and the posterior over the proposal there.

    The last points lie `_PROBE` SDs out on each side of each coefficient, and follow those of `z`.
    """
    signed, centre, root = _whitened(problem, k)
    outward = _PROBE * root / np.linalg.norm(root, axis=1, keepdims=True)
    z = np.vstack([z, outward, -outward])
    weights = log_likelihoods(signed, np.column_stack([np.ones(len(z)), z]))
    weights += (_FREEDOM + len(root)) / 2 * np.log1p(np.square(z).sum(axis=1) / _FREEDOM)
    points = centre + z @ root.T
    return points, weights + problem.log_prior(points)


def independent(
    problem: Problem, chains: int, draws: int, rng: np.random.Generator
) -> np.ndarray | None:
    """(imputation, chain, draw, coefficient), or nothing if the proposal does not suit."""
    length, found = draws + _DISCARDED, []
    for k in range(len(problem.modes)):
        z = rng.standard_normal((count := chains * length, problem.modes.shape[1]))
        z /= np.sqrt(rng.chisquare(_FREEDOM, (count, 1)) / _FREEDOM)
        points, every = _log_weights(problem, k, z)
        held = independence.held(every[:count], chains, rng)
        kept = held[:, _DISCARDED:]
        # A tail that the proposals never reach would fail no convergence check.
        heavy = every[count:].max() > np.median(every[kept]) + _MOST_EXCESS
        if heavy or len(np.unique(held)) < _LEAST_ACCEPTANCE * count or np.isinf(every[kept]).any():
            return None
        found.append(points[kept])
    return np.array(found)


class Walkers:
    """A chain for each imputation and chain number. Arrays start with those two axes."""

    def __init__(self, problem: Problem, chains: int, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.shape = problem, rng, (len(problem.modes), chains)
        self.signed = problem.designs * (2 * problem.outcome - 1)[:, None]
        self.totals = self.signed.sum(axis=1, keepdims=True)
        inverse = np.linalg.inv(problem.covariances) - np.diag(problem.sd**-2)
        self.information, size = inverse[:, None], len(problem.sd)
        spread = self._normal(size) @ np.linalg.cholesky(problem.covariances).mT
        low, high = problem.support + np.outer([1, -1], problem.sd / 10)
        self.position = np.clip(problem.modes[:, None] + 2 * spread, low, high)
        self.scale = np.log(problem.scale) + rng.uniform(-0.3, 0.3, (*self.shape, 1))
        self.local = self._normal(int(problem.shrunk.sum()))
        self.steps = np.full((*self.shape, 1), 0.5)
        self.value, self.slope = self._likelihood(self.position)

    def _normal(self, size: int) -> np.ndarray:
        return self.rng.standard_normal((*self.shape, size))

    def _accepted(self, gain: np.ndarray) -> np.ndarray:
        return gain + self.rng.standard_exponential(gain.shape) > 0

    def _likelihood(self, position: np.ndarray, value: bool = True) -> tuple[Any, np.ndarray]:
        odds = position @ self.signed.mT
        slope = (self.totals - np.tanh(odds / 2) @ self.signed) / 2
        if not value:
            return None, slope
        return (np.minimum(odds, 0) - np.log1p(np.exp(-np.abs(odds)))).sum(axis=-1), slope

    def _sd(self, scale: np.ndarray, local: np.ndarray) -> np.ndarray:
        """Of the shrunk coefficients, given the logarithms of the scales."""
        problem = self.problem
        assert problem.shrinkage
        return problem.sd[problem.shrunk] * problem.shrinkage.sd(np, np.exp(scale + local))

    def _own_priors(self, position: np.ndarray, scale: np.ndarray) -> np.ndarray:
        values = position[..., ~self.problem.shrunk]
        if self.problem.shrinkage:
            values = np.concatenate([values, np.exp(scale)], axis=-1)
        return self.problem.log_prior(values)

    def _move_coefficients(self, rate: float) -> None:
        problem, sd = self.problem, np.tile(self.problem.sd, (*self.shape, 1))
        if problem.shrinkage:
            sd[..., problem.shrunk] = self._sd(self.scale, self.local)
        mass = self.information * sd[..., None] * sd[..., None, :] + np.eye(sd.shape[-1])
        root = np.linalg.inv(np.linalg.cholesky(mass)) * sd[..., None, :]

        def energy(position: np.ndarray, value: np.ndarray, momentum: np.ndarray) -> np.ndarray:
            squares = np.square(position / sd) @ problem.shrunk + np.square(momentum).sum(axis=-1)
            return squares / 2 - value - self._own_priors(position, self.scale)

        def force(position: np.ndarray, slope: np.ndarray) -> np.ndarray:
            return (root @ (slope - (position - problem.centre) / sd**2)[..., None])[..., 0]

        position, momentum, slope = self.position, self._normal(sd.shape[-1]), self.slope
        before = energy(position, self.value, momentum)
        step = self.steps * self.rng.uniform(0.5, 1.2, self.steps.shape)
        leaps = int(np.clip(1.5 / np.median(self.steps), _LEAPS, 4 * _LEAPS))
        for leap in range(leaps):
            momentum = momentum + step * force(position, slope) / (1 if leap else 2)
            position = position + step * (momentum[..., None, :] @ root)[..., 0, :]
            value, slope = self._likelihood(position, leap == leaps - 1)
        momentum = momentum + step * force(position, slope) / 2
        accepted = self._accepted(before - energy(position, value, momentum))
        self.position[accepted], self.slope[accepted] = position[accepted], slope[accepted]
        self.value[accepted] = value[accepted]
        self.steps = np.minimum(self.steps * (1 + rate * (accepted[..., None] - _ACCEPTANCE)), 0.7)

    def _move_scales(self, shrinkage: Shrinkage) -> None:
        coefficients = self.position[..., self.problem.shrunk]

        def own(scale: np.ndarray, local: np.ndarray) -> np.ndarray:
            sd = self._sd(scale, local)
            return shrinkage.log_local(local) - np.log(sd) - np.square(coefficients / sd) / 2

        def whole(scale: np.ndarray, local: np.ndarray) -> np.ndarray:
            prior = self._own_priors(self.position, scale)[..., None] + scale
            return prior + own(scale, local).sum(axis=-1, keepdims=True)

        for _ in range(_SCALE_MOVES):
            local = self.local + 2 * self._normal(self.local.shape[-1])
            accepted = self._accepted(own(self.scale, local) - own(self.scale, self.local))
            self.local = np.where(accepted, local, self.local)
        # The global scale moves against the local ones, so that no coefficient's SD changes.
        current = whole(self.scale, self.local)
        for _ in range(_SCALE_MOVES):
            shift = 2.5 / np.sqrt(self.local.shape[-1]) * self._normal(1)
            proposed = whole(self.scale + shift, self.local - shift)
            accepted = self._accepted(proposed - current)
            self.scale, self.local = self.scale + shift * accepted, self.local - shift * accepted
            current = np.where(accepted, proposed, current)

    def sweep(self, rate: float = 0.0) -> np.ndarray:
        """One more state: the coefficients, and then the global scale if there is one."""
        self._move_coefficients(rate)
        if not (shrinkage := self.problem.shrinkage):
            return self.position.copy()
        self._move_scales(shrinkage)
        return np.concatenate([self.position, np.exp(self.scale)], axis=-1)


def sample(
    problem: Problem,
    chains: int,
    draws: int,
    rng: np.random.Generator,
    enough: Callable[[np.ndarray], bool],
    report: Callable[[str, float], None],
) -> tuple[np.ndarray, str, int, bool]:
    """(imputation, chain, draw, parameter), their method and thinning, and if Ctrl-C ended them."""
    for thin in () if problem.shrinkage else (1, 2, 4):
        found = independent(problem, chains, draws * thin, rng)
        if found is None:
            break
        if enough(found := found[:, :, ::thin]):
            return found, "independence", thin, False
    walkers = Walkers(problem, chains, rng)
    with np.errstate(all="ignore"):
        for _ in range(_WARM_UP):
            walkers.sweep(rate=0.1)
        kept: list[np.ndarray] = []
        thin = 1
        try:
            while True:
                while len(kept) < draws:
                    kept.append([walkers.sweep() for _ in range(thin)][-1])
                    report(f"Drawing {draws * thin:,} sweeps a chain", len(kept) / draws)
                if enough(found := np.stack(kept, axis=2)) or thin == MOST_THINNING:
                    return found, "hamiltonian", thin, False
                kept, thin = kept[::-2][::-1], 2 * thin
        except KeyboardInterrupt:
            if len(kept) < Draws.FEWEST:
                raise
    return np.stack(kept, axis=2), "hamiltonian", thin, True
