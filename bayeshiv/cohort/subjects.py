"""Who is in the cohort, and the values that belong to a subject and not to a visit."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd

from bayeshiv.cohort.codes import identifiers, yes_no
from bayeshiv.cohort.numerals import numbers
from bayeshiv.cohort.options import Options, flag_column
from bayeshiv.cohort.plausibility import check_cd4
from bayeshiv.cohort.table import Table, hint, listing
from bayeshiv.cohort.times import read_times, since_start
from bayeshiv.errors import DataError

_TOTALS = (
    r"(?:(?:grand |sub)?total[se]?|total général|sum|summe|gesamt|mean|average|median|итого|合计):?"
)


class Roster:
    """Every subject of every table, in order of first appearance.

    Attributes
    ----------
    names : pandas.Index
        The identifiers.
    codes : dict of str to ndarray
        For each table, every row's position in `names`.
    """

    def __init__(self, tables: dict[str, Table], options: Options) -> None:
        self.tables, self.options = tables, options
        ids = [identifiers(t, t.column(options.subject, "subject")) for t in tables.values()]
        merged, self.names = pd.factorize(pd.concat([text for _, text in ids], ignore_index=True))
        own = np.split(merged, np.cumsum([len(text) for _, text in ids])[:-1])
        self.codes = {k: at[codes] for k, at, (codes, _) in zip(tables, own, ids, strict=True)}
        self._identifiers = {k: self.names.array.take(codes) for k, codes in self.codes.items()}
        self._check_spelling()
        self._check_tables_join()

    def identifiers(self, table: str) -> pd.api.extensions.ExtensionArray:
        """The identifier of each row of a table."""
        return self._identifiers[table].copy()

    def present(self, table: str) -> np.ndarray:
        """Which subjects have a row in a table."""
        return np.bincount(self.codes[table], minlength=len(self.names)) > 0

    def gather(
        self, name: str, keyword: str, read: Callable[[Table, str], np.ndarray]
    ) -> np.ndarray:
        """A subject-level column from whichever tables hold it, one value a subject."""
        found = {key: column for key, table in self.tables.items() if (column := table.find(name))}
        if not found:
            columns = [column for table in self.tables.values() for column in table.frame]
            raise DataError(f"No table has the column {keyword}={name!r}. {hint(name, columns)}")
        if name in found.values():
            found = {key: column for key, column in found.items() if column == name}
        if "subjects" in found:
            # Survival time and visit time are often both called "time", and so with CD4.
            own = [self.options.time or "time", self.options.cd4_column or "time"]
            for key in found.keys() - {"subjects"}:
                if found[key] in map(self.tables[key].find, own):
                    del found[key]
        pieces = {key: read(self.tables[key], column) for key, column in found.items()}
        if keyword in ("start", "window") and "rebound" in pieces and "visits" in pieces:
            # These apply to the visits table, so its value is the one that counts.
            unused = self.present("visits")[self.codes["rebound"]]
            pieces["rebound"] = pd.Series(pieces["rebound"]).mask(unused).to_numpy()
        pieces = {key: piece for key, piece in pieces.items() if not pd.isna(piece).all()}
        if not pieces:
            return np.full(len(self.names), np.nan)
        if len({piece.dtype.kind for piece in pieces.values()}) > 1:
            raise DataError(
                f"Column {name!r} holds dates in one table and numbers in another. Keep it in one."
            )
        values, varies = per_subject(
            pd.Series(np.concatenate(list(pieces.values()))),
            np.concatenate([self.codes[key] for key in pieces]),
            len(self.names),
        )
        self.refuse(
            varies,
            f"column {name!r} ({keyword}=) of the {' and '.join(pieces)} table varies within the "
            "subject. Give each subject one value.",
        )
        return values.to_numpy()

    def refuse(self, subjects: np.ndarray, problem: str) -> None:
        """Raise if any subject of the mask is set."""
        if subjects.any():
            raise DataError(f"{name_subjects(self.names[subjects])}: {problem}")

    def _check_spelling(self) -> None:
        lower = self.names.str.lower()
        if len(totals := self.names[lower.str.fullmatch(_TOTALS)]):
            self.options.doubt(
                "identifiers",
                f"{name_subjects(totals)}: looks like a spreadsheet's summary row. Remove it.",
            )
        if len(lower.array.unique()) < len(lower):
            alike = self.names[lower.duplicated(keep=False)]
            pairs = alike[alike.str.lower().argsort(kind="stable")]
            self.options.doubt(
                "identifiers",
                f"{name_subjects(pairs)}: identifiers that differ only in case would count as "
                "different subjects. Spell each one way.",
            )

    def _check_tables_join(self) -> None:
        for one, other in combinations(self.tables, 2):
            in_one, in_other = self.present(one), self.present(other)
            left, right = self.names[in_one & ~in_other], self.names[in_other & ~in_one]
            loose_left, loose_right = _loosely(left), _loosely(right)
            if (near := loose_left.isin(loose_right)).any():
                twin = right[loose_right == loose_left[near][0]][0]
                self.options.doubt(
                    "identifiers",
                    f"{name_subjects(left[near])}: in the {one} table, but written differently "
                    f"in the {other} table ({twin!r}). Identifiers are text, so write them alike, "
                    "and read them as text to keep leading zeros.",
                )
            if not (in_one & in_other).any():
                self.options.doubt(
                    "identifiers",
                    f"The {one} table ({listing(left, quote=True, most=3)}) and the {other} table "
                    f"({listing(right, quote=True, most=3)}) have no subject in common. Use the "
                    "same identifiers in both.",
                )


def _loosely(names: pd.Index) -> pd.Index:
    """Identifiers without what a spreadsheet or a typist changes."""
    plain = names.str.lower().str.replace(r"[.,]0+$", "", regex=True)
    plain = plain.str.replace(r"(^|[^0-9])0+([0-9])", r"\1\2", regex=True)
    return plain.str.replace(r"[-_ ]", "", regex=True)


def name_subjects(names: pd.Index) -> str:
    return f"Subject{'s' if len(names) > 1 else ''} {listing(names, quote=True)}"


def per_subject(cells: pd.Series, codes: np.ndarray, size: int) -> tuple[pd.Series, np.ndarray]:
    """Each subject's first value, and which subjects also have another.

    Blanks are passed over, since a baseline value is often written on the first row only.
    """
    cells, filled = cells.reset_index(drop=True), cells.notna().to_numpy()
    rows, known = np.flatnonzero(filled), cells
    if len(rows) < len(cells):
        codes, known = codes[rows], cells[filled]
    first = np.full(size, len(cells))
    np.minimum.at(first, codes, rows)
    values = cells.reindex(first).reset_index(drop=True)
    keys = (known.astype(str) if cells.dtype == object else known).array
    if len(codes) and (codes[1:] >= codes[:-1]).all():
        # Rows that are together by subject need only be compared with their neighbours.
        differs = np.asarray(keys[1:] != keys[:-1], bool) & (codes[1:] == codes[:-1])
        codes = codes[1:]
    else:
        differs = np.asarray(keys != keys.take(np.searchsorted(rows, first)[codes]), bool)
    return values, np.bincount(codes[differs], minlength=size) > 0


def subject_roles(roster: Roster) -> dict[str, np.ndarray]:
    """The subject-level roles that were given, with times counted from the start."""
    options = roster.options
    roles: dict[str, np.ndarray] = {}

    def times(table: Table, column: str) -> np.ndarray:
        return read_times(table, column, options)

    def counts(table: Table, column: str) -> np.ndarray:
        values = numbers(table, column, options.decimal, "count")
        # A baseline repeated on every visit is still one piece of evidence.
        codes = roster.codes[table.name]
        repeated = pd.DataFrame({"subject": codes, "value": values}).duplicated().to_numpy()
        check_cd4(table, column, np.where(repeated, np.nan, values), codes, False, options)
        return values

    if options.start:
        roles["start"] = roster.gather(options.start, "start", times)
    for role in ("interruption", "event_time", "last_seen"):
        if name := getattr(options, role):
            values = roster.gather(name, role, times)
            roles[role] = since_start(values, roles.get("start"), name, options)
            roster.refuse(
                roles[role] < 0,
                f"column {name!r} ({role}=) is before time 0. Correct it, leave it empty, or list "
                "a code for no value in missing=.",
            )
    if event := options.event:
        roles["event"] = roster.gather(
            flag_column(event), "event", lambda table, _: yes_no(table, event, "event", options)
        )
    if options.baseline_cd4:
        roles["baseline_cd4"] = roster.gather(options.baseline_cd4, "baseline_cd4", counts)
    if "last_seen" in roles:
        roster.refuse(
            roles["last_seen"] > roles["event_time"],
            f"last seen alive ({options.last_seen!r}) after the end of follow-up "
            f"({options.event_time!r}). Correct one of the two.",
        )
    return roles
