"""Prior sensitivity: do a fit's conclusions survive other priors?"""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from bayeshiv.checks.movement import Conclusions
from bayeshiv.checks.prior_sets import BUILT_IN, MAIN, SCEPTICAL, Priors, chosen_sets
from bayeshiv.checks.verdicts import REFIT, REWEIGHTED, Evidence, Outcome
from bayeshiv.errors import ConvergenceWarning, DataError
from bayeshiv.families.reweighted import reweighted
from bayeshiv.names import flattened
from bayeshiv.parallel import Workers, check_workers, in_order
from bayeshiv.progress import progress_bar
from bayeshiv.resampling.importance import Unreliable
from bayeshiv.results import Check, Exhibit, Fit
from bayeshiv.results.check import paragraphs, shown
from bayeshiv.results.convergence import LEAST_ESS

_LEAST_GROUP_SIZE = 3


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Check):
    """A `Check` whose `table` has a row for each parameter and set of priors.

    Attributes
    ----------
    table : DataFrame
        `estimate`, `lower`, `upper`; the `shift` in the main fit's SDs; `converged`; the interval's
        `width` over the main one's; what `changes` beyond Monte Carlo error ("sign", "estimate" or
        "width", or else "borderline" or nothing); and the `method`.
    quantities : DataFrame
        The same for the clinical quantities of `Fit.derived`, with their `unit`.
    decisions : DataFrame or None
        By set, counts of the `decisions` for patients, of `yes`, and of those that turn.
    priors : dict
        By set, the priors that it replaces, ready for the model's `with_priors`.
    """

    quantities: pd.DataFrame = field(kw_only=True)
    decisions: pd.DataFrame | None = field(kw_only=True)
    priors: dict[str, Priors] = field(kw_only=True)

    def exhibits(self) -> list[Exhibit]:
        """The tables that a report shows after the check's own."""
        text = "A shift is in SDs of the main fit, and a width is relative to its interval's."
        found = [Exhibit("Clinical quantities under other priors", text, self.quantities)]
        if self.decisions is not None:
            text = "Counts of decisions. `by_chance` turn when only the seed is changed."
            found.append(Exhibit("Decisions under other priors", text, self.decisions))
        return [each for each in found if each.table is not None and len(each.table)]

    def _repr_html_(self) -> str:
        tables = ((x.heading, x.table) for x in self.exhibits() if x.table is not None)
        more = (paragraphs(heading) + shown(table, html=True) for heading, table in tables)
        return super()._repr_html_() + "".join(more)


def groupings(fit: Fit) -> list[str] | list[None]:
    """In a small study even age has few values, and its groups would be single people."""
    most = len(fit.cohort.subjects) / _LEAST_GROUP_SIZE
    factors = {name: fit.design.variables[name] for name in fit.design.factors}
    return [name for name, values in factors.items() if values.nunique() <= most] or [None]


def _settings(fit: Fit) -> dict[str, Any]:
    attributes, sizes = fit.idata.attrs, fit.idata["posterior"].sizes
    return {
        "seed": int(attributes["seed"]),
        "chains": sizes["chain"],
        "draws": sizes["draw"],
        "ess": float(attributes.get("ess", LEAST_ESS)),
        "sampler": "nuts" if attributes["sampler"] == "nuts" else None,
    }


def _refit(cohort: Any, by: Sequence[str | None], job: tuple[Any, dict[str, Any]]) -> Outcome:
    model, settings = job
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        try:
            fit = model.fit(cohort, **settings, progress=False)
            if fit.idata.attrs["interrupted"]:
                raise KeyboardInterrupt
            return Outcome(REFIT, Conclusions.of(fit, by), "; ".join(fit.convergence.problems()))
        # A prior far from the data can leave no start, or no number. The other sets still count.
        except (ValueError, ArithmeticError, RuntimeError) as error:
            return Outcome(REFIT, None, str(error).rstrip(".") or type(error).__name__)


def sensitivity(
    fit: Any,
    priors: Mapping[str, Mapping[str, Any]] | Sequence[str] | None = None,
    *,
    quick: bool = False,
    by: str | None = None,
    workers: Workers = None,
    progress: bool = True,
) -> Sensitivity:
    """How far each estimate, interval and decision moves under other priors.

    Parameters
    ----------
    fit : Fit
        Its model is fitted again to its cohort, with its seed and sampler settings.
    priors : dict or list, optional
        Named sets, each of which replaces some priors, as in ``{"doubtful": {"age": prior}}``. By
        default "tighter", "wider", "heavy-tailed" and "sceptical"; or list some of those.
    quick : bool
        Reweight the fit's draws in place of sampling, and refit only where the weights are
        unreliable. "tighter" and "wider" then power-scale the population priors.
    by : str, optional
        The covariate that groups the clinical quantities. By default each factor does in turn.
    workers : int or dask.distributed.Client, optional
        Processes or a cluster; by default this machine's cores, if they would save time.
    progress : bool

    Returns
    -------
    Sensitivity
        It has `passed` if every fit converged and, beyond Monte Carlo error, no estimate moves by
        half an SD, no parameter's interval changes its width by a third, no coefficient's or
        difference's interval gains or loses zero, and under 1% of decisions turn. The built-in
        sceptical set is meant to pull estimates, so only signs and decisions count there.

    References
    ----------
    Kallioinen, Paananen, Bürkner and Vehtari (2024), Statistics and Computing 34, 57.
    """
    if not hasattr(fit, "idata"):
        raise DataError(f"sensitivity takes the result of model.fit, not a {type(fit).__name__}.")
    check_workers(workers)
    # It refuses a fit that was altered after sampling, which no refit would resemble.
    fit.comparable()
    if by == "subject":
        raise DataError("A check names no subject. Give a covariate for by, or leave it out.")
    in_force, groups = fit.model.priors_for(fit.design), groupings(fit) if by is None else [by]
    sets, settings = chosen_sets(fit, in_force, priors), _settings(fit)
    with (
        progress_bar(progress) as report,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        report("Other priors", 0.0)
        main = Conclusions.of(fit, groups)
        outcomes: dict[Any, Outcome] = {
            MAIN: Outcome("", main, "; ".join(fit.convergence.problems()))
        }
        for name, changes in sets.items() if quick and fit.converged else ():
            with suppress(Unreliable):
                other = reweighted(fit, in_force, changes)
                outcomes[name] = Outcome(REWEIGHTED, Conclusions.of(other, groups))
        jobs: dict[Any, Any] = {
            name: (fit.model.with_priors(changes), settings)
            for name, changes in sets.items()
            if name not in outcomes
        }
        if jobs and main.decisions is not None:
            # Patients near a cut-off turn with the seed alone, and that is the yardstick.
            jobs[None] = fit.model, settings | {"seed": settings["seed"] + 1}
        refits = in_order(
            partial(_refit, fit.cohort, groups),
            jobs.values(),
            workers=workers,
            progress=lambda done, total: report(f"Refitted {done} of {total}", done / total),
        )
        report("Other priors", 1.0)
    outcomes |= dict(zip(jobs, refits, strict=True))
    evidence = Evidence(main, {name: outcomes[name] for name in (MAIN, *sets)}, outcomes.get(None))
    return _check(fit, evidence, sets, built_in=not isinstance(priors, Mapping))


def _check(fit: Fit, evidence: Evidence, sets: dict[str, Priors], built_in: bool) -> Sensitivity:
    table = evidence.table("parameters", "parameter")
    quantities, decisions = evidence.table("quantities", "quantity"), evidence.decisions()
    rows = pd.concat([table, quantities]).rename_axis([None, "priors"])
    passed, sentence = evidence.verdict(rows, decisions, SCEPTICAL if built_in else None)
    units = {**flattened(fit.parameters["unit"]), **evidence.main.quantities["unit"]}
    described = (
        f'"{name}" {BUILT_IN[name] if built_in else _listed(own)}' for name, own in sets.items()
    )
    caution = fit.caution
    if fit.converged and not table["converged"].all():
        caution = ". ".join(filter(None, [caution, "NOT ALL FITS CONVERGED"]))
    return Sensitivity(
        "Other priors",
        table,
        passed,
        f"{sentence} The set {'; '.join(described)}.",
        draw=partial(_plot, rows, units, caution),
        quantities=quantities,
        decisions=decisions,
        priors=sets,
    )


def _listed(priors: Priors) -> str:
    return "has " + (", ".join(f"{x} on {name}" for name, x in priors.items()) or "the same priors")


def _plot(rows: pd.DataFrame, units: Mapping[str, str], caution: str) -> Any:
    from bayeshiv.plots.sensitivity import under_other_priors

    return under_other_priors(rows, units, caution)
