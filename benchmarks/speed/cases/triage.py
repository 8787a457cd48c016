"""The triage paper's change-point model, on simulated cohorts of its shape."""

from functools import partial
from typing import Any

import numpy as np

import bayeshiv as bh
from benchmarks.speed.case import Case, Nuts, Tables

_READING = {"time_unit": "month", "cd4": "cd4"}
_SCALES = {"sigma": "sigma", "sd_Intercept": "sd_level", "sd_time": "sd_slope"}
_MODEL = bh.CD4Triage(markers=["wbc", "lymphocytes"])


def _simulated(subjects: int) -> Tables:
    return {"visits": bh.datasets.simulated_triage(subjects=subjects).visits}


def _data(tables: Tables) -> dict[str, Any]:
    """The peers take our centred columns and our default priors."""
    cohort = bh.Cohort(**tables, **_READING)
    design, priors = _MODEL.design(cohort), _MODEL.priors_on(cohort)
    names, first = design.terms.names, np.unique(design.subject, return_index=True)[1]
    constant = (design.matrix == design.matrix[first][design.subject]).all(axis=0)
    data = {
        **{"subjects": len(first), "rows": len(design.value), "columns": len(names)},
        **{"subject": design.subject + 1, "y": design.value, "time": design.fitted.time},
        **{"x": design.matrix, "first": first + 1, "baselines": constant.sum()},
        "order": np.argsort(~constant, stable=True) + 1,
        "prior_mu": [priors[name].arguments["mu"] for name in names],
        "prior_sigma": [priors[name].arguments["sigma"] for name in names],
        "prior_scale": [priors[name].arguments["sigma"] for name in _SCALES],
    }
    return {name: np.asarray(value).tolist() for name, value in data.items()}


def _start(data: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """Near the posterior, so that warm-up can be short."""
    x, y, subject = np.array(data["x"]), np.array(data["y"]), np.array(data["subject"]) - 1
    b, baselines = np.linalg.lstsq(x, y)[0], np.array(data["order"][: data["baselines"]]) - 1
    own = y - x @ b + x[:, baselines] @ b[baselines]
    near = {"sigma": 1.15, "sd_level": 1.8, "sd_slope": 0.1, "rho": 0.1}
    start = {name: value * rng.uniform(0.95, 1.05) for name, value in near.items()}
    start |= {f"b{k}": value for k, value in enumerate(b)}
    start |= {"rotated": rng.normal(0, 1, len(b)).tolist()}
    start |= {"level": (np.bincount(subject, own) / np.bincount(subject)).tolist()}
    return start | {"raw_slope": rng.normal(0, 0.3, data["subjects"]).tolist()}


def cases(pilot: bool) -> list[Case]:
    subjects, many = (100, 1000) if pilot else (1956, 38_200)
    tables = partial(_simulated, subjects)
    names = _MODEL.design(bh.Cohort(**tables(), **_READING)).terms.names
    case = partial(
        Case,
        tables=tables,
        reading=_READING,
        family="CD4Triage",
        options={"markers": list(_MODEL.markers)},
        priors={},
        parameters=(*names, *_SCALES),
        peer_names=(*(f"b{k}" for k in range(len(names))), *_SCALES.values()),
    )
    peers = {"data": _data, "start": _start}
    return [
        case(
            name="triage",
            title=f"Triage, {subjects:,} simulated",
            **peers,
            stan=Nuts("triage.stan", 150, 500),
            nutpie=Nuts("triage.py", 150, 400),
            efficiency_floor=30,
            series="Triage",
        ),
        case(
            name="triage-integrated",
            title="The same, with Stan's effects integrated out",
            **peers,
            stan=Nuts("triage_integrated.stan", 150, 500),
            efficiency_floor=10,
        ),
        case(
            name="triage-large",
            title=f"Triage, {many:,} simulated",
            tables=partial(_simulated, many),
            seeds=1,
            memory_floor=2000,
            series="Triage",
        ),
    ]
