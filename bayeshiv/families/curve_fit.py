"""The fit of a model of curves, such as viral decay and rebound."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.families import replication
from bayeshiv.families.evidence import Replicas, Residuals, Scale
from bayeshiv.families.patients import fitted_patients
from bayeshiv.families.simulation import draw_prior
from bayeshiv.names import level_name
from bayeshiv.results import Exhibit, Fit, findings
from bayeshiv.results.check import by_quantity


@dataclass(frozen=True, eq=False, repr=False)
class CurveFit(Fit):
    """A `Fit` with fitted curves, residuals and subject effects."""

    model: Any

    @property
    def stages(self) -> pd.DataFrame:
        """Each curve of the model: its `title`, `equation`, `time_label` and `value_label`."""
        return self.model.describe_stages(self)

    def derived(self, by: str | None = None, **options: Any) -> pd.DataFrame:
        """Clinical quantities, as posterior medians with 95% intervals.

        Parameters
        ----------
        by : str, optional
            A covariate of the model, for a row per level and their differences from the first;
            or "subject", for each subject's own quantities.
        cohort : Cohort, optional
            With ``by="subject"``, other patients to forecast from their visits so far.
        **options
            The thresholds and times that the model's `quantities` takes; and `seed`.
        """
        self.warn_unless_converged()
        return self.model.derived(self, by, **options)

    def predict(
        self, cohort: Any = None, *, seed: int | None = None, **options: Any
    ) -> pd.DataFrame:
        """A row for each visit of `cohort` (by default the fitted one), in the same order.

        `estimate` is the median log10 viral load. `lower` and `upper` hold 95% of measurements,
        and `true_lower` and `true_upper` the level without assay error. `basis` says what is
        known of the subject: "fitted" if they and every value given for them were in the fit,
        "own visits" if the forecast rests on the values given here, and otherwise "population".
        Pass ``new_subjects=True`` for other people who share identifiers with the fitted ones.
        """
        self.warn_unless_converged()
        return self.model.predict(self, cohort, seed=seed, **options)

    def curves(self, by: str | None = None, **options: Any) -> pd.DataFrame:
        """Fitted curves on a grid: `stage`, `group`, `time`, `estimate`, `lower` and `upper`.

        They are the typical subject's, for each level of `by`. With ``by="subject"`` they are
        those of the listed `subjects`, or of the patients in another `cohort`.
        """
        self.warn_unless_converged()
        return self.model.curves(self, by, **options)

    def observations(self) -> pd.DataFrame:
        """The rows fitted: `stage`, `subject`, `time`, `value`, `side`, `fitted` and `residual`.

        `side` is "measured", "below" or "above". Residuals are standard normal under the model,
        censored rows included, because they and `fitted` come from one posterior draw.
        """
        return self.model.observations(self)

    def effects(self) -> pd.DataFrame:
        """Subjects' deviations: `stage`, `parameter`, `subject`, `estimate` and `standardised`.

        `estimate` is the posterior mean, which is shrunk. `standardised` is one draw over its SD,
        and is standard normal under the model.
        """
        return self.model.effects(self)

    @classmethod
    def prior_replicas(
        cls, model: Any, cohort: Any, design: Any, draws: int, rng: np.random.Generator
    ) -> Sequence[Replicas]:
        population = replication.columns(draw_prior(design, model.build(cohort), draws, rng))
        return replication.of_curves(model, design, population, rng)

    def replicas(self, draws: int, rng: np.random.Generator) -> Sequence[Replicas]:
        population = replication.thinned(fitted_patients(self), draws).population
        return replication.of_curves(self.model, self.design, population, rng)

    def residuals(self, draws: int, rng: np.random.Generator) -> Sequence[Residuals]:
        patients = replication.thinned(fitted_patients(self), draws)
        return replication.residuals(patients, self.stages, self._cd4)

    @property
    def _cd4(self) -> Scale | None:
        return replication.cd4_scale(self.model)

    def _plot(self, name: str, *tables: pd.DataFrame, **options: Any) -> Any:
        from bayeshiv import plots

        stages = self.stages.assign(counts=[self._cd4 and self._cd4.clinical] * len(self.stages))
        return getattr(plots, name)(*tables, stages, note=self.caution, **options)

    def plot(self, by: str | None = None) -> Any:
        """The typical subject's curves over the data, with censored values marked."""
        rows = self.observations()
        if by is not None:
            levels = self.cohort.covariate(by).set_axis(self.cohort.subjects["subject"])
            rows = rows.assign(group=rows["subject"].map(levels.map(level_name)))
        return self._plot("population_curves", self.curves(by), rows)

    def plot_subjects(self, subjects: Any = 12, *, identify: bool = False) -> Any:
        """Individual fits, for a list of subjects or for a number spread over the cohort.

        Panels are lettered unless `identify` is set, so that the figure can be shared.
        """
        if isinstance(subjects, int):
            everyone = np.array(self.design.subjects)
            spread = np.linspace(0, len(everyone) - 1, min(subjects, len(everyone)))
            subjects = everyone[spread.round().astype(int)].tolist()
        curves = self.curves("subject", subjects=subjects)
        return self._plot("subject_curves", curves, self.observations(), identify=identify)

    def plot_residuals(self) -> Any:
        """Residuals against time and fitted value, and their normal QQ plot."""
        return self._plot("residuals", self.observations())

    def plot_effects(self) -> Any:
        """Normal QQ plots of the subject effects."""
        return self._plot("effect_quantiles", self.effects())

    def _curve_exhibit(self, by: str | None) -> Exhibit:
        text = "The typical subject's curve over the data. Censored values sit at their limit."
        return Exhibit("Fitted curves" + f" by {by}" * bool(by), text, figure=self.plot(by))

    def _quantities(self, by: str | None, leading: bool) -> Exhibit:
        """The `leading` one carries the findings. Hazards have theirs beside their ratios."""
        exhibit = _quantities(table := self.derived(by), f" by {by}" * bool(by))
        if not leading:
            return exhibit
        rows = self.reported().join(self.parameters)
        effects = findings.of_coefficients(rows[rows["stage"] != "hazard"])
        return replace(exhibit, findings=[*findings.of_quantities(table, by), *effects])

    def exhibits(self, groupings: Sequence[str | None]) -> Iterator[Exhibit]:
        for by in groupings:
            yield self._curve_exhibit(by)
            yield self._quantities(by, by == groupings[0])

    def diagnostics(self) -> Iterator[Exhibit]:
        text = "Subjects spread over the cohort, lettered in place of their identifiers."
        count = 12 if len(self.stages) == 1 else 6
        yield Exhibit("Individual fits", text, figure=self.plot_subjects(count))
        text = (
            "From one posterior draw, with a censored value drawn from beyond its limit. Under "
            "the model they are standard normal, with no trend."
        )
        yield Exhibit("Residuals", text, figure=self.plot_residuals())
        text = "From one posterior draw. Under the model they follow the line."
        yield Exhibit("Subject effects", text, figure=self.plot_effects())


def _quantities(table: pd.DataFrame, suffix: str) -> Exhibit:
    text = (
        "Posterior medians. A chance is the share of new subjects; the rest describe the typical "
        "subject."
    )
    if table["infinite"].any():
        text += " A time is infinite in draws where the curve never gets there."
    else:
        table = table.drop(columns="infinite")
    if table.index.nlevels > 1:
        text += (
            " Groups differ only through the parameters that have covariates, so a difference of "
            "0 may be the model's assumption and not a finding."
        )
    return Exhibit(f"Clinical quantities{suffix}", text, by_quantity(table))
