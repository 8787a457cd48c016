"""What a triage rule achieved, with intervals that allow for each patient's several visits."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

_Z = float(ndtri(0.975))


def share(
    patient: np.ndarray, part: np.ndarray, whole: np.ndarray, heaviest: float = 1
) -> tuple[float, float, float]:
    """A ratio of weighted counts, and Wilson's 95% interval at its effective sample size.

    One more visit could have had the `heaviest` weight, whether or not any in the `whole` has.
    """
    parts, wholes = np.bincount(patient, part * whole), np.bincount(patient, whole)
    if not (patients := np.count_nonzero(wholes)):
        return np.nan, np.nan, np.nan
    p = parts.sum() / wholes.sum()
    variance = np.sum((parts - p * wholes) ** 2) / wholes.sum() ** 2
    # Where patients do not differ, their visits may as well be one.
    size = min(patients, wholes.sum() / heaviest)
    if variance > 1e-20:
        size = min(p * (1 - p) / variance * (patients - 1) / patients, np.count_nonzero(whole))
    centre, reach = p + _Z**2 / (2 * size), _Z * np.sqrt(p * (1 - p) / size + (_Z / size) ** 2 / 4)
    lower, upper = np.clip((centre + reach * np.array([-1, 1])) / (1 + _Z**2 / size), 0, 1)
    return float(p), float(lower), float(upper)


def by_decision(test: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Weights by which a `measured` visit stands for the others that had the same decision."""
    visits, counts = (np.bincount(test, x, 2) for x in (np.ones(len(test)), measured))
    return (visits / counts.clip(1))[test.astype(int)] * measured


def measures(
    patient: np.ndarray, low: np.ndarray, test: np.ndarray, weight: np.ndarray
) -> pd.DataFrame:
    """Each share with its interval, and the visits behind it. "Positive" means tested.

    A visit with no count has a `weight` of 0. If no spared visit has one, the miss rate is NaN.

    >>> low, test = np.array([1, 1, 0, 0], bool), np.array([1, 0, 1, 0], bool)
    >>> float(measures(np.arange(4), low, test, np.ones(4))["estimate"]["miss_rate"])
    0.5
    """
    known = all(weight[rows].any() or not rows.any() for rows in (test, ~test))
    ratios = {
        "miss_rate": (~test, low, weight * known),
        "saved": (~test, True, np.ones(len(test))),
        "sensitivity": (test, low, weight * known),
        "specificity": (~test, ~low, weight * known),
        "positive_predictive_value": (low, True, weight * test),
        "negative_predictive_value": (~low, True, weight * ~test),
    }
    rows = {}
    for name, (part, among, own) in ratios.items():
        counts = np.count_nonzero(part * among * own), np.count_nonzero(among * own)
        rows[name] = *share(patient, part, among * own, own.max(initial=1)), *counts
    columns = ["estimate", "lower", "upper", "count", "of"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("measure")
