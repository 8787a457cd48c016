"""Misses and savings as checks: overall, by group, across targets, and in money."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.clinical.triage import Visits
from bayeshiv.clinical.triage_measures import measures
from bayeshiv.cohort import Cohort
from bayeshiv.design.coding import levels_of
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_number
from bayeshiv.families.triage.rule import Rule
from bayeshiv.families.triage.terms import TIME, Records
from bayeshiv.names import level_name
from bayeshiv.results import Check
from bayeshiv.units import days_in

ALL = "all"
TARGETS = 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3


def half_year(time: np.ndarray, time_unit: str) -> np.ndarray:
    """Counted from 0. A visit at exactly six months belongs to the first."""
    return np.ceil(2 * time * days_in(time_unit) / days_in("year") - 1e-9).astype(int) - 1


def groups(by: str | None, records: Records, time_unit: str, cohort: Cohort) -> dict[str, Any]:
    """The visits in each half-year on ART, or at each level of a subject-level column."""
    if by is None:
        return {}
    if cohort.keyword_of(by) == TIME:
        half = half_year(records.time, time_unit)
        return {f"months {6 * k} to {6 * k + 6}": half == k for k in np.unique(half)}
    column = cohort.covariate(by)
    names = np.where(column.isna(), "not known", column.map(level_name).to_numpy(object))
    levels = [*levels_of(by, column), "not known"]
    return {x: rows for x in levels if (rows := (names == x)[records.patient]).any()}


def _interval(row: pd.Series) -> str:
    return "{estimate:.1%} ({lower:.1%} to {upper:.1%})".format(**row)


def _sentence(tables: Mapping[str, pd.DataFrame], max_miss: float) -> tuple[bool, str]:
    miss, saved = (tables[ALL].loc[name] for name in ("miss_rate", "saved"))
    said = f"The rule spares {_interval(saved)} of {saved['of']:,.0f} tests after the baseline"
    if np.isnan(miss["estimate"]):
        if saved["count"] and not tables[ALL]["of"]["negative_predictive_value"]:
            return False, f"{said}. No spared visit has a count, so the miss rate needs audits."
        return not saved["count"], f"{said}. No count was low, so the miss rate is unknown."
    over = [name for name, table in tables.items() if table["lower"]["miss_rate"] > max_miss]
    said += f", and misses {_interval(miss)} of the low counts"
    said += f", {'which is over' if ALL in over else 'against'} a target of {100 * max_miss:.3g}%."
    if others := [name for name in over if name != ALL]:
        said += f" The target is for all visits together, and is exceeded in: {', '.join(others)}."
    return ALL not in over, said


def check(
    title: str,
    visits: Visits,
    test: np.ndarray,
    weight: np.ndarray,
    rows: Mapping[str, np.ndarray],
    max_miss: float,
    remark: str,
    note: str,
) -> Check:
    """It passes unless the miss rate is clearly over the target, or cannot be known."""
    if not len(test):
        raise DataError("The cohort has no visit after time 0.")
    arrays = visits.patient, visits.low, test, weight
    tables = {name: measures(*(x[own] for x in arrays)) for name, own in rows.items()}
    tables = {ALL: measures(*arrays)} | tables
    passed, said = _sentence(tables, max_miss)
    if lacking := int((weight == 0).sum()):
        said += f" {lacking:,} visits with no count are taken to be like those that have one."
    table = pd.concat(tables, names=["group"])

    def draw() -> Any:
        from bayeshiv.plots.triage import misses_and_savings

        return misses_and_savings(table, max_miss, note)

    sentence = f"{said} {remark}".strip()
    return Check(title, table if rows else tables[ALL], passed, sentence, draw=draw)


def trade_off(
    rule: Rule, visits: Visits, weight: np.ndarray, certified: bool, max_miss: float
) -> pd.DataFrame:
    rows = {}
    for target in sorted({*TARGETS, max_miss}):
        tuned = rule.tuned(visits, target, certified)
        for name, test in tuned.tests(visits).items():
            found = measures(visits.patient, visits.low, test, weight)["estimate"]
            rows[name, target] = found[["miss_rate", "saved"]]
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["forecasts", "max_miss"])
    return table.sort_index(ascending=[False, True])


def costs(saved: pd.Series, visits: float, cd4: float, blood_count: float) -> pd.DataFrame:
    """`visits` is a patient's number after the baseline, which costs the same either way."""
    check_number("The price of a CD4 test", cd4, 0)
    check_number("The price of a blood count", blood_count, 0)
    spared = saved[["estimate", "lower", "upper"]].to_numpy(float)
    tested = 1 - spared[[0, 2, 1]]
    rows = {
        "CD4 tests per patient, without triage": np.full(3, visits),
        "CD4 tests per patient, with triage": visits * tested,
        "cost per patient, without triage": np.full(3, visits * cd4),
        "cost per patient, with triage": visits * (blood_count + cd4 * tested),
        "saving per patient": visits * (cd4 * spared - blood_count),
        "break-even price of a blood count": cd4 * spared,
    }
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "lower", "upper"])
    return table.rename_axis("quantity")
