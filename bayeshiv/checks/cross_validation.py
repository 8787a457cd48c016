"""How well a model predicts subjects whom it has not seen."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.errors import DataError
from bayeshiv.families.description import check_number, generator
from bayeshiv.parallel import Workers, in_order
from bayeshiv.progress import progress_bar
from bayeshiv.results import Check, Fit
from bayeshiv.results.check import caution

FOLDS, REFITS = 10, 10
# So few of the subjects can share a refit without weakening it.
_SHARE_A_REFIT = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Check):
    """A `Check` with each subject's `score`, `pareto_k` and `refitted` in `by_subject`.

    That table names the subjects, so it is not for sharing.
    """

    by_subject: pd.DataFrame = field(kw_only=True)


def total_se(scores: Any) -> Any:
    """The standard error of a sum over subjects."""
    return np.sqrt(len(scores)) * scores.std(ddof=1)


def scorer_of(fit: Any) -> Any:
    if not isinstance(fit, Fit):
        raise DataError(f"Give the result of model.fit(cohort), not a {type(fit).__name__}.")
    return fit.model.scorer(fit)


def _held_out(fit: Fit, job: tuple[np.ndarray, int]) -> tuple[np.ndarray, bool]:
    return fit.model.scorer(fit).held_out(*job)


def _folds(subjects: pd.Index, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """They follow the identifiers, so that every model of the same subjects has the same folds."""
    check_number("folds", count, 2, whole=True, most=len(subjects))
    fold = rng.permutation(len(subjects))[np.argsort(np.argsort(subjects))] % count
    return [fold == k for k in range(count)]


def _refit_groups(k: np.ndarray, limit: float, refits: int) -> list[np.ndarray]:
    """The subjects whose k is over the limit, dealt into as few groups as will do."""
    bad = np.flatnonzero(k > limit)
    count = min(refits, -(-len(bad) // max(1, int(_SHARE_A_REFIT * len(k)))))
    return [np.isin(np.arange(len(k)), bad[first::count]) for first in range(count)]


def cross_validate(
    fit: Fit,
    *,
    folds: int | None = None,
    refits: int = REFITS,
    seed: int | None = None,
    workers: Workers = None,
    progress: bool = True,
) -> CrossValidation:
    """Score the prediction of each subject from the others, with their effects integrated out.

    The score is the log predictive density (elpd). `AdditiveQuantile` has only a working
    likelihood, so its score is minus the check loss. Higher is better, and `bayeshiv.rank` compares
    models by it. The check passes if the score can be trusted, however good the model is.

    Parameters
    ----------
    fit : Fit
    folds : int, optional
        Refit this many times, each without its share of the subjects. By default each subject is
        left out by reweighting the draws, unless the outcomes chose the model's terms.
    refits : int
        Where reweighting is unreliable by Pareto k, subjects are left out by refitting, up to
        this many times. If there are more such subjects, they share the refits.
    seed : int, optional
        Of the folds and refits; by default the fit's.
    workers : int or dask.distributed.Client, optional
        Processes or a cluster for the refits. The result is the same.
    progress : bool
    """
    scorer = scorer_of(fit)
    responses, subjects, rng = list(scorer.responses()), scorer.subjects, generator(fit, seed)
    check_number("refits", refits, 0, whole=True)
    if len(subjects) < 3:
        raise DataError(f"Cross-validation needs at least 3 subjects, not {len(subjects)}.")
    if folds is None and scorer.needs_folds:
        folds = min(FOLDS, len(subjects))
    # Vehtari et al. (2024) give this limit.
    limit = min(0.7, 1 - 1 / np.log10(len(scorer.picks) * fit.idata["posterior"].sizes["chain"]))
    if folds is None:
        scores, k = scorer.approximate()
        groups = _refit_groups(k, limit, refits)
    else:
        groups = _folds(subjects, folds, rng)
        scores, k = np.full((2, len(subjects)), np.nan)
    with progress_bar(progress and bool(groups)) as report:
        results = in_order(
            partial(_held_out, fit),
            zip(groups, rng.integers(2**31, size=len(groups)).tolist(), strict=True),
            workers=workers,
            progress=lambda done, total: report("Refitting", done / total),
        )
    refitted = np.zeros(len(subjects), dtype=bool)
    for chosen, (own, _) in zip(groups, results, strict=True):
        scores[chosen], refitted[chosen] = own, True

    unreliable = int(np.sum((k > limit) & ~refitted))
    stalled = sum(not converged for _, converged in results)
    faults = {
        "the fit has not converged": not fit.converged,
        f"{stalled} of the refits did not converge": stalled,
        f"Pareto k is over {limit:.2g} for {unreliable} subjects who had no refit": unreliable,
        "a subject's score is not finite": not np.isfinite(scores).all(),
    }
    problems = [words for words, found in faults.items() if found]
    by_subject = pd.DataFrame({"score": scores, "pareto_k": k, "refitted": refitted}, subjects)
    row = {"score": scores.sum(), "se": total_se(by_subject["score"]), "subjects": len(subjects)}
    row |= {"largest_k": by_subject["pareto_k"].max(), "refitted": int(refitted.sum())}
    how = f"Each subject was left out in turn by {scorer.method}"
    how += f", and {refitted.sum()} with a Pareto k over {limit:.2g} by refitting" * bool(groups)
    sentence = (
        f"The score is {row['score']:,.1f} (SE {row['se']:,.1f}) for {len(subjects):,} subjects, "
        f"and higher is better. It adds up {scorer.meaning}, and covers {', '.join(responses)}. "
        f"{f'The model was refitted in {folds} folds of subjects' if folds else how}."
    ) + f" NOT RELIABLE: {'; '.join(problems)}." * bool(problems)
    return CrossValidation(
        "Cross-validation by subject",
        pd.DataFrame([row], pd.Index([scorer.name], name="measure")),
        not problems,
        sentence,
        draw=partial(_draw, by_subject, scorer.name, limit, caution(fit)),
        by_subject=by_subject.rename_axis("subject"),
    )


def _draw(*what: Any) -> Any:
    from bayeshiv.plots.scores import subject_scores

    return subject_scores(*what)
