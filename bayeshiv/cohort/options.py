"""The keywords of a cohort, and the checks that need no data."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bayeshiv.errors import DataError
from bayeshiv.units import days_in

Flag = str | Mapping[str, Any]
Bound = float | str | None

VIRAL_ROLES = ("log10_viral_load", "below", "above", "limit", "upper_limit")
VISIT_ROLES = ("subject", "time", *VIRAL_ROLES, "cd4")
SUBJECT_ROLES = ("start", "interruption", "event", "event_time", "last_seen", "baseline_cd4")

CHECKS = ("cd4", "covariates", "flags", "identifiers", "limit", "pile", "time", "viral_load")
_TABLES = ("visits", "subjects", "rebound")
_CHOICES = {
    "at_limit": (None, "censored", "measured"),
    "date_order": (None, "dmy", "mdy", "ymd"),
    "decimal": (None, ".", ","),
    "repeats": ("drop", "keep", "first", "error"),
}
_COLUMNS = (
    *("subject", "time", "start", "viral_load", "log10_viral_load", "cd4", "sqrt_cd4"),
    *("baseline_cd4", "interruption", "event_time", "last_seen"),
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Every keyword of `Cohort` that says how to read the tables."""

    subject: str | None
    time: str | None
    time_unit: str | None
    start: str | None
    window: tuple[Bound, Bound] | None
    viral_load: str | None
    log10_viral_load: str | None
    limit: Bound
    upper_limit: Bound
    below: Flag | None
    above: Flag | None
    cd4: str | None
    sqrt_cd4: str | None
    baseline_cd4: str | None
    interruption: str | None
    event: Flag | None
    event_time: str | None
    last_seen: str | None
    missing: Any
    undetected: Any
    at_limit: str | None
    repeats: str
    decimal: str | None
    date_order: str | None
    encoding: Any
    sheet: Any
    use_codes: Any
    nonmem: Any
    confirm: Any

    def __post_init__(self) -> None:
        self._check_kinds()
        self._check_window()
        self._check_file_keywords()
        if self.time_unit is not None:
            days_in(str(self.time_unit))
        for one, other in (("viral_load", "log10_viral_load"), ("cd4", "sqrt_cd4")):
            if getattr(self, one) and getattr(self, other):
                raise DataError(f"Give {one}= or {other}=, not both.")
        for name in ("below", "above"):
            if getattr(self, name) and not self.viral_column:
                raise DataError(f"{name}= needs viral_load= or log10_viral_load=.")
        if self.last_seen and not self.event_time:
            raise DataError("last_seen= needs event_time=, the other end of the interval.")

    @property
    def viral_column(self) -> str | None:
        return self.viral_load or self.log10_viral_load

    @property
    def cd4_column(self) -> str | None:
        return self.cd4 or self.sqrt_cd4

    def doubt(self, check: str, message: str) -> None:
        """Refuse data that is probably a mistake, unless the user has vouched for it."""
        if check not in as_list(self.confirm):
            raise DataError(f'{message} If the data is right as it is, pass confirm=["{check}"].')

    def check_tables(self, visits: bool, subjects: bool, rebound: bool) -> None:
        """Refuse keywords that would do nothing with the tables that were given."""
        if not (visits or subjects or rebound):
            raise DataError("A cohort needs a table: visits, subjects or rebound.")
        if rebound and self.interruption:
            raise DataError(
                "Give interruption= (one visit table for both phases) or rebound= (a second "
                "table, timed from the interruption), not both."
            )
        if (visits or rebound) and self.time_unit is None:
            raise DataError('Give time_unit: "day", "week", "month" or "year".')
        if self.window is not None and not visits:
            raise DataError("window= applies only to the visits table, and there is none.")
        if self.start and rebound and not visits and not self.event_time:
            raise DataError(
                "start= does not apply to the rebound table, which is timed from the "
                "interruption, and there is no visits table."
            )
        if visits or rebound:
            return
        for name in ("time", "viral_load", "log10_viral_load", "cd4", "sqrt_cd4"):
            if getattr(self, name):
                raise DataError(
                    f"{name}= names a column of visits, but there is only a subjects table. "
                    "Its columns are covariates as they are; a CD4 count can be baseline_cd4=."
                )

    def _check_kinds(self) -> None:
        for name in _COLUMNS:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, str) and value):
                given = "empty text" if isinstance(value, str) else type(value).__name__
                raise DataError(f"{name}= takes a column's name, not {given}.")
        for name in ("below", "above", "event"):
            value = getattr(self, name)
            coded = isinstance(value, Mapping) and len(value) == 1
            if not (value is None or coded or (isinstance(value, str) and value)):
                raise DataError(
                    f'{name}= takes a yes/no column, or a column and its code: {{"status": 1}}.'
                )
        for name in ("limit", "upper_limit"):
            value = getattr(self, name)
            if not _is_bound(value) or (isinstance(value, Real) and not 0 < float(value) < np.inf):
                raise DataError(
                    f"{name}= takes a positive number of copies/mL or a column, not {value!r}."
                )
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                allowed = ", ".join(repr(choice) for choice in choices if choice)
                raise DataError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        for check in as_list(self.confirm):
            if check not in CHECKS:
                raise DataError(f"confirm= takes any of {', '.join(CHECKS)}, not {check!r}.")

    def _check_file_keywords(self) -> None:
        for keyword in ("encoding", "sheet"):
            given = getattr(self, keyword)
            by_table = given if isinstance(given, Mapping) else {"visits": given}
            for table, value in by_table.items():
                if table not in _TABLES or not isinstance(value, str | None):
                    raise DataError(
                        f"{keyword}= takes a name, or one for each of {', '.join(_TABLES)}, as in "
                        f'{{"visits": name}}, not {given!r}.'
                    )
                if keyword == "encoding" and value is not None:
                    try:
                        codecs.lookup(value)
                    except LookupError:
                        raise DataError(
                            f'encoding={value!r} is not known. Use a name such as "cp1252".'
                        ) from None
        if not all(isinstance(name, str) for name in as_list(self.use_codes)):
            raise DataError(f"use_codes= takes columns' names, not {self.use_codes!r}.")
        if not isinstance(self.nonmem, bool | Mapping):
            raise DataError('nonmem= takes True, or the observations to read: {"DVID": 1}.')

    def _check_window(self) -> None:
        if self.window is None:
            return
        ends = as_list(self.window)
        if len(ends) != 2 or not all(_is_bound(end) for end in ends):
            raise DataError(
                "window= takes (first, last), each a number, a column or None, "
                f"not {self.window!r}."
            )
        if all(isinstance(end, Real) for end in ends) and ends[0] > ends[1]:
            raise DataError(f"window={self.window!r} ends before it starts.")


def as_list(value: Any) -> list[Any]:
    """One value or several, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def flag_column(flag: Flag) -> str:
    """The column of a flag given with or without its code."""
    return flag if isinstance(flag, str) else str(next(iter(flag)))


def _is_bound(value: Any) -> bool:
    if isinstance(value, Real):
        return not isinstance(value, bool) and not np.isnan(float(value))
    return value is None or isinstance(value, str)
