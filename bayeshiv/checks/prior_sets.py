"""The built-in alternatives to a fit's priors, and the checks on a user's own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bayeshiv.errors import DataError
from bayeshiv.graph.priors import Prior
from bayeshiv.graph.shrinkage import SCALE
from bayeshiv.names import nearest

MAIN, SCEPTICAL = "main", "sceptical"
BUILT_IN = {
    "tighter": "halves every prior's scale",
    "wider": "doubles every prior's scale",
    "heavy-tailed": "puts Student's t with 3 degrees of freedom for normal and half-normal priors",
    SCEPTICAL: "centres links and other coefficients on 0, with a fifth of the default scale",
}
_DOUBT, _HEAVY = 0.2, 3

type Priors = dict[str, Prior]


def scaled(prior: Prior, factor: float) -> Prior:
    """`factor` times as wide, in the same family, so that a refit compiles nothing.

    Normal, log-normal, gamma, beta and LKJ priors are thus raised to the power 1 / factor², on the
    log or logit scale where they are bounded. For Student's t that power may not be a density.

    >>> scaled(Prior("LogNormal", mu=-1.2, sigma=1), 2)
    Prior('LogNormal', mu=-1.2, sigma=2)
    """
    given, power = prior.arguments, factor**-2
    match prior.distribution:
        case "LKJ":
            changes = {"eta": 1 + (given["eta"] - 1) * power} if given["eta"] > 1 else {}
        case "Uniform":
            # Narrower bounds would rule out what the user allowed, which is no matter of degree.
            lower, upper = prior.support
            more = max(factor - 1, 0) * (upper - lower) / 2
            changes = {"lower": max(lower - more, 0) if prior.positive else lower - more}
            changes["upper"] = upper + more
        case "Gamma" | "InverseGamma" | "Beta" if "alpha" in given:
            changes = {name: value * power for name, value in given.items()}
        case "Weibull":
            changes = {"alpha": given["alpha"] / factor}
        case "Exponential" if "lam" in given:
            changes = {"lam": given["lam"] / factor}
        case _:
            scales = given.keys() & {"sigma", "beta", "b", "s", "scale"}
            changes = {name: given[name] * factor for name in scales}
    return Prior(prior.distribution, **given | changes)


def heavy_tailed(prior: Prior) -> Prior:
    family = prior.distribution.replace("Normal", "StudentT")
    if family not in ("StudentT", "HalfStudentT"):
        return prior
    return Prior(family, **prior.arguments | {"nu": min(prior.arguments.get("nu", _HEAVY), _HEAVY)})


def _sceptical(fit: Any, priors: Priors) -> Priors:
    kinds = fit.parameters["kind"]
    coefficients = set(kinds.index[kinds == "coefficient"].get_level_values(-1))
    defaults = replace(fit.model, priors={}).priors_for(fit.design)
    found = {SCALE: scaled(priors[SCALE], _DOUBT)} if SCALE in priors else {}
    for name in filter(coefficients.__contains__, priors):
        (centre, own), sd = priors[name].bulk, _DOUBT * defaults.get(name, priors[name]).bulk[1]
        # A prior that is more sceptical already is kept.
        if centre or own > sd:
            found[name] = Prior("Normal", mu=0, sigma=sd)
    return found


def _built_in(fit: Any, priors: Priors) -> dict[str, Priors]:
    """Each with only the priors that it changes."""
    sets = {
        "tighter": {name: scaled(prior, 0.5) for name, prior in priors.items()},
        "wider": {name: scaled(prior, 2) for name, prior in priors.items()},
        "heavy-tailed": {name: heavy_tailed(prior) for name, prior in priors.items()},
        SCEPTICAL: _sceptical(fit, priors),
    }
    return {key: {n: x for n, x in own.items() if x != priors[n]} for key, own in sets.items()}


def chosen_sets(fit: Any, before: Priors, given: Any) -> dict[str, Priors]:
    """By name, what each set changes of the priors `before`. A slip costs no sampling."""
    if given is None:
        return {name: priors for name, priors in _built_in(fit, before).items() if priors}
    if isinstance(given, list | tuple) and given:
        sets = chosen_sets(fit, before, None)
        for name in given:
            if name not in list(sets):
                raise DataError(
                    f"This fit has no built-in set {name!r}.{nearest(name, sets)} "
                    f"It has {', '.join(sets)}."
                )
        return {name: sets[name] for name in given}
    valid = isinstance(given, Mapping) and len(given) > 0
    if not (valid and all(isinstance(x, Mapping) and x for x in given.values())):
        raise DataError(
            'priors holds named sets, such as {"doubtful": {"age": bh.Prior("Normal", mu=0, '
            'sigma=0.1)}}, or lists built-in ones, such as ["tighter", "wider"].'
        )
    sets = {}
    for name, changes in given.items():
        if not isinstance(name, str) or name == MAIN:
            raise DataError(f"Name a set of priors with any text but {MAIN!r}, not {name!r}.")
        try:
            after = fit.model.with_priors(changes).priors_for(fit.design)
        except DataError as error:
            raise DataError(f'In the set "{name}": {error}') from None
        sets[name] = {key: prior for key, prior in after.items() if prior != before.get(key)}
    return sets
