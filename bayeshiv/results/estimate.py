"""The frequentist cross-check's result."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.errors import ConvergenceWarning
from bayeshiv.results.check import paragraphs, shown
from bayeshiv.results.protocol import Model

_SUMMARY = ["estimate", "se", "lower", "upper"]


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """Maximum-likelihood estimates with their uncertainty.

    Attributes
    ----------
    method : str
        How the estimates and their standard errors were made, in words.
    columns : DataFrame
        By parameter: `estimate`, `se`, `lower` and `upper`, the model-based `naive_se`, and
        `mcse`, the Monte Carlo error of the estimate itself.
    replicates : DataFrame
        A row per bootstrap replicate. One that failed is a row of NaN.
    failures : list of str
        The reason for each failed replicate.
    problems : list of str
        Reasons not to trust the result; empty if it `converged`.
    stages : DataFrame
        Each stage's or quantile's marginal `log_likelihood` and its `mcse`; a stage's `aic`, `bic`.
    effects : DataFrame
        The conditional mean of each subject's deviations.
    """

    model: Model
    cohort: Any
    method: str
    columns: pd.DataFrame
    replicates: pd.DataFrame
    failures: list[str]
    problems: list[str]
    stages: pd.DataFrame
    effects: pd.DataFrame
    seed: int

    @property
    def converged(self) -> bool:
        return not self.problems

    @property
    def stagewise(self) -> bool:
        """Whether later stages took earlier ones' estimated effects as known."""
        return self.stages.index.name == "stage" and len(self.stages) > 1

    @property
    def failed(self) -> int:
        """The number of bootstrap replicates that gave no estimate."""
        return len(self.failures)

    @property
    def log_likelihood(self) -> float:
        """The sum over stages, each given the effects that were plugged into it."""
        return float(self.stages["log_likelihood"].sum())

    @property
    def sentence(self) -> str:
        reasons = "; ".join(f"{n}: {reason}" for reason, n in Counter(self.failures).items())
        parts = [f"{self.method}."]
        if len(self.replicates):
            count = f"{self.failed} of {len(self.replicates)} replicates failed"
            parts.append(f"{count} ({reasons})." if self.failed else f"{count}.")
        if self.problems:
            parts += ["NOT RELIABLE:", *self.problems]
        return " ".join(parts)

    @property
    def notes(self) -> list[str]:
        """What the model left out or assumed, in words that name no subject."""
        return list(self.model.design(self.cohort).notes)

    @property
    def excluded(self) -> pd.DataFrame:
        """Each `subject` that the model left out, with the `reason`."""
        left_out = self.model.design(self.cohort).excluded
        return pd.DataFrame(list(left_out.items()), columns=["subject", "reason"])

    def warn_unless_converged(self) -> None:
        if not self.converged:
            warnings.warn(self.sentence, ConvergenceWarning, stacklevel=3)

    def summary(self) -> pd.DataFrame:
        """`estimate`, `se` and the 95% interval (`lower`, `upper`), by parameter."""
        self.warn_unless_converged()
        return self.columns[_SUMMARY]

    def table(self) -> pd.DataFrame:
        """Means and coefficients with both standard errors, z and its two-sided p value."""
        from scipy.special import ndtr

        self.warn_unless_converged()
        kinds = self.model.parameter_table(self.cohort)["kind"]
        rows = self.columns.loc[kinds.isin(["mean", "coefficient"])]
        z = rows["estimate"] / rows["se"]
        return rows[["estimate", "naive_se"]].assign(
            bootstrap_se=rows["se"] if len(self.replicates) else np.nan, z=z, p=2 * ndtr(-z.abs())
        )

    def _sentences(self) -> list[str]:
        return [f"{self.model.title}. {self.sentence}", *self.notes]

    def __repr__(self) -> str:
        return "\n".join([*self._sentences(), shown(self.columns[_SUMMARY])])

    def _repr_html_(self) -> str:
        return paragraphs(*self._sentences()) + shown(self.columns[_SUMMARY], html=True)
