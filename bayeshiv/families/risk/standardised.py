"""A cohort's mean risk, as it is or with one level of a factor given to everyone."""

from collections.abc import Iterable

import numpy as np
from scipy.special import expit

from bayeshiv.errors import DataError
from bayeshiv.families.risk.pipeline import RiskDesign
from bayeshiv.names import level_name

# Subjects in each imputation from whom the curvature of the mean risk is taken.
_SAMPLE = 1000


def mean_risk(draws: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each draw of the coefficients.

    Its tangent at their mean is everyone's. Only what that leaves, which is small where there are
    many subjects, comes from a sample of them.
    """
    centre = draws.mean(axis=0)

    def tangent(rows: np.ndarray) -> np.ndarray:
        risk = expit(rows @ centre)
        return risk.mean() + (draws - centre) @ (risk * (1 - risk) @ rows) / len(rows)

    some = rows[rng.choice(len(rows), min(len(rows), _SAMPLE), replace=False)]
    # The logistic function, by the tanh that NumPy vectorises.
    sampled = (1 + np.tanh(draws / 2 @ some.T).mean(axis=1)) / 2
    return sampled - tangent(some) + tangent(rows)


def _pooled(draws: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each imputation takes its share of the draws. Every level meets the same sample."""
    rng, shares = np.random.default_rng(0), np.array_split(draws, len(matrices))
    pairs = zip(shares, matrices, strict=True)
    return np.concatenate([mean_risk(x, rows, rng) for x, rows in pairs if len(x)])


def _under_each(
    design: RiskDesign, draws: np.ndarray, by: str, codes: np.ndarray
) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """Draws and matrices whose products are everyone's log odds under each level."""
    recipe, index, own = design.recipe, design.table.index, design.table.columns == by
    if by in recipe.weights or any(len(term) > 1 for term in recipe.terms):
        for code in codes:
            yield draws, recipe.matrices([np.where(own, code, x) for x in design.copies], index)
        return
    # In an additive model a level only moves the intercept, and one subject shows by how much.
    subject = np.where(own, codes[:, None], design.copies[0][0])
    (rows,) = recipe.matrices([subject], index[: len(codes)])
    columns = np.ptp(rows, axis=0) > 0
    for row in rows:
        moved = draws * ~columns
        moved[:, 0] += draws @ (row * columns)
        yield moved, design.matrices


def by_level(design: RiskDesign, draws: np.ndarray, by: str | None) -> dict[str, np.ndarray]:
    """Draws of the mean risk, from shuffled draws of the coefficients."""
    if by is None:
        return {"all": _pooled(draws, design.matrices)}
    if by not in design.factors:
        raise DataError(f"by must be one of {design.factors}, not {by!r}.")
    codes = np.unique(design.copies[0][:, design.table.columns.get_loc(by)])
    known = design.recipe.levels[by]
    return {
        level_name(known[int(code)] if known else code): _pooled(*given)
        for code, given in zip(codes, _under_each(design, draws, by, codes), strict=True)
    }
