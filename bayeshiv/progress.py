"""One progress bar for everything that keeps a user waiting."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

type Report = Callable[[str, float], None]


@dataclass(frozen=True)
class _Bar:
    """Moves a bar. The copy that a job takes to another process is silent."""

    bar: Any = None
    task: Any = None

    def __call__(self, text: str, share: float) -> None:
        if self.bar is not None:
            self.bar.update(self.task, description=text, completed=share)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Bar, ()


@contextmanager
def progress_bar(shown: bool) -> Iterator[Report]:
    """Yield a function that takes a label and the share of the work done."""
    if not shown:
        yield _Bar()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    # Rich needs ipywidgets to animate in a notebook, so there the bar is drawn as plain text.
    if notebook := console.is_jupyter:
        console = Console(stderr=True, force_jupyter=False)
    # A notebook's file keeps every frame.
    with Progress(*columns, console=console, refresh_per_second=1 if notebook else 10) as bar:
        yield _Bar(bar, bar.add_task("", total=1.0))
