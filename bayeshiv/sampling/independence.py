"""What the samplers that score whole batches of independent proposals share."""

import ctypes

import numpy as np


def log_prior(address: int, table: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A compiled prior at many points, whose parameters lie along the last axis."""
    values, out = np.ascontiguousarray(values, float), np.empty(values.shape[:-1])
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address)
    numbers, given, into = (x.ctypes.data for x in (table, values, out))
    for k in range(out.size):
        function(numbers, given + 8 * k * values.shape[-1], into + 8 * k)
    return np.nan_to_num(out, nan=-np.inf, neginf=-np.inf)


def held(log_weights: np.ndarray, chains: int, rng: np.random.Generator) -> np.ndarray:
    """Which proposal each Metropolis chain holds, as (chain, step). Chains take them in turn."""
    weights, kept = log_weights.tolist(), list(range(len(log_weights)))
    length = len(weights) // chains
    for j, slack in enumerate(rng.exponential(size=len(weights)).tolist()):
        if j % length and not weights[j] + slack > weights[kept[j - 1]]:
            kept[j] = kept[j - 1]
    return np.reshape(kept, (chains, -1))
