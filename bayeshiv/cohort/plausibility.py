"""Checks for mistakes that would give a believable wrong answer.

Each asks for enough evidence that one patient's few visits pass, and each can be overruled.
"""

import re

import numpy as np
import pandas as pd

from bayeshiv.cohort.codes import has_code
from bayeshiv.cohort.options import Options
from bayeshiv.cohort.table import Table
from bayeshiv.errors import DataError

# No plasma holds 1e10 copies/mL and no routine assay counts under 10, so 10 parts the two scales.
_SCALE = 10
_USUAL_LIMITS = np.log10([20, 25, 40, 48, 50, 75, 200, 400])
# The root of the highest adult count, and the highest percentage, both stay under this.
_LOW_CD4 = 65
_HIGHEST_CD4 = 9000


def check_viral_scale(
    table: Table, column: str, values: np.ndarray, side: np.ndarray, options: Options
) -> None:
    """Copies given as log10, or the reverse."""
    if options.log10_viral_load:
        if (high := values > _SCALE).any():
            options.doubt(
                "viral_load",
                f"{table.where(column, high)}: too high for log10 copies/mL. Use viral_load= for "
                "copies/mL, or list a code for no result in missing=.",
            )
        if (coded := (values < 0) & (values == np.round(values))).any():
            options.doubt(
                "viral_load",
                f"{table.where(column, coded)}: looks like a code, not log10 copies/mL. List it "
                "in missing= (no result) or in undetected= (below the limit).",
            )
        return
    plain = ~np.isnan(values) & (side == 0)
    seen = values[plain]
    if not len(seen):
        return
    fractions = seen[seen != np.round(seen)]
    # A single whole number, such as 1, is a usual stand-in for an undetected result.
    if seen.max() < _SCALE and (len(fractions) or seen.min() < seen.max()):
        options.doubt(
            "viral_load",
            f"{table.where(column, plain)}: every value is under {_SCALE}, which looks like log10 "
            "and not copies/mL. Use log10_viral_load= for it.",
        )
    if seen.max() < 1000 and len(fractions) > 1 and fractions.min() < _SCALE:
        short = np.allclose(fractions, fractions.round(3), rtol=0, atol=1e-9)
        if short:
            options.doubt(
                "viral_load",
                f"{table.where(column, plain & (values != np.round(values)))}: fractions of a "
                "copy, with no value over 1,000. If 1.200 means 1200, read the file with "
                'decimal=","; if these are log10 values, convert them.',
            )


def check_limits(limit: np.ndarray, upper_limit: np.ndarray, options: Options) -> None:
    """Limits given as log10, or the wrong way round."""
    for keyword, values in (("limit", limit), ("upper_limit", upper_limit)):
        if (low := values[values < _SCALE]).size:
            options.doubt(
                "limit",
                f"{keyword}={getattr(options, keyword)!r} gives {low[0]:g}, which looks like "
                "log10. Limits are in copies/mL even when the viral load is in log10: "
                f"{10 ** low[0]:.0f} in this case.",
            )
    if (limit >= upper_limit).any():
        raise DataError(
            f"limit={options.limit!r} must be under upper_limit={options.upper_limit!r} on every "
            "row. Both are in copies/mL."
        )


def check_own_limits(
    table: Table, column: str, own: np.ndarray, limit: np.ndarray, options: Options
) -> None:
    """A row censored at its own value, where that value cannot be a limit."""
    if (low := own & (limit < _SCALE)).any():
        options.doubt(
            "limit",
            f"{table.where(column, low)}: would be censored at under {_SCALE} copies/mL, which "
            "looks like a stand-in or the wrong scale. Give the assay's limit, in copies/mL.",
        )


def check_dose_rows(table: Table, column: str, counted: np.ndarray, options: Options) -> None:
    """NONMEM-style rows that hold no result, whose 0 would be read as undetected."""
    for name, codes in (("MDV", [1]), ("EVID", [1, 2, 3, 4])):
        marks = None if options.nonmem else table.find(name)
        if marks and (rows := counted & has_code(table.frame[marks], codes)).any():
            options.doubt(
                "flags",
                f"{table.where(column, rows)}: column {marks!r} says that these are not results. "
                "Pass nonmem=True to read the table by NONMEM's rules.",
            )


def check_flag_direction(
    table: Table, column: str, logs: np.ndarray, flagged: np.ndarray, side: str, options: Options
) -> None:
    """A flag that marks the measured rows. `logs` falls towards the censored side."""
    if not flagged.any():
        return
    known = ~np.isnan(logs)
    marked, others = logs[flagged & known], logs[~flagged & known]
    # Censored rows hold a few limits. Measurements hold many values, further from the limit.
    if len(np.unique(marked)) < 4:
        return
    inverted = np.median(marked) > np.median(others) if len(others) else np.median(marked) > 3
    if inverted:
        options.doubt(
            "flags",
            f"{table.where(column, flagged & known)}: {side}={getattr(options, side)!r} marks "
            "these as censored, but they look like the measured ones. Name the code that means "
            f'{side} the limit, as in {side}={{"column": 0}}.',
        )


def check_pile_at_limit(
    table: Table,
    column: str,
    logs: np.ndarray,
    measured: np.ndarray,
    on_limit: np.ndarray,
    side: str,
    flagged: np.ndarray,
    marked: bool,
    options: Options,
) -> None:
    """Unflagged values at the limit, more of them than chance would put there."""
    pile = measured & on_limit
    # A table that marks its censored rows has had its say, so it takes more to doubt it.
    says_which = marked or getattr(options, side) is not None
    fewest = max(3, flagged.sum() + 1) if says_which else 2
    if pile.sum() < fewest:
        return
    if _stands_out(pile.sum(), logs[measured & ~on_limit], np.median(logs[pile])):
        raise DataError(
            f"{table.where(column, pile)}: {pile.sum():,} values lie exactly at the limit with no "
            f"flag, so they may be measured or censored. Name a flag column with {side}=, or pass "
            'at_limit="censored" or at_limit="measured".'
        )


def check_hidden_limit(
    table: Table,
    column: str,
    logs: np.ndarray,
    measured: np.ndarray,
    limit: np.ndarray,
    options: Options,
) -> None:
    """A pile of equal values at the bottom, or at the limit of an older assay."""
    if not measured.any():
        return
    bottom = logs[measured].min()
    for value, slack in ((bottom, 0), (np.log10(50), 0.003), (np.log10(400), 0.003)):
        pile = measured & (logs >= value - slack) & (logs <= value + slack)
        if pile.sum() < 2:
            continue
        unknown = np.isnan(limit[pile]).all()
        if value > 3 and not unknown:
            continue
        fewest = 5
        if value == bottom and value <= 3 and unknown:
            fewest = 2 if np.abs(_USUAL_LIMITS - value).min() < 0.003 else 3
        count = pd.Series(logs[pile]).value_counts().iloc[0]
        if count >= fewest and _stands_out(count, logs[measured & ~pile], value):
            options.doubt(
                "pile",
                f"{table.where(column, pile)}: {pile.sum():,} values pile up at {10**value:,.0f} "
                "copies/mL, which looks like a detection limit or its stand-in. Give that assay's "
                "limit with limit= (a column, if it varies) or flag the rows with below=.",
            )


def _stands_out(count: int, others: np.ndarray, value: float) -> bool:
    """Whether `count` ties at `value` are far more than rounding gives its nearest neighbours."""
    near = others[(others > value - 0.65) & (others < value + 0.65)]
    distinct, counts = np.unique(near, return_counts=True)
    nearest = np.argsort(np.abs(distinct - value))[:6]
    ties = np.median(counts[nearest] - 1) if len(nearest) else 0
    return bool(count >= 2 + 2 * ties + 4 * np.sqrt(ties))


def check_cd4(
    table: Table,
    column: str,
    values: np.ndarray,
    subjects: np.ndarray,
    root: bool,
    options: Options,
) -> None:
    """CD4 that is negative, a percentage, or on the other side of a square root."""
    table.refuse(column, values < 0, "a CD4 count cannot be negative. List a code in missing=.")
    if (high := values > (_HIGHEST_CD4**0.5 if root else _HIGHEST_CD4)).any():
        remedy = "the square root of a count. Use cd4=" if root else "a count. Convert it"
        options.doubt(
            "cd4",
            f"{table.where(column, high)}: too high for {remedy} for cells/µL, or list a code "
            "for no result in missing=.",
        )
    known = ~np.isnan(values)
    seen = values[known]
    if root or not len(seen) or seen.max() > 100:
        return
    fractions = seen[seen != np.round(seen)]
    roots = len(fractions) and np.allclose(fractions**2, np.round(fractions**2), rtol=0, atol=2e-3)
    # A few very ill patients can all be low, but some count in a larger group always rises.
    many = len(seen) >= (10 if len(np.unique(subjects[known])) >= 4 else 20)
    named = re.search(r"%|pct|perc|sqrt", column, re.IGNORECASE)
    if named or roots or 0 < seen.max() < 1 or (many and seen.max() <= _LOW_CD4):
        options.doubt(
            "cd4",
            f"{table.where(column, known)}: the highest CD4 is {seen.max():g}, which looks like a "
            "percentage or a square root. Give counts in cells/µL; sqrt_cd4= takes the square "
            "roots of counts at visits.",
        )
