"""A fit with no patient rows: enough to predict for others, and safe to hand on."""

import json
import os
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import pandas as pd

from bayeshiv import __version__
from bayeshiv.errors import ConvergenceWarning, DataError
from bayeshiv.files import replacing
from bayeshiv.results.check import paragraphs
from bayeshiv.results.fit import Fit
from bayeshiv.results.form import Form
from bayeshiv.results.saving import KEYWORDS, as_json

_LIMITS = ["limit", "upper_limit"]
FORMAT = 1
FORMAT_KEY, CHECKSUM_KEY = "bayeshiv_export", "crc32"


def checksum(parts: Mapping[str, Any]) -> int:
    """One changed digit would otherwise give wrong predictions that look right."""
    return zlib.crc32(as_json(parts).encode())


def reading_of(fit: Fit) -> dict[str, Any]:
    """An analysis file's `keywords`, and what stands in for them if no file made the fit."""
    cohort = fit.cohort
    limits = {k: x.dropna().unique() for k, x in cohort.timeline().filter(_LIMITS).items()}
    return {
        "keywords": json.loads(fit.idata.attrs.get(KEYWORDS, "{}")),
        "row": fit.row,
        "table": "visits" if len(cohort.visits) else "rebound",
        "time_unit": cohort.time_unit,
        "roles": list(cohort.roles),
        "limits": {role: float(x[0]) for role, x in limits.items() if len(x) == 1},
    }


@dataclass(frozen=True, eq=False, repr=False)
class Export(ABC):
    """What `bayeshiv.export` writes, and `bayeshiv.load` reads back.

    Attributes
    ----------
    model
        The description that was fitted.
    numbers : dict
        What predictions rest on.
    subjects : int
        How many subjects the fit rests on.
    simulated, converged : bool
        As for the fit, whose sentence on convergence is the `verdict`.
    seed : int
        The fit's, which predictions take if they are given none.
    reading : dict
        How the fit's tables were read, so that `bayeshiv predict` reads others alike.
    """

    model: Any
    numbers: Mapping[str, Any]
    subjects: int
    simulated: bool
    converged: bool
    verdict: str
    seed: int
    reading: Mapping[str, Any]

    @classmethod
    def of(cls, fit: Fit, fewest: int) -> Self:
        return cls(
            fit.model,
            # Through JSON now, so that it predicts the same before it is saved as after.
            json.loads(as_json(cls.numbers_of(fit, fewest))),
            len(fit.cohort.subjects) - len(fit.excluded),
            fit.cohort.simulated,
            fit.converged,
            fit.convergence.sentence,
            int(fit.idata.attrs["seed"]),
            reading_of(fit),
        )

    @staticmethod
    @abstractmethod
    def numbers_of(fit: Any, fewest: int) -> dict[str, Any]:
        """The fit's numbers, with nothing that describes under `fewest` subjects."""

    @abstractmethod
    def predict(
        self, cohort: Any, *, seed: int | None = None, new_subjects: bool = False
    ) -> pd.DataFrame:
        """As the fit's own `predict`."""

    @abstractmethod
    def _form(self) -> Form: ...

    def form(self) -> Form:
        """The description of its calculator."""
        form = self._form()
        cautions = ["Fitted to simulated data, so it says nothing of real patients."]
        cautions *= self.simulated
        cautions += ["The fit has NOT CONVERGED. Do not use these numbers."] * (not self.converged)
        return replace(
            form,
            cautions=[*cautions, *form.cautions],
            about=[*form.about, f"Fitted to {self.subjects:,} subjects. {self.verdict}"],
        )

    def _check_use(self, cohort: Any) -> None:
        if cohort is None:
            raise DataError("An export holds no subjects. Give it a cohort to predict for.")
        if not self.converged:
            warnings.warn(self.verdict, ConvergenceWarning, stacklevel=3)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file. If that fails, any earlier file stays whole."""
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        parts["model"] = self.model.to_dict()
        head = {FORMAT_KEY: FORMAT, "bayeshiv_version": __version__, CHECKSUM_KEY: checksum(parts)}
        with replacing(path) as scratch:
            scratch.write_text(as_json(head | parts), "utf-8")

    def __repr__(self) -> str:
        source = f"{self.subjects:,} {'simulated ' * self.simulated}subjects"
        return f"{self.model.title}, exported from a fit to {source}. {self.verdict}"

    def _repr_html_(self) -> str:
        return paragraphs(repr(self), repr(self.model))
