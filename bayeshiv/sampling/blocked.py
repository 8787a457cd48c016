"""The subject-blocked sampler: warm-up, then draws until the chains have converged."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from bayeshiv.parallel import threads
from bayeshiv.progress import Report
from bayeshiv.results.diagnostics import split_r_hat
from bayeshiv.sampling import adaptation
from bayeshiv.sampling.chain import Chain
from bayeshiv.sampling.density import Density
from bayeshiv.sampling.draws import Draws
from bayeshiv.sampling.state import Record

# Sweeps in each window of warm-up. Chains first find their own way, then pool what they learn.
_ALONE, _POOLED, _LAST = (20, 30), (30, 60, 100), (60, 40)
WARM_UP_SWEEPS = sum(_ALONE + _POOLED + _LAST)
_SCOUTS = 12
# A subject's split R-hat beyond this suggests a second mode.
_STRAYED = 1.05
# At most this many subject effects of one chain are held at a time in warm-up.
_RECORDED_EFFECTS = 400_000
# The cap on drawing: sweeps between stored draws, and rows times sweeps for each chain.
MOST_THINNING, MOST_WORK = 128, 1e9


class _Stopped(Exception):
    """Ends a chain's thread after the user has interrupted."""


@dataclass
class _Team:
    """Runs one task for each chain, in threads, while this thread reports and hears Ctrl-C."""

    pool: ThreadPoolExecutor
    report: Report
    stop: threading.Event

    def each[Item, Result](
        self,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        status: Callable[[], tuple[str, float]] | None = None,
    ) -> list[Result]:
        futures = [self.pool.submit(task, item) for item in items]
        while wait(futures, timeout=0.1).not_done:
            if status:
                self.report(*status())
        return [future.result() for future in futures]

    def check(self) -> None:
        if self.stop.is_set():
            raise _Stopped


def _warm_up(
    team: _Team, density: Density, starts: np.ndarray, rngs: Sequence[np.random.Generator]
) -> list[Chain]:
    def window(chain: Chain, sweeps: int) -> Record:
        thin = math.ceil(sweeps * chain.state.effects.size / _RECORDED_EFFECTS)
        thin = min(thin, sweeps // 20)
        pieces = []
        for piece in chain.stretches(sweeps // thin, thin, min(adaptation.FAST_TUNING, 6 / sweeps)):
            team.check()
            pieces.append(piece)
        return Record.joined(pieces)

    def learn(chains: list[Chain], record: Record, surrogate: bool = True) -> None:
        roots = adaptation.learn_roots(density, record, chains[0].state.roots)
        for chain in chains:
            chain.state.roots[:] = roots
        if surrogate:
            learned = adaptation.learn_surrogate(density, record, chains[0].state.surrogate)
            for chain in chains:
                chain.use_surrogate(learned)

    def begin(k: int) -> tuple[Chain, list[np.ndarray]]:
        chain = adaptation.settle(density, starts[k], rngs[k])
        chain.state.roots[:] = adaptation.guess_roots(chain)
        for sweeps in _ALONE:
            learn([chain], window(chain, sweeps))
        scouts = [chain.state.surrogate.copy()]
        while len(scouts) * len(starts) < _SCOUTS:
            team.check()
            scouts.append(
                adaptation.settle(density, chain.state.position, chain.rng).state.surrogate
            )
        return chain, scouts

    team.report("Warming up", 0.0)
    begun = team.each(begin, range(len(starts)))
    chains = [chain for chain, _ in begun]
    scouts = np.array([scout for _, found in begun for scout in found])
    for chain in chains:
        chain.use_scouts(scouts)
    # The first window lets the jumps free subjects from negligible modes, and teaches nothing.
    # The last two suit the masses and then the step sizes to the final surrogate.
    windows = (*_POOLED, *_LAST)
    for k, sweeps in enumerate(windows):
        team.report("Warming up", (k + 2) / (len(windows) + 2))
        records = team.each(lambda chain: window(chain, sweeps), chains)  # noqa: B023
        if 0 < k < len(windows) - 1:
            learn(chains, Record.joined(records), surrogate=k < len(_POOLED))
    return chains


class _Store:
    """Room for a fixed number of draws. To make more room, it forgets every other one."""

    def __init__(self, density: Density, chains: int, draws: int, thin: int) -> None:
        self.density, layout = density, density.layout
        self.population = np.empty((len(layout.population), chains, draws))
        # Seven digits are plenty for a subject's draws, which take nearly all the memory.
        self.effects = np.empty((len(layout.effects), chains, draws, density.subjects), np.float32)
        # The slots in time order, how many each chain has filled, and the sweeps between them.
        # One assignment changes all three, so an interrupt cannot leave them at odds.
        self.contents = np.arange(draws), [0] * chains, thin

    def fill(self, k: int, chain: Chain, team: _Team) -> None:
        slots, filled, thin = self.contents
        for record in chain.stretches(len(slots) - filled[k], thin):
            into = slots[filled[k] : filled[k] + len(record.draws)]
            self.population[:, k, into] = record.draws.T
            self.effects[:, k, into] = self.density.unpack(record.effects).transpose(2, 0, 1)
            filled[k] += len(into)
            team.check()

    def halve(self) -> None:
        slots, filled, thin = self.contents
        kept, freed = slots[::-2][::-1], slots[-2::-2]
        self.contents = np.concatenate([kept, freed]), [len(kept)] * len(filled), 2 * thin

    def status(self) -> tuple[str, float]:
        slots, filled, thin = self.contents
        return f"Drawing {len(slots) * thin:,} sweeps a chain", np.mean(filled) / len(slots)

    def draws(self, interrupted: bool = False) -> Draws:
        slots, filled, thin = self.contents
        layout, kept = self.density.layout, slots[: min(filled)]
        return Draws(
            dict(zip(layout.population, self.population[:, :, kept], strict=True)),
            dict(zip(layout.effects, self.effects[:, :, kept], strict=True)),
            thin=thin,
            interrupted=interrupted,
        )


def _scout_strays(team: _Team, chains: Sequence[Chain], store: _Store) -> None:
    """If a subject has wandered into a mode that warm-up missed, let the jumps reach it too."""
    effects = store.effects[:, :, store.contents[0]]
    with np.errstate(invalid="ignore"):
        if not any(split_r_hat(x.transpose(2, 0, 1)).max() > _STRAYED for x in effects):
            return
    strays = adaptation.strays(effects)

    def scout(chain: Chain) -> np.ndarray:
        found = adaptation.settle(chain.density, chain.state.position, chain.rng, strays)
        return found.state.surrogate

    scouts = np.concatenate([chains[0].state.scouts, team.each(scout, chains)])
    for chain in chains:
        chain.use_scouts(scouts)


def sample(
    density: Density,
    starts: np.ndarray,
    rngs: Sequence[np.random.Generator],
    draws: int,
    enough: Callable[[Draws], bool],
    report: Report,
) -> Draws:
    """Keep `draws` a chain, doubling the run and its thinning until there are `enough`.

    `starts` holds an unconstrained position for each chain. Ctrl-C returns what is drawn so far.
    """
    store = _Store(density, len(starts), draws, thin=1)
    stop = threading.Event()
    with ThreadPoolExecutor(threads(len(starts))) as pool:
        team = _Team(pool, report, stop)
        try:
            chains = _warm_up(team, density, starts, rngs)
            while True:
                team.each(
                    lambda k: store.fill(k, chains[k], team), range(len(chains)), store.status
                )
                result = store.draws()
                capped = result.thin >= MOST_THINNING or (
                    2 * result.thin * draws * density.work > MOST_WORK
                )
                if capped or enough(result):
                    report(*store.status())
                    return result
                del result
                _scout_strays(team, chains, store)
                store.halve()
        except KeyboardInterrupt:
            if min(store.contents[1]) < Draws.FEWEST:
                raise
        finally:
            stop.set()
    return store.draws(interrupted=True)
