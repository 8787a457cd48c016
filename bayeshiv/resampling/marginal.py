"""Each subject's likelihood with their effects integrated out, at many draws of the population.

The integral is an average of importance weights. Where the draws are of a posterior that saw the
subject, the subject's own draw is one of its nodes. The reciprocal of the average is then unbiased
(Andrieu and Roberts 2009), so leaving the subject out by reweighting is right for any number of
nodes. For a subject who was held out, the average itself is unbiased.
"""

from collections.abc import Callable, Iterator

import numpy as np

from bayeshiv.resampling.proposal import Proposal
from bayeshiv.sampling.adaptation import learn_surrogate
from bayeshiv.sampling.density import Density
from bayeshiv.sampling.draws import log_mean_exp
from bayeshiv.sampling.state import Record

NODES = 24
# Draws are taken this many at a time, and each batch meets the same nodes.
_BATCH = 200
SUBJECTS_AT_ONCE = 64
# An own draw that the proposal missed may outweigh the other nodes this many times. More would
# hardly change the reciprocal, but would swamp a mean of the likelihood.
_MOST_OWN = 10


def _batches(count: int) -> Iterator[slice]:
    return (slice(first, min(first + _BATCH, count)) for first in range(0, count, _BATCH))


def integrated(
    log_joint: Callable[[slice], Callable[[np.ndarray], np.ndarray]],
    layout: Callable[[np.ndarray], np.ndarray],
    proposal: Proposal,
    count: int,
    own: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """(draw, subject), for `count` draws and their `own` points, if they have any.

    `log_joint(draws)(points)` is the log-density of rows and effects, as (draw, subject). It gets
    a point for each draw, as `layout` has rearranged them, with the draw first.
    """

    def ready(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return layout(points), proposal.log_density(points).T

    nodes = [ready(proposal.draw(_BATCH, rng)) for _ in range(NODES)]
    found = []
    for draws in _batches(count):
        density, size = log_joint(draws), draws.stop - draws.start
        used = nodes if own is None else [ready(own[..., draws]), *nodes[1:]]
        weights = np.array([density(points[:size]) - heights[:size] for points, heights in used])
        # Far in the tails a curve can overflow, and there the density is 0.
        weights[~np.isfinite(weights)] = -np.inf
        if own is not None:
            most = log_mean_exp(weights[1:]) + np.log(NODES * _MOST_OWN)
            np.minimum(weights[0], most, out=weights[0], where=np.isfinite(most))
        found.append(log_mean_exp(weights))
    return np.concatenate(found)


class CompiledSubjects:
    """Integrates a compiled density in the sampler's frames, which follow the population.

    It learns from joint draws of the `population` (draw, parameter) and of the subjects' `effects`
    (subject, effect, draw).
    """

    def __init__(
        self,
        density: Density,
        population: np.ndarray,
        effects: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.density, self.rng, layout = density, rng, density.layout
        self.positions, self.size = self._unconstrained(population), len(layout.effects)
        some, nothing = rng.permutation(len(population))[: 2 * _BATCH], np.empty(0)
        record = Record(self.positions[some], nothing, self._packed(effects[..., some]), nothing)
        flat = density.empty(self.size + len(layout.pairs))
        self.surrogate = learn_surrogate(density, record, flat)
        standardised = [
            self._each("standardise", self.size, self._packed(effects[..., draws]), frames)
            for draws in _batches(len(population))
            for frames in [self._frames(self.positions[draws])]
        ]
        self.own = density.unpack(np.concatenate(standardised)).transpose(1, 2, 0)
        self.proposal = Proposal.like(self.own, rng)

    def _unconstrained(self, population: np.ndarray) -> np.ndarray:
        positions = np.empty(population.shape)
        self.density.call_each("unconstrain", population, out=positions)
        return positions

    def _packed(self, points: np.ndarray) -> np.ndarray:
        packed = self.density.pack(points.reshape(len(points), -1))
        apart = packed.reshape(len(packed), *points.shape[1:], -1)
        return np.ascontiguousarray(apart.transpose(2, 0, 1, 3))

    def _each(self, kernel: str, columns: int, *inputs: np.ndarray) -> np.ndarray:
        out = np.empty((len(inputs[0]), *self.density.empty(columns).shape))
        self.density.call_each(kernel, *inputs, out=out)
        return out

    def _frames(self, positions: np.ndarray) -> np.ndarray:
        surrogates = np.broadcast_to(self.surrogate, (len(positions), *self.surrogate.shape))
        return self._each("frame", self.density.layout.frame_size, positions, surrogates)

    def log_likelihood(self, population: np.ndarray | None = None) -> np.ndarray:
        """(draw, subject), at the draws that it learned from or at those of another posterior."""
        positions = self.positions if population is None else self._unconstrained(population)
        unpack, size = self.density.unpack, self.size
        diagonal = size + np.cumsum(np.arange(1, size + 1)) - 1

        def log_joint(draws: slice) -> Callable[[np.ndarray], np.ndarray]:
            frames = self._frames(positions[draws])
            volume = np.log(frames[:, :, diagonal]).sum(axis=2, keepdims=True)

            def at(points: np.ndarray) -> np.ndarray:
                found = self._each("subjects", 1 + size, positions[draws], points, frames)
                return unpack(found[:, :, :1] + volume)[..., 0]

            return at

        own = self.own if population is None else None
        return integrated(log_joint, self._packed, self.proposal, len(positions), own, self.rng)
