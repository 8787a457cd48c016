"""A logistic model of virologic failure, with the pipeline that prepares its predictors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayeshiv.cohort import Cohort
from bayeshiv.design.additive import INTERCEPT
from bayeshiv.design.predictors import INDEX, parse_outcome, reads
from bayeshiv.errors import DataError
from bayeshiv.families.description import (
    check_choice,
    check_names,
    check_number,
    chosen_seed,
    listed_names,
)
from bayeshiv.families.family import Family, Run
from bayeshiv.families.risk import pipeline, posterior
from bayeshiv.families.risk.result import RiskFit
from bayeshiv.families.risk.scoring import RiskScorer
from bayeshiv.families.simulation import simulated_names
from bayeshiv.graph.priors import Prior
from bayeshiv.graph.shrinkage import SCALE, SHRINKAGES

_USUAL_RISK = 0.1


@dataclass(frozen=True, repr=False)
class FailureRisk(Family[RiskFit]):
    """The chance of a yes-or-no outcome for each subject, by logistic regression.

    Parameters
    ----------
    formula : str
        Of subject-level columns, such as ``"failed ~ adherence + cd4"``.
    select : {None, "lasso", "horseshoe"}
        Shrink the coefficients that have no prior of their own, by the Bayesian lasso or the
        regularised horseshoe.
    index : list of str
        Laboratory values from which stepwise selection builds the term `fsi`.
    cutoffs : bool, list or dict
        Split every number, or those listed, at Youden's cut-off; or give the cut-offs by name.
    imputations : int
        Missing predictors are imputed this many times, and the posteriors pooled.
    max_missing : float
        A predictor that is missing for a larger share of the subjects is refused.
    priors : dict
        A `Prior` for any parameter. `prior_table` shows the defaults.
    """

    title: ClassVar[str] = "Risk of virologic failure"
    fit_type: ClassVar[type[RiskFit]] = RiskFit
    samplers: ClassVar[tuple[str, ...]] = ("fast", "nuts")

    formula: str
    select: str | None = None
    index: Sequence[str] = ()
    cutoffs: bool | Sequence[str] | Mapping[str, float] = False
    imputations: int = 10
    max_missing: float = 0.4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.formula, str):
            raise DataError(f'formula is text, such as "failed ~ cd4", not {self.formula!r}.')
        outcome, terms = parse_outcome(self.formula)
        check_choice("select", self.select, [None, *SHRINKAGES])
        check_number("imputations", self.imputations, 2, whole=True, most=pipeline.MOST_IMPUTATIONS)
        check_number("max_missing", self.max_missing, 0, most=1)
        object.__setattr__(self, "index", listed_names("index", self.index))
        if self.index and (INDEX not in reads(terms) or {INDEX, outcome} & set(self.index)):
            raise DataError(
                f"index lists other columns to build {INDEX} from; the formula must name {INDEX}."
            )
        if isinstance(self.cutoffs, Mapping):
            for name, cutoff in self.cutoffs.items():
                check_number(f"The cut-off of {name}", cutoff, -np.inf)
            self._freeze("cutoffs", self.cutoffs)
        elif not isinstance(self.cutoffs, bool):
            object.__setattr__(self, "cutoffs", listed_names("cutoffs", self.cutoffs))

    @property
    def other_names(self) -> tuple[str, ...]:
        return (SCALE,) * bool(self.select)

    def design(
        self, cohort: Cohort, learned: Mapping[str, Any] | None = None
    ) -> pipeline.RiskDesign:
        """The model joined to the cohort for fitting, with `notes` on what it leaves out."""
        return pipeline.joined(self, cohort, learned)

    def priors_for(self, design: pipeline.RiskDesign) -> dict[str, Prior]:
        return posterior.priors_in_force(self, design)

    def parameter_table(self, cohort: Cohort) -> pd.DataFrame:
        """Each parameter's `kind`, `meaning` and `unit`."""
        return posterior.parameter_table(self.design(cohort))

    def build(self, cohort: Cohort) -> Any:
        """The model as a plain `pm.Model`, on the first imputation if any value is missing."""
        return posterior.graph(self, self.design(cohort))

    def _columns(self, cohort: Cohort, design: pipeline.RiskDesign) -> list[str]:
        return [parse_outcome(self.formula)[0], *pipeline.predictor_names(self)]

    def _stored_effects(self, design: pipeline.RiskDesign) -> int:
        return 0

    def _sample(self, design: pipeline.RiskDesign, run: Run) -> Any:
        return posterior.draw(self, design, run)

    def _finished(self, fit: RiskFit, design: pipeline.RiskDesign) -> RiskFit:
        # It is what the fit would work out again, imputations and all.
        vars(fit)["design"] = design
        return fit

    def _for_reference(self) -> Self:
        return replace(self, select=None, priors={})

    def scorer(self, fit: RiskFit) -> RiskScorer:
        return RiskScorer(fit)

    def _maximise(self, design: pipeline.RiskDesign, *options: Any) -> dict[str, Any]:
        from bayeshiv.families.risk import crosscheck

        return crosscheck.estimate(design, *options)

    def _planned(self, cohort: Cohort) -> pipeline.RiskDesign:
        """The design with a stand-in outcome, which must shape no term."""
        if self.index or (self.cutoffs and not isinstance(self.cutoffs, Mapping)):
            raise DataError(
                "An index and Youden cut-offs follow the outcome, so they have no truth."
            )
        table = pipeline.subject_table(cohort, pipeline.predictor_names(self))
        return self.design(self._cohort_of(table, np.arange(len(table)) % 2))

    def _cohort_of(self, table: pd.DataFrame, outcome: np.ndarray) -> Cohort:
        columns = {"subject": simulated_names(len(table)), parse_outcome(self.formula)[0]: outcome}
        return Cohort(subjects=table.reset_index(drop=True).assign(**columns), simulated=True)

    def truth(self, cohort: Cohort, given: Mapping[str, float] | None = None) -> dict[str, float]:
        """The values that `simulate` uses: those `given`, else no effect and a 10% risk."""
        design, given = self._planned(cohort), {} if given is None else given
        check_names("truth", given, design.coefficients)
        for name, value in given.items():
            check_number(f"The true {name}", value, -np.inf)
        truth = {name: float(given.get(name, 0)) for name in design.coefficients}
        usual = logit(_USUAL_RISK) - design.matrices[0].mean(axis=0) @ [*truth.values()]
        return truth | {INTERCEPT: float(given.get(INTERCEPT, usual))}

    def simulate(
        self,
        cohort: Cohort | None = None,
        truth: Mapping[str, float] | None = None,
        *,
        seed: int | None = None,
    ) -> Cohort:
        """New outcomes for the predictors of `cohort`, with its gaps and new names.

        The default cohort is `bayeshiv.datasets.simulated_failure`.
        """
        from bayeshiv.families.risk.hubei import simulated_failure

        cohort = simulated_failure() if cohort is None else cohort
        design, rng = self._planned(cohort), np.random.default_rng(chosen_seed(seed))
        risk = expit(design.matrices[0] @ [*self.truth(cohort, truth).values()])
        return self._cohort_of(design.table, rng.random(len(risk)) < risk)
