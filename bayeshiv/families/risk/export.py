"""A risk fit without its patients."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.clinical import aggregates
from bayeshiv.design.predictors import Recipe, parse_outcome
from bayeshiv.errors import DataError
from bayeshiv.families.description import chosen_seed
from bayeshiv.families.risk.equation import Equation, fitted_ranges
from bayeshiv.families.risk.form import risk_form
from bayeshiv.families.risk.measures import unit_of
from bayeshiv.names import level_name
from bayeshiv.results.export import Export
from bayeshiv.results.form import Form

_STAND_INS = 5000


class RiskExport(Export):
    """Coefficients, and summaries of the predictors from which gaps are imputed."""

    @staticmethod
    def numbers_of(fit: Any, fewest: int) -> dict[str, Any]:
        design, exact = fit.design, fitted_ranges(fit.design)
        levels = design.recipe.levels
        _refuse_rare_levels(design.values, levels, fewest)
        binary = [
            name
            for name, x in zip(levels, design.copies[0].T, strict=True)
            if not levels[name] and np.isin(x, (0, 1)).all()
        ]
        measured = {name: design.table[name].astype(float) for name in exact if name not in binary}
        discrete = [bool(known) or name in binary for name, known in levels.items()]
        return {
            "learned": design.learned,
            "mean": fit.equation.mean,
            # Intervals are worked out in single precision, so further digits would be unused.
            "draws": fit.equation.draws.astype("f").astype(str).astype(float),
            "binary": binary,
            "ranges": {name: aggregates.outer_range(x.to_numpy()) for name, x in measured.items()},
            "units": {
                name: unit_of(name, x.median(), *exact[name]) for name, x in measured.items()
            },
            "predictors": aggregates.summarised(design.values, design.copies, discrete, fewest),
            "recalibrated": fit.idata.attrs.get("recalibrated"),
        }

    @cached_property
    def equation(self) -> Equation:
        numbers = self.numbers
        recipe = Recipe(parse_outcome(self.model.formula)[1], **numbers["learned"])
        ranges = numbers["ranges"] | {
            name: (0, 1) for name in recipe.needed if name in numbers["binary"]
        }
        donors = aggregates.stand_ins(numbers["predictors"], _STAND_INS, np.random.default_rng(0))
        return Equation(
            recipe, np.array(numbers["mean"]), np.array(numbers["draws"]), ranges, [donors]
        )

    def predict(
        self, cohort: Any = None, *, seed: int | None = None, new_subjects: bool = False
    ) -> pd.DataFrame:
        """As `RiskFit.predict`, and the same numbers if no predictor is missing.

        A gap is imputed from simulated subjects who resemble the fitted ones. `extrapolated` is by
        ranges that are rounded outward.
        """
        self._check_use(cohort)
        table = self.equation.predictors(cohort)
        rng = np.random.default_rng(chosen_seed(self.seed if seed is None else seed))
        return self.equation.predict(table, table, rng)

    def _form(self) -> Form:
        return risk_form(self.model, self.equation, self.numbers)


def _refuse_rare_levels(values: np.ndarray, levels: dict[str, Any], fewest: int) -> None:
    """A rare level's name can point to a person, and its coefficient to their outcome."""
    for x, (name, known) in zip(values.T, levels.items(), strict=True):
        for k, level in enumerate(known or ()):
            if (count := int(np.sum(x == k))) < fewest:
                raise DataError(
                    f"Only {count} of the subjects have the level {level_name(level)!r} of {name}, "
                    "so sharing it could identify them. Merge it with another level and fit again; "
                    f"or, if it is harmless, pass fewest={max(count, 1)}."
                )
