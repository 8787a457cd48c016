"""Draws a Gaussian mixed model by independent proposals for its spreads.

They come from a t distribution, on the logarithms of the SDs and the inverse tanh of the
correlation. The coefficients follow from their exact conditional normal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from bayeshiv.sampling import independence
from bayeshiv.sampling.gaussian import LogPrior, Problem, natural

_PILOT, _MOST_PILOTS, _DISCARDED, _STEP, _MOST_STEPS = 300, 8, 10, 1e-3, 60
_LEAST_ACCEPTANCE, MOST_THINNING = 0.3, 32


def mode(problem: Problem, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most probable point and Laplace's covariance, by Newton steps on differences."""
    size, unit = len(start), np.eye(len(start))
    pairs = list(combinations_with_replacement(range(size), 2))
    moves = np.array([unit[i] + unit[j] * (i != j) for i, j in pairs])
    point, covariance = start, unit
    for _ in range(_MOST_STEPS):
        values = problem.evaluate(point + _STEP * np.vstack([0 * start, moves, -moves]))[0]
        if not np.isfinite(values).all():
            # The mode is at the edge of a prior's support. The pilot runs take over from here.
            break
        up, down = values[1:].reshape(2, -1)
        bends = dict(zip(pairs, (2 * values[0] - up - down) / _STEP**2, strict=True))
        slope = np.array([(up - down)[pairs.index((i, i))] for i in range(size)]) / (2 * _STEP)
        curvature = np.empty((size, size))
        for (i, j), bend in bends.items():
            curvature[i, j] = curvature[j, i] = (
                bend if i == j else (bend - bends[i, i] - bends[j, j]) / 2
            )
        sizes, axes = np.linalg.eigh(curvature)
        covariance = axes / np.maximum(np.abs(sizes), 0.2) @ axes.T
        step = covariance @ slope
        if step @ slope < 1e-2:
            return point + step, covariance
        tries = point + np.outer(0.5 ** np.arange(-1, 8), step / max(1, np.abs(step).max()))
        point = tries[np.argmax(problem.evaluate(tries)[0])]
    return point, covariance


@dataclass(frozen=True)
class Proposal:
    centre: np.ndarray
    covariance: np.ndarray
    freedom: float

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points, and their log-density up to a constant."""
        z = rng.standard_normal((count, len(self.centre)))
        z /= np.sqrt(rng.chisquare(self.freedom, (count, 1)) / self.freedom)
        density = -(self.freedom + z.shape[1]) / 2 * np.log1p((z * z).sum(axis=1) / self.freedom)
        return self.centre + z @ np.linalg.cholesky(self.covariance).T, density


def _efficiency(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
    weights = np.exp(log_weights - log_weights.max())
    return weights.mean() ** 2 / np.mean(weights**2), weights / weights.sum()


def adapted(problem: Problem, start: np.ndarray, rng: np.random.Generator) -> Proposal:
    """Laplace's approximation, refitted to weighted pilot draws if it is a poor one."""
    proposal = Proposal(*mode(problem, start), 12)
    for pilot in range(_MOST_PILOTS):
        points, density = proposal.draw(_PILOT * (4 if pilot else 1), rng)
        logs = problem.evaluate(points)[0] - density
        efficiency, weights = _efficiency(logs)
        if efficiency > (0.85 if pilot == 0 else 0.6 if pilot < 3 else 0.25):
            break
        while _efficiency(logs)[0] < 0.05 * np.isfinite(logs).mean():
            weights = _efficiency(logs := logs / 2)[1]
        centre = weights @ points
        spread = (weights * (points - centre).T) @ (points - centre)
        proposal = Proposal(centre, 0.95 * spread + 0.01 * proposal.covariance, 4)
    return proposal


def sample(
    problem: Problem,
    start: np.ndarray,
    other_priors: LogPrior | None,
    chains: int,
    draws: int,
    rng: np.random.Generator,
    enough: Callable[[np.ndarray], bool],
    report: Callable[[str, float], None],
) -> tuple[np.ndarray, int] | None:
    """(chain, draw, parameter) with the coefficients first, and the thinning.

    `other_priors` is the log-density of the coefficients that have no precision in the problem.
    Nothing is returned if that rejects most proposals.
    """
    proposal, thin = adapted(problem, start, rng), 1
    while True:
        found = []
        for chain in range(chains):
            report(f"Drawing {draws * thin:,} sweeps a chain", chain / chains)
            values, logs = np.empty((0, len(problem.centre) + len(start))), np.empty(0)
            for count in (draws + _DISCARDED, *[draws] * (thin - 1)):
                points, density = proposal.draw(count, rng)
                target, root = problem.evaluate(points)
                normals = rng.standard_normal((count, len(problem.centre)))
                with np.errstate(all="ignore"):
                    coefficients = problem.coefficients(root, normals)
                if other_priors:
                    extra = other_priors(np.nan_to_num(coefficients))
                    usual = extra[target - density >= np.median(target - density)]
                    if np.isneginf(usual).all() or _efficiency(usual)[0] < _LEAST_ACCEPTANCE:
                        return None
                    target = target + extra
                values = np.vstack([values, np.hstack([coefficients, natural(points)])])
                logs = np.append(logs, target - density)
            found.append(values[independence.held(logs, 1, rng)[0, _DISCARDED::thin]])
        if enough(np.array(found)) or thin == MOST_THINNING:
            return np.array(found), thin
        thin *= 2
