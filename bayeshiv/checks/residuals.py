"""Residuals that stay valid under censoring, and whether they show a pattern.

Given a posterior draw that includes the subjects' effects, a true model's normal scores are
independent (Johnson 2007), so each statistic has a known law. It is averaged over draws, which can
only narrow that law. A censored score enters by what is expected of it within its bounds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr

from bayeshiv.checks import envelope
from bayeshiv.checks.envelope import SHARE, Series
from bayeshiv.checks.predictive import require_fit
from bayeshiv.design.stages import Rows
from bayeshiv.families.description import generator
from bayeshiv.families.evidence import Residuals
from bayeshiv.results import Check, Fit

_DRAWS, _SIMULATIONS = 40, 4000
_ROWS_A_BIN, _MOST_BINS, _LAGS, _FEWEST_PAIRS = 30, 8, (1, 2, 3), 10
_TAILS = np.array([-3, -2, 2, 3])
# Past this many SDs a normal tail underflows. Bounds closer than the width count as one value.
_FARTHEST, _WIDTH = 30, 1e-6
_SERIAL = (
    "A subject's errors are correlated from visit to visit, which the model rules out. That biases "
    "outer quantiles and a subject's own intervals: add subject effects, such as a slope, or keep "
    "visits that lie further apart."
)


@dataclass(frozen=True)
class Scores:
    """What is expected of standard normals between bounds, as (draw, row).

    `information` is the share of a measured value's information that the bounds keep.
    """

    mean: np.ndarray
    square: np.ndarray

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "Scores":
        """
        >>> Scores.between(np.array([0, 1.5]), np.array([np.inf, 1.5])).mean.round(3)
        array([0.798, 1.5  ])
        """
        low, high = (x.clip(-_FARTHEST, _FARTHEST) for x in (low, high))
        mean, square, wide = low.copy(), low**2, high - low > _WIDTH
        a, b = low[wide], high[wide]
        mass = _mass(a, b) * np.sqrt(2 * np.pi)
        at_a, at_b = (np.exp(-(x**2) / 2) / mass for x in (a, b))
        mean[wide], square[wide] = at_a - at_b, 1 + a * at_a - b * at_b
        return cls(mean, square)

    @property
    def information(self) -> np.ndarray:
        return 1 - self.square + self.mean**2


def _mass(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The normal's mass between bounds, from whichever tail keeps its precision."""
    return np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))


def _trends(each: Residuals, scores: Scores, rng: np.random.Generator) -> Iterator[Series]:
    """The shift of the scores in each bin, and for measurements their spread."""
    by_draw = np.array([scores.mean, scores.information, scores.square])
    averaged = by_draw.mean(axis=1)
    # Outcomes that are mostly unknown need more rows for the same precision.
    size = int(_ROWS_A_BIN / max(averaged[1].mean(), 0.01))
    for along, x in each.along.items():
        numbers, draws = envelope.bins(x, size, _MOST_BINS).ravel(), x.size // x.shape[-1]
        kept = (rows := np.bincount(numbers) / draws) >= 1
        shift, information, square = (
            np.bincount(numbers, values.ravel())[kept] / draws
            for values in (by_draw if x.ndim > 1 else averaged)
        )
        at = np.array([np.median(x.ravel()[numbers == k]) for k in np.flatnonzero(kept)])
        rows, shape = rows[kept], (_SIMULATIONS, kept.sum())
        made = partial(
            Series, outcome=each.title, along=along, at=at, rows=rows.round().astype(int)
        )
        # With under a row's worth of information, one rare event would count for too much.
        information += 1
        yield made(
            statistic="mean residual",
            label="Mean (SDs)",
            observed=shift / information,
            simulated=rng.standard_normal(shape) / np.sqrt(information),
            advice="The residuals have a trend: try another shape of curve, or more terms.",
        )
        if np.any(each.low == each.high) and each.visits is not None:
            yield made(
                statistic="spread of the residuals",
                label="Spread (SDs)",
                observed=np.sqrt(square / rows),
                simulated=np.sqrt(rng.chisquare(rows, shape) / rows),
                advice="The errors' spread is uneven: try another transform, or a quantile model.",
            )


def _tails(each: Residuals, rng: np.random.Generator) -> Series:
    """A censored row counts by its chance of lying in each tail."""
    measured, count = each.low == each.high, each.low.shape[1]
    low, high = (x.clip(-_FARTHEST, _FARTHEST) for x in (each.low[~measured], each.high[~measured]))
    mass, shares = np.maximum(_mass(low, high), 1e-300), []
    for cut in _TAILS:
        inside = cut.clip(low, high)
        censored = (_mass(low, inside) if cut < 0 else _mass(inside, high)) / mass
        beyond = each.low[measured] * np.sign(cut) > abs(cut)
        shares.append((beyond.sum() + censored.sum()) / each.low.size)
    return Series(
        outcome=each.title,
        statistic="share beyond it",
        label="Beyond it",
        unit=SHARE,
        along="Residual (SDs)",
        at=_TAILS,
        rows=np.full(len(_TAILS), count),
        observed=np.array(shares),
        simulated=rng.binomial(count, ndtr(-abs(_TAILS)), (_SIMULATIONS, len(_TAILS))) / count,
        least=1 / count,
        advice="The errors are not normal: look for wrong values, or try a quantile model.",
    )


def _serial(title: str, rows: Rows, mean: np.ndarray, rng: np.random.Generator) -> Iterator[Series]:
    """The score test of correlation between a subject's visits."""
    order, found = np.lexsort([rows.time, rows.subject]), []
    for lag in _LAGS:
        same = rows.subject[order[lag:]] == rows.subject[order[:-lag]]
        if (pairs := same.sum()) >= _FEWEST_PAIRS:
            first, second = mean[:, order[:-lag][same]], mean[:, order[lag:][same]]
            sizes = np.sum(first**2, axis=1).mean() * np.sum(second**2, axis=1).mean() + 1e-300
            products = first * second
            # Censoring makes some pairs count for more than others, and so widens the law.
            variance = max(np.sum(products**2, axis=1).mean() / sizes, 1 / pairs)
            found.append((lag, pairs, products.sum(axis=1).mean() / sizes**0.5, variance**0.5))
    if found:
        lags, counts, correlations, sds = map(np.array, zip(*found, strict=True))
        yield Series(
            outcome=title,
            statistic="correlation within subjects",
            label="Correlation",
            along="Visits apart",
            at=lags,
            rows=counts,
            observed=correlations,
            simulated=rng.normal(0, sds, (_SIMULATIONS, len(sds))),
            advice=_SERIAL,
        )


def series(each: Residuals, rng: np.random.Generator) -> Iterator[Series]:
    scores = Scores.between(each.low, each.high)
    yield from _trends(each, scores, rng)
    if each.visits is not None:
        if np.any(each.low == each.high):
            yield _tails(each, rng)
        yield from _serial(each.title, each.visits, scores.mean, rng)


def residual_check(fit: Fit, *, seed: int | None = None) -> Check:
    """Look for trends, uneven spread, heavy tails and serial correlation in the residuals.

    Residuals are on the normal scale, given each subject's own curve, and censored rows stay in.
    An additive quantile model's say only between which fitted curves a row lies. A true model
    fails at most 2.5% of the time, however many bins there are.

    Parameters
    ----------
    fit : Fit
    seed : int, optional
        By default the fit's.
    """
    require_fit(fit)
    rng = generator(fit, seed)
    found = [x for each in fit.residuals(_DRAWS, rng) for x in series(each, rng)]
    good, bad = "The residuals show no pattern", "The residuals show a pattern"
    return envelope.check_of_fit("Residual check", fit, found, good, bad)
