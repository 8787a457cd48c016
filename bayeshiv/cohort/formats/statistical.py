"""SAS, Stata and SPSS files."""

import re
from collections.abc import Callable
from typing import Any

import pyreadstat

from bayeshiv.cohort.formats import request as limits
from bayeshiv.cohort.formats.request import Request, check_bytes, check_shape
from bayeshiv.cohort.formats.stored import Column, stored_table
from bayeshiv.cohort.table import Table

_READERS: dict[str, tuple[str, Callable[..., Any]]] = {
    ".sas7bdat": ("a SAS data set", pyreadstat.read_sas7bdat),
    ".xpt": ("a SAS transport file", pyreadstat.read_xport),
    ".dta": ("a Stata file", pyreadstat.read_dta),
    ".sav": ("an SPSS file", pyreadstat.read_sav),
    ".zsav": ("an SPSS file", pyreadstat.read_sav),
}
# pyreadstat knows only some widths and spellings of these formats, and leaves the rest as numbers.
_DATES = (
    r"%-?t?d.*|(?:[AEJS]?DATE|(?:DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(?:E|B|IS)8601DA|MONYY|NLDATE"
    r"|EURDFD[DE]|(?:WEEK|WORD)DAT[EX])[0-9.]*"
)
_DATETIMES = r"%-?t[cC].*|(?:DATETIME|DATEAMPM|YMDHMS|NLDATM|(?:E|B|IS)8601D[TN])[0-9.]*"


def read_statistical(request: Request) -> Table:
    """The table in a file, with its dates, value labels and declared missing codes."""
    suffix, name = request.path.suffix.lower(), request.path.name
    kind, read = _READERS[suffix]
    remedy = 'Export it again, or if its text is the trouble, name its encoding: encoding="cp1252".'
    with request.opening(kind, remedy):
        _, about = read(request.path, metadataonly=True, encoding=request.encoding)
        rows = about.number_rows or 0  # a transport file does not say
        check_shape(name, rows, about.number_columns)
        check_bytes(name, rows * sum(about.variable_storage_width.values()), " once unpacked")
        formats = [form for form in about.original_variable_types.values() if form]
        frame, about = read(
            request.path,
            encoding=request.encoding,
            row_limit=0 if rows else limits.MOST_ROWS + 1,
            dates_as_pandas_datetime=True,
            extra_date_formats=[form for form in formats if re.fullmatch(_DATES, form)],
            extra_datetime_formats=[form for form in formats if re.fullmatch(_DATETIMES, form)],
            **({} if suffix == ".xpt" else {"user_missing": True}),
        )
        # A transport file is made of 80-byte records, and nothing else shows that it is whole.
        if len(frame) < rows or (suffix == ".xpt" and request.path.stat().st_size % 80):
            raise EOFError("it stops among its rows")
    columns = []
    for column, cells in frame.items():
        if about.readstat_variable_types[column] == "float" and cells.dtype.kind == "f":
            cells = cells.astype("float32")
        labels = about.variable_value_labels.get(column, {})
        columns.append(Column(cells.infer_objects(), labels, _missing_test(about, column)))
    return stored_table(list(frame), columns, request)


def _missing_test(about: Any, column: str) -> Callable[[Any], bool] | None:
    """SPSS declares ranges of codes. Stata and SAS have letters, such as .a, among numbers."""
    if ranges := about.missing_ranges.get(column):
        return lambda code: any(span["lo"] <= code <= span["hi"] for span in ranges)
    if letters := about.missing_user_values.get(column):
        return lambda code: code in letters
    return None
