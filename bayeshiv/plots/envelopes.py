"""Statistics of the data, over the bands in which a model expects them."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator, PercentFormatter

from bayeshiv.plots import style
from bayeshiv.plots.style import GREY, Figure, colour, literal, styled

_COLUMNS, _MARKERS = 3, "os^Dvp"
_PANEL = ["outcome", "label", "along", "group"]
_RING: dict[str, Any] = {"ls": "", "marker": "o", "ms": 10, "mfc": "none", "color": "black"}


def _number(value: float, position: Any = None) -> str:
    rounded = float(f"{value:.2g}")
    if abs(rounded) >= 1e6:
        return f"{rounded:.1e}".replace(".0", "").replace("+0", "").replace("+", "")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def _x_axis(axes: Axes, at: np.ndarray) -> None:
    """Bins that crowd toward 0, as early visits and low risks do, get a stretched scale."""
    if len(at) > 4 and at[0] >= 0 and np.median(at) < at[-1] / 3:
        if at[0] > 0 and np.median(at) < at[-1] / 20:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        else:
            axes.set_xscale("function", functions=(_signed_power(0.5), _signed_power(2)))
        scaled = axes.xaxis.get_transform().transform(at)
        ticks = [0]
        for k in range(1, len(at)):
            ticks += [k] * bool(scaled[k] - scaled[ticks[-1]] > np.ptp(scaled) / 5)
        axes.xaxis.set_major_locator(FixedLocator([float(f"{x:.2g}") for x in at[ticks]]))
        axes.xaxis.set_major_formatter(FuncFormatter(_number))
    elif len(at) <= 4 and (at == at.round()).all():
        axes.set_xticks(at)
    else:
        axes.locator_params(axis="x", nbins=5)


def _signed_power(power: float) -> Any:
    return lambda x: np.sign(x) * np.abs(x) ** power


def _mark(k: int) -> dict[str, Any]:
    return {"color": colour(k), "marker": _MARKERS[k % len(_MARKERS)], "ms": 4, "ls": ""}


def _panel(axes: Axes, rows: pd.DataFrame, keyed: dict[str, int]) -> None:
    """`keyed` numbers the statistics that the legend tells apart."""
    first, values = rows.iloc[0], rows[["observed", "expected", "lower", "upper"]]
    if copies := first["unit"] == "copies/mL":
        # Under 1 copy no assay tells values apart.
        values = np.log10(values.clip(lower=1))
    statistics = rows.groupby("statistic", sort=False)
    for name, own in statistics:
        x, (observed, expected, lower, upper) = own["at"], values.loc[own.index].to_numpy().T
        ink = colour(k := keyed.get(str(name), 0))
        if len(own) > 4:
            axes.fill_between(x, lower, upper, color=ink, alpha=0.2, linewidth=0)
            axes.plot(x, expected, color=ink, linewidth=0.8, linestyle="--")
        else:
            axes.vlines(x, lower, upper, color=ink, alpha=0.2, linewidth=14)
            axes.plot(x, expected, "_", color=ink, ms=14)
        axes.plot(x, observed, **_mark(k), zorder=3)
        axes.plot(x[own["flagged"]], observed[own["flagged"]], **_RING, zorder=4)
    several = statistics.ngroups > 1
    label = (
        first["label"] if several or first["unit"] != "share" else first["statistic"].capitalize()
    )
    label = (
        f"Median {label.replace('Viral', 'viral')}"
        if set(rows["statistic"]) == {"median"}
        else label
    )
    group = f", {first['group']}" * (first["group"] != "all")
    axes.set_title(literal(textwrap.fill(first["outcome"] + group, 34)), size=9)
    axes.set(xlabel=literal(first["along"]), ylabel=literal(label))
    if copies:
        style.value_axis(axes.yaxis, {"log10_copies": True})
    elif first["unit"] == "share":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(x=0.05 if len(rows) > 4 * statistics.ngroups else 0.2)
    _x_axis(axes, np.unique(rows["at"]))


@styled
def envelopes(table: pd.DataFrame, source: str, note: str = "") -> Figure:
    """A panel for each `outcome`, `group`, `label` and `along`, with a band for each `statistic`.

    Each row is a bin `at` some value, with `observed`, `expected`, `lower`, `upper`, their `unit`,
    and whether it is `flagged`. `source` is what the bands come from, as in "the fit".
    """
    kinds = table.groupby(_PANEL[:-1], sort=False)
    parts = [(kind, x) for kind, rows in kinds for _, x in rows.groupby("group", sort=False)]
    columns = 2 if table["group"].nunique() in (2, 4) or len(parts) in (2, 4) else _COLUMNS
    figure, panels = style.panels(len(parts), columns, 2.5, note)
    together = table.groupby(_PANEL)["statistic"].transform("nunique") > 1
    keyed = {name: k for k, name in enumerate(table["statistic"][together].unique(), 1)}
    firsts: dict[Any, Axes] = {}
    for axes, (kind, rows) in zip(panels, parts, strict=True):
        if firsts.setdefault(kind, axes) is not axes:
            axes.sharey(firsts[kind])
        _panel(axes, rows, keyed)
    keys = [
        *(Line2D([], [], **_mark(k), label=f"data: {name}") for name, k in keyed.items()),
        *[Line2D([], [], **_mark(0), label="data")] * (not table["statistic"].isin([*keyed]).all()),
        Line2D([], [], color=GREY, linewidth=0.8, ls="--", label=f"median from {source}"),
        Patch(color=GREY, alpha=0.2, linewidth=0, label="95% range, bin by bin"),
        *[Line2D([], [], **_RING, label="too far off for chance")] * bool(table["flagged"].any()),
    ]
    style.legend(figure, keys)
    return figure
