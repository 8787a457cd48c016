"""The calculator of a triage rule: one visit, with up to six earlier results."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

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


def _fields(terms: Terms, update: bool) -> list[Field]:
    def marker(name: str, column: str) -> Field:
        ends = terms.ranges[column]
        if unit := unit_of(name, terms.centres[column], *ends):
            return MEASURES[name.casefold()].field(column, unit)
        return Field(column, name, *plausible(*ends))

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


def _forecast(rule: Rule, given: Mapping[str, Any]) -> tuple[Any, Any, list[Any]]:
    """The `mean` and `noise` of `Rule.visits` for one visit, and its columns."""
    terms, inputs, unsure = rule.terms, dict(given), {}
    for name in terms.marker_inputs:
        inputs[name], unsure[name] = terms.stand_ins(name, given[name], where)

    def columns(changed: Mapping[str, Any]) -> list[Any]:
        found = terms.columns({**inputs, **changed})
        return [found[name] for name in terms.names]

    mean = _dot(own := columns({}), rule.coefficients)
    others = (_dot(columns({name: x}), rule.coefficients) for name, x in unsure.items())
    return mean, rule.spreads[0] ** 2 + sum((other - mean) ** 2 for other in others), own


def _dot(columns: list[Any], weights: Any) -> Any:
    return sum(x * weight for x, weight in zip(columns, weights, strict=True))


def _earlier(rule: Rule, today: Mapping[str, Any]) -> tuple[list[Any], list[Remark]]:
    """The summed evidence of the earlier results that are given, and what is amiss in them."""
    totals: list[Any] = [0 * today[TIME]] * 5
    remarks, varying = [], [TIME, *(name for name in rule.terms.markers if name in today)]
    for k in range(1, EARLIER * rule.update + 1):
        own, count = {name: entry(f"{name} {k}") for name in varying}, entry(f"cd4 {k}")
        mean, noise, _ = _forecast(rule, {**today, **own})
        residual, time = SCALES[rule.terms.scale].of_count(count) - mean, own[TIME]
        parts = triage.evidence(rule.loading(time), residual, noise)
        totals = [x + where(np.isnan(residual), 0, y) for x, y in zip(totals, parts, strict=True)]
        begun = reduce(or_, (~np.isnan(x) for x in (count, *own.values())))
        whole = ~np.isnan(count) & (time > 0) & (time < today[TIME])
        text = f"Earlier result {k} needs a count, and a time after the start and before today."
        remarks.append(Remark(begun & ~whole, text, refuses=True))
    return totals, remarks


def triage_form(rule: Rule, max_miss: float) -> Form:
    terms, scale = rule.terms, SCALES[rule.terms.scale]
    today = {name: entry(name) for name in (TIME, *terms.centres)}
    mean, noise, columns = _forecast(rule, today)
    totals, remarks = _earlier(rule, today)
    shift, variance = triage.learned(rule.loading(today[TIME]), totals)
    doubt = _dot(columns, [_dot(columns, row) for row in rule.covariance])
    centre, sd = mean + shift, np.sqrt(variance + noise + doubt)
    score = (centre - scale.of_count(rule.threshold)) / sd
    # JSON has no infinity.
    first, updated = np.nan_to_num(rule.cutoffs)
    outside = {name: ~terms.trusted(name, x) for name, x in today.items()}
    test = reduce(or_, outside.values()) | ~(score > where(totals[0] > 0, updated, first))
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
