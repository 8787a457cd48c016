"""Arithmetic recorded as data, so that a page can repeat what Python does.

A function of operators and ufuncs, given `Traced` values in place of numbers, returns its own
steps. The calculator's script knows the operations in `OPERATIONS`, and nothing of any model.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

OPERATIONS = frozenset(
    [
        *("add", "subtract", "multiply", "divide", "power", "negative", "absolute", "rint"),
        *("log", "log2", "log10", "sqrt", "square", "exp", "expit", "ndtr", "maximum", "minimum"),
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        *("bitwise_and", "bitwise_or", "invert", "isnan", "where", "quantile"),
        *("log1p", "expm1"),
    ]
)


class Traced(NDArrayOperatorsMixin):
    """An operation on other `Traced` values and constants. An array of draws is a constant."""

    def __init__(self, operation: str, *operands: Any) -> None:
        self.operation, self.operands = operation, operands

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        # `x += y` asks for the result in x, and is served as well by a new value.
        if method != "__call__" or ufunc.__name__ not in OPERATIONS:
            return NotImplemented
        return Traced(ufunc.__name__, *operands)

    def __bool__(self) -> bool:
        raise TypeError("A traced value is not known yet, so nothing may branch on it.")

    def round(self, decimals: int) -> Any:
        """By NumPy's own steps."""
        return np.rint(self * 10.0**decimals) / 10.0**decimals


def entry(name: str) -> Any:
    """The value of a form's field."""
    return Traced("entry", name)


def where(condition: Any, if_true: Any, otherwise: Any) -> Any:
    return Traced("where", condition, if_true, otherwise)


def quantile(draws: Any, level: float) -> Any:
    """The nearest order statistic."""
    return Traced("quantile", draws, level)


def recorded(wanted: Iterable[Any]) -> tuple[list[list[Any]], list[int]]:
    """Steps that each refer to earlier ones by position, and the positions of those `wanted`."""
    steps: list[list[Any]] = []
    places: dict[int, int] = {}

    def place(value: Any) -> int:
        if id(value) not in places:
            if isinstance(value, Traced):
                steps.append([value.operation, *map(place, value.operands)])
            else:
                # Truth is 0 or 1 on the page, as it is in arithmetic here.
                plain = value if isinstance(value, str) else np.asarray(value, float).tolist()
                steps.append(["constant", plain])
            places[id(value)] = len(steps) - 1
        return places[id(value)]

    return steps, [*map(place, list(wanted))]
