"""Simulation studies: simulate cohorts from a known truth, estimate it, and keep the score."""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv import __version__
from bayeshiv.checks.journal import Journal
from bayeshiv.checks.performance import performance
from bayeshiv.cohort import Cohort
from bayeshiv.errors import ConvergenceWarning, DataError
from bayeshiv.families.description import check_choice, check_number
from bayeshiv.names import flattened, nearest
from bayeshiv.parallel import Workers, as_completed
from bayeshiv.progress import progress_bar
from bayeshiv.results import Check, Model

LEAST_COVERAGE = 0.9
_COLUMNS = ["estimate", "se", "lower", "upper"]
_LEVELS = ["design", "method", "parameter"]
# An ESS of 100 adds about 1% to the variance of an estimate across data sets.
_STUDY_SAMPLING = {"ess": 100, "draws": 300}


class Method:
    """One way to analyse each simulated cohort.

    Parameters
    ----------
    call : {"fit", "reference"}
        The model's method to call. A fit stops at an ESS of 100 unless `ess` is given.
    model : optional
        The model to analyse with, if it is not the one that simulates.
    **options
        Keywords for that call, such as ``bootstrap=100``.
    """

    def __init__(self, call: str = "fit", *, model: Model | None = None, **options: Any) -> None:
        check_choice("A method's call", call, ["fit", "reference"])
        self.call, self.model = call, model
        self.options = (_STUDY_SAMPLING if call == "fit" and "ess" not in options else {}) | options

    def __repr__(self) -> str:
        given = ({"model": self.model} if self.model else {}) | self.options
        return f"Method({', '.join([repr(self.call), *(f'{k}={v!r}' for k, v in given.items())])})"


@dataclass(frozen=True, eq=False, repr=False)
class Study(Check):
    """A `Check` whose `table` has a row for each design, method and parameter.

    It has `passed` if every coverage is at least 90%, within two Monte Carlo errors.
    `replicates` holds every single result, with the reason for each `failure`.
    """

    replicates: pd.DataFrame = field(kw_only=True)


@dataclass(frozen=True)
class _Arm:
    """One design analysed by one method."""

    simulator: Model
    design: Cohort
    truth: dict[str, float]
    method: Method
    seed: int

    @property
    def model(self) -> Model:
        return self.method.model or self.simulator

    @property
    def fingerprint(self) -> str:
        """Changes with anything that could change a replicate."""
        tables, settings = self.design.to_parts()
        parts = [
            *(self.simulator.to_dict(), self.model.to_dict(), self.truth, self.seed, __version__),
            *(self.method.call, self.method.options, settings),
            {name: table.to_csv() for name, table in tables.items()},
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()

    def check_options(self) -> None:
        """A slip in the options should stop the study, not count as failures of the method."""
        keywords = signature(getattr(self.model, self.method.call)).parameters
        known = [name for name in keywords if name not in ("cohort", "seed", "progress", "workers")]
        for name in self.method.options.keys() - set(known):
            raise DataError(
                f"In a study, {self.method.call} takes no {name!r}.{nearest(name, known)} "
                f"It takes {', '.join(known)}."
            )

    def replicate(self, number: int) -> dict[str, Any]:
        # Every method meets the same cohorts, so that their differences are measured precisely.
        seeds = np.random.SeedSequence([self.seed, number]).generate_state(2).tolist()
        cohort = self.simulator.simulate(self.design, self.truth, seed=seeds[0])
        options = self.method.options | {"seed": seeds[1], "progress": False}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            try:
                if self.method.call == "fit":
                    fit = self.model.fit(cohort, **options)
                    if fit.idata.attrs["interrupted"]:
                        raise KeyboardInterrupt
                    table, problems = fit.summary(), fit.convergence.problems(options["ess"])
                else:
                    reference = self.model.reference(cohort, workers=1, **options)
                    table, problems = reference.summary(), reference.problems
            except DataError as error:
                return {"rows": {}, "failure": str(error)}
        table = flattened(table)
        rows = dict(zip(table.index, table[_COLUMNS].to_numpy().tolist(), strict=True))
        unsupported = list(table.index[~table["supported"]]) if "supported" in table else []
        result = {"rows": rows, "failure": "; ".join(problems), "unsupported": unsupported}
        return result | self._differences(cohort) if self.method.model else result

    def _differences(self, cohort: Cohort) -> dict[str, Any]:
        """The analysis's coefficients that are truly 0, and its parameters that have no truth."""
        true, fitted = (flattened(m.parameter_table(cohort)) for m in (self.simulator, self.model))
        words = ["meaning", "unit"]
        same = (fitted[words] == true[words].reindex(fitted.index)).all(axis=1)
        null = ~fitted.index.isin(true.index) & (fitted["kind"] == "coefficient")
        return {"null": list(fitted.index[null]), "unscored": list(fitted.index[~same & ~null])}


def _run(job: tuple[_Arm, int]) -> dict[str, Any]:
    return job[0].replicate(job[1])


def _long_table(arm: _Arm, results: list[dict[str, Any]]) -> pd.DataFrame:
    estimated = {name for result in results for name in result["rows"]}
    if not estimated:
        raise DataError(f"No replicate of {arm.method} gave an estimate. {results[0]['failure']}")
    rows, truths = [], arm.simulator.estimands(arm.truth)
    for result in results:
        truths |= dict.fromkeys(result.get("null", ()), 0.0)
        estimated -= set(result.get("unscored", ()))
    for name, truth in truths.items():
        for k, result in enumerate(results if name in estimated else []):
            failure = result["failure"] or "unsupported" * (name in result.get("unsupported", ()))
            rows.append((name, k, truth, *result["rows"].get(name, [np.nan] * 4), failure))
    return pd.DataFrame(rows, columns=["parameter", "replicate", "truth", *_COLUMNS, "failure"])


def _plot(table: pd.DataFrame) -> Any:
    from bayeshiv import plots

    return plots.coverage_and_power(table, note="Simulated data")


def _verdict(table: pd.DataFrame, replicates: int) -> tuple[bool, str]:
    low = table[table["coverage"] + 2 * table["coverage_mcse"] < LEAST_COVERAGE]
    failed = table["failed"].groupby(level=_LEVELS[:2]).max()
    named = [
        f"{method} ({design}): {', '.join(rows.index.get_level_values('parameter'))}"
        for (design, method), rows in low.groupby(level=_LEVELS[:2], sort=False)
    ]
    coverage = (
        f"95% intervals cover under 90%, beyond Monte Carlo error, for {'; '.join(named)}."
        if named
        else "Every 95% interval covers at least 90%, within Monte Carlo error."
    )
    return not named, (
        f"{replicates} simulated cohorts for each design. {coverage} {failed.sum()} of "
        f"{replicates * len(failed)} analyses failed, and count as neither covering nor detecting."
    )


def simulation_study(
    model: Model,
    design: Cohort | Mapping[str, Cohort],
    truth: Mapping[str, float] | None = None,
    *,
    methods: Mapping[str, Method] | None = None,
    replicates: int = 100,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    workers: Workers = None,
    progress: bool = True,
) -> Study:
    """Bias, empirical SD, mean SE, RMSE, coverage and power, each with its Monte Carlo error.

    Parameters
    ----------
    model
        Simulates the cohorts, and analyses them unless a method names another model.
    design : Cohort, or a dict of them by label
        The subjects, visits, limits and covariates: a `bayeshiv.schedule` or a real cohort.
    truth : dict, optional
        Population parameters, as for the model's `simulate`.
    methods : dict of Method, optional
        By label. The default is the Bayesian fit alone.
    replicates : int
    seed : int
        Fixes the result, for any number of workers.
    checkpoint : path, optional
        A file that keeps each result as it comes. The same call then resumes, and one with more
        replicates, designs or methods computes only what is new.
    workers : int or dask.distributed.Client, optional
        Processes or a cluster; by default this machine's cores, if they would save time.
    progress : bool

    Returns
    -------
    Study
        Power is the share of 95% intervals that exclude 0.
    """
    check_number("replicates", replicates, 2, whole=True)
    check_number("seed", seed, 0, whole=True)
    designs = design if isinstance(design, Mapping) else {"design": design}
    methods = {"Bayesian": Method()} if methods is None else methods
    if not (isinstance(methods, Mapping) and all(isinstance(m, Method) for m in methods.values())):
        raise DataError('methods is a dictionary such as {"ML": bh.Method("reference")}.')
    arms = {
        (label, name): _Arm(model, cohort, model.truth(cohort, truth), method, seed)
        for label, cohort in designs.items()
        for name, method in methods.items()
    }
    if not arms:
        raise DataError("A study needs at least one design and one method.")
    keys = {}
    for labels, arm in arms.items():
        arm.check_options()
        prefix = arm.fingerprint[:20]
        keys[labels] = [f"{prefix}-{k}" for k in range(replicates)]
    journal = Journal(checkpoint)
    # Replicate by replicate, so that an interrupted study has advanced every arm alike.
    jobs = {keys[labels][k]: (arm, k) for k in range(replicates) for labels, arm in arms.items()}
    pending = [key for key in jobs if key not in journal.results]
    with progress_bar(progress) as report:
        for done, (position, result) in enumerate(
            as_completed(_run, map(jobs.__getitem__, pending), workers=workers),
            start=len(jobs) - len(pending) + 1,
        ):
            journal.add(pending[position], result)
            report(f"Analysed {done:,} of {len(jobs):,}", done / len(jobs))
    tables = {
        labels: _long_table(arm, [journal.results[key] for key in keys[labels]])
        for labels, arm in arms.items()
    }
    long = pd.concat(tables, names=_LEVELS[:2]).reset_index(_LEVELS[:2]).reset_index(drop=True)
    table = long.groupby(_LEVELS, sort=False).apply(performance)
    table = table.astype({"replicates": int, "failed": int})
    passed, sentence = _verdict(table, replicates)
    draw = partial(_plot, table)
    return Study("Simulation study", table, passed, sentence, draw=draw, replicates=long)
