"""What a family supplies for its fits to be cross-validated, and ArviZ's `log_likelihood`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from bayeshiv.families.patients import in_pieces
from bayeshiv.results import Fit
from bayeshiv.sampling.draws import log_mean_exp
from bayeshiv.units import days_in

type Arrays = Mapping[str, np.ndarray]

GROUP, ON_DEMAND = "log_likelihood", "on_demand"
# A refit aims at the first effective sample size, and counts as converged at the second.
REFIT_ESS, LEAST_REFIT_ESS = 200, 100
_FEWEST_DRAWS = 400
# A subject whose importance weights all lie within this factor of their mean needs no smoothing.
_EVEN_WEIGHTS = 3


def visit_rows(subject: Any, time: Any, unit: str, value: Any, side: Any = 0) -> pd.DataFrame:
    """Scored rows, in a form that depends on neither the time unit nor the table's order."""
    columns = {"subject": subject, "day": time * days_in(unit), "value": value, "side": side}
    table = pd.DataFrame(columns).round({"day": 6})
    return table.sort_values([*columns], ignore_index=True)


def pooled(group: Any, draws: Any = slice(None)) -> dict[str, np.ndarray]:
    """Some of each chain's draws of a group's variables, with the chains end to end."""
    arrays = {str(k): x.values[:, draws] for k, x in group.data_vars.items() if "chain" in x.dims}
    return {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}


def subjects_of(idata: xr.DataTree) -> pd.Index:
    groups = (idata[name] for name in ("posterior", "observed_data"))
    return next(group.indexes["subject"] for group in groups if "subject" in group.indexes)


def _left_out(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores, k = -log_mean_exp(-values), np.full(values.shape[1], np.nan)
    if (uneven := scores - values.min(axis=0) > np.log(_EVEN_WEIGHTS)).any():
        from arviz_stats.base import array_stats

        # It negates the log-likelihood itself, and returns log weights that add up to 1.
        weights, k[uneven] = array_stats.psislw(values.T[uneven])
        scores[uneven] = log_mean_exp(weights.T + values[:, uneven]) + np.log(len(values))
    return scores, k


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """Scores a fit's predictions of each subject. A family writes `responses` and `marginal`."""

    fit: Any
    # What a score is, and its short name. Higher is better.
    meaning: ClassVar[str] = "the log predictive density of a new subject's data"
    name: ClassVar[str] = "elpd"
    method: ClassVar[str] = "Pareto-smoothed importance sampling"
    # Beyond this many draws times subjects it takes fewer draws, since no one subject then moves
    # the posterior far.
    most_cells: ClassVar[int] = 25_000_000

    @abstractmethod
    def responses(self) -> dict[str, pd.DataFrame]:
        """The data that are scored, by a name that gives their scale. Each has a `subject`."""

    @abstractmethod
    def marginal(self, design: Any, draws: Arrays) -> np.ndarray:
        """(draw, subject): the log-likelihood of a design's subjects, effects integrated out."""

    @property
    def variable(self) -> str:
        """The name of the one variable in `log_likelihood`."""
        return "marginal"

    @property
    def needs_folds(self) -> bool:
        """Whether the outcomes shaped the model in ways that only refitting can undo."""
        return False

    @property
    def quantiles(self) -> list[float]:
        return [q for q in getattr(self.fit.model, "quantiles", ()) if q is not None]

    @cached_property
    def subjects(self) -> pd.Index:
        return subjects_of(self.fit.idata)

    @property
    def posterior(self) -> Any:
        """The draws whose likelihood is scored."""
        return self.fit.idata["posterior"]

    @property
    def picks(self) -> np.ndarray:
        """Which of each chain's draws are scored."""
        chains, length = (self.posterior.sizes[x] for x in ("chain", "draw"))
        most = max(self.most_cells // len(self.subjects), _FEWEST_DRAWS) // chains
        return np.linspace(0, length - 1, min(length, most)).astype(int)

    @property
    def rng(self) -> np.random.Generator:
        """The same on every use, so that a fit always has the same likelihood."""
        return np.random.default_rng(int(self.fit.idata.attrs["seed"]))

    def log_likelihood(self) -> np.ndarray:
        """(draw, subject) of the fit's own subjects."""
        return self.marginal(self.fit.design, pooled(self.posterior, self.picks))

    def approximate(self) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's score when they alone are left out, with no refit, and its Pareto k.

        k is NaN where the weights are so even that they have no tail.
        """
        values = self.log_likelihood()
        pieces = [_left_out(values[:, some]) for some in in_pieces(values.shape[1], len(values))]
        scores, k = np.hstack(pieces)
        return scores, k

    def refitted(self, design: Any, seed: int, model: Any = None) -> Any:
        """The fit of another design, by default under this fit's priors, which follow the data."""
        fit = self.fit
        model = model or fit.model.with_priors(fit.model.priors_for(fit.design))
        return model.refit(fit, design, seed, REFIT_ESS)

    def held_out(self, chosen: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
        """The `chosen` subjects' scores from a refit without them, and whether it converged."""
        design = self.fit.design
        refit = self.refitted(design.take(~chosen), seed)
        values = self.marginal(design.take(chosen), pooled(refit.idata["posterior"]))
        return log_mean_exp(values), not refit.convergence.problems(LEAST_REFIT_ESS)


class _OnDemand(BackendArray):
    """Xarray's interface for values that are read only when asked for."""

    def __init__(self, scorer: Scorer, shape: tuple[int, ...]) -> None:
        self.scorer, self.shape, self.dtype = scorer, shape, np.dtype(float)

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnDemand, (self.scorer, self.shape)

    @cached_property
    def _values(self) -> np.ndarray:
        return self.scorer.log_likelihood().astype(float, copy=False).reshape(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._values.__getitem__)


def without_log_likelihood(idata: xr.DataTree) -> xr.DataTree:
    return idata.filter(lambda node: ON_DEMAND not in node.attrs)


def with_log_likelihood[Result: Fit](fit: Result) -> Result:
    """The fit with a group for `az.loo`, which costs nothing until its values are read."""
    idata = without_log_likelihood(fit.idata)
    if GROUP in idata.children or "recalibrated" in idata.attrs:
        return fit

    def twin(tree: xr.DataTree) -> Result:
        made = replace(fit, idata=tree)
        vars(made).update(vars(fit) | {"idata": tree})
        return made

    # The scorer's fit lacks the group, or a cycle would keep each fit in memory after its last use.
    scorer = fit.model.scorer(twin(idata.copy()))
    posterior = scorer.posterior
    coords = {"chain": posterior["chain"].values, "draw": posterior["draw"].values[scorer.picks]}
    coords["subject"] = scorer.subjects
    values = indexing.LazilyIndexedArray(_OnDemand(scorer, tuple(map(len, coords.values()))))
    variable = xr.Variable(tuple(coords), values)
    idata[GROUP] = xr.Dataset({scorer.variable: variable}, coords, {ON_DEMAND: 1})
    return twin(idata)
