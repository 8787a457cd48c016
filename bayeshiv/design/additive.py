"""An additive mixed model joined to a cohort's rows, as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design import curves, splines
from bayeshiv.design.coding import design_columns, evaluate, storable
from bayeshiv.design.formulas import MOST_COLUMNS
from bayeshiv.design.regression import Regression, Smooth
from bayeshiv.design.stages import MOST_GROUPS, Rows, Stage, correlation
from bayeshiv.errors import DataError

INTERCEPT = "Intercept"
MOST_EFFECTS = 4


def in_span(column: np.ndarray, others: np.ndarray) -> bool:
    """Whether a column is a combination of the others, whatever their units."""
    scaled = others / np.abs(others).max(axis=0).clip(1e-300)
    left = column - scaled @ np.linalg.lstsq(scaled, column)[0]
    return bool(np.linalg.norm(left) <= 1e-8 * np.linalg.norm(column))


def first_dependent(columns: Mapping[str, np.ndarray]) -> str | None:
    """The first column that is all 0, or a combination of those before it."""
    if not columns:
        return None
    # The triangle has the columns' dependencies, in as few rows as there are columns.
    triangle = np.linalg.qr(np.column_stack([*columns.values()]), mode="r")
    triangle = np.column_stack([np.zeros(len(triangle)), triangle])
    named = enumerate(columns, 1)
    return next((name for k, name in named if in_span(triangle[:, k], triangle[:, :k])), None)


@dataclass(frozen=True, eq=False)
class AdditiveDesign:
    """`variables` are the covariates of the `rows`, and `learned` is what turns them to columns.

    `learned` holds the factors' `coding`, the smooths' `bases`, the covariates' `ranges`, the
    columns' `keywords` in the cohort, those `varying` within a subject, and the smooths'
    multipliers that are `binary`.
    """

    formula: Regression
    rows: Rows
    subjects: tuple[str, ...]
    variables: Mapping[str, pd.Series]
    learned: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    excluded: Mapping[str, str] = field(default_factory=dict)

    def _columns(self, terms: Any) -> dict[str, np.ndarray]:
        named = design_columns(filter(None, terms), self.variables, self.learned["coding"], False)
        return {INTERCEPT: np.ones(len(self.rows))} | named if () in terms else named

    @cached_property
    def fixed(self) -> dict[str, np.ndarray]:
        return self._columns([(), *self.formula.fixed])

    @cached_property
    def effects(self) -> dict[str, np.ndarray]:
        return self._columns(self.formula.effects)

    def _multipliers(self, smooth: Smooth) -> dict[str, np.ndarray]:
        """By the name of each curve that a term makes, what multiplies it."""
        name = storable(smooth.text)
        if smooth.by is None:
            return {name: self.fixed[INTERCEPT]}
        columns = self._columns([(smooth.by,)])
        text, binary = storable(smooth.by.text), smooth.by.text in self.learned["binary"]
        levels = self.learned["coding"][smooth.by.text].get("levels", [0, 1] * binary)
        # Beside a common curve, the levels' curves are differences from the first level's.
        if levels and not any(s.text == smooth.text and not s.by for s in self.formula.smooths):
            columns = {f"{text}[1]": columns[text]} if binary else columns
            first = storable(f"{text}[{levels[0]}]")
            columns = {first: self.fixed[INTERCEPT] - sum(columns.values()), **columns}
        return {f"{name}:{by}": column for by, column in columns.items()}

    @cached_property
    def curves(self) -> dict[str, tuple[Smooth, np.ndarray, np.ndarray]]:
        """For each smooth curve: its term, its covariate and its multiplier."""
        found = {}
        for smooth in self.formula.smooths:
            x = evaluate(smooth.of, self.variables)
            if not pd.api.types.is_numeric_dtype(x):
                raise DataError(f"{smooth.text} needs numbers, but {smooth.of.text} holds text.")
            for name, multiplier in self._multipliers(smooth).items():
                found[name] = smooth, x.to_numpy(float), multiplier
        return found

    @cached_property
    def smooths(self) -> dict[str, np.ndarray]:
        return {
            name: splines.evaluate_basis(self.learned["bases"][name], x) * multiplier[:, None]
            for name, (_, x, multiplier) in self.curves.items()
        }

    @cached_property
    def matrix(self) -> np.ndarray:
        """The fixed columns, then each smooth's."""
        return np.column_stack([*self.fixed.values(), *self.smooths.values()])

    @cached_property
    def effect_matrix(self) -> np.ndarray:
        return np.column_stack([np.empty((len(self.rows), 0)), *self.effects.values()])

    @property
    def blocks(self) -> dict[str, slice]:
        """Each smooth's columns in `matrix`."""
        edges = np.cumsum([len(self.fixed), *(x.shape[1] for x in self.smooths.values())])
        return dict(zip(self.smooths, map(slice, edges[:-1], edges[1:]), strict=True))

    @property
    def stage(self) -> Stage:
        """The subjects' effects, in the form that the shared blocks take."""
        names = tuple(self.effects)
        return Stage("subject", curves.trend, names, "sigma", "full", centred=names[:1])

    @property
    def scalar_names(self) -> list[str]:
        """The parameters with a prior of their own."""
        return [*self.fixed, "sigma", *(f"sd_{name}" for name in (*self.curves, *self.effects))]

    @property
    def names(self) -> list[str]:
        return [*self.scalar_names, *(correlation(*pair) for pair in self.stage.pairs)]

    @property
    def effect_names(self) -> list[str]:
        return [self.stage.own(name) for name in self.effects]

    @property
    def factors(self) -> list[str]:
        """The covariates with few enough values to report each one."""
        return [name for name, x in self.variables.items() if x.nunique() <= MOST_GROUPS]

    @property
    def extrapolated(self) -> np.ndarray:
        """The rows with a covariate outside the range that was fitted."""
        outside = np.zeros(len(self.rows), dtype=bool)
        for name, (low, high) in self.learned["ranges"].items():
            outside |= ~self.variables[name].astype(float).between(low, high).to_numpy()
        for name, (_, x, multiplier) in self.curves.items():
            sites = self.learned["bases"][name]["sites"]
            outside |= (multiplier != 0) & ~np.isclose(x, x.clip(sites[0], sites[-1]), 1e-12, 0)
        return outside

    def take(self, chosen: Any, **changed: Any) -> "AdditiveDesign":
        """Some of the rows, with other values of some covariates."""
        variables = {name: x.iloc[chosen] for name, x in self.variables.items()}
        for name, values in changed.items():
            variables[name] = pd.Series(values, variables[name].index)
        return replace(self, rows=self.rows.where(chosen), variables=variables)

    def _check_size(self, coefficients: int) -> None:
        if len(self.effects) > MOST_EFFECTS or coefficients > MOST_COLUMNS:
            raise DataError(
                f"A model may have {MOST_EFFECTS} effects for each subject and {MOST_COLUMNS} "
                f"coefficients, not {len(self.effects)} and {coefficients} or more."
            )

    def learn(self) -> None:
        """Fill an empty `learned` from these rows, and refuse what they cannot tell apart."""
        for name, x in self.variables.items():
            if pd.api.types.is_numeric_dtype(x):
                self.learned["ranges"][name] = [float(x.min()), float(x.max())]
        self._check_size(size := len(self.fixed))
        if dependent := first_dependent(self.fixed) or first_dependent(self.effects):
            raise DataError(f"{dependent} is collinear with earlier terms. Leave one out.")
        fixed = np.column_stack([*self.fixed.values()])
        for by in (smooth.by.text for smooth in self.formula.smooths if smooth.by):
            if np.isin(self.fixed.get(storable(by), np.nan), (0, 1)).all():
                self.learned["binary"].append(by)
        for name, (smooth, x, multiplier) in self.curves.items():
            with_line = not in_span(x * multiplier, fixed)
            try:
                with np.errstate(all="ignore"):
                    basis = splines.learn_basis(x[multiplier != 0], smooth.size, with_line)
            except ValueError:
                raise DataError(
                    f"{name} needs at least 4 values of {smooth.of.text} that are clearly apart. "
                    "Use a plain term, C(), or a transform such as log()."
                ) from None
            self.learned["bases"][name] = basis
            self._check_size(size := size + splines.evaluate_basis(basis, x[:1]).shape[1])
        names = [*self.names, *self.effect_names, *self.curves]
        for name in names:
            if names.count(name) > 1 or name in ("chain", "draw", "quantile", "subject"):
                raise DataError(f"The model has its own use for the name {name!r}. Rename that.")
