"""Quantiles of viral load, CD4 measured with error, and death, as one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.design import formulas
from bayeshiv.design.curves import LN10
from bayeshiv.design.joint import JointDesign
from bayeshiv.design.noise import laplace_error
from bayeshiv.design.trend import parse_trend
from bayeshiv.errors import DataError
from bayeshiv.families import identification, parameters
from bayeshiv.families.decay import ViralDecay
from bayeshiv.families.description import check_choice, check_number, chosen_seed
from bayeshiv.families.family import Family, Run
from bayeshiv.families.joint import macs, posterior, simulation
from bayeshiv.families.joint.joining import joined, open_in_hazard
from bayeshiv.families.joint.parameters import submodels
from bayeshiv.families.joint.result import JointFit
from bayeshiv.families.joint.scoring import JointScorer
from bayeshiv.families.posterior import SAMPLERS
from bayeshiv.families.quantiles import Quantiles
from bayeshiv.families.retention import CD4, DEATH, VIRAL_LOAD
from bayeshiv.families.simulation import checked_truth
from bayeshiv.graph.mixed import build_graph
from bayeshiv.graph.priors import Prior
from bayeshiv.names import label

MOST_CUTS = 20


@dataclass(frozen=True, kw_only=True, repr=False)
class JointSurvival(Quantiles, Family[JointFit]):
    """Two-phase viral decay that depends on CD4, a mixed model of CD4, and the hazard of death.

    A subject's first rate depends on their baseline CD4, and their second on their true CD4 at each
    visit. The hazard is constant between `cuts`, times the exponential of its terms.

    Parameters
    ----------
    quantile : float, a list of them, or None
        Of a subject's viral loads. None gives normal errors.
    hazard : str
        A formula of subject-level columns, subject effects such as `lambda1` or `cd4_time`, and
        `cd4`, the current true value. By default "lambda1 + lambda2", or "cd4" for that marker.
    cuts : list of float, optional
        Times at which the baseline hazard may change. By default they share the deaths evenly.
    marker : {"viral_load", "cd4"}
        "cd4" leaves viral load out: the usual joint model of CD4, with normal errors, and death.
    cd4_model : str
        A formula of time and subject-level columns. With no response it models standardised CD4,
        or the square root for ``marker="cd4"``; or write one, as in ``"log(cd4) ~ ..."``.
    cd4 : {"true", "observed", None}
        "observed" takes the last count for the true CD4, which is biased and here for comparison.
        None, or False, leaves CD4 out.
    covariance, covariates, priors, baseline_days
        As for `ViralDecay`. The covariance is within each marker.
    """

    title: ClassVar[str] = "Joint model of HIV markers and survival"
    fit_type: ClassVar[type[JointFit]] = JointFit
    samplers: ClassVar[tuple[str, ...]] = tuple(SAMPLERS)

    baseline_days: float = 30
    covariates: Mapping[str, str] | None = None
    covariance: str = "full"
    cd4: str | None = "true"
    cd4_model: str = "time + (1 + time | subject)"
    marker: str = "viral_load"
    cuts: Sequence[float] | None = None
    hazard: str | None = None
    quantile: float | Sequence[float] | None = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "cd4", None if self.cd4 is False else self.cd4)
        check_choice("marker", self.marker, ["viral_load", "cd4"])
        check_choice("cd4", self.cd4, ["true", "observed", None])
        self._freeze("covariates", self.decay.covariates)
        for option, formula in (("hazard", self.hazard_formula), ("cd4_model", self.cd4_model)):
            if not isinstance(formula, str):
                raise DataError(f"{option} is a formula in quotation marks, not {formula!r}.")
        formulas.parse(self.hazard_formula)
        parse_trend(self.cd4_model)
        if self.quantile is not None:
            self._check_quantile()
        if self.marker == "cd4":
            if self.quantile not in (None, 0.5) or self.covariates or self.cd4 != "true":
                raise DataError(
                    'quantile, covariates and cd4 describe the viral load, which marker="cd4" '
                    "leaves out. Remove them; covariates of CD4 go in cd4_model."
                )
            object.__setattr__(self, "quantile", None)
        if self.cuts is not None:
            cuts = list(self.cuts) if np.ndim(self.cuts) == 1 else [None]
            for cut in cuts:
                check_number("Each of a list of cuts", cut, 0)
            if len(cuts) > MOST_CUTS or any(a >= b for a, b in pairwise([0, *cuts])):
                raise DataError(f"cuts are at most {MOST_CUTS} times after 0, in rising order.")
            object.__setattr__(self, "cuts", tuple(map(float, cuts)))  # type: ignore[arg-type]

    @property
    def decay(self) -> ViralDecay:
        """The viral load's model, without CD4 or survival."""
        covariates = {} if self.covariates is None else self.covariates
        return ViralDecay(
            covariance=self.covariance, covariates=covariates, baseline_days=self.baseline_days
        )

    @property
    def hazard_formula(self) -> str:
        default = "cd4" if self.marker == "cd4" else "lambda1 + lambda2"
        return default if self.hazard is None else self.hazard

    def design(self, cohort: Cohort, learned: Mapping[str, Any] | None = None) -> JointDesign:
        """The model joined to the cohort for fitting, with `notes` on what it leaves out."""
        return joined(self, cohort, learned, fitting=True)

    def priors_for(self, design: JointDesign) -> dict[str, Prior]:
        priors = posterior.priors_for(self, design)
        return {name: priors[name] for name in design.names if name in priors} | priors

    def parameter_table(self, cohort: Cohort) -> pd.DataFrame:
        """Each population parameter's `stage`, `kind`, `meaning` and `unit`."""
        design = self.design(cohort)
        table = parameters.parameter_table(design, submodels(self, design))
        if self.quantile is not None:
            table.loc[["P1", "P2"], "meaning"] += ", at the quantile"
            table.loc["sigma", "meaning"] = "scale of the working likelihood"
        return self.stacked(dict.fromkeys(self.quantiles, table))

    def build(self, cohort: Cohort) -> Any:
        """The model as a plain `pm.Model`, to inspect or extend. It has one quantile."""
        if self.several:
            raise DataError("A graph has one quantile. Build JointSurvival(quantile=...) for each.")
        design = self.design(cohort)
        return build_graph(design, posterior.priors_for(self, design))

    def _stored_effects(self, design: JointDesign) -> int:
        runs = len(self.quantiles) + (self.quantile is not None)
        return super()._stored_effects(design) * runs

    def _outcomes(self, design: JointDesign) -> list[str]:
        return [DEATH, *[VIRAL_LOAD] * (self.marker != "cd4"), *[CD4] * bool(design.trend)]

    def _sample(self, design: JointDesign, run: Run) -> Any:
        return posterior.draw(self, design, run)

    def scorer(self, fit: JointFit) -> JointScorer:
        return JointScorer(fit)

    def _maximise(self, design: JointDesign, *options: Any) -> dict[str, Any]:
        from bayeshiv.families.joint import crosscheck

        identification.refuse([*identification.open_questions(design), *open_in_hazard(design)])
        return crosscheck.estimate(self, design, *options)

    def truth(self, cohort: Cohort, given: Mapping[str, float] | None = None) -> dict[str, float]:
        """The values that `simulate` uses: those `given`, and realistic ones for the rest."""
        design = joined(self, cohort, planned=True)
        return checked_truth(design, simulation.example(design), {} if given is None else given)

    def estimands(self, truth: Mapping[str, float]) -> dict[str, float]:
        """A fit chooses its own cuts and scale of CD4, so what depends on those has no truth."""
        standardised = self.marker != "cd4" and "~" not in self.cd4_model
        moving = ["log_hazard_"] * (self.cuts is None or "hazard~cd4" in truth)
        moving += ["cd4_", "sd_cd4_", "delta", "hazard~cd4"] * standardised
        aims = {name: x for name, x in truth.items() if not name.startswith(tuple(moving))}
        if not self.several:
            return aims
        found: dict[str, float] = {}
        for quantile in self.quantiles:
            shift = LN10 * truth["sigma"] * float(laplace_error(np, quantile, self.central))
            own = aims | {name: truth[name] + shift for name in ("P1", "P2")}
            found |= {label((quantile, name)): x for name, x in own.items() if name != "sigma"}
        return found

    def simulate(
        self,
        cohort: Cohort | None = None,
        truth: Mapping[str, float] | None = None,
        *,
        seed: int | None = None,
    ) -> Cohort:
        """A simulated cohort with the planned visits, limits and covariates of `cohort`.

        Visits stop at death. With quantiles, errors are asymmetric Laplace at the one nearest the
        median. The default plan is that of `bayeshiv.datasets.simulated_macs`.
        """
        rng = np.random.default_rng(chosen_seed(seed))
        cohort = macs.plan(200, rng) if cohort is None else cohort
        return simulation.draw_cohort(self, cohort, self.truth(cohort, truth), rng)
