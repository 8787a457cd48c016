"""From a cohort to its subjects' risks. A fit and its export predict by the same steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bayeshiv.design.predictors import Recipe, as_numbers
from bayeshiv.families.patients import in_pieces
from bayeshiv.families.prediction import band
from bayeshiv.families.risk import pipeline

# New subjects' gaps are imputed up to this many times, within about this many rows in all.
_MOST_IMPUTATIONS, _IMPUTED_ROWS = 200, 200_000


@dataclass(frozen=True, eq=False)
class Equation:
    """The coefficients' `mean` and `draws`, the numbers' `ranges`, and complete `donors`."""

    recipe: Recipe
    mean: np.ndarray
    draws: np.ndarray
    ranges: Mapping[str, Sequence[float]]
    donors: list[np.ndarray]

    def predictors(self, cohort: Any) -> pd.DataFrame:
        """A cohort's predictors by subject. It may lack the candidates that the index dropped."""
        recipe, present = self.recipe, getattr(cohort, "subjects", ())
        names = [name for name in recipe.levels if name in recipe.needed or name in present]
        return pipeline.subject_table(cohort, names).reindex(columns=list(recipe.levels))

    def matrices(self, table: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
        """The predictors' design matrices, as (imputation, subject, column)."""
        count = int(np.clip(_IMPUTED_ROWS // len(table), 5, _MOST_IMPUTATIONS))
        values = as_numbers(table, self.recipe.levels)
        return pipeline.new_matrices(self.recipe, self.donors, values, table.index, count, rng)

    def flags(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """How many predictors are `imputed`, and whether one is `extrapolated`."""
        numbers = table[list(self.ranges)].astype(float).to_numpy()
        low, high = np.reshape([*self.ranges.values()], (-1, 2)).T
        return {
            "imputed": table[self.recipe.needed].isna().sum(axis=1).to_numpy(),
            "extrapolated": ((numbers < low) | (numbers > high)).any(axis=1),
        }

    def risks(self, matrices: np.ndarray) -> np.ndarray:
        return expit(matrices @ self.mean).mean(axis=0)

    def predict(
        self, everyone: pd.DataFrame, chosen: pd.DataFrame, rng: np.random.Generator
    ) -> pd.DataFrame:
        """A row for `everyone`, with a risk and its 95% interval for those `chosen`."""
        matrices = self.matrices(chosen, rng)
        shares, bands = np.array_split(self.draws.astype("f"), len(matrices)), []
        for piece in in_pieces(len(chosen), len(self.draws)):
            odds = [x @ rows[piece].T.astype("f") for x, rows in zip(shares, matrices, strict=True)]
            bands.append(expit(band(np.vstack(odds))[:, 1:].astype(float)))
        columns = {"estimate": self.risks(matrices)}
        columns |= dict(zip(("lower", "upper"), np.vstack(bands).T, strict=True))
        found = pd.DataFrame(columns, chosen.index).reindex(everyone.index)
        return found.assign(**self.flags(everyone)).reset_index(names="subject")


def fitted_ranges(design: pipeline.RiskDesign) -> dict[str, tuple[float, float]]:
    recipe = design.recipe
    numbers = (name for name in recipe.needed if recipe.levels[name] is None)
    return {name: tuple(design.table[name].astype(float).agg(["min", "max"])) for name in numbers}
