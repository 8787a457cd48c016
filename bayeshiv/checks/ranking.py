"""Candidate models of the same data, in order of how well they predict new subjects."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.checks.cross_validation import FOLDS, REFITS, cross_validate, scorer_of, total_se
from bayeshiv.errors import DataError
from bayeshiv.parallel import Workers
from bayeshiv.results import Check, Fit
from bayeshiv.results.check import caution

# A model is clearly behind when it trails by more than this many standard errors, and by more
# than this much. Under that the standard error itself is unreliable (Sivula et al. 2025).
_CLEAR_SES, _CLEAR_ELPD = 2, 4


def _rows_differ(name: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    if len(ours) != len(theirs):
        return f"they use {len(ours):,} and {len(theirs):,} rows of {name}"
    tolerances = {"day": (1e-6, 1e-4), "side": (0, 0), "value": (1e-6, 1e-9)}
    same = {c: np.allclose(ours[c], theirs[c], *allowed) for c, allowed in tolerances.items()}
    if not (same["day"] and np.array_equal(ours["subject"], theirs["subject"])):
        return f"their rows of {name} are at different times"
    if not same["side"]:
        return f"their rows of {name} are censored differently"
    return "" if same["value"] else f"their values of {name} differ, or are on different scales"


def _difference(first: Any, second: Any, ours: Mapping[str, pd.DataFrame]) -> str:
    """Why two scorers' scores cannot be compared, if they cannot."""
    theirs = second.responses()
    if first.name != second.name:
        return f"one is scored by {first.name} and the other by {second.name}"
    if first.quantiles != second.quantiles:
        listed = (f"quantiles {x.quantiles}" if x.quantiles else "none" for x in (first, second))
        return "one has {} and the other {}".format(*listed)
    if ours.keys() != theirs.keys():
        return f"one scores {', '.join(ours)}, and the other {', '.join(theirs)}"
    if apart := len(first.subjects.symmetric_difference(second.subjects)):
        return f"only one of them has {apart:,} of the subjects (see fit.excluded)"
    return next(filter(None, (_rows_differ(name, ours[name], theirs[name]) for name in ours)), "")


def _sentence(table: pd.DataFrame, scorer: Any) -> str:
    best, *others = table.index
    said = [f"{best} predicts new subjects best."]
    for name in others:
        row = table.loc[name]
        verdict = "clearly behind" if row["clearly_behind"] else "too close to tell apart"
        gap = f"{-row['difference']:,.1f} (SE {row['difference_se']:,.1f})"
        said.append(f"{name} trails by {gap}: {verdict}.")
    said.append(f"The score adds up {scorer.meaning}.")
    if doubtful := ", ".join(table.index[~table["reliable"]]):
        said.append(f"NOT RELIABLE for {doubtful}: bayeshiv.cross_validate(fit) says why.")
    return " ".join(said)


def rank(
    fits: Mapping[str, Fit],
    *,
    folds: int | None = None,
    refits: int = REFITS,
    seed: int | None = None,
    workers: Workers = None,
    progress: bool = True,
) -> Check:
    """Rank fits by `cross_validate`, whose options these are.

    The table starts with the best. It has each `score`, its `difference` from the best, and that
    difference's standard error, paired by subject. The check passes if every score is reliable and
    the first fit given is not `clearly_behind` the best.

    Raises
    ------
    DataError
        Unless the fits have the same subjects, rows, responses, scales, censoring and quantiles.
    """
    if not isinstance(fits, Mapping) or len({*map(str, fits)}) < max(2, len(fits)):
        raise DataError('Give two or more fits by name, as in rank({"plain": a, "by arm": b}).')
    scorers = {str(name): scorer_of(fit) for name, fit in fits.items()}
    (main, first), *others = scorers.items()
    responses = first.responses()
    for name, other in others:
        if reason := _difference(first, other, responses):
            raise DataError(
                f"{main!r} and {name!r} cannot be ranked: {reason}. Fit both to the same data, "
                "with the same responses, scales and quantiles."
            )
    if folds is None and any(scorer.needs_folds for scorer in scorers.values()):
        folds = min(FOLDS, len(first.subjects))
    seed = int(first.fit.idata.attrs["seed"]) if seed is None else seed
    check = partial(
        cross_validate, folds=folds, refits=refits, seed=seed, workers=workers, progress=progress
    )
    checks = {name: check(scorer.fit) for name, scorer in scorers.items()}
    scores = pd.DataFrame({name: each.by_subject["score"] for name, each in checks.items()})
    totals = scores.sum(skipna=False).sort_values(ascending=False, kind="stable")
    gaps = scores.sub(scores[totals.index[0]], axis=0)
    columns = {"score": totals, "se": total_se(scores), "difference": gaps.sum(skipna=False)}
    table = pd.DataFrame(columns | {"difference_se": total_se(gaps)}).loc[totals.index]
    least = np.maximum(_CLEAR_SES * table["difference_se"], _CLEAR_ELPD * (first.name == "elpd"))
    table["clearly_behind"] = -table["difference"] > least
    table["reliable"] = [checks[name].passed for name in table.index]
    return Check(
        "Ranking by cross-validation",
        table.rename_axis("model"),
        bool(table["reliable"].all() and not table["clearly_behind"][main]),
        _sentence(table, first),
        draw=partial(_draw, table, first.name, caution(*fits.values())),
    )


def _draw(*what: Any) -> Any:
    from bayeshiv.plots.scores import ranking

    return ranking(*what)
