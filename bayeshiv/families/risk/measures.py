"""The usual predictors of failure: their units, and the values that are possible in each."""

from collections.abc import Mapping
from dataclasses import dataclass

from bayeshiv.results.form import Field, Unit
from bayeshiv.units import DAYS


@dataclass(frozen=True)
class Measure:
    """`units` has the size of each unit in the first, in which the two ranges are.

    A value outside `possible` is refused, and so is an undeclared column with an un`usual` median.
    """

    label: str
    units: Mapping[str, float]
    possible: tuple[float, float]
    usual: tuple[float, float]

    def field(self, name: str, only: str | None = None) -> Field:
        """A calculator's field with a choice of unit, or in `only` one."""
        base = self.units[only] if only else 1
        units = [Unit(x, size / base, _WHOLE_UNDER.get(x, 0)) for x, size in self.units.items()]
        offered = [unit for unit in units if only in (None, unit.name)]
        (least, most), usual = ((a / base, b / base) for a, b in (self.possible, self.usual))
        return Field(name, self.label, least, most, offered, usual=usual, other_units=units)


# A smaller fraction is a share that was typed as a percentage, or thousands of cells as cells.
_WHOLE_UNDER = {"%": 1, "cells/µL": 2}
_CELLS = {"10^9/L": 1, "10^3/µL": 1, "cells/µL": 1e-3}
MEASURES = {
    "art_delay_months": Measure(
        "Delay from diagnosis to ART",
        {f"{unit}s": DAYS[unit] / DAYS["month"] for unit in ("month", "day", "week", "year")},
        (0, 480), (0, 60),
    ),
    "adherence": Measure("Adherence", {"share": 1, "%": 0.01}, (0, 1), (0.2, 1)),
    "cd4": Measure("CD4 count", {"cells/µL": 1, "10^9/L": 1000}, (0, 5000), (50, 1500)),
    "wbc": Measure("White cells", _CELLS, (0.1, 100), (2, 15)),
    "plt": Measure("Platelets", _CELLS, (3, 2000), (60, 500)),
    "hb": Measure("Haemoglobin", {"g/L": 1, "g/dL": 10, "mmol/L": 16.11}, (25, 250), (80, 180)),
    "tc": Measure("Total cholesterol", {"mmol/L": 1, "mg/dL": 1 / 38.67}, (0.5, 25), (2.5, 8)),
    "fbg": Measure("Fasting glucose", {"mmol/L": 1, "mg/dL": 1 / 18.016}, (1, 40), (3.5, 10)),
    "alt": Measure("ALT", {"U/L": 1, "µkat/L": 60}, (2, 10000), (8, 150)),
}  # fmt: skip


def unit_of(name: str, median: float, least: float, most: float) -> str | None:
    """The unit of a column with one of these names, if its values allow only one."""
    if (measure := MEASURES.get(name.casefold())) is None:
        return None
    low, high = measure.possible
    likely = [
        unit
        for unit, size in measure.units.items()
        if measure.usual[0] <= median * size <= measure.usual[1]
        and low <= least * size <= most * size <= high
    ]
    return likely[0] if len({measure.units[unit] for unit in likely}) == 1 else None
