"""An input table, which can find its columns and point at its own rows in a message."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.errors import DataError
from bayeshiv.names import level_name

BLANKS: tuple[str, ...] = ("", ".", "na", "n/a", "nan", "null", "<na>", "#n/a")
# Excel's #N/A in other languages.
BLANKS += ("#nv", "#n/d", "#n/b", "#i/t", "#saknas!", "#н/д")


@dataclass(frozen=True)
class Table:
    """The user's rows, numbered from 0, with their own labels kept aside.

    Labels can repeat, so all work is by position and they are put back at the end.
    """

    name: str
    frame: pd.DataFrame
    labels: pd.Index
    # The rest describes a file: each row's line, its separator, the column that marked its header,
    # the code behind each value label, and lines for the cohort's summary.
    lines: np.ndarray | None = None
    separator: str = ","
    subject: str | None = None
    codes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    notes: tuple[tuple[str, str], ...] = ()

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, keep: np.ndarray) -> "Table":
        """The rows where `keep` is true."""
        if keep.all():
            return self
        return replace(
            self,
            frame=self.frame[keep].reset_index(drop=True),
            labels=self.labels[keep],
            lines=None if self.lines is None else self.lines[keep],
        )

    def find(self, name: str) -> str | None:
        """The column that `name` means, if there is one."""
        return match_name(name, self.frame.columns)

    def column(self, name: str | None, keyword: str) -> str:
        """The column that a keyword names; without a name, the one named exactly as the keyword."""
        columns = self.frame.columns
        found = self.find(name) if name else keyword if keyword in columns else None
        if found is None:
            wanted = name or keyword
            raise DataError(
                f"The {self.name} table has no column {wanted!r}; name the right one with "
                f"{keyword}=. {hint(wanted, columns)}"
            )
        return found

    def spellings(self, column: str, wanted: list[Any]) -> list[Any]:
        """Codes, together with the value labels that stand for them in a column."""
        names = [level_name(code) for code in wanted]
        labels = self.codes.get(column, {})
        return [*wanted, *(label for label, code in labels.items() if level_name(code) in names)]

    def where(self, column: str, rows: np.ndarray) -> str:
        """Name a column and the rows of a mask, with what they hold."""
        at = np.flatnonzero(rows)
        values = self.frame[column].iloc[at].dropna().astype(str).unique()
        holds = f" ({listing(values, quote=True)})" if len(values) else ""
        return f"Column {column!r} of the {self.name} table, {self.rows(rows)}{holds}"

    def rows(self, rows: np.ndarray) -> str:
        """Name the rows of a mask by their labels, and by their lines in a file."""
        at = np.flatnonzero(rows)
        s = "s" if len(at) > 1 else ""
        text = f"row{s} {listing(self.labels[at])}"
        if self.lines is not None:
            text += f" [line{s} {listing(self.lines[at])} of the file]"
        return text

    def refuse(self, column: str, rows: np.ndarray, problem: str) -> None:
        """Raise if any row of the mask is set. `problem` ends with the remedy."""
        if rows.any():
            if column in self.codes:
                problem += f' To read codes in place of value labels, pass use_codes=["{column}"].'
            raise DataError(f"{self.where(column, rows)}: {problem}")


def fold(name: str) -> str:
    """A name without its case, extra spaces, or the way in which its characters are composed."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def match_name(name: str, names: Iterable[str]) -> str | None:
    """An exact match, or else the only match that ignores case and spaces."""
    names = list(dict.fromkeys(names))
    if name in names:
        return name
    matches = [other for other in names if fold(other) == fold(name)]
    if len(matches) > 1:
        raise DataError(
            f"{name!r} could be any of the columns {listing(matches, quote=True)}. "
            "Spell it exactly."
        )
    return matches[0] if matches else None


def hint(name: str, names: Iterable[str]) -> str:
    """A sentence with the nearest name, or with the names there are."""
    folded = {fold(other): other for other in names}
    nearest = get_close_matches(fold(name), folded, n=1)
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"The columns are {listing(list(folded.values()), quote=True, most=20)}."


def listing(items: Sequence[Any] | Any, *, quote: bool = False, most: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = [str(item)[:60] for item in items[:most]]
    text = ", ".join(repr(item) if quote else item for item in shown)
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def distinct_text(cells: pd.Series, *, numeric: bool = False) -> tuple[np.ndarray, pd.Series]:
    """Each row's position among the distinct cells, and those cells as trimmed text.

    Parsing each distinct cell once is what keeps a million rows fast. The last entry stands for
    missing cells, whose position is -1; it and every other blank are the empty string.

    With `numeric`, a float among text is written with no decimal mark, which could be misread.
    """
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:  # lists and other cells that cannot be hashed
        codes, distinct = pd.factorize(cells.astype(str))
    if numeric and cells.dtype == object:
        distinct = [_without_mark(cell) if isinstance(cell, float) else cell for cell in distinct]
        distinct = np.array(distinct, object)
    text = pd.concat([pd.Series(distinct).astype(str), pd.Series([""])], ignore_index=True)
    if (foreign := ~text.str.isascii()).any():
        plain = text[foreign].str.normalize("NFC").str.replace("[\u200b\ufeff]", "", regex=True)
        text[foreign] = plain.str.replace("[\u00a0\u202f]", " ", regex=True)
    text = text.str.strip()
    return codes, text.mask(text.str.lower().isin(BLANKS), "")


def _without_mark(value: float) -> str:
    """1.234 as 1234e-3."""
    if not np.isfinite(value):
        return str(value)
    sign, digits, exponent = Decimal(str(value)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def is_number(cells: pd.Series) -> bool:
    """Whether a column holds numbers already. True and false are not numbers."""
    return cells.dtype.kind in "iuf"
