"""Compiled linear algebra and slice sampling. BLAS is avoided: its threads fight the chains'."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}
# Inlined, or the process that compiles would call other copies of them than the cache holds, which
# round differently, and a seed's first fit would differ from its later ones.
inner = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
entry = njit(cache=True, nogil=True, **OPTIONS)

_TILE, _STRETCH = 3, 512
_MOST_STEPS, _MOST_SHRINKS = 12, 100


@register_jitable
def padded(columns: int) -> int:
    """The number of columns, with zeros added, that `add_gram` needs."""
    return -(-columns // _TILE) * _TILE


@inner
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inner
def add_combination(columns: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    # Four columns at a time, so that `out` is written a quarter as often.
    whole = len(weights) // 4 * 4
    for j in range(0, whole, 4):
        a, b, c, d = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
        for i in range(len(out)):
            out[i] += (
                a * columns[j, i]
                + b * columns[j + 1, i]
                + c * columns[j + 2, i]
                + d * columns[j + 3, i]
            )
    for j in range(whole, len(weights)):
        weight = weights[j]
        for i in range(len(out)):
            out[i] += weight * columns[j, i]


@inner
def add_gram(columns: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    """Add columns diag(weight) columns' to the lower triangle, in tiles that fit in registers."""
    weighted = np.empty((_TILE, _STRETCH))
    for first in range(0, len(weight), _STRETCH):
        count = min(_STRETCH, len(weight) - first)
        start = np.uint64(first)  # Unsigned indices need no check for wrapping around.
        for a in range(0, len(columns), _TILE):
            for k in range(_TILE):
                for i in range(count):
                    row = start + np.uint64(i)
                    weighted[k, i] = columns[a + k, row] * weight[row]
            for b in range(0, a + 1, _TILE):
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
                for i in range(count):
                    row = start + np.uint64(i)
                    x0, x1, x2 = weighted[0, i], weighted[1, i], weighted[2, i]
                    y0, y1, y2 = columns[b, row], columns[b + 1, row], columns[b + 2, row]
                    s00, s01, s02 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2
                    s10, s11, s12 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2
                    s20, s21, s22 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2
                sums = (s00, s01, s02, s10, s11, s12, s20, s21, s22)
                for k in range(_TILE * _TILE):
                    out[a + k // _TILE, b + k % _TILE] += sums[k]


@inner
def cholesky(matrix: np.ndarray) -> None:
    """Replace the lower triangle with its Cholesky factor."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = np.sqrt(total) if i == j else total / matrix[j, j]


@inner
def solve(factor: np.ndarray, vector: np.ndarray) -> None:
    """Multiply in place by the inverse of a lower factor."""
    for i in range(len(vector)):
        total = vector[i]
        for k in range(i):
            total -= factor[i, k] * vector[k]
        vector[i] = total / factor[i, i]


@inner
def solve_transposed(factor: np.ndarray, vector: np.ndarray) -> None:
    for i in range(len(vector) - 1, -1, -1):
        vector[i] /= factor[i, i]
        value = vector[i]
        for k in range(i):
            vector[k] -= factor[i, k] * value


def slicer(density: Any) -> Callable[..., float]:
    """Neal's (2003) slice sampler for `density(x, *arguments)`, where NaN counts as zero density.

    The last call of `density` is at the value returned, so what it writes is left up to date.
    """

    def draw(x: float, width: float, rng: np.random.Generator, arguments: tuple) -> float:
        level = density(x, *arguments) - rng.standard_exponential()
        low = x - width * rng.random()
        high = low + width
        left = int(_MOST_STEPS * rng.random())
        for _ in range(left):
            if not density(low, *arguments) > level:
                break
            low -= width
        for _ in range(_MOST_STEPS - 1 - left):
            if not density(high, *arguments) > level:
                break
            high += width
        for _ in range(_MOST_SHRINKS):
            trial = low + (high - low) * rng.random()
            if density(trial, *arguments) > level:
                return trial
            low, high = (trial, high) if trial < x else (low, trial)
        density(x, *arguments)
        return x

    # Compiled code is linked by name.
    draw.__qualname__ = f"slice{density.__name__}"
    return inner(draw)
