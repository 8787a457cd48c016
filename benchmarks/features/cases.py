"""Each model on awkward simulated cohorts: ragged visits, heavy censoring, many covariates."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayeshiv as bh

SIZES = "small", "paper", "tenfold"
# The files of the fitted subjects, and of as many others to predict for.
FITTED, NEW = "fitted", "new"
ANALYSIS = "analysis.toml"

_LOADS = {"log10_viral_load": "log10_viral_load", "below": "below", "limit": "limit"}
_ADDED = "region + weight + smoker"


@dataclass(frozen=True)
class Case:
    """`reading` and `model` are the [data] and [model] of an analysis file."""

    simulate: Callable[..., bh.Cohort]
    small: int
    paper: int
    reading: Mapping[str, Any]
    model: Mapping[str, Any]
    # The covariate that groups tables and plots.
    by: str
    # In copies/mL. It replaces the simulated assay's lower one.
    limit: float | None = None
    bootstrap: int = 10
    # Any set of priors may need a refit, so the slow models try only some.
    priors: list[str] | None = None
    # Steps that would take minutes at the largest size, and are left out there.
    too_long: tuple[str, ...] = ()

    def subjects(self, size: str) -> int:
        return dict(zip(SIZES, (self.small, self.paper, 10 * self.paper), strict=True))[size]


# The slowest come first, so that the cores finish together.
CASES = {
    "joint": Case(
        bh.datasets.simulated_macs, 80, 200,
        {"time_unit": "year", **_LOADS, "cd4": "cd4"}
        | {name: name for name in ("event", "event_time", "last_seen")},
        {"type": "joint-survival", "quantile": "none", "covariance": "diagonal"}
        | {"hazard": f"lambda1 + lambda2 + age + race + {_ADDED}"},
        "race", limit=100, bootstrap=0, priors=["tighter"], too_long=("reference", "compare"),
    ),
    "rebound": Case(
        bh.datasets.simulated_rebound, 40, 75,
        {"time_unit": "month", **_LOADS, "cd4": "cd4"},
        {"type": "viral-rebound", "covariance": "diagonal", "covariates": {"beta1": _ADDED}}
        | {"links": {"beta1": ["lambda1"]}},
        "region", limit=75, bootstrap=4, priors=["tighter"],
    ),
    "quantile": Case(
        bh.datasets.simulated_caprisa, 60, 235,
        {"time_unit": "month", "cd4": "cd4"},
        {"type": "additive-quantile", "quantile": 0.25}
        | {"formula": f"sqrt(cd4) ~ s(time) + s(bmi) + art + partner + age + {_ADDED}"
           " + (1 + time | subject)"},
        "region", bootstrap=4, priors=["heavy-tailed"],
    ),
    "risk": Case(
        bh.datasets.simulated_failure, 1000, 5189,
        {"subject": "subject"},
        {"type": "failure-risk"}
        | {"formula": "failed ~ art_delay_months + adherence + discontinued + side_effects + cd4"
           f" + age + sex + route + hb + {_ADDED}"},
        "region",
    ),
    "triage": Case(
        bh.datasets.simulated_triage, 300, 1956,
        {"time_unit": "month", "cd4": "cd4"},
        {"type": "cd4-triage", "markers": ["wbc", "lymphocytes"], "site": "site"},
        "site",
    ),
    "decay": Case(
        bh.datasets.simulated_decay, 24, 46,
        {"time_unit": "day", **_LOADS},
        {"type": "viral-decay", "covariance": "diagonal"}
        | {"covariates": {"lambda1": "arm + weight", "P1": _ADDED}},
        "arm", limit=500,
    ),
}  # fmt: skip


def _ragged(visits: pd.DataFrame, limit: float | None, rng: np.random.Generator) -> pd.DataFrame:
    """Each subject keeps their first visit, and attends 50 to 100% of the rest, a little early."""
    subject = pd.factorize(visits["subject"])[0]
    attended = rng.random(len(visits)) < rng.uniform(0.5, 1, subject.max() + 1)[subject]
    visits = visits.assign(time=visits["time"] * rng.uniform(0.97, 1, len(visits)))
    visits = visits[attended | ~visits["subject"].duplicated()]
    if limit is None:
        return visits
    loads = visits["log10_viral_load"]
    censored = {"log10_viral_load": loads.clip(np.log10(limit)), "below": loads <= np.log10(limit)}
    return visits.assign(**censored, limit=limit).drop(columns=["above", "upper_limit"])


def _tables(case: Case, count: int, seed: int) -> dict[str, pd.DataFrame]:
    rng, parts = np.random.default_rng(seed), case.simulate(subjects=count, seed=seed).to_parts()[0]
    visits = [name for name in ("visits", "rebound") if len(parts.get(name, ()))]
    tables = {name: _ragged(parts[name], case.limit, rng) for name in visits}
    tables["subjects"] = parts["subjects"].assign(
        region=rng.permuted(np.resize(["east", "north", "south", "west"], count)),
        weight=rng.normal(70, 12, count).round(),
        smoker=rng.choice(["no", "yes"], count),
    )
    return {name: x.assign(subject=f"{seed}-" + x["subject"]) for name, x in tables.items()}


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_toml(x)}" for key, x in value.items()) + "}"
    return json.dumps(value)


def write(case: Case, size: str, folder: Path) -> None:
    """CSV files and an analysis file, in each of the folders `FITTED` and `NEW`."""
    for seed, name in enumerate((FITTED, NEW), 1):
        (place := folder / name).mkdir(parents=True, exist_ok=True)
        tables = _tables(case, case.subjects(size), seed)
        for key, table in tables.items():
            table.to_csv(place / f"{key}.csv", index=False)
        sections = {
            "data": {key: f"{key}.csv" for key in tables} | dict(case.reading),
            "model": case.model,
            "sampling": {"seed": 1},
            "reference": {"bootstrap": case.bootstrap},
        }
        (place / ANALYSIS).write_text("".join(f"{k} = {_toml(x)}\n" for k, x in sections.items()))
