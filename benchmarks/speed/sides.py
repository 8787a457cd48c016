"""How each side is started and measured on one case."""

import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bayeshiv.results import diagnostics as light_diagnostics
from benchmarks.manual import ROOT
from benchmarks.speed import diagnostics, process
from benchmarks.speed.case import CHAINS, Case, Nuts, Tables
from benchmarks.speed.checkpoints import Record
from benchmarks.speed.toolchain import PROGRAMS, Toolchain

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_BRIEF_FIT = {"draws": 50, "ess": 1}


def _commit() -> str:
    command = ["git", "log", "-1", "--format=%h", "--", "bayeshiv"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()


@dataclass
class Bench:
    """What all cases share. `primed` holds the models that are known to be in the warm cache."""

    work: Path
    tools: Toolchain
    pilot: bool
    primed: set[str] = field(default_factory=set)

    def compiled(self, program: str) -> Path:
        return self.work / "runs" / f"compile-{Path(program).stem}-Stan"

    def launch(
        self, script: str | Path, job: dict[str, Any], folder: Path, caches: Path | None = None
    ) -> Record:
        """Run a module of `scripts`, or an R file. Its own figures win over the process's."""
        orders = folder / "job.json"
        orders.write_text(json.dumps(job | {"folder": str(folder)}))
        if isinstance(script, Path):
            command, variables = [self.tools.prefix / "bin/Rscript", script], self.tools.variables
        else:
            command = [sys.executable, "-m", f"{__package__}.scripts.{script}"]
            # An installed package has its bytecode, so a checkout must be allowed to keep its own.
            variables = process.caches(caches or self.work / "caches") | {
                "PYTHONDONTWRITEBYTECODE": ""
            }
        usage = process.run([*command, orders], folder / "log", variables | _ONE_THREAD, ROOT)
        record = asdict(usage) | json.loads((folder / "result.json").read_text())
        if (folder / "draws.npy").exists():
            record |= diagnostics.worst(np.load(folder / "draws.npy"))
        return record


@dataclass
class Sides:
    """Every side reads the same tables, and the priors come from one declaration."""

    bench: Bench
    case: Case

    @cached_property
    def tables(self) -> Tables:
        return self.case.tables()

    @cached_property
    def files(self) -> dict[str, str]:
        folder = self.bench.work / "cohorts"
        folder.mkdir(parents=True, exist_ok=True)
        paths = {name: folder / f"{self.case.name}-{name}.csv" for name in self.tables}
        for name, path in paths.items():
            self.tables[name].to_csv(path, index=False)
        return {name: str(path) for name, path in paths.items()}

    @cached_property
    def problem(self) -> dict[str, Any]:
        """The model and the data, in a form that JSON holds."""
        case, content = self.case, b"".join(Path(p).read_bytes() for p in self.files.values())
        return {
            "family": case.family,
            "options": case.options,
            "priors": {name: prior.to_dict() for name, prior in case.priors.items()},
            "parameters": case.parameters,
            "reading": case.reading,
            "tables": self.files,
            "digest": hashlib.sha256(content).hexdigest(),
        }

    def peer_job(self, peer: Nuts, seed: int) -> dict[str, Any]:
        assert self.case.data
        assert self.case.start
        data, rng = self.case.data(self.tables), np.random.default_rng(seed)
        return asdict(peer) | {
            "seed": seed,
            "data": data,
            "starts": [self.case.start(data, rng) for _ in range(CHAINS)],
            "parameters": self.case.peer_names
            or [name.replace("~", "_") for name in self.case.parameters],
        }

    def _ours(self, task: str, seed: int, folder: Path, **options: Any) -> Record:
        caches, settings = options.get("caches"), options.get("settings", {})
        job = {"task": task, "seed": seed, "replicates": self.case.replicates}
        job["settings"] = _BRIEF_FIT if self.bench.pilot else settings
        record = self.bench.launch("ours", self.problem | job, folder, caches)
        rows = sum(len(table) for name, table in self.tables.items() if name != "subjects")
        return record | {"commit": _commit(), "rows": rows}

    def warm(self, seed: int, folder: Path) -> Record:
        model = json.dumps([self.problem[key] for key in ("family", "options", "priors")])
        if model not in self.bench.primed:
            self._ours("fit", seed, folder, settings=_BRIEF_FIT)
            self.bench.primed.add(model)
        return self._ours("fit", seed, folder)

    def cold(self, seed: int, folder: Path) -> Record:
        record = self._ours("fit", seed, folder, caches=folder / "caches")
        shutil.rmtree(folder / "caches", ignore_errors=True)
        return record

    def replicate(self, seed: int, folder: Path) -> Record:
        return self._ours("replicate", seed, folder)

    def bootstrap(self, seed: int, folder: Path) -> Record:
        return self._ours("bootstrap", seed, folder)

    def stan(self, seed: int, folder: Path) -> Record:
        assert self.case.stan
        job = self.peer_job(self.case.stan, seed)
        (folder / "data.json").write_text(json.dumps(job.pop("data")))
        for chain, start in enumerate(job["starts"]):
            (folder / f"start{chain}.json").write_text(json.dumps(start))
        job["program"] = str(self.bench.compiled(self.case.stan.program) / "model")
        job["diagnostics"] = light_diagnostics.__file__
        record = self.bench.launch("stan", job, folder)
        share, reached = diagnostics.share_needed(np.load(folder / "draws.npy"))
        start_up = record["wall_seconds"] - record["chains_seconds"] - record["reading_seconds"]
        drawing = record["cpu_seconds"] - record["warm_up_seconds"]
        # As if the chains had kept every core busy until the moment that they converged.
        chains = (record["warm_up_seconds"] + share * drawing) / min(process.CORES, CHAINS)
        return record | {
            "peak_mb": record["peak_mb"] + record["chains_mb"],
            "converged": reached,
            "share_needed": share,
            "needed_seconds": start_up + chains + min(share, 1) * record["reading_seconds"],
        }

    def nutpie(self, seed: int, folder: Path) -> Record:
        assert self.case.nutpie
        job = self.peer_job(self.case.nutpie, seed)
        job["program"] = str(PROGRAMS / self.case.nutpie.program)
        record = self.bench.launch("textbook", job, folder)
        return record | {"converged": diagnostics.passes(record)}

    def nlmixr2(self, seed: int, folder: Path) -> Record:
        assert self.case.nlmixr2
        job = {"tables": self.files, "seed": seed, "pilot": self.bench.pilot}
        return self.bench.launch(PROGRAMS / self.case.nlmixr2, job, folder)
