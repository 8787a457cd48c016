"""Simulated cohorts with the shape of the paper's two, which we do not have."""

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.families.description import check_choice, check_number
from bayeshiv.families.simulation import simulated_names

SIZES = {1: 1956, 3: 619}
ERRORS = "normal", "skewed", "heteroscedastic"
_SITES = np.array([0.3, 0.2, 0.15, 0.12, 0.1, 0.08, 0.05])


def _schedule(count: int, years: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A baseline, and one to six visits in each half-year: about four a year."""
    visits = 1 + rng.binomial(5, 0.22, (count, 2 * years)).ravel()
    patient, half = np.divmod(np.repeat(np.arange(len(visits)), visits), 2 * years)
    months = (6 * half + rng.uniform(0.3, 6, len(half))).round(2)
    rows = np.column_stack(
        [np.append(np.arange(count), patient), np.append(np.zeros(count), months)]
    )
    patient, months = np.unique(rows, axis=0).T
    return patient.astype(int), months


def simulated_triage(
    years: int = 1, subjects: int | None = None, errors: str = "normal", seed: int = 1
) -> Cohort:
    """Simulated CD4 and blood counts from the start of ART, at seven sites, with time in months.

    By default 1,956 people are followed for 1 year, or 619 for 3. `wbc` is in 10⁹/L and
    `lymphocytes` in percent. The errors of √CD4 are "normal", "skewed" or "heteroscedastic". The
    sizes and the baseline follow the paper; everything else is invented, and is not drawn from
    `CD4Triage`'s own model.
    """
    check_choice("years", years, list(SIZES))
    check_choice("errors", errors, ERRORS)
    count = SIZES[years] if subjects is None else subjects
    check_number("subjects", count, 1, whole=True)
    rng = np.random.default_rng([seed, years])
    site = rng.choice(len(_SITES), count, p=_SITES)
    first = (rng.gamma(7, 1.85, count) + 1.5 * (years == 3) - 0.35 * (site - 2)).clip(0.5)
    rise, pace, bulk, mix = rng.standard_normal((4, count))
    who, months = _schedule(count, years, rng)
    early, later = np.minimum(months, 1), 12 * np.log1p(np.maximum(months - 1, 0) / 12)
    gain = early * (3.2 - 0.2 * (first - 13) + 2.1 * rise)[who] + later * (0.27 + 0.16 * pace)[who]
    level = (first[who] + gain).clip(0.5)
    # The day's white cells and their share of lymphocytes move the count with them.
    cells, lymph, error = rng.standard_normal((3, len(who)))
    if errors == "skewed":
        error = (2 - rng.gamma(2, 1, len(who))) / np.sqrt(2)
    elif errors == "heteroscedastic":
        error *= 0.3 + level / 22
    root = level * (1 + 0.05 * cells + 0.045 * lymph) + 1.1 * error
    wbc = 4.7 * np.exp(0.012 * (level - 13) + 0.2 * bulk[who] + 0.17 * cells)
    odds = -0.8 + 0.035 * (level - 13) + (0.3 * mix - 0.1 * bulk)[who] + 0.22 * lymph
    columns = {
        "subject": np.array(simulated_names(count))[who],
        "site": np.array(list("ABCDEFG"))[site[who]],
        "time": months,
        "cd4": np.square(root.clip(0)).round(),
        "wbc": wbc.round(1),
        "lymphocytes": (100 / (1 + np.exp(-odds))).round(1),
    }
    return Cohort(pd.DataFrame(columns), time_unit="month", cd4="cd4", simulated=True)
