"""Convergence as a `Check`, with trace plots."""

from typing import Any

from bayeshiv.names import label
from bayeshiv.results import Check, Fit

_MOST_TRACES = 6


def convergence(fit: Fit) -> Check:
    """R-hat, effective sample sizes and Monte Carlo errors, with the worst parameters' traces."""

    def draw() -> Any:
        from bayeshiv import plots

        # The parameters that mixed worst speak for the rest.
        worst = set(table["ess_bulk"].fillna(0).nsmallest(_MOST_TRACES).index)
        draws = {label(name): x for name, x in fit.population().items() if name in worst}
        return plots.traces(draws, fit.caution)

    table = fit.convergence.table.rename_axis(fit.parameters.index.names)
    return Check("Convergence", table, fit.converged, fit.convergence.sentence, draw=draw)
