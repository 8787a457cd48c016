"""The evidence for checks of a risk model.

It is all of the first imputation, whose completed predictors go with its own draws.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, ndtri_exp

from bayeshiv.families.evidence import Events, Residuals
from bayeshiv.families.risk.pipeline import RiskDesign

_TITLE = "Failure"


def predictors(design: RiskDesign) -> dict[str, np.ndarray]:
    """Each of the model's columns apart from the intercept."""
    return dict(zip(design.coefficients[1:], design.matrices[0].T[1:], strict=True))


def _log_odds(design: RiskDesign, draws: pd.DataFrame, precision: type = float) -> np.ndarray:
    return draws[design.coefficients].to_numpy(precision) @ design.matrices[0].T.astype(precision)


def events(design: RiskDesign, draws: pd.DataFrame, by_risk: bool) -> Events:
    """Subjects are grouped by their fitted risk, or else by each predictor."""
    odds, names = _log_odds(design, draws, np.float32), design.table.index.tolist()
    along = {"Fitted risk": expit(odds.mean(axis=0, dtype=float))}
    along = along if by_risk else predictors(design) or along
    return Events(_TITLE, names, design.outcome > 0, odds, along)


def residuals(design: RiskDesign, draws: pd.DataFrame) -> Residuals:
    """A failure's score lies in the upper tail that holds its risk."""
    odds, failed = _log_odds(design, draws), design.outcome > 0
    cut = -ndtri_exp(log_expit(odds))
    along = {"Fitted risk": expit(odds), **predictors(design)}
    return Residuals(_TITLE, np.where(failed, cut, -np.inf), np.where(failed, np.inf, cut), along)
