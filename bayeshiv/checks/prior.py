"""The prior predictive check: do the priors allow the data, and little that is impossible?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.checks import envelope, statistics
from bayeshiv.checks.envelope import COPIES, Series, amount
from bayeshiv.cohort import Cohort
from bayeshiv.errors import DataError
from bayeshiv.families.description import chosen_seed, generator
from bayeshiv.families.evidence import Deaths, Events
from bayeshiv.families.simulation import prior_values
from bayeshiv.results import Check, Fit

# Priors may be vague, so they fail only if most values are impossible, or many are absurd.
MOST_IMPOSSIBLE, MOST_ABSURD, _VAGUE = 2 / 3, 0.1, 0.25
# A prior is out of place with this share outside the central 99% of the default.
MOST_OUTSIDE = 0.9
# No patient's odds or hazard is a million times the median patient's. 1e100 is absurd by itself.
_MOST_RATIO, _ABSURD_LOG = np.log(1e6), np.log(1e100)
_SOURCE, _PRIOR_DRAWS, _ENOUGH_SUBJECTS = "the priors", 20_000, 5000


@dataclass(frozen=True)
class Reach:
    """The shares of an outcome's simulated values that are `impossible`, and `absurd`."""

    outcome: str
    impossible: float
    absurd: float
    # What is impossible, what is absurd, and any other sign of vagueness.
    words: tuple[str, str]
    remark: str = ""

    @property
    def problem(self) -> str:
        if self.impossible > MOST_IMPOSSIBLE:
            return f"{self.outcome}: {self.impossible:.0%} of {self.words[0]}."
        return f"{self.outcome}: {self.absurd:.0%} of {self.words[1]}." * bool(
            self.absurd > MOST_ABSURD
        )


@singledispatch
def _reach(evidence: Any) -> Reach:
    """Of `Measurements`. Absurd is as far again beyond the possible range, at the start, where no
    curve has had the time to run away.
    """
    scale, values, time = evidence.scale, evidence.replicates, evidence.rows.time
    low, high = scale.possible
    width, first = (
        high - (low if np.isfinite(low) else 0),
        values[:, time <= np.quantile(time, 0.1)],
    )
    most = f"{amount(float(scale.clinical(np.array(high))))} {scale.unit}"
    outside = f"under 0 or over {most}" if np.isfinite(low) else f"over {most}"
    return Reach(
        evidence.title,
        1 - np.mean((values >= low) & (values <= high)),
        1 - np.mean((first >= low - width) & (first <= high + width)),
        (f"simulated values are {outside}", f"the earliest simulated values are far {outside}"),
    )


def _of_ratios(title: str, logs: np.ndarray, what: str, remark: str = "") -> Reach:
    """Any outcome is possible at any level of risk, so it is patients' ratios that are judged."""
    apart = np.abs(logs - np.median(logs, axis=1, keepdims=True))
    words = f"simulated {what} are a millionfold from the median patient's"
    shares = 1 - np.mean(apart <= _MOST_RATIO), 1 - np.mean(np.abs(logs) <= _ABSURD_LOG)
    return Reach(title, *shares, (words, f"simulated {what} are beyond 1e100 or 1e-100"), remark)


@_reach.register
def _(evidence: Events) -> Reach:
    odds = evidence.log_odds[:, :: 1 + len(evidence.subjects) // _ENOUGH_SUBJECTS]
    alike = np.mean(np.abs(np.median(odds, axis=1)) > np.log(1000))
    remark = (
        f"They are vague about the overall risk: in {alike:.0%} of simulated cohorts the median "
        "patient's is under 0.1% or over 99.9%."
    )
    return _of_ratios(evidence.title, odds, "odds", remark * bool(alike > 0.5))


@_reach.register
def _(evidence: Deaths) -> Reach:
    return _of_ratios(evidence.title, np.log(evidence.total), "hazards")


def _change(median: Series) -> Series:
    """Wide priors on a level can hide a rate in the wrong unit, which shows in the change."""
    values = median.clinical(np.vstack([median.observed, median.simulated]))
    unit = f"log10 {COPIES}" if median.unit == COPIES else median.unit
    values = np.log10(values.clip(1)) if median.unit == COPIES else values
    change = values[:, 1:] - values[:, :1]
    return replace(
        median,
        statistic="change in the median",
        label="Change" + f" ({unit})" * bool(unit),
        unit=unit,
        at=median.at[1:],
        rows=median.rows[1:],
        observed=change[0],
        simulated=change[1:],
        least=np.std(values[0]) / np.sqrt(median.rows[1:]) + 1e-12,
        clinical=np.asarray,
    )


def _series(evidence: Any, rng: np.random.Generator) -> Iterator[Series]:
    """Only the median: the percentiles' bands are so wide that they would hide each other."""
    for each in statistics.series(evidence, "all", statistics.everyone(evidence), rng):
        if "percentile" not in each.statistic:
            yield replace(each, advice="")
        if each.statistic == "median" and len(each.at) > 1:
            yield replace(_change(each), advice="")


def _out_of_place(model: Any, design: Any, rng: np.random.Generator) -> Iterator[str]:
    """The defaults span what is plausible in the cohort's units. This finds a prior in another unit
    even where the other priors are wide enough to make up for it.
    """
    import pymc as pm

    defaults = replace(model, priors={}).priors_for(design)
    for name, given in model.priors.items():
        if (default := defaults.get(name)) is None or default.distribution == "LKJ":
            continue
        with pm.Model() as graph:
            default.variable("default", size=_PRIOR_DRAWS)
            given.variable("given", size=_PRIOR_DRAWS)
        usual, own = prior_values(graph, ["default", "given"], 1, rng).values()
        low, high = np.quantile(usual, [0.005, 0.995])
        # An SD may be held as near 0 as anyone likes.
        low = 0 if default.distribution.startswith("Half") else low
        if (outside := np.mean((own < low) | (own > high))) > MOST_OUTSIDE:
            yield (
                f"The prior of {name} has {outside:.0%} of its mass outside the plausible range in "
                f"this cohort's units, about {amount(low)} to {amount(high)}."
            )


def _verdict(table: pd.DataFrame, reaches: Sequence[Reach], odd: list[str]) -> tuple[bool, str]:
    sentences = []
    if table["flagged"].any():
        sentences += ["The priors all but rule out the data.", envelope.findings(table, _SOURCE)]
    if problems := [each.problem for each in reaches if each.problem]:
        sentences += ["The priors reach far past what is clinically possible.", *problems]
    if sentences or odd:
        advice = "Check the units in parameter_table, and give priors of a realistic size."
        return False, " ".join([*sentences, *odd, advice])
    widest = max(reaches, key=lambda each: each.impossible)
    sentences = ["The priors cover the data, and keep mostly to what is clinically possible."]
    if widest.impossible > _VAGUE:
        sentences = ["The priors cover the data, but are vague and allow much that is impossible."]
    if widest.impossible >= 0.005:
        sentences += [f"{widest.outcome}: {widest.impossible:.0%} of {widest.words[0]}."]
    return True, " ".join([*sentences, *(each.remark for each in reaches if each.remark)])


def _with_reaches(table: pd.DataFrame, reaches: Sequence[Reach]) -> pd.DataFrame:
    shares = {each.outcome: each.impossible for each in reaches}
    return table.assign(impossible=table["outcome"].map(shares))


def prior_predictive(model: Any, cohort: Cohort | None = None, *, seed: int | None = None) -> Check:
    """Set a cohort against 500 others with its design, simulated from the priors alone.

    The check fails if the priors all but rule out the data, if two thirds of the simulated values
    are clinically impossible or a tenth absurdly so, or if a prior lies outside what is plausible
    in the cohort's units. Nothing is fitted.

    Parameters
    ----------
    model
        A model, or a fit, which gives its model, cohort and seed.
    cohort : Cohort, optional
    seed : int, optional
    """
    rng = generator(model, seed) if isinstance(model, Fit) else None
    design = model.design if isinstance(model, Fit) and cohort is None else None
    if isinstance(model, Fit):
        model, cohort = model.model, model.cohort if cohort is None else cohort
    if not hasattr(model, "fit_type") or cohort is None:
        raise DataError("prior_predictive takes a model and a cohort, or a fit.")
    rng = rng or np.random.default_rng(chosen_seed(seed))
    design = model.design(cohort) if design is None else design
    # Absurd priors overflow, which is what the check is there to say.
    with np.errstate(all="ignore"):
        found = model.fit_type.prior_replicas(model, cohort, design, statistics.DRAWS, rng)
        reaches = [_reach(evidence) for evidence in found]
        series = [each for evidence in found for each in _series(evidence, rng)]
        # A wide prior always has a few stray draws, which would excuse any data.
        table = envelope.judged(series, long_tails=False)
    note, table = "Simulated data" * cohort.simulated, _with_reaches(table, reaches)
    verdict = _verdict(table, reaches, [*_out_of_place(model, design, rng)])
    return envelope.check("Prior predictive check", table, *verdict, _SOURCE, note)
