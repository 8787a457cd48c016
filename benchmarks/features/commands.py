"""Times the command line on a model's small cohort, each command in a new process."""

import shutil
import sys
from pathlib import Path

from bayeshiv.checks.journal import Journal
from benchmarks.features.cases import ANALYSIS, FITTED, NEW, SIZES, Case
from benchmarks.features.session import JOURNAL, MOST_FOR_A_FIT
from benchmarks.speed import process

STATES = "cold", "warm"
# With this exit status `run` has still done all its work.
_NOT_CONVERGED = 3


def environment(folder: Path) -> dict[str, str]:
    """One thread, and compile caches of the model's own."""
    return process.caches(folder / "caches") | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _arguments(case: Case, folder: Path) -> dict[str, list[str | Path]]:
    small, out = folder / SIZES[0], folder / "results"
    tables = {path.stem: path for path in (small / NEW).glob("*.csv")}
    first = tables.pop("visits", None) or tables.pop("subjects")
    others = [f"--{name}={path}" for name, path in tables.items()]
    shorter = ["--no-sensitivity"] * bool(case.priors)
    return {
        "--help": ["--help"],
        "run": ["run", small / FITTED / ANALYSIS, "--out", out, *shorter],
        "predict": ["predict", out / "fit.nc", first, *others, "--out", out / "predicted.csv"],
    }


def measure(case: Case, folder: Path, core: int) -> None:
    """Add the commands to the journal in `folder`, unless it has them all."""
    journal, commands = Journal(folder / JOURNAL), _arguments(case, folder)
    if all(f"{state}/{name}" in journal.results for state in STATES for name in commands):
        return
    program = Path(sys.executable).with_name("bayeshiv")
    shutil.rmtree(folder / "caches", ignore_errors=True)
    for state in STATES:
        shutil.rmtree(folder / "results", ignore_errors=True)
        for name, arguments in commands.items():
            command = [*confined(core, MOST_FOR_A_FIT), program, *arguments]
            try:
                log = folder / f"{state}-{name}.log"
                used = process.run(command, log, environment(folder), allowed=[_NOT_CONVERGED])
                record = {"cpu_seconds": used.cpu_seconds, "wall_seconds": used.wall_seconds}
                journal.add(f"{state}/{name}", record | {"problem": ""})
            except process.Failed as error:
                print(error, flush=True)
                journal.add(f"{state}/{name}", {"problem": "failed"})


def confined(core: int, seconds: float) -> list[str]:
    """The start of a command that has one core, and ends after so many wall seconds."""
    return ["taskset", "--cpu-list", str(core), "timeout", "--foreground", str(seconds)]
