"""Joins a `JointSurvival` to a cohort."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.cohort.core import require_cohort
from bayeshiv.cohort.subjects import name_subjects
from bayeshiv.cohort.table import match_name
from bayeshiv.design import curves, formulas
from bayeshiv.design.additive import INTERCEPT, MOST_EFFECTS, first_dependent
from bayeshiv.design.coding import design_columns
from bayeshiv.design.formulas import Term
from bayeshiv.design.hazard import CURRENT, Hazard, last_values
from bayeshiv.design.joint import JointDesign
from bayeshiv.design.stages import NORMAL, Rows, Stage, coefficient
from bayeshiv.design.trend import Trend, parse_trend
from bayeshiv.design.visits import Visits
from bayeshiv.errors import DataError
from bayeshiv.families import assembly, identification
from bayeshiv.families.joint import follow_up
from bayeshiv.names import nearest

# A plan has no counts to standardise by, so its simulated ones get this mean and SD.
USUAL_COUNT, USUAL_SPREAD = 450.0, 150.0
_DEATHS_A_COEFFICIENT, _LONG_FOLLOW_UP = 5, 5
_OUTCOMES = "event", "event_time", "last_seen"


def _trend(model: Any, cohort: Cohort, learned: Mapping[str, Any] | None) -> Trend:
    formula = parse_trend(model.cd4_model, "sqrt(cd4)" if model.marker == "cd4" else "cd4")
    if learned:
        return Trend(formula, **learned["trend"] | {"times": tuple(learned["trend"]["times"])})
    column = formula.response.column
    keyword = column if column in ("cd4", "sqrt_cd4") else cohort.keyword_of(column)
    if keyword not in ("cd4", "sqrt_cd4"):
        raise DataError(f"The response of cd4_model must be the cohort's CD4, not {column!r}.")
    if "~" in model.cd4_model and column == "cd4" and "cd4" in cohort.roles:
        # This refuses a column named cd4 that holds square roots.
        cohort.keyword_of(column)
    if cohort.keyword_of(str(formula.group)) != "subject":
        raise DataError(f"Effects vary by subject, and {formula.group!r} is not the subject.")
    times = tuple(name for name in formula.covariates if cohort.keyword_of(name) == "time")
    standardised = model.marker != "cd4" and "~" not in model.cd4_model
    usual = (USUAL_COUNT, USUAL_SPREAD) if standardised else (0.0, 1.0)
    return Trend(formula, times, keyword == "sqrt_cd4", standardised, *usual)


def _scaled(trend: Trend, counts: np.ndarray) -> Trend:
    """The trend with the scale of these counts."""
    if len(np.unique(counts)) < 3:
        raise DataError("CD4 has under 3 distinct values, too few to model. Pass cd4=None.")
    if trend.standardised:
        trend = replace(trend, origin=float(counts.mean()), unit=float(counts.std(ddof=1)))
    values = trend.forward(counts)
    return replace(
        trend,
        centre=0.0 if trend.standardised else float(values.mean()),
        spread=float(values.std(ddof=1)),
    )


def _responses(trend: Trend, counts: np.ndarray, subjects: pd.Index) -> np.ndarray:
    values = trend.forward(counts)
    if (undefined := ~np.isnan(counts) & ~np.isfinite(values)).any():
        raise DataError(
            f"{name_subjects(subjects[undefined].unique())}: {trend.formula.response.text} is not "
            "finite. Use another transform, such as sqrt(cd4) or log(cd4 + 1)."
        )
    return values


def _baselines(visits: Visits, counts: Rows) -> np.ndarray:
    """Each subject's baseline_cd4, or else their mean count at time 0."""
    first = counts.observed.where(counts.observed.time == 0)
    means = pd.Series(first.value).groupby(first.subject).mean()
    found = means.reindex(range(len(visits.subjects))).to_numpy()
    given = found if visits.baselines is None else visits.baselines.to_numpy(float)
    return np.where(np.isnan(given), found, given)


def _markers(
    model: Any, cohort: Cohort, visits: Visits, learned: Mapping[str, Any] | None, planned: bool
) -> tuple[dict[str, Rows], Trend | None, np.ndarray]:
    viral = model.marker != "cd4"
    rows = model.decay.rows(visits) if viral else {}
    roots = visits.cd4_counts("sqrt", uses_baselines=viral)
    counts = replace(roots, value=np.square(roots.value))
    counts = visits.on_treatment(counts, "CD4 counts", model.baseline_days)
    if not (learned or planned or len(rows.get("decay", counts).observed)):
        remedy = 'For CD4 and survival alone, pass marker="cd4".' if viral else "Give it cd4=."
        raise DataError(f"The cohort has no {'viral load' if viral else 'CD4 count'}. {remedy}")
    baselines = _baselines(visits, counts)
    if not (learned["trend"] if learned else model.cd4 and (planned or len(counts.observed))):
        return rows, None, baselines * np.nan
    trend, names = _trend(model, cohort, learned), pd.Index(visits.subjects)
    _responses(trend, counts.value, names[counts.subject])
    trend = trend if learned or planned else _scaled(trend, counts.observed.value)
    rows["cd4"] = replace(counts, value=trend.forward(counts.value))
    return rows, trend, _responses(trend, baselines, names)


def _hazard_terms(model: Any, design: JointDesign) -> tuple[list[str], list[Term]]:
    """The subject's own quantities that the hazard names, and its other terms."""
    reserved = CURRENT, *model.decay.submodels()[0].stage.parameters, *design.cd4_terms
    own, others = [], []
    for term in formulas.parse(model.hazard_formula):
        reads = [name for value in term for name in value.reads]
        special = [name for name in reads if name in reserved]
        if not special:
            others.append(term)
        elif [value.text for value in term] != special[:1]:
            raise DataError(f"In the hazard, {special[0]} must be a term by itself.")
        else:
            own += special
    return own, others


def recoded(model: Any, design: JointDesign) -> JointDesign:
    """The design with every formula's columns, made from its `variables`."""
    design = assembly.recoded(design, model.decay.formulas())
    if design.hazard is None:
        return design
    coding = dict(design.coding)
    columns = design_columns(_hazard_terms(model, design)[1], design.variables, coding)
    hazard = replace(design.hazard, covariates=tuple(columns))
    return replace(
        design, hazard=hazard, coding=coding, covariates={**design.covariates, **columns}
    )


def _with_cd4_stage(model: Any, design: JointDesign, trend: Trend) -> JointDesign:
    coding, none = dict(design.coding), np.zeros(0, dtype=int)
    trend.learn(design.variables, coding)

    def names(terms: list[Term]) -> tuple[str, ...]:
        given = design.variables, coding, pd.Index(design.subjects), none, 1.0 * none
        columns = trend.columns(*given, [term for term in terms if term])
        return tuple(f"cd4_{name}" for name in (*[INTERCEPT] * (() in terms), *columns))

    varying = names(trend.formula.effects)
    if len(varying) > MOST_EFFECTS:
        raise DataError(f"The CD4 model may have {MOST_EFFECTS} effects, not {len(varying)}.")
    stage = Stage("cd4", curves.trend, varying, "delta", model.covariance, False, (), varying[:1])
    terms = names([(), *trend.terms])
    return replace(design, stages=(stage, *design.stages), cd4_terms=terms, coding=coding)


def _with_hazard(model: Any, cohort: Cohort, design: JointDesign, cuts: Any) -> JointDesign:
    own, others = _hazard_terms(model, design)
    available = [name for stage in design.stages for name in stage.parameters]
    available += [CURRENT] * bool(design.cd4_terms)
    for name in (name for name in own if name not in available):
        raise DataError(
            f"The hazard names {name}, but with this cohort and these options the model has only "
            f"{', '.join(available)}.{nearest(name, available)}"
        )
    names = [name for term in others for value in term for name in value.reads]
    outcomes = [name for role in _OUTCOMES for name in cohort.names_of(role)]
    for name in names:
        if cohort.keyword_of(name) in ("cd4", "sqrt_cd4"):
            raise DataError(f"In the hazard, write cd4 for the current true value, not {name!r}.")
        if cohort.keyword_of(name) == "time" or match_name(name, outcomes):
            raise DataError(f"{name!r} cannot be a covariate of the hazard, which it describes.")
    variables = {**design.variables, **assembly.subject_variables(design, cohort, names)}
    links = tuple(name for name in own if name != CURRENT)
    hazard = Hazard(links, CURRENT in own, (), tuple(cuts))
    return replace(design, hazard=hazard, variables=variables)


def joined(
    model: Any,
    cohort: Cohort,
    learned: Mapping[str, Any] | None = None,
    *,
    fitting: bool = False,
    planned: bool = False,
) -> JointDesign:
    """Everyone in the cohort, unless for `fitting`. A `planned` design is one to simulate."""
    require_cohort(cohort)
    visits = Visits(cohort, learned["time_unit"] if learned else cohort.time_unit)
    rows, trend, baselines = _markers(model, cohort, visits, learned, planned)
    last = last_values(rows.values(), len(baselines))
    survival = follow_up.read(cohort, visits, last, fitting)
    if learned:
        cuts = learned["cuts"]
    elif planned:
        cuts = model.cuts or ()
    elif survival.died.any():
        cuts = survival.default_cuts() if model.cuts is None else model.cuts
    else:
        cuts = None
    times = rows["decay"].observed.time if "decay" in rows else np.ones(1)
    design = JointDesign(
        stages=tuple(part.stage for part in model.decay.submodels() if "decay" in rows),
        rows=rows,
        subjects=visits.subjects,
        covariates={},
        time_unit=visits.time_unit,
        coding=learned["coding"] if learned else {},
        notes=tuple(visits.notes),
        errors=model.central or NORMAL,
        follow_up=survival,
        baselines=baselines,
        trend=trend,
        middle=learned["middle"] if learned else float(times.sum() / max(len(times), 1)),
    )
    if fitting:
        design = assembly.without_subjects(design, {}, survival.known & (cuts is not None))
    names = assembly.formula_columns(design, model.decay.formulas())
    modelled = trend if model.cd4 == "true" else None
    names += modelled.covariates if modelled else []
    design = replace(design, variables=assembly.subject_variables(design, cohort, names))
    design = _with_cd4_stage(model, design, modelled) if modelled else design
    design = design if cuts is None else _with_hazard(model, cohort, design, cuts)
    design = assembly.with_centres_noted(recoded(model, design))
    return _checked(model, design) if fitting else design


def _independent(columns: Mapping[str, np.ndarray], whose: str) -> None:
    if name := first_dependent(columns):
        raise DataError(f"In {whose}, {name} is constant or collinear. Leave it out.")


def open_in_hazard(design: JointDesign) -> list[tuple[str, str]]:
    """A group in which nobody died has a hazard ratio that the likelihood sends to 0."""
    if design.hazard is None:
        return []
    dead = np.flatnonzero(design.follow_up.died)
    columns = identification.among(design, design.hazard.covariates, dead)
    if (term := first_dependent(columns)) is None:
        return []
    cause = "One group has no deaths" if len(dead) >= len(columns) else "There are too few deaths"
    return [(cause, coefficient("hazard", term))]


def _hazard_notes(design: JointDesign, hazard: Hazard) -> list[str]:
    survival = design.follow_up.where(known := design.follow_up.known)
    columns = {name: design.covariates[name][known] for name in hazard.covariates}
    _independent({"": np.ones(known.sum()), **columns}, "the hazard")
    if (last := survival.ended.max()) <= max(hazard.cuts, default=0):
        raise DataError(
            f"Follow-up ends at {design.time_unit} {last:g}, which leaves a piece of the hazard "
            "with nobody at risk. Check event_time, and give cuts before that, in the same unit."
        )
    deaths = np.bincount(hazard.piece(survival.ended[survival.died]), minlength=len(hazard.pieces))
    notes = [f"Deaths: {deaths.sum():,}, by piece of the hazard {', '.join(map(str, deaths))}."]
    if last > _LONG_FOLLOW_UP * design.last_seen.max():
        notes.append(
            f"Follow-up runs to {design.time_unit} {last:g}, and visits only to "
            f"{design.last_seen.max():g}. Check that event_time has the visits' unit."
        )
    if not deaths.all():
        notes.append("A piece with no death has a hazard that its prior shapes.")
    if deaths.sum() < _DEATHS_A_COEFFICIENT * len(hazard.terms):
        notes.append("With so few deaths, the priors shape the hazard's coefficients.")
    return notes


def _checked(model: Any, design: JointDesign) -> JointDesign:
    if design.cd4_terms and design.stage("decay") and not design.rows["cd4"].observed.time.any():
        raise DataError(
            'CD4 was counted only at time 0, so it has no course to model. Pass cd4="observed".'
        )
    design, trend, notes = assembly.checked_for_fitting(design), design.trend, []
    if model.quantile is not None and np.bincount(design.rows["decay"].observed.subject).max() < 2:
        raise DataError(
            "No subject has two viral loads, so nobody's own quantile can be known. Give repeated "
            "visits, or pass quantile=None for normal errors."
        )
    if design.cd4_terms:
        rows = design.rows["cd4"].observed
        columns = np.ones(len(rows)), *design.cd4_columns(rows.subject, rows.time)
        _independent(dict(zip(design.cd4_terms, columns, strict=True)), "the CD4 model")
    if trend is None:
        notes += ["The visits have no CD4, so the rates do not depend on it."] * bool(model.cd4)
    elif trend.standardised:
        notes.append(
            f"CD4 is standardised by its mean, {trend.origin:.4g} cells/µL, and its SD, "
            f"{trend.unit:.4g}."
        )
    elif design.slopes or (design.hazard and design.hazard.current):
        notes.append(f"As a covariate, {trend.label} is centred at its mean, {trend.centre:.4g}.")
    if design.slopes and (lacking := int(np.isnan(design.baselines).sum())):
        notes.append(
            f"Subjects with no baseline CD4, whose CD4 at time 0 is inferred: {lacking:,}."
        )
    if design.hazard:
        notes += _hazard_notes(design, design.hazard)
        notes += identification.as_notes(open_in_hazard(design))
    else:
        notes.append("No deaths are recorded, so the markers are fitted without the hazard.")
    return replace(design, notes=(*design.notes, *notes))
