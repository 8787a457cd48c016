"""Bayesian models of HIV cohorts.

Names load on first use, so that importing the package and asking for help stay instant.
"""

from importlib import import_module
from typing import Any

from bayeshiv.catalogue import FAMILIES

__version__ = "0.2.0"

_HOMES = {
    **{name: f"families.{module}" for module, name in FAMILIES.values()},
    "Cohort": "cohort",
    "ConvergenceWarning": "errors",
    "DataError": "errors",
    "Check": "results",
    "Estimate": "results",
    "Export": "results.export",
    "Fit": "results",
    "Method": "checks.study",
    "Prior": "graph.priors",
    "calculator": "reporting.calculators",
    "compare": "checks.comparison",
    "cross_validate": "checks.cross_validation",
    "export": "storage",
    "load": "storage",
    "predictive_check": "checks.predictive",
    "prior_predictive": "checks.prior",
    "published_failure_score": "families.risk.published",
    "rank": "checks.ranking",
    "report": "reporting.page",
    "residual_check": "checks.residuals",
    "schedule": "families.simulation",
    "sensitivity": "checks.robustness",
    "simulation_study": "checks.study",
    "virologic_failure": "families.risk.outcome",
}
_MODULES = ("datasets", "risk")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"bayeshiv.{name}")
    if name in _HOMES:
        return getattr(import_module(f"bayeshiv.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'bayeshiv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
