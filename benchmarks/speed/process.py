"""Runs a command, and measures it from outside. Linux only."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_mb: float


class Failed(Exception):
    """A measured command did not finish."""


def caches(folder: Path) -> dict[str, str]:
    """The variables that put every compile cache in `folder`."""
    return {
        "BAYESHIV_CACHE": str(folder / "bayeshiv"),
        "NUMBA_CACHE_DIR": str(folder / "numba"),
        "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'}",
    }


def _peak_mb(pid: int) -> float:
    # `ru_maxrss` would not do: a new process inherits it from its parent.
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024 / 1e6
    return 0.0


def run(
    command: Sequence[str | Path],
    log: Path,
    variables: Mapping[str, str] | None = None,
    folder: Path | None = None,
    allowed: Sequence[int] = (),
) -> Usage:
    """CPU time includes the command's children, and peak memory does not."""
    environment = os.environ | dict(variables or {})
    peaks, ended = [0.0], threading.Event()

    def watch(pid: int) -> None:
        while not ended.wait(0.02):
            peaks.append(_peak_mb(pid))

    began = time.perf_counter()
    with (
        log.open("w") as out,
        subprocess.Popen(command, stdout=out, stderr=out, env=environment, cwd=folder) as child,
    ):
        threading.Thread(target=watch, args=[child.pid], daemon=True).start()
        try:
            _, status, used = os.wait4(child.pid, 0)
        finally:
            ended.set()
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode not in (0, *allowed):
        raise Failed(f"{Path(command[0]).name} ended with {child.returncode}; see {log}")
    return Usage(time.perf_counter() - began, used.ru_utime + used.ru_stime, max(peaks))
