"""Runs the numpy engine on a design, and reports it under the posterior's names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayeshiv import reference as engine
from bayeshiv.design.stages import BELOW, MEASURED, Design, Stage, coefficient, correlation
from bayeshiv.errors import DataError
from bayeshiv.parallel import Workers
from bayeshiv.progress import progress_bar
from bayeshiv.resampling import bootstrap

_Z = float(ndtri(0.975))
# Beyond this share, the replicates that are left may be unlike those that failed.
MOST_FAILED = 0.1


def too_many_failed(failed: int, replicates: int) -> list[str]:
    sentence = f"Over {MOST_FAILED:.0%} of the bootstrap replicates failed."
    return [sentence] * (failed > MOST_FAILED * replicates)


def _engine_stage(
    design: Design, stage: Stage, start: Mapping[str, float], naive: bool
) -> engine.Stage:
    rows = design.rows[stage.name].observed
    if naive:
        halved = rows.value - np.log10(2) * (rows.side == BELOW)
        data = engine.Rows(rows.subject, rows.time, halved, MEASURED)
    else:
        data = engine.Rows(rows.subject, rows.time, rows.value, rows.side, rows.lower, rows.upper)
    parameters = []
    for name in stage.parameters:
        columns, logged = stage.covariates.get(name, ()), name in stage.log_scale
        matrix = [np.ones(len(design.subjects)), *(design.covariates[c] for c in columns)]
        parameters.append(
            engine.Parameter(
                name,
                mean=np.log(start[name]) if logged else start[name],
                sd=start[f"sd_{name}"],
                design=np.column_stack(matrix),
                columns=columns,
                links=stage.links.get(name, ()),
                lognormal=logged,
            )
        )

    def ordered(*arguments: Any) -> Any:
        larger, smaller = (arguments[stage.parameters.index(name)] for name in stage.ordered)
        return larger > smaller

    return engine.Stage(
        stage.curve,
        data,
        len(design.subjects),
        parameters,
        diagonal=not stage.pairs,
        valid=ordered if stage.ordered else None,
        linear=not stage.censored,
        sigma=stage.noise,
    )


def _engine_names(stage: Stage) -> dict[str, str]:
    """The engine's name for each of ours. It marks what is on the log scale."""
    label = {name: "log_" * (name in stage.log_scale) + name for name in stage.parameters}
    names = {stage.noise: stage.noise}
    for name in stage.parameters:
        names |= {name: label[name], f"sd_{name}": f"sd_{label[name]}"}
        names |= {coefficient(name, t): coefficient(label[name], t) for t in stage.terms(name)}
    return names | {correlation(a, b): correlation(label[a], label[b]) for a, b in stage.pairs}


def intervals(estimate: np.ndarray, se: np.ndarray, resampled: Any, kinds: pd.Series) -> np.ndarray:
    """95% limits, as (lower or upper, parameter).

    Means and coefficients get the paper's normal intervals, which agree with z and p. The others
    are bounded and skewed, which percentiles respect.
    """
    bounds = estimate + np.outer([-_Z, _Z], se)
    skewed = ~kinds.isin(["mean", "coefficient"]).to_numpy()
    if len(resampled.values):
        bounds[:, skewed] = resampled.interval()[:, skewed]
    else:
        correlations = (kinds == "correlation").to_numpy()
        limits = np.where(correlations, -1, 0), np.where(correlations, 1, np.inf)
        bounds[:, skewed] = bounds.clip(*limits)[:, skewed]
    return bounds


def _columns(
    design: Design, fit: engine.StepwiseFit, resampled: Any, kinds: pd.Series
) -> tuple[pd.DataFrame, pd.DataFrame]:
    names = {k: v for stage in design.stages for k, v in _engine_names(stage).items()}
    order = [fit.names.index(names[name]) for name in design.names]
    estimate, naive_se, mcse = fit.values[order], fit.se[order], fit.mcse[order]
    resampled = replace(resampled, names=design.names, values=resampled.values[:, order])
    replicates = resampled.values
    se = resampled.se if len(replicates) else naive_se
    bounds = intervals(estimate, se, resampled, kinds)
    logged = np.isin(design.names, [name for stage in design.stages for name in stage.log_scale])
    with np.errstate(over="ignore"):
        for array in (estimate, bounds, replicates):
            array[..., logged] = np.exp(array[..., logged])
    slope = np.where(logged, estimate, 1)
    columns = {"estimate": estimate, "se": se * slope, "lower": bounds[0], "upper": bounds[1]}
    columns |= {"naive_se": naive_se * slope, "mcse": mcse * slope}
    return pd.DataFrame(columns, kinds.index), pd.DataFrame(replicates, columns=design.names)


def estimate(
    design: Design,
    start: Mapping[str, float],
    kinds: pd.Series,
    *,
    seed: int,
    replicates: int,
    resample: Any,
    naive: bool,
    workers: Workers,
    progress: bool,
) -> dict[str, Any]:
    """The fields of an `Estimate` that the engine supplies."""
    stages = [_engine_stage(design, stage, start, naive) for stage in design.stages]
    fitting, resampling = np.random.SeedSequence(seed).spawn(2)
    with progress_bar(progress) as report:
        report("Maximum likelihood", 0.0)
        try:
            fit = engine.fit_stages(stages, seed=fitting)
        except engine.FitError as error:
            raise DataError(
                f"Maximum likelihood has no answer for these data. {error} Try a simpler model, "
                'such as covariance="diagonal".'
            ) from None
        resampled = bootstrap(
            fit,
            replicates,
            kind=resample,
            seed=resampling,
            workers=workers,
            progress=lambda done, total: report("Bootstrap", done / total),
        )
    columns, table = _columns(design, fit, resampled, kinds)
    problems = [*fit.problems, *too_many_failed(resampled.failed, replicates)]
    method = "SAEM" if len(stages) == 1 else "Three-step SAEM"
    method += ", with half the limit in place of censored values" * naive
    errors = f"{resample} bootstrap" if replicates else "linearised model"
    effects = {
        name: part.estimate.effects[:, k]
        for stage, part in zip(design.stages, fit.fits, strict=True)
        for k, name in enumerate(stage.parameters)
    }
    return {
        "method": f"{method}; standard errors from the {errors}",
        "columns": columns,
        "replicates": table,
        "failures": list(resampled.failures.values()),
        "problems": problems,
        "stages": pd.DataFrame(
            [(f.log_likelihood, f.log_likelihood_mcse, f.aic, f.bic) for f in fit.fits],
            pd.Index([stage.name for stage in design.stages], name="stage"),
            ["log_likelihood", "mcse", "aic", "bic"],
        ),
        "effects": pd.DataFrame(effects, pd.Index(design.subjects, name="subject")),
    }
