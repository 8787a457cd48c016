"""Which parameters a fit has learned little about."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeshiv.names import label

# A posterior this wide, as a share of its prior's width, has half of its precision from the prior.
_WIDTH = np.sqrt(0.5)
# The SD of a half-normal, as a share of its scale.
_FOLDED = np.sqrt(1 - 2 / np.pi)
_MOST_NAMED = 8


def _share_of_width(draws: np.ndarray, prior: Any) -> float:
    if prior.distribution == "LogNormal":
        return float(np.log(draws).std() / prior.arguments["sigma"])
    folded = _FOLDED if prior.distribution == "HalfNormal" else 1
    return float(draws.std() / (folded * prior.bulk[1]))


def prior_led(population: Mapping[Any, np.ndarray], priors: Mapping[str, Any]) -> list[str]:
    """A note on those whose posterior is nearly as wide as their prior, if there are any.

    Such a parameter converges as well as any, and its interval looks like a finding.
    """
    found = []
    for key, draws in population.items():
        prior = priors.get(key[-1] if isinstance(key, tuple) else key)
        if prior and np.isfinite(draws).all() and _share_of_width(draws, prior) > _WIDTH:
            found.append(label(key))
    more = f" and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
    note = (
        f"The data add little to the priors of {', '.join(found[:_MOST_NAMED])}{more}: each "
        "posterior is nearly as wide as its prior, so do not report it as a finding."
    )
    return [note] * bool(found)
