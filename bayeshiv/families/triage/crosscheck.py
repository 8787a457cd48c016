"""The paper's algorithm: REML by the numpy engine, and a rule tuned on the learning sample."""

from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.clinical.triage import Visits
from bayeshiv.errors import DataError
from bayeshiv.families.crosscheck import too_many_failed
from bayeshiv.families.triage.applying import Triage
from bayeshiv.families.triage.joining import TriageDesign
from bayeshiv.families.triage.rule import Rule
from bayeshiv.parallel import Workers
from bayeshiv.progress import progress_bar
from bayeshiv.reference.mixed import MixedFit, fit_linear, fit_mixed
from bayeshiv.resampling.replicates import in_batches
from bayeshiv.results import Estimate

_BATCH = 20

type Arrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def _arrays(design: TriageDesign) -> Arrays:
    random = design.fitted.time[:, None] ** np.arange(min(len(design.spreads) - 1, 2))
    return design.value, design.matrix, random, design.subject


def _fit(arrays: Arrays, count: int, start: Any = None) -> tuple[MixedFit, np.ndarray]:
    """The fit, and its `count` spreads."""
    if count > 1:
        fit = fit_mixed(*arrays, diagonal=count < 4, reml=True, start=start)
    else:
        fit = fit_linear(*arrays[:2])
    sds = np.sqrt(fit.covariance.diagonal())
    rho = [fit.covariance[0, 1] / max(sds.prod(), 1e-300)] if count == 4 else []
    return fit, np.array([fit.sigma, *sds, *np.clip(rho, -1, 1)])


def _checked_fit(design: TriageDesign) -> tuple[MixedFit, np.ndarray]:
    try:
        return _fit(_arrays(design), len(design.spreads))
    except ValueError as error:
        raise DataError(f"REML has no estimate. {error} Give more patients.") from None


def _refit(arrays: Arrays, count: int, start: Any, job: tuple[int, Any]) -> list[Any]:
    rng, sizes, found = np.random.default_rng(job[1]), np.bincount(arrays[3]), []
    for chosen in rng.integers(len(sizes), size=(job[0], len(sizes))):
        subject = np.repeat(np.arange(len(sizes)), sizes[chosen])
        rows = np.arange(len(subject)) + (sizes.cumsum()[chosen] - sizes[chosen].cumsum())[subject]
        try:
            drawn = arrays[0][rows], arrays[1][rows], arrays[2][rows], subject
            fit, spreads = _fit(drawn, count, start)
            found.append(np.append(fit.coefficients, spreads) if fit.converged else "no maximum")
        except ValueError:
            found.append("the patients drawn do not identify every term")
    return found


def estimate(
    design: TriageDesign, seed: int, replicates: int, workers: Workers, progress: bool
) -> dict[str, Any]:
    """The fields of an `Estimate` that the engine supplies."""
    (fit, spreads), names = _checked_fit(design), design.names
    parts = [range(k, min(k + _BATCH, replicates)) for k in range(0, replicates, _BATCH)]
    with progress_bar(progress) as report:
        resampled = in_batches(
            partial(_refit, _arrays(design), len(spreads), fit.ending), names, parts, seed, workers,
            lambda done, total: report("Bootstrap", done / total),
        )  # fmt: skip
    values, naive_se = np.append(fit.coefficients, spreads), np.append(fit.se, spreads * np.nan)
    se = resampled.se if replicates else naive_se
    bounds = values + np.outer([-1.96, 1.96], se)
    bounds[:, len(fit.se) :] = resampled.interval()[:, len(fit.se) :]
    columns = {"estimate": values, "se": se, "lower": bounds[0], "upper": bounds[1]}
    errors = "subject bootstrap" if replicates else "information matrix"
    stages = {"log_likelihood": fit.log_likelihood, "mcse": 0.0}
    effects = [name.removeprefix("sd_") for name in design.spreads[1:3]]
    return {
        "method": f"REML of the linear mixed model; standard errors from the {errors}",
        "columns": pd.DataFrame(
            columns | {"naive_se": naive_se, "mcse": 0.0}, pd.Index(names, name="parameter")
        ),
        "replicates": pd.DataFrame(resampled.values, columns=names),
        "failures": list(resampled.failures.values()),
        "problems": ["The likelihood's maximum was not found."] * (not fit.converged)
        + too_many_failed(resampled.failed, replicates),
        "stages": pd.DataFrame(stages, pd.Index(["REML"], name="model")),
        "effects": pd.DataFrame(
            dict(zip(effects, fit.effects.T, strict=True)),
            pd.Index(design.subjects, name="subject"),
        ),
    }


@dataclass(frozen=True, eq=False, repr=False)
class TriageEstimate(Estimate, Triage):
    """An `Estimate` with the paper's rule: tuned on its own sample, and never updated."""

    model: Any
    _certified = False

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def design(self) -> TriageDesign:
        return self.model.design(self.cohort)

    def _forecasts(self, part: TriageDesign | None) -> tuple[Rule, Visits]:
        design = part or self.design
        fit, spreads = _checked_fit(design)
        numbers = fit.coefficients, fit.coefficient_covariance, spreads
        rule = Rule(design.terms, self.model.threshold, False, *numbers)
        return rule, rule.visits(design.records)
