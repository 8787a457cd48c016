"""What a triage rule achieved, with intervals that allow for each patient's several visits."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

_Z = float(ndtri(0.975))


def share(patient: np.ndarray, part: np.ndarray, whole: np.ndarray) -> tuple[float, float, float]:
    """A ratio of weighted counts, and Wilson's 95% interval at its effective sample size."""
    parts, wholes = np.bincount(patient, part * whole), np.bincount(patient, whole)
    if not (patients := np.count_nonzero(wholes)):
        return np.nan, np.nan, np.nan
    p = parts.sum() / wholes.sum()
    variance = np.sum((parts - p * wholes) ** 2) / wholes.sum() ** 2
    # Where patients do not differ, their visits may as well be one.
    size = float(patients)
    if variance > 1e-20:
        size = min(p * (1 - p) / variance * (patients - 1) / patients, np.count_nonzero(whole))
    centre, reach = p + _Z**2 / (2 * size), _Z * np.sqrt(p * (1 - p) / size + (_Z / size) ** 2 / 4)
    lower, upper = np.clip((centre + reach * np.array([-1, 1])) / (1 + _Z**2 / size), 0, 1)
    return float(p), float(lower), float(upper)


def measures(
    patient: np.ndarray, low: np.ndarray, test: np.ndarray, measured: np.ndarray
) -> pd.DataFrame:
    """Each share with its interval, and the visits behind it. "Positive" means tested.

    A `measured` visit stands for the unmeasured ones that had the same decision. If no spared
    visit was measured, what depends on those is NaN.

    >>> low, test = np.array([1, 1, 0, 0], bool), np.array([1, 0, 1, 0], bool)
    >>> float(measures(np.arange(4), low, test, np.ones(4, bool))["estimate"]["miss_rate"])
    0.5
    """
    weight, known = np.zeros(len(test)), True
    for rows in (test, ~test):
        known &= bool(measured[rows].any() or not rows.any())
        weight[rows & measured] = rows.sum() / max((rows & measured).sum(), 1)
    ratios = {
        "miss_rate": (~test, weight * low * known),
        "saved": (~test, np.ones(len(test))),
        "sensitivity": (test, weight * low * known),
        "specificity": (~test, weight * ~low * known),
        "positive_predictive_value": (low, weight * test),
        "negative_predictive_value": (~low, weight * ~test),
    }
    rows = {
        name: (
            *share(patient, part, whole),
            np.count_nonzero(part * whole),
            np.count_nonzero(whole),
        )
        for name, (part, whole) in ratios.items()
    }
    columns = ["estimate", "lower", "upper", "count", "of"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("measure")
