"""The fit of a risk model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayeshiv.design.predictors import parse_outcome
from bayeshiv.errors import DataError
from bayeshiv.families import quantities
from bayeshiv.families.description import check_number, generator
from bayeshiv.families.evidence import Replicas, Residuals, spread_over
from bayeshiv.families.risk import posterior, replication, standardised
from bayeshiv.families.risk.validated import ValidatedFit
from bayeshiv.families.simulation import prior_values
from bayeshiv.results import Check, Convergence, Exhibit, findings
from bayeshiv.results.check import by_quantity

# Repeats average over the luck of the folds, which fades as the rarer outcome gets commoner.
_ENOUGH_HELD_OUT = 2500


@dataclass(frozen=True, eq=False, repr=False)
class RiskFit(ValidatedFit):
    """A posterior of log odds ratios, pooled over the imputations."""

    row: ClassVar[str] = "subject"

    @cached_property
    def parameters(self) -> pd.DataFrame:
        return posterior.parameter_table(self.design)

    @cached_property
    def convergence(self) -> Convergence:
        draws = np.stack([*self.population().values()], axis=-1)
        apart = posterior.by_imputation(self.idata, draws)
        return posterior.convergence(self.design.names, apart, self._diverged)

    @property
    def notes(self) -> list[str]:
        return [*filter(None, [self.idata.attrs.get("recalibrated")]), *super().notes]

    def comparable(self) -> pd.DataFrame:
        self._refuse_if_recalibrated("Compare")
        return super().comparable()

    @property
    def _interacts(self) -> bool:
        return any(len(term) > 1 for term in self.design.recipe.terms)

    # Predictions.

    def predict(
        self, cohort: Any = None, *, seed: int | None = None, new_subjects: bool = False
    ) -> pd.DataFrame:
        """Each subject's risk of failure, in order, with its 95% interval.

        `estimate` is the risk at the posterior mean. A missing predictor is `imputed` from the
        subject's others, never from their outcome. `extrapolated` marks a value outside the fitted
        range.
        """
        self.warn_unless_converged()
        table = everyone = self.predictors(cohort)
        # Someone whom the fit left out may have a level that it never saw, and gets no estimate.
        for name, known in self.design.recipe.levels.items() if cohort is None else ():
            table = table[table[name].isna() | table[name].isin(known)] if known else table
        return self.equation.predict(everyone, table, generator(self, seed))

    def derived(self, by: str | None = None) -> pd.DataFrame:
        """The cohort's mean risk, as if everyone had each level of `by`, and the differences."""
        self.warn_unless_converged()
        risks = standardised.by_level(self.design, self._some_draws(), by)
        found = {level: {"risk": draws} for level, draws in risks.items()}
        return quantities.by_group(found, {"risk": "chance of failure"}, by)

    # Odds ratios and points.

    def odds_ratios(self) -> pd.DataFrame:
        """Medians with 95% intervals. A number's is `per` a round step near its SD."""
        self.warn_unless_converged()
        rows = {}
        for name, x in zip(
            self.design.coefficients[1:], self.design.matrices[0].T[1:], strict=True
        ):
            step = 1.0 if np.isin(x, (0, 1)).all() else float(f"{x.std():.1g}")
            ratios = np.exp(np.quantile(step * self._coefficients[name], [0.5, 0.025, 0.975]))
            rows[name] = *ratios, step
        columns = ["estimate", "lower", "upper", "per"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("term")

    def plot_odds_ratios(self) -> Any:
        from bayeshiv.plots.risk import odds_ratios

        return odds_ratios(self.odds_ratios(), self.caution)

    def nomogram(self) -> Any:
        """Has `points(term, value)`, and `risk(total)`, which gives back `predict`'s estimate."""
        from bayeshiv.families.risk.score import nomogram

        self.warn_unless_converged()
        return nomogram(self.design, self._coefficients.mean())

    def plot_nomogram(self) -> Any:
        from bayeshiv.plots.nomogram import nomogram

        return nomogram(self.nomogram(), self.caution)

    def points(self, most: int = 10) -> Any:
        """A `Score` of whole points, in which the strongest term is worth `most`."""
        from bayeshiv.families.risk.score import score

        check_number("most", most, 1, whole=True)
        self._refuse_if_recalibrated("Take points from")
        if self._interacts:
            raise DataError("An interaction cannot be put in bands of points. Use nomogram().")
        return score(self, most)

    # The evidence for checks.

    @property
    def checkable(self) -> bool:
        return not self._recalibrated

    @classmethod
    def prior_replicas(
        cls, model: Any, cohort: Any, design: Any, draws: int, rng: np.random.Generator
    ) -> Sequence[Replicas]:
        values = prior_values(posterior.graph(model, design), design.coefficients, draws, rng)
        return [replication.events(design, pd.DataFrame(values), by_risk=False)]

    def _first_imputation(self, draws: int) -> pd.DataFrame:
        self._refuse_if_recalibrated("Check")
        own = self._coefficients[posterior.imputation_of(self.idata).ravel() == 0]
        return own.iloc[spread_over(len(own), draws)]

    def replicas(self, draws: int, rng: np.random.Generator) -> Sequence[Replicas]:
        return [replication.events(self.design, self._first_imputation(draws), by_risk=True)]

    def residuals(self, draws: int, rng: np.random.Generator) -> Sequence[Residuals]:
        return [replication.residuals(self.design, self._first_imputation(draws))]

    # The report.

    def exhibits(self, groupings: Sequence[str | None]) -> Iterator[Exhibit]:
        text = "Posterior medians with 95% intervals. A number's ratio is per the step shown."
        ratios = self.odds_ratios()
        steps = ratios["per"].map("{:g}".format).to_dict()
        found = findings.of_ratios(ratios, "odds of the outcome are", steps, self.parameters)
        yield Exhibit("Odds ratios", text, ratios, self.plot_odds_ratios(), found)
        text = "Add each term's points, and read the risk under their total."
        yield Exhibit("Nomogram", text, figure=self.plot_nomogram())
        if self.design.rarer > 1 and not (self._recalibrated or self._interacts):
            score = self.points()
            yield Exhibit("Points", score.sentence, score.table)
            text = "Among the fitted subjects, so it is optimistic."
            yield Exhibit("Risk by total", text, score.risks.drop(columns=["lower", "upper"]))
        text = "The mean risk, with each level given to the whole cohort in turn."
        for by in groupings:
            table = self.derived(by).drop(columns="infinite")
            found = findings.of_quantities(table, by) if by == groupings[0] else []
            yield Exhibit("Risk" + f" by {by}" * bool(by), text, by_quantity(table), findings=found)

    def diagnostics(self) -> Iterator[Exhibit]:
        from bayeshiv.clinical.groups import baseline_table
        from bayeshiv.families.risk import steps

        design = self.design
        failed = pd.Series(np.where(design.outcome, "failed", "did not fail"), design.table.index)
        yield Exhibit("Predictors by outcome", "", baseline_table(design.table, failed))
        if self.design.excluded:
            table = steps.included_against_excluded(
                self.cohort, parse_outcome(self.model.formula)[0], [*design.table]
            )
            yield Exhibit(
                "Included against excluded", "Those with no outcome were excluded.", table
            )
        if len(design.copies) > 1 or np.isnan(design.values).any():
            yield Exhibit(
                "Missing values",
                "Before and after imputation.",
                self.imputed().table,
                self.imputed().plot(),
            )

    def imputed(self) -> Any:
        """The `Imputations` that the fit rests on, with distributions before and after."""
        from bayeshiv.families.risk.steps import Imputations

        design = self.design
        return Imputations(design.table, design.recipe.levels, design.copies, self.caution)

    def checks(self) -> list[Check]:
        if (rarer := self.design.rarer) < 4 or self._recalibrated:
            return []
        repeats = int(np.clip(_ENOUGH_HELD_OUT // rarer, 1, 5))
        return [self.cross_validate(folds=min(10, rarer // 2), repeats=repeats, progress=False)]
