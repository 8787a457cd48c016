"""Time everything that users call, and write the tables of docs/timings.md. Linux only."""

import argparse
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from benchmarks.features import cases, commands, session, verdicts
from benchmarks.features.tables import tables
from benchmarks.manual import RESULTS, ROOT, WORK, filled
from benchmarks.speed import process

MANUAL, COMMANDS = ROOT / "docs/timings.md", "commands"
PARTS = COMMANDS, *session.PASSES
_MOST_SECONDS_A_MODEL = 1200


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.features", description=__doc__)
    add, names = parser.add_argument, [*cases.CASES, *PARTS]
    add("--only", nargs="+", default=[], choices=names, help="models, parts, or some of each")
    add("--again", action="store_true", help="discard the checkpoints of the selected models")
    add("--tables", action="store_true", help="measure nothing, and only write the tables")
    return parser


def _measure(model: str, folder: Path, parts: list[str], cores: SimpleQueue[int]) -> bool:
    """One model's failure does not cost the rest of the run."""
    for size in cases.SIZES:
        cases.write(cases.CASES[model], size, folder / size)
    core = cores.get()
    try:
        if COMMANDS in parts:
            commands.measure(cases.CASES[model], folder, core)
        command = [sys.executable, "-m", session.__name__, model, str(folder)]
        command += [part for part in parts if part != COMMANDS]
        confined = commands.confined(core, _MOST_SECONDS_A_MODEL)
        process.run(confined + command, folder / "session.log", commands.environment(folder), ROOT)
    except process.Failed as error:
        print(f"{model}: FAILED: {error}", flush=True)
        return False
    finally:
        cores.put(core)
    print(f"{model}: done", flush=True)
    return True


def main() -> int:
    options, work = _parser().parse_args(), WORK / "features"
    models, parts = (
        [name for name in names if name in options.only] or list(names)
        for names in (cases.CASES, PARTS)
    )
    cores: SimpleQueue[int] = SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    for model in models * options.again:
        shutil.rmtree(work / model, ignore_errors=True)
    with ThreadPoolExecutor(process.CORES) as pool:
        due = [] if options.tables else models
        ended = list(pool.map(lambda model: _measure(model, work / model, parts, cores), due))
    table = verdicts.judged(verdicts.measured(work))
    table.to_csv(RESULTS / "features.csv", index=False, float_format="%.4g")
    sections = tables(table)
    MANUAL.write_text(filled(MANUAL.read_text("utf-8"), "timings", sections), "utf-8")
    print(sections["targets"], f"Wrote {MANUAL} and {RESULTS}/features.csv", sep="\n")
    return 0 if all(ended) and (table["problem"] == "").all() else 1


if __name__ == "__main__":
    sys.exit(main())
