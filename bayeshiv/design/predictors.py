"""A row for each subject, with gaps, and the formula that turns a completed one into columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design import formulas
from bayeshiv.design.additive import INTERCEPT
from bayeshiv.design.coding import design_columns, level_numbers, levels_of
from bayeshiv.design.formulas import Term
from bayeshiv.errors import DataError
from bayeshiv.names import level_name

INDEX = "fsi"
SIDES = ["low", "high"]
_FEWEST_A_LEVEL = 3


@cache
def parse_outcome(formula: str) -> tuple[str, list[Term]]:
    """The outcome's column and the terms of a formula such as "failed ~ adherence + cd4"."""
    with formulas.syntax_tree(formula) as tree:
        if formulas.symbol_of(tree, "Binary") != "~":
            raise DataError('it needs an outcome, then ~, as in "failed ~ adherence + cd4"')
        outcome = formulas.value_of(tree.left)
        terms = formulas.distinct_terms(formulas.terms_of(tree.right))
        if outcome.reads != (outcome.text,):
            raise DataError("the outcome is a column of yes or no")
        if not terms or outcome.text in reads(terms):
            raise DataError("it needs predictors, and the outcome cannot be one")
        return outcome.text, terms


def reads(terms: Sequence[Term]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for value in term for name in value.reads))


def learn_levels(table: pd.DataFrame, terms: Sequence[Term] = ()) -> dict[str, list[Any] | None]:
    """Each column's levels, or nothing for a number. `C(x)` makes a number's values levels."""
    factors = {x.reads[0] for term in terms for x in term if x.text == f"C({x.reads[0]})"}
    found: dict[str, list[Any] | None] = {}
    for name, cells in table.items():
        if pd.api.types.is_numeric_dtype(cells) and name not in factors:
            found[name] = None
        else:
            labels = levels_of(name, cells)
            if len(labels) > max(cells.count() / _FEWEST_A_LEVEL, _FEWEST_A_LEVEL):
                raise DataError(
                    f"{name} has nearly a level for each subject, as an identifier has."
                )
            numeric = pd.api.types.is_numeric_dtype(cells)
            found[name] = (
                sorted(cells.dropna().astype(float).unique().tolist()) if numeric else labels
            )
    return found


def level_counts(levels: Mapping[str, list[Any] | None]) -> list[int]:
    return [len(known or ()) for known in levels.values()]


def as_numbers(table: pd.DataFrame, levels: Mapping[str, list[Any] | None]) -> np.ndarray:
    """A matrix with NaN for missing, and each factor as its level's number."""
    matrix = np.empty((len(table), len(levels)))
    for column, (name, known) in zip(matrix.T, levels.items(), strict=True):
        cells = table[name]
        if known is None:
            if not pd.api.types.is_numeric_dtype(cells) and cells.notna().any():
                raise DataError(f"{name} was a number at fitting, but holds text here.")
            column[:] = cells.to_numpy(float, na_value=np.nan)
            if np.isinf(column).any():
                raise DataError(f"{name} has infinite values. Correct them, or leave them empty.")
            continue
        cells = cells.astype(float) if cells.dtype.kind == "b" else cells
        column[:] = level_numbers(name, cells, [*map(level_name, known)])
    return matrix


def as_columns(
    matrix: np.ndarray, levels: Mapping[str, list[Any] | None], index: pd.Index
) -> dict[str, pd.Series]:
    """The inverse of `as_numbers`, for a matrix with no gap."""
    columns = {}
    for x, (name, known) in zip(matrix.T, levels.items(), strict=True):
        if known is not None:
            codes, text = x.astype(int), isinstance(known[0], str)
            x = pd.Categorical.from_codes(codes, known) if text else np.array(known)[codes]
        columns[name] = pd.Series(x, index)
    return columns


@dataclass(frozen=True)
class Recipe:
    """What was learned from a cohort: levels, the index's `weights`, `cutoffs` and the `coding`."""

    terms: Sequence[Term]
    levels: Mapping[str, list[Any] | None]
    weights: Mapping[str, float]
    cutoffs: Mapping[str, float]
    coding: dict[str, Any]

    @property
    def learned(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "terms"}

    @property
    def needed(self) -> list[str]:
        """The columns that the terms rest on. The index's other candidates only inform gaps."""
        used = {*reads(self.terms), *self.weights}
        return [name for name in self.levels if name in used]

    def variables(self, completed: np.ndarray, index: pd.Index) -> dict[str, pd.Series]:
        """With the index added, and those that have a cut-off as "low" or "high"."""
        columns = as_columns(completed, self.levels, index)
        if self.weights:
            columns[INDEX] = sum(weight * columns[name] for name, weight in self.weights.items())
        for name, cutoff in self.cutoffs.items():
            high = (columns[name] >= cutoff).to_numpy(int)
            columns[name] = pd.Series(pd.Categorical.from_codes(high, SIDES), index)
        return columns

    def columns(self, completed: np.ndarray, index: pd.Index) -> dict[str, np.ndarray]:
        named = design_columns(self.terms, self.variables(completed, index), self.coding, False)
        return {INTERCEPT: np.ones(len(completed)), **named}

    def matrices(self, completed: Sequence[np.ndarray], index: pd.Index) -> np.ndarray:
        """(imputation, subject, column)."""
        return np.array([np.column_stack([*self.columns(x, index).values()]) for x in completed])
