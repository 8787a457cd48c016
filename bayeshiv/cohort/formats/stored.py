"""Columns that come with their own types, and perhaps labels for their values."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort.formats.layout import column_names
from bayeshiv.cohort.formats.request import Request
from bayeshiv.cohort.laboratory import is_censored
from bayeshiv.cohort.table import Table, distinct_text, fold
from bayeshiv.names import level_name


@dataclass(frozen=True)
class Column:
    """A column's cells, the labels of its codes, and the test for a code declared missing."""

    cells: pd.Series
    labels: Mapping[Any, str] = field(default_factory=dict)
    is_missing: Callable[[Any], bool] | None = None


def stored_table(names: list[str], columns: list[Column], request: Request) -> Table:
    """The table, with labels in place of codes, as the program that wrote it shows it."""
    frame, codes = {}, {}
    for name, column in zip(column_names(names, request.name), columns, strict=True):
        wanted = fold(name) not in map(fold, request.use_codes)
        frame[name], used = _labelled(_plain(column.cells), column, wanted)
        if used:
            codes[name] = used
    table = pd.DataFrame(frame, copy=False)
    return Table(request.name, table, table.index, subject=request.subject, codes=codes)


def _plain(cells: pd.Series) -> pd.Series:
    """Cells as a text file would give them."""
    if cells.dtype == np.float32:
        # The shortest decimal, so that 0.1 is not 0.10000000149 and outside a window.
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        return pd.Series(distinct.to_numpy().astype(str).astype(float)[codes])
    if isinstance(cells.dtype, pd.StringDtype):
        codes, text = distinct_text(cells)
        return pd.Series(text.mask(text == "").array.take(codes))
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = cells.cat.categories
        return cells.cat.remove_categories(levels[levels.astype(str).str.strip() == ""])
    return cells


def _labelled(cells: pd.Series, column: Column, wanted: bool) -> tuple[pd.Series, dict[str, Any]]:
    """The cells with labels and missing codes applied, and the code of each label used."""
    if not (column.labels or column.is_missing) or cells.dtype.kind in "mM":
        return cells, {}
    positions, distinct = pd.factorize(cells)
    labels = {code: text.strip() for code, text in column.labels.items() if wanted and text.strip()}
    missing = [code for code in distinct if column.is_missing and column.is_missing(code)]
    # A result under the limit is often declared missing. Dropping it would bias every model.
    missing = [code for code in missing if not is_censored(labels.get(code, ""))]
    present = [code for code in distinct if code not in missing]
    shared = Counter(labels[code] for code in present if code in labels)
    shown = {
        code: text if shared[text] == 1 or is_censored(text) else f"{text} ({level_name(code)})"
        for code, text in labels.items()
        if code in present
    }
    values = [np.nan if code in missing else shown.get(code, code) for code in distinct]
    cells = pd.Series(np.array([*values, np.nan], object)[positions]).infer_objects()
    if shown and len(shown) == len(present):
        order = sorted(shown, key=lambda code: (isinstance(code, str), code))
        cells = cells.astype(pd.CategoricalDtype(list(dict.fromkeys(map(shown.get, order)))))
    return cells, {text: code for code, text in shown.items()}
