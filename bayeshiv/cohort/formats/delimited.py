"""Text files: cells between commas, semicolons, tabs, bars or spaces."""

import codecs
import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayeshiv.cohort.formats.layout import TITLE_ROWS, column_names, header_score, without_margins
from bayeshiv.cohort.formats.request import Request, check_shape
from bayeshiv.cohort.numerals import decimal_marks
from bayeshiv.cohort.table import BLANKS, Table, fold, listing
from bayeshiv.errors import DataError

_SEPARATORS = (",", ";", "\t", "|", " ")
_HEAD_BYTES = 2_000_000
_TAIL_BYTES = 10_000
_SAMPLE_ROWS = 1000
_END = "\0"  # no file that gets this far holds one


@dataclass(frozen=True)
class _Header:
    separator: str
    cells: list[str]
    line: int  # its last line, counted from 1
    end: int  # the byte at which the rows start


def read_delimited(request: Request) -> Table:
    """The table in a text file. Its header is the row that names the subject column."""
    data = _as_utf8(request.contents(), request)
    header = _find_header(data, request)
    names = column_names(header.cells, request.name)
    if request.nonmem:
        marks = rb"[#@]" if header.separator == ";" else rb"[#@;]"
        body = re.sub(rb"(?m)^ *(?:%b|C[ \t]).*$" % marks, b"", data[header.end :])
        data = data[: header.end] + body
    cells, lines = _split(data, header, request)
    unfinished = data[data.rfind(b"\n") + 1 :].decode()
    del data
    columns = {name: cells.pop(0) for name in names}
    frame = _typed(columns, header.separator, request)
    # Arrow would keep the memory of the text that became numbers, where NumPy cannot use it.
    pa.default_memory_pool().release_unused()
    table = Table(request.name, frame, frame.index, lines, header.separator, request.subject)
    last, table = lines[-1], without_margins(table)
    short = unfinished.strip() and len(next(_reader([unfinished], header.separator))) < len(names)
    if short and table.lines is not None and last in table.lines[-1:]:
        raise DataError(
            f"{request.path.name} stops in the middle of line {last}. Export it again, or "
            "complete or remove that line."
        )
    return table


def _as_utf8(data: bytes, request: Request) -> bytes:
    """The text as UTF-8. A byte-order mark states the encoding; nothing else is guessed."""
    encoding = request.encoding or "utf-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif data.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    name = request.path.name
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"%PDF")):
        raise DataError(f"{name} is not a text file. Give it its own extension, such as .xlsx.")
    if encoding != "utf-8" or not data.isascii():
        try:
            data = data.decode(encoding).encode()
        except (UnicodeError, LookupError) as error:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise DataError(
                f"{name} is not {encoding.removesuffix('-sig').upper()} text (line {line}). Save "
                'it again as "CSV UTF-8", or name the encoding that it was saved in: '
                'encoding="cp1252" for Windows in Western Europe, Africa and the Americas, or '
                '"cp1250" (Central Europe), "cp1251" (Cyrillic), "cp874" (Thai), "gbk" (Chinese), '
                '"cp932" (Japanese), "mac_roman" and so on.'
            ) from None
    if (at := data.find(b"\0")) >= 0:
        line = data.count(b"\n", 0, at) + 1
        raise DataError(
            f"{name} has a NUL character on line {line}, so it is damaged or not plain text. "
            'Export it again as "CSV UTF-8", or if it is UTF-16, pass encoding="utf-16-le".'
        )
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data


def _find_header(data: bytes, request: Request) -> _Header:
    raw = list(islice(io.BytesIO(data[:_HEAD_BYTES]), TITLE_ROWS))
    lines = [line.decode(errors="ignore") for line in raw]
    # NONMEM's header is often a comment too.
    bare = [re.sub(r"^ *[#@] *", "", line) for line in lines] if request.nonmem else lines
    stated = re.fullmatch(r'"?sep=([ -~\t])"?[,;\t]*\n', lines[0], re.I) if lines else None
    best, found = (False, False, False, 0), None
    for above in range(bool(stated), len(lines)):
        if best[0] and fold(request.subject) not in fold(lines[above]):
            continue
        for separator in stated[1] if stated else _SEPARATORS:
            reader = _reader(bare[above:], separator)
            with suppress(csv.Error):
                cells = next(reader)
                last = above + reader.line_num
                named, size = header_score(cells, request.subject)
                # Spaces part the words of any title, so they count only where nothing else does,
                # and best where the next row is as long.
                parted = separator != " " and (named or size > 1)
                even = separator != " " or len(next(filter(any, reader), cells)) == len(cells)
                score = (named, parted, named and even, size)
                if size and score > best:
                    best, found = score, _Header(separator, cells, last, sum(map(len, raw[:last])))
    if found is None:
        raise DataError(f"{request.path.name} is empty.")
    return found


def _reader(lines: list[str], separator: str) -> Any:
    spaced = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(
        spaced if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )


def _split(
    data: bytes, header: _Header, request: Request
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """The columns as text, and each row's line in the file."""
    name, width = request.path.name, len(header.cells)
    count = _count(memoryview(data)[header.end :], "\n")
    check_shape(name, count, width)
    # Arrow splits regular rows far faster than Python. A footer is kept from spoiling that.
    end = max(data.rfind(b"\n", header.end, -_TAIL_BYTES) + 1, header.end)
    count -= data.count(b"\n", end)
    columns = _regular_columns(data, header, end, count)
    if columns is None:
        end, count, columns = header.end, 0, [pa.chunked_array([], pa.string())] * width
    rest, lines = _evened(data[end:].decode(), header, header.line + count, name)
    if not count + len(lines):
        raise DataError(f"The {request.name} table has no rows.")
    if len(lines):
        with request.opening("a text table"):
            pairs = zip(columns, _columns(memoryview(rest), ",", width, True), strict=True)
        columns = [pa.chunked_array(first.chunks + last.chunks) for first, last in pairs]
    return columns, np.append(np.arange(count) + header.line + 1, lines).astype(np.int32)


def _regular_columns(
    data: bytes, header: _Header, end: int, count: int
) -> list[pa.ChunkedArray] | None:
    """The columns up to the byte `end`, if each of its `count` lines is one whole row."""
    body, separator, quoted = memoryview(data)[header.end : end], header.separator, b'"' in data
    loose = [b"  ", b"\t"] if separator == " " else [f'{separator} "'.encode()] if quoted else []
    if not any(mark in data for mark in loose) and not (quoted and _count(body, '"') % 2):
        with suppress(pa.ArrowInvalid):
            columns = _columns(body, separator, len(header.cells), quoted)
            return columns if len(columns[0]) == count else None
    return None


def _count(body: memoryview, character: str) -> int:
    codes, step = np.frombuffer(body, np.uint8), 2**18
    pieces = (codes[at : at + step] for at in range(0, len(codes), step))
    return sum(int(np.count_nonzero(piece == ord(character))) for piece in pieces)


def _columns(body: memoryview, separator: str, width: int, quoted: bool) -> list[pa.ChunkedArray]:
    names = [str(i) for i in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(body)),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[*BLANKS, "NA", "NaN"],
            strings_can_be_null=True,
        ),
    ).columns


def _evened(body: str, header: _Header, above: int, name: str) -> tuple[bytes, np.ndarray]:
    """Rows of any length as plain CSV of the header's width, and the line of each.

    Rows whose cells have slipped sideways, as an unquoted 1,200 makes them, are refused.
    """
    width, separator = len(header.cells), header.separator
    text = [*io.StringIO(body), _END]
    reader, out = _reader(text, separator), io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    rows, done = [], 0
    try:
        for row in reader:
            if reader.line_num > done + 1:
                # A stray quotation mark would swallow every row up to the next one.
                next(csv.reader(text[done : reader.line_num], reader.dialect, strict=True))
            if any(row) and row != [_END]:
                rows.append((above + done + 1, len(row), any(row[width:])))
                writer.writerow(row[:width] + [""] * (width - len(row)))
            done = reader.line_num
    except csv.Error:
        raise DataError(
            f"{name} has a quotation mark on line {above + done + 1} that is never closed. "
            "Remove it, or close it."
        ) from None
    if not rows:
        return b"", np.empty(0, int)
    lines, lengths, spilled = np.array(rows).T
    # Some programs end every row with a separator, which moves nothing.
    usual = lengths[lengths >= width].min() if (lengths >= width).any() else width
    if (long := (spilled > 0) | (lengths > usual)).any():
        raise DataError(
            f"{name} has more cells than the {width} of its header on line {listing(lines[long])}. "
            f"Put quotation marks around any value that contains {separator!r}, and remove any "
            "line that is not data."
        )
    if separator == " " and (short := (lengths > 1) & (lengths < width)).any():
        raise DataError(
            f"{name} has fewer cells than the {width} of its header on line "
            f"{listing(lines[short])}. Between spaces, write a missing value as . or NA."
        )
    return out.getvalue().encode(), lines


def _typed(columns: dict[str, pa.ChunkedArray], separator: str, request: Request) -> pd.DataFrame:
    """Columns as numbers where no locale could read them otherwise, and the rest as text."""
    others = [name for name in columns if fold(name) != fold(request.subject)]
    samples = (columns[name][:_SAMPLE_ROWS] for name in others)
    points = request.decimal == "." or (
        request.decimal is None
        and separator in ", "
        and not any(
            "," in decimal_marks(sample.drop_null().to_pandas())
            for sample in samples
            if pc.any(pc.match_substring(sample, ",")).as_py()
        )
    )
    for name in others:
        for kind in (pa.int64(), pa.float64()) if points else (pa.int64(),):
            with suppress(pa.ArrowInvalid):
                columns[name][:_SAMPLE_ROWS].cast(kind)  # failing on every row is slow
                values = columns[name].cast(kind)
                if kind == pa.int64() or not pc.any(pc.is_inf(values)).as_py():
                    columns[name] = values
                break
    return pd.DataFrame({name: columns.pop(name).to_pandas() for name in [*columns]}, copy=False)
