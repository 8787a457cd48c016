"""The evidence for checks of a model of curves: new subjects' values, and residuals."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design import subjects
from bayeshiv.design.stages import Design, Stage, Who
from bayeshiv.families.evidence import Measurements, Residuals, Scale, fitted_along, spread_over
from bayeshiv.families.parameters import stage_table
from bayeshiv.families.patients import Patients, in_pieces
from bayeshiv.families.prediction import fitted_and_scores

type Arrays = Mapping[str, np.ndarray]
# The errors of a stage's rows, from their subjects, their times and standard normals.
type Errors = Callable[[Stage, Who, np.ndarray, np.ndarray], np.ndarray]

CD4_SCALES = {
    "sqrt": Scale.cd4(np.sqrt, lambda x: np.square(x.clip(0))),
    "log": Scale.cd4(np.log, np.exp),
}


def cd4_scale(model: Any) -> Scale | None:
    return CD4_SCALES.get(getattr(model, "cd4", ""))


def columns(draws: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: draws[name].to_numpy() for name in draws.columns}


def imagined(design: Design, population: Arrays, own: Arrays) -> Patients:
    draws, basis = len(population[design.names[0]]), np.full(len(design.subjects), "population")
    return Patients(design, dict(population), dict(own), np.arange(draws), basis)


def thinned(patients: Patients, draws: int) -> Patients:
    picks = spread_over(patients.draws, draws)
    return patients.some(picks)  # type: ignore[arg-type]


def new_effects(design: Design, population: Arrays, rng: np.random.Generator) -> Arrays:
    """As (draw, subject), other subjects with the design's covariates, anew in each draw."""
    size, count = len(design.effect_names), len(design.subjects)
    means = subjects.own_values(design.stages, population, design.covariates, np.zeros((size, 1)))
    # Own values are linear in the normals, so the response to each one's unit step says it all.
    unit_steps, none = np.eye(size, size + 1), dict.fromkeys(design.covariates, np.zeros(1))
    steps = subjects.own_values(design.stages, population, none, unit_steps)
    normals = rng.standard_normal((len(population[design.names[0]]), size, count))
    return {
        name: means[name] + ((x[:, None, :-1] - x[:, None, -1:]) @ normals)[:, 0]
        for name, x in steps.items()
    }


def normal_errors(stage: Stage, who: Who, time: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return who.values[stage.noise] * normals


def _scale(stage: Stage, cd4: Scale | None) -> Scale:
    return cd4 if cd4 and not stage.censored else Scale.viral_load()


def measurements(
    new: Patients,
    stages: pd.DataFrame,
    cd4: Scale | None,
    rng: np.random.Generator,
    errors: Errors = normal_errors,
) -> list[Measurements]:
    """The `new` subjects' values at the design's visits. `stages` is a `stage_table`."""
    design, found = new.design, []
    for stage in design.stages:
        rows = design.rows[stage.name].observed
        values = np.empty((new.draws, len(rows)), np.float32)
        for piece in in_pieces(len(rows), new.draws):
            subject, time = rows.subject[piece], rows.time[piece]
            normals = rng.standard_normal((new.draws, len(time)))
            level = new.level(stage, subject, time)
            values[:, piece] = level + errors(stage, new.at(subject), time, normals)
        title, label = stages.loc[stage.name][["title", "time_label"]]
        found.append(Measurements(title, design.subjects, rows, label, _scale(stage, cd4), values))
    return found


def of_curves(
    model: Any, design: Design, population: Arrays, rng: np.random.Generator
) -> list[Measurements]:
    """Replicates for a model with normal errors, in which nobody's markers end their visits."""
    new = imagined(design, population, new_effects(design, population, rng))
    stages = stage_table(design, model.parts(design.time_unit))
    return measurements(new, stages, cd4_scale(model), rng)


def residuals(patients: Patients, stages: pd.DataFrame, cd4: Scale | None) -> list[Residuals]:
    found = []
    for stage in patients.design.stages:
        rows, words = patients.design.rows[stage.name].observed, stages.loc[stage.name]
        fitted, scores = fitted_and_scores(patients, stage, rows)
        along = {words["time_label"]: rows.time, **fitted_along(_scale(stage, cd4), fitted)}
        found.append(Residuals.of_visits(words["title"], rows, scores, along))
    return found
