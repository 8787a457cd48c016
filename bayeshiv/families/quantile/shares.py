"""Does each fitted curve have its share of rows under it?"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayeshiv.design.stages import ABOVE, BELOW, Rows
from bayeshiv.families.evidence import Curves

# In binomial standard errors. A table has dozens of rows, so 2 would often fail by chance.
MOST_GAP = 3.5
_PERIODS = ("early", "middle", "late")


def placed_under(rows: Rows, curves: Iterable[tuple[slice, np.ndarray]]) -> list[np.ndarray]:
    """`placed` and `under` of `Curves`, from the (quantile, draw, row) of some rows at a time.

    Where a curve lies beyond the assay's limit no row can be placed against it, so all the rows
    there are left out, censored or not.
    """
    placed, under = [], []
    for piece, draws in curves:
        some = rows.where(piece)
        lower = np.where(some.side == BELOW, some.value, some.lower)
        upper = np.where(some.side == ABOVE, some.value, some.upper)
        inside = (draws > lower) & (draws < upper)
        placed.append(inside.mean(axis=1))
        under.append((inside & (some.value < draws)).mean(axis=1))
    return [np.hstack(placed), np.hstack(under)]


def shares_under(curves: Curves) -> pd.DataFrame:
    """By quantile and third of the follow-up, averaged over the draws of the subjects' curves."""
    time = curves.rows.time
    period = np.searchsorted(np.quantile(time, [1 / 3, 2 / 3]), time)
    parts = {"all": period >= 0} | {name: period == k for k, name in enumerate(_PERIODS)}
    table = {}
    for k, tau in enumerate(curves.quantiles):
        for name, chosen in parts.items():
            count, share = curves.share(k, chosen)
            if count >= 1 and (name == "all" or not chosen.all()):
                gap = (share - tau) / np.sqrt(tau * (1 - tau) / count)
                table[tau, name] = round(count), share, gap, curves.supported[k]
    index = pd.MultiIndex.from_tuples(list(table), names=["quantile", "visits"])
    return pd.DataFrame([*table.values()], index, ["rows", "share", "z", "supported"])


def verdict(table: pd.DataFrame) -> tuple[bool, str]:
    off = table[(table["z"].abs() > MOST_GAP) & table["supported"]]
    if not table["supported"].any():
        return False, "No quantile is supported, so no curve can be checked."
    if off.empty:
        return True, (
            "Each supported curve has its share of rows under it, overall and in each third of "
            "the follow-up."
        )
    found = (
        f"{x:.1%} of {when} rows under the {q:g} curve" for (q, when), x in off["share"].items()
    )
    return False, f"The fit misses: it has {'; '.join(found)}. Try s(time), or more terms."
