"""Logistic maximum likelihood over the imputations, with a bootstrap of the subjects."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayeshiv.families.crosscheck import too_many_failed
from bayeshiv.families.risk.pipeline import RiskDesign
from bayeshiv.parallel import Workers
from bayeshiv.progress import progress_bar
from bayeshiv.reference.logistic import fit_logistic, rubin
from bayeshiv.reference.stack import batches
from bayeshiv.resampling.replicates import in_batches

_SEPARATED = "a term separates those who failed from the rest, so the likelihood has no maximum"
# A replicate costs about as much as this many rows of a mixed model's.
_ROWS = 200


def _refit(matrices: np.ndarray, outcome: np.ndarray, job: tuple[int, Any]) -> list[Any]:
    """Each replicate takes one imputation, so that their spread includes the imputations'."""
    rng, found = np.random.default_rng(job[1]), []
    for k in rng.integers(len(matrices), size=job[0]):
        chosen = rng.integers(len(outcome), size=len(outcome))
        fit = fit_logistic(matrices[k][chosen], outcome[chosen])
        found.append(fit.coefficients if fit.converged else _SEPARATED)
    return found


def estimate(
    design: RiskDesign, seed: int, replicates: int, workers: Workers, progress: bool
) -> dict[str, Any]:
    """The fields of an `Estimate` that the engine supplies."""
    fits, names = [fit_logistic(x, design.outcome) for x in design.matrices], design.coefficients
    each = np.array([fit.coefficients for fit in fits])
    values, naive_se, degrees = rubin(each, np.array([fit.se**2 for fit in fits]))
    with progress_bar(progress) as report:
        resampled = in_batches(
            partial(_refit, design.matrices, design.outcome), names, batches(replicates, _ROWS),
            seed, workers, lambda done, total: report("Bootstrap", done / total),
        )  # fmt: skip
    se = resampled.se if replicates else naive_se
    reach = stdtrit(degrees, 0.975) * se
    columns = {"estimate": values, "se": se, "lower": values - reach, "upper": values + reach}
    problems = [f"{_SEPARATED.capitalize()}."] * (not all(fit.converged for fit in fits))
    pooled = f", pooled over {len(fits)} imputations by Rubin's rules" * (len(fits) > 1)
    errors = "subject bootstrap" if replicates else "information matrix"
    likelihoods = [fit.log_likelihood for fit in fits]
    table = pd.DataFrame(
        columns | {"naive_se": naive_se, "mcse": 0.0}, pd.Index(names, name="parameter")
    )
    return {
        "method": f"Maximum likelihood{pooled}; standard errors from the {errors}",
        "columns": table,
        "replicates": pd.DataFrame(resampled.values, columns=names),
        "failures": list(resampled.failures.values()),
        "problems": problems + too_many_failed(resampled.failed, replicates),
        "stages": pd.DataFrame(
            {"log_likelihood": np.mean(likelihoods), "mcse": 0.0},
            pd.Index(["logistic"], name="model"),
        ),
        "effects": pd.DataFrame(index=design.table.index),
    }
