"""From subjects with gaps to design matrices: imputation, the index, and cut-offs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.cohort.codes import plain_yes_no
from bayeshiv.cohort.core import require_cohort
from bayeshiv.cohort.table import Table
from bayeshiv.design.additive import first_dependent
from bayeshiv.design.predictors import (
    INDEX,
    SIDES,
    Recipe,
    as_numbers,
    learn_levels,
    level_counts,
    parse_outcome,
    reads,
)
from bayeshiv.design.stages import MOST_GROUPS
from bayeshiv.errors import DataError
from bayeshiv.reference.logistic import fit_logistic

EVENTS_A_COEFFICIENT, MOST_IMPUTATIONS = 10, 100
# Every fit, reference and rerun of a cohort meets the same imputations.
_IMPUTATION_SEED = 0
# A standard error, in log odds for one SD of a column, that only separation gives.
_BOUNDLESS = 100


def subject_table(cohort: Cohort, names: list[str]) -> pd.DataFrame:
    """Subject-level columns, with the subjects as the index."""
    require_cohort(cohort)
    for name in (name for name in names if cohort.keyword_of(name) == "subject"):
        raise DataError(f"{name!r} identifies the subjects, so it cannot be a predictor.")
    table = pd.DataFrame({name: cohort.covariate(name) for name in names}, cohort.subjects.index)
    return table.set_axis(pd.Index(cohort.subjects["subject"]))


def outcome_of(cohort: Cohort, name: str) -> np.ndarray:
    """1, 0, or NaN where it is not known."""
    table = subject_table(cohort, [name])
    read = Table("subjects", table.reset_index(drop=True), table.index)
    remedy = (
        "Recode the outcome as 1 for failure and 0 for none. If these are the value labels of a "
        f'Stata or SPSS file, read its codes: give Cohort use_codes=["{name}"].'
    )
    return plain_yes_no(read, name, remedy)


def completed_copies(
    values: np.ndarray,
    outcome: np.ndarray,
    levels: Mapping[str, Any],
    count: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Training rows are imputed with their outcome, or the coefficients would shrink."""
    if not np.isnan(values).any():
        return [values]
    from bayeshiv.clinical.imputation import impute

    both = np.column_stack([values, outcome])
    return [impute(both, [*level_counts(levels), 0], rng)[:, :-1] for _ in range(count)]


def index_weights(
    names: list[str], copies: list[np.ndarray], outcome: np.ndarray
) -> dict[str, float]:
    """Stepwise in each imputation; the mean weight of those that at least half of them keep.

    As in the paper, a higher index is safer.
    """
    from bayeshiv.clinical.selection import stepwise

    weights = np.array([stepwise(x, outcome) for x in copies])
    share = (weights != 0).mean(axis=0)
    kept = share >= min(0.5, share.max())
    means = -weights.sum(axis=0) / np.maximum((weights != 0).sum(axis=0), 1)
    return {name: float(x) for name, x, chosen in zip(names, means, kept, strict=True) if chosen}


def _cutoffs(
    model: Any, recipe: Recipe, copies: list[np.ndarray], outcome: np.ndarray, like: Recipe | None
) -> dict[str, float]:
    if not model.cutoffs:
        return {}
    from bayeshiv.clinical.roc import youden

    stacked = recipe.variables(np.vstack(copies), pd.RangeIndex(len(copies) * len(outcome)))
    wrapped = {
        name for term in recipe.terms for x in term if x.reads != (x.text,) for name in x.reads
    }
    plain = [
        name
        for name in reads(recipe.terms)
        if name not in wrapped and stacked[name].dtype.kind == "f" and stacked[name].nunique() > 2
    ]
    plain = list(like.cutoffs) if like else plain
    wanted = dict.fromkeys(plain) if model.cutoffs is True else model.cutoffs
    wanted = wanted if isinstance(wanted, Mapping) else dict.fromkeys(wanted)
    for name in (name for name in wanted if name not in plain):
        raise DataError(
            f"Only a number that is a term as it stands can have a cut-off, not {name!r}."
        )
    outcomes = np.tile(outcome, len(copies))
    return {
        name: youden(outcomes, stacked[name], either_side=True).threshold
        if given is None
        else given
        for name, given in wanted.items()
    }


def learn(
    model: Any,
    levels: Mapping[str, Any],
    copies: list[np.ndarray],
    outcome: np.ndarray,
    like: Recipe | None = None,
) -> Recipe:
    """Everything that is chosen by looking at the outcome, short of the coefficients.

    A fold keeps the columns of the recipe that it is `like`, even for a level that it lacks.
    """
    recipe = Recipe(parse_outcome(model.formula)[1], levels, {}, {}, {})
    for name in (name for name in model.index if levels[name]):
        raise DataError(f"The index is made of numbers, but {name} is a factor.")
    if model.index:
        places = [list(levels).index(name) for name in model.index]
        weights = index_weights(model.index, [x[:, places] for x in copies], outcome)
        recipe = replace(recipe, weights=weights)
    cutoffs = _cutoffs(model, recipe, copies, outcome, like)
    coding = dict(like.coding) if like else {name: {"levels": SIDES} for name in cutoffs}
    return replace(recipe, cutoffs=cutoffs, coding=coding)


@dataclass(frozen=True, eq=False)
class RiskDesign:
    """The subjects with an outcome. `values` has gaps, and `copies` are its imputations."""

    recipe: Recipe
    table: pd.DataFrame
    values: np.ndarray
    copies: list[np.ndarray]
    outcome: np.ndarray
    excluded: Mapping[str, str]
    notes: tuple[str, ...] = ()
    # Parameters that are no column's coefficient.
    others: tuple[str, ...] = ()
    effect_names: tuple[str, ...] = ()

    @cached_property
    def matrices(self) -> np.ndarray:
        """(imputation, subject, column), with the intercept first."""
        return self.recipe.matrices(self.copies, self.table.index)

    @cached_property
    def coefficients(self) -> list[str]:
        return list(self.recipe.columns(self.copies[0], self.table.index))

    @property
    def rarer(self) -> int:
        """How many have the rarer outcome."""
        return int(min(self.outcome.sum(), (1 - self.outcome).sum()))

    @property
    def names(self) -> list[str]:
        return [*self.coefficients, *self.others]

    @property
    def learned(self) -> dict[str, Any]:
        return self.recipe.learned

    @property
    def variables(self) -> dict[str, pd.Series]:
        return dict(self.table.items())

    @property
    def factors(self) -> list[str]:
        named = (name for name in reads(self.recipe.terms) if name in self.table)
        return [name for name in named if self.table[name].nunique() <= MOST_GROUPS]


def predictor_names(model: Any) -> list[str]:
    names = reads(parse_outcome(model.formula)[1])
    return list(
        dict.fromkeys([*(n for n in names if not (model.index and n == INDEX)), *model.index])
    )


def check_gaps(table: pd.DataFrame, max_missing: float) -> None:
    for name, share in table.isna().mean().items():
        if share > max_missing:
            raise DataError(
                f"{name} is missing for {share:.0%} of the subjects, over the cap of "
                f"{max_missing:.0%}. Leave it out, or raise max_missing."
            )


def check_columns(table: pd.DataFrame, outcome: np.ndarray, max_missing: float) -> None:
    if len(np.unique(outcome)) < 2:
        state = "nobody" if not outcome.any() else "everybody"
        raise DataError(
            f"Of {len(outcome):,} subjects with an outcome, {state} failed. A model of risk needs "
            "both outcomes: check the outcome's column, or give more subjects."
        )
    check_gaps(table, max_missing)
    for name in table.columns[table.nunique() < 2]:
        raise DataError(f"{name} is the same for every subject. Leave it out.")


def _separation(design: RiskDesign) -> list[str]:
    """The standard errors of the terms that separate the outcomes grow without end."""
    matrix = design.matrices[0]
    if (fit := fit_logistic(matrix, design.outcome)).converged:
        return []
    reach = (fit.se * matrix.std(axis=0))[1:]
    names = compress(design.coefficients[1:], reach >= min(_BOUNDLESS, reach.max()))
    return [
        "Some subjects' outcomes follow from their predictors without exception, as in a group "
        f"with no failures, so the priors decide the size of {', '.join(names)}."
    ]


def _notes(model: Any, design: RiskDesign) -> list[str]:
    events, size = design.rarer, len(design.coefficients) - 1
    candidates, recipe = size + max(len(model.index) - 1, 0), design.recipe
    notes = [f"Subjects left out, no outcome: {len(design.excluded):,}."] * bool(design.excluded)
    few = f" Under {EVENTS_A_COEFFICIENT} is few." * (events < EVENTS_A_COEFFICIENT * candidates)
    notes.append(
        f"Failures: {design.outcome.sum():,.0f} of {len(design.outcome):,}. Events for each "
        f"predictor: {events / candidates:.1f}.{few}"
    )
    notes += _separation(design)
    if incomplete := int(np.isnan(design.values).any(axis=1).sum()):
        notes.append(f"Subjects with a gap, imputed {len(design.copies)} times: {incomplete:,}.")
    if recipe.weights:
        notes.append(
            f"{INDEX} = {' '.join(f'{x:+.4g} {name}' for name, x in recipe.weights.items())}."
        )
    if recipe.cutoffs:
        notes.append(
            f"High from: {', '.join(f'{name} {x:.4g}' for name, x in recipe.cutoffs.items())}."
        )
    if recipe.weights or (model.cutoffs and not isinstance(model.cutoffs, Mapping)):
        notes.append(
            "Terms that were shaped by these outcomes have odds ratios that are too large and "
            "intervals that are too narrow. Judge the model by cross_validate()."
        )
    return notes


def joined(model: Any, cohort: Cohort, learned: Mapping[str, Any] | None) -> RiskDesign:
    name, terms = parse_outcome(model.formula)
    table, outcome = subject_table(cohort, predictor_names(model)), outcome_of(cohort, name)
    known = ~np.isnan(outcome)
    excluded = dict.fromkeys(table.index[~known], "no outcome")
    table, outcome = table[known], outcome[known]
    check_columns(table, outcome, model.max_missing)
    levels = learned["levels"] if learned else learn_levels(table, terms)
    values, rng = as_numbers(table, levels), np.random.default_rng(_IMPUTATION_SEED)
    copies = completed_copies(values, outcome, levels, model.imputations, rng)
    recipe = Recipe(terms, **learned) if learned else learn(model, levels, copies, outcome)
    design = RiskDesign(recipe, table, values, copies, outcome, excluded, others=model.other_names)
    matrix, names = design.matrices[0], design.names
    columns = dict(zip(design.coefficients, matrix.T, strict=True))
    if not learned and (first := first_dependent(columns)):
        raise DataError(f"{first} is constant or collinear. Leave it out.")
    for name in (name for name in names if names.count(name) > 1 or name in ("chain", "draw")):
        raise DataError(f"The model has its own use for the name {name!r}. Rename that column.")
    return replace(design, notes=tuple(_notes(model, design)))


def new_matrices(
    recipe: Recipe, copies: list[np.ndarray], values: np.ndarray, index: pd.Index, count: int,
    rng: np.random.Generator,
) -> np.ndarray:  # fmt: skip
    """Other subjects' design matrices. Their gaps are imputed from `copies`, with no outcome."""
    if not np.isnan(values).any():
        return recipe.matrices([values], index)
    from bayeshiv.clinical.imputation import impute_from

    # Each completed copy serves for several imputations at once.
    stacked = np.tile(values, (-(-count // len(copies)), 1))
    drawn = np.array([impute_from(stacked, x, level_counts(recipe.levels), rng) for x in copies])
    return recipe.matrices([*drawn.reshape(-1, *values.shape)], index)
