"""Parametric and subject bootstraps of the whole three-step chain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from bayeshiv.parallel import Progress, Seed, Workers, as_completed, spawn
from bayeshiv.reference import QUICK, Estimate, Schedule, Stage, StepwiseFit, simulate
from bayeshiv.reference.stack import batches
from bayeshiv.reference.stage import Array
from bayeshiv.reference.stepwise import fit_batch, flatten, stack_rows

type Kind = Literal["parametric", "subject"]


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """`values` has a row per replicate and a column per name. A failed replicate's row is NaN.

    `failures` maps each failed replicate to the reason. The summaries use the others, and are
    NaN when fewer than two are left.
    """

    names: list[str]
    values: Array
    failures: dict[int, str]

    @property
    def failed(self) -> int:
        return len(self.failures)

    @property
    def succeeded(self) -> Array:
        return np.delete(self.values, list(self.failures), axis=0)

    @property
    def se(self) -> Array:
        if len(self.succeeded) < 2:
            return np.full(len(self.names), np.nan)
        return self.succeeded.std(axis=0, ddof=1)

    def interval(self, level: float = 0.95) -> Array:
        """Percentile limits, as (lower or upper, name)."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1; got {level}.")
        if len(self.succeeded) < 2:
            return np.full((2, len(self.names)), np.nan)
        # The (B + 1) p-th order statistic: NumPy's default is too narrow for few replicates.
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.quantile(self.succeeded, tails, axis=0, method="weibull")


def bootstrap(
    fit: StepwiseFit,
    replicates: int = 200,
    *,
    kind: Kind = "parametric",
    seed: Seed = None,
    workers: Workers = None,
    progress: Progress | None = None,
    schedule: Schedule = QUICK,
) -> Bootstrap:
    """Refit every stage to simulated cohorts, or to subjects drawn with replacement.

    The seed fixes the result for any number of `workers`. `progress` is called with the number
    of replicates done and their total.
    """
    if kind not in ("parametric", "subject"):
        raise ValueError(f"kind must be 'parametric' or 'subject'; got {kind!r}.")
    if replicates < 0:
        raise ValueError(f"replicates cannot be negative; got {replicates}.")
    refit = partial(_refit, fit.stages, [each.estimate for each in fit.fits], kind, schedule)
    parts = batches(replicates, stack_rows(fit.stages))
    return in_batches(refit, fit.names, parts, seed, workers, progress)


def in_batches(
    refit: Callable[[tuple[int, np.random.SeedSequence]], Sequence[Array | str]],
    names: list[str],
    parts: Sequence[range],
    seed: Seed,
    workers: Workers,
    progress: Progress | None,
) -> Bootstrap:
    """`refit` takes a batch's size and seed, and gives each replicate's values or why it failed."""
    jobs = zip(map(len, parts), spawn(seed, len(parts)), strict=True)
    values = np.full((sum(map(len, parts)), len(names)), np.nan)
    failures = {}
    done = 0
    for position, outcomes in as_completed(refit, jobs, workers=workers):
        for replicate, outcome in zip(parts[position], outcomes, strict=True):
            if isinstance(outcome, str):
                failures[replicate] = outcome
            else:
                values[replicate] = outcome
        done += len(outcomes)
        if progress is not None:
            progress(done, len(values))
    return Bootstrap(names, values, dict(sorted(failures.items())))


def _refit(
    stages: Sequence[Stage],
    estimates: Sequence[Estimate],
    kind: Kind,
    schedule: Schedule,
    job: tuple[int, np.random.SeedSequence],
) -> list[Array | str]:
    """Make and fit one batch. Only the estimates leave it, so memory stays that of a batch."""
    size, seed = job
    rng = np.random.default_rng(seed)
    if kind == "parametric":
        cohorts = [simulate(stages, estimates, rng) for _ in range(size)]
    else:
        draws = rng.integers(stages[0].subjects, size=(size, stages[0].subjects))
        cohorts = [[stage.take(chosen) for stage in stages] for chosen in draws]
    outcomes = fit_batch(cohorts, schedule, rng, near=estimates)
    return [each if isinstance(each, str) else flatten(stages, each) for each in outcomes]
