"""Numbers and tables as a reader sees them, on a page or in a spreadsheet."""

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.files import replacing
from bayeshiv.results.wording import number, with_interval

_HEADINGS = {
    "se": "SE",
    "ess": "ESS",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "r_hat": "R-hat",
    "mcse": "MC error",
    "reference_mcse": "reference MC error",
    "reference_estimate": "reference",
    "difference": "difference (SEs)",
    "shift": "shift (SDs)",
    "naive_se": "model-based SE",
    "bootstrap_se": "bootstrap SE",
    "auc": "AUC",
    "auc_se": "AUC SE",
    "aic": "AIC",
    "bic": "BIC",
    "log_likelihood": "log-likelihood",
    "infinite": "infinite draws",
}
_FORMATS = {
    "r_hat": "{:.3f}",
    "difference": "{:+.2f}",
    "shift": "{:+.2f}",
    "width_ratio": "{:.2f}",
    "z": "{:.2f}",
    "quantile": "{:g}",
    "per": "{:g}",
    **dict.fromkeys(["ess", "ess_bulk", "ess_tail", "events"], "{:,.0f}"),
    **dict.fromkeys(["log_likelihood", "aic", "bic"], "{:,.1f}"),
}
# A table with more columns would run off the page, so it is turned if it has few rows.
_MOST_COLUMNS, _MOST_TURNED = 14, 6
# A spreadsheet takes a cell that starts like this for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Shown:
    """A table as text. `numeric` says which columns to align on the right."""

    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]


def shown(table: pd.DataFrame) -> Shown:
    """Any table, with its index if that says anything, and each interval in one column."""
    if not isinstance(table.index, pd.RangeIndex):
        labels = [name or " " * k for k, name in enumerate(table.index.names, 1)]
        table = table.reset_index(names=labels)
    table = table.rename(columns=str)
    if "supported" in table and table["supported"].all():
        table = table.drop(columns="supported")
    numeric = {name: _is_numeric(values) for name, values in table.items()}
    cells = {name: [_cell(name, value) for value in values] for name, values in table.items()}
    headings = {name: _HEADINGS.get(name, name.replace("_", " ")) for name in cells}
    for prefix in [name.removesuffix("lower") for name in cells if name.endswith("lower")]:
        estimate, lower, upper = parts = [prefix + part for part in ("estimate", "lower", "upper")]
        if all(numeric.get(part) for part in parts):
            pairs = [with_interval(*row) for row in table[parts].to_numpy(float)]
            cells[estimate], cells[lower] = [x for x, _ in pairs], [x for _, x in pairs]
            headings[lower] = "95% interval"
            del cells[upper]
    if len(cells) > _MOST_COLUMNS and len(table) <= _MOST_TURNED:
        first, *others = ([headings[name], *column] for name, column in cells.items())
        return Shown(first, [False, *[True] * len(table)], others)
    return Shown(
        [headings[name] for name in cells],
        [numeric[name] for name in cells],
        [list(row) for row in zip(*cells.values(), strict=True)],
    )


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def _cell(column: str, value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if not isinstance(value, Real):
        return "–" if value is None or value is pd.NA else str(value)
    real = float(value)
    if math.isfinite(real):
        if column == "p":
            return "<0.001" if real < 0.001 else f"{real:.3f}"
        if column == "infinite":
            return "<0.1%" if 0 < real < 0.001 else f"{real:.1%}" if real else "none"
        if column.endswith("mcse") and real < 1e-14:  # An exact method's rounding error.
            return "0"
        if column in _FORMATS:
            return _FORMATS[column].format(real).replace("-", "−")
    return number(real, 2 if column.endswith("mcse") else 3)


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table's columns, with a quote before any text that a spreadsheet would run."""

    def inert(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{value}" if risky else value

    safe = table.apply(lambda cells: cells if _is_numeric(cells) else cells.map(inert))
    with replacing(path) as scratch:
        safe.rename(columns=inert).to_csv(scratch, index=False)
