"""Survival curves, of particular patients and of the population."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayeshiv.design import subjects
from bayeshiv.design.joint import JointDesign
from bayeshiv.families.patients import Patients, in_pieces
from bayeshiv.families.prediction import band
from bayeshiv.families.quantities import imagined_subjects

type Arrays = Mapping[str, np.ndarray]

_IMAGINED_SUBJECTS, _POPULATION_DRAWS = 512, 400


def cumulative_hazard(
    design: JointDesign, population: Arrays, own: Arrays, subject: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """From each row's first time to each of its `times`, as (draw, row, time).

    `own` has a column for each row, and `subject` says whose covariates the row has.
    """
    hazard = design.hazard
    assert hazard
    first, last = times[:, :1], times.max(axis=1, keepdims=True)
    edges = np.hstack([times, np.clip(np.array([hazard.cuts]), first, last)])
    order = np.argsort(edges, axis=1, kind="stable")
    edges = np.take_along_axis(edges, order, axis=1)
    nodes, weights = hazard.quadrature(edges[:, :-1], edges[:, 1:])
    whose = np.broadcast_to(subject[:, None, None], nodes.shape)
    columns = design.cd4_columns(whose, nodes) if hazard.current else []
    pieces, place = hazard.piece(edges[:, 1:]), np.argsort(order, axis=1)[:, : times.shape[1]]
    terms = {name: x[subject] for name, x in design.terms.items()}
    baseline = np.exp(np.column_stack([population[name] for name in hazard.pieces]))
    rows, totals = np.arange(len(subject))[:, None, None], []
    for piece in in_pieces(len(baseline), nodes.size + 1):
        values, theirs = ({k: x[piece] for k, x in d.items()} for d in (population, own))
        deviations = subjects.deviations(design.stages, values, terms, theirs)
        who = subjects.at_rows(values, theirs, terms | deviations, rows)
        relative = np.exp(design.log_relative_hazard(who, columns))
        steps = (weights * relative).sum(axis=-1) * baseline[piece][:, pieces]
        total = np.cumulative_sum(steps, axis=-1, include_initial=True)
        totals.append(np.take_along_axis(total, place[None], axis=-1))
    return np.concatenate(totals)


def time_of_death(hazards: np.ndarray, times: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """When each cumulative hazard, of (draw, row, time), reaches its `luck`; infinite if never."""
    passed = (hazards[..., 1:] <= luck[..., None]).sum(axis=-1, keepdims=True)
    ends = np.minimum(passed, times.shape[1] - 2) + np.arange(2)
    (low, high), (start, end) = (
        np.moveaxis(np.take_along_axis(x, ends, axis=-1), -1, 0) for x in (hazards, times[None])
    )
    dies = luck < hazards[..., -1]
    return np.where(
        dies, start + (end - start) * (luck - low) / np.where(dies, high - low, 1), np.inf
    )


def of_patients(patients: Patients, landmarks: np.ndarray, horizons: np.ndarray) -> pd.DataFrame:
    """A row for each patient and horizon."""
    design, count = patients.design, len(landmarks)
    assert isinstance(design, JointDesign)
    times, parts = landmarks[:, None] + np.append(0, horizons), []
    for piece in in_pieces(count, patients.draws * len(horizons)):
        own = {name: x[:, piece] for name, x in patients.own.items()}
        given = patients.population, own, np.arange(count)[piece], times[piece]
        draws = np.exp(-cumulative_hazard(design, *given)[..., 1:]).reshape(patients.draws, -1)
        parts.append(np.column_stack([draws.mean(axis=0), band(draws)[:, 1:]]))
    labels = {
        "subject": np.repeat(design.subjects, len(horizons)),
        "landmark": np.repeat(landmarks, len(horizons)),
        "horizon": np.tile(horizons, count),
        "time": times[:, 1:].ravel(),
    }
    bands = dict(zip(["estimate", "lower", "upper"], np.concatenate(parts).T, strict=True))
    return pd.DataFrame(labels | bands)


def of_population(design: JointDesign, population: Arrays, times: np.ndarray) -> np.ndarray:
    """The share of new subjects with the design's covariates who are alive, as (draw, time)."""
    picked, normals = (x[..., :_IMAGINED_SUBJECTS] for x in imagined_subjects(design))
    total = len(population[design.names[0]])
    spaced = np.linspace(0, total - 1, min(total, _POPULATION_DRAWS)).astype(int)
    some = {name: x[spaced] for name, x in population.items()}
    covariates = {name: x[picked] for name, x in design.covariates.items()}
    own = subjects.own_values(design.stages, some, covariates, normals)
    grid = np.tile(np.append(0, times), (len(picked), 1))
    return np.exp(-cumulative_hazard(design, some, own, picked, grid)[..., 1:]).mean(axis=1)
