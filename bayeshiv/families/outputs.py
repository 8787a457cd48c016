"""What a mixed model answers once it has been fitted. `CurveFit` documents each method."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.design.stages import Design
from bayeshiv.errors import DataError
from bayeshiv.families import assembly, prediction, quantities
from bayeshiv.families.description import generator
from bayeshiv.families.mixed import MixedModel
from bayeshiv.families.parameters import stage_table
from bayeshiv.families.patients import Patients, fitted_patients, patients_of
from bayeshiv.families.replication import columns
from bayeshiv.results import Fit


@dataclass(frozen=True, kw_only=True, repr=False)
class CurveModel(MixedModel):
    """A mixed model with predictions, curves and clinical quantities."""

    def _patients(
        self, fit: Fit, cohort: Cohort | None, rng: np.random.Generator, new_subjects: bool
    ) -> Patients:
        design = self.visit_design(fit.cohort if cohort is None else cohort, fit.learned)
        return patients_of(fit, design, self.priors_for(fit.design), rng, new_subjects)

    def _groups(self, fit: Fit, by: str | None) -> dict[str, Design]:
        return assembly.groups(fit.design, by, lambda x: assembly.recoded(x, self.formulas()))

    def describe_stages(self, fit: Fit) -> pd.DataFrame:
        return stage_table(fit.design, self.parts(fit.design.time_unit))

    def predict(
        self, fit: Fit, cohort: Cohort | None, *, seed: int | None, new_subjects: bool = False
    ) -> pd.DataFrame:
        noise, effects = generator(fit, seed).spawn(2)
        patients = self._patients(fit, cohort, effects, new_subjects)
        timeline = (fit.cohort if cohort is None else cohort).timeline()
        return prediction.predictions(patients, timeline, noise)

    def _chosen(
        self, fit: Fit, cohort: Cohort | None, subjects: Any, seed: int | None, new_subjects: bool
    ) -> Patients:
        if cohort is None:
            return fitted_patients(fit, subjects)
        if subjects is not None:
            raise DataError("Give subjects of the fit or another cohort, not both.")
        return self._patients(fit, cohort, generator(fit, seed), new_subjects)

    def derived(
        self,
        fit: Fit,
        by: str | None,
        *,
        cohort: Cohort | None = None,
        subjects: Any = None,
        seed: int | None = None,
        new_subjects: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        wanted = self.quantities(fit.design, **options)
        if is_by_subject(by, cohort, subjects):
            patients = self._chosen(fit, cohort, subjects, seed, new_subjects)
            return quantities.of_patients(patients, wanted)
        population = columns(fit.draws())
        draws = {
            level: quantities.of_population(design, population, wanted)
            for level, design in self._groups(fit, by).items()
        }
        return quantities.by_group(draws, {name: q.unit for name, q in wanted.items()}, by)

    def curves(
        self,
        fit: Fit,
        by: str | None,
        *,
        times: Sequence[float] | None = None,
        cohort: Cohort | None = None,
        subjects: Any = None,
        seed: int | None = None,
        new_subjects: bool = False,
    ) -> pd.DataFrame:
        if is_by_subject(by, cohort, subjects):
            patients = self._chosen(fit, cohort, subjects, seed, new_subjects)
            return prediction.curve_table(fit.design, prediction.own_curves(patients), times)
        population = columns(fit.draws())
        groups = {
            level: partial(prediction.typical_curve, design, population)
            for level, design in self._groups(fit, by).items()
        }
        return prediction.curve_table(fit.design, groups, times)

    def observations(self, fit: Fit) -> pd.DataFrame:
        return prediction.observations(fitted_patients(fit), generator(fit, None))

    def effects(self, fit: Fit) -> pd.DataFrame:
        return prediction.effects(fitted_patients(fit))


def is_by_subject(by: str | None, cohort: Cohort | None, subjects: Any) -> bool:
    """Naming patients implies a result for each of them."""
    named = cohort is not None or subjects is not None
    if named and by not in (None, "subject"):
        raise DataError(f'Results for particular patients are by="subject", not by={by!r}.')
    return named or by == "subject"
