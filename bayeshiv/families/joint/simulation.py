"""Simulated counts, deaths and viral loads on a cohort's planned visits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.design import subjects
from bayeshiv.design.joint import JointDesign
from bayeshiv.design.noise import laplace_error
from bayeshiv.design.stages import Rows, Stage
from bayeshiv.errors import DataError
from bayeshiv.families.joint import survival
from bayeshiv.families.joint.joining import USUAL_COUNT, USUAL_SPREAD, joined
from bayeshiv.families.simulation import viral_columns, with_truth
from bayeshiv.units import days_in

# Deaths are placed between this many times, which is exact while the hazard does not follow CD4.
_TIMES = 60


def example(design: JointDesign) -> dict[str, float]:
    """Values for a cohort that is followed for years, with no effect of CD4 or on the hazard."""
    year = days_in(design.time_unit) / days_in("year")
    truth: dict[str, Any] = {"P1": 11, "lambda1": 25 * year, "P2": 5.0, "lambda2": 0.3 * year}
    truth |= {"sd_P1": 1.4, "sd_lambda1": 5 * year, "sd_P2": 1.3, "sd_lambda2": 0.4 * year}
    truth["sigma"] = 0.35 if isinstance(design.errors, str) else 0.11
    truth |= dict.fromkeys(design.hazard.pieces if design.hazard else [], np.log(0.07 * year))
    if design.trend and design.cd4_terms:
        rows = design.rows["cd4"]
        usual, above = design.trend.forward(np.array([USUAL_COUNT, USUAL_COUNT + USUAL_SPREAD]))
        step, (intercept, *others) = above - usual, design.cd4_terms
        truth |= {intercept: usual - 0.3 * step, f"sd_{intercept}": 0.8 * step}
        for name, x in zip(others, design.cd4_columns(rows.subject, rows.time), strict=True):
            scale = step / (x.std() or 1)
            truth |= {name: 0.3 * scale * np.array_equal(x, rows.time), f"sd_{name}": 0.2 * scale}
        truth["delta"] = 0.45 * step
    return truth


def _deaths(
    design: JointDesign, population: Any, own: Any, exact: bool, rng: np.random.Generator
) -> pd.DataFrame:
    """Follow-up ends with a subject's last visit, unless a survivor's goes on longer."""
    assert design.hazard
    count, visits = len(design.subjects), design.rows[design.stages[-1].name]
    # A real death must not show, so the dead get the survivors' usual follow-up.
    ends = pd.Series(design.follow_up.ended).mask(design.follow_up.died)
    end = np.nan_to_num(ends.mask(design.follow_up.died, ends.median()))
    np.maximum.at(end, visits.subject, visits.time)
    cuts = np.minimum(np.array([design.hazard.cuts]), end[:, None])
    times = np.sort(np.hstack([np.outer(end, np.linspace(0, 1, _TIMES)), cuts]), axis=1)
    hazards = survival.cumulative_hazard(design, population, own, np.arange(count), times)
    (death,) = survival.time_of_death(hazards, times, rng.standard_exponential((1, count)))
    died = np.isfinite(death)
    if exact:
        return pd.DataFrame({"event": died, "event_time": np.where(died, death, end)})
    before, seen = visits.time < death[visits.subject], np.zeros(count)
    np.maximum.at(seen, visits.subject[before], visits.time[before])
    np.minimum.at(end, visits.subject[~before], visits.time[~before])
    return pd.DataFrame({"event": died, "event_time": end, "last_seen": np.where(died, seen, end)})


def draw_cohort(
    model: Any, cohort: Cohort, truth: Mapping[str, float], rng: np.random.Generator
) -> Cohort:
    """The viral loads come last, so that they follow CD4 on the scale that a fit will give it."""
    if model.cd4 == "observed":
        raise DataError('cd4="observed" has no model of the counts to simulate. Use cd4="true".')
    design, drawn = joined(model, cohort, planned=True), cohort
    normals = rng.standard_normal((len(design.effect_names), len(design.subjects)))
    population = {name: np.array([value]) for name, value in truth.items()}
    own = subjects.own_values(design.stages, population, design.covariates, normals)

    def level(design: JointDesign, stage: Stage, rows: Rows) -> np.ndarray:
        who = subjects.at_rows(population, own, design.terms, rows.subject)
        return design.level(np, stage, who, rows.time, design.cd4_columns(rows.subject, rows.time))[
            0
        ]

    if trend := design.trend:
        rows, counts = design.rows["cd4"], np.full(len(cohort.timeline()), np.nan)
        rows = rows.where(rows.measurable)
        values = rng.normal(level(design, design.stages[0], rows), truth["delta"])
        counts[rows.position] = trend.counts(values)
        drawn = cohort.with_values(pd.DataFrame({"cd4": counts}))
        design = replace(design, trend=replace(trend, centre=float(values.mean())))
    recorded = "event_time" in cohort.roles
    exact = "last_seen" not in cohort.roles if recorded else model.marker == "cd4"
    drawn = drawn.with_outcomes(_deaths(design, population, own, exact, rng))
    if stage := design.stage("decay"):
        final = joined(model, drawn, planned=True)
        if trend and final.trend:
            seen = final.rows["cd4"].observed.value
            centre, spread = seen.mean(), seen.std(ddof=1) if trend.standardised else 1
            final = replace(final, trend=replace(final.trend, centre=float(centre)))
            population |= {name: population[name] / spread for name in final.slopes}
        rows = final.rows["decay"].where(final.rows["decay"].measurable)
        if model.central is None:
            errors = rng.standard_normal(len(rows))
        else:
            errors = laplace_error(np, rng.random(len(rows)), model.central)
        loads = replace(rows, value=level(final, stage, rows) + truth["sigma"] * errors)
        drawn = drawn.with_values(pd.DataFrame(viral_columns([loads], len(drawn.timeline()))))
    return with_truth(drawn, cohort, design, {name: x[0] for name, x in own.items()})
