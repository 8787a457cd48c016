"""Summaries of a table in which no number is one patient's own, and rows simulated from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri

_MOST_BINS, _LEAST_EIGENVALUE = 200, 1e-3


def outer_range(x: np.ndarray) -> tuple[float, float]:
    """The range, widened to multiples of a round step near the SD, which hides both extremes.

    >>> outer_range(np.array([17, 33, 41, 52, 83]))
    (0.0, 100.0)
    """
    step = float(f"{np.nanstd(x):.1g}")
    low, high = np.floor(np.nanmin(x) / step), np.ceil(np.nanmax(x) / step)
    return float(f"{low * step:.12g}"), float(f"{high * step:.12g}")


def _bin_starts(x: np.ndarray, size: float) -> list[float]:
    """Where each bin after the first begins. A bin has `size` values or more; ties share one."""
    starts, held, left = [], 0, len(x)
    for value, count in zip(*np.unique(x, return_counts=True), strict=True):
        if held >= size and left >= size:
            starts.append(value)
            held = 0
        held, left = held + count, left - count
    return starts


def summarised(
    values: np.ndarray, copies: list[np.ndarray], discrete: list[bool], fewest: int
) -> dict[str, Any]:
    """A Gaussian copula of a table with gaps, from its completed `copies`.

    A `discrete` column keeps its values. Any other keeps the means of bins of `fewest` measured
    values or more.
    """
    margins, scores, size = [], [], max(fewest, len(values) / _MOST_BINS)
    for given, x, exact in zip(values.T, np.vstack(copies).T, discrete, strict=True):
        seen = given[~np.isnan(given)]
        starts = _bin_starts(seen, 1 if exact else size)
        own, bins = np.digitize(seen, starts), np.digitize(x, starts)
        counts = np.bincount(bins)
        means, shares = np.bincount(own, seen) / np.bincount(own), counts / len(x)
        margins.append({"values": _rounded(means), "shares": shares})
        # The mean of a standard normal within each bin.
        edges = ndtri(np.append(0, counts.cumsum()) / len(x))
        scores.append((-np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) / shares)[bins])
    covariance = np.atleast_2d(np.cov(scores, bias=True))
    # To first order, binning scales a correlation by each side's remaining variance.
    kept = np.diag(covariance).clip(1e-12)
    correlation = (covariance / np.outer(kept, kept)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)
    return {"margins": margins, "correlation": correlation.round(3)}


def _rounded(x: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in x]


def stand_ins(summary: Mapping[str, Any], count: int, rng: np.random.Generator) -> np.ndarray:
    """Simulated rows with the margins and correlations of `summarised`."""
    sizes, axes = np.linalg.eigh(summary["correlation"])
    root = (axes * np.sqrt(sizes.clip(_LEAST_EIGENVALUE))) @ axes.T
    normals = rng.standard_normal((count, len(root))) @ (root / np.linalg.norm(root, axis=0))
    # Ranks in place of chances, so that the margins carry no simulation noise.
    uniforms = (normals.argsort(axis=0).argsort(axis=0) + 0.5) / count
    columns = [
        np.array(margin["values"])[np.searchsorted(np.cumsum(margin["shares"])[:-1], uniform)]
        for margin, uniform in zip(summary["margins"], uniforms.T, strict=True)
    ]
    return np.column_stack(columns)
