"""The evidence for checks of a joint model, in which death ends the visits."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri_exp

from bayeshiv.design.joint import JointDesign
from bayeshiv.design.noise import flexible_error, laplace_error
from bayeshiv.design.stages import FLEXIBLE, NORMAL, Stage, Who
from bayeshiv.families import replication
from bayeshiv.families.evidence import Curves, Deaths, Replicas, Residuals, Scale
from bayeshiv.families.joint import survival
from bayeshiv.families.patients import Patients, in_pieces
from bayeshiv.families.quantile.shares import placed_under

type Arrays = Mapping[str, np.ndarray]

# Proposals for each subject's effects, and times between which a hazard is taken as level.
_PROPOSALS, _TIMES, _TIMES_IN_AN_INTERVAL = 12, 16, 4
# An exact death's density is the chance of dying within this share of the follow-up.
_MOMENT = 1e-4


def cd4_scale(design: JointDesign) -> Scale | None:
    return Scale.cd4(design.trend.forward, design.trend.counts) if design.trend else None


def _errors(
    design: JointDesign, stage: Stage, who: Who, time: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    if design.errors == NORMAL or not stage.censored:
        return replication.normal_errors(stage, who, time, normals)
    if design.errors == FLEXIBLE:
        scale, *shape = design.shape(np, who, time)
        return scale * flexible_error(np, normals, *shape)
    return who.values[stage.noise] * laplace_error(np, ndtr(normals), design.errors)


def _hazards(
    design: JointDesign, population: Arrays, own: Arrays, subject: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """`cumulative_hazard` of some of the subjects in `own`."""
    theirs = {name: x[:, subject] for name, x in own.items()}
    return survival.cumulative_hazard(design, population, theirs, subject, times)


def _log_chance_of_fate(design: JointDesign, population: Arrays, own: Arrays) -> np.ndarray:
    """As (draw, subject), up to each subject's constant."""
    fate = design.follow_up
    alive, ended = np.nan_to_num(fate.alive), np.nan_to_num(fate.ended)
    dead, everyone = np.flatnonzero(fate.died), np.arange(len(alive))
    logs = -_hazards(design, population, own, everyone, np.outer(alive, [0, 1]))[..., 1]
    opens = np.minimum(alive, ended - _MOMENT * ended.max())
    within = _hazards(design, population, own, dead, np.column_stack([opens, ended])[dead])
    logs[:, dead] += np.log(-np.expm1(-within[..., 1]))
    return logs


def effects_given_fate(design: JointDesign, population: Arrays, rng: np.random.Generator) -> Arrays:
    """New subjects who lived as long as the real ones, so that they can keep the real visits.

    Those seen late are the survivors, whose markers are better than everyone's. This is
    Metropolis, with proposals from the population.
    """
    own = replication.new_effects(design, population, rng)
    current = _log_chance_of_fate(design, population, own)
    for _ in range(_PROPOSALS):
        other = replication.new_effects(design, population, rng)
        proposed = _log_chance_of_fate(design, population, other)
        taken = proposed - current + rng.standard_exponential(current.shape) > 0
        own = {name: np.where(taken, other[name], x) for name, x in own.items()}
        current = np.where(taken, proposed, current)
    return own


def _deaths(
    design: JointDesign, population: Arrays, own: Arrays, words: pd.Series, rng: np.random.Generator
) -> Deaths:
    """`own` are the effects of subjects with the real fates."""
    assert design.hazard
    known = np.flatnonzero(design.follow_up.known)
    fate, new = design.follow_up.where(known), replication.new_effects(design, population, rng)
    grid = np.union1d(np.linspace(0, fate.ended.max(), _TIMES), design.hazard.cuts)
    draws = len(population[design.names[0]])
    replicates, total, placed = np.full((3, draws, len(known)), np.inf)
    for piece in in_pieces(len(known), draws * len(grid)):
        times = np.tile(grid, (len(known[piece]), 1))
        hazards = _hazards(design, population, new, known[piece], times)
        total[:, piece] = hazards[..., -1]
        luck = rng.standard_exponential(hazards.shape[:2])
        replicates[:, piece] = survival.time_of_death(hazards, times, luck)
    dead = fate.where(fate.died)
    times = np.linspace(dead.alive, dead.ended, _TIMES_IN_AN_INTERVAL, axis=1)
    hazards = _hazards(design, population, own, known[fate.died], times)
    luck = -np.log1p(rng.random(hazards.shape[:2]) * np.expm1(-hazards[..., -1]))
    placed[:, fate.died] = np.fmin(survival.time_of_death(hazards, times, luck), dead.ended)
    names = [design.subjects[k] for k in known]
    given = fate.ended, fate.died, placed, replicates, total
    return Deaths("Survival", names, words["time_label"], *given)


def replicas(
    design: JointDesign, population: Arrays, stages: pd.DataFrame, rng: np.random.Generator
) -> list[Replicas]:
    draw = effects_given_fate if design.hazard else replication.new_effects
    new = replication.imagined(design, population, draw(design, population, rng))
    errors = partial(_errors, design)
    found: list[Replicas] = [*replication.measurements(new, stages, cd4_scale(design), rng, errors)]
    if design.hazard:
        found.append(_deaths(design, population, new.own, stages.loc["hazard"], rng))
    return found


def curves(
    at_quantiles: Mapping[float, Patients], supported: list[bool], stages: pd.DataFrame
) -> Curves:
    """From the fitted patients with their curves moved to each quantile."""
    first = next(iter(at_quantiles.values()))
    stage, rows = first.design.stages[-1], first.design.rows["decay"].observed

    def pieces() -> Iterator[tuple[slice, np.ndarray]]:
        for piece in in_pieces(len(rows), first.draws * len(supported)):
            given = stage, rows.subject[piece], rows.time[piece]
            yield piece, np.sort([each.level(*given) for each in at_quantiles.values()], axis=0)

    title, label = stages.loc["decay"][["title", "time_label"]]
    shares = placed_under(rows, pieces())
    return Curves(title, first.design.subjects, rows, label, [*at_quantiles], supported, *shares)


def death_residuals(patients: Patients) -> Residuals:
    """Cox and Snell's residuals as normal scores. A high one is a long life."""
    design = patients.design
    assert isinstance(design, JointDesign)
    known = np.flatnonzero(design.follow_up.known)
    fate = design.follow_up.where(known)
    last = np.full(len(known), fate.ended.max())
    times = np.column_stack([0 * last, fate.alive, fate.ended, last])
    hazards = _hazards(design, patients.population, patients.own, known, times)
    low, high = (-ndtri_exp(-hazards[..., k]) for k in (1, 2))
    along = {"Fitted chance of death": -np.expm1(-hazards[..., -1])}
    return Residuals("Survival", low, np.where(fate.died, high, np.inf), along)
