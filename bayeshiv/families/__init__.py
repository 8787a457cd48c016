"""The model classes, assembled from designs, graph blocks, samplers and the reference engine."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from importlib import import_module
from inspect import isabstract
from typing import Any

from bayeshiv.catalogue import FAMILIES
from bayeshiv.errors import DataError
from bayeshiv.names import nearest
from bayeshiv.results import Model

# Every model class that has been defined, so that one from outside the package can be loaded too.
DEFINED: dict[str, Any] = {}


def model_from_dict(description: Mapping[str, Any]) -> Model:
    """The model that `to_dict` or an analysis file's [model] table describes."""
    options = dict(description)
    outside = {name: (None, name) for name, kind in DEFINED.items() if not isabstract(kind)}
    known = outside | FAMILIES | {home[1]: home for home in FAMILIES.values()}
    name = options.pop("type", None)
    if not isinstance(name, str) or name not in known:
        raise DataError(f"The model's type must be one of {', '.join(FAMILIES)}, not {name!r}.")
    module, kind = known[name]
    family = getattr(import_module(f"{__name__}.{module}"), kind) if module else DEFINED[kind]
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
