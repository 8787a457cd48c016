"""What users call, each as a function of the session's fit and files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import bayeshiv as bh
from bayeshiv.analysis import read_analysis
from benchmarks.features.cases import ANALYSIS, FITTED, NEW, Case

FIT = "fit"
_QUIET: dict[str, Any] = {"workers": 1, "progress": False}


@dataclass
class Session:
    """One case at one size. A run that resumes takes up the saved fit."""

    case: Case
    folder: Path

    def __post_init__(self) -> None:
        self.analysis = read_analysis(self.folder / FITTED / ANALYSIS)
        self.model: Any = self.analysis.model
        self.saved = self.folder / "fit.nc"

    @cached_property
    def cohort(self) -> bh.Cohort:
        return self.analysis.cohort()

    @cached_property
    def others(self) -> bh.Cohort:
        return read_analysis(self.folder / NEW / ANALYSIS).cohort()

    @cached_property
    def fitted(self) -> Any:
        return self.load()

    def load(self) -> Any:
        """With what a loaded fit works out on its first use, and a new one already has."""
        fit = bh.load(self.saved)
        fit.warn_unless_converged()
        return fit

    @cached_property
    def reference(self) -> bh.Estimate:
        return self.model.reference(self.cohort, seed=1, bootstrap=self.case.bootstrap, **_QUIET)

    @property
    def fit(self) -> Any:
        """A copy of the fit as it was made, so that no step profits from an earlier one."""
        copy = replace(self.fitted)
        vars(copy).update(vars(self.fitted))
        return copy


@dataclass(frozen=True)
class Step:
    """`needs` names the attributes of the session that are made before the clock starts."""

    call: Callable[[Session], Any]
    needs: tuple[str, ...] = ("fitted",)
    # Whether it estimated the model again, given what it returned.
    refits: Callable[[Any], bool] = lambda result: False


def _fit(session: Session) -> None:
    session.fitted = session.model.fit(session.cohort, seed=1, **_QUIET)


def _sensitivity(session: Session) -> Any:
    return bh.sensitivity(session.fit, session.case.priors, quick=True, **_QUIET)


def _loo(session: Session) -> Any:
    import arviz as az

    return az.loo(session.fit.idata)


def _drawn(figure: Any) -> bytes:
    """Matplotlib does most of its work only when a figure is shown."""
    from bayeshiv.plots.style import png

    return png(figure, 100)


def _plot(name: str) -> Step:
    def call(session: Session) -> bytes:
        arguments = [session.cohort.subjects["subject"][:6]] * (name == "plot_patients")
        return _drawn(getattr(session.fit, name)(*arguments))

    return Step(call, ("fitted", "cohort"))


def _check(check: Callable[[Session], Any], needs: tuple[str, ...] = ("fitted",)) -> Step:
    return Step(lambda session: _drawn(check(session).plot()), needs)


def steps(fit_type: type) -> dict[str, Step]:
    """The steps that this kind of fit offers, in an order that gives each what it needs."""
    both = "fitted", "others"
    found = {
        "read CSV": Step(lambda s: s.analysis.cohort(), ()),
        FIT: Step(_fit, ("cohort",), lambda _: True),
        "save": Step(lambda s: s.fit.save(s.saved)),
        "load": Step(Session.load, ()),
        "summary": Step(lambda s: s.fit.summary()),
        "reference": Step(lambda s: s.reference, ("cohort",), lambda _: True),
        "compare": _check(lambda s: bh.compare(s.fit, s.reference), ("fitted", "reference")),
        "sensitivity": Step(_sensitivity, refits=lambda x: (x.table["method"] == "refit").any()),
        "predict": Step(lambda s: s.fit.predict(seed=1)),
        "predict, new": Step(lambda s: s.fit.predict(s.others, seed=1), both),
        "derived": Step(lambda s: s.fit.derived(s.case.by)),
        "prior_predictive": _check(lambda s: bh.prior_predictive(s.fit)),
        "predictive_check": _check(lambda s: bh.predictive_check(s.fit, s.case.by)),
        "residual_check": _check(lambda s: bh.residual_check(s.fit)),
        "cross_validate": _check(lambda s: bh.cross_validate(s.fit, refits=0, **_QUIET)),
        "az.loo": Step(_loo),
    }
    found |= {name: _plot(name) for name in dir(fit_type) if name.startswith("plot")}
    if hasattr(fit_type, "survival"):
        found["survival"] = Step(lambda s: s.fit.survival(seed=1))
    if hasattr(fit_type, "validate"):
        found["validate"] = _check(lambda s: s.fit.validate(s.others), both)
        found["export"] = Step(lambda s: bh.export(s.fit, s.folder / "export.json"))
        found["calculator"] = Step(lambda s: bh.calculator(s.fit, s.folder / "calculator.html"))
    found["report"] = Step(lambda s: bh.report(s.fit, s.folder / "report.html"))
    return found
