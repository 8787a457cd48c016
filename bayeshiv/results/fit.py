"""A posterior, with everything needed to use it."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayeshiv.errors import ConvergenceWarning
from bayeshiv.results.check import Check, Exhibit, caution, paragraphs, shown
from bayeshiv.results.convergence import Convergence
from bayeshiv.results.information import prior_led
from bayeshiv.results.protocol import Model


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """A model's posterior on one cohort.

    Attributes
    ----------
    model
        The description that was fitted.
    cohort : Cohort
        The data, with only the columns that the model used.
    idata : xarray.DataTree
        The draws, for ArviZ. Its `attrs` give the sampler, the seed and the library versions.
    learned : dict
        What was learned from the data before sampling, such as factor levels and centres.
    """

    model: Model
    cohort: Any
    idata: Any
    learned: Mapping[str, Any]
    caption: ClassVar[str] = "Posterior means, central 95% intervals and SDs."
    # What each row of a prediction stands for.
    row: ClassVar[str] = "visit"

    def __getstate__(self) -> dict[str, Any]:
        """What is cached can hold functions, which would stop a fit from reaching a worker."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def design(self) -> Any:
        return self.model.design(self.cohort, self.learned)

    @property
    def notes(self) -> list[str]:
        """What the model left out or assumed, in words that name no subject."""
        interrupted = ["Sampling was interrupted."] * bool(self.idata.attrs.get("interrupted"))
        return [*interrupted, *self._prior_led, *self.design.notes]

    @cached_property
    def _prior_led(self) -> list[str]:
        return prior_led(self.population(), self.model.priors_for(self.design))

    @property
    def excluded(self) -> pd.DataFrame:
        """Each `subject` that the model left out, with the `reason`."""
        return pd.DataFrame(list(self.design.excluded.items()), columns=["subject", "reason"])

    @property
    def priors(self) -> pd.DataFrame:
        """The priors in force, in the cohort's units, and whether each is the default."""
        return self.model.prior_table(self.cohort)

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Each population parameter's `kind`, `meaning` and `unit`."""
        return self.model.parameter_table(self.cohort)

    def population(self) -> dict[Any, np.ndarray]:
        """Each population parameter's draws, as (chain, draw)."""
        return {name: self.idata["posterior"][name].values for name in self.design.names}

    @property
    def _diverged(self) -> int:
        return int(np.sum(self.idata.get("sample_stats", {}).get("diverging", 0)))

    @cached_property
    def convergence(self) -> Convergence:
        effects = [self.idata["posterior"][name].values for name in self.design.effect_names]
        return Convergence.of(self.population(), effects, self._diverged)

    @property
    def converged(self) -> bool:
        return self.convergence.passed

    def warn_unless_converged(self) -> None:
        if not self.converged:
            warnings.warn(self.convergence.sentence, ConvergenceWarning, stacklevel=3)

    def draws(self) -> pd.DataFrame:
        """The population parameters, with a row per draw and the chains end to end."""
        return pd.DataFrame({name: x.ravel() for name, x in self.population().items()})

    def posterior_summary(self) -> pd.DataFrame:
        """The posterior mean (`estimate`), SD (`se`), central 95% interval, `ess` and `r_hat`."""
        draws, checks = self.draws(), self.convergence.table
        columns = {
            "estimate": draws.mean(skipna=False),
            "se": draws.std(skipna=False),
            "lower": draws.quantile(0.025),
            "upper": draws.quantile(0.975),
            "ess": checks["ess_bulk"],
            "r_hat": checks["r_hat"],
        }
        return pd.DataFrame(columns).rename_axis(self.parameters.index.names)

    def reported(self) -> pd.DataFrame:
        """`summary` without its warning, for callers that speak of convergence themselves."""
        return self.posterior_summary()

    def comparable(self) -> pd.DataFrame:
        """The estimates and intervals to set against maximum likelihood's."""
        return self.posterior_summary()

    def summary(self) -> pd.DataFrame:
        """Each `estimate` and `se`, the 95% interval (`lower`, `upper`), `ess` and `r_hat`."""
        self.warn_unless_converged()
        return self.reported()

    @abstractmethod
    def derived(self, by: str | None = None) -> pd.DataFrame:
        """Clinical quantities with 95% intervals, for each level of a covariate `by`."""

    @abstractmethod
    def predict(
        self, cohort: Any = None, *, seed: int | None = None, new_subjects: bool = False
    ) -> pd.DataFrame:
        """`estimate`, `lower` and `upper` for each visit of `cohort`, in the same order."""

    @abstractmethod
    def exhibits(self, groupings: Sequence[str | None]) -> Iterable[Exhibit]:
        """The results that a report shows, by each of these covariates."""

    # The evidence for `bayeshiv.checks`, as lists of the classes in `families.evidence`.

    @classmethod
    def prior_replicas(
        cls, model: Any, cohort: Any, design: Any, draws: int, rng: np.random.Generator
    ) -> Sequence[Any]:
        """The cohort's data, and this many replicates of them from the model's priors."""
        raise NotImplementedError

    def replicas(self, draws: int, rng: np.random.Generator) -> Sequence[Any]:
        """The fitted data, and this many replicates of them by new subjects."""
        raise NotImplementedError

    def residuals(self, draws: int, rng: np.random.Generator) -> Sequence[Any]:
        """The fitted data as normal scores, under this many posterior draws."""
        raise NotImplementedError

    @property
    def checkable(self) -> bool:
        """Whether the draws describe the fit's own cohort, so that it can check them."""
        return True

    def diagnostics(self) -> Iterable[Exhibit]:
        """The diagnostics that a report shows."""
        return ()

    def checks(self) -> list[Check]:
        """The model's own checks, which a report includes."""
        return []

    @property
    def caution(self) -> str:
        return caution(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which holds patient data. `bayeshiv.load` reads it back."""
        from bayeshiv.results.saving import save

        save(self, path)

    def _sentences(self) -> list[str]:
        simulated = ", on simulated data" if self.cohort.simulated else ""
        return [f"{self.model.title}{simulated}. {self.convergence.sentence}", *self.notes]

    def __repr__(self) -> str:
        return "\n".join([*self._sentences(), shown(self.reported())])

    def _repr_html_(self) -> str:
        return paragraphs(*self._sentences()) + shown(self.reported(), html=True)
