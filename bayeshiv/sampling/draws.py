"""What a sampler returns."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np


@dataclass(frozen=True)
class Draws:
    """Arrays of (chain, draw) for the population, and of (chain, draw, subject) for subjects."""

    # R-hat and the effective sample size are undefined for fewer draws a chain.
    FEWEST: ClassVar[int] = 4

    population: dict[str, np.ndarray]
    subjects: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    thin: int = 1
    interrupted: bool = False


def log_mean_exp(x: np.ndarray, axis: int = 0) -> np.ndarray:
    """
    >>> float(log_mean_exp(np.log([1.0, 3.0])).round(3))
    0.693
    """
    top = np.maximum(x.max(axis=axis, keepdims=True), np.finfo(x.dtype).min)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(x - top).mean(axis=axis)) + top.squeeze(axis)
