"""Default priors, and the posterior pooled over the imputations."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshiv.design.additive import INTERCEPT
from bayeshiv.families.compiled import compiled_prior
from bayeshiv.families.family import Run
from bayeshiv.families.parameters import checked_priors
from bayeshiv.families.posterior import provenance
from bayeshiv.families.risk.pipeline import RiskDesign
from bayeshiv.graph.logistic import build_graph
from bayeshiv.graph.priors import Prior
from bayeshiv.graph.shrinkage import SCALE, SHRINKAGES
from bayeshiv.progress import progress_bar
from bayeshiv.reference.logistic import fit_logistic
from bayeshiv.results import Convergence
from bayeshiv.sampling import logistic, nuts
from bayeshiv.sampling.draws import Draws

# The prior SD of a log odds ratio, between levels or for one SD of a number.
_EFFECT, _RELEVANT = 2.5, 5
# Each imputation gives this many draws in a row.
_RUN = 10


def default_priors(names: list[str], matrix: np.ndarray) -> dict[str, Prior]:
    """The intercept's allows for the columns' distance from 0."""
    binary = np.isin(matrix, (0, 1)).all(axis=0)
    sds = _EFFECT / np.where(binary, 1, matrix.std(axis=0).clip(1e-300))
    sds[0] = np.linalg.norm([2 * _EFFECT, *(sds * matrix.mean(axis=0))[1:]])
    return {name: Prior("Normal", mu=0, sigma=sd) for name, sd in zip(names, sds, strict=True)}


def priors_in_force(model: Any, design: RiskDesign) -> dict[str, Prior]:
    """With `select`, a coefficient has a prior of its own only if the user gave it one."""
    defaults = default_priors(design.coefficients, design.matrices[0])
    if model.select == "lasso":
        defaults[SCALE] = Prior("HalfNormal", sigma=1)
    elif model.select:
        # Piironen and Vehtari's scale for a guess at how many coefficients matter.
        size, error = len(defaults) - 1, 1 / np.sqrt(len(design.outcome) * design.outcome.var())
        relevant = min(_RELEVANT, size / 2)
        defaults[SCALE] = Prior("HalfCauchy", beta=relevant / (size - relevant) * error)
    priors = checked_priors(defaults, model.priors, (), design.others)
    own = (INTERCEPT, SCALE, *model.priors)
    return {name: x for name, x in priors.items() if not model.select or name in own}


def parameter_table(design: RiskDesign) -> pd.DataFrame:
    rows = {name: ("coefficient", f"log odds ratio per unit of {name}") for name in design.names}
    for name, cutoff in design.recipe.cutoffs.items():
        rows[f"{name}[high]"] = "coefficient", f"log odds ratio for {name} of {cutoff:.4g} or more"
    rows[INTERCEPT] = "mean", "log odds where every term is 0"
    rows |= dict.fromkeys(
        design.others, ("penalty", "global scale of the standardised coefficients")
    )
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["kind", "meaning"])
    return table.assign(unit="log odds").rename_axis("parameter")


def graph(model: Any, design: RiskDesign, imputation: int = 0) -> Any:
    matrix, names = design.matrices[imputation], design.coefficients
    units = dict(zip(names, design.matrices[0].std(axis=0), strict=True))
    columns, priors = dict(zip(names, matrix.T, strict=True)), priors_in_force(model, design)
    return build_graph(
        columns, design.outcome.astype(int), priors, SHRINKAGES.get(model.select), units
    )


def stand_ins(names: list[str], matrix: np.ndarray, priors: Mapping[str, Prior]) -> np.ndarray:
    """The centre and SD of a normal in place of each prior; one SD of its column if it has none."""
    units = 1 / matrix.std(axis=0).clip(1e-300)
    pairs = [priors[n].bulk if n in priors else (0, x) for n, x in zip(names, units, strict=True)]
    return np.array(pairs, float).T


def _problem(model: Any, design: RiskDesign, compiled: tuple[int, np.ndarray]) -> logistic.Problem:
    priors, names = priors_in_force(model, design), design.coefficients
    centre, sd = stand_ins(names, design.matrices[0], priors)
    fits = [
        fit_logistic(x, design.outcome, centre=centre, precision=sd**-2) for x in design.matrices
    ]
    support = [priors[name].support if name in priors else (-np.inf, np.inf) for name in names]
    return logistic.Problem(
        design.matrices, design.outcome, *compiled, centre, sd,
        np.array([fit.coefficients for fit in fits]), np.array([fit.covariance for fit in fits]),
        np.array(support, float).T, np.array([name not in priors for name in names]),
        SHRINKAGES.get(model.select), priors[SCALE].bulk[0] if model.select else 1.0,
    )  # fmt: skip


def convergence(names: list[str], draws: np.ndarray, diverged: int = 0) -> Convergence:
    """From (imputation, chain, draw, parameter).

    Imputations differ by design, so each one's draws are moved to the common mean and then laid
    end to end in their chain.
    """
    within = draws - draws.mean(axis=(1, 2), keepdims=True) + draws.mean(axis=(0, 1, 2))
    joined = np.concatenate(within, axis=1)
    return Convergence.of(dict(zip(names, np.moveaxis(joined, -1, 0), strict=True)), (), diverged)


def _nuts(model: Any, design: RiskDesign, run: tuple[Any, ...], progress: bool) -> tuple[Any, ...]:
    (chains, draws, rng, enough), found = run, []
    priors, matrix = priors_in_force(model, design), design.matrices[0]
    centre, sd = stand_ins(design.coefficients, matrix, priors)
    mode = fit_logistic(matrix, design.outcome, centre=centre, precision=sd**-2).coefficients
    start = {
        n: x
        for n, x in zip(design.coefficients, mode, strict=True)
        if n in priors and priors[n].allows(x)
    }

    def stacked(result: Draws) -> np.ndarray:
        return np.stack([result.population[name] for name in design.names], axis=-1)

    def rule(result: Draws) -> bool:
        shares = np.array([stacked(result)] * len(design.copies))
        return enough(shares) and not result.statistics["diverging"].any()

    for k in range(len(design.copies)):
        built = graph(model, design, k)
        jittered = [rv.name for rv in built.free_RVs if rv.name not in start]
        found.append(nuts.sample(built, start, jittered, rng, chains, draws, rule, progress)[0])
        # Some of the imputations alone would understate the uncertainty.
        if found[-1].interrupted and len(design.copies) > 1:
            raise KeyboardInterrupt
    diverging = np.array([each.statistics["diverging"] for each in found])
    thin = max(each.thin for each in found)
    return np.array([*map(stacked, found)]), thin, diverging, found[-1].interrupted


def _in_runs(x: np.ndarray) -> np.ndarray:
    """(imputation, chain, draw) as (chain, draw), with the imputations taking turns in runs.

    Single turns would hide each one's autocorrelation from ArviZ. One long turn each would read as
    a chain that drifts.
    """
    count, chains, draws = x.shape
    turn = np.tile(np.arange(draws) // _RUN, count)
    return x.swapaxes(0, 1).reshape(chains, -1)[:, np.argsort(turn, kind="stable")]


def imputation_of(idata: Any) -> np.ndarray:
    """Which imputation each (chain, draw) is of. Where that is not recorded, they alternate."""
    if "imputation" in idata.get("sample_stats", {}):
        return idata["sample_stats"]["imputation"].values
    turns = idata["posterior"]["draw"].values % int(idata.attrs["imputations"])
    return np.tile(turns, (idata["posterior"].sizes["chain"], 1))


def by_imputation(idata: xr.DataTree, draws: np.ndarray) -> np.ndarray:
    """(chain, draw, ...) as (imputation, chain, draw, ...)."""
    turns = imputation_of(idata)[0]
    present, counts = np.unique(turns, return_counts=True)
    return np.array([draws[:, turns == k][:, : counts.min()] for k in present])


def draw(model: Any, design: RiskDesign, run: Run) -> xr.DataTree:
    """ArviZ's groups. The imputations share each chain's draws."""
    count, axes, statistics = len(design.copies), ("chain", "draw"), {}
    sampler, seed, chains, ess, progress = run.sampler, run.seed, run.chains, run.ess, run.progress
    draws, rng = max(-(-run.draws // count), Draws.FEWEST), np.random.default_rng(seed)

    def enough(found: np.ndarray) -> bool:
        problems = convergence(design.names, found).problems(min(ess, found[..., 0].size / 2))
        return all("one chain" in problem for problem in problems)

    if sampler == "nuts":
        began = time.process_time()
        found, thin, diverging, cut = _nuts(model, design, (chains, draws, rng, enough), progress)
        statistics["diverging"] = axes, _in_runs(diverging)
    else:
        with progress_bar(progress) as report:
            report("Preparing the sampler", 0.0)
            compiled = compiled_prior([*priors_in_force(model, design).values()])
            began = time.process_time()
            problem = _problem(model, design, compiled)
            found, sampler, thin, cut = logistic.sample(problem, chains, draws, rng, enough, report)
    coords = {"chain": range(chains), "draw": range(found.shape[2] * count)}
    attributes = provenance() | {"sampler": sampler, "seed": str(seed), "interrupted": int(cut)}
    attributes |= {"cpu_seconds": time.process_time() - began, "thin": thin}
    attributes |= {"sweeps": len(coords["draw"]) * thin, "imputations": count}
    variables = {name: (axes, _in_runs(found[..., k])) for k, name in enumerate(design.names)}
    subjects = {"subject": design.table.index.to_numpy(object)}
    groups = {"/": xr.Dataset(attrs=attributes), "posterior": xr.Dataset(variables, coords)}
    if count > 1:
        statistics["imputation"] = axes, _in_runs(np.indices(found.shape[:3])[0])
    if statistics:
        groups["sample_stats"] = xr.Dataset(statistics, coords)
    groups["observed_data"] = xr.Dataset(
        {"observed_outcome": ("subject", design.outcome.astype(int))}, subjects
    )
    return xr.DataTree.from_dict(groups)
