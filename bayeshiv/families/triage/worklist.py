"""A rule applied to a cohort: each visit's forecast, whether to test it, and why."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bayeshiv.cohort import Cohort
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_number
from bayeshiv.families.triage.rule import Rule
from bayeshiv.families.triage.terms import BASELINE, SCALES, TIME, Records, Terms
from bayeshiv.units import days_in

_FEWEST_TO_JUDGE_UNITS = 5


def read(terms: Terms, cohort: Cohort) -> Records:
    """The cohort's visits, unless a marker seems to be in another unit than at fitting."""
    records = terms.read(cohort)
    for name in terms.marker_inputs:
        seen = records.inputs[name][records.followed & ~np.isnan(records.inputs[name])]
        distinct = len(np.unique(seen))
        if distinct >= _FEWEST_TO_JUDGE_UNITS and terms.trusted(name, seen).mean() < 0.5:
            least, most = terms.ranges[name]
            raise DataError(
                f"Most values of {name!r} (median {np.median(seen):g}) lie outside the range at "
                f"fitting, {least:g} to {most:g}. Convert them to the unit that the fit used."
            )
    return records


def audited(records: Records, time_unit: str, share: float) -> np.ndarray:
    """A random `share` of visits, which stays the same as a file grows or is sorted."""
    check_number("audit, a share of the spared visits,", share, 0, most=1)
    if not share:
        return np.zeros(len(records.time), bool)
    hours = np.round(24 * records.time * days_in(time_unit)).astype(np.int64)
    names = pd.util.hash_array(records.subjects)[records.patient]
    keys = pd.DataFrame({"subject": names, "hours": hours})
    return pd.util.hash_pandas_object(keys, index=False).to_numpy() / 2**64 < share


def _forced(rule: Rule, records: Records) -> dict[str, np.ndarray]:
    """The reasons to test a visit whatever its forecast. The first that applies is given."""
    terms, inputs = rule.terms, records.inputs
    return {
        "after an interruption of ART": ~records.on_treatment,
        "baseline": ~records.followed,
        "no baseline": np.isnan(inputs[BASELINE]),
        **{f"no {name}": np.isnan(inputs[name]) for name in terms.marker_inputs},
        **{
            f"{name} outside the fitted range": ~terms.trusted(name, inputs[name])
            for name in (TIME, *terms.centres)
        },
        "the rule tests everyone": np.full(len(records.time), bool(rule.reason)),
    }


def _ranks(table: pd.DataFrame, records: Records, forced: np.ndarray) -> Any:
    """Among each patient's last visit, if it has no count yet: the most pressing first."""
    rows = pd.DataFrame({"patient": records.patient, "time": records.time, "cd4": records.cd4})
    last = rows[rows["time"] == rows.groupby("patient")["time"].transform("max")]
    last = last[last.groupby("patient")["cd4"].transform("count") == 0]
    waiting = last.drop_duplicates("patient", keep="last").index.to_numpy()
    chance, test, audit = (table[name].to_numpy() for name in ("chance_low", "test", "audit"))
    keys = -np.nan_to_num(chance, nan=1), ~test, ~test | audit, ~forced
    ranks = pd.array(np.full(len(rows), pd.NA), "Int64")
    ranks[waiting[np.lexsort([key[waiting] for key in keys])]] = np.arange(len(waiting)) + 1
    return ranks


def predictions(
    rule: Rule, cohort: Cohort, capacity: int | None, audit: float, replay: bool = False
) -> pd.DataFrame:
    """A row for each visit. With `replay`, a spared visit's count is kept from later forecasts."""
    records, scale = read(rule.terms, cohort), SCALES[rule.terms.scale]
    rows, chosen = records.followed, audited(records, rule.terms.time_unit, audit)
    visits = rule.visits(records.where(rows))
    decisions = rule.replay(visits, chosen[rows] if replay else True)

    def everywhere(values: np.ndarray, otherwise: Any = np.nan) -> np.ndarray:
        full = np.full(len(rows), otherwise)
        full[rows] = values
        return full

    def count(sds: Any) -> np.ndarray:
        return everywhere(scale.to_count(decisions.mean + sds * decisions.sd))

    needed, forced = everywhere(decisions.test, True), _forced(rule, records)
    forced["the last count was far from its forecast"] = everywhere(decisions.in_doubt, False)
    reasons = forced | {"may be low": needed, "audit": chosen}
    # Where most counts are low, the target can leave room to spare some that probably are.
    reasons["among the least likely to be low"] = everywhere(decisions.score < 0, False)
    updated = everywhere(decisions.updated, False)
    bases = np.select([np.isnan(count(0)), updated], [0, 1], 2)
    columns = {
        **{"estimate": count(0), "lower": count(ndtri(0.025)), "upper": count(ndtri(0.975))},
        "chance_low": everywhere(ndtr(-decisions.score)),
        "bound": count(-decisions.cutoff),
        "test": needed | chosen,
        "reason": _words([*reasons, "unlikely to be low"], np.argmax([*reasons.values(), rows], 0)),
        "audit": chosen & ~needed,
        "retest": everywhere(decisions.far, False),
        "basis": _words(["no forecast", "earlier results", "baseline"], bases),
    }
    table = cohort.timeline()[["subject", "time"]].assign(**columns)
    table["rank"] = _ranks(table, records, np.any([*forced.values()], axis=0))
    table["rank"] += len(unplaced(cohort))
    return table if capacity is None else _within(table, capacity)


def unplaced(cohort: Cohort) -> pd.DataFrame:
    """The visits that the cohort could not place in time. They are tested, and rank first."""
    rows = cohort.left_out[cohort.left_out["reason"].isin(["no time", "no start"])]
    ranks = pd.array(np.arange(len(rows)) + 1, "Int64")
    columns = {"test": True, "reason": "left out: " + rows["reason"], "rank": ranks}
    return rows[["subject"]].assign(**columns, audit=False, retest=False)


def waiting(table: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """Those with a rank, and after them any whose last count should be repeated."""
    last = table["time"] == table.groupby("subject")["time"].transform("max")
    rows = table[table["rank"].notna() | (last & table["retest"])]
    if len(others := unplaced(cohort)):
        rows = pd.concat([rows, others.set_axis(cohort.left_out["row"][others.index])])
    return rows.sort_values("rank")


def _words(words: list[str], chosen: np.ndarray) -> Any:
    return pd.array(words, "str").take(chosen)


def _within(table: pd.DataFrame, capacity: int) -> pd.DataFrame:
    check_number("capacity", capacity, 0, whole=True)
    rank, wanted = table["rank"].to_numpy(float, na_value=np.nan), table["test"].to_numpy()
    short, spare = wanted & (rank > capacity), ~wanted & (rank <= capacity)
    reason = table["reason"].mask(short, "needs a test, but is beyond capacity")
    reason = reason.mask(short & table["audit"].to_numpy(), "an audit, but beyond capacity")
    return table.assign(
        test=(wanted | spare) & ~short,
        reason=reason.mask(spare, "spare capacity"),
        audit=table["audit"].to_numpy() & ~short,
    )
