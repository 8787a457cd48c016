"""The plain graph, sampled by nutpie."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bayeshiv.parallel import threads
from bayeshiv.sampling.draws import Draws

# Each attempt's target acceptance rate, and how many draws it makes for each one that it keeps.
ATTEMPTS = ((0.95, 1), (0.99, 3))


def sample(
    model: Any,
    start: Mapping[str, Any],
    jittered: Sequence[str],
    rng: np.random.Generator,
    chains: int,
    draws: int,
    enough: Callable[[Draws], bool],
    progress: bool,
) -> tuple[Draws, float]:
    """Sample, again with smaller steps and more draws while there are not `enough`.

    Returns the draws and the CPU seconds of sampling. Only the `jittered` variables start at
    random: nutpie's jitter of 1 suits none that is measured in units of time.
    """
    import nutpie

    compiled = nutpie.compile_pymc_model(
        model, initial_points=dict(start), jitter_rvs={model[name] for name in jittered}
    )
    named = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    began = time.process_time()
    for target, thin in ATTEMPTS:
        trace = nutpie.sample(
            compiled,
            draws=draws * thin,
            tune=1000,
            chains=chains,
            cores=threads(chains),
            seed=int(rng.integers(2**32)),
            target_accept=target,
            save_warmup=False,
            progress_bar=progress and (sys.stderr.isatty() or "ipykernel" in sys.modules),
        )
        # After Ctrl-C nutpie returns what it has, padding the slower chains with NaN.
        statistics = trace["sample_stats"].dataset
        made = int(np.isfinite(statistics["logp"].values).sum(axis=1).min())
        if made < Draws.FEWEST * thin:
            raise KeyboardInterrupt
        kept = slice(thin - 1, made - made % thin, thin)
        arrays = {name: trace["posterior"][name].values[:, kept] for name in named}
        diverging = statistics["diverging"].values[:, : kept.stop].astype(bool)
        result = Draws(
            population={name: x for name, x in arrays.items() if x.ndim == 2},
            subjects={name: x for name, x in arrays.items() if x.ndim == 3},
            statistics={
                # A divergence counts even if thinning drops its draw.
                "diverging": diverging.reshape(chains, -1, thin).any(axis=2),
                "lp": statistics["logp"].values[:, kept],
                **{name: statistics[name].values[:, kept] for name in ("energy", "n_steps")},
            },
            thin=thin,
            interrupted=made < draws * thin,
        )
        if result.interrupted or enough(result):
            break
    return result, time.process_time() - began
