"""Cells that are labels and not quantities: identifiers, yes/no flags and missing codes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort.options import Flag, Options, as_list, flag_column
from bayeshiv.cohort.table import Table, distinct_text, is_number, listing
from bayeshiv.errors import DataError

# Excel writes TRUE and FALSE in its own language.
TRUE = ("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "prawda", "истина")
FALSE = ("false", "falsch", "faux", "falso", "onwaar", "fałsz", "ложь")
_YES = ("1", "t", "yes", "y", "ja", "oui", "sí", "si", "sim", *TRUE)
_NO = ("0", "f", "no", "n", "nein", "nee", "non", "não", *FALSE)
_SCIENTIFIC = r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{1,3}"
_ERROR = r"#[A-Z/0]+[!?]|#{3,}"


def _labels(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """As `distinct_text`, with 1.0 written as 1: one missing cell turns integers into floats."""
    codes, text = distinct_text(cells)
    if text.str.endswith((".0", ",0")).any():
        text = text.str.replace(r"^(-?[0-9]+)[.,]0$", r"\1", regex=True)
    return codes, text


def has_code(cells: pd.Series, wanted: Iterable[Any]) -> np.ndarray:
    """Which cells hold one of the codes, whatever its case and whether typed as text or number."""
    known = pd.Series([str(code) for code in wanted], dtype=str).str.strip().str.lower()
    if known.empty:
        return np.zeros(len(cells), bool)
    numeric = pd.to_numeric(known, errors="coerce").dropna()
    if is_number(cells):
        return cells.isin(numeric).to_numpy(bool)
    codes, text = _labels(cells)
    same = text.str.lower().isin(known)
    if len(numeric):
        same |= pd.to_numeric(text, errors="coerce").isin(numeric)
    return (same & (text != "")).to_numpy()[codes]


def identifiers(table: Table, column: str) -> tuple[np.ndarray, pd.Series]:
    """Each row's position among the distinct identifiers, and those as text."""
    cells = table.frame[column]
    codes, text = _labels(cells)
    table.refuse(
        column,
        (text == "").to_numpy()[codes],
        "no subject. Fill in the identifier on every row, and remove any row that is not "
        "data, such as one of units.",
    )
    table.refuse(
        column,
        text.str.fullmatch(_ERROR).to_numpy(bool)[codes],
        "a spreadsheet error, which would count as one subject. Enter the identifiers again.",
    )
    if (scientific := text.str.fullmatch(_SCIENTIFIC)).any():
        text = text.mask(scientific, text[scientific].map(_in_full))
        table.refuse(
            column,
            text.isna().to_numpy()[codes],
            "a long identifier was rounded to a number, which can merge subjects. Export or read "
            "the column as text.",
        )
    return codes, text.iloc[:-1]


def _in_full(identifier: str) -> str | None:
    """NONMEM's 1.2000E+01 and R's 1e+05 as digits; None if digits have been lost."""
    value = Decimal(identifier.replace(",", "."))
    every_digit = int(value.as_tuple().exponent) <= 0 or re.fullmatch(r"[1-9]e\+0[0-9]", identifier)
    return str(int(value)) if every_digit and value == int(value) else None


def plain_yes_no(table: Table, column: str, remedy: str) -> np.ndarray:
    """A column of yes or no as 1, 0, or NaN where blank."""
    codes, text = _labels(table.frame[column])
    meanings = table.codes.get(column, {})
    # Labels that say yes or no overrule their codes. Any others, such as "Dead", rest on 1 and 0.
    if set(meanings.values()) <= {0, 1} and not text.str.lower().isin(_YES + _NO).any():
        text = text.replace({label: str(int(code)) for label, code in meanings.items()})
    yes, blank = text.str.lower().isin(_YES).to_numpy(), (text == "").to_numpy()
    table.refuse(
        column,
        ~(yes | blank | text.str.lower().isin(_NO).to_numpy())[codes],
        f"not yes or no. The column's codes are {listing(sorted(set(text[~blank])), quote=True)}, "
        f"and programs use such codes in opposite ways. {remedy}",
    )
    return np.where(blank, np.nan, yes)[codes]


def yes_no(table: Table, flag: Flag, keyword: str, options: Options) -> np.ndarray:
    """A flag as 1, 0, or NaN where blank."""
    column = table.column(flag_column(flag), keyword)
    if isinstance(flag, str):
        remedy = f'Say which one is meant: {keyword}={{"{column}": code}}.'
        return plain_yes_no(table, column, remedy)
    codes, text = _labels(table.frame[column])
    blank = (text == "").to_numpy()
    yes = has_code(text, _synonyms(table.spellings(column, as_list(next(iter(flag.values()))))))
    # One patient may well have no such row. Several other codes suggest a misspelt one.
    others = text[~blank & ~has_code(text, _codes_in_use(table, column, options))]
    if not yes.any() and others.nunique() > 1:
        present = listing(sorted(set(text[~blank])), quote=True)
        options.doubt(
            "flags",
            f"No row has the code in {keyword}={dict(flag)!r}: column {column!r} of the "
            f"{table.name} table holds {present}. Give one of these.",
        )
    return np.where(blank, np.nan, yes)[codes]


def _synonyms(wanted: list[Any]) -> list[Any]:
    """True is also 1, because a file may hold either."""
    pairs = {"true": "1", "1": "true", "false": "0", "0": "false"}
    return [*wanted, *(pairs[str(code).lower()] for code in wanted if str(code).lower() in pairs)]


def _codes_in_use(table: Table, column: str, options: Options) -> list[Any]:
    flags = [flag for flag in (options.below, options.above) if isinstance(flag, Mapping)]
    here = [flag for flag in flags if table.find(flag_column(flag)) == column]
    codes = [code for flag in here for code in as_list(next(iter(flag.values())))]
    return table.spellings(column, codes)


def blank_missing_codes(table: Table, options: Options) -> tuple[Table, dict[str, int]]:
    """Empty the cells that hold a declared missing code, and count them by column."""
    if options.missing is None:
        return table, {}
    if isinstance(options.missing, Mapping):
        declared = {table.find(str(name)): codes for name, codes in options.missing.items()}
        time = None
    else:
        subject = table.column(options.subject, "subject")
        declared = {name: options.missing for name in table.frame.columns if name != subject}
        time = table.find(options.time or "time")
    frame, counts = table.frame.copy(deep=False), {}
    for column, codes in declared.items():
        if column is None:
            continue
        coded = has_code(frame[column], table.spellings(column, as_list(codes)))
        if not coded.any():
            continue
        numeric = pd.to_numeric(frame[column][coded], errors="coerce").notna().any()
        if column == time and numeric:
            raise DataError(
                f"{table.where(column, coded)}: a code in missing= that may be a real time. "
                'Give the codes by column, as in missing={"column": [code]}.'
            )
        cells = frame[column].mask(coded)
        if column in table.codes:  # its only labels may have been those of missing codes
            cells = cells.infer_objects()
        frame[column] = cells
        counts[column] = int(coded.sum())
    return replace(table, frame=frame), counts
