"""The nonlinear mixed models' shared methods. A family supplies its stages, rows and quantities."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.cohort.core import require_cohort
from bayeshiv.design import formulas
from bayeshiv.design.stages import Design, Rows
from bayeshiv.design.visits import Visits
from bayeshiv.errors import DataError
from bayeshiv.families import assembly, identification, parameters, posterior, simulation
from bayeshiv.families.curve_fit import CurveFit
from bayeshiv.families.curve_scoring import CurveScorer
from bayeshiv.families.description import (
    check_choice,
    check_names,
    check_number,
    chosen_seed,
)
from bayeshiv.families.family import REPLICATES, Family, Run
from bayeshiv.families.parameters import Submodel
from bayeshiv.families.quantities import Quantity
from bayeshiv.families.retention import CD4, VIRAL_LOAD
from bayeshiv.families.starts import central_start
from bayeshiv.graph.mixed import build_graph
from bayeshiv.graph.priors import Prior
from bayeshiv.parallel import Workers
from bayeshiv.results import Estimate


@dataclass(frozen=True, kw_only=True, repr=False)
class MixedModel(Family[CurveFit]):
    """Curves whose parameters vary between subjects, fitted to censored measurements."""

    fit_type: ClassVar[type[CurveFit]] = CurveFit
    samplers: ClassVar[tuple[str, ...]] = tuple(posterior.SAMPLERS)

    baseline_days: float = 30
    covariates: Mapping[str, str] = field(default_factory=dict)
    covariance: str = "full"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("covariance", self.covariance, ["full", "diagonal"])
        check_number("baseline_days", self.baseline_days, 0)
        names = [name for part in self.submodels() for name in part.stage.parameters]
        check_names("covariates", self.covariates, names)
        for name, formula in self.covariates.items():
            if not isinstance(formula, str):
                raise DataError(f'The covariates of {name} are a formula, such as "arm + age".')
            formulas.variables(formula)
        self._freeze("covariates", self.covariates)

    # What a family supplies.

    @abstractmethod
    def submodels(self) -> list[Submodel]:
        """Every stage that the model can have, in order, with time in days."""

    @abstractmethod
    def rows(self, visits: Visits) -> dict[str, Rows]:
        """The visits of each stage."""

    @abstractmethod
    def quantities(self, design: Design, **options: Any) -> dict[str, Quantity]:
        """The clinical quantities of `Fit.derived`."""

    @abstractmethod
    def example(self, time_unit: str) -> dict[str, float]:
        """Realistic values of the population parameters, for simulation."""

    @abstractmethod
    def example_schedule(self) -> Cohort:
        """A realistic schedule of visits, for simulation."""

    def stages_for(self, rows: Mapping[str, Rows], wanted: set[str]) -> list[str]:
        """The stages to fit, of which the data or a simulation's truth inform those `wanted`."""
        return list(rows)

    def exclusions(self, design: Design) -> dict[str, np.ndarray]:
        """Which subjects to leave out of a fit, by reason."""
        return {}

    def formulas(self) -> dict[str, list[str]]:
        """The covariate formulas of each parameter."""
        return {name: [formula] for name, formula in self.covariates.items()}

    # Joining the model to a cohort.

    def parts(self, time_unit: str) -> dict[str, Submodel]:
        return {part.stage.name: part.converted(time_unit) for part in self.submodels()}

    def _joined(
        self, cohort: Cohort, learned: Mapping[str, Any] | None, truth: Any = None
    ) -> Design:
        require_cohort(cohort)
        if not (learned or truth is not None or "log10_viral_load" in cohort.roles):
            raise DataError(
                "The cohort has no viral load. Name its column, by giving Cohort viral_load= or "
                "log10_viral_load=."
            )
        visits = Visits(cohort, learned["time_unit"] if learned else cohort.time_unit)
        rows, parts = self.rows(visits), self.parts(visits.time_unit)
        wanted = {name for name in rows if len(rows[name].observed)}
        if truth is not None:
            wanted |= {
                name
                for name, part in parts.items()
                if len(rows[name]) and (part.stage.censored or set(part.known) & set(truth))
            }
        names = learned["stages"] if learned else self.stages_for(rows, wanted)
        return Design(
            stages=tuple(parts[name].stage for name in names),
            rows={name: rows[name] for name in names},
            subjects=visits.subjects,
            covariates={},
            time_unit=visits.time_unit,
            negligible_sds={
                source: parameters.knowledge(parts)[source].subtle / 3
                for name in names
                for sources in parts[name].stage.links.values()
                for source in sources
            },
            coding=learned["coding"] if learned else {},
            notes=tuple(visits.notes),
        )

    def design(self, cohort: Cohort, learned: Mapping[str, Any] | None = None) -> Design:
        """The model joined to the cohort for fitting, with `notes` on what it leaves out."""
        design = self._joined(cohort, learned)
        design = assembly.without_subjects(design, self.exclusions(design))
        if not design.subjects:
            raise DataError(
                f"No subject has a value that the model can use. {' '.join(design.notes)}"
            )
        return assembly.checked_for_fitting(
            assembly.with_covariates(design, cohort, self.formulas())
        )

    def visit_design(
        self, cohort: Cohort, learned: Mapping[str, Any] | None = None, truth: Any = None
    ) -> Design:
        """The same for predicting or simulating: everyone with a visit, with a value or not."""
        design = self._joined(cohort, learned, truth)
        visited = np.isin(design.subjects, cohort.timeline()["subject"].unique())
        design = design.take(visited) if visited.any() else design
        return assembly.with_covariates(design, cohort, self.formulas())

    def priors_for(self, design: Design) -> dict[str, Prior]:
        return parameters.priors_in_force(design, self.parts(design.time_unit), self.priors)

    def parameter_table(self, cohort: Cohort) -> pd.DataFrame:
        """Each population parameter's `stage`, `kind`, `meaning` and `unit`."""
        return parameters.parameter_table(self.design(cohort), self.parts(cohort.time_unit))

    def build(self, cohort: Cohort) -> Any:
        """The model as a plain `pm.Model`, to inspect or extend."""
        design = self.design(cohort)
        return build_graph(design, self.priors_for(design))

    # Estimating.

    def _outcomes(self, design: Design) -> list[str]:
        return [VIRAL_LOAD, CD4] if design.stage("cd4") else [VIRAL_LOAD]

    def _sample(self, design: Design, run: Run) -> Any:
        parts, priors = self.parts(design.time_unit), self.priors_for(design)
        draws, timing = posterior.sample(design, parts, priors, run, run.seed)
        attributes = {"sampler": run.sampler, "seed": str(run.seed), **timing}
        return posterior.labelled(design, draws, attributes)

    def scorer(self, fit: CurveFit) -> CurveScorer:
        return CurveScorer(fit)

    def reference(
        self,
        cohort: Cohort,
        *,
        seed: int | None = None,
        bootstrap: int | None = None,
        resample: str = "parametric",
        method: str = "three-step",
        workers: Workers = None,
        progress: bool = True,
    ) -> Estimate:
        """Maximum likelihood by the numpy engine, which shares no likelihood with the graph.

        Parameters
        ----------
        cohort : Cohort
        seed : int, optional
        bootstrap : int, optional
            Replicates; 200 by default. With 0 the standard errors are model-based.
        resample : {"parametric", "subject"}
            Simulate each replicate from the estimates, or draw subjects with replacement.
        method : {"three-step", "naive"}
            "three-step" fits the stages in turn; with one stage it is plain SAEM. "naive" puts
            half the limit in place of censored values, with model-based standard errors.
        workers : int or dask.distributed.Client, optional
            Processes or a cluster for the bootstrap; by default this machine's cores, if they
            would save time. The result is the same.
        progress : bool
        """
        check_choice("method", method, ["three-step", "naive"])
        check_choice("resample", resample, ["parametric", "subject"])
        naive = method == "naive"
        replicates = (0 if naive else REPLICATES) if bootstrap is None else bootstrap
        if naive and replicates:
            raise DataError(
                "The naive method has model-based standard errors. Leave out bootstrap."
            )
        own = {"resample": resample, "naive": naive}
        return self._estimate(cohort, seed, replicates, workers, progress, **own)

    def _maximise(
        self, design: Design, seed: int, replicates: int, workers: Any, progress: bool, **own: Any
    ) -> dict[str, Any]:
        from bayeshiv.families import crosscheck

        identification.refuse(identification.open_questions(design))
        parts = self.parts(design.time_unit)
        start = central_start(design, parts)
        kinds = parameters.parameter_table(design, parts)["kind"]
        options = {"replicates": replicates, "workers": workers, "progress": progress}
        return crosscheck.estimate(design, start, kinds, seed=seed, **options, **own)

    # Simulating.

    def truth(self, cohort: Cohort, given: Mapping[str, float] | None = None) -> dict[str, float]:
        """The values that `simulate` uses: those `given`, and the family's example for the rest."""
        given = {} if given is None else dict(given)
        design = self.visit_design(cohort, truth=given)
        return simulation.checked_truth(design, self.example(design.time_unit), given)

    def simulate(
        self,
        cohort: Cohort | None = None,
        truth: Mapping[str, float] | None = None,
        *,
        seed: int | None = None,
    ) -> Cohort:
        """A simulated cohort with the visits, limits and covariates of `cohort`.

        Parameters
        ----------
        cohort : Cohort, optional
            A real cohort or a `bayeshiv.schedule`; by default the family's example.
        truth : dict, optional
            Population parameters by name, in the cohort's units. Others take the family's
            example values, and coefficients are 0. The method `truth` shows the whole set.
        seed : int, optional

        Returns
        -------
        Cohort
            Its `subjects` have each subject's own parameters, as `true_P1` and so on.
        """
        cohort = self.example_schedule() if cohort is None else cohort
        values = self.truth(cohort, truth)
        design = self.visit_design(cohort, truth=values)
        rng = np.random.default_rng(chosen_seed(seed))
        return simulation.draw_cohort(cohort, design, values, getattr(self, "cd4", None), rng)

    def draw_prior(self, cohort: Cohort, draws: int, *, seed: int | None = None) -> pd.DataFrame:
        """Population parameters from the priors, a row per draw. Each row can be a `truth`."""
        design = self.visit_design(cohort, truth={})
        graph = build_graph(design, self.priors_for(design))
        return simulation.draw_prior(design, graph, draws, chosen_seed(seed))
