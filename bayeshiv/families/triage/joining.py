"""The triage model joined to a cohort: the visits that it fits, and the terms they identify."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.design import curves
from bayeshiv.design.additive import INTERCEPT
from bayeshiv.design.coding import storable
from bayeshiv.design.stages import Stage, correlation
from bayeshiv.errors import DataError
from bayeshiv.families.triage import terms as term_columns
from bayeshiv.families.triage.terms import BASELINE, SCALES, TIME, Records, Terms, at_baseline
from bayeshiv.reference.mixed import independent
from bayeshiv.units import days_in

# In the order in which a schedule can tell them apart.
SPREADS = "sigma", f"sd_{INTERCEPT}", f"sd_{TIME}", correlation(INTERCEPT, TIME)
FEWEST_PATIENTS = 5
# A term that so few patients inform would be fitted to them alone.
_FEWEST_FOR_A_TERM = 3


@dataclass(frozen=True, eq=False)
class TriageDesign:
    """`records` has the visits after the baseline, by patient and time, and `position` their
    places in the timeline. `spreads` names the variances' parameters that they identify.
    """

    terms: Terms
    spreads: Sequence[str]
    records: Records
    position: np.ndarray
    notes: Sequence[str] = ()
    excluded: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, pd.Series] = field(default_factory=dict)
    effect_names: ClassVar[tuple[str, ...]] = ()

    @property
    def names(self) -> list[str]:
        return [*self.terms.names, *self.spreads]

    @property
    def stage(self) -> Stage:
        """The patients' effects, in the form that the shared checks take."""
        effects = (INTERCEPT, TIME)[: len(self.spreads) - 1]
        covariance = "full" if SPREADS[3] in self.spreads else "diagonal"
        return Stage("subject", curves.trend, effects, "sigma", covariance)

    @property
    def factors(self) -> list[str]:
        return list(self.variables)

    @property
    def learned(self) -> dict[str, Any]:
        return {"terms": self.terms.to_dict(), "spreads": list(self.spreads)}

    @cached_property
    def is_fitted(self) -> np.ndarray:
        return _complete(self.records, [*self.terms.centres]) & ~np.isnan(self.records.cd4)

    @cached_property
    def fitted(self) -> Records:
        return self.records.where(self.is_fitted)

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.terms.matrix(self.fitted.inputs)

    @cached_property
    def value(self) -> np.ndarray:
        return SCALES[self.terms.scale].of_count(self.fitted.cd4)

    @cached_property
    def patients(self) -> np.ndarray:
        """Those with a fitted visit, by their places in the cohort."""
        return np.unique(self.fitted.patient)

    @cached_property
    def subject(self) -> np.ndarray:
        """Each fitted visit's place among `subjects`."""
        return np.searchsorted(self.patients, self.fitted.patient)

    @cached_property
    def subjects(self) -> tuple[str, ...]:
        return tuple(self.records.subjects[self.patients])

    def where(self, rows: np.ndarray) -> "TriageDesign":
        return replace(self, records=self.records.where(rows), position=self.position[rows])

    def take(self, chosen: np.ndarray) -> "TriageDesign":
        """With only these `subjects`, and the same terms."""
        return self.where(np.isin(self.records.patient, self.patients[chosen]))


def _complete(records: Records, names: Sequence[str]) -> np.ndarray:
    return ~np.isnan([records.inputs[name] for name in names]).any(axis=0)


def _identified_terms(columns: Mapping[str, np.ndarray], patient: np.ndarray) -> list[str]:
    """Earlier terms take precedence, and an interaction needs its main effect."""
    triangle, names = np.linalg.qr(np.column_stack([*columns.values()]), mode="r"), list(columns)
    kept: list[int] = []
    for k, name in enumerate(names):
        parents = [BASELINE, name.removeprefix(f"{BASELINE}:")] * name.startswith(f"{BASELINE}:")
        if (
            len(np.unique(patient[columns[name] != 0])) >= _FEWEST_FOR_A_TERM
            and all(names.index(parent) in kept for parent in parents)
            and independent(triangle[:, [*kept, k]])
        ):
            kept.append(k)
    return [names[k] for k in kept]


def _identified_spreads(patient: np.ndarray, time: np.ndarray) -> Sequence[str]:
    """A patient's covariance is linear in the four variances, so this is a question of rank."""
    time = time / time.max()
    n, t, tt = (np.bincount(patient, time**power) for power in range(3))
    # The traces of the products of I, 11', tt' and 1t' + t1'.
    gram = np.array(
        [
            [n, n, tt, 2 * t],
            [n, n * n, t * t, 2 * n * t],
            [tt, t * t, tt * tt, 2 * t * tt],
            [2 * t, 2 * n * t, 2 * t * tt, 2 * (n * tt + t * t)],
        ]
    ).sum(axis=-1)
    gram /= np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
    ranks = [np.linalg.eigvalsh(gram[:k, :k])[0] > 1e-9 for k in range(1, 5)]
    return list(SPREADS[: sum(ranks)])


def _learn(model: Any, records: Records, unit: str) -> tuple[Terms, Sequence[str]]:
    usable = _complete(records, [BASELINE, *model.markers]) & ~np.isnan(records.cd4)
    inputs = [BASELINE, *model.markers]
    # A cohort that mostly lacks a marker's baseline does without it, not without those patients.
    for name in map(at_baseline, model.markers):
        inputs += [name] * bool(_complete(records, [name])[usable].sum() > usable.sum() / 2)
    fitted = records.where(usable & _complete(records, inputs))
    if len(np.unique(fitted.patient)) < FEWEST_PATIENTS:
        raise DataError(_too_few(model, records, fitted))
    scaled = {**fitted.inputs, BASELINE: SCALES[model.scale].of_count(fitted.inputs[BASELINE])}
    summaries = {name: term_columns.centre_and_spread(scaled[name]) for name in inputs}
    ranges = {name: term_columns.trusted_range(fitted.inputs[name]) for name in (TIME, *inputs)}
    change = model.change_point or days_in("month") / days_in(unit)
    means, sds = ({name: pair[k] for name, pair in summaries.items()} for k in range(2))
    markers = list(model.markers)
    terms = Terms(model.scale, markers, change, model.baseline_days, unit, means, sds, ranges, [])
    names = _identified_terms(terms.columns(fitted.inputs), fitted.patient)
    if len(fitted.cd4) < len(names) + FEWEST_PATIENTS or not np.ptp(fitted.cd4):
        raise DataError(
            f"{len(fitted.cd4)} CD4 counts with {len(np.unique(fitted.cd4))} different values "
            f"cannot estimate {len(names)} terms. Give more visits, or fewer markers."
        )
    centres = {n: x for n, x in terms.centres.items() if n == BASELINE or storable(n) in names}
    spreads = _identified_spreads(fitted.patient, fitted.time)
    return replace(terms, names=names, centres=centres), spreads


def _too_few(model: Any, records: Records, fitted: Records) -> str:
    needs = {"a CD4 count": ~np.isnan(records.cd4)}
    needs |= {name: _complete(records, [name]) for name in (BASELINE, *model.markers)}
    counts = ", ".join(f"{x.sum():,} have {name}" for name, x in needs.items())
    return (
        f"Triage needs {FEWEST_PATIENTS} patients with a baseline and a complete later visit, not "
        f"{len(np.unique(fitted.patient))}. Of {len(records.cd4):,} visits after time 0, {counts}. "
        f"The baseline is the last count up to {model.baseline_days:g} days before time 0, or the "
        "column that the cohort's baseline_cd4= names."
    )


def _notes(design: TriageDesign, everything: Records) -> list[str]:
    terms, records = design.terms, design.records
    days = everything.time * days_in(terms.time_unit)
    counted, based = ~np.isnan(records.cd4), _complete(records, [BASELINE])
    measured, treated = ~np.isnan(everything.cd4), everything.on_treatment
    counts = {
        f"CD4 counts from over {terms.baseline_days:g} days before ART, not used": measured
        & (days < -terms.baseline_days * (1 + 1e-9)),
        "CD4 counts after an interruption, not used": measured & ~treated,
        "Visits of patients with no baseline, always tested and not fitted": ~based,
        "Visits that lack a marker or its baseline, always tested and not fitted": based
        & ~_complete(records, [*terms.centres]),
        "Visits after the baseline with no CD4 count, not fitted": ~counted,
    }
    notes = [f"{what}: {rows.sum():,}." for what, rows in counts.items() if rows.any()]
    inputs = [BASELINE, *terms.markers, *map(at_baseline, terms.markers)]
    no_rows = records.where(np.zeros(0, int)).inputs
    every = replace(terms, centres=dict.fromkeys(inputs, 0.0)).columns(no_rows)
    if dropped := [name for name in (*every, *SPREADS) if name not in design.names]:
        notes.append(f"Dropped, since these visits cannot identify them: {', '.join(dropped)}.")
    return notes


def joined(model: Any, cohort: Cohort, learned: Mapping[str, Any] | None) -> TriageDesign:
    everything = term_columns.read(cohort, model.markers, model.baseline_days)
    rows = np.flatnonzero(everything.followed)
    rows = rows[np.lexsort((everything.time[rows], everything.patient[rows]))]
    records = everything.where(rows)
    terms, spreads = (
        (Terms(**learned["terms"]), learned["spreads"])
        if learned
        else _learn(model, records, cohort.time_unit)
    )
    design = TriageDesign(terms, spreads, records, rows)
    absent = np.setdiff1d(np.arange(len(records.subjects)), design.patients)
    based = np.isin(absent, everything.patient[_complete(everything, [BASELINE])])
    reasons = np.where(based, "no complete visit after the baseline", "no baseline")
    return replace(
        design,
        notes=_notes(design, everything),
        excluded=dict(zip(records.subjects[absent], reasons.tolist(), strict=True)),
        variables={name: cohort.covariate(name) for name in [model.site] if name},
    )
