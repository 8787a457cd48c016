"""Many statistics of the data, each set against its spread under a model, with one verdict.

The verdict is a Monte Carlo test of the largest gap, so its false-alarm rate does not grow with
the number of bins and allows for how they move together (Myllymäki et al. 2017).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayeshiv.results import Check

# Each check's chance of failing a true model, at most.
LEVEL = 0.025
SHARE, COPIES = "share", "copies/mL"
_MOST_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class Series:
    """One `statistic` of an `outcome`, in bins that lie `at` some values `along` an axis.

    `simulated` is (draw, bin). A gap counts as if its spread were at least `least`, since one row
    can be all the spread that a rare event has. Series with the same `label` share a panel.
    """

    outcome: str
    group: str = "all"
    statistic: str
    label: str
    unit: str = ""
    along: str
    at: np.ndarray
    rows: np.ndarray
    observed: np.ndarray
    simulated: np.ndarray
    least: Any = 1e-12
    clinical: Callable[[np.ndarray], np.ndarray] = np.asarray
    advice: str = ""


def bins(x: np.ndarray, rows_a_bin: int, most: int) -> np.ndarray:
    """Each row's bin, from 0. Bins are as even as ties allow, and few values get one each."""
    count = int(np.clip(x.shape[-1] // rows_a_bin, 2, most))
    edges = np.unique(x)
    if len(edges) > count:
        edges = np.unique(np.quantile(x, np.arange(1, count) / count, method="inverted_cdf"))
        # Where most rows share the highest value, the others still get a bin.
        edges = np.where(edges == x.max(), x[x < x.max()].max(), edges)
    return np.searchsorted(np.unique(edges), x)


def members(x: np.ndarray, rows_a_bin: int, most: int) -> list[np.ndarray]:
    """The rows of each of the `bins`."""
    numbers = bins(x, rows_a_bin, most)
    return [np.flatnonzero(numbers == k) for k in np.unique(numbers)]


def _gaps(series: Series, long_tails: bool) -> np.ndarray:
    """In SDs, of the data and then of each draw.

    Each side has its own scale, which `long_tails` widen. Otherwise the draws' largest gaps would
    all come from bins that are usually at the limit, and would hide a misfit elsewhere.
    """
    values = np.vstack([series.observed, series.simulated])
    # The outer share is that of the second furthest, since the furthest may be the data.
    tails = np.array([0.025, 1 / (len(values) - 1)][: 1 + long_tails])
    centre, sds = np.median(values, axis=0), -ndtri(tails)[:, None]
    below, above = (
        (np.abs(np.quantile(values, shares, axis=0) - centre) / sds).max(axis=0)
        for shares in (tails, 1 - tails)
    )
    return (values - centre) / np.maximum(np.where(values < centre, below, above), series.least)


def judged(series: Sequence[Series], long_tails: bool = True) -> pd.DataFrame:
    """A row for each bin. It is `flagged` if few draws have so large a gap in any bin."""
    gaps = [_gaps(each, long_tails) for each in series]
    most = np.quantile(np.abs(np.hstack(gaps)).max(axis=1), 1 - LEVEL, method="higher")
    tables = []
    for each, gap in zip(series, gaps, strict=True):
        words = "outcome", "group", "statistic", "along", "at", "rows"
        band = np.quantile(each.simulated, [0.5, 0.025, 0.975], axis=0)
        values = each.clinical(np.vstack([each.observed, band]))
        columns = {name: getattr(each, name) for name in words}
        columns |= dict(zip(("observed", "expected", "lower", "upper"), values, strict=True))
        columns |= {"unit": each.unit, "gap": gap[0], "flagged": np.abs(gap[0]) > most}
        tables.append(pd.DataFrame(columns | {"label": each.label, "advice": each.advice}))
    return pd.concat(tables, ignore_index=True)


def amount(value: float, unit: str = "") -> str:
    """Three significant digits, or a percentage."""
    if unit == SHARE:
        return f"{value:.1%}" if 0 < value < 0.1 else f"{value:.0%}"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e9 else f"{rounded:g}".replace("e+", "e")


def _described(row: Any, source: str) -> str:
    observed, lower, upper = (amount(row[x], row["unit"]) for x in ("observed", "lower", "upper"))
    unit = f" {row['unit']}" * (row["unit"] not in ("", SHARE))
    group = f", {row['group']}" * (row["group"] != "all")
    return (
        f"{row['outcome']}{group}, at {row['along']} = {amount(row['at'])}: the {row['statistic']} "
        f"is {observed}{unit}, against {lower} to {upper} from {source}."
    )


def findings(table: pd.DataFrame, source: str) -> str:
    """The worst bin of each outcome that has a flagged one, and what to try."""
    flagged = table[table["flagged"]].sort_values("gap", key=np.abs, ascending=False)
    worst = flagged.drop_duplicates("outcome").head(_MOST_NAMED)
    advice = flagged["advice"].drop_duplicates().head(_MOST_NAMED)
    return " ".join([*(_described(row, source) for _, row in worst.iterrows()), *advice]).strip()


def _draw(table: pd.DataFrame, source: str, note: str) -> Any:
    from bayeshiv.plots.envelopes import envelopes

    return envelopes(table, source, note)


def check(
    title: str, table: pd.DataFrame, passed: bool, sentence: str, source: str, note: str
) -> Check:
    """From a `judged` table. `source` is what the simulations come from, as in "the fit"."""
    index = ["outcome", "group", "statistic", "along"]
    shown = table.drop(columns=["label", "advice"]).set_index(index)
    return Check(title, shown, passed, sentence, draw=partial(_draw, table, source, note))


def check_of_fit(title: str, fit: Any, series: Sequence[Series], good: str, bad: str) -> Check:
    """`good` and `bad` open the sentence."""
    table = judged(series)
    count, flagged = len(table), int(table["flagged"].sum())
    sentence = f"{good}: none of {count:,} comparisons is further off than chance allows."
    if flagged:
        sentence = f"{bad}, in {flagged:,} of {count:,} comparisons. {findings(table, 'the fit')}"
    sentence += " The fit has not converged, so this may change." * (not fit.converged)
    return check(title, table, not flagged, sentence, "the fit", fit.caution)
