"""Text columns that would make a wrong factor: numbers with a stray word, or a misspelt level.

An unused column must not stop an analysis. So these are noted on reading, and refused on use.
"""

import numpy as np
import pandas as pd

from bayeshiv.cohort.covariates import is_text
from bayeshiv.cohort.numerals import is_digits, read_with
from bayeshiv.cohort.table import Table, distinct_text, fold, is_number
from bayeshiv.errors import DataError

# Whole numbers with more distinct values than this are measurements and not codes.
_MOST_CODES = 10
_MOST_LEVELS = 1000
_CONFIRM = 'If the column is right as it is, pass confirm=["covariates"].'


def doubt(cells: pd.Series, labelled: bool) -> tuple[str | None, bool]:
    """What the summary should say about a column, and whether to refuse its use."""
    if not is_text(cells):
        return None, False
    codes, text = distinct_text(cells)
    counts = np.bincount(codes[codes >= 0], minlength=len(text))
    filled, stray = (text != "").to_numpy(), _stray(text)
    numerals = text[filled & ~stray]
    if counts[stray].sum() < counts[filled].sum() / 2 or (labelled and len(numerals)):
        measured = len(numerals) > _MOST_CODES or not is_digits(numerals).all() or labelled
        if stray.any():
            return f"{counts[stray].sum():,} of its cells are not numbers; see missing=", measured
        if not is_digits(numerals).all():
            return "its decimal mark is ambiguous; pass decimal=", True
    elif len(text) <= _MOST_LEVELS and _twins(text).any():
        return "some of its levels differ only in spelling", True
    return None, False


def refuse(cells: pd.Series, name: str, table: str, labelled: bool) -> None:
    """Say what `doubt` found, with the rows."""
    source = _table(cells, name, table)
    codes, text = distinct_text(cells)
    if len(text) <= _MOST_LEVELS and (twins := _twins(text)).any():
        source.refuse(
            name,
            twins[codes],
            f"spelt in several ways, which would count as different levels. {_CONFIRM}",
        )
    hint = f'To read codes in place of value labels, pass use_codes=["{name}"]. ' * labelled
    _refuse_text(source, name, hint + _CONFIRM)


def as_numbers(cells: pd.Series, name: str, table: str) -> pd.Series:
    """A column that must hold numbers, as floats."""
    source = _table(cells, name, table)
    if is_number(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    elif cells.dtype.kind in "mM":
        raise DataError(f"Column {name!r} holds dates or durations, but numbers are needed.")
    else:
        _refuse_text(source, name, "")
        codes, text = distinct_text(cells)
        values = read_with(text, ".")[codes]
    source.refuse(name, np.isinf(values), "not a number. Correct it, or leave it empty.")
    return pd.Series(values, cells.index, name=cells.name)


def _table(cells: pd.Series, name: str, table: str) -> Table:
    return Table(table, pd.DataFrame({name: cells.array}), cells.index)


def _refuse_text(source: Table, name: str, more: str) -> None:
    codes, text = distinct_text(source.frame[name])
    source.refuse(
        name,
        _stray(text)[codes],
        "not a number. Correct it, or if it means that there is no value, list it in missing=. "
        f"{more}".strip(),
    )
    # A column of text keeps its marks only if reading could not tell what they mean.
    source.refuse(
        name,
        text.str.contains("[.,]").to_numpy(bool)[codes],
        "ambiguous, since the comma or point could mark decimals or thousands. Write the column "
        f'one way, and say which with decimal="." or decimal=",". {more}'.strip(),
    )


def _stray(text: pd.Series) -> np.ndarray:
    """Which cells are neither blank nor a number with either decimal mark."""
    return np.isnan(np.fmin(read_with(text, "."), read_with(text, ","))) & (text != "").to_numpy()


def _twins(text: pd.Series) -> np.ndarray:
    """Which cells are the same as another but for case, spaces or a full stop."""
    keys = text.map(lambda cell: fold(cell).rstrip("."))
    return (keys.duplicated(keep=False) & (text != "")).to_numpy()
