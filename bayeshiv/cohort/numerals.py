"""Numbers written as text, with a decimal point or a decimal comma."""

from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from bayeshiv.cohort.table import Table, distinct_text, is_number

# A count reaches the thousands and a logarithm or root never does, which can settle "1,200".
Size = Literal["count", "small", "any"]

NOT_A_NUMBER = "not a number. Correct it, or if it means no value, list it in missing=."

_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {ord("−"): ord("-")}
_SPACES = "[ '’\u00a0\u202f\u2009]"
_SPACED = rf"[+-]?[0-9]{{1,3}}(?:{_SPACES}[0-9]{{3}})+(?:[.,][0-9]+)?"


def half_width(text: pd.Series) -> pd.Series:
    """Text typed on an East Asian keyboard, or with a true minus sign, in ASCII."""
    foreign = ~text.str.isascii()
    return text.mask(foreign, text[foreign].str.translate(_ASCII)) if foreign.any() else text


def read_with(text: pd.Series, decimal: str) -> np.ndarray:
    """The value of each cell given the decimal mark; NaN where it is not such a number."""
    group = "," if decimal == "." else "."
    plain = rf"(?:[0-9]+(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+(?:[{decimal}][0-9]+)?"
    # India groups in twos above the thousands: 12,50,000.
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}(?:\.[0-9]+)?" if decimal == "." else ""
    text = half_width(text)
    spaced = text.str.fullmatch(_SPACED)
    if spaced.any():
        text = text.mask(spaced, text.str.replace(_SPACES, "", regex=True))
    valid = text.str.fullmatch(rf"[+-]?(?:{plain}|{grouped}{lakhs})").to_numpy(bool)
    values = np.full(len(text), np.nan)
    values[valid] = _floats(text[valid].str.replace(group, "").str.replace(decimal, "."))
    return np.where(np.isinf(values), np.nan, values)


def is_digits(text: pd.Series) -> np.ndarray:
    """Which cells are plain whole numbers. Most are, and they need no pattern."""
    return (text.str.isdecimal() & text.str.isascii()).to_numpy(bool)


def _floats(text: pd.Series) -> np.ndarray:
    return pa.array(text, pa.large_string()).cast(pa.float64()).to_numpy()


def _both_ways(text: pd.Series, marks: str = ".,") -> list[np.ndarray]:
    """The cells' values with each of the decimal marks."""
    digits = is_digits(text)
    whole = np.full(len(text), np.nan)
    whole[digits] = _floats(text[digits])
    whole[np.isinf(whole)] = np.nan
    readings = [whole.copy() for _ in marks]
    for mark, values in zip(marks, readings, strict=True):
        values[~digits] = read_with(text[~digits], mark)
    return readings


def decimal_marks(text: pd.Series) -> frozenset[str]:
    """The decimal marks that some cell proves: "0,5" proves the comma, "1,200" nothing."""
    return _proven(*_both_ways(text))


def _marks_in(table: Table) -> frozenset[str]:
    """The decimal marks that a file proves anywhere but in its identifiers."""
    subject = table.find(table.subject or "")
    columns = [c for name, c in table.frame.items() if name != subject and c.dtype.kind == "O"]
    return frozenset().union(*(decimal_marks(distinct_text(c, numeric=True)[1]) for c in columns))


def _proven(point: np.ndarray, comma: np.ndarray) -> frozenset[str]:
    only = {".": np.isnan(comma) & ~np.isnan(point), ",": np.isnan(point) & ~np.isnan(comma)}
    return frozenset(mark for mark, cells in only.items() if cells.any())


def parse_numbers(
    text: pd.Series, table: Table, decimal: str | None, size: Size = "any"
) -> tuple[np.ndarray, np.ndarray]:
    """The value of each cell (NaN if it has none), and which cells could be read two ways."""
    if decimal:
        return _both_ways(text, decimal)[0], np.zeros(len(text), bool)
    point, comma = _both_ways(text)
    values = np.fmin(point, comma)
    twofold = np.abs(point - comma) > 0
    marks = _proven(point, comma)
    if len(marks) == 2:
        return values, twofold | (np.isnan(point) & ~np.isnan(comma))
    if size == "small":
        return np.where(np.abs(comma) < np.abs(point), comma, values), np.zeros(len(text), bool)

    if not twofold.any():
        return values, twofold

    if not marks and table.lines is not None:
        marks = _marks_in(table)
    # DataFrames and comma-separated files come with decimal points. Others must show theirs.
    if table.separator == ",":
        marks = frozenset(".,") if marks == {","} else frozenset(".")
    unproven_tsv = not marks and table.separator in "\t " and size != "count"
    if unproven_tsv and not text[twofold].str.contains(",").any():
        marks = frozenset(".")
    if len(marks) != 1:
        return values, twofold
    return np.where(twofold, point if "." in marks else comma, values), np.zeros(len(text), bool)


def refuse_twofold(table: Table, column: str, rows: np.ndarray) -> None:
    """Stop at numbers whose comma or point the table does not explain."""
    table.refuse(
        column,
        rows,
        "ambiguous, since the comma or point could mark decimals or thousands. Say which is the "
        'decimal mark, with decimal="." or decimal=",".',
    )


def numbers(table: Table, column: str, decimal: str | None, size: Size = "any") -> np.ndarray:
    """A column as floats, NaN where blank. Any other text is an error."""
    cells = table.frame[column]
    if is_number(cells):
        values = cells.to_numpy(float, na_value=np.nan, copy=True)
        unread = np.isinf(values)
    else:
        codes, text = distinct_text(cells, numeric=True)
        values, twofold = parse_numbers(text, table, decimal, size)
        refuse_twofold(table, column, twofold[codes])
        unread = (np.isnan(values) & (text != "").to_numpy())[codes]
        values = values[codes]
    table.refuse(column, unread, NOT_A_NUMBER)
    return values
