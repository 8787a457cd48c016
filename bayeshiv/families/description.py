"""What every model description shares: frozen options, priors, JSON and printing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayeshiv.errors import DataError
from bayeshiv.families import DEFINED
from bayeshiv.graph.priors import Prior
from bayeshiv.names import nearest
from bayeshiv.results.display import model_html


class Frozen[Value](Mapping[str, Value]):
    """A mapping that cannot change after a fit has been made with it, and that pickles."""

    def __init__(self, items: Mapping[str, Value]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Value:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def check_choice(option: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        listed = " or ".join(map(repr, choices))
        raise DataError(f"{option} must be {listed}, not {value!r}.")


def check_number(
    option: str, value: Any, least: float, whole: bool = False, most: float = np.inf
) -> None:
    valid = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (valid and least <= value <= most and np.isfinite(value)):
        kind = "a whole number" if whole else "a number"
        span = f" from {least:g} to {most:g}" if most < np.inf else f" of at least {least:g}"
        raise DataError(f"{option} must be {kind}{span * (least > -np.inf)}, not {value!r}.")


def check_names(option: str, given: Any, known: Sequence[str]) -> None:
    if not isinstance(given, Mapping):
        raise DataError(f"{option} must be a dictionary by parameter name, not {given!r}.")
    for name in given:
        if name not in known:
            raise DataError(
                f"{option} names {name!r}, which this model does not have.{nearest(name, known)} "
                f"It has {', '.join(known)}."
            )


def listed_names(option: str, given: Any) -> tuple[str, ...]:
    if (
        isinstance(given, str)
        or not isinstance(given, Sequence)
        or not all(isinstance(x, str) for x in given)
    ):
        raise DataError(f'{option} is a list of columns, such as ["wbc", "hb"], not {given!r}.')
    return tuple(dict.fromkeys(given))


def chosen_seed(seed: int | None) -> int:
    """The seed to use and to record, so that an unseeded result can be repeated too."""
    if seed is None:
        return int(np.random.default_rng().integers(2**31))
    check_number("seed", seed, 0, whole=True)
    return int(seed)


def generator(fit: Any, seed: int | None) -> np.random.Generator:
    """Without a seed of its own, a prediction takes the fit's, so it is the same every time."""
    own = int(fit.idata.attrs["seed"]) if seed is None else seed
    return np.random.default_rng(chosen_seed(own))


def _plain(value: Any) -> Any:
    if isinstance(value, Prior):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    return list(value) if isinstance(value, tuple) else value


@dataclass(frozen=True, kw_only=True, repr=False)
class Description(ABC):
    """A model with no data and no state."""

    title: ClassVar[str]

    priors: Mapping[str, Prior] = field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        DEFINED[cls.__name__] = cls

    def __post_init__(self) -> None:
        if not isinstance(self.priors, Mapping):
            raise DataError(f"priors must be a dictionary by parameter name, not {self.priors!r}.")
        priors = {
            name: prior if isinstance(prior, Prior) else Prior.from_dict(prior)
            for name, prior in self.priors.items()
        }
        self._freeze("priors", priors)

    def _freeze(self, option: str, items: Mapping[str, Any]) -> None:
        object.__setattr__(self, option, Frozen(items))

    @abstractmethod
    def priors_on(self, cohort: Any) -> dict[str, Prior]:
        """The priors in force on this cohort."""

    def prior_table(self, cohort: Any) -> pd.DataFrame:
        """The priors in force on this cohort, in its units, and whether each is the default."""
        rows = {n: (str(x), n not in self.priors) for n, x in self.priors_on(cohort).items()}
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["prior", "default"])
        return table.rename_axis("parameter")

    def estimands(self, truth: Mapping[str, float]) -> dict[str, float]:
        """What a fit aims at under this truth, by the labels of a study."""
        return dict(truth)

    def with_priors(self, priors: Mapping[str, Prior]) -> Self:
        """The same model with some priors replaced."""
        return replace(self, priors={**self.priors, **priors})

    def to_dict(self) -> dict[str, Any]:
        """The model in a form that JSON can hold."""
        options = {option.name: _plain(getattr(self, option.name)) for option in fields(self)}
        return {"type": type(self).__name__, **options}

    def __repr__(self) -> str:
        changed = [
            f"{option.name}={value!r}"
            for option in reversed(fields(self))
            if (value := getattr(self, option.name))
            != ({} if option.default is MISSING else option.default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _repr_html_(self) -> str:
        return model_html(self.title, self.to_dict(), self.priors)
