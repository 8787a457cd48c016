"""The groups by which a check is split."""

from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.checks.envelope import amount, bins
from bayeshiv.checks.statistics import everyone
from bayeshiv.design.stages import MOST_GROUPS
from bayeshiv.errors import DataError
from bayeshiv.names import level_name

# Outcomes, by which the data would differ from any new subjects', and what is not to be shared.
_REFUSED = {"subject", "start", "event", "event_time", "last_seen", "below", "above"}
_REFUSED |= {"viral_load", "log10_viral_load", "cd4", "sqrt_cd4"}


def _column(by: str, evidence: Any, cohort: Any, fitted: bool) -> pd.Series:
    """A value for each of the evidence's rows, or each of its subjects if it has no visits."""
    rows = getattr(evidence, "rows", None)
    if rows is not None and fitted:
        return cohort.visit_column(by).iloc[rows.position]
    known = cohort.covariate(by).set_axis(cohort.subjects["subject"])
    if not pd.Index(evidence.subjects).isin(known.index).all():
        raise DataError(
            "The cohort lacks some of the fit's subjects. Give the one that was fitted."
        )
    own = known.loc[list(evidence.subjects)]
    return own if rows is None else own.iloc[rows.subject]


def groups(by: str | None, evidence: Any, cohort: Any, fitted: bool) -> dict[str, np.ndarray]:
    """The rows of each level of a column, or of each third of one with many numbers.

    Only the `fitted` cohort's visits line up with the evidence, so only its columns may vary.
    """
    if by is None:
        return {"all": everyone(evidence)}
    column = _column(by, evidence, cohort, fitted).reset_index(drop=True)
    known, numeric = column.dropna(), pd.api.types.is_numeric_dtype(column)
    too_many = known.nunique() > min(MOST_GROUPS, len(evidence.subjects) / 2)
    if cohort.keyword_of(by) in _REFUSED or column.dtype.kind == "M" or (too_many and not numeric):
        raise DataError(
            f"A check cannot be split by {by!r}. Give a covariate: a number, or up to "
            f"{MOST_GROUPS} groups of subjects, and no outcome, identifier or date."
        )
    found: dict[str, np.ndarray] = {}
    for _, own in known.groupby(bins(known.to_numpy(float), 1, 3) if too_many else known):
        span = f"{amount(own.min())} to {amount(own.max())}" if too_many else own.tolist()[0]
        # Thirds of a very narrow range could round to one name.
        name = f"{by} {level_name(span)}"
        found[name] = np.append(found.get(name, []), own.index).astype(int)
    missing = np.flatnonzero(column.isna())
    return found | ({f"{by} missing": missing} if len(missing) else {})
