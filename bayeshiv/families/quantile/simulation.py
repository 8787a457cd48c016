"""Cohorts drawn from an additive quantile model."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.design.additive import INTERCEPT, AdditiveDesign
from bayeshiv.families.quantile.replication import working_values
from bayeshiv.families.quantile.rows import VIRAL_LOADS

# A usual value and SD between subjects, on the scale of each kind of column.
_USUAL = {"cd4": (500, 160), "sqrt_cd4": (22, 4), "viral_load": (3e4, 2e4)}
_USUAL |= {"log10_viral_load": (4.5, 0.6)}


def example(design: AdditiveDesign, keyword: str | None, quantile: float) -> dict[str, float]:
    """Values of a realistic size, in which no covariate matters."""
    usual, spread = _USUAL.get(keyword or "", (10, 2))
    level, higher = design.formula.response.forward(np.array([usual, usual + spread]))
    sd, variance = higher - level, (1 - 2 * quantile * (1 - quantile))
    truth = dict.fromkeys(design.names, 0.0) | {INTERCEPT: level}
    truth["sigma"] = 0.6 * sd * quantile * (1 - quantile) / np.sqrt(variance)
    for name, column in design.effects.items():
        truth[f"sd_{name}"] = sd if name == INTERCEPT else sd / 2 / np.sqrt(np.mean(column**2))
    return truth


def draw_cohort(
    cohort: Cohort,
    design: AdditiveDesign,
    truth: Mapping[str, float],
    quantile: float,
    rng: np.random.Generator,
) -> Cohort:
    """The cohort with new values at the design's rows, censored at their limits."""
    rows, response = design.rows, design.formula.response
    value = working_values(design, truth, quantile, rng)
    drawn = pd.DataFrame(
        {"value": response.inverse(value.clip(rows.lower, rows.upper))}
        | {"below": value < rows.lower, "above": value > rows.upper},
        rows.position,
    ).reindex(range(len(cohort.timeline())))
    column, keyword = drawn["value"].to_numpy(), keyword_or_role(cohort, response.column)
    if keyword in VIRAL_LOADS:
        logs = np.log10(column) if keyword == "viral_load" else column
        return cohort.with_values(drawn[["below", "above"]].eq(True).assign(log10_viral_load=logs))
    if keyword:
        return cohort.with_values(pd.DataFrame({"cd4": column.clip(0) ** (1 + (keyword != "cd4"))}))
    return cohort.with_column(response.column, column)


def keyword_or_role(cohort: Cohort, column: str) -> str | None:
    """A schedule has no measurements yet, so there a role's own name stands for it."""
    keyword = cohort.keyword_of(column) or column
    return keyword if keyword in _USUAL else None
