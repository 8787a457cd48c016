"""How far a fit's conclusions lie from another's, and whether chance could explain it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeshiv.errors import DataError
from bayeshiv.families.reweighted import effective_size
from bayeshiv.names import flattened

# A 95% interval that is off by half a standard error still covers 92% of the time.
MOST_SHIFT = 0.5
# One that is too narrow by this factor covers 86%.
MOST_WIDENING = 4 / 3
MOST_DECISIONS = 0.01
_INTERVAL = ["estimate", "lower", "upper"]
_Z = 1.96
# Monte Carlo errors of a median and of a 2.5% quantile, as multiples of the mean's.
_MEDIAN_ERROR, _END_ERROR = 1.25, 2.67
# Clinical quantities rest on at most this many draws, and chances move in steps of about this size.
_QUANTITY_DRAWS, _CHANCE_STEP = 1000, 0.001


@dataclass(frozen=True)
class Conclusions:
    """What one fit says. Its tables have the interval, `se`, `ess` and `kind` of each row."""

    parameters: pd.DataFrame
    quantities: pd.DataFrame
    decisions: pd.Series | None

    @classmethod
    def of(cls, fit: Any, groupings: Sequence[str | None]) -> Self:
        ess = flattened(effective_size(fit))
        parameters = flattened(fit.reported())[[*_INTERVAL, "se"]]
        parameters = parameters.assign(ess=ess, kind=flattened(fit.parameters["kind"]))
        quantities = pd.concat([_quantities(fit, by) for by in groupings])
        quantities["ess"] = min(ess.min(), _QUANTITY_DRAWS)
        return cls(parameters, quantities, fit.decisions() if hasattr(fit, "decisions") else None)


def _quantities(fit: Any, by: str | None) -> pd.DataFrame:
    try:
        table = fit.derived(by)
    except DataError:
        # A model of a marker alone has no clinical quantities.
        if by is not None:
            raise
        return pd.DataFrame(columns=_INTERVAL, dtype=float).assign(unit="", kind="")
    table = table[[*_INTERVAL, "unit"]].assign(kind="quantity")
    if by is None:
        return table
    groups = table.index.get_level_values(0)
    table.loc[groups.isin([f"{group} - {groups[0]}" for group in groups]), "kind"] = "difference"
    return table.set_axis([f"{name} ({by}: {group})" for group, name in table.index])


def _sign(table: pd.DataFrame) -> pd.Series:
    return (table["lower"] > 0).astype(int) - (table["upper"] < 0).astype(int)


def _reach(main: pd.DataFrame, change: pd.Series) -> pd.Series:
    """A quantity's SD, from the side of its interval that it moves to. It may be very skewed."""
    side = (main["upper"] - main["estimate"]).where(change > 0, main["estimate"] - main["lower"])
    return side / _Z


def movement(main: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """The other's interval, its `shift` in the main SDs, its relative `width`, and what `changes`.

    `changes` is "sign" if whether zero is excluded changes, for a coefficient or a difference;
    else "estimate" or "width" if that moves too far; each beyond two Monte Carlo errors. It is
    "borderline" if whether zero is excluded changes within them.
    """
    error = np.sqrt(1 / main["ess"] + 1 / other["ess"])
    change, is_parameter = other["estimate"] - main["estimate"], "se" in main
    sd = main["se"] if is_parameter else _reach(main, change)
    sd = sd.where((sd > 0) & np.isfinite(sd))
    spans = [x["upper"] - x["lower"] for x in (main, other)]
    shift = (change / sd).mask(change == 0, 0.0)
    width = spans[1] / spans[0].where(spans[0] > 0)
    # An interval's width errs by about as large a share as its mean does of an SD.
    widened = np.maximum(width, 1 / width) > MOST_WIDENING * np.exp(2 * error)
    moved = shift.abs() > MOST_SHIFT + 2 * error * (1 if is_parameter else _MEDIAN_ERROR)

    turned = (_sign(main) != _sign(other)) & main["kind"].isin(["coefficient", "difference"])
    lower_turned = (main["lower"] > 0) != (other["lower"] > 0)
    ends = other[["lower", "upper"]] - main[["lower", "upper"]]
    crossing = ends["lower"].where(lower_turned, ends["upper"]).abs()
    toward_zero = sd if is_parameter else _reach(main, -main["estimate"])
    clear = crossing > 2 * _END_ERROR * error * toward_zero
    if not is_parameter:
        # The far end of a half-life's interval can be infinite, so widths are shown but not judged.
        widened[:] = False
        chance = main["unit"].astype(str).str.contains("chance|share")
        moved &= ~chance | (change.abs() > _CHANCE_STEP)
        clear &= ~chance | (crossing > _CHANCE_STEP)
    found = {"sign": turned & clear, "estimate": moved, "width": widened, "borderline": turned}
    changes = np.select([x.to_numpy(bool) for x in found.values()], list(found), "")
    return other[_INTERVAL].assign(shift=shift, width=width, changes=changes)


def flips(main: pd.Series, other: Any) -> dict[str, int]:
    """Counts alone, since the decisions are patients' own."""
    before, after = main.to_numpy(bool), other.reindex(main.index).to_numpy(bool)
    counts = {"yes": after, "to_yes": after & ~before, "to_no": before & ~after}
    return {"decisions": len(after)} | {name: int(x.sum()) for name, x in counts.items()}
