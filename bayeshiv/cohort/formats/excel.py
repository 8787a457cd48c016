"""Excel workbooks, read as the sheet shows them."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import openpyxl
import pandas as pd

from bayeshiv.cohort.formats.layout import TITLE_ROWS, column_names, header_score, without_margins
from bayeshiv.cohort.formats.request import Request, check_bytes, check_shape
from bayeshiv.cohort.table import Table, fold, listing
from bayeshiv.errors import DataError

_KIND = "an Excel workbook"
_REMEDY = "Open it in Excel and save it as .xlsx, with no password."


def read_excel(request: Request) -> Table:
    """The table on one sheet. Its header is the row that names the subject column."""
    with request.opening(_KIND, _REMEDY), warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it would lose on saving.
        warnings.simplefilter("ignore", UserWarning)
        with zipfile.ZipFile(request.path) as archive:
            size = sum(part.file_size for part in archive.infolist())
            check_bytes(request.path.name, size, " once unpacked")
            stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
            sheets = (name for name in archive.namelist() if "worksheets/" in name)
            formulas = any(re.search(rb"[<:]f[ >]", archive.read(name)) for name in sheets)
        with closing(openpyxl.load_workbook(request.path, read_only=True, data_only=True)) as book:
            shown = [s for s in book.worksheets if s.sheet_state == "visible" or request.sheet]
            headers = {sheet.title: _find_header(sheet, request.subject) for sheet in shown}
            filled = {title: cells for title, (cells, _) in headers.items() if cells}
            title = request.choose(filled, "sheet")
            header, line = headers[title]
            rows, lines, doubtful = _read_rows(book[title], header, line, bool(stale), request)
        if formulas and doubtful:
            _check_calculated(request, title, doubtful)
    if not rows:
        raise DataError(f"The {request.name} table has no rows.")
    width = max(map(len, [header, *rows]))
    for row in rows:
        row += [None] * (width - len(row))
    names = column_names(header + [""] * (width - len(header)), request.name)
    frame = pd.DataFrame(rows, columns=names, dtype=object).infer_objects()
    return without_margins(
        Table(request.name, frame, frame.index, np.array(lines), subject=request.subject)
    )


def _rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state a size that leaves rows out
    return enumerate(sheet.iter_rows(), 1)


def _find_header(sheet: Any, subject: str) -> tuple[list[str], int]:
    rows = [
        (["" if cell.value is None else str(cell.value) for cell in row], line)
        for line, row in islice(_rows(sheet), TITLE_ROWS)
    ]
    rows = [(cells, line) for cells, line in rows if any(cells)]
    return max(rows, key=lambda row: header_score(row[0], subject), default=([], 0))


def _read_rows(
    sheet: Any, header: list[str], above: int, stale: bool, request: Request
) -> tuple[list[list[Any]], list[int], set[tuple[int, int]]]:
    """The rows under the header, their numbers, and the cells that may be uncalculated formulas."""
    subjects = [i for i, name in enumerate(header) if fold(name) == fold(request.subject)]
    rows: list[list[Any]] = []
    lines, doubtful, width = [], set(), 0
    for line, row in islice(_rows(sheet), above, None):
        width = max(width, len(row))
        check_shape(request.path.name, line - above)
        check_shape(request.path.name, len(rows), width)
        values = [cell.value for cell in row]
        for at, (cell, value) in enumerate(zip(row, values, strict=True)):
            # Programs that cannot calculate store nothing, or 0 and a request to recalculate.
            unset = value is None and hasattr(cell, "row") and cell.data_type == "n"
            if unset or (stale and value == 0):
                doubtful.add((line, at))
            if at in subjects:
                values[at] = _identifier(cell, request)
            elif type(value) in (int, float) and (sign := _sign(cell.number_format)):
                values[at] = f"{sign}{value}"
        if any(value is not None for value in values):
            rows.append(values)
            lines.append(line)
    return rows, lines, doubtful


def _check_calculated(request: Request, title: str, doubtful: set[tuple[int, int]]) -> None:
    """openpyxl gives either formulas or their results, so this takes a second pass."""
    with closing(openpyxl.load_workbook(request.path, read_only=True)) as book:
        formulas = [
            cell.coordinate
            for line, row in islice(_rows(book[title]), max(doubtful)[0])
            for at, cell in enumerate(row)
            if cell.data_type == "f" and (line, at) in doubtful
        ]
    if formulas:
        raise DataError(
            f"Sheet {title!r} of {request.path.name} has formulas that were never calculated, in "
            f"{listing(formulas)}. Open it in Excel and save it."
        )


@cache
def _literal(number_format: str) -> str:
    """The format of positive numbers, without its marks for quoting, colour and padding."""
    return re.sub(r'\[[^\]]*\]|[_*].|["\\]', "", number_format.split(";")[0]).strip()


@cache
def _sign(number_format: str) -> str:
    """The < or > that a format such as "<"0 puts before its number."""
    found = re.match(r"([<>≤≥])=? *(?:[0#]|General)", _literal(number_format))
    return found[1] if found else ""


def _identifier(cell: Any, request: Request) -> str | None:
    """An identifier as it is shown: 7 with the format 000 is 007."""
    value = cell.value
    if isinstance(value, datetime):
        raise DataError(
            f"Cell {cell.coordinate} of {request.path.name} should hold an identifier, but Excel "
            "has made it a date. Format the column as text and enter it again."
        )
    if type(value) not in (int, float):
        return None if value is None else str(value)
    if abs(value) >= 1e15:
        return f"{value:E}"  # Excel keeps 15 digits, so this is refused as rounded
    form = _literal(cell.number_format)
    if value != int(value) or value < 0 or "0" not in form or re.search(r"[#?%]|0[.,E]", form):
        return str(value)
    pieces = form.split("0")
    digits = f"{int(value):0{len(pieces) - 1}}"
    spare = len(digits) - len(pieces) + 2
    places = [digits[:spare], *digits[spare:], ""]
    return "".join(piece + digit for piece, digit in zip(pieces, places, strict=True))
