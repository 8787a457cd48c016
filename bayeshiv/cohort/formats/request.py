"""What a reader is asked for, and the limits that every reader keeps."""

import bz2
import gzip
import io
import lzma
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayeshiv.cohort.table import fold, listing
from bayeshiv.errors import DataError

MOST_ROWS = 10_000_000
MOST_CELLS = 200_000_000
MOST_BYTES = 1_000_000_000

_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ\x00": lzma}
_SMALLER = "Export only the columns and subjects that the analysis needs."


@dataclass(frozen=True)
class Request:
    """A file, the name of the table in it, and the keywords that say how to read it."""

    path: Path
    name: str
    subject: str
    decimal: str | None = None
    time: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    use_codes: Sequence[str] = ()
    nonmem: bool = False

    def choose(self, columns: Mapping[str, Sequence[str]], kind: str) -> str:
        """The sheet or data frame that was named, or else the only one that could be meant."""
        names = list(columns)
        if not names:
            raise DataError(f"{self.path.name} holds no {kind}.")
        if self.sheet is not None:
            for name in sorted(names, key=lambda name: name != self.sheet):
                if fold(name) == fold(self.sheet):
                    return name
            raise DataError(
                f"{self.path.name} has no {kind} {self.sheet!r}, only "
                f"{listing(names, quote=True, most=20)}. Name one with sheet=."
            )
        for needed in filter(None, (self.subject, self.time)):
            names = [name for name in names if fold(needed) in map(fold, columns[name])] or names
        if len(names) > 1:
            raise DataError(
                f"In {self.path.name}, the {self.name} table, with the column {self.subject!r}, "
                f"could be any {kind} of {listing(names, quote=True, most=20)}. Name one, as in "
                f'sheet={{"{self.name}": "{names[0]}"}}.'
            )
        return names[0]

    @contextmanager
    def opening(self, kind: str, remedy: str = "Export it again.") -> Iterator[None]:
        """Turn a library's failure into a `DataError`. A damaged file can raise any class."""
        try:
            yield
        except (DataError, MemoryError, ImportError):
            raise
        except Exception as error:
            raise DataError(
                f"{self.path.name} cannot be read as {kind}: it is damaged, or in another format "
                f"than its name says ({str(error)[:120] or type(error).__name__}). {remedy}"
            ) from error

    def contents(self) -> bytes:
        """The file's bytes, unpacked if it is compressed."""
        with self.opening("a compressed file"):
            data = self.path.read_bytes()
            for magic, library in _PACKED.items():
                if data.startswith(magic):
                    with library.open(io.BytesIO(data)) as stream:
                        # Seeking unpacks without keeping anything, so a huge file costs no memory.
                        check_bytes(self.path.name, stream.seek(MOST_BYTES + 1), " once unpacked")
                        stream.seek(0)
                        return stream.read()
        return data


def check_bytes(what: str, size: int, when: str = "") -> None:
    """Refuse a file that is too large."""
    if size > MOST_BYTES:
        raise DataError(f"{what} is over the limit of {MOST_BYTES:,} bytes{when}. {_SMALLER}")


def check_shape(what: str, rows: int, columns: int = 1) -> None:
    """Refuse a table that is too large."""
    if rows > MOST_ROWS:
        raise DataError(f"{what} is over the limit of {MOST_ROWS:,} rows. {_SMALLER}")
    if rows * columns > MOST_CELLS:
        raise DataError(f"{what} is over the limit of {MOST_CELLS:,} cells. {_SMALLER}")
