"""Each floor, with the figure that decides it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.speed.case import Case
from benchmarks.speed.plan import NLMIXR2, OURS
from benchmarks.speed.results import Results

# Growth counts as linear while a row costs the largest cohort at most this many times what it
# costs the next largest. The allowance is for leaving the processor's cache.
LINEAR = 1.5


@dataclass(frozen=True)
class Floor:
    case: str
    figure: str
    measured: float
    limit: float
    at_least: bool = False
    # The speed of a fit that did not converge meets no floor.
    converged: bool = True

    @property
    def verdict(self) -> str:
        if np.isnan(self.measured):
            return "not measured"
        if not self.converged:
            return "missed: not converged"
        met = self.measured >= self.limit if self.at_least else self.measured <= self.limit
        return "met" if met else "missed"


def _of_case(results: Results, case: Case) -> Iterator[Floor]:
    def ours(part: str, column: str) -> float:
        return results.median(case, part, OURS, column)

    def floor(part: str, figure: str, measured: float, limit: float, least: bool = False) -> Floor:
        converged = not (results.values(case, part, OURS, "converged") == 0).any()
        return Floor(case.title, figure, float(measured), limit, least, converged)

    if limit := case.efficiency_floor:
        own, *peers = (
            results.median(case, "sampling", side, "ess_per_second")
            for side in results.samplers(case)
        )
        yield floor("sampling", "ESS/s ÷ the best peer's", own / np.max(peers), limit, least=True)
    if limit := case.warm_floor:
        ratio = ours("sampling", "wall_seconds") / results.stan_warm(case)
        yield floor("sampling", "Warm wall time ÷ Stan's", ratio, limit)
    if limit := case.cold_floor:
        ratio = ours("cold", "wall_seconds") / results.stan_cold(case)
        yield floor("cold", "Cold wall time ÷ Stan's", ratio, limit)
    if limit := case.replicate_floor:
        peer = results.median(case, "replicate", NLMIXR2, "cpu_seconds")
        ratio = ours("replicate", "cpu_seconds") / peer
        yield floor("replicate", "SAEM replicate ÷ nlmixr2's fit", ratio, limit)
    if limit := case.bootstrap_floor:
        ratio = ours("bootstrap", "wall_seconds") / results.stan_one_fit(case)
        yield floor("bootstrap", "Bootstrapped reference ÷ Stan's fit", ratio, limit)
    if case.quicker_than:
        (other,) = (each for each in results.cases if each.name == case.quicker_than)
        cpu = ours("sampling", "cpu_seconds") + ours("sampling", "calibration_cpu_seconds")
        figure = "CPU time, calibrated ÷ the best peer's for the median"
        yield floor("sampling", figure, cpu / results.peer_converged(other), 1)
    if limit := case.memory_floor:
        peak = results.values(case, "sampling", OURS, "peak_mb").max(skipna=False)
        yield floor("sampling", "Peak memory, MB", peak, limit)
    series = [each for each in results.cases if case.series and each.series == case.series]
    if len(series) > 1 and case is series[-1]:
        ratio = results.row_seconds(case) / results.row_seconds(series[-2])
        yield Floor(case.title, "Time per row and sweep ÷ the next largest's", ratio, LINEAR)
        larger, smaller = (
            results.median(each, "sampling", OURS, "peak_mb")
            / results.median(each, "sampling", OURS, "rows")
            for each in (case, series[-2])
        )
        yield Floor(case.title, "Memory per row ÷ the next largest's", larger / smaller, LINEAR)


def floors(results: Results) -> list[Floor]:
    return [floor for case in results.cases for floor in _of_case(results, case)]
