"""What models with one quantile, or a list of them, and their fits share."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.errors import DataError
from bayeshiv.families.description import check_number
from bayeshiv.families.scoring import with_log_likelihood, without_log_likelihood

MOST_QUANTILES, _LEAST_QUANTILE = 25, 0.001
# The group of a fit's `idata` that holds what is reported.
GROUP = "calibrated"


class Quantiles:
    """A model with the option `quantile`."""

    quantile: Any

    def _check_quantile(self) -> None:
        single = isinstance(self.quantile, Real | str | None)
        given = [self.quantile] if single else list(self.quantile)
        for value in given:
            check_number("A quantile, such as 0.25,", value, _LEAST_QUANTILE, most=0.999)
        if not 0 < len(given) == len(set(given)) <= MOST_QUANTILES:
            raise DataError(f"Give 1 to {MOST_QUANTILES} quantiles, each once.")
        ordered = tuple(sorted(map(float, given)))
        object.__setattr__(self, "quantile", ordered[0] if single else ordered)

    @property
    def several(self) -> bool:
        """Whether `quantile` is a list, so that results have a level for it."""
        return isinstance(self.quantile, tuple)

    @property
    def quantiles(self) -> list[Any]:
        return np.atleast_1d(self.quantile).tolist()

    @property
    def central(self) -> Any:
        """The quantile that is nearest the median."""
        return min(self.quantiles, key=lambda quantile: abs((quantile or 0.5) - 0.5))

    def _finished(self, fit: Any, design: Any) -> Any:
        if not self.several:
            return fit if self.quantile is None else fit.at(self.quantile)
        # After Ctrl-C it has only the quantiles that were drawn.
        drawn = fit.idata["posterior"]["quantile"].values.tolist()
        return replace(fit, model=replace(fit.model, quantile=drawn))

    def stacked(self, tables: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(tables, names=["quantile"]) if self.several else tables[self.quantiles[0]]


class ByQuantile:
    """The fit of such a model. It comes before `Fit` among a class's bases."""

    model: Any
    idata: Any

    def at(self: Any, quantile: float) -> Any:
        """The fit of one of the quantiles alone."""
        if quantile not in self.model.quantiles:
            raise DataError(f"The fit has the quantiles {self.model.quantiles}, not {quantile}.")
        idata = without_log_likelihood(self.idata)
        for name, group in dict(idata.children).items():
            if "quantile" in group.dims:
                chosen = [quantile] if name == GROUP else quantile
                idata[name] = group.to_dataset().sel(quantile=chosen, drop=True)
        model = replace(self.model, quantile=quantile)
        return with_log_likelihood(replace(self, model=model, idata=idata))

    def population(self) -> dict[Any, np.ndarray]:
        arrays = super().population()  # type: ignore[misc]
        if not self.model.several:
            return arrays
        numbered = list(enumerate(self.model.quantiles))
        return {(q, name): x[:, :, k] for k, q in numbered for name, x in arrays.items()}

    def comparable(self: Any) -> pd.DataFrame:
        """Maximum likelihood has the raw posterior's bias, and its bootstrap the true spread."""
        raw, reported = self.posterior_summary(), self.reported()
        shifted = reported[["lower", "upper"]].add(raw["estimate"] - reported["estimate"], axis=0)
        coefficients = self.parameters["kind"].isin(["mean", "coefficient"])
        raw.loc[coefficients, ["se", "lower", "upper"]] = shifted.assign(se=reported["se"])
        return raw
