"""Predictions for a file of visits, read as the fit's own table was."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.cohort.options import as_list, flag_column
from bayeshiv.cohort.reading import read_by_keywords
from bayeshiv.errors import DataError
from bayeshiv.families.triage.worklist import unplaced

# Measurements that a table to predict for may lack, with the keywords that depend on each.
_OPTIONAL = {
    "viral_load": ("below", "above", "limit", "upper_limit", "at_limit", "undetected"),
    "log10_viral_load": ("below", "above", "limit", "upper_limit", "at_limit", "undetected"),
    "cd4": (),
    "sqrt_cd4": (),
    "baseline_cd4": (),
    "event": (),
    "event_time": ("last_seen",),
}
_FOR_SUBJECTS = "subject", "baseline_cd4", "missing", "decimal", "confirm", "encoding", "sheet"


def cohort_like(reading: Mapping[str, Any], path: Path, **tables: Path) -> tuple[Cohort, list[str]]:
    """Read new tables by a fit's `reading_of`, and name the measurements that they lack.

    A fit that no analysis file made takes columns with the roles' own names.
    `path` is the visits table, unless the fit had only a rebound table or predicts by subject.
    """
    keywords = reading["keywords"]
    if reading["row"] == "subject":
        if tables:
            raise DataError("This fit predicts from one table, with a row for each subject.")
        kept = {key: keywords[key] for key in _FOR_SUBJECTS if key in keywords}
        if coded := as_list(keywords.get("use_codes")):
            kept["use_codes"] = [*filter(read_by_keywords(path, "subjects", kept).find, coded)]
        return Cohort(subjects=path, **kept), []
    tables = {reading["table"]: path} | tables
    read = [read_by_keywords(file, name, keywords) for name, file in tables.items()]

    def has(column: str) -> bool:
        return any(table.find(column) for table in read)

    keywords = keywords or _role_keywords(reading, has)
    absent = {k: flag_column(v) for k, v in keywords.items() if k in _OPTIONAL}
    absent = {key: column for key, column in absent.items() if not has(column)}
    dropped = {name for key in absent for name in (key, *_OPTIONAL[key])}
    keywords = {key: value for key, value in keywords.items() if key not in dropped}
    if isinstance(keywords.get("missing"), dict):
        keywords["missing"] = {k: v for k, v in keywords["missing"].items() if has(k)}
    keywords["use_codes"] = [*filter(has, as_list(keywords.get("use_codes")))]
    if has("baseline_cd4"):
        keywords.setdefault("baseline_cd4", "baseline_cd4")
    keywords.update(tables)
    if "rebound" in tables and (stop := keywords.pop("interruption", None)) and has(stop):
        alone: dict[str, Any] = keywords | {"rebound": None, "interruption": stop}
        if (Cohort(**alone).timeline()["phase"] == "rebound").any():
            raise DataError(
                f"{path.name} has visits after the interruption. Add the planned visits to it "
                "and leave out --rebound, or move those visits to the rebound table."
            )
    return Cohort(**keywords), list(absent.values())


def _role_keywords(fitted: Mapping[str, Any], has: Callable[[str], bool]) -> dict[str, Any]:
    if not (has("subject") and has("time")):
        raise DataError(
            "This fit was not made from an analysis file's own table, so the data needs columns "
            f"named by role: subject, time (in {fitted['time_unit']}s), any covariates, and "
            "optionally viral_load or log10_viral_load, below, limit, cd4 and interruption."
        )
    viral = (
        "viral_load" if has("viral_load") and not has("log10_viral_load") else "log10_viral_load"
    )
    roles = ["subject", "time", "below", "above", "limit", "upper_limit"]
    roles += ["cd4", "baseline_cd4", "interruption"]
    keywords: dict[str, Any] = {"time_unit": fitted["time_unit"]}
    keywords |= {viral: viral} if "log10_viral_load" in fitted["roles"] else {}
    keywords |= {role: role for role in roles if has(role)}
    # Without it every visit would be taken to be on treatment.
    if "interruption" in fitted["roles"]:
        keywords["interruption"] = "interruption"
    return fitted["limits"] | keywords


def with_rows_left_out(predictions: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """A row for every row of the files, in their order; one that was left out says why."""
    if "time" not in predictions:
        # A subject who is listed twice has one prediction.
        return predictions
    if predictions.index.names[0] == "quantile":
        parts = {q: with_rows_left_out(x.loc[q], cohort) for q, x in predictions.groupby(level=0)}
        return pd.concat(parts, names=["quantile"]).reset_index(level=0).reset_index(drop=True)
    names = ["visits"] * len(cohort.visits)
    names += ["rebound"] * (len(predictions) - len(names))
    left = cohort.left_out[cohort.left_out["table"] != "subjects"]
    blank = pd.DataFrame({"subject": left["subject"], "basis": "left out: " + left["reason"]})
    if "test" in predictions:
        # Nobody is spared a test for want of a forecast.
        blank = blank.assign(test=True, reason=blank["basis"], audit=False, retest=False)
        blank["rank"] = unplaced(cohort)["rank"]
    table = pd.concat([predictions, blank], ignore_index=True)
    where = pd.DataFrame(
        {
            "later": [name == "rebound" for name in (*names, *left["table"])],
            "row": [*cohort.timeline().index, *left["row"]],
        }
    )
    return table.loc[where.sort_values(["later", "row"]).index].reset_index(drop=True)


def worklist_summary(table: pd.DataFrame) -> str:
    waiting, doubtful = table[table["rank"].notna()], int(table["retest"].sum())
    far = f" Counts far from their forecast, which are marked `retest`: {doubtful:,}."
    return (
        f"Test {int(waiting['test'].sum()):,} of the {len(waiting):,} patients who are waiting; "
        f"sort by `rank` for the most pressing first.{far * bool(doubtful)}"
    )
