"""Simulated cohorts with the shape of the paper's three from Hubei, which we do not have."""

import numpy as np
import pandas as pd

from bayeshiv.cohort import Cohort
from bayeshiv.families.description import check_choice, check_number
from bayeshiv.families.simulation import simulated_names

SIZES = {"training": 5189, "internal": 2228, "external": 2462}
_COMPLETE = ("age", "sex", "route", "discontinued")


def _expit(x: np.ndarray) -> np.ndarray:
    # SciPy's would slow the import of `datasets`.
    return 1 / (1 + np.exp(-x))


def _people(count: int, away: bool, rng: np.random.Generator) -> pd.DataFrame:
    """At the external site people are older, more often women, and start later."""
    health, habit, liver = rng.standard_normal((3, count))

    def skewed(median: float, spread: float, shared: np.ndarray | float = 0.0) -> np.ndarray:
        return median * np.exp(spread * rng.standard_normal(count) + shared)

    female = rng.random(count) < (0.25 if away else 0.1)
    routes = [0.3, 0.65, 0.05] if away else [0.65, 0.3, 0.05]
    columns = {
        "age": (15 + skewed(28 if away else 18, 0.5)).clip(16, 85).round(),
        "sex": np.where(female, "female", "male"),
        "route": rng.choice(["between men", "heterosexual", "other"], count, p=routes),
        "bmi": (rng.normal(21.6, 2.7, count) + 0.6 * health).clip(14).round(1),
        "art_delay_months": skewed(2.2 if away else 1.4, 1.3).clip(0, 200).round(1),
        "adherence": _expit(2.7 + 0.9 * habit + rng.normal(0, 0.8, count)).round(2),
        "discontinued": 1.0 * (rng.random(count) < _expit(-2.9 - 0.7 * habit)),
        "side_effects": 1.0 * (rng.random(count) < 0.1),
        "cd4": np.square((17 + 3 * health + rng.normal(0, 3.5, count)).clip(1)).round(),
        "wbc": skewed(5.5, 0.25, 0.12 * health).round(1),
        "plt": skewed(205, 0.25, 0.06 * health).round(),
        "hb": (rng.normal(146, 13, count) + 7 * health - 17 * female).round(),
        "tc": skewed(4.3, 0.18, 0.06 * health).round(2),
        "fbg": skewed(5.4, 0.15).round(1),
        "alt": skewed(25, 0.35, 0.45 * liver).clip(3).round(),
        "ast": skewed(25, 0.25, 0.3 * liver).round(),
        "scr": skewed(74, 0.17, -0.2 * female).round(),
        "tg": skewed(1.4, 0.5).round(2),
    }
    return pd.DataFrame(columns)


def simulated_failure(site: str = "training", subjects: int | None = None, seed: int = 1) -> Cohort:
    """A simulated cohort with a row per subject, in which most predictors lack 5 to 10% of values.

    `site` is "training", "internal" or "external", of 5,189, 2,228 or 2,462 subjects. The effects
    are invented. At the external site failure is commoner, and follows the predictors less closely.
    """
    check_choice("site", site, list(SIZES))
    count, away = SIZES[site] if subjects is None else subjects, site == "external"
    check_number("subjects", count, 1, whole=True)
    rng = np.random.default_rng([seed, list(SIZES).index(site)])
    x = _people(count, away, rng)
    safety = 0.12 * x["wbc"] + 0.015 * x["hb"] + 0.4 * x["tc"] - 0.15 * x["fbg"] - 0.006 * x["alt"]
    odds = 0.25 * np.log(x["art_delay_months"] + 0.5) - 3 * (x["adherence"] - 0.9)
    odds += 0.8 * x["discontinued"] + 1.1 * x["side_effects"] - 0.003 * (x["cd4"] - 300)
    odds -= safety - 3.6
    failed = rng.random(count) < _expit(0.75 * odds - 2.5 if away else odds - 3.55)
    for name, share in zip(
        x.columns.drop(list(_COMPLETE)), np.tile([0.05, 0.075, 0.1], 9), strict=False
    ):
        x[name] = x[name].mask(rng.random(count) < share)
    table = x.assign(failed=failed)
    table.insert(0, "subject", simulated_names(count))
    return Cohort(subjects=table, simulated=True)
