"""A table as people lay it out on a page: titles above it, gaps in it and notes under it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayeshiv.cohort.table import Table, distinct_text, fold, is_number, listing
from bayeshiv.errors import DataError

TITLE_ROWS = 200


def header_score(cells: Sequence[str], subject: str) -> tuple[bool, int]:
    """Highest for the header. If no row names the subject, the fullest gives the best hint."""
    names = [fold(cell) for cell in cells if cell.strip()]
    return fold(subject) in names, len(names)


def column_names(header: Sequence[str], table: str) -> list[str]:
    """A name for each cell of a header, each on one line."""
    names = [" ".join(cell.split()) or f"Unnamed: {i}" for i, cell in enumerate(header)]
    check_names_differ(names, table)
    return names


def check_names_differ(names: Sequence[str], table: str) -> None:
    """Refuse a table in which a name could mean two columns."""
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise DataError(
            f"The {table} table has more than one column named {listing(repeated, quote=True)}. "
            "Rename or remove the others."
        )


def sparse_rows(frame: pd.DataFrame, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows with at most `most` cells filled, and how many each has."""
    at, filled = np.arange(len(frame)), np.zeros(len(frame), np.int8)
    # Numbers are quickest to check, and usually leave no row for the text.
    for _, cells in sorted(frame.items(), key=lambda item: not is_number(item[1])):
        if not len(at):
            break
        cells = cells.iloc[at] if len(at) < len(frame) else cells
        if is_number(cells):
            filled += cells.notna().to_numpy()
        else:
            codes, text = distinct_text(cells)
            filled += (text != "").to_numpy()[codes]
        if not (keep := filled <= most).all():
            at, filled = at[keep], filled[keep]
    return at, filled


def without_margins(table: Table) -> Table:
    """A file's table without empty rows and columns, notes and copies of the header."""
    frame = table.frame
    unused = [c for c in frame if c.startswith("Unnamed: ") and frame[c].isna().all()]
    table = replace(table, frame=frame.drop(columns=unused))
    at, filled = sparse_rows(table.frame, 2)
    skipped = _notes(table, at[filled > 0], filled[filled > 0]) | _headers(table)
    keep = ~skipped
    keep[at[filled == 0]] = False
    if skipped.any() and table.lines is not None:
        note = (f"lines of {table.name} skipped as notes", listing(table.lines[skipped]))
        table = replace(table, notes=(*table.notes, note))
    return replace(table.take(keep), labels=pd.RangeIndex(keep.sum()))


def _headers(table: Table) -> np.ndarray:
    """Rows that repeat the header, as when exports are pasted under one another."""
    same = np.ones(len(table), bool)
    for column, cells in sorted(table.frame.items(), key=lambda item: not is_number(item[1])):
        if not same.any() or is_number(cells):
            return np.zeros(len(table), bool)
        same &= (cells == column).to_numpy(bool)
    return same


def _notes(table: Table, at: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Which of the nearly empty rows are remarks, and not subjects whose values are missing.

    A remark starts in the first column or the subject's, and is shaped like nothing else there.
    """
    frame, notes = table.frame, np.zeros(len(table), bool)
    partial = filled < frame.shape[1]
    at, filled = at[partial], filled[partial]
    if not len(at):
        return notes
    # If no row is fuller, those with two cells show what data looks like.
    whole = np.ones(len(table), bool)
    whole[at[filled == 1] if len(at) == len(table) else at] = False
    if not whole.any():
        return notes
    under = at > np.flatnonzero(whole)[-1]
    for column in {frame.columns[0], table.find(table.subject or "") or frame.columns[0]}:
        codes, text = distinct_text(frame[column])
        shapes = text.str.replace(r"\pL+", "a", regex=True).str.replace("[0-9]+", "9", regex=True)
        wordy = text.str.contains(r"[^-+0-9.,]")
        strange = (wordy & ~shapes.isin(shapes.iloc[pd.unique(codes[whole])].unique())).to_numpy()[
            codes[at]
        ]
        prose = text.str.contains(r"\pL[ :]").to_numpy()[codes[at]]
        notes[at[strange & ((filled == 1) | (under & prose))]] = True
    return notes
