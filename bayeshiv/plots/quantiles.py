"""Plots of quantile models. Each takes tables, the response's label and a note to print."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayeshiv.plots import style
from bayeshiv.plots.style import GREY, Figure, colour, literal, styled

_ROWS_A_BIN, _MOST_BINS = 150, 15


def _inks(quantiles: Sequence[float]) -> dict[float, Any]:
    """Quantiles are ordered, so their colours run from dark to light."""
    shades = mpl.colormaps["viridis"](np.linspace(0, 0.88, len(quantiles)))
    return dict(zip(quantiles, shades if len(quantiles) > 1 else [colour(0)], strict=True))


def _legend(figure: Figure, inks: Mapping[float, Any], unsupported: Any = ()) -> None:
    keys = [
        Line2D([], [], color=ink, linestyle=":", label=f"τ = {q:g}, unsupported")
        if q in unsupported
        else Line2D([], [], color=ink, label=f"τ = {q:g}")
        for q, ink in inks.items()
    ]
    style.legend(figure, keys)


def _unsupported(table: pd.DataFrame) -> set[float]:
    return set(table["quantile"][~table["supported"]])


def _curve(axes: Axes, curve: pd.DataFrame, ink: Any) -> None:
    supported = curve["supported"].all()
    axes.fill_between(
        curve["x"], curve["lower"], curve["upper"], color=ink, alpha=0.2, linewidth=0, zorder=2.5
    )
    axes.plot(curve["x"], curve["estimate"], "-" if supported else ":", color=ink, zorder=3)


def _data(axes: Axes, points: pd.DataFrame) -> None:
    style.points(axes, points["x"], points["value"], points["side"], GREY)


def _clinical_axis(axes: Axes, response: str, clinical: Callable[[Any], Any] | None) -> None:
    axes.set_ylabel(literal(response))
    if clinical:
        style.clinical_ticks(axes.yaxis, clinical)


@styled
def typical(
    curves: pd.DataFrame,
    points: pd.DataFrame,
    response: str,
    note: str,
    clinical: Callable[[Any], Any] | None = None,
) -> Figure:
    inks, groups = _inks(curves["quantile"].unique()), curves["group"].unique()
    figure, panels = style.panels(len(groups), 3, 3.6, note, sharey=True, sharex=True)
    for axes, group in zip(panels, groups, strict=True):
        _data(axes, seen := points[points["group"] == group])
        # A group's curve is drawn only where the group has data.
        lines = curves[
            (curves["group"] == group) & curves["x"].between(*seen["x"].agg(["min", "max"]))
        ]
        for quantile, curve in lines.groupby("quantile"):
            _curve(axes, curve, inks[quantile])
        axes.set_title("A typical subject's quantiles" if len(groups) == 1 else literal(group))
        axes.set_xlabel(literal(curves["covariate"].iloc[0]))
    _clinical_axis(panels[0], response, clinical)
    _legend(figure, inks, _unsupported(curves))
    return figure


@styled
def observed(
    points: Mapping[str, pd.DataFrame],
    quantiles: Sequence[float],
    response: str,
    note: str,
    clinical: Callable[[Any], Any] | None = None,
) -> Figure:
    inks = _inks(quantiles)
    figure, panels = style.panels(len(points), 3, 3.6, note, sharey=True)
    for axes, (name, rows) in zip(panels, points.items(), strict=True):
        _data(axes, rows)
        count = np.clip(len(rows) // _ROWS_A_BIN, 3, _MOST_BINS)
        bins = rows.groupby(pd.qcut(rows["x"], count, labels=False, duplicates="drop"))
        for quantile, ink in inks.items():
            axes.plot(bins["x"].median(), bins["value"].quantile(quantile), color=ink, zorder=3)
        axes.set_xlabel(literal(name))
    _clinical_axis(panels[0], response, clinical)
    _legend(figure, inks)
    return figure


@styled
def smooths(table: pd.DataFrame, response: str, note: str) -> Figure:
    """A row of panels for each term, and a column for each quantile."""
    inks, terms = _inks(table["quantile"].unique()), table["term"].unique()
    columns = min(len(inks), 7)
    figure, panels = style.panels(len(terms) * len(inks), columns, 2.4, note)
    for k, term in enumerate(terms):
        rows = table[table["term"] == term]
        margin = 0.05 * (rows["upper"].max() - rows["lower"].min())
        for j, (quantile, curve) in enumerate(rows.groupby("quantile")):
            axes = panels[place := k * len(inks) + j]
            axes.axhline(0, color=GREY, linewidth=0.8)
            _curve(axes, curve, inks[quantile])
            title = f"τ = {quantile:g}" + "\nunsupported" * (not curve["supported"].all())
            axes.set_title(title, size=9)
            axes.set_xlabel(literal(curve["covariate"].iloc[0]))
            axes.set_ylim(rows["lower"].min() - margin, rows["upper"].max() + margin)
            if j and place % columns:
                axes.tick_params(labelleft=False)
            else:
                axes.set_ylabel(literal(f"{term}, in {response}"))
    return figure


def _marks(axes: Axes, x: Any, y: Any, supported: np.ndarray, ink: str) -> None:
    for chosen, face in ((supported, ink), (~supported, "white")):
        axes.plot(x[chosen], y[chosen], "o", color=ink, markerfacecolor=face, markersize=4)


def _hollow_key(supported: pd.Series) -> list[Line2D]:
    hollow = Line2D([], [], color=GREY, marker="o", mfc="white", linestyle="", label="unsupported")
    return [] if supported.all() else [hollow]


@styled
def coefficients(table: pd.DataFrame, response: str, note: str) -> Figure:
    """From a table of `estimate`, `lower`, `upper` and `supported`, by quantile and term."""
    terms = table.index.unique(1)
    figure, panels = style.panels(len(terms), 3, 1.9, note, sharex=True)
    for axes, term in zip(panels, terms, strict=True):
        rows = table.xs(term, level=1)
        axes.vlines(rows.index, rows["lower"], rows["upper"], color=colour(0), linewidth=1.2)
        axes.plot(rows.index, rows["estimate"], color=colour(0), linewidth=0.8)
        _marks(axes, rows.index, rows["estimate"], rows["supported"].to_numpy(), colour(0))
        low, high = axes.get_ylim()
        if low < 0 < high:
            axes.axhline(0, color=GREY, linewidth=0.8)
        axes.set_title(literal(term), size=9)
        axes.set_xlim(0, 1.03)
    for axes in panels[-3:]:
        axes.set_xlabel("Quantile")
        axes.tick_params(labelbottom=True)
    figure.supylabel(literal(response))
    key = Line2D([], [], color=colour(0), marker="o", label="estimate, with 95% interval")
    style.legend(figure, [key, *_hollow_key(table["supported"])])
    return figure


@styled
def shares_under(table: pd.DataFrame, response: str, note: str) -> Figure:
    figure, (axes,) = style.panels(1, 1, 3.0, note)
    axes.axhline(0, color=GREY, linewidth=0.8)
    keys = []
    for k, (when, rows) in enumerate(table.groupby(level="visits", sort=False)):
        quantiles = rows.index.get_level_values("quantile")
        gap = 100 * (rows["share"].to_numpy() - quantiles)
        keys += axes.plot(quantiles, gap, color=colour(k), linewidth=0.8, label=f"{when} visits")
        _marks(axes, quantiles, gap, rows["supported"].to_numpy(), colour(k))
    axes.set(xlabel=f"Quantile of {literal(response)}", xlim=(0, 1.03))
    axes.set_ylabel("Share under the curve, less τ (points)")
    style.legend(figure, keys + _hollow_key(table["supported"]))
    return figure
