"""Running Gibbs chains in threads, for longer and longer, until there are enough draws."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Protocol

import numpy as np

from bayeshiv.parallel import threads
from bayeshiv.progress import Report
from bayeshiv.results import diagnostics
from bayeshiv.results.convergence import largest_r_hat
from bayeshiv.sampling.draws import Draws

# The cap on drawing: sweeps between stored draws, and rows times sweeps for each chain.
MOST_THINNING, MOST_WORK = 64, 5e8
_WARM_UP_STRETCH = 10

type Stored = dict[str, np.ndarray]


class Chain(Protocol):
    def advance(self, sweeps: int, warming: bool) -> None: ...

    def read(self) -> Stored: ...


def mixed(draws: np.ndarray, ess: float) -> bool:
    """Whether draws of (chain, draw, parameter) meet the standard for this effective size."""
    draws = np.moveaxis(draws, -1, 0)
    return ess <= 0 or bool(
        (diagnostics.bulk_ess(draws) >= ess).all()
        and (diagnostics.tail_ess(draws) >= ess).all()
        and (diagnostics.r_hat(draws) <= largest_r_hat(ess)).all()
    )


def run(
    chains: Sequence[Chain],
    *,
    rows: int,
    warm_up: int,
    draws: int,
    thin: int,
    enough: Callable[[Stored, int], bool],
    report: Report | None,
) -> tuple[Stored, int, bool]:
    """Draws of (chain, draw, ...) by name, their thinning, and whether Ctrl-C cut them short."""
    if not chains or draws < Draws.FEWEST:
        raise ValueError(f"Sampling needs a chain, and at least {Draws.FEWEST} draws.")
    # Each chain's draws, in time order.
    kept: list[list[Stored]] = [[] for _ in chains]
    stop = threading.Event()

    def fill(k: int, warming: int) -> None:
        for _ in range(0, warming, _WARM_UP_STRETCH):
            if not stop.is_set():
                chains[k].advance(_WARM_UP_STRETCH, True)
        while len(kept[k]) < draws and not stop.is_set():
            chains[k].advance(thin, False)
            kept[k].append(chains[k].read())

    def gathered() -> Stored:
        count = min(map(len, kept))
        return {
            name: np.array([[draw[name] for draw in chain[:count]] for chain in kept])
            for name in kept[0][0]
        }

    with ThreadPoolExecutor(threads(len(chains))) as pool:
        try:
            while True:
                futures = [pool.submit(fill, k, warm_up) for k in range(len(chains))]
                while wait(futures, timeout=0.1).not_done:
                    if report:
                        share = sum(map(len, kept)) / (draws * len(chains))
                        report(f"Drawing {draws * thin:,} sweeps a chain", share)
                for future in futures:
                    future.result()
                result = gathered()
                capped = thin >= MOST_THINNING or 2 * thin * draws * rows > MOST_WORK
                if capped or enough(result, thin):
                    return result, thin, False
                del result
                # The oldest draws go too, so that the warm-up grows with the run.
                kept, thin = [chain[draws // 8 :][::-2][::-1] for chain in kept], 2 * thin
                warm_up = 0
        except KeyboardInterrupt:
            if min(map(len, kept)) < Draws.FEWEST:
                raise
        finally:
            stop.set()
    return gathered(), thin, True
