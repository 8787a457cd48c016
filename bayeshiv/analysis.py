"""Analysis files: TOML that maps one to one onto the Python calls."""

import inspect
import json
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from bayeshiv import datasets
from bayeshiv.checks.prior_sets import MAIN
from bayeshiv.cohort import Cohort
from bayeshiv.errors import DataError
from bayeshiv.families import model_from_dict
from bayeshiv.families.risk.outcome import virologic_failure
from bayeshiv.names import nearest
from bayeshiv.results import Fit, Model
from bayeshiv.results.saving import KEYWORDS

MOST_BYTES = 100_000
MOST_ALTERNATIVES = 20

_TABLES = ("visits", "subjects", "rebound")
_SECTIONS = ("data", "model", "priors", "sensitivity", "sampling", "reference", "failure")


@dataclass(frozen=True)
class Analysis:
    """The checked contents of an analysis file.

    Attributes
    ----------
    data : dict
        The [data] section, with absolute paths.
    model, alternatives
        The model, and by name the same model under each alternative set of priors.
    sampling, reference : dict
        The keywords of `model.fit` and of `model.reference`.
    failure : dict or None
        The keywords of `virologic_failure`, if the outcome is to be derived.
    """

    data: Mapping[str, Any]
    model: Model
    alternatives: Mapping[str, Model]
    sampling: Mapping[str, Any]
    reference: Mapping[str, Any]
    failure: Mapping[str, Any] | None

    def cohort(self) -> Cohort:
        """The cohort that [data] describes, with the outcome that [failure] defines."""
        cohort = self._read()
        return cohort if self.failure is None else virologic_failure(cohort, **self.failure)

    def _read(self) -> Cohort:
        if "dataset" not in self.data:
            return Cohort(**self.data)
        source = getattr(datasets, self.data["dataset"])
        own = {key: value for key, value in self.data.items() if key in _keywords(source)}
        rest = {key: value for key, value in self.data.items() if key not in {*own, "dataset"}}
        try:
            made = source(**own)
        except TypeError as error:
            raise DataError(
                f"[data] has a value of the wrong kind for its dataset: {error}"
            ) from None
        if not isinstance(made, Cohort):
            return Cohort(made, **rest)
        if rest:
            raise DataError(
                f"[data]: {self.data['dataset']} is a ready-made cohort, so {', '.join(rest)} "
                'would do nothing. To read your own file, replace `dataset` with visits = "FILE".'
            )
        return made

    def fit(self, cohort: Cohort, progress: bool = False) -> Fit:
        """The posterior, with a record of how to read more tables like the cohort's."""
        fit = self.model.fit(cohort, **self.sampling, progress=progress)
        if "time_unit" in self.data or "subject" in self.data:
            keywords = {k: v for k, v in self.data.items() if k not in {*_TABLES, "dataset"}}
            fit.idata.attrs[KEYWORDS] = json.dumps(keywords, default=str)
        return fit


def read_analysis(path: str | os.PathLike[str]) -> Analysis:
    """Read and check an analysis file. Paths in it are relative to the file.

    Raises
    ------
    DataError
        If the file is not TOML, is too large, or has a key that would do nothing.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
        if len(raw) > MOST_BYTES:
            raise DataError(f"{path.name} is over {MOST_BYTES:,} bytes, so it is no analysis file.")
        sections = tomllib.loads(raw.decode("utf-8-sig"))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DataError(f"{path.name} is not UTF-8 text. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DataError(
            f"{path.name} is not valid TOML: {error}. If it was pasted, look for curly quotes, "
            "non-breaking spaces and lines of ```; a path needs / in place of \\."
        ) from None
    try:
        return _checked(sections, path.resolve().parent)
    except DataError as error:
        raise DataError(f"{path.name}: {error}") from None


def _checked(sections: dict[str, Any], folder: Path) -> Analysis:
    _refuse_unknown(sections, _SECTIONS, "The file has no place for")
    for name in ("data", "model"):
        if name not in sections:
            raise DataError(f"The [{name}] section is missing. `bayeshiv new` writes an example.")
    data, options, priors, others = (_section(sections, name) for name in _SECTIONS[:4])
    if "type" not in options:
        raise DataError('[model] needs a type, such as type = "viral-decay".')
    if "priors" in options:
        raise DataError("Priors go in a [priors] section of their own, not in [model].")
    if len(others) > MOST_ALTERNATIVES or MAIN in others:
        raise DataError(
            f"Give at most {MOST_ALTERNATIVES} sets of priors, and none named {MAIN!r}."
        )
    # TOML has no None.
    options = {key: None if value == "none" else value for key, value in options.items()}
    model = model_from_dict(options | {"priors": priors})
    alternatives = {}
    for name, changes in others.items():
        if not isinstance(changes, dict) or not changes or "distribution" in changes:
            raise DataError(f"[sensitivity.{name}] must be a section that lists priors by name.")
        try:
            alternatives[name] = model_from_dict(options | {"priors": priors | changes})
        except DataError as error:
            raise DataError(f"[sensitivity.{name}]: {error}") from None
    sampling = _settings(sections, "sampling", model.fit)
    reference = _settings(sections, "reference", model.reference)
    if "seed" in sampling:
        reference = {"seed": sampling["seed"]} | reference
    failure = _settings(sections, "failure", virologic_failure) if "failure" in sections else None
    return Analysis(_data(data, folder), model, alternatives, sampling, reference, failure)


def _section(sections: Mapping[str, Any], name: str) -> dict[str, Any]:
    section = sections.get(name, {})
    if not isinstance(section, dict):
        raise DataError(f"{name} must be a section, headed [{name}].")
    return section


def _refuse_unknown(given: Iterable[str], known: Iterable[str], problem: str) -> None:
    known = list(known)
    for key in given:
        if key not in known:
            raise DataError(
                f"{problem} {key!r}.{nearest(key.lower(), known)} It takes {', '.join(known)}."
            )


def _keywords(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def _settings(sections: Mapping[str, Any], name: str, method: Callable[..., Any]) -> dict[str, Any]:
    """A section of the method's keywords. A wrong type is refused now, not after sampling."""
    section, types = _section(sections, name), get_type_hints(method)
    known = [key for key in _keywords(method) if key not in ("cohort", "progress")]
    _refuse_unknown(section, known, f"[{name}] has no key")
    for key, value in section.items():
        fits = isinstance(value, types[key]) or (type(value) is int and isinstance(0.0, types[key]))
        if not fits or (isinstance(value, bool) and types[key] is not bool):
            wanted = "text in quotation marks" if isinstance("", types[key]) else "a whole number"
            raise DataError(f"[{name}] {key} must be {wanted}, not {value!r}.")
    return section


def _data(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    own: list[str] = []
    if "dataset" in data:
        names = [name for name in datasets.__all__ if callable(getattr(datasets, name))]
        _refuse_unknown([str(data["dataset"])], names, "[data] knows no dataset")
        if "visits" in data:
            raise DataError("[data] takes dataset or visits, not both. Remove one of the lines.")
        own = _keywords(getattr(datasets, data["dataset"]))
    elif not data.keys() & _TABLES:
        raise DataError('[data] names no table. Add a line such as visits = "visits.csv".')
    known = dict.fromkeys(["dataset", *own, *_keywords(Cohort)])
    _refuse_unknown(data, known, "[data] has no key")
    if not isinstance(data.get("simulated", False), bool):
        raise DataError("[data] simulated must be true or false, without quotation marks.")
    paths = [key for key in _TABLES if key in data and key not in own]
    for key in paths:
        if not isinstance(data[key], str):
            raise DataError(f"[data] {key} must be the path of a file, not {data[key]!r}.")
    return data | {key: folder / Path(data[key]).expanduser() for key in paths}
