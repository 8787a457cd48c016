"""The checked tables of a cohort, put together from the user's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort import mistyped, nonmem
from bayeshiv.cohort.codes import blank_missing_codes
from bayeshiv.cohort.covariates import subject_columns, typed
from bayeshiv.cohort.options import SUBJECT_ROLES, VISIT_ROLES, Options, as_list, flag_column
from bayeshiv.cohort.reading import Source, empty_rows, read_by_keywords
from bayeshiv.cohort.subjects import Roster, subject_roles
from bayeshiv.cohort.summary import unassigned_notes
from bayeshiv.cohort.table import Table, hint
from bayeshiv.cohort.visits import read_visits
from bayeshiv.errors import DataError

Notes = list[list[str]]

_MEASUREMENTS = ("viral_load", "log10_viral_load", "below", "above", "cd4", "sqrt_cd4")


def assemble(
    sources: dict[str, Source], options: Options
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """The tables and settings of a cohort, in the form of `Cohort.to_parts`."""
    notes: Notes = []
    left_out: list[pd.DataFrame] = []
    tables, blanked = {}, {}
    for name, source in sources.items():
        tables[name], blanked[name] = blank_missing_codes(
            _prepare(source, name, options, left_out), options
        )
        notes += [[f"missing codes in {c!r} of {name}", f"{n:,}"] for c, n in blanked[name].items()]
    _check_named_columns(tables, options)
    if options.nonmem:
        tables, options = nonmem.as_visits(tables, options)
    notes += [list(note) for table in tables.values() for note in table.notes]
    roster = Roster(tables, options)
    by_subject = subject_roles(roster)
    visits = {name: read_visits(name, roster, by_subject) for name in tables if name != "subjects"}

    present = {"subject", *by_subject, *(role for v in visits.values() for role in v.roles)}
    roles = [role for role in (*VISIT_ROLES, *SUBJECT_ROLES) if role in present]
    # These keywords have no column of their own in the result, but their names still resolve.
    reserved = roles + [key for key in ("viral_load", "sqrt_cd4") if getattr(options, key)]
    others = {}
    origins: dict[str, list[str]] = {}
    given_as: dict[str, str] = {}
    doubted: dict[str, bool] = {}
    for name, table in tables.items():
        renames = _renames(table, reserved, tables, options, notes)
        others[name] = _other_columns(table, roster, renames, blanked[name])
        doubted |= _doubted(table, others[name], renames, options, notes)
        for keyword, column in _assigned(table, options).items():
            if given_as.get(column) != column:
                given_as[column] = keyword
            if (origin := renames.get(column, column)) is not None:
                origins.setdefault(keyword, []).append(origin)

    parts = {"visits": pd.DataFrame({"subject": pd.Series(dtype=str), "time": np.empty(0)})}
    for name, checked in visits.items():
        table = tables[name]
        rest = Table(name, others[name], table.labels).take(checked.kept)
        parts[name] = pd.concat([checked.roles, rest.frame], axis=1).set_axis(rest.labels)
        for reason, rows in checked.left_out.items():
            left_out.append(_left_out(table, rows, reason, roster))
    kept = {name: checked.kept for name, checked in visits.items()}
    parts["subjects"] = pd.DataFrame(
        {"subject": roster.names}
        | {role: _finish(role, by_subject[role]) for role in roles if role in by_subject}
        | subject_columns(roster, others, kept)
    )
    if "subjects" in tables:
        again = pd.Series(roster.codes["subjects"]).duplicated().to_numpy()
        left_out.append(_left_out(tables["subjects"], again, "repeats a subject", roster))
        if absent := int((~roster.present("subjects")).sum()):
            notes.append(["subjects missing from the subjects table", f"{absent:,}"])
    parts["left_out"] = _join(left_out)
    notes += unassigned_notes({column for table in others.values() for column in table}, roles)
    if confirmed := as_list(options.confirm):
        notes.append(["checks overruled", ", ".join(confirmed)])
    settings = {
        "time_unit": options.time_unit,
        "has_start": options.start is not None,
        "roles": roles,
        "given_as": given_as,
        "doubted": doubted,
        "decimal": options.decimal,
        "origins": {keyword: list(dict.fromkeys(names)) for keyword, names in origins.items()},
        "notes": [list(note) for note in dict.fromkeys(map(tuple, notes))],
    }
    return parts, settings


def _prepare(source: Source, name: str, options: Options, left_out: list[pd.DataFrame]) -> Table:
    table = read_by_keywords(source, name, vars(options))
    table.column(options.subject, "subject")
    if table.lines is None:
        empty = empty_rows(table.frame)
        if empty.all():
            raise DataError(f"The {name} table has only empty rows.")
        left_out.append(_left_out(table, empty, "empty row", None))
        table = table.take(~empty)
    if options.nonmem and name != "subjects":
        comments = nonmem.commented_out(table, options)
        left_out.append(_left_out(table, comments, "commented out", None))
        table = table.take(~comments)
    return table


def _check_named_columns(tables: dict[str, Table], options: Options) -> None:
    columns = [column for table in tables.values() for column in table.frame]
    named = {
        "missing": options.missing if isinstance(options.missing, Mapping) else [],
        "use_codes": as_list(options.use_codes),
    }
    for keyword, names in named.items():
        for name in map(str, names):
            if not any(table.find(name) for table in tables.values()):
                raise DataError(f"{keyword}= names no column with {name!r}. {hint(name, columns)}")


def _assigned(table: Table, options: Options) -> dict[str, str]:
    """The column of this table that each keyword names."""
    names = {"subject": options.subject or "subject"}
    keywords = ["limit", "upper_limit", *SUBJECT_ROLES]
    if table.name != "subjects":
        names["time"] = options.time or "time"
        keywords += _MEASUREMENTS
    for keyword in keywords:
        if isinstance(given := getattr(options, keyword), str | Mapping):
            names[keyword] = flag_column(given)
    return {keyword: found for keyword, name in names.items() if (found := table.find(name))}


def _renames(
    table: Table, reserved: list[str], tables: dict[str, Table], options: Options, notes: Notes
) -> dict[str, str | None]:
    """New names for the columns that bear a role's name; None where the role replaces it."""
    assigned = _assigned(table, options)
    taken = {column for other in tables.values() for column in other.frame}
    renames: dict[str, str | None] = {}
    for column in table.frame.columns.intersection(reserved):
        if assigned.get(column) == column:
            if column not in ("viral_load", "sqrt_cd4"):
                renames[column] = None
            continue
        new = f"{column}_original"
        while new in taken:
            new += "_"
        renames[column] = new
        notes.append([f"renamed column {column!r}", new])
    return renames


def _other_columns(
    table: Table, roster: Roster, renames: dict[str, str | None], blanked: dict[str, int]
) -> pd.DataFrame:
    """Every column under its own name, roles' sources too, so that formulas can use either."""
    options = roster.options
    subject = table.column(options.subject, "subject")
    assigned = set(_assigned(table, options).values())
    results = table.find(options.viral_column or "") if table.name != "subjects" else None
    columns = {}
    for column in table.frame:
        if (name := renames.get(column, column)) is None:
            continue
        if column == subject:
            columns[name] = pd.Series(roster.identifiers(table.name), copy=False)
        elif column == results and _has_bounds(table.frame[column]):
            columns[name] = table.frame[column]  # known to be no numbers, so not parsed again
        else:
            convert = column in assigned or column in blanked
            columns[name] = typed(table, column, options.decimal, convert)
    # A file's columns are nobody else's, but the user's DataFrame must not be shared.
    return pd.DataFrame(columns, index=table.frame.index, copy=table.lines is None)


def _has_bounds(cells: pd.Series) -> bool:
    return cells.dtype == "str" and bool(cells.str.startswith("<").any())


def _doubted(
    table: Table,
    others: pd.DataFrame,
    renames: dict[str, str | None],
    options: Options,
    notes: Notes,
) -> dict[str, bool]:
    """The covariates that are to be refused if used, and whether each has value labels."""
    doubted = {}
    for column in table.frame.columns.difference(list(_assigned(table, options).values()), False):
        name, labelled = renames.get(column) or column, column in table.codes
        remark, serious = mistyped.doubt(others[name], table, labelled, options)
        if remark:
            notes.append([f"column {name!r} is read as text", remark])
        if serious:
            doubted[name] = labelled
    return doubted


def _finish(role: str, values: np.ndarray) -> Any:
    if role != "event":
        return values
    return pd.array(values, dtype="boolean") if np.isnan(values).any() else values == 1


def _left_out(table: Table, rows: np.ndarray, reason: str, roster: Roster | None) -> pd.DataFrame:
    subjects = roster.names[roster.codes[table.name][rows]] if roster else [None] * rows.sum()
    return pd.DataFrame(
        {
            "table": table.name,
            "row": table.labels[rows].to_flat_index(),
            "subject": pd.array(subjects, dtype="str"),
            "reason": reason,
        }
    )


def _join(pieces: list[pd.DataFrame]) -> pd.DataFrame:
    pieces = [piece for piece in pieces if len(piece)]
    if pieces:
        return pd.concat(pieces, ignore_index=True)
    kinds = {"table": str, "row": int, "subject": str, "reason": str}
    return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in kinds.items()})
