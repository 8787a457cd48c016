"""Cross-validated scores: of each subject, and of candidate models."""

import numpy as np
import pandas as pd

from bayeshiv.plots import style
from bayeshiv.plots.style import GREY, MOST_VECTOR_POINTS, Figure, colour, literal, styled


@styled
def subject_scores(table: pd.DataFrame, measure: str, limit: float, note: str = "") -> Figure:
    """Each subject's `score` in rising order, and their `pareto_k` if any has one."""
    table, weighted = table.sort_values("score"), bool(table["pareto_k"].notna().any())
    share = 100 * (np.arange(len(table)) + 0.5) / len(table)
    figure = style.new_figure(3.4, note)
    panels = figure.subplots(1, 1 + weighted, squeeze=False, sharex=True)[0]
    labels = {"score": f"Subject's score ({measure})", "pareto_k": "Pareto k"}
    kinds = {"Left out without a refit": (False, "o"), "Left out by a refit": (True, "D")}
    for axes, (column, label) in zip(panels, labels.items(), strict=False):
        for k, (name, (refitted, marker)) in enumerate(kinds.items()):
            if (chosen := table["refitted"].to_numpy() == refitted).any():
                axes.plot(
                    share[chosen], table[column][chosen], marker, color=colour(k), markersize=4,
                    label=name, rasterized=len(table) > MOST_VECTOR_POINTS,
                )  # fmt: skip
        axes.set(xlabel="Subjects, from the lowest score to the highest (%)", ylabel=label)
    if weighted:
        panels[1].axhline(limit, color=GREY, linestyle="--", label="Limit for reweighting")
    style.legend(figure, panels[-1].get_legend_handles_labels()[0])
    return figure


@styled
def ranking(table: pd.DataFrame, measure: str, note: str = "") -> Figure:
    """Each model's `difference` from the best, with twice its `difference_se` on either side."""
    figure = style.new_figure(1.3 + 0.4 * len(table), note)
    axes, places = figure.subplots(), np.arange(len(table))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.errorbar(
        table["difference"], places, xerr=2 * table["difference_se"], fmt="o", color=colour(0)
    )
    axes.set_yticks(places, [literal(name) for name in table.index])
    label = f"Score less the best model's ({measure}), with 2 standard errors"
    axes.set(xlabel=label, ylim=(len(table) - 0.5, -0.5))
    return figure
