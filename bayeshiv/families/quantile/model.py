"""The additive quantile mixed model of Geraci (2019)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.design.additive import INTERCEPT, AdditiveDesign
from bayeshiv.design.noise import laplace_error
from bayeshiv.design.regression import parse_regression
from bayeshiv.errors import DataError
from bayeshiv.families.description import (
    check_names,
    check_number,
    chosen_seed,
)
from bayeshiv.families.family import Family, Run
from bayeshiv.families.quantile import parameters, posterior, rows, simulation
from bayeshiv.families.quantile.result import QuantileFit
from bayeshiv.families.quantile.scoring import QuantileScorer
from bayeshiv.families.quantiles import Quantiles
from bayeshiv.families.simulation import shareable
from bayeshiv.graph.additive import build_graph
from bayeshiv.graph.priors import Prior
from bayeshiv.names import label


@dataclass(frozen=True, repr=False)
class AdditiveQuantile(Quantiles, Family[QuantileFit]):
    """A subject's own quantile of the response, as a sum of terms, smooths and subject effects.

    The asymmetric Laplace serves as a working likelihood. Its posterior is too narrow, so the
    fit reports calibrated estimates and intervals, and keeps the raw draws in `idata`.

    Parameters
    ----------
    formula : str
        Such as ``"sqrt(cd4) ~ s(time) + art + (1 + time | subject)"``. A viral load as the
        response is censored at the cohort's limits.
    quantile : float, or a list of them
    priors : dict
        A `Prior` for any parameter, the same at every quantile. `prior_table` shows the defaults.
    """

    title: ClassVar[str] = "Additive quantile mixed model"
    fit_type: ClassVar[type[QuantileFit]] = QuantileFit
    samplers: ClassVar[tuple[str, ...]] = ("gibbs", "nuts")

    formula: str
    quantile: float | Sequence[float] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.formula, str):
            raise DataError(
                f'formula is text, such as "sqrt(cd4) ~ s(time)", not {self.formula!r}.'
            )
        parse_regression(self.formula)
        self._check_quantile()

    def design(self, cohort: Cohort, learned: Mapping[str, Any] | None = None) -> AdditiveDesign:
        """The model joined to the cohort for fitting, with `notes` on what it leaves out."""
        return rows.for_fitting(parse_regression(self.formula), cohort, learned)

    def priors_for(self, design: AdditiveDesign) -> dict[str, Prior]:
        return parameters.priors_in_force(design, self.priors)

    def parameter_table(self, cohort: Cohort) -> pd.DataFrame:
        """Each parameter's `kind`, `meaning` and `unit`."""
        table = parameters.parameter_table(self.design(cohort))
        return self.stacked(dict.fromkeys(self.quantiles, table))

    def build(self, cohort: Cohort) -> Any:
        """The model as a plain `pm.Model`, with an independent copy for each quantile."""
        return build_graph(self.design(cohort), self.priors_on(cohort), self.quantiles)

    def _columns(self, cohort: Cohort, design: AdditiveDesign) -> list[str]:
        """The formula's columns, apart from the measurements."""
        formula = parse_regression(self.formula)
        names = [formula.response.column, *formula.covariates]
        return [name for name in names if cohort.measurement(cohort.keyword_of(name)) is None]

    def _stored_effects(self, design: AdditiveDesign) -> int:
        return super()._stored_effects(design) * len(self.quantiles)

    def _usual_draws(self, effects: int) -> int:
        return 500

    def _outcomes(self, design: AdditiveDesign) -> list[str]:
        return list(design.learned["keywords"].values())

    def _sample(self, design: AdditiveDesign, run: Run) -> Any:
        priors = parameters.priors_in_force(design, self.priors)
        sampling = posterior.Sampling(design, priors, run.sampler, run.chains, run.draws, run.ess)
        return posterior.draw(sampling, self.quantiles, run.seed, run.workers, run.progress)

    def scorer(self, fit: QuantileFit) -> QuantileScorer:
        return QuantileScorer(fit)

    def _maximise(self, design: AdditiveDesign, *options: Any) -> dict[str, Any]:
        from bayeshiv.families.quantile import crosscheck

        return crosscheck.estimate(self, design, *options)

    def _to_simulate(self, cohort: Cohort) -> AdditiveDesign:
        design = rows.every_visit(parse_regression(self.formula), cohort, None, False)
        design = design.take(rows.complete(design) & design.rows.measurable)
        design.learn()
        return design

    def truth(self, cohort: Cohort, given: Mapping[str, float] | None = None) -> dict[str, float]:
        """The values that `simulate` uses: those `given`, and realistic ones for the rest.

        With several quantiles they describe the one nearest the median.
        """
        design, given = self._to_simulate(cohort), {} if given is None else given
        check_names("truth", given, design.names)
        keyword = simulation.keyword_or_role(cohort, design.formula.response.column)
        truth = simulation.example(design, keyword, self.central) | dict(given)
        scales = design.scalar_names[len(design.fixed) :]
        for name, value in truth.items():
            check_number(f"The true {name}", value, 0 if name in scales else -np.inf)
        return {name: float(value) for name, value in truth.items()}

    def estimands(self, truth: Mapping[str, float]) -> dict[str, float]:
        if not self.several:
            return dict(truth)
        aims: dict[str, float] = {}
        for quantile in self.quantiles:
            shift = truth["sigma"] * float(laplace_error(np, quantile, self.central))
            own = {**truth, INTERCEPT: truth[INTERCEPT] + shift}
            aims |= {label((quantile, name)): x for name, x in own.items() if name != "sigma"}
        return aims

    def simulate(
        self,
        cohort: Cohort | None = None,
        truth: Mapping[str, float] | None = None,
        *,
        seed: int | None = None,
    ) -> Cohort:
        """A simulated cohort with the visits, limits and covariates of `cohort`.

        Errors are asymmetric Laplace, and each smooth is drawn with its SD in `truth`. The default
        cohort is `bayeshiv.datasets.simulated_caprisa`.
        """
        from bayeshiv.families.quantile.caprisa import simulated_caprisa

        cohort = simulated_caprisa() if cohort is None else cohort
        values, rng = self.truth(cohort, truth), np.random.default_rng(chosen_seed(seed))
        design = self._to_simulate(cohort)
        drawn = simulation.draw_cohort(cohort, design, values, self.central, rng)
        return shareable(drawn, cohort, self._columns(drawn, design))
