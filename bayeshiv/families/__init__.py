"""The model classes, assembled from designs, graph blocks, samplers and the reference engine."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from importlib import import_module
from typing import Any

from bayeshiv.errors import DataError
from bayeshiv.names import nearest
from bayeshiv.results import Model

# By their names in analysis files. Each loads on first use, so one model never waits for another.
FAMILIES = {
    "viral-decay": ("decay", "ViralDecay"),
    "viral-rebound": ("rebound", "ViralRebound"),
    "failure-risk": ("risk.model", "FailureRisk"),
    "joint-survival": ("joint.model", "JointSurvival"),
    "additive-quantile": ("quantile.model", "AdditiveQuantile"),
    "cd4-triage": ("triage.model", "CD4Triage"),
}


def model_from_dict(description: Mapping[str, Any]) -> Model:
    """The model that `to_dict` or an analysis file's [model] table describes."""
    options = dict(description)
    known = FAMILIES | {home[1]: home for home in FAMILIES.values()}
    name = options.pop("type", None)
    if not isinstance(name, str) or name not in known:
        raise DataError(f"The model's type must be one of {', '.join(FAMILIES)}, not {name!r}.")
    family = getattr(import_module(f"{__name__}.{known[name][0]}"), known[name][1])
    allowed = [field.name for field in fields(family)]
    for option in options.keys() - set(allowed):
        raise DataError(
            f"{name} has no option {option!r}.{nearest(option, allowed)} "
            f"Its options are {', '.join(allowed)}."
        )
    for field in fields(family):
        if field.default is field.default_factory is MISSING and field.name not in options:
            raise DataError(f"{name} needs the option {field.name}.")
    return family(**options)
