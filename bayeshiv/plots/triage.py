"""Plots of a CD4 triage rule."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from bayeshiv.plots import style
from bayeshiv.plots.style import DASHES, GREY, Figure, colour, literal, styled

_OUTCOMES: dict[str, dict[str, Any]] = {
    "tested": {"marker": "o", "color": colour(0)},
    "spared": {"marker": "s", "color": colour(2), "markerfacecolor": "none"},
    "spared, but low": {"marker": "X", "color": colour(1), "markersize": 8},
}


@styled
def misses_and_savings(table: pd.DataFrame, max_miss: float, note: str = "") -> Figure:
    """From `estimate`, `lower` and `upper` by group and measure."""
    names = list(table.index.unique(0))
    figure, panels = style.panels(2, 2, 0.7 + 0.27 * len(names), note, sharey=True)
    labels = {"miss_rate": "Low counts missed (dashed: the target)", "saved": "Tests spared"}
    for axes, (measure, label) in zip(panels, labels.items(), strict=True):
        own, rows = table.xs(measure, level=1), np.arange(len(names))
        axes.hlines(rows, own["lower"], own["upper"], color=colour(0))
        axes.plot(own["estimate"], rows, "o", color=colour(0), ms=4.5, clip_on=False)
        axes.set(xlabel=label, ylim=(len(names) - 0.4, -0.6))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panels[0].axvline(max_miss, color=GREY, linestyle="--")
    panels[0].set_yticks(np.arange(len(names)), map(literal, names))
    panels[0].set_xlim(0, max(panels[0].get_xlim()[1], 2 * max_miss))
    panels[0].locator_params(axis="x", steps=[1, 2, 5, 10])
    panels[1].set_xlim(0, 1)
    return figure


@styled
def trade_off(table: pd.DataFrame, max_miss: float, note: str = "") -> Figure:
    """From `miss_rate` and `saved` by kind of forecast and target."""
    figure, (axes,) = style.panels(1, 1, 3.2, note)
    keys = []
    for k, name in enumerate(table.index.unique(0)):
        own, look = table.loc[name], {"color": colour(k), "linestyle": DASHES[k], "ms": 3.5}
        keys += axes.plot(own["miss_rate"], own["saved"], "o", **look, label=f"forecasts {name}")
        axes.plot(*own.loc[max_miss], "o", color=colour(k), ms=11, markerfacecolor="none")
    axes.set(xlabel="Low counts missed", ylabel="Tests spared", xlim=(0, None), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    ring = Line2D([], [], ls="", marker="o", color=GREY, ms=9, mfc="none", label="this rule")
    style.legend(figure, [*keys, ring])
    return figure


@styled
def patients(
    tables: Mapping[str, pd.DataFrame], threshold: float, time_unit: str, note: str = ""
) -> Figure:
    """Each patient's `cd4` and `test`, with the forecast's `estimate` and `bound`, by `time`."""
    figure, panels = style.panels(len(tables), 3, 2.3, note, sharex=True, sharey=True)
    for axes, (name, own) in zip(panels, tables.items(), strict=True):
        axes.axhline(threshold, color=GREY, linestyle="--", linewidth=0.9)
        axes.vlines(own["time"], own["bound"], own["estimate"], color=GREY, alpha=0.35, lw=4)
        axes.plot(own["time"], own["estimate"], "_", color="black", ms=7)
        outcome = np.select([own["test"], own["cd4"] <= threshold], [0, 2], 1)
        for k, look in enumerate(_OUTCOMES.values()):
            axes.plot(own["time"][outcome == k], own["cd4"][outcome == k], linestyle="", **look)
        axes.set_title(literal(name))
    panels[0].set_ylim(0, None)
    for axes in panels[-3:]:
        axes.set_xlabel(f"{time_unit.capitalize()}s on ART")
    for axes in panels[::3]:
        axes.set_ylabel("CD4 (cells/µL)")
    keys = [Line2D([], [], linestyle="", label=name, **look) for name, look in _OUTCOMES.items()]
    style.legend(figure, [*keys, Patch(color=GREY, alpha=0.35, label="forecast, to its bound")])
    return figure
