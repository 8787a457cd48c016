"""Estimates and intervals under several sets of priors."""

from collections.abc import Mapping

import pandas as pd

from bayeshiv.plots.intervals import forest
from bayeshiv.plots.style import Figure, literal, styled

_MOST_PANELS = 18
# In order of importance.
_REMARKS = {"sign": "sign", "estimate": "moves", "width": "width", "borderline": "borderline"}


@styled
def under_other_priors(rows: pd.DataFrame, units: Mapping[str, str], note: str = "") -> Figure:
    """A panel for each estimate that changes, and then for those that shift most.

    `rows` has `estimate`, `lower`, `upper`, `shift` and `changes`, by name and set of priors.
    """
    by_name = rows.groupby(level=0, sort=False)
    order = rows["changes"].map({kind: k for k, kind in enumerate(_REMARKS)})
    worst = order.groupby(level=0, sort=False).min()
    ranks = pd.DataFrame({"worst": worst, "shift": -by_name["shift"].agg(lambda x: x.abs().max())})
    chosen = ranks.sort_values(["worst", "shift"]).index[:_MOST_PANELS]
    names = ranks.index[ranks.index.isin(chosen)]
    tables = {name: own.droplevel(1).loc[names] for name, own in rows.groupby(level=1, sort=False)}
    figure = forest(tables, note=note)
    for axes, name in zip(figure.axes, names, strict=True):
        axes.set_xlabel(literal(units[name]), size=8, labelpad=1)
        if pd.notna(worst[name]):
            remark = [*_REMARKS.values()][int(worst[name])]
            axes.set_title(literal(f"{name}: {remark}"), size=9, weight="bold", pad=2)
    if len(names) < len(ranks):
        figure.supylabel(f"The {len(names)} of {len(ranks)} estimates that change most")
    return figure
