"""Cross-validation of a joint model: the markers and survival together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design.joint import JointDesign
from bayeshiv.design.stages import FLEXIBLE
from bayeshiv.families.curve_scoring import CurveScorer
from bayeshiv.families.joint.parameters import submodels
from bayeshiv.families.joint.posterior import priors_for
from bayeshiv.families.quantiles import GROUP
from bayeshiv.families.scoring import Arrays, visit_rows
from bayeshiv.units import days_in


@dataclass(frozen=True, eq=False)
class JointScorer(CurveScorer):
    """With quantiles it scores the flexible fit, on which every reported number rests.

    That has a real likelihood, where the asymmetric Laplace is only a working one.
    """

    @property
    def meaning(self) -> str:  # type: ignore[override]
        flexible = ", under the flexible errors that calibrate the quantiles"
        return CurveScorer.meaning + flexible * bool(self.quantiles)

    @property
    def variable(self) -> str:
        return "marginal_of_calibration" if self.quantiles else "marginal"

    @cached_property
    def design(self) -> JointDesign:
        return replace(self.fit.design, errors=FLEXIBLE) if self.quantiles else self.fit.design

    @property
    def posterior(self) -> Any:
        return self.fit.idata[GROUP if self.quantiles else "posterior"]

    @property
    def submodels(self) -> Mapping[str, Any]:
        return submodels(self.fit.model, self.fit.design)

    @cached_property
    def priors(self) -> Mapping[str, Any]:
        return priors_for(self.fit.model, self.design)

    def responses(self) -> dict[str, pd.DataFrame]:
        design, found = self.design, super().responses()
        if design.hazard:
            fate, unit = design.follow_up.where(design.follow_up.known), design.time_unit
            gap = np.where(fate.died, fate.ended - fate.alive, 0) * days_in(unit)
            subjects = self.subjects[design.follow_up.known]
            found["survival"] = visit_rows(subjects, fate.alive, unit, gap, fate.died * 1)
        return found

    def marginal(self, design: Any, draws: Arrays | None) -> np.ndarray:
        """The density of an exact time of death is per day, whatever the cohort's unit."""
        fate = design.follow_up
        exact = fate.died & (fate.ended == fate.alive) & (design.hazard is not None)
        return super().marginal(design, draws) - exact * np.log(days_in(design.time_unit))
