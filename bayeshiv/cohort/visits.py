"""One visit table: its times, the rows to leave out, and its measurements."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort.censoring import viral_loads
from bayeshiv.cohort.nonmem import other_records
from bayeshiv.cohort.numerals import numbers
from bayeshiv.cohort.options import Options, as_list
from bayeshiv.cohort.plausibility import check_cd4, check_limits
from bayeshiv.cohort.subjects import Roster, name_subjects
from bayeshiv.cohort.table import Table
from bayeshiv.cohort.times import check_span, read_times, since_start
from bayeshiv.errors import DataError


@dataclass(frozen=True)
class Visits:
    """The role columns of the rows kept, and the reason for each row that was not."""

    roles: pd.DataFrame
    kept: np.ndarray
    left_out: dict[str, np.ndarray]


def read_visits(name: str, roster: Roster, subjects: dict[str, np.ndarray]) -> Visits:
    """Check the table called `name`, given the subject-level roles."""
    table, codes, options = roster.tables[name], roster.codes[name], roster.options
    column = table.column(options.time, "time")
    raw = read_times(table, column, options)
    start = subjects["start"][codes] if name == "visits" and "start" in subjects else None
    if name == "rebound" and raw.dtype.kind == "M":
        raise DataError(
            f"Column {column!r} of the rebound table holds dates, but that table is timed from "
            "the interruption. Put all visits in one table, with start= and interruption=."
        )
    time = since_start(raw, start, column, options)
    check_span(table, column, time, options)

    left_out = {"no time": pd.isna(raw), "no start": np.isnan(time) & ~pd.isna(raw)}
    if options.nonmem:
        records = other_records(table, options)
        other = np.any(list(records.values()), axis=0)
        left_out = {reason: rows & ~other for reason, rows in left_out.items()} | records
        time = np.where(other, np.nan, time)
    left_out |= _repeats(table, codes, time, options)
    if name == "visits":
        _check_alive(roster, codes, time, subjects)
    usable = ~np.any(list(left_out.values()), axis=0)
    columns = {"subject": _rows(roster.identifiers(name), usable), "time": _rows(time, usable)}
    # Scales and piles are judged before the window, which would hide part of the evidence.
    columns |= _measurements(roster, table, usable)

    kept = usable
    if name == "visits" and options.window is not None:
        outside = _outside_window(roster, time, start, subjects)
        left_out["outside the window"], kept = usable & outside, usable & ~outside
    if not kept.any():
        reasons = ", ".join(f"{why}: {rows.sum()}" for why, rows in left_out.items() if rows.any())
        raise DataError(
            f"No row of the {name} table is left ({reasons}). Check column {column!r}, and "
            "start= and window= if given."
        )
    inside = kept[usable]
    roles = pd.DataFrame({k: _rows(cells, inside) for k, cells in columns.items()}, copy=False)
    return Visits(roles, kept, left_out)


def _rows(values: Any, keep: np.ndarray) -> Any:
    """The values kept, with no copy if that is all of them."""
    return values if keep.all() else values[keep]


def _repeats(
    table: Table, codes: np.ndarray, time: np.ndarray, options: Options
) -> dict[str, np.ndarray]:
    """The rows that the rule for repeats leaves out."""
    step = np.diff(codes)
    in_order = ((step > 0) | ((step == 0) & (np.diff(time) > 0))).all()
    if options.repeats == "keep" or in_order:
        return {}
    keys = pd.DataFrame({"subject": codes, "time": time})
    shared = keys.duplicated(keep=False).to_numpy() & ~np.isnan(time)
    if not shared.any():
        return {}
    if options.repeats == "error":
        raise DataError(
            f"In the {table.name} table, {table.rows(shared)} repeat a subject and time. Remove "
            'the extra rows, or pass repeats="keep", "first" or "drop".'
        )
    if options.repeats == "first":
        return {"repeats a subject and time": keys.duplicated().to_numpy() & shared}
    if not (options.viral_column or options.cd4_column) and len(table.frame.columns) <= 2:
        return {}  # a bare schedule has no result to count twice
    copies = np.zeros(len(table), bool)
    copies[shared] = table.frame[shared].astype(str).duplicated().to_numpy()
    return {"exact copy of an earlier row": copies}


def _measurements(roster: Roster, whole: Table, usable: np.ndarray) -> dict[str, np.ndarray]:
    options = roster.options
    table = whole.take(usable)
    columns: dict[str, np.ndarray] = {}
    if options.viral_column or options.limit is not None or options.upper_limit is not None:
        limit, upper = (_rows(_limit(roster, whole, k), usable) for k in ("limit", "upper_limit"))
        check_limits(limit, upper, options)
        if options.viral_column:
            columns = viral_loads(table, limit, upper, options)
        else:
            columns = {"limit": limit.copy(), "upper_limit": upper.copy()}
    if name := options.cd4_column:
        optional = table.name == "rebound" and "visits" in roster.tables
        if table.find(name) or not optional:
            root = options.sqrt_cd4 is not None
            column = table.column(name, "sqrt_cd4" if root else "cd4")
            values = numbers(table, column, options.decimal, "small" if root else "count")
            check_cd4(table, column, values, _rows(roster.codes[table.name], usable), root, options)
            columns["cd4"] = values**2 if root else values
    return columns


def _limit(roster: Roster, table: Table, keyword: str) -> np.ndarray:
    """A limit for every row, from a number, a column of this table or one of the subjects."""
    options = roster.options
    given = getattr(options, keyword)
    if not isinstance(given, str):
        return np.broadcast_to(np.nan if given is None else float(given), len(table))

    def read(source: Table, column: str) -> np.ndarray:
        values = numbers(source, column, options.decimal, "count")
        source.refuse(column, values <= 0, "a limit must be positive. Leave it empty if unknown.")
        return values

    subjects = roster.tables.get("subjects")
    if not table.find(given) and subjects is not None and subjects.find(given):
        return roster.gather(given, keyword, read)[roster.codes[table.name]]
    return read(table, table.column(given, keyword))


def _outside_window(
    roster: Roster, time: np.ndarray, start: np.ndarray | None, subjects: dict[str, np.ndarray]
) -> np.ndarray:
    options, codes = roster.options, roster.codes["visits"]

    def bound(end: float | str | None) -> np.ndarray | float:
        if not isinstance(end, str):
            return np.nan if end is None else float(end)
        if end in ("interruption", "event_time", "last_seen") and end in subjects:
            return subjects[end][codes]
        values = roster.gather(end, "window", lambda t, column: read_times(t, column, options))
        return since_start(values[codes], start, end, options)

    first, last = map(bound, as_list(options.window))
    # An end that is not known compares as false, and so leaves that side open.
    return (time < first) | (time > last)


def _check_alive(
    roster: Roster, codes: np.ndarray, time: np.ndarray, subjects: dict[str, np.ndarray]
) -> None:
    if "event" not in subjects or "event_time" not in subjects:
        return
    late = (subjects["event"][codes] == 1) & (time > subjects["event_time"][codes])
    if late.any():
        options, table = roster.options, roster.tables["visits"]
        who = name_subjects(roster.names[np.unique(codes[late])])
        options.doubt(
            "time",
            f"{who}: a visit after death ({options.event_time!r}), in {table.rows(late)} of the "
            "visits table. Correct the times, and check that both have one unit and origin.",
        )
