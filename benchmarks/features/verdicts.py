"""The measurements as one table, with what each target says of them."""

from pathlib import Path

import numpy as np
import pandas as pd

from bayeshiv.checks.journal import Journal
from benchmarks.features.cases import CASES, SIZES
from benchmarks.features.session import JOURNAL
from benchmarks.features.steps import FIT
from benchmarks.speed.floors import LINEAR

MET, MISSED = "met", "missed"
LEAST_SECONDS = 2.0
# Shorter times are mostly noise, so growth is counted from this one.
_MEASURABLE = 0.05
_FIELDS = ["cpu_seconds", "wall_seconds", "refits", "converged", "problem"]


def measured(work: Path) -> pd.DataFrame:
    """A row for each `model`, `run` and `step`. A run is a size, or a state of the process."""
    rows = [
        dict(zip(("model", "run", "step"), (model, *key.split("/")), strict=True)) | record
        for model in CASES
        for key, record in Journal(work / model / JOURNAL).results.items()
    ]
    # Without a fit, the steps that need one were never tried.
    unfitted = {(x["model"], x["run"]) for x in rows if x["step"] == FIT and x["problem"]}
    rows = [
        x
        for x in rows
        if x["step"] == FIT or not (x["problem"] and (x["model"], x["run"]) in unfitted)
    ]
    return pd.DataFrame(rows, columns=["model", "run", "step", *_FIELDS])


def judged(table: pd.DataFrame) -> pd.DataFrame:
    """With the `limit` in seconds, the `growth` from the paper's size, and their verdicts."""
    keyed = table.set_index(["model", "run", "step"])["cpu_seconds"]

    def seconds(**changes: str) -> np.ndarray:
        return keyed.reindex(table.assign(**changes).set_index(keyed.index.names).index).to_numpy()

    def verdict(applies: pd.Series, met: pd.Series) -> np.ndarray:
        return np.where(applies, np.where(met & (table["problem"] == ""), MET, MISSED), "")

    bounded = table["run"].isin(SIZES) & ~table["refits"].eq(True) & (table["step"] != FIT)
    limit = pd.Series(np.fmax(seconds(step=FIT), LEAST_SECONDS), table.index).where(bounded)
    largest = table["run"] == SIZES[-1]
    growth = (table["cpu_seconds"] / np.maximum(seconds(run="paper"), _MEASURABLE)).where(largest)
    return table.assign(
        limit=limit,
        time_verdict=verdict(bounded, table["cpu_seconds"] <= limit),
        growth=growth,
        growth_verdict=verdict(largest, growth <= 10 * LINEAR),
    )
