"""A formula's terms as columns of numbers. What is learned from the data is plain JSON."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort.subjects import name_subjects
from bayeshiv.design.formulas import MOST_COLUMNS, Columns, Term, Value
from bayeshiv.errors import DataError
from bayeshiv.names import level_name

MOST_LEVELS = 100
_DATE = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[-/. ]?[A-Za-z]{3,9}[-/. ]?\d{2,4}$"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}"
)


def evaluate(value: Value, columns: Columns) -> pd.Series:
    try:
        with np.errstate(all="ignore"):
            result = value.compute(columns)
    except (TypeError, ValueError):
        raise DataError(f"{value.text} needs numbers, but a column in it holds text.") from None
    if pd.api.types.is_numeric_dtype(result) and not np.isfinite(result.astype(float)).all():
        bad = result.index[~np.isfinite(result.astype(float))]
        raise DataError(f"{value.text} is not finite for subjects {', '.join(bad.unique()[:5])}.")
    return result


def levels_of(name: str, x: pd.Series) -> list[str]:
    """A factor's levels as text, in its own order."""
    present = x.astype("category").cat.remove_unused_categories()
    levels = [level_name(level) for level in present.cat.categories]
    # As levels, dates would give no trend, and would be printed in reports.
    if any(_DATE.match(level) for level in levels):
        raise DataError(f"{name} holds dates. Turn it into a number, such as the year.")
    if len(levels) > MOST_LEVELS:
        raise DataError(
            f"{name} is read as a factor, with {len(levels)} levels; the limit is "
            f"{MOST_LEVELS}. If it is a number, remove the text from its cells."
        )
    return levels


def level_numbers(name: str, x: pd.Series, levels: Sequence[str]) -> np.ndarray:
    """Each cell's place among the fitted levels, or NaN if blank. `x` is indexed by subject."""
    codes, seen = pd.factorize(x)
    labels = [level_name(level) for level in seen.tolist()]
    for code, label in enumerate(labels):
        if label not in levels:
            rows = x.index[codes == code]
            raise DataError(
                f"{name_subjects(rows.unique())} ({len(rows):,} row{'s' * (len(rows) > 1)}): "
                f"{name} has the level {label!r}, which the fit never saw. It knows "
                f"{', '.join(levels)}. Recode it as one of those, leave those rows out, or refit "
                "with subjects who have it."
            )
    return np.array([*map(levels.index, labels), np.nan])[codes]


def _learn(value: Value, x: pd.Series, centred: bool) -> dict[str, Any]:
    if pd.api.types.is_numeric_dtype(x) and not value.categorical:
        return {"centre": float(x.mean()) if centred and not x.isin([0, 1]).all() else 0.0}
    levels = levels_of(value.text, x)
    if value.reference not in (None, *levels):
        raise DataError(f"{value.text} has no level {value.reference!r}, only {', '.join(levels)}.")
    return {"levels": sorted(levels, key=lambda level: level != value.reference)}


def _coded(value: Value, x: pd.Series, code: Mapping[str, Any]) -> dict[str, np.ndarray]:
    if "centre" in code:
        if not pd.api.types.is_numeric_dtype(x):
            raise DataError(f"{value.text} was a number at fitting, but holds text here.")
        return {value.text: x.to_numpy(float) - code["centre"]}
    if value.reference not in (None, code["levels"][0]):
        raise DataError(f"{value.text} must have the same reference level in every formula.")
    numbers = level_numbers(value.text, x, code["levels"])
    if np.isnan(numbers).any():
        raise DataError(
            f"{name_subjects(x.index[np.isnan(numbers)].unique())}: {value.text} is missing. "
            "Fill it in, or leave those rows out."
        )
    levels = enumerate(code["levels"][1:], 1)
    return {f"{value.text}[{level}]": (numbers == k) * 1.0 for k, level in levels}


def design_columns(
    terms: Iterable[Term], columns: Columns, coding: dict[str, Any], centred: bool = True
) -> dict[str, np.ndarray]:
    """The terms' columns by name. `coding` gains the levels or centre of each new expression.

    Factors are compared with their first level. If `centred`, numbers other than 0 and 1 are
    centred at their mean, so that the intercept and its prior describe a subject who could exist.
    """
    matrix = {}
    for term in terms:
        parts = []
        for value in term:
            x = evaluate(value, columns)
            if value.text not in coding:
                if x.nunique() < 2:
                    raise DataError(f"{value.text} is the same for every subject. Leave it out.")
                coding[value.text] = _learn(value, x, centred)
            parts.append(_coded(value, x, coding[value.text]).items())
        for combination in product(*parts):
            names, values = zip(*combination, strict=True)
            matrix[storable(":".join(names))] = np.prod(values, axis=0)
            if len(matrix) > MOST_COLUMNS:
                raise DataError(f"A formula gives over {MOST_COLUMNS} coefficients. Simplify it.")
    return matrix


def storable(name: str) -> str:
    """Neither PyMC nor netCDF allows a slash in a variable's name."""
    return name.replace("/", "÷")
