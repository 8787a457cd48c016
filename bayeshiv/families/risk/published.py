"""The score of "Effect of Machine Learning on Risk Stratification for ART Failure"."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.cohort.codes import plain_yes_no
from bayeshiv.cohort.numerals import numbers
from bayeshiv.cohort.reading import Source, read_table
from bayeshiv.cohort.table import Table, hint
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_choice, check_names
from bayeshiv.families.risk.measures import MEASURES
from bayeshiv.families.risk.pipeline import subject_table
from bayeshiv.results.form import YES_NO, Answer, Field, Form
from bayeshiv.results.tracing import entry

CUTOFF = 15.5
_FSI = {"wbc": 0.139, "plt": 0.002, "hb": 0.019, "tc": 0.478, "fbg": -0.120, "alt": -0.005}
_FLAGS = {"discontinued": "Treatment was discontinued", "side_effects": "Side effects"}
# Fewer values than this say too little by their median.
_MANY = 20


def _spelled(unit: Any) -> str:
    return str(unit).casefold().replace("μ", "u").replace("mm3", "ul").replace(" ", "")


def _measured(table: Table, name: str, unit: str | None, decimal: str | None) -> np.ndarray:
    measure, column = MEASURES[name], table.find(name) or name
    known = {_spelled(each): each for each in measure.units}
    if unit is not None and _spelled(unit) not in known:
        raise DataError(f"The unit of {name} must be {' or '.join(measure.units)}, not {unit!r}.")
    stated = next(iter(measure.units)) if unit is None else known[_spelled(unit)]
    given = numbers(table, column, decimal, "any")
    values = given * measure.units[stated]
    wrong = (values < measure.possible[0]) | (values > measure.possible[1])
    if name == "cd4":
        # Counts are whole, and fractions this small are thousands of cells.
        wrong |= (values < 2) & (values % 1 > 0)
    if stated == "%":
        wrong |= (given < 1) & (given > 0)
    sample = given[:: max(len(given) // 1000, 1)]
    sample = given[wrong] if wrong.any() else sample[~np.isnan(sample)]
    if not (wrong.any() or len(sample) >= _MANY):
        return values
    low, high = measure.usual
    likely = [x for x, size in measure.units.items() if low <= np.median(sample) * size <= high]
    # Declaring the score's own unit vouches for an unusual cohort.
    vouched = unit is not None and (measure.units[stated] == 1 or not likely)
    if wrong.any() or not (stated in likely or vouched):
        others = " or ".join(x for x in likely if x != stated)
        remedy = f"It looks like {others}; declare its unit in units=. " * bool(others)
        if wrong.any():
            remedy += "Correct a mistake, and leave a missing value empty."
        elif unit is None:
            remedy += f"If {stated} is right, pass units={{{name!r}: {stated!r}}}."
        rows = wrong if wrong.any() else ~np.isnan(values)
        table.refuse(column, rows, f"implausible in {stated}. {remedy.strip()}")
    return values


def _scored(x: Mapping[str, Any]) -> tuple[Any, Any]:
    """The index and the points, of columns or of a calculator's entries."""
    # Rounding keeps a value that lies on a cut-off from slipping to either side in another unit.
    index: Any = sum(weight * x[name] for name, weight in _FSI.items())
    fsi = index.round(9)
    delay, adherence, cd4 = (x[name].round(9) for name in ("art_delay_months", "adherence", "cd4"))
    points = 6 * (delay > 2.2) + 7 * (adherence < 0.8) + 10 * (cd4 < 324) + 9 * (fsi < 5.1)
    return fsi, points + 6 * (x["discontinued"] == 1) + 9 * (x["side_effects"] == 1)


def published_form() -> Form:
    """The description of the score's calculator."""
    fields = [Field(name, label, choices=YES_NO) for name, label in _FLAGS.items()]
    fields += [measure.field(name) for name, measure in MEASURES.items()]
    fsi, points = _scored({field.name: entry(field.name) for field in fields})
    answers = [
        Answer("high_risk", "Risk of failure", points > CUTOFF, words=("Lower risk", "High risk")),
        Answer("points", "Score", points, unit="of 47 points"),
        Answer("fsi", "Laboratory index (FSI)", fsi, decimals=2),
    ]
    about = [
        f"A total over {CUTOFF} points is high risk. The score gives no probability.",
        "Adherence is the share of days covered by the drugs, from 0 to 1, or a percentage.",
        'It is from "Effect of Machine Learning on Risk Stratification for ART Failure", as '
        "printed, with its signs corrected. Validate it on your own patients before use.",
    ]
    return Form("Published score for virologic failure", fields, answers, about=about)


def published_failure_score(
    table: Source | Cohort,
    units: Mapping[str, str] | None = None,
    *,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    use_codes: Sequence[str] = (),
) -> pd.DataFrame:
    """The paper's points for the risk of virologic failure. It gives no probability.

    Parameters
    ----------
    table : DataFrame, path or Cohort
        A row per patient, with `art_delay_months`, `adherence` (the share of days covered, 0 to
        1), `discontinued` and `side_effects` (yes or no), `cd4` (cells/µL), `wbc` and `plt`
        (10^9/L), `hb` (g/L), `tc` and `fbg` (mmol/L), and `alt` (U/L).
    units : dict, optional
        Other units by column, such as ``{"hb": "g/dL", "adherence": "%"}``.
    decimal : {".", ","}, optional
        The decimal mark, where the table does not settle it.
    encoding, sheet, use_codes : optional
        How to read a file, as for `Cohort`.

    Returns
    -------
    DataFrame
        With the table's index, or by a cohort's subject: `fsi`, `points` (0 to 47) and
        `high_risk` (over 15.5). With an input missing, `points` is missing, and so is
        `high_risk` unless the other inputs make it true.

    Examples
    --------
    >>> patient = dict(art_delay_months=1, adherence=0.7, discontinued=0, side_effects=0, cd4=250)
    >>> patient |= dict(wbc=6, plt=220, hb=145, tc=4.5, fbg=5.2, alt=25)
    >>> published_failure_score(pd.DataFrame([patient]))
         fsi  points  high_risk
    0  5.431      17       True
    """
    units = {} if units is None else units
    check_names("units", units, list(MEASURES))
    check_choice("decimal", decimal, [None, ".", ","])
    if isinstance(table, Cohort):
        table = subject_table(table, [*MEASURES, *_FLAGS])
    read = read_table(
        table, "patients", "adherence", decimal, encoding=encoding, sheet=sheet, use_codes=use_codes
    )
    for name in (name for name in (*MEASURES, *_FLAGS) if not read.find(name)):
        raise DataError(f"The score needs the column {name!r}. {hint(name, read.frame.columns)}")
    x = {name: _measured(read, name, units.get(name), decimal) for name in MEASURES}
    x |= {
        name: plain_yes_no(read, read.find(name) or name, "Recode it as 1 and 0.")
        for name in _FLAGS
    }
    fsi, points = _scored(x)
    lacking, high = np.isnan(sum(x.values())), points > CUTOFF
    columns = {
        "fsi": fsi,
        "points": pd.arrays.IntegerArray(points.astype("int64"), lacking),
        "high_risk": pd.arrays.BooleanArray(high, lacking & ~high),
    }
    return pd.DataFrame(columns, index=read.labels)
