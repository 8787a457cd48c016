"""The statistics by which data are set against replicates of them, for each kind of outcome."""

from collections.abc import Iterator
from functools import partial, singledispatch
from typing import Any

import numpy as np
from scipy.special import expit

from bayeshiv.checks.envelope import COPIES, SHARE, Series, members
from bayeshiv.design.stages import ABOVE, BELOW
from bayeshiv.families.evidence import Curves, Deaths, Events, Measurements

DRAWS = 500
_PERCENTILES = {"10th percentile": 0.1, "median": 0.5, "90th percentile": 0.9}
_VISITS_A_BIN, _MOST_PERIODS = 15, 10
_CURVE_ROWS_A_BIN, _MOST_CURVE_PERIODS = 40, 5
_EVENTS_A_BIN, _MOST_RISK_GROUPS, _SURVIVAL_TIMES = 8, 10, 6
_SHAPE = "Try another shape of curve, a shorter window, or a covariate for groups that differ."


@singledispatch
def series(evidence: Any, group: str, chosen: np.ndarray, rng: Any) -> Iterator[Series]:
    """The statistics of the `chosen` rows, which make up one `group`."""
    raise TypeError(f"{type(evidence).__name__} is no kind of evidence.")


def everyone(evidence: Any) -> np.ndarray:
    """All the evidence's rows, or its subjects if it has no visits."""
    return np.arange(len(getattr(evidence, "rows", evidence.subjects)))


def _binned(x: np.ndarray, chosen: np.ndarray, *sizes: int) -> tuple[list[np.ndarray], Any]:
    """The rows of each bin, and the fields of a `Series` that describe those."""
    parts = [chosen[k] for k in members(x[chosen], *sizes)]
    at, rows = np.array([np.median(x[k]) for k in parts]), np.array([*map(len, parts)])
    return parts, {"at": at, "rows": rows}


def _shares(observed: np.ndarray, simulated: np.ndarray, parts: list[np.ndarray]) -> Any:
    return {
        "observed": np.array([observed[k].mean() for k in parts]),
        "simulated": np.column_stack([simulated[:, k].mean(axis=1) for k in parts]),
        "least": 1 / np.array([*map(len, parts)]),
        "unit": SHARE,
    }


def _percentiles(ordered: np.ndarray) -> np.ndarray:
    """(percentile, ...) of values sorted along the last axis. None lies between two values, one
    of which could be censored.
    """
    places = (np.array([*_PERCENTILES.values()]) * ordered.shape[-1]).astype(int)
    return ordered[..., places].T


@series.register
def _of_measurements(
    evidence: Measurements, group: str, chosen: np.ndarray, rng: Any
) -> Iterator[Series]:
    """Replicates are censored at each row's limits, so both sides' percentiles stop there."""
    rows, scale = evidence.rows, evidence.scale
    parts, where = _binned(rows.time, chosen, _VISITS_A_BIN, _MOST_PERIODS)
    words: Any = {"outcome": evidence.title, "group": group, "along": evidence.time_label}
    made = partial(Series, **words, **where, advice=_SHAPE)
    lower, upper = np.maximum(rows.lower, scale.possible[0]), rows.upper.clip(*scale.possible)
    observed, simulated, least = [], [], []
    for k in parts:
        drawn = np.fmax(np.fmin(evidence.replicates.take(k, axis=1), upper[k]), lower[k])
        observed.append(_percentiles(np.sort(rows.value[k])))
        simulated.append(_percentiles(np.sort(drawn)))
        least.append(np.median(drawn.std(axis=1)) / np.sqrt(len(k)))
    floor = np.maximum(least, rows.value.std() / np.sqrt(where["rows"]) / 4 + 1e-12)
    label = scale.name + f" ({scale.unit})" * bool(scale.unit)
    for j, name in enumerate(_PERCENTILES):
        yield made(
            statistic=name,
            label=label,
            unit=scale.unit,
            observed=np.array(observed)[:, j],
            simulated=np.array(simulated)[:, j].T,
            least=floor,
            clinical=scale.clinical,
        )
    for side, word, limit in ((BELOW, "under", rows.lower), (ABOVE, "over", rows.upper)):
        if scale.unit == COPIES and (limit[chosen] > scale.possible[0]).any():
            beyond = evidence.replicates < limit if side == BELOW else evidence.replicates > limit
            shares = _shares(rows.side == side, beyond, parts)
            if shares["observed"].any() or shares["simulated"].any():
                yield made(statistic=f"share {word} the limit", label="Beyond the limit", **shares)


@series.register
def _of_curves(evidence: Curves, group: str, chosen: np.ndarray, rng: Any) -> Iterator[Series]:
    """Given the subjects' own curves, each row falls under one independently."""
    parts, where = _binned(evidence.rows.time, chosen, _CURVE_ROWS_A_BIN, _MOST_CURVE_PERIODS)
    for k in np.flatnonzero(evidence.supported).tolist():
        counts, shares = np.array([evidence.share(k, rows) for rows in parts]).T
        if (kept := counts >= 1).any():
            rows, tau = counts[kept].round().astype(int), evidence.quantiles[k]
            yield Series(
                outcome=evidence.title,
                group=group,
                statistic=f"share under the {tau:g} curve",
                label="Under own curve",
                unit=SHARE,
                along=evidence.time_label,
                at=where["at"][kept],
                rows=rows,
                observed=shares[kept],
                simulated=rng.binomial(rows, tau, (DRAWS, len(rows))) / rows,
                least=1 / rows,
                advice="A quantile's curve misses its share of rows: try more terms.",
            )


@series.register
def _of_events(evidence: Events, group: str, chosen: np.ndarray, rng: Any) -> Iterator[Series]:
    outcome = evidence.outcome[chosen]
    drawn = np.array([rng.random(len(chosen)) < expit(x[chosen]) for x in evidence.log_odds])
    drawn, rarer = np.asfortranarray(drawn), min(outcome.sum(), (~outcome).sum())
    size = _EVENTS_A_BIN * len(outcome) // max(rarer, 1)
    for along, x in evidence.along.items():
        parts, where = _binned(x[chosen], np.arange(len(chosen)), size, _MOST_RISK_GROUPS)
        yield Series(
            outcome=evidence.title,
            group=group,
            statistic="share with the outcome",
            label="With the outcome",
            along=along,
            advice="Try a transform of a predictor, an interaction, or another predictor.",
            **where,
            **_shares(outcome, drawn, parts),
        )


def kaplan_meier(deaths: np.ndarray, ends: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The share alive as (draw, time), from (draw, subject) of deaths and ends of follow-up.

    >>> kaplan_meier(np.array([[1, 9, 3.0]]), np.array([[4, 2, 4]]), np.array([0, 2, 3])).round(2)
    array([[1.  , 0.67, 0.  ]])
    """
    seen, died = np.minimum(deaths, ends), deaths <= ends
    order = np.lexsort([~died, seen])
    seen, died = (np.take_along_axis(x, order, axis=1) for x in (seen, died))
    steps = 1 - died / np.arange(seen.shape[1], 0, -1)
    return np.column_stack([steps.prod(axis=1, where=seen <= time) for time in times])


@series.register
def _of_deaths(evidence: Deaths, group: str, chosen: np.ndarray, rng: Any) -> Iterator[Series]:
    ended, died = evidence.ended[chosen], evidence.died[chosen]
    # Had they lived, the dead would have been followed as some survivor was who outlasted them.
    later = np.sort(ended[~died])
    first = np.searchsorted(later, ended)
    picks = first + rng.random((len(evidence.placed), len(ended))) * (len(later) - first)
    ends = np.where(died, np.append(later, ended.max())[picks.astype(int)], ended)
    times = np.linspace(0, np.quantile(ended, 0.9), _SURVIVAL_TIMES + 1)[1:]
    at_risk = (ended[:, None] >= times).sum(axis=0)
    yield Series(
        outcome=evidence.title,
        group=group,
        statistic="share alive",
        label="Alive",
        unit=SHARE,
        along=evidence.time_label,
        at=times,
        rows=at_risk,
        observed=kaplan_meier(evidence.placed[:, chosen], ends, times).mean(axis=0),
        simulated=kaplan_meier(evidence.replicates[:, chosen], ends, times),
        least=1 / len(ended),
        advice=(
            "For survival, try more cuts, and name what sets groups apart in the markers' models "
            "as well as in the hazard."
        ),
    )
