"""Cross-validation of a quantile model by the check loss, which assumes no shape of the errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design.additive import AdditiveDesign
from bayeshiv.families.quantile.likelihood import check_loss, working_log_likelihood
from bayeshiv.families.quantile.patients import spaced
from bayeshiv.families.scoring import LEAST_REFIT_ESS, Arrays, Scorer, pooled, visit_rows
from bayeshiv.resampling.calibration import Calibrated
from bayeshiv.resampling.marginal import SUBJECTS_AT_ONCE
from bayeshiv.resampling.newcomers import condition
from bayeshiv.sampling.gibbs.mixture import link

_DRAWS, _LEAST_PENALTY = 300, 0.01


def _of_subjects(design: AdditiveDesign, chosen: np.ndarray) -> AdditiveDesign:
    """Some subjects, numbered anew, with their rows in order of subject and time."""
    order = np.lexsort([design.rows.time, design.rows.subject])
    some = design.take(order[chosen[design.rows.subject[order]]])
    rows = replace(some.rows, subject=(np.cumsum(chosen) - 1)[some.rows.subject])
    return replace(some, rows=rows, subjects=tuple(np.array(design.subjects, object)[chosen]))


def _removals(design: AdditiveDesign, fits: Sequence[Calibrated], draws: Arrays) -> np.ndarray:
    """How the coefficients change without each subject, as (quantile, subject, coefficient).

    A subject's influence understates it, since the fit bends toward them. Their leverage in a
    normal model with the same variances says by how much.
    """
    central = min(fits, key=lambda each: abs(each.quantile - 0.5))
    shares, means, variances = central.mixture.swapaxes(0, 1)
    within = np.median(np.sum(shares * (means**2 + variances), axis=-1))
    scale = central.unit * link(1 + design.matrix @ central.spread) * np.sqrt(within)
    between, size = central.location_covariance.mean(axis=0), design.matrix.shape[1]
    edges = np.flatnonzero(np.diff(design.rows.subject)) + 1
    columns = (np.split(x / scale[:, None], edges) for x in (design.matrix, design.effect_matrix))
    subjects = [*zip(*columns, strict=True)]

    def information(x: np.ndarray, z: np.ndarray) -> np.ndarray:
        inner = np.eye(len(between)) + between @ z.T @ z
        return x.T @ x - x.T @ z @ np.linalg.solve(inner, between @ z.T @ x)

    total = np.zeros((size, size))
    for own in subjects:
        total += information(*own)
    # A fixed term that rests on one subject alone is held back a little, to stay defined.
    penalty = _LEAST_PENALTY * np.diag(total)
    for name, block in design.blocks.items():
        penalty[block] = 1 / np.mean(draws[f"sd_{name}"] ** 2)
    total += penalty * np.eye(size)
    pulls = total @ np.array([each.influence for each in fits]).transpose(1, 2, 0)
    pairs = zip(subjects, pulls, strict=True)
    moves = [np.linalg.solve(total - information(*own), pull) for own, pull in pairs]
    return -np.transpose(moves, (2, 0, 1))


def _scores(
    design: AdditiveDesign, fits: Sequence[Calibrated], change: np.ndarray, rng: Any
) -> np.ndarray:
    """Minus each subject's loss, if the coefficients `change` by (quantile, subject, coefficient).

    Their odd visits predict their even ones, and the reverse, as `predict` would for a new subject.
    """
    rows, x, z = design.rows, design.matrix, design.effect_matrix
    moved = np.array([np.einsum("rc,rc->r", x, each[rows.subject]) for each in change])
    predicted = np.array([x @ each.estimate for each in fits]) + moved
    central = np.argmin([abs(each.quantile - 0.5) for each in fits])
    odd = (np.arange(len(rows)) - np.searchsorted(rows.subject, rows.subject)) % 2 == 1
    for hidden in (odd, ~odd) if design.effects else ():
        seen = np.where(hidden, np.nan, rows.value - moved[central]), rows.side, rows.subject
        effects = condition(fits, spaced(fits[0], _DRAWS), x, z, seen, rng).mean(axis=1)
        predicted += hidden * np.sum(effects[:, rows.subject] * z, axis=-1)
    # Powell's loss: a quantile of the censored value is the censored quantile.
    errors = rows.value - np.clip(predicted, rows.lower, rows.upper)
    losses = sum(check_loss(error, each.quantile) for error, each in zip(errors, fits, strict=True))
    return -np.bincount(rows.subject, losses)


@dataclass(frozen=True, eq=False)
class QuantileScorer(Scorer):
    """Scores the calibrated quantiles. ArviZ gets the working likelihood of the central one."""

    meaning = (
        "minus the check loss of a new subject's quantiles, with their odd and even visits "
        "predicting each other"
    )
    name, method = "minus check loss", "removing each subject's influence on the coefficients"

    @property
    def variable(self) -> str:
        return f"working_marginal_at_{self.fit.model.central:g}"

    @property
    def posterior(self) -> Any:
        model, group = self.fit.model, self.fit.idata["posterior"].to_dataset()
        return group.sel(quantile=model.central) if model.several else group

    def responses(self) -> dict[str, pd.DataFrame]:
        rows, unit = self.fit.design.rows, self.fit.cohort.time_unit
        subjects = self.subjects[rows.subject]
        return {"the response": visit_rows(subjects, rows.time, unit, rows.value, rows.side)}

    def marginal(self, design: AdditiveDesign, draws: Arrays) -> np.ndarray:
        batch, found, rng = np.arange(len(design.subjects)) // SUBJECTS_AT_ONCE, [], self.rng
        for chosen in (batch == k for k in range(batch[-1] + 1)):
            own = {**draws, **{name: draws[name][:, chosen] for name in design.effect_names}}
            some = _of_subjects(design, chosen)
            found.append(working_log_likelihood(some, self.fit.model.central, own, rng))
        return np.hstack(found)

    def approximate(self) -> tuple[np.ndarray, np.ndarray]:
        fits, count = [*self.fit.calibrated.values()], len(self.subjects)
        design = _of_subjects(self.fit.design, np.ones(count, bool))
        change = _removals(design, fits, pooled(self.posterior))
        return _scores(design, fits, change, self.rng), np.full(count, np.nan)

    def held_out(self, chosen: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
        refit = self.refitted(_of_subjects(self.fit.design, ~chosen), seed)
        design, fits = _of_subjects(self.fit.design, chosen), [*refit.calibrated.values()]
        change = np.zeros((len(fits), len(design.subjects), design.matrix.shape[1]))
        scores = _scores(design, fits, change, np.random.default_rng(seed))
        return scores, not refit.convergence.problems(LEAST_REFIT_ESS)
