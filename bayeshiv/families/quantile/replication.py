"""The evidence for checks of an additive quantile model.

Its likelihood is only a working one. So new subjects come from the model that calibration imputes
from, as predictions do, and residuals use nothing but a row's place among the fitted curves.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayeshiv.design.additive import AdditiveDesign
from bayeshiv.design.correlations import correlation_factor
from bayeshiv.design.noise import laplace_error
from bayeshiv.families.evidence import (
    Curves,
    Measurements,
    Residuals,
    Scale,
    fitted_along,
    spread_over,
)
from bayeshiv.families.quantile.patients import Patients
from bayeshiv.families.quantile.rows import VIRAL_LOADS
from bayeshiv.families.quantile.shares import placed_under
from bayeshiv.resampling.calibration import Calibrated
from bayeshiv.sampling.gibbs.mixture import link


def scale(design: AdditiveDesign) -> Scale:
    response = design.formula.response
    keyword = design.learned["keywords"][response.column]
    if keyword == "log10_viral_load":
        return Scale.viral_load(
            lambda x: response.forward(np.log10(x)), lambda y: 10.0 ** response.inverse(y)
        )
    if keyword in VIRAL_LOADS:
        return Scale.viral_load(response.forward, response.inverse)
    if power := {"cd4": 1, "sqrt_cd4": 2}.get(keyword):
        return Scale.cd4(
            lambda x: response.forward(x ** (1 / power)), lambda y: response.inverse(y) ** power
        )
    return Scale(response.column, "", response.inverse)


def time_label(design: AdditiveDesign) -> str:
    return f"{design.learned['time_unit'].capitalize()}s"


def _measurements(design: AdditiveDesign, values: Sequence[np.ndarray]) -> Measurements:
    words = scale(design).name, design.subjects, design.rows, time_label(design)
    return Measurements(*words, scale(design), np.array(values, np.float32))


def new_levels(
    design: AdditiveDesign, coefficients: np.ndarray, root: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The curve at each row, of new subjects whose effects' covariance has this `root`."""
    effects = rng.standard_normal((len(design.subjects), len(design.effects))) @ root.T
    own = np.sum(design.effect_matrix * effects[design.rows.subject], axis=1)
    return design.matrix @ coefficients + own


def working_values(
    design: AdditiveDesign, truth: Mapping[Any, Any], quantile: float, rng: np.random.Generator
) -> np.ndarray:
    """New smooths, subjects and asymmetric-Laplace errors at the design's rows."""
    blocks = [rng.normal(0, truth[f"sd_{n}"], x.shape[1]) for n, x in design.smooths.items()]
    coefficients = np.concatenate([[truth[name] for name in design.fixed], *blocks])
    sds = np.array([truth[f"sd_{name}"] for name in design.effects])
    levels = new_levels(
        design, coefficients, sds[:, None] * correlation_factor(design.stage, truth), rng
    )
    return levels + truth["sigma"] * laplace_error(np, rng.random(len(levels)), quantile)


def from_prior(
    design: AdditiveDesign, truths: pd.DataFrame, quantile: float, rng: np.random.Generator
) -> Measurements:
    values = (working_values(design, x, quantile, rng) for x in truths.to_dict("records"))
    return _measurements(design, [x.astype(np.float32) for x in values])


def from_posterior(
    design: AdditiveDesign, fit: Calibrated, draws: int, rng: np.random.Generator
) -> Measurements:
    usual, values = fit.unit * link(1 + design.matrix @ fit.spread), []
    for k in spread_over(len(fit.coefficients), draws):
        root = np.linalg.cholesky(fit.location_covariance[k])
        levels = new_levels(design, fit.coefficients[k] - fit.rise[k], root, rng)
        (shares, means, variances), sd = fit.mixture[k], fit.own_sd[k]
        own = rng.lognormal(-(sd**2) / 2, sd, len(design.subjects))[design.rows.subject]
        part = np.searchsorted(np.cumsum(shares)[:-1], rng.random(len(levels)))
        errors = means[part] + np.sqrt(variances)[part] * rng.standard_normal(len(levels))
        values.append((levels + usual * own * errors).astype(np.float32))
    return _measurements(design, values)


def curves(patients: Patients, fits: Sequence[Calibrated]) -> Curves:
    design = patients.design
    words = scale(design).name, design.subjects, design.rows, time_label(design)
    levels = [each.quantile for each in fits], [each.supported for each in fits]
    return Curves(*words, *levels, *placed_under(design.rows, patients.quantiles()))


def residuals(patients: Patients, quantiles: Sequence[float], draws: int) -> Residuals:
    """A row's score lies between those of the curves that are known to be under and over it."""
    design, edges = patients.design, ndtri([0, *quantiles, 1])
    rows, central = design.rows, np.argmin(np.abs(np.array(quantiles) - 0.5))
    picks = spread_over(patients.coefficients.shape[1], draws)
    coefficients, effects = patients.coefficients[:, picks], patients.effects[:, picks]
    patients = replace(patients, coefficients=coefficients, effects=effects)
    low, high, fitted = np.empty((3, draws, len(rows)))
    for piece, curves in patients.quantiles():
        some = rows.where(piece)
        place, first, last = (
            (curves < x).sum(axis=0) for x in (some.value, some.lower, some.upper)
        )
        # Between the two curves around a limit, measured rows must count as censored ones do.
        low[:, piece] = np.where(place <= first, -np.inf, edges[place])
        high[:, piece] = np.where(place >= last, np.inf, edges[place + 1])
        fitted[:, piece] = curves[central]
    along = {time_label(design): rows.time, **fitted_along(scale(design), fitted)}
    return Residuals(scale(design).name, low, high, along, rows)
