"""The tables of docs/timings.md."""

from typing import Any

import pandas as pd

from benchmarks.features.cases import CASES, SIZES
from benchmarks.features.commands import STATES
from benchmarks.features.session import FIRST
from benchmarks.features.verdicts import LEAST_SECONDS, MET, MISSED
from benchmarks.manual import markdown

_MODELS = ["decay", "rebound", "joint", "quantile", "risk", "triage"]
_ABSENT = "–"


def _seconds(value: float) -> str:
    return f"{value:.0f}" if value >= 9.95 else f"{value:.1f}"


def _cell(row: Any) -> str:
    if row.problem:
        text = row.problem
    else:
        text = (
            _seconds(row.cpu_seconds) + "†" * (row.refits is True) + "‡" * (row.converged is False)
        )
    return f"**{text}**" if MISSED in (row.time_verdict, row.growth_verdict) else text


def _by_model(table: pd.DataFrame, runs: tuple[str, ...]) -> str:
    """A row for each step, with the `runs` side by side in each cell."""
    cells = {(x.step, x.model, x.run): _cell(x) for x in table.itertuples() if x.run in runs}
    steps = sorted(dict.fromkeys(key[0] for key in cells), key=lambda x: x.startswith("plot"))

    def joined(step: str, model: str) -> str:
        own = [cells.get((step, model, run), _ABSENT) for run in runs]
        return "" if set(own) == {_ABSENT} else " / ".join(own)

    rows = [[step, *(joined(step, model) for model in _MODELS)] for step in steps]
    return markdown(pd.DataFrame(rows, columns=["step", *_MODELS]))


def _misses(rows: pd.DataFrame) -> str:
    return "; ".join(
        f"`{step}`: "
        + ", ".join(f"{model} ({', '.join(x['run'])})" for model, x in own.groupby("model"))
        for step, own in rows.groupby("step", sort=False)
    )


def _targets(table: pd.DataFrame) -> str:
    targets = {
        "time_verdict": f"A step that does not refit takes at most the fit or {LEAST_SECONDS:g} s",
        "growth_verdict": "No step grows faster than its data",
    }
    rows = []
    for column, words in targets.items():
        met, missed = (table[table[column] == verdict] for verdict in (MET, MISSED))
        verdict = MISSED if len(missed) else MET if len(met) else "not measured"
        rows.append([words, verdict, f"{len(met)} of {len(met) + len(missed)}", _misses(missed)])
    return markdown(pd.DataFrame(rows, columns=["target", "verdict", "met in", "missed in"]))


def tables(table: pd.DataFrame) -> dict[str, str]:
    """From a `judged` table, by the names of the page's markers."""
    sizes = [[size, *(f"{CASES[x].subjects(size):,}" for x in _MODELS)] for size in SIZES]
    return {
        "targets": _targets(table),
        "sizes": markdown(pd.DataFrame(sizes, columns=["subjects", *_MODELS])),
        "python": _by_model(table, SIZES),
        "first": _by_model(_totals(table), (FIRST, SIZES[0])),
        "commands": _by_model(table, STATES),
    }


def _totals(table: pd.DataFrame) -> pd.DataFrame:
    """The steps of each run added up."""
    sums = table.groupby(["model", "run"], as_index=False)["cpu_seconds"].sum()
    blank = dict.fromkeys(["problem", "refits", "converged", "time_verdict", "growth_verdict"], "")
    return sums.assign(step="all steps", **blank)
