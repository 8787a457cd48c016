"""The one type that every check returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import pandas as pd


def shown(table: pd.DataFrame, html: bool = False) -> str:
    """A table for reading, with three significant digits and its text escaped."""

    def number(value: float) -> str:
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")

    return (table.to_html if html else table.to_string)(float_format=number)


def paragraphs(*sentences: str) -> str:
    return "".join(f"<p>{escape(sentence)}</p>" for sentence in sentences)


def by_quantity(table: pd.DataFrame) -> pd.DataFrame:
    """A table by group and quantity, with each quantity's groups together, as they read best."""
    if table.index.nlevels == 1:
        return table
    quantities = table.index.get_level_values(-1)
    return table.iloc[quantities.unique().get_indexer(quantities).argsort(stable=True)].swaplevel()


def caution(*results: Any) -> str:
    """What a figure of these fits or estimates must say on its face."""
    simulated = any(result.cohort.simulated for result in results)
    converged = all(result.converged for result in results)
    return ". ".join(["Simulated data"] * simulated + ["NOT CONVERGED"] * (not converged))


@dataclass(frozen=True, eq=False)
class Exhibit:
    """A table or a figure for a report, with the words that explain it.

    Its `findings` are sentences for the report's conclusion.
    """

    heading: str
    text: str
    table: pd.DataFrame | None = None
    figure: Any = None
    findings: Sequence[str] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """A question about a fit: the `table` of evidence, whether it `passed`, and a `sentence`."""

    title: str
    table: pd.DataFrame
    passed: bool
    sentence: str
    draw: Callable[[], Any] = field(kw_only=True)

    def plot(self) -> Any:
        """The evidence as a Matplotlib figure."""
        return self.draw()

    def __repr__(self) -> str:
        return f"{self.title}. {self.sentence}\n{shown(self.table)}"

    def _repr_html_(self) -> str:
        return paragraphs(f"{self.title}. {self.sentence}") + shown(self.table, html=True)
