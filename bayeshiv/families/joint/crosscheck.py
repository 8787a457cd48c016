"""The joint model in the numpy engine's terms, and its estimate under the posterior's names."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design.joint import JointDesign
from bayeshiv.design.stages import NORMAL, Picked, Stage, Who, correlation
from bayeshiv.errors import DataError
from bayeshiv.families.crosscheck import intervals
from bayeshiv.families.estimates import AtQuantile, gathered
from bayeshiv.families.joint.parameters import submodels
from bayeshiv.families.parameters import Submodels, others, parameter_table, term_scale
from bayeshiv.families.starts import central_start
from bayeshiv.parallel import Workers, spawn
from bayeshiv.progress import progress_bar
from bayeshiv.reference import Estimate, FitError, parts
from bayeshiv.reference.joint import JointFit, fit_joint
from bayeshiv.reference.parts import JointModel, Part
from bayeshiv.reference.stack import batches
from bayeshiv.resampling.replicates import in_batches

type Arrays = Mapping[str, np.ndarray]


def _deviation(name: str) -> str:
    return f"deviation in {name}"


def _stage_uses(stage: Stage) -> list[str]:
    return [*map(_deviation, stage.parameters), *stage.names[: stage.names.index(stage.noise)]]


def _cd4_uses(design: JointDesign) -> list[str]:
    return [*_stage_uses(design.stages[0]), *design.cd4_fixed] if design.cd4_terms else []


def _who(design: JointDesign, known: Arrays, columns: Arrays) -> Who:
    owners = {
        stage.own(name): (stage, name) for stage in design.stages for name in stage.parameters
    }

    def own(owner: tuple[Stage, str]) -> np.ndarray:
        stage, name = owner
        return stage.expected(np, name, known, columns) + known[_deviation(name)]

    linked = design.hazard.links if design.hazard else ()
    deviations = {name: known.get(_deviation(name)) for name in linked}
    return Who(known, Picked(owners, own), {**columns, **deviations})


def _listed(columns: Arrays) -> list[np.ndarray]:
    return [x for name, x in columns.items() if name.startswith("(column ")]


def _level(design: JointDesign, stage: Stage, known: Arrays, columns: Arrays) -> np.ndarray:
    return design.level(
        np, stage, _who(design, known, columns), columns["(time)"], _listed(columns)
    )


def _log_hazard(design: JointDesign, pieces: list[str], known: Arrays, columns: Arrays) -> Any:
    """The log of the sum over nodes of the hazard times their "(weight)", as (piece, node, row)."""
    relative = np.exp(design.log_relative_hazard(_who(design, known, columns), _listed(columns)))
    baseline = np.exp([known[name] for name in pieces])
    return np.log(((columns["(weight)"] * relative).sum(axis=1) * baseline).sum(axis=0))


def _columns(design: JointDesign, subject: np.ndarray, listed: list[np.ndarray]) -> dict[str, Any]:
    terms = {name: x[subject] for name, x in design.terms.items()}
    return terms | {f"(column {k})": x for k, x in enumerate(listed)}


def _marker(design: JointDesign, stage: Stage) -> Part:
    rows, normal = design.rows[stage.name].observed, design.errors == NORMAL or not stage.censored
    columns = _columns(design, rows.subject, design.cd4_columns(rows.subject, rows.time))
    columns |= {"(time)": rows.time, "(value)": rows.value, "(side)": rows.side}
    uses = _cd4_uses(design) + ([*_stage_uses(stage), *design.slopes] if stage.censored else [])
    kind, quantile = (parts.NORMAL, 0.5) if normal else (parts.LAPLACE, float(design.errors))
    return Part(kind, rows.subject, columns, partial(_level, design, stage), uses, quantile)


def _survival(design: JointDesign) -> list[Part]:
    hazard, spells = design.hazard, design.follow_up.spells()
    assert hazard
    uses = [*map(_deviation, hazard.links), *hazard.coefficients]
    uses = list(dict.fromkeys(uses + _cd4_uses(design) * hazard.current))

    def part(kind: str, chosen: np.ndarray, pieces: slice, times: Any, weights: Any) -> Part:
        subject, names = spells["subject"][chosen], hazard.pieces[pieces]
        times, weights = (np.moveaxis(x[chosen, pieces], 0, -1) for x in (times, weights))
        whose = np.broadcast_to(subject, times.shape)
        listed = design.cd4_columns(whose, times) if hazard.current else []
        columns = _columns(design, subject, listed) | {"(weight)": weights}
        return Part(kind, subject, columns, partial(_log_hazard, design, names), uses + names)

    times, weights = hazard.by_piece(spells["start"], spells["end"])
    within, every = spells["died"] > spells["exact"], slice(None)
    # Apart, each piece's survivors make a Poisson regression, whose curvature the engine knows.
    found = [
        part(parts.SURVIVED, ~within & weights[:, k].any(axis=1), slice(k, k + 1), times, weights)
        for k in range(len(hazard.pieces))
    ]
    found.append(part(parts.DIED_WITHIN, within, every, times, weights))
    last = np.eye(len(hazard.pieces))[hazard.piece(spells["end"])][..., None]
    ends = np.broadcast_to(spells["end"][:, None, None], last.shape)
    found.append(part(parts.DIED_AT, spells["exact"] > 0, every, ends, last))
    return [each for each in found if len(each.subject)]


def engine_model(design: JointDesign, known: Submodels, start: Mapping[str, float]) -> JointModel:
    effects = [name for stage in design.stages for name in stage.parameters]
    scales = {
        name: 2 * other.step for name, other in others(known).items() if name in design.others
    }
    blocks: list[list[int]] = []
    for stage in design.stages:
        places = [effects.index(name) for name in stage.parameters]
        blocks += [places] if stage.pairs else [[place] for place in places]
        for name in stage.parameters:
            scales[name] = sd = start[f"sd_{name}"]
            scales |= {f"{name}~{x}": sd / term_scale(design, {}, x) for x in stage.terms(name)}
    found = [_marker(design, stage) for stage in design.stages]
    found += _survival(design) if design.hazard else []
    listed = np.array([*(scales[name] for name in effects), *scales.values()])
    deviations = [*map(_deviation, effects)]
    return JointModel(found, len(design.subjects), deviations, blocks, list(scales), listed)


def _values(design: JointDesign, model: JointModel, estimate: Estimate) -> dict[str, float]:
    values, sd = dict(zip(model.fixed, estimate.coefficients, strict=True)), estimate.sd
    place = {
        name: model.effects.index(_deviation(name)) for s in design.stages for name in s.parameters
    }
    values |= {f"sd_{name}": sd[k] for name, k in place.items()}
    for stage, sigma in zip(design.stages, estimate.sigma, strict=True):
        values[stage.noise] = sigma
        for pair in stage.pairs:
            i, j = map(place.__getitem__, pair)
            values[correlation(*pair)] = estimate.covariance[i, j] / (sd[i] * sd[j] or 1)
    return {name: values[name] for name in design.names}


def _objection(design: JointDesign, model: JointModel, estimate: Estimate) -> str:
    values = _values(design, model, estimate)
    return "the phases swapped" * bool(values.get("lambda1", 1) <= values.get("lambda2", 0))


def _refit(design: JointDesign, fit: JointFit, job: tuple[int, Any]) -> list[Any]:
    return [
        each if isinstance(each, str) else np.array([*_values(design, fit.model, each).values()])
        for each in fit.resampled(job[0], np.random.default_rng(job[1]))
    ]


def estimate(
    model: Any, design: JointDesign, seed: int, replicates: int, workers: Workers, progress: bool
) -> dict[str, Any]:
    """The fields of an `Estimate` that the engine supplies."""
    known = submodels(model, design)
    start, kinds = central_start(design, known), parameter_table(design, known)["kind"]
    fits = []
    with progress_bar(progress) as report:
        for tau, own in zip(model.quantiles, spawn(seed, len(model.quantiles)), strict=True):
            (fitting, resampling), where = spawn(own, 2), f"At {tau}: " * model.several
            report(f"{where}Maximum likelihood", 0.0)
            engine = engine_model(replace(design, errors=tau or NORMAL), known, start)
            begin = np.array([start[name] for name in engine.fixed])
            objection = partial(_objection, design, engine)
            try:
                fit = fit_joint(engine, begin, objection, np.random.default_rng(fitting))
            except FitError as error:
                raise DataError(
                    f"{where}Maximum likelihood has no answer for these data. {error} Try a "
                    'simpler model, such as covariance="diagonal".'
                ) from None
            resampled = in_batches(
                partial(_refit, design, fit), design.names, batches(replicates, engine.rows),
                resampling, workers, lambda done, total: report("Bootstrap", done / total),
            )  # fmt: skip
            values = pd.Series(_values(design, engine, fit.estimate))
            runs = pd.DataFrame([_values(design, engine, run) for run in fit.runs])
            # A working likelihood's own standard errors are not valid.
            naive = pd.Series(np.nan if tau else fit.se, engine.fixed).reindex(design.names)
            se = resampled.se if replicates else naive.to_numpy()
            lower, upper = intervals(values.to_numpy(), se, resampled, kinds)
            columns = {"estimate": values, "se": se, "lower": lower, "upper": upper}
            columns |= {"naive_se": naive, "mcse": runs.sem()}
            names = [name for stage in design.stages for name in stage.parameters]
            subjects = pd.Index(design.subjects, name="subject")
            effects = pd.DataFrame(fit.estimate.effects, subjects, names)
            table = pd.DataFrame(columns, kinds.index)
            fits.append(AtQuantile(where, fit, resampled, table, effects))
    errors = "subject bootstrap" if replicates else "linearised model"
    errors = f"standard errors from the {errors}" if replicates or not tau else "no standard errors"
    method = f"SAEM{' of the working likelihood, not calibrated' * bool(tau)}; {errors}"
    return gathered(model, fits, method, replicates)
