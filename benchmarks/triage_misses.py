"""The triage rule's miss rate and savings in new patients: simulated cohorts, and real splits."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

import bayeshiv as bh
from bayeshiv.families.triage.cohorts import ERRORS
from benchmarks.jobs import resumed
from benchmarks.manual import publish

COHORTS, SPLITS, SCALE_SPLITS, NEW_PATIENTS = 210, 200, 40, 2000
# Years, patients, threshold and target.
SIMULATED = [(1, 1956, 200, 0.10), (1, 1956, 350, 0.05), (1, 300, 200, 0.10), (3, 619, 200, 0.10)]
ACTG175 = [(200, 0.10), (350, 0.10), (350, 0.05)]
REAL = [("actg175", 200), ("actg175", 350), ("macs_cd4", 350), ("ddi_ddc", 100)]
_FIGURES = ["miss", "saved", "best", "updated_miss", "updated_saved", "paper_miss"]


def _figures(model: bh.CD4Triage, learning: bh.Cohort, new: bh.Cohort, seed: int) -> list[float]:
    """`best` is the most that any cut-off of the same score spares, if it knows the new counts."""
    fit, visits = model.fit(learning, seed=seed, progress=False), new.visits
    later = (visits["time"] > 0) & visits["cd4"].notna()
    hidden = new.with_values(visits[["cd4"]].mask(visits["time"] > 0))
    table, low = fit.predict(hidden)[later], visits["cd4"][later] <= model.threshold
    chance = table["chance_low"].where(table["reason"].str.endswith("be low"), 1)
    best = (chance < np.sort(chance[low])[int(model.max_miss * low.sum())]).mean()
    paper = model.reference(learning, bootstrap=0, progress=False).predict(hidden)["test"][later]
    updated = fit.validate(new).table["estimate"]
    figures = 1 - table["test"][low].mean(), 1 - table["test"].mean(), best
    return [*map(float, (*figures, updated["miss_rate"], updated["saved"], 1 - paper[low].mean()))]


def simulated(job: tuple[Any, ...]) -> list[float]:
    years, patients, threshold, target, seed = job
    errors = ERRORS[seed % len(ERRORS)]
    learning = bh.datasets.simulated_triage(years, patients, errors, 1000 + 2 * seed)
    new = bh.datasets.simulated_triage(years, NEW_PATIENTS, errors, 1001 + 2 * seed)
    return _figures(bh.CD4Triage(["wbc", "lymphocytes"], threshold, target), learning, new, seed)


@cache
def _visits(name: str) -> pd.DataFrame:
    """With time in weeks."""
    table = getattr(bh.datasets, name)()
    if name == "actg175":
        weeks = table.set_index("pidnum")[["cd40", "cd420", "cd496"]].set_axis([0, 20, 96], axis=1)
        return (
            weeks.rename_axis(index="subject", columns="time")
            .stack()
            .dropna()
            .reset_index(name="cd4")
        )
    if name == "ddi_ddc":
        columns = table["patient"], table["obstime"] * 4.35, (table["CD4"] ** 2).round()
    else:
        columns = table["person"], table["time"] * 52.18, table["cd4"]
    return pd.DataFrame(dict(zip(("subject", "time", "cd4"), columns, strict=True)))


def real(job: tuple[Any, ...]) -> list[float]:
    name, threshold, target, scale, seed = job
    visits = _visits(name)
    people = np.random.default_rng(seed).permutation(np.array(visits["subject"].unique()))
    held = visits["subject"].isin(people[: len(people) // 2])
    halves = [bh.Cohort(visits[x], time_unit="week", cd4="cd4") for x in (~held, held)]
    model = bh.CD4Triage((), threshold, target, scale=scale, baseline_days=365)
    return _figures(model, *halves, seed)


def _table(name: str, function: Any, jobs: list[tuple[Any, ...]], keys: list[str]) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(jobs, names=[*keys, "seed"])
    return pd.DataFrame(resumed(name, function, jobs), index, _FIGURES)


def _shown(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    table = table.assign(short=table["best"] - table["saved"])
    table = table.assign(gained=table["updated_saved"] - table["saved"])
    headings = {
        **{"miss": "missed, %", "saved": "spared, %", "short": "points short of the best"},
        **{"updated_miss": "missed with updating, %", "gained": "points gained by updating"},
        "paper_miss": "missed by the paper's rule, %",
    }
    cells = (100 * table[list(headings)]).groupby(keys, sort=False)
    cells = cells.agg(lambda x: f"{x.mean():.1f} ± {x.sem():.1f}")
    return cells.rename(columns=headings).reset_index().astype(str)


def main() -> None:
    keys = ["years", "patients", "threshold", "target"]
    jobs = [(*cell, seed) for cell in SIMULATED for seed in range(COHORTS)]
    cohorts = _table("triage-simulated", simulated, jobs, keys)
    paper = cohorts.iloc[:COHORTS].droplevel(keys)
    by_errors = paper.set_axis(pd.Index(np.take(ERRORS, paper.index % 3), name="errors"))
    real_keys = ["data", "threshold", "target", "scale"]
    jobs = [("actg175", *cell, "sqrt", seed) for cell in ACTG175 for seed in range(SPLITS)]
    splits = _table("triage-real", real, jobs, real_keys)
    jobs = [
        (*cell, 0.10, scale, seed)
        for cell in REAL
        for scale in ("sqrt", "log", "raw")
        for seed in range(SCALE_SPLITS)
    ]
    scales = _table("triage-real", real, jobs, real_keys)
    spared = (
        100 * scales.groupby(["data", "threshold", "scale"], sort=False)["updated_saved"].mean()
    )
    means = [x.groupby(x.index.names[:-1]).agg(["mean", "sem"]) for x in (cohorts, splits, scales)]
    publish(
        "triage-misses",
        pd.concat([x.set_axis(map(str, x.index)) for x in means]),
        triage=_shown(cohorts, keys),
        triage_errors=_shown(by_errors, ["errors"]),
        triage_actg175=_shown(splits, ["threshold", "target"]),
        triage_scales=spared.unstack(sort=False).map("{:.1f}".format).reset_index(),
    )


if __name__ == "__main__":
    main()
