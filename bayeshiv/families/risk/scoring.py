"""Cross-validation of a risk model. A subject's gaps are integrated out, without their outcome."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bayeshiv.errors import DataError
from bayeshiv.families.patients import in_pieces
from bayeshiv.families.risk import pipeline
from bayeshiv.families.risk.pipeline import RiskDesign
from bayeshiv.families.scoring import LEAST_REFIT_ESS, Arrays, Scorer, pooled, visit_rows
from bayeshiv.sampling.draws import log_mean_exp

_IMPUTATIONS = 20


def _take(design: RiskDesign, chosen: np.ndarray) -> RiskDesign:
    """Some subjects. The `copies` are still everyone's, and serve to impute their gaps from."""
    own = {name: getattr(design, name)[chosen] for name in ("table", "values", "outcome")}
    return replace(design, **own)


@dataclass(frozen=True, eq=False)
class RiskScorer(Scorer):
    meaning = "the log of the chance that the model gave a new subject's outcome"
    most_cells = 5_000_000

    @property
    def needs_folds(self) -> bool:
        model = self.fit.model
        return bool(model.index or (model.cutoffs and not isinstance(model.cutoffs, Mapping)))

    def responses(self) -> dict[str, pd.DataFrame]:
        if "recalibrated" in self.fit.idata.attrs:
            raise DataError("Cross-validate the fit as it was before recalibration.")
        return {"the outcome": visit_rows(self.subjects, 0, "day", self.fit.design.outcome)}

    def marginal(self, design: RiskDesign, draws: Arrays) -> np.ndarray:
        coefficients = np.column_stack([draws[name] for name in self.fit.design.coefficients])
        found = np.empty((len(coefficients), len(design.outcome)))
        gaps = np.isnan(design.values).any(axis=1)
        for chosen in (x for x in (gaps, ~gaps) if x.any()):
            given = design.copies, design.values[chosen], design.table.index[chosen]
            matrices = pipeline.new_matrices(design.recipe, *given, _IMPUTATIONS, self.rng)
            matrices = matrices * (2 * design.outcome[chosen, None] - 1)
            places = np.flatnonzero(chosen)
            for piece in in_pieces(len(places), len(coefficients)):
                chance = sum(expit(coefficients @ x[piece].T) for x in matrices) / len(matrices)
                found[:, places[piece]] = np.log(np.maximum(chance, np.finfo(float).tiny))
        return found

    def log_likelihood(self) -> np.ndarray:
        if self.needs_folds:
            warnings.warn(
                "The outcomes chose this model's index or cut-offs, so its likelihood flatters it. "
                "bayeshiv.cross_validate(fit) chooses them again in each fold.",
                stacklevel=2,
            )
        return super().log_likelihood()

    def held_out(self, chosen: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
        """The imputations, the index and the cut-offs are all made again without them."""
        model, whole = self.fit.model, self.fit.design
        rest, levels = _take(whole, ~chosen), whole.recipe.levels
        rng = np.random.default_rng(seed)
        copies = pipeline.completed_copies(
            rest.values, rest.outcome, levels, model.imputations, rng
        )
        recipe = pipeline.learn(model, levels, copies, rest.outcome, like=whole.recipe)
        learned: dict[str, Any] = {"copies": copies, "recipe": recipe}
        refit = self.refitted(replace(rest, **learned), seed, model if self.needs_folds else None)
        draws = pooled(refit.idata["posterior"])
        scores = log_mean_exp(self.marginal(replace(_take(whole, chosen), **learned), draws))
        return scores, not refit.convergence.problems(LEAST_REFIT_ESS)
