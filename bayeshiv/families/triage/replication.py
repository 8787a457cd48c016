"""Counts drawn from the triage model, and its evidence for checks and cross-validation."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayeshiv.design.additive import INTERCEPT
from bayeshiv.design.stages import MEASURED, Rows
from bayeshiv.families.description import check_names, check_number
from bayeshiv.families.evidence import Measurements, Residuals, Scale, fitted_along
from bayeshiv.families.patients import in_pieces
from bayeshiv.families.scoring import Scorer, visit_rows
from bayeshiv.families.triage import posterior
from bayeshiv.families.triage.joining import SPREADS, TriageDesign
from bayeshiv.families.triage.terms import BASELINE, EARLY, LATE, SCALES
from bayeshiv.sampling import gaussian
from bayeshiv.units import days_in

type Arrays = Mapping[str, np.ndarray]

_TITLE = "CD4 after the baseline"


def truth(design: TriageDesign, given: Mapping[str, float]) -> dict[str, float]:
    """By default markers have no effect, and counts rise quickly and then slowly."""
    check_names("truth", given, design.names)
    terms, spread = design.terms, SCALES[design.terms.scale].spread
    year = days_in("year") / days_in(terms.time_unit)
    usual = {INTERCEPT: terms.centres[BASELINE] + 0.6 * spread, BASELINE: 0.8}
    usual |= {EARLY: 0.6 * spread / terms.change_point, LATE: 0.3 * spread / year}
    usual |= dict(zip(SPREADS, [0.25 * spread, 0.35 * spread, 0.2 * spread / year], strict=False))
    values = {name: given.get(name, usual.get(name, 0.0)) for name in design.names}
    for name, value in values.items():
        least, most = (-1, 1) if name == SPREADS[3] else (0 if name in SPREADS else -np.inf, np.inf)
        check_number(f"The true {name}", value, least, most=most)
    return {name: float(value) for name, value in values.items()}


def _split(design: TriageDesign, draws: Arrays) -> list[np.ndarray]:
    """The coefficients and the spreads, each as (draw, parameter)."""
    groups = design.terms.names, design.spreads
    return [np.column_stack([draws[name] for name in names]) for names in groups]


def _problem(design: TriageDesign) -> gaussian.Problem:
    """For its likelihood alone, so any priors will do."""
    return posterior.problem(design, posterior.priors_in_force(design, {}))


def _lines(design: TriageDesign, coefficients: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """(draw, row), from each patient's level and slope as (2, draw, patient)."""
    lines = np.empty((len(coefficients), len(design.value)), np.float32)
    for rows in in_pieces(len(design.value), len(coefficients)):
        level, slope = effects.take(design.subject[rows], axis=-1)
        lines[:, rows] = coefficients @ design.matrix[rows].T + level
        lines[:, rows] += slope * design.fitted.time[rows].astype(slope.dtype)
    return lines


def new_values(design: TriageDesign, draws: Arrays, rng: np.random.Generator) -> np.ndarray:
    """(draw, row): other patients at the fitted visits, on the model's scale."""
    coefficients, spreads = _split(design, draws)
    normals = rng.standard_normal((2, len(spreads), len(design.patients)), np.float32)
    effects = np.einsum("ijd,jdp->idp", gaussian.factor(spreads).astype(np.float32), normals)
    values = _lines(design, coefficients, effects)
    values += spreads[:, :1].astype(np.float32) * rng.standard_normal(values.shape, np.float32)
    return values


def _scale(design: TriageDesign) -> Scale:
    scale = SCALES[design.terms.scale]
    return Scale.cd4(scale.of_count, scale.to_count)


def _rows(design: TriageDesign) -> Rows:
    size, position = len(design.value), design.position[design.is_fitted]
    sides = np.full(size, MEASURED), np.full(size, -np.inf), np.full(size, np.inf)
    return Rows(position, design.subject, design.fitted.time, design.value, *sides)


def _time_label(design: TriageDesign) -> str:
    return f"{design.terms.time_unit.capitalize()}s on ART"


def measurements(design: TriageDesign, draws: Arrays, rng: np.random.Generator) -> Measurements:
    values = new_values(design, draws, rng)
    return Measurements(
        _TITLE, design.subjects, _rows(design), _time_label(design), _scale(design), values
    )


def residuals(design: TriageDesign, draws: Arrays, rng: np.random.Generator) -> Residuals:
    coefficients, spreads = _split(design, draws)
    effects = _problem(design).effects(coefficients, spreads, rng)
    lines = _lines(design, coefficients, effects)
    along = {_time_label(design): design.fitted.time, **fitted_along(_scale(design), lines)}
    along |= {name: design.fitted.inputs[name] for name in design.terms.markers}
    return Residuals.of_visits(
        _TITLE, _rows(design), (design.value - lines) / spreads[:, :1], along
    )


class TriageScorer(Scorer):
    def responses(self) -> dict[str, pd.DataFrame]:
        design = self.fit.design
        names, terms = np.array(design.subjects, object)[design.subject], design.terms
        rows = visit_rows(names, design.fitted.time, terms.time_unit, design.value)
        return {f"{_TITLE}, as {SCALES[terms.scale].unit}": rows}

    def marginal(self, design: TriageDesign, draws: Arrays) -> np.ndarray:
        return _problem(design).subject_log_likelihood(*_split(design, draws))
