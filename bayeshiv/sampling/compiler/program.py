"""Compiled kernels, kept on disk so that each model structure is compiled once."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm
from platformdirs import user_cache_path

from bayeshiv.files import replacing
from bayeshiv.sampling.compiler.layout import Layout

# The code that turns a structure into a graph, and a graph into machine code.
_SOURCES = ("design/*.py", "graph/*.py", "families/compiled.py", "sampling/**/*.py")
_loaded: dict[str, "Program"] = {}


class Program:
    """Machine code, loaded into this process. A model's kernels come with their `Layout`."""

    def __init__(self, layout: Any, code: bytes) -> None:
        self.layout, self.code = layout, code
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._addresses: dict[str, int] = {}

    def address(self, kernel: str) -> int:
        if kernel not in self._addresses:
            self._addresses[kernel] = self._engine.get_function_address(kernel)
        return self._addresses[kernel]


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
    )


def assemble(source: str) -> bytes:
    """Machine code for this processor."""
    machine, module = _machine(), llvm.parse_assembly(source)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    declared = (each.name for each in module.functions if each.is_declaration)
    # A missing symbol would end a later process at once, with no exception to catch.
    if foreign := [name for name in declared if name.lower().startswith(("numba", "nrt"))]:
        raise NotImplementedError(f"Cached code cannot call into Numba: {', '.join(foreign)}.")
    return machine.emit_object(module)


def compile_graph(model: Any) -> Program:
    """Compile a PyMC model, without looking in the cache."""
    from bayeshiv.sampling.compiler.emit import emit
    from bayeshiv.sampling.compiler.kernels import derive
    from bayeshiv.sampling.compiler.trace import trace

    traced = trace(model)
    return Program(traced.layout, assemble(emit(derive(traced), traced.layout)))


def compile_prior(model: Any) -> Program:
    """The kernel "prior" of a model of untransformed scalars: its log-density at their values."""
    from bayeshiv.sampling.compiler.emit import emit
    from bayeshiv.sampling.compiler.kernels import prior_kernel
    from bayeshiv.sampling.compiler.trace import trace

    traced = trace(model)
    return Program(traced.layout, assemble(emit({"prior": prior_kernel(traced)}, traced.layout)))


@cache
def _environment() -> str:
    """Everything besides the structure that decides the machine code."""
    package = Path(__file__).parents[2]
    sources = sorted(path for pattern in _SOURCES for path in package.glob(pattern))
    own_code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    libraries = [version(name) for name in ("pymc", "pytensor", "numba", "llvmlite")]
    processor = [llvm.get_process_triple(), llvm.get_host_cpu_features().flatten()]
    return json.dumps([own_code, libraries, processor])


def cache_folder() -> Path:
    return Path(os.environ.get("BAYESHIV_CACHE") or user_cache_path("bayeshiv")) / "programs"


def _read(path: Path) -> Program:
    # The archive's checksums refuse a damaged file before any of it is run.
    with zipfile.ZipFile(path) as archive:
        layout = json.loads(archive.read("layout"))
        return Program(layout and Layout(**layout), archive.read("code"))


def _write(program: Program, path: Path) -> None:
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr("layout", json.dumps(program.layout and asdict(program.layout)))
        archive.writestr("code", program.code)


def program_for(structure: str, compile_anew: Callable[[], Program]) -> Program:
    """The program that `compile_anew` makes, which is called only if `structure` is new.

    `structure` must determine the graph, given this package's source.
    """
    key = hashlib.sha256((structure + _environment()).encode()).hexdigest()
    path = cache_folder() / f"{key}.zip"
    if key not in _loaded:
        _loaded[key] = _stored(path) or _first_written(compile_anew(), path)
    return _loaded[key]


def _stored(path: Path) -> Program | None:
    # Damage to an archive raises errors of many kinds, and compiling again mends them all.
    with suppress(Exception):
        return _read(path)
    return None


def _first_written(program: Program, path: Path) -> Program:
    """Two compilations can round differently, so processes that raced all take the first."""
    if earlier := _stored(path):
        return earlier
    # A read-only home costs a compilation in each process, and nothing else.
    with suppress(OSError):
        _write(program, path)
    return program
