"""Viral loads as laboratories write them: 1,200, <50, >10,000,000, Target Not Detected."""

import numpy as np
import pandas as pd

from bayeshiv.cohort.codes import has_code
from bayeshiv.cohort.numerals import half_width, is_digits, parse_numbers, refuse_twofold
from bayeshiv.cohort.options import Options, as_list
from bayeshiv.cohort.table import Table, distinct_text, is_number

# "ND" is left out on purpose: it means "not detected" in some laboratories, "not done" in others.
_UNDETECTED = (
    r"(?:(?:target|hiv(?:-?1)?(?: rna)?) )?(?:not|non|un)[- ]?detect(?:ed|able)|tnd|blq|bql|bdl"
    r"|bloq|ldl|(?:<=? ?|below )(?:ldl|l?lod|l?loq|llq|dl|(?:the )?(?:detection )?limit)"
)
_OVER = r"alq|(?:>=? ?|above )(?:uloq|ulq|udl|(?:the )?(?:upper )?limit)"
_SIGNS = {"≤": "<", "≥": ">", "≦": "<", "≧": ">", "less than": "<", "greater than": ">"}
_UNITS = r" ?(?:copies|cop|cps?|c) ?/ ?ml| copies"


def read_results(table: Table, column: str, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number (NaN if it has none) and side: -1 below, 0 plain, 1 above."""
    cells = table.frame[column]
    log10 = options.log10_viral_load is not None
    if is_number(cells):
        values = cells.to_numpy(float, na_value=np.nan)
        side = np.zeros(len(values), np.int8)
    else:
        values, side = _read_text(table, column, options)

    # Zero is no measurement on either scale, and its logarithm is minus infinity.
    undetected = ((values == 0) & (side <= 0)) | (log10 & np.isneginf(values))
    if options.undetected is not None:
        undetected |= has_code(cells, table.spellings(column, as_list(options.undetected)))
    values, side = np.where(undetected, np.nan, values), np.where(undetected, -1, side)
    table.refuse(
        column,
        np.isinf(values) | ((values <= 0) & (not log10)),
        "not a possible viral load. If it is a code, list it in missing= (no result) or in "
        "undetected= (below the limit).",
    )
    return values, side


def is_censored(label: str) -> bool:
    """Whether a value label says that a result lies beyond a limit."""
    return bool(label) and bool(_read_words(pd.Series([label]), True)[1][0])


def _read_words(cells: pd.Series, copies: bool) -> tuple[pd.Series, np.ndarray, np.ndarray]:
    """Each cell without its words and sign, its side, and whether it was words alone."""
    text = half_width(cells).str.lower().str.replace(r"\s+", " ", regex=True)
    for written, sign in _SIGNS.items():
        text = text.str.replace(written, sign)
    if copies:
        text = text.str.replace(_UNITS, "", regex=True)
    # "Detected, <20" has a bound like any other.
    text = text.str.replace(r"^(?:not )?detected[ ,;:]*<", "<", regex=True)
    text = text.str.replace(r"^(<[^a-z]*[0-9])[ ,;]*\(?(?:not )?detected\)?$", r"\1", regex=True)

    under = text.str.fullmatch(f"(?:{_UNDETECTED})").to_numpy(bool)
    over = text.str.fullmatch(f"(?:{_OVER})").to_numpy(bool)
    side = np.zeros(len(text), np.int8)
    side[under | text.str.startswith("<").to_numpy(bool)] = -1
    side[over | text.str.startswith(">").to_numpy(bool)] = 1
    return text.str.replace(r"^[<>] ?=? ?", "", regex=True), side, under | over


def _read_text(table: Table, column: str, options: Options) -> tuple[np.ndarray, np.ndarray]:
    codes, original = distinct_text(table.frame[column], numeric=True)
    wordy = ~is_digits(original)
    bare, side, no_number = original.copy(), np.zeros(len(wordy), np.int8), np.zeros_like(wordy)
    words, side[wordy], no_number[wordy] = _read_words(original[wordy], bool(options.viral_load))
    bare.array[wordy] = words.array
    values, twofold = parse_numbers(
        bare, table, options.decimal, "count" if options.viral_load else "small"
    )
    refuse_twofold(table, column, twofold[codes])
    declared = has_code(original, table.spellings(column, as_list(options.undetected)))
    unread = np.isnan(values) & (original != "").to_numpy() & ~(no_number | declared)
    table.refuse(
        column,
        unread[codes],
        "not a viral load. Correct it, or list it in missing= (no result) or in undetected= "
        "(below the limit).",
    )
    return values[codes], side[codes]
