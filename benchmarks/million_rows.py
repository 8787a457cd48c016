"""The time to score a million patients, and to read a million visits, against pandas' reading."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import bayeshiv as bh
from benchmarks.manual import ROOT, WORK, filled, markdown

ROWS, VISITS = 1_000_000, 10
COLUMNS = ["art_delay_months", "adherence", "discontinued", "side_effects", "cd4"]
COLUMNS += ["wbc", "plt", "hb", "tc", "fbg", "alt"]

type Calls = dict[str, Callable[[], Any]]


def scoring() -> Calls:
    path, table = WORK / "patients.csv", bh.datasets.simulated_failure(subjects=50_000).subjects
    table[COLUMNS].sample(ROWS, replace=True, random_state=1).to_csv(path, index=False)
    table = pd.read_csv(path)
    return {
        "`pd.read_csv(path)`": lambda: pd.read_csv(path),
        "`bh.published_failure_score(table)`": lambda: bh.published_failure_score(table),
        "`bh.published_failure_score(path)`": lambda: bh.published_failure_score(path),
    }


def reading() -> Calls:
    path, rng = WORK / "visits.csv", np.random.default_rng(1)
    subject, visit = np.divmod(np.arange(ROWS), VISITS)
    copies = np.round(10 ** rng.uniform(1, 6, ROWS)).astype(int)
    columns = {
        **{
            "subject": np.char.add("S", subject.astype(str)),
            "arm": np.take(["A", "B"], subject % 2),
        },
        **{"time": 30 * visit + rng.integers(9, size=ROWS), "cd4": rng.integers(5, 1200, ROWS)},
        "rna": np.where(copies <= 50, "<50", copies.astype(str)),
    }
    pd.DataFrame(columns).to_csv(path, index=False)

    def by_hand() -> pd.DataFrame:
        table = pd.read_csv(path)
        logs = np.log10(pd.to_numeric(table["rna"].str.removeprefix("<")))
        return table.assign(below=table["rna"].str.startswith("<"), logs=logs)

    return {
        "`pd.read_csv(path)`": lambda: pd.read_csv(path),
        "That, and `<50` parsed with `pd.to_numeric`": by_hand,
        "`bh.Cohort(path, ...)`": lambda: bh.Cohort(
            path, time_unit="day", viral_load="rna", limit=50, cd4="cd4"
        ),
    }


def _timed(calls: Calls) -> str:
    seconds = pd.Series(
        {k: min(timeit.repeat(call, number=1, repeat=3)) for k, call in calls.items()}
    )
    shown = pd.DataFrame({"seconds": seconds, "÷ pandas": seconds / seconds.iloc[0]}).round(2)
    return markdown(shown.reset_index(names="call"))


def main() -> None:
    WORK.mkdir(exist_ok=True)
    sections = {"million": _timed(scoring()), "visits": _timed(reading())}
    print(*sections.values(), sep="\n\n")
    page = ROOT / "docs/speed.md"
    page.write_text(filled(page.read_text("utf-8"), "score", sections), "utf-8")


if __name__ == "__main__":
    main()
