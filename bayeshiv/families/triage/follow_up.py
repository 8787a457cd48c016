"""The paper's filter on how often a patient was seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_number
from bayeshiv.families.triage.performance import half_year
from bayeshiv.families.triage.terms import read


def regularly_seen(
    cohort: Cohort, markers: Sequence[str], years: float, fewest: int, most: int
) -> Cohort:
    check_number("years", years, 0.5, most=100)
    if years % 0.5:
        raise DataError(f"years must be a whole number of half-years, not {years!r}.")
    check_number("fewest", fewest, 0, whole=True)
    check_number("most", most, max(fewest, 1), whole=True)
    records, halves = read(cohort, markers, 0), int(2 * years)
    half = half_year(records.time, cohort.time_unit)
    complete = ~np.isnan([records.cd4, *(records.inputs[name] for name in markers)]).any(axis=0)
    counted = complete & records.followed & (half < halves)
    counts = np.zeros((len(records.subjects), halves), int)
    np.add.at(counts, (records.patient[counted], half[counted]), 1)
    regular = ((counts >= fewest) & (counts <= most)).all(axis=1)
    pattern = f"{fewest} to {most} complete visits in each half-year"
    if not regular.any():
        raise DataError(f"No patient has {pattern} up to year {years:g}.")
    tables, settings = cohort.to_parts()
    visits, size = tables["visits"], len(tables["visits"])
    dropped = [~regular[records.patient[:size]], half[:size] >= halves]
    reasons = np.select(dropped, [f"not {pattern}", f"after year {years:g}"], "")
    left = {"table": "visits", "row": visits.index.to_flat_index(), "reason": reasons}
    left_out = pd.DataFrame(left | {"subject": visits["subject"].array})[reasons != ""]
    earlier = tables["left_out"]
    tables["left_out"] = pd.concat([earlier] * bool(len(earlier)) + [left_out[earlier.columns]])
    tables["left_out"] = tables["left_out"].reset_index(drop=True)
    tables["visits"], tables["subjects"] = visits[reasons == ""], tables["subjects"][regular]
    tables.pop("rebound", None)
    return Cohort.from_parts(tables, settings)
