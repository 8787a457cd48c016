"""The calculator of a triage rule: one visit, with up to six earlier results."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayeshiv.clinical import triage
from bayeshiv.families.risk.measures import MEASURES, unit_of
from bayeshiv.families.triage.rule import Rule
from bayeshiv.families.triage.terms import BASELINE, SCALES, TIME, Terms, at_baseline
from bayeshiv.results.form import Answer, Field, Form, Remark, Unit, plausible
from bayeshiv.results.tracing import entry, where
from bayeshiv.units import days_in

EARLIER = 6
_MOST_YEARS = 40


class _Visit(NamedTuple):
    time: Any
    mean: Any
    noise: Any
    doubt: Any
    result: Any = None


def _fields(terms: Terms, update: bool) -> list[Field]:
    def marker(name: str, column: str) -> Field:
        ends = terms.ranges[column]
        if unit := unit_of(name, terms.centres[column], *ends):
            return replace(MEASURES[name.casefold()].field(name, unit), name=column)
        return Field(column, name, *plausible(*ends), column=name)

    longest = round(_MOST_YEARS * days_in("year") / days_in(terms.time_unit))
    time = Field(TIME, "Time on ART", 0, longest, [Unit(f"{terms.time_unit}s")])
    count = MEASURES["cd4"].field("cd4", "cells/µL")
    used = terms.marker_inputs
    today = [time, *(marker(name, name) for name in terms.markers if name in used)]
    first = [marker(x, at_baseline(x)) for x in terms.markers if at_baseline(x) in used]
    fields = [
        replace(x, group="At the start of ART") for x in (replace(count, name=BASELINE), *first)
    ]
    fields += [replace(x, group="Today") for x in today]
    return fields + [
        replace(x, name=f"{x.name} {k}", optional=True, group=f"Earlier CD4 result {k}")
        for k in range(1, EARLIER * update + 1)
        for x in (time, count, *today[1:])
    ]


def _forecast(rule: Rule, given: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """The `mean`, `noise` and `doubt` of `Rule.visits` for one visit."""
    terms, inputs, unsure = rule.terms, dict(given), {}
    for name in terms.marker_inputs:
        inputs[name], unsure[name] = terms.stand_ins(name, given[name], where)

    def columns(changed: Mapping[str, Any]) -> list[Any]:
        found = terms.columns({**inputs, **changed})
        return [found[name] for name in terms.names]

    mean = _dot(own := columns({}), rule.coefficients)
    others = (_dot(columns({name: x}), rule.coefficients) for name, x in unsure.items())
    noise = rule.spreads[0] ** 2 + sum((other - mean) ** 2 for other in others)
    return mean, noise, _dot(own, [_dot(own, row) for row in rule.covariance])


def _dot(columns: list[Any], weights: Any) -> Any:
    return sum(x * weight for x, weight in zip(columns, weights, strict=True))


def _earlier(rule: Rule, today: Mapping[str, Any]) -> tuple[list[_Visit], list[Remark]]:
    """The earlier results, of which any may be empty, and what is amiss in them."""
    results, remarks = [], []
    varying = [TIME, *(name for name in rule.terms.markers if name in today)]
    for k in range(1, EARLIER * rule.update + 1):
        own, count = {name: entry(f"{name} {k}") for name in varying}, entry(f"cd4 {k}")
        result = SCALES[rule.terms.scale].of_count(count)
        results.append(_Visit(own[TIME], *_forecast(rule, {**today, **own}), result))
        begun = reduce(or_, (~np.isnan(x) for x in (count, *own.values())))
        whole = ~np.isnan(count) & (own[TIME] > 0) & (own[TIME] < today[TIME])
        text = f"Earlier result {k} needs a count, and a time after the start and before today."
        remarks.append(Remark(begun & ~whole, text, refuses=True))
    return results, remarks


def _updated(rule: Rule, visit: _Visit, results: list[_Visit]) -> tuple[Any, Any, Any]:
    """A forecast's mean and SD given the results before it, and whether there are any."""
    totals: list[Any] = [0 * visit.time] * 5
    for other in (x for x in results if x is not visit):
        parts = triage.evidence(rule.loading(other.time), other.result - other.mean, other.noise)
        before = other.time < visit.time
        totals = [x + where(before, y, 0) for x, y in zip(totals, parts, strict=True)]
    shift, variance = triage.learned(rule.loading(visit.time), totals)
    return visit.mean + shift, np.sqrt(variance + visit.noise + visit.doubt), totals[0] > 0


def _in_doubt(rule: Rule, results: list[_Visit]) -> list[Any]:
    """For each result, whether it is the last and was far from its forecast."""
    found = []
    for visit in results:
        centre, sd, _ = _updated(rule, visit, results)
        later = reduce(or_, (other.time > visit.time for other in results))
        found.append((np.abs(visit.result - centre) > triage.RETEST_SDS * sd) & ~later)
    return found


def triage_form(rule: Rule, max_miss: float) -> Form:
    terms, scale = rule.terms, SCALES[rule.terms.scale]
    today = {name: entry(name) for name in (TIME, *terms.centres)}
    results, remarks = _earlier(rule, today)
    centre, sd, informed = _updated(rule, _Visit(today[TIME], *_forecast(rule, today)), results)
    score, doubts = (centre - scale.of_count(rule.threshold)) / sd, _in_doubt(rule, results)
    text = "The last count was far from its forecast, so test whatever today's forecast is."
    remarks += [Remark(reduce(or_, doubts), text)] if doubts else []
    # JSON has no infinity.
    first, updated = np.nan_to_num(rule.cutoffs)
    outside = {name: ~terms.trusted(name, x) for name, x in today.items()}
    test = reduce(or_, [*outside.values(), *doubts]) | ~(score > where(informed, updated, first))
    text = "lies outside the range of the fitted patients, so test whatever the forecast."
    remarks += [Remark(when, text, field=name) for name, when in outside.items()]
    text = "The count at the start of ART is always measured. Enter a later time."
    remarks.append(Remark(today[TIME] <= 0, text, refuses=True))
    count, *interval = (scale.to_count(centre + z * sd) for z in ndtri([0.5, 0.025, 0.975]))
    low = f"{rule.threshold:g} cells/µL"
    answers = [
        Answer("test", "The rule's advice", test, words=("No CD4 test needed", "Test CD4")),
        Answer("estimate", "Forecast of today's count", count, interval, unit="cells/µL"),
        Answer("chance_low", f"Chance of {low} or less", ndtr(-score), percent=True),
    ]
    about = [
        f"The rule is tuned to leave at most {100 * max_miss:g}% of counts of {low} or less "
        "untested, over many patients like the fitted ones. It promises nothing for one patient.",
        "It is for patients who have stayed on ART. Test anyone who is ill or has interrupted it.",
    ]
    cautions = [f"Everyone is tested, because {rule.reason}."] * bool(rule.reason)
    return Form(
        "Is a CD4 test needed?", _fields(terms, rule.update), answers, remarks, cautions, about
    )
