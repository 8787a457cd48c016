"""A fit under other priors with no sampling: the draws behind what it reports, reweighted.

The result is fit for `reported`, `derived` and `decisions`. It is no fit to save or diagnose.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
import xarray as xr

from bayeshiv.families.joint.reported import CalibratedFit
from bayeshiv.families.quantile.result import QuantileFit
from bayeshiv.families.quantile.summaries import between_subjects
from bayeshiv.families.quantiles import GROUP
from bayeshiv.families.risk.posterior import imputation_of
from bayeshiv.families.risk.result import RiskFit
from bayeshiv.graph.priors import Prior
from bayeshiv.resampling.importance import Reweighting, Unreliable
from bayeshiv.results import Fit
from bayeshiv.results.convergence import LEAST_ESS

# A smooth's variance steers the calibration. A change of this share moves it by about 0.1 SE.
_MOST_SMOOTH_CHANGE = 0.25


def effective_size(fit: Fit) -> Any:
    """Of the draws behind each reported estimate. Some calibrations' are only known to suffice."""
    ess = fit.convergence.table["ess_bulk"]
    if calibration := fit.convergence.calibration:
        names = ess.index.get_level_values(-1)
        return np.minimum(ess, calibration.table["ess_bulk"][names].to_numpy())
    return ess.clip(upper=LEAST_ESS) if GROUP in fit.idata.children else ess


def reweighted(fit: Any, old: Mapping[str, Prior], changes: Mapping[str, Prior]) -> Fit:
    """As if it had been fitted with these `changes` to its `old` priors. May raise `Unreliable`."""
    model, new = fit.model.with_priors(changes), {**old, **changes}
    stages = fit.design.stages if hasattr(fit.design, "stages") else _own_stage(fit.design)
    groups = _groups(fit, Reweighting(old, new, stages, effective_size(fit).min()))
    idata = fit.idata.copy()
    for name, group in groups.items():
        idata[name] = group
    made = replace(fit, model=model, idata=idata)
    # Priors do not change the design, which may have taken imputations to make.
    vars(made).update(design=fit.design, parameters=fit.parameters)
    return made


def _own_stage(design: Any) -> list[Any]:
    return [design.stage] if hasattr(design, "stage") else []


def _population(group: xr.Dataset) -> dict[str, np.ndarray]:
    return {str(n): x.values.ravel() for n, x in group.items() if x.dims == ("chain", "draw")}


def _taken(group: xr.Dataset, positions: np.ndarray) -> xr.Dataset:
    def take(x: xr.DataArray) -> xr.DataArray:
        return x.copy(data=x.values.reshape(-1, *x.shape[2:])[positions].reshape(x.shape))

    return group.assign({n: take(x) for n, x in group.items() if x.dims[:2] == ("chain", "draw")})


def _posterior(fit: Fit, reweighting: Reweighting, strata: np.ndarray | None = None) -> xr.Dataset:
    """Each quantile of a list has a posterior of its own."""
    group = fit.idata["posterior"].to_dataset()

    def one(own: xr.Dataset) -> xr.Dataset:
        return _taken(own, reweighting.positions(_population(own), strata))

    if "quantile" not in group.dims:
        return one(group)
    parts = [one(group.isel(quantile=k)) for k in range(group.sizes["quantile"])]
    return xr.concat(parts, "quantile").transpose("chain", "draw", "quantile", ...)


@singledispatch
def _groups(fit: Fit, reweighting: Reweighting) -> Mapping[str, xr.Dataset]:
    """The groups of `idata` that change."""
    drawn = {*fit.idata["posterior"].data_vars, *(f"corr_{x.name}" for x in reweighting.stages)}
    if GROUP in fit.idata.children or not drawn.issuperset(reweighting.old):
        raise Unreliable("What the fit reports does not follow from its posterior alone.")
    return {"posterior": _posterior(fit, reweighting)}


@_groups.register
def _imputed(fit: RiskFit, reweighting: Reweighting) -> Mapping[str, xr.Dataset]:
    return {"posterior": _posterior(fit, reweighting, imputation_of(fit.idata).ravel())}


@_groups.register
def _joint(fit: CalibratedFit, reweighting: Reweighting) -> Mapping[str, xr.Dataset]:
    """It reports the flexible model's draws, each shifted to the quantile."""
    groups = {"posterior": _posterior(fit, reweighting)}
    if GROUP in fit.idata.children:
        group = fit.idata[GROUP].to_dataset()
        # The prior of sigma is for the working likelihood's scale, which is another quantity.
        positions = reweighting.positions(_population(group.drop_vars("sigma")))
        groups[GROUP] = _taken(group, positions)
    return groups


@_groups.register
def _additive(fit: QuantileFit, reweighting: Reweighting) -> Mapping[str, xr.Dataset]:
    """The coefficients' priors act on the calibrated draws, and the SDs' on the imputing model."""
    design, posterior = fit.design, _posterior(fit, reweighting)
    for name in design.smooths:
        sds = posterior[f"sd_{name}"], fit.idata["posterior"][f"sd_{name}"]
        new, old = ((x**2).mean(["chain", "draw"]) for x in sds)
        if (abs(new / old - 1) > _MOST_SMOOTH_CHANGE).any():
            raise Unreliable(f"The prior changes how smooth {name} is.")
    group = fit.idata[GROUP].to_dataset()
    group = group.assign({n: group[n].copy() for n in ("estimate", "covariance", "coefficients")})
    for k, draws in enumerate(group["coefficients"].values):
        values = dict(zip(design.fixed, draws.T, strict=False))
        taken = draws[reweighting.positions(values)]
        group["estimate"][k], group["covariance"][k] = taken.mean(axis=0), np.cov(taken.T)
        # Moved and not resampled, since a draw's position means the same at every quantile.
        stretch = taken.std(axis=0) / draws.std(axis=0)
        draws[:] = taken.mean(axis=0) + stretch * (draws - draws.mean(axis=0))
    if design.effects:
        between = between_subjects(design, group["location_covariance"].values[0])
        group["effect_covariance"] = group["effect_covariance"][:, reweighting.positions(between)]
    return {"posterior": posterior, GROUP: group}
