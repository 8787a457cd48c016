"""From a DataFrame or a file to a `Table`."""

import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort.formats.layout import check_names_differ, sparse_rows
from bayeshiv.cohort.formats.request import Request, check_bytes, check_shape
from bayeshiv.cohort.options import as_list
from bayeshiv.cohort.table import Table
from bayeshiv.errors import DataError

type Source = pd.DataFrame | str | os.PathLike[str]

# Each names a module of `formats`, imported only when needed. Any other file is taken for text.
_FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm"], "excel"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".sas7bdat", ".xpt", ".dta", ".sav", ".zsav"], "statistical"),
    **dict.fromkeys([".rda", ".rdata", ".rds"], "r"),
}
_NOT_READ = (".xls", ".xlsb", ".ods", ".numbers", ".feather", ".json", ".pkl", ".pickle", ".zip")


def read_table(
    source: Source,
    name: str,
    subject: str,
    decimal: str | None,
    *,
    time: str | None = None,
    encoding: str | Mapping[str, str] | None = None,
    sheet: str | Mapping[str, str] | None = None,
    use_codes: Any = None,
    nonmem: Any = False,
) -> Table:
    """Read one table. A file's header is the row that names the `subject` column."""
    if isinstance(source, pd.DataFrame):
        names = [str(column) for column in source.columns]
        check_names_differ(names, name)
        frame = source.reset_index(drop=True).set_axis(names, axis=1)
        table = Table(name, frame, source.index)
    elif isinstance(source, str | os.PathLike):
        encoding, sheet = (x.get(name) if isinstance(x, Mapping) else x for x in (encoding, sheet))
        time = None if name == "subjects" else time
        path, coded = Path(source).expanduser(), as_list(use_codes)
        table = _read_file(
            Request(path, name, subject, decimal, time, encoding, sheet, coded, bool(nonmem))
        )
    else:
        raise DataError(f"{name} must be a DataFrame or a path, not {type(source).__name__}.")
    if not len(table):
        raise DataError(f"The {name} table has no rows.")
    check_shape(f"The {name} table", *table.frame.shape)
    return table


def read_by_keywords(source: Source, name: str, keywords: Mapping[str, Any]) -> Table:
    """Read one table as a cohort with these keywords does."""
    given = {key: keywords.get(key) for key in ("time", "encoding", "sheet", "use_codes")}
    nonmem = keywords.get("nonmem")
    subject = keywords.get("subject") or ("ID" if nonmem else "subject")
    given["nonmem"] = nonmem and name != "subjects"
    return read_table(source, name, subject, keywords.get("decimal"), **given)


def empty_rows(frame: pd.DataFrame) -> np.ndarray:
    """Which rows have nothing in any column."""
    empty = np.zeros(len(frame), bool)
    empty[sparse_rows(frame, 0)[0]] = True
    return empty


def _read_file(request: Request) -> Table:
    path = request.path
    if (suffix := path.suffix.lower()) in _NOT_READ:
        raise DataError(
            f"{path.name} is in a format that is not read. Save its table as .xlsx or CSV, or "
            "read it with pandas and pass the DataFrame."
        )
    try:
        with path.open("rb") as file:
            check_bytes(path.name, os.fstat(file.fileno()).st_size)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    kind = _FORMATS.get(suffix, "delimited")
    return getattr(import_module(f"bayeshiv.cohort.formats.{kind}"), f"read_{kind}")(request)
