"""The cohort that every model takes."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeshiv.cohort import mistyped, summary
from bayeshiv.cohort.assembly import assemble
from bayeshiv.cohort.covariates import stack
from bayeshiv.cohort.nonmem import default_columns
from bayeshiv.cohort.options import VISIT_ROLES, Bound, Flag, Options, as_list
from bayeshiv.cohort.reading import Source
from bayeshiv.cohort.replacement import replace_outcomes, replace_values
from bayeshiv.cohort.subjects import name_subjects, per_subject
from bayeshiv.cohort.table import hint, is_number, listing, match_name
from bayeshiv.errors import DataError

# For each keyword: the role that holds its checked values, and the way back to its own scale.
_MEASUREMENTS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "log10_viral_load": ("log10_viral_load", lambda x: x),
    "viral_load": ("log10_viral_load", lambda x: 10**x),
    "cd4": ("cd4", lambda x: x),
    "sqrt_cd4": ("cd4", np.sqrt),
}


class Cohort:
    """Visits and subjects, checked and put in the form that the models use.

    Parameters
    ----------
    visits, subjects : DataFrame or path, optional
        A row per visit, and a row per subject. A subject-level column may sit in either. Paths
        name CSV, TSV, xlsx, Parquet, SAS, Stata, SPSS or R files.
    subject, time : str, optional
        Columns; by default those named exactly "subject" and "time".
    time_unit : {"day", "week", "month", "year"}
        The unit of the times and of all results. Required with visits.
    start : str, optional
        Column with the ART start, as a date or a number. Times are counted from it.
    window : (first, last), optional
        Keep only the visits in this range, ends included. An end is a time since the start, a
        column on the scale of `time`, or None.
    viral_load, log10_viral_load : str, optional
        Column in copies/mL, or in log10 copies/mL. Cells may be text such as "<50" or "TND".
    limit, upper_limit : float or str, optional
        Copies/mL, as a number or a column. A value beyond a limit is censored at it.
    below, above : str or dict, optional
        A yes/no column, or a column and its code, as in ``{"RNAcens": 1}``. A row flagged below
        is censored at the larger of its own value and `limit`.
    cd4, sqrt_cd4, baseline_cd4 : str, optional
        Column in cells/µL, or its square root; and a subject's baseline in cells/µL.
    interruption : str, optional
        Column with the time at which ART stopped; empty if it never did.
    rebound : DataFrame or path, optional
        Instead of `interruption`, a second visit table, timed from the interruption.
    event, event_time, last_seen : str, optional
        Whether the subject died (a flag, like `below`), when follow-up ended, and the last time
        known alive.
    missing : list or dict, optional
        Codes that mean "no value", for all columns or by column.
    undetected : list, optional
        Further codes that mean "below the limit" in the viral-load column.
    at_limit : {"censored", "measured"}, optional
        How to read unflagged values that lie exactly at a limit.
    repeats : {"drop", "keep", "first", "error"}
        Rows with the same subject and time. "drop" leaves out exact copies and keeps the rest.
    decimal : {".", ","}, optional
        The decimal mark, where the table does not settle it.
    date_order : {"dmy", "mdy", "ymd"}, optional
        The order in dates such as 01/02/2024, where the table does not settle it.
    encoding : str or dict, optional
        The encoding of a file that is not UTF-8 and does not state its own, such as "cp1252".
    sheet : str or dict, optional
        The sheet of a workbook, or the data frame of an R workspace, if several could be meant.
        Like `encoding`, it may be given by table: ``{"visits": "Labs", "subjects": "Patients"}``.
    use_codes : list of str, optional
        Columns of a Stata or SPSS file to read as their codes, and not as their value labels.
    nonmem : bool or dict
        Read the visits by NONMEM's rules; see `from_nonmem`.
    confirm : list of str, optional
        Plausibility checks to overrule. An error that can be overruled names its check.
    simulated : bool
        Whether the data is simulated, which printing and reports then say.

    Attributes
    ----------
    visits : DataFrame
        The visits kept, in input order and with the input's labels: the role columns, then the
        table's own. A censored row's `log10_viral_load` is the log10 of its bound.
    rebound : DataFrame or None
        The second visit table, in the same form.
    subjects : DataFrame
        A row per subject, with every column that is constant within subjects.
    left_out : DataFrame
        The `table`, `row`, `subject` and `reason` of each row that was not kept.
    roles : tuple of str
        The role columns that this cohort has. Any other column is only a covariate.

    Raises
    ------
    DataError
        If the input is ambiguous or implausible, with the column, the rows and the remedy.

    Examples
    --------
    >>> table = pd.DataFrame({"id": [1, 1, 1], "day": [0, 7, 56], "rna": ["98,000", "1200", "<50"]})
    >>> cohort = Cohort(table, subject="id", time="day", time_unit="day", viral_load="rna")
    >>> cohort.visits[["subject", "time", "log10_viral_load", "below"]].round(2)
      subject  time  log10_viral_load  below
    0       1   0.0              4.99  False
    1       1   7.0              3.08  False
    2       1  56.0              1.70   True
    """

    def __init__(
        self,
        visits: Source | None = None,
        subjects: Source | None = None,
        *,
        subject: str | None = None,
        time: str | None = None,
        time_unit: str | None = None,
        start: str | None = None,
        window: tuple[Bound, Bound] | None = None,
        viral_load: str | None = None,
        log10_viral_load: str | None = None,
        limit: Bound = None,
        upper_limit: Bound = None,
        below: Flag | None = None,
        above: Flag | None = None,
        cd4: str | None = None,
        sqrt_cd4: str | None = None,
        baseline_cd4: str | None = None,
        interruption: str | None = None,
        rebound: Source | None = None,
        event: Flag | None = None,
        event_time: str | None = None,
        last_seen: str | None = None,
        missing: Iterable[Any] | Mapping[str, Any] | None = None,
        undetected: Iterable[Any] | None = None,
        at_limit: str | None = None,
        repeats: str = "drop",
        decimal: str | None = None,
        date_order: str | None = None,
        encoding: str | Mapping[str, str] | None = None,
        sheet: str | Mapping[str, str] | None = None,
        use_codes: Iterable[str] = (),
        nonmem: bool | Mapping[str, Any] = False,
        confirm: Iterable[str] = (),
        simulated: bool = False,
    ) -> None:
        given = locals()
        if nonmem:
            given = given | default_columns(given)
        options = Options(**{name: given[name] for name in Options.__dataclass_fields__})
        options.check_tables(visits is not None, subjects is not None, rebound is not None)
        sources = {"visits": visits, "rebound": rebound, "subjects": subjects}
        tables, settings = assemble({k: v for k, v in sources.items() if v is not None}, options)
        self._adopt(tables, settings | {"simulated": bool(simulated)})

    @classmethod
    def from_nonmem(cls, visits: Source, *, time_unit: str, **keywords: Any) -> Self:
        """A cohort from a table laid out for NONMEM, Monolix or nlmixr2.

        `ID`, `TIME` and `DV` are the subject, the time and the log10 viral load; pass
        ``viral_load="DV"`` for copies/mL. `CENS` is 1 below the limit and -1 above it, and `DV`
        then holds the limit. `MDV` marks a missing result. Doses and comments are left out. If
        `DV` holds several kinds of observation, choose one with ``nonmem={"DVID": 1}``. Any other
        keyword is that of `Cohort`.

        Examples
        --------
        >>> records = {"ID": 1, "TIME": [0, 0, 28], "DV": [0, 4.9, 1.699]}
        >>> records |= {"EVID": [1, 0, 0], "CENS": [0, 0, 1]}
        >>> Cohort.from_nonmem(pd.DataFrame(records), time_unit="day").visits["below"].tolist()
        [False, True]
        """
        keywords.setdefault("nonmem", True)
        return cls(visits, time_unit=time_unit, **keywords)

    def _adopt(self, tables: Mapping[str, pd.DataFrame], settings: Mapping[str, Any]) -> None:
        self.visits: pd.DataFrame = tables["visits"]
        self.rebound: pd.DataFrame | None = tables.get("rebound")
        self.subjects: pd.DataFrame = tables["subjects"]
        self.left_out: pd.DataFrame = tables["left_out"]
        self.time_unit: str = settings["time_unit"]
        self.simulated: bool = settings["simulated"]
        self.roles: tuple[str, ...] = tuple(settings["roles"])
        self._settings = copy.deepcopy(dict(settings))

    def to_parts(self) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
        """The tables by name, and settings that JSON can hold, for `from_parts`."""
        names = ("visits", "rebound", "subjects", "left_out")
        tables = {name: getattr(self, name) for name in names}
        parts = {name: t.copy(deep=False) for name, t in tables.items() if t is not None}
        return parts, copy.deepcopy(self._settings)

    @classmethod
    def from_parts(cls, tables: Mapping[str, pd.DataFrame], settings: Mapping[str, Any]) -> Self:
        """The cohort that `to_parts` took apart. Nothing is checked again."""
        cohort = cls.__new__(cls)
        cohort._adopt({name: table.copy(deep=False) for name, table in tables.items()}, settings)
        return cohort

    def timeline(self) -> pd.DataFrame:
        """The role columns of `visits` and then of `rebound`, with each row's phase.

        `phase` is "treatment" or "rebound", and `phase_time` is the time since the start or since
        the interruption. A visit exactly at the interruption belongs to the rebound. Visits
        before the start, and those before time 0 of a rebound table, have negative times.
        """
        roles = [role for role in VISIT_ROLES if role in self.roles or role == "time"]
        tables = self._visit_tables() or [self.visits]
        pieces = [table.reindex(columns=roles) for table in tables]
        timeline = pd.concat(pieces)
        time = timeline["time"].to_numpy()
        after = np.arange(len(timeline)) >= len(self.visits)
        if "interruption" in self.roles:
            stop = self.subjects["interruption"].to_numpy()[self._positions(timeline)]
            after = time >= stop
            time = np.where(after, time - stop, time)
        phase = pd.array(["treatment", "rebound"], dtype="str").take(after.astype(int))
        return timeline.assign(phase=phase, phase_time=time)

    def covariate(self, name: str) -> pd.Series:
        """A subject-level column, by its original or its role's name, aligned with `subjects`.

        Missing values stay missing. A column that varies within a subject is a `DataError`.
        """
        column = self._usable(name)
        if column in self.subjects:
            return self.subjects[column]
        tables = [table for table in self._visit_tables() if column in table]
        values, varies = per_subject(
            stack([table[column] for table in tables]),
            np.concatenate([self._positions(table) for table in tables]),
            len(self.subjects),
        )
        if varies.any():
            raise DataError(
                f"{name_subjects(pd.Index(self.subjects['subject'][varies]))}: column {name!r} "
                "varies within the subject, but one value for each is needed. Put the value to "
                "use, such as the baseline, in a column of its own."
            )
        return values.set_axis(self.subjects.index)

    def keyword_of(self, name: str) -> str | None:
        """The keyword, such as "time" or "sqrt_cd4", whose column a name means."""
        marked = [key for key, (role, _) in _MEASUREMENTS.items() if role in self.roles]
        marked += ["subject", "time"]
        sources = {o: key for key in marked for o in self._settings["origins"].get(key, [])}
        if name not in marked:
            return sources.get(match_name(name, [*sources, *self._columns()]) or "")
        given = self._settings["given_as"].get(name, name)
        if given != name and given in marked:
            raise DataError(
                f"{name!r} is ambiguous: it is a role's name, and the column that was given as "
                f"{given}=. Write {given} for that column."
            )
        return name

    def names_of(self, role: str) -> list[str]:
        """A role's own name, and those of the columns that were given for it."""
        return [role, *self._settings["origins"].get(role, [])]

    def measurement(self, keyword: str | None) -> pd.Series | None:
        """The checked viral loads or CD4 counts along `timeline`, on the scale of a keyword."""
        role, rescale = _MEASUREMENTS.get(keyword or "", ("", None))
        return rescale(self.timeline()[role]) if rescale and role in self.roles else None

    def visit_column(self, name: str, *, numeric: bool = False, spread: bool = True) -> pd.Series:
        """Any column, with a value for each row of `timeline`; with `numeric`, as floats.

        If no subject has two values in it, each one's is `spread` over their blank visits. In a
        small table that can happen to a measurement, so turn it off for what may change.
        """
        if (checked := self.measurement(self.keyword_of(name))) is not None:
            return checked
        tables, column = self._visit_tables() or [self.visits], self._usable(name)
        if column in self.subjects and (spread or not any(column in table for table in tables)):
            cells = self.subjects[column].iloc[np.concatenate([*map(self._positions, tables)])]
        else:
            cells = stack([table.reindex(columns=[column])[column] for table in tables])
        if not numeric:
            return cells
        rows = tables[0].index.append([table.index for table in tables[1:]])
        decimal = self._settings.get("decimal")
        return mistyped.as_numbers(cells.set_axis(rows), column, decimal).set_axis(cells.index)

    def keep_columns(self, names: Iterable[str]) -> Self:
        """This cohort with only its role columns and the named covariates.

        The start may be a calendar date, so it too is kept only if named.
        """
        named = {self._resolve(name) for name in as_list(names)}
        tables, settings = self.to_parts()
        settings["roles"] = [role for role in self.roles if role != "start" or role in named]
        keep = {"time", *settings["roles"], *named}
        for name in tables.keys() - {"left_out"}:
            tables[name] = tables[name][[column for column in tables[name] if column in keep]]
        return self.from_parts(tables, settings)

    def with_values(self, timeline_like: pd.DataFrame) -> Self:
        """A simulated cohort with this one's design and new measurements.

        Parameters
        ----------
        timeline_like : DataFrame
            Rows in the order of `timeline`, with `log10_viral_load`, `below` and `above`, or
            `cd4`, or all four. They are not checked for plausibility. The columns that the old
            values were read from are removed.
        """
        return self.from_parts(*replace_values(*self.to_parts(), timeline_like))

    def with_outcomes(self, outcomes: pd.DataFrame) -> Self:
        """A simulated cohort with new deaths, and without the visits that follow them.

        `outcomes` has `event`, `event_time` and perhaps `last_seen`, in the order of `subjects`.
        """
        return self.from_parts(*replace_outcomes(*self.to_parts(), outcomes))

    def with_column(self, name: str, values: np.ndarray) -> Self:
        """A simulated cohort in which a column with no role has new values, along `timeline`."""
        tables, settings = self.to_parts()
        column = match_name(name, self._columns()) or name
        if column in (*self.roles, "time"):
            raise DataError(f"{name!r} cannot be simulated: it is part of the design.")
        tables["subjects"] = tables["subjects"].drop(columns=column, errors="ignore")
        for table, own in zip(
            ("visits", "rebound"), np.split(values, [len(self.visits)]), strict=True
        ):
            if table in tables:
                tables[table] = tables[table].assign(**{column: own})
        return self.from_parts(tables, settings | {"simulated": True})

    def describe(self) -> pd.DataFrame:
        """What printing shows, as the columns `item` and `value`, with no identifier or date."""
        return summary.describe(self, self._settings["notes"])

    def __repr__(self) -> str:
        rows = {
            summary.left_out_label(table, reason): f" (rows {listing(group['row'].array)})"
            for (table, reason), group in self.left_out.groupby(["table", "reason"])
        }
        lines = self.describe().to_numpy()
        width = max(len(item) for item, _ in lines)
        body = (f"  {item:<{width}}  {value}{rows.get(item, '')}" for item, value in lines)
        return "\n".join(["Cohort", *body])

    def _repr_html_(self) -> str:
        return self.describe().to_html(index=False, header=False, escape=True)

    def _visit_tables(self) -> list[pd.DataFrame]:
        return [table for table in (self.visits, self.rebound) if table is not None and len(table)]

    def _positions(self, table: pd.DataFrame) -> np.ndarray:
        return pd.Index(self.subjects["subject"]).get_indexer(table["subject"])

    def _columns(self) -> list[str]:
        return [column for table in (self.subjects, *self._visit_tables()) for column in table]

    def _usable(self, name: str) -> str:
        """The column that a name means, unless it would make a wrong factor."""
        column, doubted = self._resolve(name), self._settings.get("doubted", {})
        for table in ("visits", "rebound", "subjects") if column in doubted else ():
            rows = getattr(self, table)
            if rows is not None and column in rows and not is_number(rows[column]):
                mistyped.refuse(rows[column], column, table, doubted[column])
        return column

    def _resolve(self, name: str) -> str:
        """The column that a name means: its own, a keyword's source, or a source's role."""
        columns = self._columns()
        if name in columns:
            return name
        origins = self._settings["origins"]
        for origin in origins.get(name, []):
            if origin in columns:
                return origin
        # A source that was dropped lives on in its role, unless that is on another scale.
        same = ["subject", "log10_viral_load", "cd4", "baseline_cd4"]
        if not self._settings["has_start"]:
            same += ["time", "interruption", "event_time", "last_seen"]
        dropped = {
            origin: role if role in same else None
            for role, names in origins.items()
            for origin in names
            if origin not in columns
        }
        found = match_name(name, [*columns, *dropped])
        if found is None or (column := dropped.get(found, found)) is None:
            raise DataError(f"The cohort has no column {name!r}. {hint(name, columns)}")
        return column


def require_cohort(given: object) -> None:
    if not isinstance(given, Cohort):
        raise DataError(
            f"Models take a bayeshiv.Cohort, not a {type(given).__name__}. Name the table's "
            "columns first, as in bh.Cohort(table, subject=..., time=..., time_unit=...), or "
            "bh.Cohort(subjects=table, subject=...) for a row per subject."
        )
