"""What a model tells the calculator: the fields to ask for, and the answers to give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bayeshiv.results.tracing import entry

YES_NO = {"No": 0, "Yes": 1}


@dataclass(frozen=True)
class Unit:
    """A value typed in this unit is multiplied by `size`. Under `whole_under` it is whole."""

    name: str = ""
    size: float = 1
    whole_under: float = 0


@dataclass(frozen=True)
class Field:
    """A number from `least` to `most` in the first of its `units`, or one of the `choices`.

    A refused number that would be `usual` in one of the `other_units` gets that as a hint.
    A `group` of `optional` fields starts closed, and one that is left empty gives NaN.
    """

    name: str
    label: str
    least: float = 0
    most: float = 0
    units: Sequence[Unit] = (Unit(),)
    choices: Mapping[str, Any] = field(default_factory=dict)
    usual: tuple[float, float] | None = None
    other_units: Sequence[Unit] = ()
    optional: bool = False
    group: str = ""
    # The user's column, which several fields may share. By default it is the field's name.
    column: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "column", self.column or self.name)


@dataclass(frozen=True)
class Answer:
    """A traced `value`, and perhaps the ends of its 95% interval. The first is shown largest.

    It is shown in `words` for false and true, or as a `percent`, or with its `decimals`.
    """

    name: str
    label: str
    value: Any
    interval: Sequence[Any] = ()
    words: Sequence[str] = ()
    percent: bool = False
    decimals: int = 0
    unit: str = ""


@dataclass(frozen=True)
class Remark:
    """Words that are shown `when` a traced condition holds. If it `refuses`, no answer is.

    They follow the label of the `field` that they name, if they name one.
    """

    when: Any
    text: str
    refuses: bool = False
    field: str = ""


@dataclass(frozen=True)
class Form:
    """`cautions` head the page and stand beside each answer, and `about` ends the page."""

    title: str
    fields: Sequence[Field]
    answers: Sequence[Answer]
    remarks: Sequence[Remark] = ()
    cautions: Sequence[str] = ()
    about: Sequence[str] = ()


def plausible(low: float, high: float) -> tuple[float, float]:
    """What to accept for a number of which only the fitted range is known.

    >>> plausible(10, 90), plausible(0, 1), plausible(-2, 2)
    ((5.0, 130.0), (0.0, 1), (-4.0, 4.0))
    """
    margin = (high - low) / 2
    least = max(low - margin, low / 2) if low >= 0 else low - margin
    # Values that all lie from 0 to 1 are shares.
    return least, min(high + margin, 1) if low >= 0 and high <= 1 else high + margin


def beyond(name: str, low: float, high: float) -> Remark:
    x = entry(name)
    text = "lies outside the range of the fitted subjects, so the result is an extrapolation."
    return Remark((x < low) | (x > high), text, field=name)
