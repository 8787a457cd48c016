"""Tables laid out for NONMEM, Monolix and nlmixr2: ID, TIME, DV, CENS, MDV and EVID."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayeshiv.cohort.codes import has_code
from bayeshiv.cohort.numerals import numbers
from bayeshiv.cohort.options import Options, as_list
from bayeshiv.cohort.table import Table, distinct_text, fold, listing
from bayeshiv.errors import DataError

_KINDS = ("DVID", "YTYPE", "CMT")


def default_columns(given: Mapping[str, Any]) -> dict[str, str]:
    """The standard names, for the keywords that were left out."""
    columns = {"subject": given["subject"] or "ID", "time": given["time"] or "TIME"}
    elsewhere = "dv" in (fold(str(given[key])) for key in ("cd4", "sqrt_cd4"))
    if not (given["viral_load"] or given["log10_viral_load"] or elsewhere):
        columns["log10_viral_load"] = "DV"
    return columns


def commented_out(table: Table, options: Options) -> np.ndarray:
    """Records with a C in a column of that name, or before an otherwise numeric identifier."""
    if fold(first := table.frame.columns[0]) == "c":
        return has_code(table.frame[first], ["C"])
    codes, text = distinct_text(table.frame[first])
    marked = text.str.startswith("C").to_numpy()
    numeric = text[~marked & (text != "")].str.fullmatch(r"[0-9.]+")
    is_subject = first == table.find(options.subject or "")
    return marked[codes] & bool(is_subject and len(numeric) and numeric.all())


def other_records(table: Table, options: Options) -> dict[str, np.ndarray]:
    """The rows that are no visits, by reason."""
    doses = np.zeros(len(table), bool)
    if column := table.find("EVID") or table.find("AMT"):
        doses = np.nan_to_num(numbers(table, column, options.decimal)) != 0
    others = np.zeros(len(table), bool)
    if isinstance(options.nonmem, Mapping):
        for name, codes in options.nonmem.items():
            others |= ~has_code(table.frame[table.column(name, "nonmem")], as_list(codes))
    elif column := next(filter(None, map(table.find, _KINDS)), None):
        _, kinds = distinct_text(table.frame[column][~doses & ~_no_result(table)])
        if len(kinds := sorted(set(kinds) - {""})) > 1:
            raise DataError(
                f"Column {column!r} of the {table.name} table marks several kinds of observation "
                f'({listing(kinds)}). Say which to read, as in nonmem={{"{column}": {kinds[0]}}}.'
            )
    return {"dose or other event": doses, "another kind of observation": others & ~doses}


def as_visits(tables: dict[str, Table], options: Options) -> tuple[dict[str, Table], Options]:
    """The tables with DV emptied where it is no result, and the options with the flags."""
    tables, flags = dict(tables), dict[str, Any]()
    for name in [name for name in tables if name != "subjects"]:
        table = tables[name]
        visit = ~np.any(list(other_records(table, options).values()), axis=0)
        if options.viral_column and not (options.below or options.above):
            flags |= _flags(table, visit, options)
        frame, notes = table.frame.copy(deep=False), table.notes
        if column := table.find("DV"):
            frame[column] = frame[column].mask(_no_result(table) | ~visit)
        for column in filter(None, map(table.find, ("CENS", "BLQ"))):
            frame[column] = frame[column].mask(_no_result(table))
        if (column := table.find("LIMIT")) and fold(str(options.limit)) != "limit":
            notes += ((f"column {column!r}", "not used: a censored row is bounded by DV alone"),)
        tables[name] = replace(table, frame=frame, notes=notes)
    return tables, replace(options, **flags)


def _no_result(table: Table) -> np.ndarray:
    column = table.find("MDV")
    return has_code(table.frame[column], [1, 100, 101]) if column else np.zeros(len(table), bool)


def _flags(table: Table, visit: np.ndarray, options: Options) -> dict[str, Any]:
    """CENS is 1 below the limit and -1 above it, and DV then holds the limit."""
    if not (column := table.find("CENS") or table.find("BLQ")):
        return {}
    codes = np.where(visit, np.nan_to_num(numbers(table, column, options.decimal)), 0)
    table.refuse(
        column,
        ~np.isin(codes, [-1, 0, 1]),
        "not 0, 1 (below the limit) or -1 (above it). Say which code is which, as in "
        f'below={{"{column}": 1}}, above={{"{column}": 2}}.',
    )
    if (ignored := (codes != 0) & _no_result(table)).any():
        options.doubt(
            "flags",
            f"{table.where(column, ignored)}: censored, but MDV says that there is no result, "
            "and leaving censored results out biases a fit. Set MDV to 0 to use them.",
        )
    if (other := table.find("LIMIT")) and options.limit is None:
        # LIMIT is the far end of the interval. Some files use it for the assay's limit instead.
        below = table.take((codes == 1) & ~_no_result(table))
        values = numbers(below, below.column(options.viral_column, "viral_load"), options.decimal)
        below.refuse(
            other,
            numbers(below, other, options.decimal) > values,
            "higher than DV in a row below the limit, where DV should hold the limit and this "
            "column the lowest possible value. Give the assay's limit with limit=, in copies/mL.",
        )
    return {"below": {column: 1}, "above": {column: -1}}
