"""The subject bootstrap of a quantile model's reference estimate."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bayeshiv.parallel import Progress, Seed, Workers, in_order, spawn
from bayeshiv.reference import FitError
from bayeshiv.reference.quantile import QuantileData, QuantileEstimate, fit_quantile
from bayeshiv.reference.stage import Array
from bayeshiv.resampling.replicates import Bootstrap


def subject_bootstrap(
    estimate: QuantileEstimate,
    names: Sequence[str],
    replicates: int = 200,
    *,
    seed: Seed = None,
    workers: Workers = None,
    progress: Progress | None = None,
) -> Bootstrap:
    """Refit to subjects drawn with replacement. `names` label `estimate.values`.

    Each replicate is a whole fit that knows nothing of the estimate, and fails unless it
    converges. The seed fixes the result for any number of `workers`. `progress` is called with
    the number of replicates done and their total.
    """
    if replicates < 0:
        raise ValueError(f"replicates cannot be negative; got {replicates}.")
    if len(names) != len(estimate.values):
        raise ValueError(f"There are {len(names)} names for {len(estimate.values)} values.")
    refit = partial(_refit, estimate.data, estimate.quantile)
    outcomes = in_order(refit, spawn(seed, replicates), workers=workers, progress=progress)
    values = np.full((replicates, len(names)), np.nan)
    failures = {}
    for replicate, outcome in enumerate(outcomes):
        if isinstance(outcome, str):
            failures[replicate] = outcome
        else:
            values[replicate] = outcome
    return Bootstrap(list(names), values, failures)


def _refit(data: QuantileData, quantile: float, seed: np.random.SeedSequence) -> Array | str:
    chosen = np.random.default_rng(seed).integers(data.subjects, size=data.subjects)
    try:
        estimate = fit_quantile(data.take(chosen), quantile, likelihood=False)
    except FitError as error:
        return str(error)
    if estimate.problems:
        sentence = estimate.problems[0]
        return sentence[0].lower() + sentence[1:-1]
    return estimate.values
