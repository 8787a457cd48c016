"""Times one model's steps in this process, at each size in turn."""

import gc
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bayeshiv.checks.journal import Journal
from benchmarks.features.cases import CASES, SIZES
from benchmarks.features.steps import FIT, Session, Step, steps

# The small cohort comes twice: the first calls pay for imports and for compiling.
FIRST = "first"
PASSES = {FIRST: SIZES[0]} | {size: size for size in SIZES}
JOURNAL = "journal.jsonl"
# CPU seconds after which a step is stopped.
MOST_FOR_A_FIT, MOST = 300, 200


class Stopped(BaseException):
    """No `Exception`, so that the step cannot catch it."""


def _stop(*_: Any) -> None:
    raise Stopped


@contextmanager
def _at_most(cpu_seconds: float) -> Iterator[None]:
    signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _timed(name: str, step: Step, session: Session) -> dict[str, Any]:
    record: dict[str, Any] = {"problem": "", "refits": False}
    began = None
    try:
        with _at_most(MOST):
            for needed in step.needs:
                getattr(session, needed)
        gc.collect()
        began = time.process_time(), time.perf_counter()
        with _at_most(MOST_FOR_A_FIT if name == FIT else MOST):
            record["refits"] = bool(step.refits(step.call(session)))
    except Stopped:
        record["problem"] = "stopped"
    except Exception as error:
        print(f"{name}: {error!r}", flush=True)
        record["problem"] = "failed"
    if began:
        record["cpu_seconds"] = time.process_time() - began[0]
        record["wall_seconds"] = time.perf_counter() - began[1]
    if name == FIT and not record["problem"]:
        record["converged"] = bool(session.fitted.converged)
    return record


def measure(model: str, folder: Path, passes: list[str]) -> None:
    """Add to the journal in `folder` what it lacks of these passes."""
    journal, warm = Journal(folder / JOURNAL), False
    for name in passes:
        session = Session(CASES[model], folder / PASSES[name])
        offered = steps(session.model.fit_type)
        due = [step for step in offered if f"{name}/{step}" not in journal.results]
        due = [step for step in due if name != SIZES[-1] or step not in session.case.too_long]
        if due and not warm and name != FIRST:
            # A run that resumes must not charge its imports to a warm step.
            small = Session(CASES[model], folder / SIZES[0])
            for key, step in offered.items():
                _timed(key, step, small)
        warm |= bool(due)
        for key in due:
            journal.add(f"{name}/{key}", _timed(key, offered[key], session))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    measure(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
