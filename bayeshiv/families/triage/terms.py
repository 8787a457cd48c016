"""The change-point model of CD4: each patient's baseline, and the terms that follow from it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.cohort.core import require_cohort
from bayeshiv.design.additive import INTERCEPT
from bayeshiv.design.coding import storable
from bayeshiv.errors import DataError
from bayeshiv.units import days_in

BASELINE, TIME, EARLY, LATE = "baseline_cd4", "time", "time_early", "time_late"


@dataclass(frozen=True)
class Scale:
    """A response scale. `spread` is a large but ordinary difference between patients on it."""

    unit: str
    of_count: Callable[[Any], Any]
    to_count: Callable[[Any], Any]
    spread: float


SCALES = {
    "sqrt": Scale("√(cells/µL)", np.sqrt, lambda y: np.square(np.maximum(y, 0)), 5.0),
    "log": Scale("log(1 + cells/µL)", np.log1p, lambda y: np.expm1(np.maximum(y, 0)), 1.0),
    "raw": Scale("cells/µL", lambda x: x * 1.0, lambda y: np.maximum(y, 0), 200.0),
}


def at_baseline(marker: str) -> str:
    return f"baseline_{marker}"


@dataclass(frozen=True, eq=False)
class Records:
    """A cohort's visits along its timeline. `inputs` has the time, markers and baselines."""

    subjects: np.ndarray
    patient: np.ndarray
    cd4: np.ndarray
    on_treatment: np.ndarray
    inputs: Mapping[str, np.ndarray]

    @property
    def time(self) -> np.ndarray:
        return self.inputs[TIME]

    @property
    def followed(self) -> np.ndarray:
        """The visits that the rule is about."""
        return self.on_treatment & (self.time > 0)

    def where(self, rows: np.ndarray) -> "Records":
        inputs = {name: x[rows] for name, x in self.inputs.items()}
        return Records(
            self.subjects, self.patient[rows], self.cd4[rows], self.on_treatment[rows], inputs
        )


def baseline_columns(cohort: Cohort, markers: Sequence[str]) -> dict[str, str]:
    """The markers whose baseline has a column of its own, with that column."""
    columns = {str(name).strip().casefold(): name for name in (*cohort.visits, *cohort.subjects)}
    wanted = {marker: at_baseline(marker).casefold() for marker in markers}
    return {marker: columns[name] for marker, name in wanted.items() if name in columns}


def read(
    cohort: Cohort, markers: Sequence[str], baseline_days: float, time_unit: str | None = None
) -> Records:
    """A baseline is its own column's value, or else the last within the window before ART."""
    require_cohort(cohort)
    if not len(cohort.visits):
        raise DataError("CD4 triage needs a bh.Cohort with a table of visits.")
    for name in () if "cd4" in cohort.roles else cohort.visits.columns:
        if str(name).strip().casefold() == "cd4" and name not in cohort.names_of(BASELINE):
            raise DataError(
                f"The counts in the column {name!r} would be ignored. Give the cohort "
                f"cd4={name!r}, or remove the column."
            )
    timeline, subjects = cohort.timeline(), pd.Index(cohort.subjects["subject"])
    patient, treated = subjects.get_indexer(timeline["subject"]), timeline["phase"] == "treatment"
    days = timeline["phase_time"].to_numpy(float) * days_in(cohort.time_unit)
    # A sample with a time of day, on the day that ART starts, is still the baseline.
    first_day = treated.to_numpy() & (days > 0) & (days < 1 - 1e-9)
    days[first_day] = 0
    near = treated.to_numpy() & (days <= 0) & (days >= -baseline_days * (1 + 1e-9))

    def baseline(values: np.ndarray, column: str | None) -> np.ndarray:
        rows = pd.DataFrame({"patient": patient, "days": days, "value": values})
        rows = rows[near & ~np.isnan(values)]
        last = rows[rows["days"] == rows.groupby("patient")["days"].transform("max")]
        found = last.groupby("patient")["value"].mean().reindex(range(len(subjects))).to_numpy()
        if column is None:
            return found[patient]
        cohort.covariate(column)  # Refuses one that varies within a subject.
        given = cohort.visit_column(column, numeric=True).to_numpy(float, na_value=np.nan)
        return np.where(np.isnan(given), found[patient], given)

    cd4 = timeline.reindex(columns=["cd4"])["cd4"].to_numpy(float)
    stretch = days_in(cohort.time_unit) / days_in(time_unit or cohort.time_unit)
    inputs = {TIME: np.where(first_day, 0, timeline["time"].to_numpy(float) * stretch)}
    inputs[BASELINE] = baseline(cd4, BASELINE if BASELINE in cohort.roles else None)
    own = baseline_columns(cohort, markers)
    for marker in markers:
        if cohort.keyword_of(marker) in ("cd4", "sqrt_cd4", "time", "subject"):
            raise DataError(f"{marker!r} cannot be a marker: it is the CD4 count, time or subject.")
        cells = cohort.visit_column(marker, numeric=True, spread=False)
        inputs[marker] = cells.to_numpy(float, na_value=np.nan)
        inputs[at_baseline(marker)] = baseline(inputs[marker], own.get(marker))
    return Records(subjects.to_numpy(object), patient, cd4, treated.to_numpy(), inputs)


def _rounded(value: float, unit: float, how: Callable[[float], float] = round) -> float:
    """To two digits of `unit`, so that what a rule holds is nobody's own value."""
    step = 10.0 ** (math.floor(math.log10(unit)) - 1)
    return float(f"{how(value / step) * step:.12g}")


def centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    spread = float(values.std()) or 1.0
    return _rounded(values.mean(), spread), _rounded(spread, spread)


def trusted_range(values: np.ndarray) -> tuple[float, float]:
    """A little beyond the fitted values. A positive one in a smaller unit still falls outside."""
    least, most = float(values.min()), float(values.max())
    span = most - least or abs(most) or 1.0
    upper = _rounded(most + span / 10, span, math.ceil)
    if 0 < least < span / 5:
        return _rounded(least / 2, least, math.floor), upper
    return _rounded(least - span / 10, span, math.floor), upper


@dataclass(frozen=True, eq=False)
class Terms:
    """What turns a visit's inputs into the model's columns. It holds no patient's values.

    `centres` and `spreads` are by input, the baseline count's on the response scale. `ranges`
    has the values of each marker, and of time, for which a forecast is trusted. `names` are the
    terms that the fitted visits identify.
    """

    scale: str
    markers: Sequence[str]
    change_point: float
    baseline_days: float
    time_unit: str
    centres: Mapping[str, float]
    spreads: Mapping[str, float]
    ranges: Mapping[str, Sequence[float]]
    names: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def read(self, cohort: Cohort) -> Records:
        return read(cohort, self.markers, self.baseline_days, self.time_unit)

    def columns(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Every term, identified or not. All are 0 for a typical patient at the change point."""
        since = inputs[TIME] - self.change_point
        baseline = SCALES[self.scale].of_count(inputs[BASELINE]) - self.centres[BASELINE]
        main = {LATE: np.maximum(since, 0), EARLY: np.minimum(since, 0)}
        main |= {storable(n): inputs[n] - x for n, x in self.centres.items() if n != BASELINE}
        products = {f"{BASELINE}:{name}": baseline * x for name, x in main.items()}
        return {INTERCEPT: 0 * since + 1, BASELINE: baseline, **main, **products}

    def matrix(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        columns = self.columns(inputs)
        return np.column_stack([columns[name] for name in self.names])

    def trusted(self, name: str, values: np.ndarray) -> np.ndarray:
        return (values >= self.ranges[name][0]) & (values <= self.ranges[name][1])

    def stand_ins(self, name: str, given: Any, where: Callable[..., Any] = np.where) -> Any:
        """A trusted value in place of each marker's, and another that it could as well be."""
        (least, most), centre, gap = self.ranges[name], self.centres[name], np.isnan(given)
        within = np.minimum(np.maximum(given, least), most)
        return where(gap, centre, within), where(gap, centre + self.spreads[name], given)

    @property
    def marker_inputs(self) -> list[str]:
        """The current and baseline markers that some term uses."""
        return [name for name in self.centres if name != BASELINE]
