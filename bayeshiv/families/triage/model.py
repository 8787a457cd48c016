"""Which patients need a CD4 test, from their baseline count and today's blood count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.design.coding import storable
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_choice, check_number, chosen_seed, listed_names
from bayeshiv.families.family import Family, Run
from bayeshiv.families.retention import CD4
from bayeshiv.families.scoring import Scorer
from bayeshiv.families.simulation import shareable
from bayeshiv.families.triage import crosscheck, follow_up, posterior, replication
from bayeshiv.families.triage.cohorts import simulated_triage
from bayeshiv.families.triage.graph import build_graph
from bayeshiv.families.triage.joining import SPREADS, TriageDesign, joined
from bayeshiv.families.triage.result import TriageFit
from bayeshiv.families.triage.terms import EARLY, LATE, SCALES, TIME, baseline_columns, read
from bayeshiv.graph.priors import Prior
from bayeshiv.parallel import Workers

MOST_MARKERS = 12


@dataclass(frozen=True, repr=False)
class CD4Triage(Family[TriageFit]):
    """A change-point mixed model of CD4, and a rule that spares the tests that it can.

    Parameters
    ----------
    markers : list of str
        Numeric columns that are known at each visit, such as ``["wbc", "lymphocytes"]``.
    threshold : float
        A count at or under this many cells/µL is low.
    max_miss : float
        The share of low counts that may go untested.
    change_point : float, optional
        When the slope changes, in the cohort's time unit. By default, at one month.
    scale : {"sqrt", "log", "raw"}
        The scale of the counts in the model. The paper's is "raw".
    rule : {"calibrated", "paper"}
        Hold the miss rate in expectation for new patients, or only in the learning sample.
    update : bool
        Whether a patient's earlier results inform their later forecasts.
    baseline_days : float
        The last visit within this many days before the start of ART is the baseline.
    site : str, optional
        A subject-level column to report by. It is no predictor.
    priors : dict
        A `Prior` for any parameter. `prior_table` shows the defaults.
    """

    title: ClassVar[str] = "CD4 test triage"
    fit_type: ClassVar[type[TriageFit]] = TriageFit
    estimate_type: ClassVar[type[crosscheck.TriageEstimate]] = crosscheck.TriageEstimate
    samplers: ClassVar[tuple[str, ...]] = "fast", "nuts"

    markers: Sequence[str] = ()
    threshold: float = 200
    max_miss: float = 0.10
    change_point: float | None = None
    scale: str = "sqrt"
    rule: str = "calibrated"
    update: bool = True
    baseline_days: float = 90
    site: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "markers", listed_names("markers", self.markers or ()))
        check_number("The number of markers", len(self.markers), 0, whole=True, most=MOST_MARKERS)
        for name in self.markers:
            own = name in ("Intercept", TIME, EARLY, LATE, "chain", "draw", *SPREADS)
            if own or name.startswith("baseline_") or storable(name).strip(":") != storable(name):
                raise DataError(f"The marker {name!r} has a name that the model uses. Rename it.")
        check_number("threshold, in cells/µL,", self.threshold, 1, most=2000)
        check_number("max_miss, a share such as 0.1,", self.max_miss, 0.001, most=0.5)
        if self.change_point is not None:
            check_number("change_point", self.change_point, 1e-6)
        check_choice("scale", self.scale, list(SCALES))
        check_choice("rule", self.rule, ["calibrated", "paper"])
        check_choice("update", self.update, [True, False])
        check_number("baseline_days", self.baseline_days, 0)
        if not isinstance(self.site, str | None):
            raise DataError(f"site is the name of a column, not {self.site!r}.")

    def design(self, cohort: Cohort, learned: Mapping[str, Any] | None = None) -> TriageDesign:
        """The model joined to the cohort for fitting, with `notes` on what it leaves out."""
        return joined(self, cohort, learned)

    def priors_for(self, design: TriageDesign) -> dict[str, Prior]:
        return posterior.priors_in_force(design, self.priors)

    def parameter_table(self, cohort: Cohort) -> pd.DataFrame:
        """Each parameter's `kind`, `meaning` and `unit`."""
        return posterior.parameter_table(self.design(cohort))

    def build(self, cohort: Cohort) -> Any:
        """The model as a plain `pm.Model`, with the patients' effects integrated out."""
        design = self.design(cohort)
        return build_graph(design, posterior.priors_in_force(design, self.priors))

    def regularly_seen(
        self, cohort: Cohort, years: float = 1, *, fewest: int = 1, most: int = 6
    ) -> Cohort:
        """The paper's cohorts: the first `years` of those with 1 to 6 visits in every half-year.

        A visit counts if it has CD4 and every marker. The model needs no such filter.
        """
        return follow_up.regularly_seen(cohort, self.markers, years, fewest, most)

    def _columns(self, cohort: Cohort, design: TriageDesign) -> list[str]:
        return [*self.markers, *baseline_columns(cohort, self.markers).values(), *design.variables]

    def _outcomes(self, design: TriageDesign) -> list[str]:
        return [CD4]

    def _sample(self, design: TriageDesign, run: Run) -> Any:
        return posterior.draw(design, posterior.priors_in_force(design, self.priors), run)

    def _finished(self, fit: TriageFit, design: TriageDesign) -> TriageFit:
        vars(fit)["design"] = design
        _ = fit.rule  # Tuned now, so that any refusal comes from `fit`.
        return fit

    def _maximise(
        self, design: TriageDesign, seed: int, replicates: int, workers: Workers, progress: bool
    ) -> dict[str, Any]:
        return crosscheck.estimate(design, seed, replicates, workers, progress)

    def scorer(self, fit: Any) -> Scorer:
        return replication.TriageScorer(fit)

    def _planned(self, cohort: Cohort) -> TriageDesign:
        """The design as if every visit after the baseline had a count."""
        records = read(cohort, self.markers, self.baseline_days)
        stand_in = np.where(records.followed, np.arange(len(records.cd4)), records.cd4)
        return self.design(cohort.with_values(pd.DataFrame({"cd4": stand_in})))

    def truth(self, cohort: Cohort, given: Mapping[str, float] | None = None) -> dict[str, float]:
        """The values that `simulate` uses: those `given`, else a usual recovery on ART."""
        return replication.truth(self._planned(cohort), given or {})

    def simulate(
        self,
        cohort: Cohort | None = None,
        truth: Mapping[str, float] | None = None,
        *,
        seed: int | None = None,
    ) -> Cohort:
        """New counts after the baseline, for the visits, baselines and markers of `cohort`.

        The default cohort is `bayeshiv.datasets.simulated_triage`.
        """
        cohort = simulated_triage() if cohort is None else cohort
        design, rng = self._planned(cohort), np.random.default_rng(chosen_seed(seed))
        draws = {n: np.array([x]) for n, x in replication.truth(design, truth or {}).items()}
        records = design.terms.read(cohort)
        cd4 = np.where(records.time > 0, np.nan, records.cd4)
        values = replication.new_values(design, draws, rng)[0].astype(float)
        cd4[design.position[design.is_fitted]] = SCALES[self.scale].to_count(values)
        drawn = cohort.with_values(pd.DataFrame({"cd4": cd4}))
        return shareable(drawn, cohort, self._columns(cohort, design))
