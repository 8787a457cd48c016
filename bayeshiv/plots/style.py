"""What every plot shares: the figure, the colours, the axes' units and the marks for censoring."""

import io
import math
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any

import matplotlib as mpl
import matplotlib.figure
import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

# Okabe and Ito's palette, without the yellow that vanishes on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES: tuple[Any, ...] = ("-", "--", "-.", ":")
GREY = "#666666"
WIDTH = 9.0

_MARKS = {
    "measured": ("o", "measured"),
    "below": ("v", "below the limit"),
    "above": ("^", "above the limit"),
}
# Beyond this many points, a PDF or SVG of separate marks is large and slow to open.
MOST_VECTOR_POINTS = 2000
_STYLE: dict[Any, Any] = {
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    # Otherwise each title is placed by measuring every tick label, several times a drawing.
    "axes.titley": 1.0,
    "figure.labelsize": 9,
    "font.size": 9,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "xtick.color": GREY,
    "xtick.labelcolor": "black",
    "ytick.color": GREY,
    "ytick.labelcolor": "black",
}


def styled[**P, R](draw: Callable[P, R]) -> Callable[P, R]:
    """Run under this style, whatever the user's settings, and leave those as they were."""

    @wraps(draw)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        with mpl.style.context(["default", _STYLE]):
            return draw(*args, **kwargs)

    return wrapped


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that shows itself in a notebook without pyplot."""

    @styled
    def draw(self, renderer: Any) -> None:
        # Ticks are made as late as this, so the style must hold here too.
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return png(self, dpi=100)


def png(figure: matplotlib.figure.Figure, dpi: float) -> bytes:
    """Drawn once, where `savefig` would draw a figure with a layout engine twice."""
    image, own = io.BytesIO(), figure.dpi
    figure.set_dpi(dpi)
    FigureCanvasAgg(figure).print_png(image, metadata={"Software": None})
    figure.set_dpi(own)
    return image.getvalue()


def literal(text: Any) -> str:
    """Text that Matplotlib shows as it is, and never reads as mathematics."""
    return str(text).replace("$", r"\$")


def new_figure(height: float, note: str, width: float = WIDTH) -> Figure:
    """An empty figure. The `note` is part of the image, so that it travels with any copy."""
    figure = Figure(figsize=(width, height + 0.25 * bool(note)), layout="constrained")
    if note:
        figure.suptitle(literal(note), x=0.99, ha="right", color=COLOURS[1], weight="bold", size=9)
    return figure


def panels(
    count: int, columns: int, height: float, note: str, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, in rows of the given `height` in inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = new_figure(rows * height + 0.4, note, min(WIDTH, 3.5 + 3 * columns))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def clinical_ticks(axis: Any, clinical: Callable[[Any], Any]) -> None:
    """The curves stay on the model's scale, and the ticks read in the `clinical` unit."""

    def tick(position: float, _: Any) -> str:
        value, further = clinical(np.array([position, position + 1e-6]))
        # Under 0 cells, a count stops changing.
        return f"{float(f'{value:.3g}'):,.12g}" if further > value >= 0 else ""

    axis.set_major_locator(MaxNLocator(nbins="auto", steps=[1, 2, 5, 10], integer=True))
    axis.set_major_formatter(FuncFormatter(tick))


def value_axis(axis: Any, stage: Mapping[str, Any], prefix: str = "") -> str:
    """Show copies/mL or, given a stage's `counts`, cells/µL; and return the label for that."""
    if not stage["log10_copies"] and stage.get("counts"):
        clinical_ticks(axis, stage["counts"])
        return prefix + "CD4 (cells/µL)"
    if not stage["log10_copies"]:
        return prefix + literal(stage["value_label"])
    axis.set_major_locator(MaxNLocator(nbins="auto", steps=[1, 2, 10], integer=True))
    axis.set_major_formatter(FuncFormatter(_copies))
    return prefix + "Viral load (copies/mL)"


def _copies(log10: float, position: Any = None) -> str:
    if abs(log10) > 9:
        return f"1e{log10:.0f}"
    copies = float(f"{10.0**log10:.3g}")
    return f"{copies:,.0f}" if copies >= 100 else f"{copies:g}"


def points(axes: Axes, x: Any, y: Any, sides: Any, ink: str, crowd: int | None = None) -> None:
    """Dots for measured values and hollow triangles for censored ones, fainter in a `crowd`."""
    x, y, sides = np.asarray(x), np.asarray(y), np.asarray(sides)
    crowd = len(x) if crowd is None else crowd
    fade = float(np.clip(9 / math.sqrt(max(crowd, 1)), 0.08, 0.9))
    size = 2.0 if crowd > MOST_VECTOR_POINTS else 3.6
    for side, (marker, _) in _MARKS.items():
        if (chosen := sides == side).any():
            censored = side != "measured"
            axes.plot(
                x[chosen],
                y[chosen],
                linestyle="",
                marker=marker,
                color=ink,
                alpha=min(fade * (1.5 if censored else 1), 1),
                markersize=size * (1.4 if censored else 1),
                markerfacecolor="none" if censored else ink,
                markeredgewidth=0.8 * censored,
                rasterized=crowd > MOST_VECTOR_POINTS,
                gid=side,
            )


def side_keys(sides: Iterable[str]) -> list[Line2D]:
    """Legend entries for the kinds of point that occur."""
    present = set(sides)
    return [
        Line2D(
            [],
            [],
            linestyle="",
            marker=marker,
            color=GREY,
            label=label,
            markersize=4 if side == "measured" else 6,
            markerfacecolor=GREY if side == "measured" else "none",
        )
        for side, (marker, label) in _MARKS.items()
        if side in present
    ]


def legend(figure: Figure, keys: list[Any]) -> None:
    labels = [literal(key.get_label()) for key in keys]
    # Five short entries fit in a row, and fewer long ones.
    room = int(figure.get_figwidth() / (0.6 + 0.07 * np.quantile([*map(len, labels)], 0.8)))
    figure.legend(keys, labels, loc="outside lower center", ncols=max(min(len(keys), room), 1))


def shown_stages(stages: pd.DataFrame, table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """The stages that `table` has rows of, in the model's order."""
    present = set(table["stage"].unique())
    return {str(name): dict(row) for name, row in stages.iterrows() if name in present}
