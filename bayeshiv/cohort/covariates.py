"""Columns without a role: their types, and which of them describe a subject."""

import numpy as np
import pandas as pd

from bayeshiv.cohort.codes import FALSE, TRUE
from bayeshiv.cohort.numerals import is_digits, parse_numbers
from bayeshiv.cohort.subjects import Roster, per_subject
from bayeshiv.cohort.table import Table, distinct_text, fold, is_number

# Numbers with more distinct values than this are measurements and not codes.
MOST_CODES = 10
_SAMPLE_ROWS = 2000


def typed(table: Table, column: str, decimal: str | None, convert: bool) -> pd.Series:
    """A column as numbers if every cell is one, and a file's text without stray spaces.

    In a table with types of its own, text such as "01" or "0.5" names a level, unless `convert`
    or there are too many fractions for that.
    """
    cells, from_file = table.frame[column], table.lines is not None
    if is_number(cells):
        return _whole(cells) if from_file else cells
    if not is_text(cells):
        return cells
    codes, text = distinct_text(cells, numeric=True)
    filled = (text != "").to_numpy()
    convert = convert or from_file
    words = text[filled].str.lower()
    if convert and words.isin(TRUE + FALSE).all() and filled[codes].all():
        return pd.Series(text.str.lower().isin(TRUE).to_numpy()[codes])
    # Only a column whose first cells are numbers is worth parsing whole.
    sample = text[filled].iloc[:_SAMPLE_ROWS]
    if not np.isnan(parse_numbers(sample, table, decimal, "small")[0]).any():
        values, twofold = parse_numbers(text, table, decimal)
        readable = not (np.isnan(values) & filled).any() and not twofold.any()
        mixed = cells.dtype == object and pd.api.types.infer_dtype(cells) != "string"
        if readable and (convert or mixed or (~is_digits(words)).sum() > MOST_CODES):
            return _whole(pd.Series(values[codes]))
    if not from_file:
        return cells
    if cells.dtype == object:
        codes, text = distinct_text(cells)
    return pd.Series(text.mask(text == "").array.take(codes))


def is_text(cells: pd.Series) -> bool:
    """Whether a column is text or mixed. A categorical column has been declared a factor."""
    return cells.dtype.kind in "OU" and not isinstance(cells.dtype, pd.CategoricalDtype)


def _whole(cells: pd.Series) -> pd.Series:
    """Integers where possible, so that an empty row in a file cannot turn arm 1 into arm 1.0."""
    values = cells.to_numpy()
    if values.dtype.kind != "f":
        return cells
    for part in (values[:_SAMPLE_ROWS], values):
        if not ((part == np.round(part)) & (abs(part) < 2**53)).all():
            return cells
    return cells.astype(np.int64)


def subject_columns(
    roster: Roster, others: dict[str, pd.DataFrame], kept: dict[str, np.ndarray]
) -> dict[str, pd.Series]:
    """The subject table's columns, then the visit columns that are constant in every subject."""
    size = len(roster.names)
    columns = {}
    for name, cells in others.get("subjects", pd.DataFrame()).items():
        columns[name], varies = per_subject(cells, roster.codes["subjects"], size)
        roster.refuse(
            varies,
            f"more than one row in the subjects table, with different values of {name!r}. Keep "
            "one row for each subject, or pass the table as visits.",
        )
    for name in dict.fromkeys(column for table in kept for column in others[table]):
        holders = [table for table in kept if name in others[table]]
        cells = stack([others[table][name] for table in holders])
        codes = np.concatenate([roster.codes[table] for table in holders])
        rows = np.concatenate([kept[table] for table in holders])
        head = np.flatnonzero(rows[:_SAMPLE_ROWS])
        if per_subject(cells.iloc[head], codes[head], size)[1].any():
            continue  # most columns of visits vary, and show it at once
        values, varies = per_subject(cells, codes, size)
        if name in columns:
            if not varies.any() and not _is_measured(name, roster):
                columns[name] = _merge(name, columns[name], values, roster)
            continue
        if varies.any() and not rows.all():
            values, varies = per_subject(cells[rows], codes[rows], size)
        if not varies.any():
            columns[name] = values
    return columns


def stack(pieces: list[pd.Series]) -> pd.Series:
    """One column from several tables. An all-blank piece does not change its type."""
    if len(pieces) == 1:
        return pieces[0].reset_index(drop=True)
    typical = next((piece for piece in pieces if piece.notna().any()), pieces[0])
    blank = typical.iloc[:0].reset_index(drop=True)
    pieces = [p if p.notna().any() else blank.reindex(range(len(p))) for p in pieces]
    return pd.concat(pieces, ignore_index=True)


def _is_measured(name: str, roster: Roster) -> bool:
    """Whether a column is a visit's own, which one visit a subject makes look constant."""
    options = roster.options
    given = (options.time or "time", options.viral_column, options.cd4_column)
    return fold(name.removesuffix("_original")) in [fold(column) for column in given if column]


def _merge(name: str, listed: pd.Series, visited: pd.Series, roster: Roster) -> pd.Series:
    """A column that is in the subjects table and on the visits as well."""
    size = len(listed)
    values, differs = per_subject(stack([listed, visited]), np.tile(np.arange(size), 2), size)
    roster.refuse(
        differs,
        f"column {name!r} has one value in the subjects table and another on the visits. Correct "
        "it, or rename or remove the column in one table.",
    )
    return values if listed.isna().any() else listed
