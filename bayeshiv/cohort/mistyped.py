"""Text columns that would make a wrong factor: numbers with a stray word, or a misspelt level.

An unused column must not stop an analysis. So these are noted on reading, and refused on use.
"""

import numpy as np
import pandas as pd

from bayeshiv.cohort.covariates import MOST_CODES, is_text
from bayeshiv.cohort.numerals import NOT_A_NUMBER, is_digits, numbers, parse_numbers, read_with
from bayeshiv.cohort.options import Options, as_list
from bayeshiv.cohort.table import Table, distinct_text, fold

_MOST_LEVELS = 1000
_CONFIRM = 'If the column is right as it is, pass confirm=["covariates"].'


def doubt(
    cells: pd.Series, table: Table, labelled: bool, options: Options
) -> tuple[str | None, bool]:
    """What the summary should say about a column of a table, and whether to refuse its use."""
    if not is_text(cells):
        return None, False
    codes, text = distinct_text(cells)
    counts = np.bincount(codes[codes >= 0], minlength=len(text))
    filled, stray = (text != "").to_numpy(), _stray(text)
    numerals = text[filled & ~stray]
    strict = "covariates" not in as_list(options.confirm)
    if not stray.any():
        values, twofold = parse_numbers(numerals, table, options.decimal)
        if np.isnan(values).any() or twofold.any():
            return "its decimal mark is ambiguous; pass decimal=", True
    elif counts[stray].sum() < counts[filled].sum() / 2 or (labelled and len(numerals)):
        measured = len(numerals) > MOST_CODES or not is_digits(numerals).all() or labelled
        remark = f"{counts[stray].sum():,} of its cells are not numbers; see missing="
        return remark, measured and strict
    elif _twins(text).any():
        return "some of its levels differ only in spelling", strict
    return None, False


def refuse(cells: pd.Series, name: str, table: str, labelled: bool) -> None:
    """Say what `doubt` found, with the rows."""
    source = _table(cells, name, table)
    codes, text = distinct_text(cells)
    if not _stray(text).any():
        source.refuse(
            name,
            text.str.contains("[.,]").to_numpy(bool)[codes],
            "the comma or point could mark decimals or thousands. Write the column one way, and "
            'say which is the decimal mark, with decimal="." or decimal=",".',
        )
    source.refuse(
        name,
        _twins(text)[codes],
        f"spelt in several ways, which would count as different levels. Spell each one way. "
        f"{_CONFIRM}",
    )
    hint = f'To read codes in place of value labels, pass use_codes=["{name}"]. ' * labelled
    source.refuse(name, _stray(text)[codes], f"{NOT_A_NUMBER} {hint}{_CONFIRM}")


def as_numbers(cells: pd.Series, name: str, decimal: str | None) -> pd.Series:
    """A column of visits that must hold numbers, as floats."""
    values = numbers(_table(cells, name, "visits"), name, decimal)
    return pd.Series(values, cells.index, name=cells.name)


def _table(cells: pd.Series, name: str, table: str) -> Table:
    return Table(table, pd.DataFrame({name: cells.array}), cells.index)


def _stray(text: pd.Series) -> np.ndarray:
    """Which cells are neither blank nor a number with either decimal mark."""
    return np.isnan(np.fmin(read_with(text, "."), read_with(text, ","))) & (text != "").to_numpy()


def _twins(text: pd.Series) -> np.ndarray:
    """Which cells are the same as another but for case, spaces or a full stop."""
    if len(text) > _MOST_LEVELS:
        return np.zeros(len(text), bool)
    keys = text.map(lambda cell: fold(cell).rstrip("."))
    return (keys.duplicated(keep=False) & (text != "")).to_numpy()
