"""Joins a model's stages to a cohort's subjects and covariates."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.design import formulas
from bayeshiv.design.additive import first_dependent
from bayeshiv.design.coding import design_columns
from bayeshiv.design.stages import MEASURED, MOST_GROUPS, Design
from bayeshiv.errors import DataError
from bayeshiv.families import identification
from bayeshiv.names import level_name

# With fewer subjects than this, the spread between them is mostly the prior's.
_FEW_SUBJECTS = 10

type Formulas = Mapping[str, Sequence[str]]


def without_subjects[D: Design](
    design: D, reasons: Mapping[str, np.ndarray], kept_anyway: np.ndarray | bool = False
) -> D:
    """Leave out subjects with no value, and those flagged under each reason, and say so."""
    has_value = np.zeros(len(design.subjects), dtype=bool) | kept_anyway
    for rows in design.rows.values():
        has_value[rows.observed.subject] = True
    excluded: dict[str, str] = {}
    for reason, flagged in {"no value that the model uses": ~has_value, **reasons}.items():
        for k in np.flatnonzero(flagged):
            excluded.setdefault(design.subjects[k], reason)
    notes = [f"Subjects left out, {why}: {n:,}." for why, n in Counter(excluded.values()).items()]
    kept = design.take(np.array([name not in excluded for name in design.subjects], dtype=bool))
    return replace(kept, excluded=excluded, notes=(*design.notes, *notes))


def recoded[D: Design](design: D, by_parameter: Formulas) -> D:
    """The design with columns for each parameter's formulas, made from its `variables`."""
    coding, stages = dict(design.coding), []
    covariates: dict[str, np.ndarray] = {}
    for stage in design.stages:
        terms = {}
        for name in stage.parameters:
            if by_parameter.get(name):
                formula = " + ".join(by_parameter[name])
                columns = design_columns(formulas.parse(formula), design.variables, coding)
                terms[name] = tuple(columns)
                covariates |= columns
        stages.append(replace(stage, covariates=terms))
    return replace(design, stages=tuple(stages), covariates=covariates, coding=coding)


def subject_variables(design: Design, cohort: Cohort, names: Iterable[str]) -> dict[str, pd.Series]:
    """The cohort's subject-level columns, for the design's subjects."""
    variables = {}
    for name in names:
        if cohort.keyword_of(name) == "subject":
            raise DataError(f"{name!r} cannot be a covariate: subjects have their own effects.")
        column = cohort.covariate(name).set_axis(cohort.subjects["subject"])
        variables[name] = column = column.loc[list(design.subjects)]
        if len(missing := column.index[column.isna()]):
            raise DataError(
                f"Column {name!r} is missing for {len(missing)} subjects "
                f"({', '.join(missing[:5])}{', ...' * (len(missing) > 5)}). "
                "Fill it in, or remove those subjects."
            )
    return variables


def formula_columns(design: Design, by_parameter: Formulas) -> list[str]:
    """The columns that the parameters' formulas read."""
    parameters = [name for stage in design.stages for name in stage.parameters]
    for name, given in by_parameter.items():
        if given and name not in parameters:
            raise DataError(f"{name} has covariates, but the cohort has no data for its curve.")
    names = []
    for formula in (formula for given in by_parameter.values() for formula in given):
        names += formulas.variables(formula)
        for name in set(names) & set(parameters):
            raise DataError(
                f"The formula {formula!r} names the parameter {name}. List a subject's "
                "effect by itself in links; rename a column that has this name."
            )
    return names


def with_centres_noted[D: Design](design: D) -> D:
    centres = [
        f"{name} is centred at its mean, {code['centre']:.4g}."
        for name, code in design.coding.items()
        if code.get("centre")
    ]
    return replace(design, notes=(*design.notes, *centres))


def with_covariates(design: Design, cohort: Cohort, by_parameter: Formulas) -> Design:
    variables = subject_variables(design, cohort, formula_columns(design, by_parameter))
    return with_centres_noted(recoded(replace(design, variables=variables), by_parameter))


def groups[D: Design](design: D, by: str | None, recode: Callable[[D], D]) -> dict[str, D]:
    """For each level, the whole cohort as if everyone had that level."""
    if by is None:
        return {"all": design}
    if by not in design.variables:
        raise DataError(
            f"{by!r} is not a covariate of this model, so the fit cannot tell its groups "
            f'apart. Refit with, for example, covariates={{"{design.names[1]}": "{by}"}}.'
        )
    if by not in design.factors:
        raise DataError(f"{by!r} has more than {MOST_GROUPS} values, too many to list.")
    column, found = design.variables[by], {}
    for level in column.drop_duplicates().sort_values().tolist():
        everyone = pd.Series(level, column.index, dtype=column.dtype)
        changed = replace(design, variables={**design.variables, by: everyone})
        found[level_name(level)] = recode(changed)
    codes = design.coding.get(by) or design.coding.get(f"C({by})", {})
    return {level: found[level] for level in codes.get("levels", found)}


def checked_for_fitting[D: Design](design: D) -> D:
    """Refuse data from which some part of the model could learn nothing."""
    notes = []
    for stage in design.stages:
        rows = design.rows[stage.name].observed
        left_out = f" {' '.join(design.notes)}" * bool(design.notes)
        if not (rows.side == MEASURED).any():
            cause = "every value is censored" if len(rows) else "the cohort has no value for it"
            raise DataError(f"The {stage.name} curve cannot be fitted: {cause}.{left_out}")
        if np.ptp(rows.time) == 0:
            raise DataError(
                f"The {stage.name} curve cannot be fitted: all its values are from one time."
                f"{left_out}"
            )
        if np.ptp(rows.value) == 0:
            raise DataError(
                f"The {stage.name} curve cannot be fitted: all its values are equal. Check that "
                "the cohort was given the right column."
            )
        seen = np.unique(rows.subject)
        for name, terms in stage.covariates.items():
            if first_dependent(columns := identification.among(design, terms, seen)):
                raise DataError(
                    f"The covariates of {name} ({', '.join(terms)}) are constant or collinear "
                    f"among the {len(seen)} subjects with {stage.name} data. Leave one out."
                )
            if identification.rests_on_one(columns):
                notes.append(f"A coefficient of {name} rests on a single subject.")
        if len(seen) < _FEW_SUBJECTS:
            notes.append(
                f"Subjects with {stage.name} data: only {len(seen)}, so the priors shape its SDs."
            )
        for name, sources in stage.links.items():
            for earlier in (s for s in design.stages if set(sources) & set(s.parameters)):
                both = np.intersect1d(seen, design.rows[earlier.name].observed.subject)
                if len(both) < 2:
                    raise DataError(
                        f"{name} is linked to the {earlier.name} curve, but {len(both)} subjects "
                        "have data for both. Check that the tables use the same identifiers."
                    )
                if len(both) < len(seen):
                    notes.append(
                        f"Subjects with both {earlier.name} and {stage.name} data, on whom "
                        f"the links rest: {len(both)}."
                    )
    notes += identification.as_notes(identification.open_questions(design))
    return replace(design, notes=(*design.notes, *dict.fromkeys(notes)))
