"""How well a risk fit predicts, here and elsewhere, and its recalibration."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeshiv.design.predictors import parse_outcome
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_number, generator
from bayeshiv.families.risk import pipeline
from bayeshiv.families.risk.equation import Equation, fitted_ranges
from bayeshiv.families.scoring import without_log_likelihood
from bayeshiv.parallel import Workers
from bayeshiv.results import Fit

_DRAWS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class ValidatedFit(Fit):
    """The part of `RiskFit` that applies its equation to subjects with an outcome."""

    model: Any

    @property
    def _recalibrated(self) -> bool:
        return "recalibrated" in self.idata.attrs

    def _refuse_if_recalibrated(self, verb: str) -> None:
        if self._recalibrated:
            raise DataError(f"{verb} the fit as it was before recalibration, on its own subjects.")

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        return self.draws()[self.design.coefficients]

    def _some_draws(self) -> np.ndarray:
        """Shuffled, since evenly spaced ones could all come from one imputation."""
        return np.random.default_rng(0).permutation(self._coefficients.to_numpy())[:_DRAWS]

    @cached_property
    def equation(self) -> Equation:
        design, mean = self.design, self._coefficients.mean().to_numpy()
        return Equation(
            design.recipe, mean, self._some_draws(), fitted_ranges(design), design.copies
        )

    def predictors(self, cohort: Any) -> pd.DataFrame:
        return self.equation.predictors(self.cohort if cohort is None else cohort)

    def matrices(self, table: pd.DataFrame, seed: int | None) -> np.ndarray:
        return self.equation.matrices(table, generator(self, seed))

    def flags(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        return self.equation.flags(table)

    def _risks(self, matrices: np.ndarray) -> np.ndarray:
        return self.equation.risks(matrices)

    # Validation.

    def _known(
        self, cohort: Any, seed: int | None
    ) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
        """Outcomes and design matrices of those with an outcome, and counts of the missing."""
        cohort = self.cohort if cohort is None else cohort
        outcome = pipeline.outcome_of(cohort, parse_outcome(self.model.formula)[0])
        if not (known := ~np.isnan(outcome)).any():
            raise DataError("No subject of this cohort has an outcome.")
        table = self.predictors(cohort)[known]
        pipeline.check_gaps(table[self.design.recipe.needed], self.model.max_missing)
        counts = {"no_outcome": (~known).sum(), "imputed": (self.flags(table)["imputed"] > 0).sum()}
        return outcome[known], self.matrices(table, seed), counts

    def validate(
        self,
        other: Any = None,
        /,
        *,
        threshold: float | None = None,
        seed: int | None = None,
        **cohorts: Any,
    ) -> Any:
        """Discrimination, calibration and net benefit in the training set and in named others.

        As in ``fit.validate(internal=a, external=b)``. The confusion matrix calls a risk over
        `threshold` positive; by default that is Youden's in the training set.
        """
        from bayeshiv.clinical.roc import youden
        from bayeshiv.families.risk import validation

        self.warn_unless_converged()
        if threshold is not None:
            check_number("threshold, a risk,", threshold, 0, most=1)
        rows, sets, cohorts = {}, {}, ({} if other is None else {"other": other}) | cohorts
        for name, cohort in {validation.APPARENT: None, **cohorts}.items():
            outcome, matrices, counts = self._known(cohort, seed)
            sets[name] = outcome, (risk := self._risks(matrices))
            threshold = youden(outcome, risk).threshold if threshold is None else threshold
            rows[name] = validation.measures(outcome, risk, risk > threshold)
            given = outcome, matrices, self._some_draws(), generator(self, seed)
            rows[name] |= validation.posterior_auc(*given)
            rows[name] |= {"threshold": threshold, **counts}
        table = pd.DataFrame.from_dict(rows, orient="index")
        return validation.validation("Validation", table, sets, self.caution)

    def cross_validate(
        self,
        *,
        folds: int = 10,
        repeats: int = 5,
        seed: int | None = None,
        workers: Workers = None,
        progress: bool = True,
    ) -> Any:
        """The figure to report, with every step that sees outcomes redone in each fold."""
        from bayeshiv.clinical.roc import youden
        from bayeshiv.families.risk import validation

        check_number("folds", folds, 2, whole=True)
        check_number("repeats", repeats, 1, whole=True)
        self._refuse_if_recalibrated("Cross-validate")
        outcome, matrices, _ = self._known(None, seed)
        risk, own = self._risks(matrices), int(generator(self, seed).integers(2**31))
        rows = {
            validation.APPARENT: validation.measures(
                outcome, risk, risk > youden(outcome, risk).threshold
            )
        }
        rows[validation.CROSS_VALIDATED], held_out = validation.cross_validated(
            self.model, self.design, folds, repeats, own, workers, progress
        )
        sets = dict(zip(rows, [(outcome, risk), (outcome, held_out)], strict=True))
        table = pd.DataFrame.from_dict(rows, orient="index")
        return validation.validation("Cross-validation", table, sets, self.caution)

    def recalibrated(self, cohort: Any, *, slope: bool = True, seed: int | None = None) -> Self:
        """The fit with its log odds shifted, and scaled if `slope`, to suit another site."""
        from bayeshiv.clinical.roc import checked
        from bayeshiv.reference.logistic import fit_logistic

        (outcome, matrices, _), draws = self._known(cohort, seed), self._coefficients.to_numpy()
        rows = matrices.mean(axis=0)
        checked(outcome, odds := (rows - rows.mean(axis=0)) @ draws.mean(axis=0))
        columns = np.column_stack([np.ones(len(odds)), odds])[:, : 1 + slope]
        line = fit_logistic(columns, outcome, offset=odds * (not slope))
        if not line.converged or (slope and line.coefficients[1] <= 0):
            raise DataError(
                "These outcomes give no rising line to recalibrate by. Try slope=False."
            )
        drawn = generator(self, seed).multivariate_normal(
            line.coefficients, line.covariance, len(draws)
        )
        drawn += line.coefficients - drawn.mean(axis=0)
        new = draws * (drawn[:, 1:] if slope else 1)
        new[:, 0] = drawn[:, 0] - new[:, 1:] @ rows.mean(axis=0)[1:]
        idata = without_log_likelihood(self.idata)
        shape = idata["posterior"]["Intercept"].shape
        changed = {
            n: (("chain", "draw"), x.reshape(shape))
            for n, x in zip(self._coefficients, new.T, strict=True)
        }
        idata["posterior"] = idata["posterior"].to_dataset().assign(changed)
        scaled = f", and scaled by {line.coefficients[-1]:.2f}" * slope
        note = f"The log odds are shifted to suit {len(outcome):,} other subjects{scaled}."
        idata.attrs = idata.attrs | {"recalibrated": note}
        return replace(self, idata=idata)
