"""The fit of a triage model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bayeshiv.clinical.triage import Visits
from bayeshiv.families import quantities
from bayeshiv.families.evidence import Replicas, Residuals, spread_over
from bayeshiv.families.simulation import prior_values
from bayeshiv.families.triage import performance, posterior, replication
from bayeshiv.families.triage.applying import Triage
from bayeshiv.families.triage.joining import TriageDesign
from bayeshiv.families.triage.rule import Rule, learning_visits
from bayeshiv.families.triage.terms import SCALES
from bayeshiv.results import Check, Exhibit, Fit
from bayeshiv.results.check import by_quantity
from bayeshiv.sampling import gaussian, marginal

_DRAWS, _MOST_ROWS = 1000, 2000
_EXAMPLE_PRICES = {"cd4": 20.0, "blood_count": 0.8}


@dataclass(frozen=True, eq=False, repr=False)
class TriageFit(Triage, Fit):
    """A posterior of the change-point model, with the rule that is tuned on its forecasts."""

    model: Any
    warn_unless_converged = Fit.warn_unless_converged

    @property
    def _certified(self) -> bool:
        return self.model.rule == "calibrated"

    def _forecasts(self, part: TriageDesign | None) -> tuple[Rule, Visits]:
        design, draws = part or self.design, self.draws()
        priors = posterior.priors_in_force(self.design, self.model.priors)
        problem, own = posterior.problem(design, priors), draws[design.terms.names].to_numpy()
        spreads = draws[design.spreads].mean().to_numpy()
        coefficients = own.mean(axis=0), np.atleast_2d(np.cov(own.T))
        if part:
            spreads = gaussian.natural(marginal.mode(problem, gaussian.unconstrained(spreads))[0])
            coefficients = problem.conditional(spreads)
        rule = Rule(design.terms, self.model.threshold, self.model.update, *coefficients, spreads)
        return rule, learning_visits(rule, design, problem if self._certified else None)

    @property
    def notes(self) -> list[str]:
        return [*filter(None, [self._why_everyone]), *super().notes]

    def decisions(self) -> pd.Series:
        """Whether each visit after the baseline would be tested, had the rule been followed."""
        return pd.Series(self.rule.replay(self._learning[1]).test, name="test")

    def derived(self, by: str | None = None) -> pd.DataFrame:
        """The count at a typical visit and the share of low ones, by "time" or the model's `site`.

        Both are what the model expects from the baselines and markers of those visits.
        """
        self.warn_unless_converged()
        design, scale, draws = self.design, SCALES[self.model.scale], self.draws()
        draws, found = draws.iloc[spread_over(len(draws), min(len(draws), _DRAWS))], {}
        coefficients = draws[design.terms.names].to_numpy()
        sigma, level, slope, rho = gaussian.padded(draws[design.spreads].to_numpy())[..., None]
        chosen = performance.groups(by, design.fitted, design.terms.time_unit, self.cohort)
        for name, rows in (chosen or {"all": design.fitted.time > 0}).items():
            typical = scale.to_count(coefficients @ design.matrix[rows].mean(axis=0))
            # Evenly spaced by forecast, a few thousand visits give the share to four decimals.
            order = np.flatnonzero(rows)[
                np.argsort(design.matrix[rows] @ coefficients.mean(axis=0))
            ]
            count = min(len(order), _MOST_ROWS)
            some = order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]
            t = design.fitted.time[some]
            sd = np.sqrt(sigma**2 + level**2 + 2 * rho * level * slope * t + (slope * t) ** 2)
            gaps = scale.of_count(self.model.threshold) - coefficients @ design.matrix[some].T
            found[name] = {"typical_cd4": typical, "share_low": ndtr(gaps / sd).mean(axis=1)}
        units = {"typical_cd4": "cells/µL", "share_low": "share of visits"}
        return quantities.by_group(found, units, by)

    @classmethod
    def prior_replicas(
        cls, model: Any, cohort: Any, design: Any, draws: int, rng: np.random.Generator
    ) -> Sequence[Replicas]:
        values = prior_values(model.build(cohort), design.names, draws, rng)
        return [replication.measurements(design, values, rng)]

    def _some_draws(self, count: int) -> dict[str, np.ndarray]:
        chains = self.population().items()
        return {name: x.ravel()[spread_over(x.size, count)] for name, x in chains}

    def replicas(self, draws: int, rng: np.random.Generator) -> Sequence[Replicas]:
        return [replication.measurements(self.design, self._some_draws(draws), rng)]

    def residuals(self, draws: int, rng: np.random.Generator) -> Sequence[Residuals]:
        return [replication.residuals(self.design, self._some_draws(draws), rng)]

    def exhibits(self, groupings: Sequence[str | None]) -> Iterator[Exhibit]:
        for by in ("time", *filter(None, groupings)):
            check = self.performance(by)
            table = by_quantity(check.table.loc[:, ["miss_rate", "saved"], :])
            low = f"A low count is one of {self.model.threshold:g} cells/µL or less."
            findings = [f"{check.sentence} {low}"] * (by == "time")
            yield Exhibit(check.title, check.sentence, table, check.plot(), findings=findings)
        if self.rule.reason:
            return
        text = "What other targets for the miss rate would spare, on the fitted cohort."
        yield Exhibit("Trade-off", text, figure=self.plot_trade_off())
        prices = _EXAMPLE_PRICES | ({} if self.model.markers else {"blood_count": 0.0})
        text = "At example prices of {cd4:g} for a CD4 test and {blood_count:g} for the markers."
        yield Exhibit("Costs", text.format(**prices), self.costs(**prices))

    def checks(self) -> list[Check]:
        return (
            []
            if self.rule.reason
            else [self.cross_validate(folds=min(10, len(self.design.patients)))]
        )
