"""Runs the numpy estimator at each quantile, and reports it under the posterior's names."""

from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design.additive import AdditiveDesign
from bayeshiv.errors import DataError
from bayeshiv.families.crosscheck import intervals
from bayeshiv.families.estimates import AtQuantile, gathered
from bayeshiv.families.quantile.parameters import parameter_table
from bayeshiv.parallel import Workers, spawn
from bayeshiv.progress import progress_bar
from bayeshiv.reference import FitError
from bayeshiv.reference.quantile import QuantileData, fit_quantile
from bayeshiv.resampling.quantile import subject_bootstrap


def estimate(
    model: Any, design: AdditiveDesign, seed: int, replicates: int, workers: Workers, progress: bool
) -> dict[str, Any]:
    """The fields of an `Estimate` that the engine supplies."""
    rows, size, names = design.rows, len(design.fixed), pd.Index(design.names, name="parameter")
    blocks = design.matrix[:, :size], list(design.smooths.values()), design.effect_matrix
    data = QuantileData(rows.value, *blocks, rows.subject, rows.side)
    fits = []
    with progress_bar(progress) as report:
        for tau, own in zip(model.quantiles, spawn(seed, len(model.quantiles)), strict=True):
            fitting, resampling = spawn(own, 2)
            report(f"Quantile {tau:g}: maximum likelihood", 0.0)
            try:
                fit = fit_quantile(data, tau, fitting)
            except FitError as error:
                raise DataError(f"Maximum likelihood has no answer at {tau:g}. {error}") from None
            resampled = subject_bootstrap(
                fit,
                design.names,
                replicates,
                seed=resampling,
                workers=workers,
                progress=lambda done, n: report("Bootstrap", done / n),
            )
            bounds = intervals(fit.values, resampled.se, resampled, parameter_table(design)["kind"])
            columns = {"estimate": fit.values, "se": resampled.se, "lower": bounds[0]}
            columns |= {"upper": bounds[1], "naive_se": np.nan, "mcse": fit.mcse}
            subjects = pd.Index(design.subjects, name="subject")
            effects = pd.DataFrame(fit.effects, subjects, list(design.effects))
            table = pd.DataFrame(columns, names)
            fits.append(AtQuantile(f"At {tau:g}: ", fit, resampled, table, effects))
    errors = "standard errors from the subject bootstrap" if replicates else "no standard errors"
    method = f"Maximum working likelihood, not corrected for few visits; {errors}"
    return gathered(model, fits, method, replicates)
