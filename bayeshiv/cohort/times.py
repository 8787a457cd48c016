"""Times given as numbers or dates, counted from the start in the cohort's unit."""

import numpy as np
import pandas as pd

from bayeshiv.cohort.numerals import half_width, numbers
from bayeshiv.cohort.options import Options
from bayeshiv.cohort.table import Table, distinct_text, is_number
from bayeshiv.errors import DataError
from bayeshiv.units import days_in

_DAY = np.timedelta64(1, "D")
# Excel, SAS, Stata and R all count any date of the epidemic as more days than this.
_WEEKS_IN_A_LIFE = 5_300
_CLOCK = r"(?:[ T]+([0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?(?: ?[AaPp][Mm])?))?"
_ISO = r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}(?:[ T].*)?"
_NUMERIC = rf"([0-9]{{1,2}})[-/.] ?([0-9]{{1,2}})[-/.] ?([0-9]{{4}}|[0-9]{{2}}){_CLOCK}"
_COMPACT = r"(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9](?:\.0)?"
_NAMED_MONTH = (
    rf"(?:[0-9]{{1,2}}[-/. ]*[A-Za-z]{{3,9}}[-/., ]*|[A-Za-z]{{3,9}}\.? [0-9]{{1,2}},? )"
    rf"(?:[0-9]{{4}}|[0-9]{{2}}){_CLOCK}"
)
_ANY_DATE = f"(?:{_ISO}|{_NUMERIC}|{_COMPACT}|{_NAMED_MONTH})"


def read_times(table: Table, column: str, options: Options) -> np.ndarray:
    """A column as floats in the cohort's unit, or as dates."""
    cells = table.frame[column]
    if cells.dtype.kind == "M":
        return _naive(cells)
    if cells.dtype.kind == "m":
        return (cells / _DAY).to_numpy(float, na_value=np.nan) / _unit(options, column)
    # 20240131 is a date, and subtracting two of them would give a wrong number of days.
    if not is_number(cells) or (cells >= 19_000_101).any():
        codes, text = distinct_text(cells)
        text = _in_plain_form(text)
        if text.str.fullmatch(_ANY_DATE).any():
            return _dates(table, column, codes, text, options)
    return numbers(table, column, options.decimal)


def since_start(
    values: np.ndarray, start: np.ndarray | None, column: str, options: Options
) -> np.ndarray:
    """Times counted from each row's start; NaN where either is missing."""
    if pd.isna(values).all() or (start is not None and pd.isna(start).all()):
        return np.full(len(values), np.nan)
    dated = values.dtype.kind == "M"
    if start is None:
        if dated:
            raise DataError(
                f"Column {column!r} holds dates. Name the column with the date from which times "
                "are counted, with start=."
            )
        return values
    if dated != (start.dtype.kind == "M"):
        kinds = ("dates", "numbers") if dated else ("numbers", "dates")
        raise DataError(
            f"Column {column!r} holds {kinds[0]} but the start, {options.start!r}, holds "
            f"{kinds[1]}. Give both as dates or both as numbers; if all times are already "
            "counted from the start, leave out start=."
        )
    if dated:
        return (values - start) / _DAY / _unit(options, column)
    if options.time_unit not in (None, "day") and np.nanmin(values) > _WEEKS_IN_A_LIFE:
        options.doubt(
            "time",
            f"Column {column!r} looks like dates stored as day numbers, but time_unit is "
            f'{options.time_unit!r}. Format it as dates, or use time_unit="day".',
        )
    # Rounding keeps 0.3 - 0.1 from falling just short of a window or an interruption at 0.2.
    return np.round(values - start, 10)


def check_span(table: Table, column: str, times: np.ndarray, options: Options) -> None:
    """No one is followed for a century: such times have the wrong unit or origin."""
    far = np.abs(times) * _unit(options, column) > 100 * days_in("year")
    if far.any():
        options.doubt(
            "time",
            f"{table.where(column, far)}: more than 100 years from time 0 with "
            f"time_unit={options.time_unit!r}. Correct the unit, or name the origin with start=.",
        )


def _in_plain_form(text: pd.Series) -> pd.Series:
    """2024年1月31日, 2024. 01. 31. and 31.01.2024. as the patterns expect them."""
    year_first = r"^([0-9]{4})[.年년] ?([0-9]{1,2})[.月월] ?([0-9]{1,2})[.日일]?"
    text = half_width(text).str.replace(year_first, r"\1-\2-\3", regex=True)
    text = text.str.replace(r"^([0-9]{1,2}\. ?[0-9]{1,2}\. ?[0-9]{4})\.", r"\1", regex=True)
    # SAS joins the clock to the date with a colon.
    return text.str.replace(r"^([0-9]{2}[A-Za-z]{3}[0-9]{2,4}):", r"\1 ", regex=True)


def _unit(options: Options, column: str) -> float:
    if options.time_unit is None:
        raise DataError(f"Give time_unit, the unit in which to count column {column!r}.")
    return days_in(options.time_unit)


def _naive(dates: pd.Series) -> np.ndarray:
    """Dates as the local calendar shows them, so that summer time does not shorten a day."""
    return dates.dt.tz_localize(None).to_numpy("datetime64[us]")


def _dates(
    table: Table, column: str, codes: np.ndarray, text: pd.Series, options: Options
) -> np.ndarray:
    dates = np.full(len(text), np.datetime64("NaT", "us"))

    def fill(cells: pd.Series, form: str) -> None:
        if len(cells):
            dates[cells.index] = _naive(pd.to_datetime(cells, format=form, errors="coerce"))

    iso = text[text.str.fullmatch(_ISO)]
    fill(iso.str.replace(r"(:[0-9.]+) ?(?:Z|[+-][0-9:]{2,5})$", r"\1", regex=True), "ISO8601")
    fill(text[text.str.fullmatch(_COMPACT)].str[:8], "%Y%m%d")
    named = text[text.str.fullmatch(_NAMED_MONTH)]
    fill(named, "mixed")
    parts = _numeric_parts(text)
    if len(parts):
        order = options.date_order or _settle_order(table, parts)
        if order is None:
            table.refuse(
                column,
                np.isin(codes, parts.index),
                "ambiguous dates, since the table does not settle the order of day, month and "
                'year. Pass date_order="dmy" or "mdy" (or "ymd"), or write them as 2024-01-31.',
            )
        day, month, year = (parts[str(order).index(letter)] for letter in "dmy")
        # As in POSIX, two-digit years run from 1969 to 2068.
        year = year.where(year > 99, year + np.where(year < 69, 2000, 1900))
        fill(year.astype(str) + "-" + month.astype(str) + "-" + day.astype(str), "%Y-%m-%d")
        clock = parts[3].dropna()
        hours = pd.to_datetime("1970-01-01 " + clock, format="mixed", errors="coerce")
        dates[clock.index] += _naive(hours) - np.datetime64("1970-01-01")
    table.refuse(
        column,
        (np.isnat(dates) & (text != "").to_numpy())[codes],
        "not a date like the others. Correct it (2024-01-31 always works), or if it means that "
        "there is no date, list it in missing=.",
    )
    return dates[codes]


def _numeric_parts(text: pd.Series) -> pd.DataFrame:
    """The three numbers and the clock time of dates such as 01/02/2024."""
    parts = text[text.str.fullmatch(_NUMERIC)].str.extract(f"^{_NUMERIC}$")
    return parts.astype({0: int, 1: int, 2: int})


def _settle_order(table: Table, parts: pd.DataFrame) -> str | None:
    """The only order that fits this column or, failing that, all the table's dates."""
    if (parts[2] < 100).any():
        return None  # 03-04-05 may have its year at either end
    if (parts[0] == parts[1]).all():
        return "dmy"
    if not (parts[[0, 1]] > 12).any(axis=None):
        columns = [cells for _, cells in table.frame.items() if cells.dtype.kind == "O"]
        parts = pd.concat(
            [_numeric_parts(_in_plain_form(distinct_text(cells)[1])) for cells in columns]
        )
        parts = parts[parts[2] >= 100]
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first:
        return None
    return "dmy" if day_first else "mdy"
