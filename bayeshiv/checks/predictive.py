"""The visual predictive check: do cohorts simulated from a fit look like the real one?"""

from typing import Any

from bayeshiv.checks import envelope, grouping, statistics
from bayeshiv.cohort import Cohort
from bayeshiv.errors import DataError
from bayeshiv.families.description import generator
from bayeshiv.results import Check, Fit


def require_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise DataError(f"This check takes the result of model.fit(), not a {type(fit).__name__}.")


def _check_column(fit: Fit, by: Any, cohort: Any) -> None:
    if not isinstance(by, str | None) or not isinstance(cohort, Cohort | None):
        raise DataError("by is the name of one column, and cohort is a bayeshiv.Cohort.")
    try:
        if by and cohort is None:
            fit.cohort.visit_column(by)
    except DataError as error:
        raise DataError(
            f"{error} A fit keeps only the columns that its model used; to split by another, pass "
            "the cohort that has it as cohort=."
        ) from None


def predictive_check(
    fit: Fit, by: str | None = None, *, cohort: Cohort | None = None, seed: int | None = None
) -> Check:
    """Set the data against 500 cohorts of new subjects, simulated from the posterior.

    Markers are compared by their percentiles and the share under the limit over time, deaths by
    the share alive, yes-or-no outcomes by group of fitted risk, and quantile curves by the share
    of rows under them. A true model fails at most 2.5% of the time, however many bins there are.

    Parameters
    ----------
    fit : Fit
    by : str, optional
        A column to split by. One with many numbers is split in thirds.
    cohort : Cohort, optional
        Where to find `by`, if the model did not use it.
    seed : int, optional
        By default the fit's.
    """
    require_fit(fit)
    _check_column(fit, by, cohort)
    rng, source = generator(fit, seed), (fit.cohort if cohort is None else cohort)
    series = [
        each
        for evidence in fit.replicas(statistics.DRAWS, rng)
        for group, chosen in grouping.groups(by, evidence, source, cohort is None).items()
        for each in statistics.series(evidence, group, chosen, rng)
    ]
    good = "Cohorts simulated from the fit look like the data"
    bad = "Cohorts simulated from the fit differ from the data"
    return envelope.check_of_fit(
        "Predictive check" + f" by {by}" * bool(by), fit, series, good, bad
    )
