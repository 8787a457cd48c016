"""Which of a cohort's rows a formula can use, and their values."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.cohort.core import require_cohort
from bayeshiv.cohort.subjects import per_subject
from bayeshiv.design.additive import AdditiveDesign, first_dependent
from bayeshiv.design.regression import Regression
from bayeshiv.design.stages import MEASURED, Rows
from bayeshiv.design.visits import Visits
from bayeshiv.errors import DataError
from bayeshiv.families.identification import FEWEST_SUBJECTS, rests_on_one

VIRAL_LOADS = ("viral_load", "log10_viral_load")


def _subjects(labels: pd.Index) -> str:
    names = labels.unique()
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def _column(
    cohort: Cohort, name: str, keywords: Mapping[str, str | None], spread: bool = False
) -> pd.Series:
    """A measurement is found by its role at fitting, whatever a later cohort calls it."""
    checked = cohort.measurement(keywords[name])
    return cohort.visit_column(name, spread=spread) if checked is None else checked


def _response(
    formula: Regression, cohort: Cohort, visits: Visits, keywords: Mapping[str, Any], required: bool
) -> Rows:
    """Every visit on the response's scale, where only a viral load can be censored."""
    response, rows = formula.response, visits.viral_loads()
    rows = replace(rows, time=visits.timeline["time"].to_numpy(float))
    keyword = keywords[response.column]
    if keyword in VIRAL_LOADS:
        value, lower, upper = (
            10**x if keyword == "viral_load" else x for x in (rows.value, rows.lower, rows.upper)
        )
    else:
        rows = replace(rows, side=np.full(len(rows), MEASURED))
        lower, upper = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
        try:
            column = _column(cohort, response.column, keywords)
        except DataError:
            if required:
                raise
            column = pd.Series(np.nan, range(len(rows)))
        if not pd.api.types.is_numeric_dtype(column) and column.notna().any():
            raise DataError(
                f"The response {response.column!r} holds text. If it is a viral load with "
                "values such as <50, name it in the Cohort's viral_load."
            )
        value = column.to_numpy(float, na_value=np.nan)
    transformed = response.forward(value)
    if (undefined := ~np.isnan(value) & ~np.isfinite(transformed)).any():
        raise DataError(
            f"{response.text} is not finite for subjects "
            f"{_subjects(pd.Index(visits.subjects)[rows.subject[undefined]])}. Correct those "
            f"values, or use another transform, such as log({response.column} + 1)."
        )
    lower = np.nan_to_num(response.forward(lower), nan=-np.inf, neginf=-np.inf)
    return replace(rows, value=transformed, lower=lower, upper=response.forward(upper))


def every_visit(
    formula: Regression, cohort: Cohort, learned: Mapping[str, Any] | None, with_values: bool
) -> AdditiveDesign:
    """The design of all the visits, whatever they lack. Nothing is learned yet."""
    require_cohort(cohort)
    if not len(cohort.timeline()):
        raise DataError("The cohort has no visits.")
    if learned and learned["time_unit"] != cohort.time_unit:
        raise DataError(
            f"The fit is in {learned['time_unit']}s, and this cohort in {cohort.time_unit}s. A "
            "formula reads its columns as they are, so convert them."
        )
    if cohort.rebound is not None and len(cohort.visits):
        raise DataError(
            "The visits and rebound tables count time from different days, and a formula has one "
            "clock. Give one table, or both phases in one with interruption=."
        )
    names = [formula.response.column, *formula.covariates]
    keywords = learned["keywords"] if learned else {n: cohort.keyword_of(n) for n in names}
    if "subject" in keywords.values():
        raise DataError("The subject cannot be a term. Write (1 | subject) for their own levels.")
    visits = Visits(cohort, cohort.time_unit)
    labels = pd.Index(visits.subjects)[visits.subject]
    variables = {name: _column(cohort, name, keywords).set_axis(labels) for name in names[1:]}
    # What changed within the fitted subjects may change in others, so its blanks stay blank.
    varying = [
        name
        for name, x in variables.items()
        if name in (learned or {}).get("varying", ())
        or per_subject(x, visits.subject, len(visits.subjects))[1].any()
    ]
    for name in variables.keys() - varying:
        variables[name] = _column(cohort, name, keywords, spread=True).set_axis(labels)
    if formula.group not in (None, "subject") and not learned:
        groups = cohort.visit_column(formula.group)
        if not np.array_equal(pd.factorize(groups)[0], pd.factorize(labels)[0]):
            raise DataError(f"Effects vary by subject, and {formula.group!r} is not the subject.")
    rows = _response(formula, cohort, visits, keywords, with_values)
    learned = learned or {
        **{"time_unit": cohort.time_unit, "keywords": keywords, "varying": varying},
        **{"coding": {}, "bases": {}, "ranges": {}, "binary": []},
    }
    return AdditiveDesign(formula, rows, visits.subjects, variables, learned)


def complete(design: AdditiveDesign) -> np.ndarray:
    """The rows that have every covariate."""
    present = [x.notna().to_numpy() for x in design.variables.values()]
    return np.all([np.ones(len(design.rows), dtype=bool), *present], axis=0)


def for_fitting(
    formula: Regression, cohort: Cohort, learned: Mapping[str, Any] | None
) -> AdditiveDesign:
    """The rows with a response, with their subjects numbered anew."""
    whole, response = every_visit(formula, cohort, learned, True), formula.response.column
    design = whole.take(~np.isnan(whole.rows.value))
    rows = design.rows
    if len(np.unique(rows.value[rows.side == MEASURED])) < 3:
        raise DataError(f"{response} has under 3 distinct measured values, too few to fit.")
    notes = []
    for name, column in design.variables.items():
        if (missing := column.isna()).any():
            raise DataError(
                f"Column {name!r} is missing at {missing.sum():,} visits that have a response "
                f"(subjects {_subjects(column.index[missing])}). Fill it in, or remove those rows."
            )
        if design.learned["keywords"][name] in VIRAL_LOADS:
            sides = Visits(cohort, cohort.time_unit).viral_loads().side[rows.position]
            if censored := np.count_nonzero(sides):
                notes.append(f"Values of the covariate {name} taken at their limit: {censored:,}.")
    if blank := len(whole.rows) - len(rows):
        notes.append(f"Visits with no {response}, not used: {blank:,}.")
    seen, subject = np.unique(rows.subject, return_inverse=True)
    subjects = tuple(whole.subjects[k] for k in seen)
    excluded = dict.fromkeys(pd.Index(whole.subjects).difference(subjects), f"no {response}")
    if excluded:
        notes.append(f"Subjects left out, no {response}: {len(excluded):,}.")
    design = replace(
        design,
        rows=replace(rows, subject=subject),
        subjects=subjects,
        notes=tuple(notes),
        excluded=excluded,
    )
    if not learned:
        design.learn()
        _check_enough(design)
    return design


def _check_enough(design: AdditiveDesign) -> None:
    rows = design.rows
    if len(rows) <= len(design.fixed) + 2:
        raise DataError(f"{len(rows)} rows are too few for {len(design.fixed)} coefficients.")
    if len(design.subjects) < FEWEST_SUBJECTS:
        raise DataError(
            f"Quantiles are calibrated by how subjects differ, which takes {FEWEST_SUBJECTS} of "
            f"them at the very least, not {len(design.subjects)}. Give more subjects."
        )
    if design.effects and len(rows) == len(design.subjects):
        raise DataError(
            "No subject has two values, so their effects cannot be told from errors. Give "
            "repeated visits, or leave the subjects' bracket out of the formula."
        )
    if (rows.side == MEASURED).all():
        return
    # The calibration gives each group a level and a spread, which takes two measured values.
    measured = {name: x[rows.side == MEASURED] for name, x in design.fixed.items()}
    term = first_dependent(measured)
    if term or (rests_on_one(measured) and not rests_on_one(design.fixed)):
        whose = f"One group has only censored values, so nothing decides {term}"
        raise DataError(
            f"{whose if term else 'All but one of the values in one group are censored'}. "
            "Merge that group with another, or leave out its rows or its term."
        )
