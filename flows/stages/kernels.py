"""Running the code that a job's `kernels` names, in a new program on the job's device."""

import importlib.util
import linecache
import logging
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ti_flows import gpus
from ti_flows.errors import JobError, Where
from ti_flows.job import Job
from ti_flows.job.text import no_such_file

import ti_runtime as ti
from ti_runtime import tooling

log = logging.getLogger("ti_flows")
_MODULE = "ti_flows_kernels"
Kind = Literal["kernels", "graphs", "fields"]
_IS: dict[Kind, Callable[[Any], bool]] = {
    "kernels": tooling.is_kernel,
    "graphs": lambda found: isinstance(found, ti.graph.CompiledGraph | ti.graph.GraphBuilder | types.FunctionType),
    "fields": tooling.is_field,
}


@dataclass(frozen=True)
class Kernels:
    module: Any
    """A Python module or a saved one."""
    folder: Path
    files: list[Path] = field(default_factory=list)
    """The file that was run, or those of a saved module, then what it imported from beside itself."""

    def sources(self) -> dict[str, bytes]:
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in self.files}

    @property
    def is_saved(self) -> bool:
        return not isinstance(self.module, types.ModuleType)

    def find(self, dotted: str, kind: Kind) -> Any:
        """A saved module keeps each kind apart. In Python a name may turn out to be anything."""
        if self.is_saved:
            return getattr(self.module, kind).get(dotted)
        found = self.module
        for name in dotted.split("."):
            found = getattr(found, name, None)
        return found

    def all(self, kind: Kind) -> dict[str, Any]:
        if self.is_saved:
            return dict(getattr(self.module, kind))
        return {name: found for name, found in vars(self.module).items() if _IS[kind](found)}


def choose_arch(job: Job, here: bool) -> Any:
    if job.arch != "cpu" and tooling.cuda_available():
        return ti.cuda
    if not here:
        return ti.cpu
    if job.arch == "cuda":
        raise job.where("arch").error(f"arch is cuda, but CUDA is not available: {tooling.why_no_cuda()}")
    if job.arch == "auto" and gpus.visible():
        log.warning("Running on the CPU, because CUDA cannot use this machine's GPU: %s", tooling.why_no_cuda())
    return ti.cpu


@contextmanager
def loaded(job: Job, arch: Any) -> Iterator[Kernels]:
    """Start a program and load the kernels into it. Until the block ends they can import the files beside them."""
    path, where = Path(job.copies.get("kernels", job.kernels)), job.where("kernels")
    with _device_fixed(job, arch):
        if not path.is_absolute():
            path, package = _module_file(job.kernels, where)
        elif not path.exists():
            raise where.error(no_such_file(path))
        elif path.is_dir() or path.suffix == ".tcm":
            yield _saved_module(job, path)
            return
        elif path.suffix != ".py":
            raise where.error(f"{path.name} is neither a .py file nor a saved module (a folder or a .tcm file).")
        else:
            package = ""
        module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
        module.__file__, module.__package__ = str(path), package
        kernels = Kernels(module, path.parents[package.count(".") + 1 if package else 0], [path])
        linecache.checkcache()
        with _neighbours(kernels, package):
            with users_code(kernels, where):
                exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
            yield kernels


@contextmanager
def _device_fixed(job: Job, arch: Any) -> Iterator[None]:
    """Taichi programs call `ti.init` as they load. Such a call keeps its options, except those that the job sets."""
    original = ti.init

    def init(*_: object, **options: Any) -> None:
        options.update(arch=arch, random_seed=job.seed, enable_fallback=False)
        original(**options)

    try:
        init()
    except (RuntimeError, ValueError) as error:
        raise job.where("arch").error(str(error)) from None
    ti.init = init
    try:
        yield
    finally:
        ti.init = original


def _module_file(name: str, where: Where) -> tuple[Path, str]:
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError:
        spec = None
    except Exception as error:
        raise where.error(f"importing '{name}' failed: {type(error).__name__}: {error}") from None
    if spec is None or not (spec.origin or "").endswith(".py"):
        raise where.error(f"'{name}' is not a file beside the job, nor a Python module that can be imported.")
    return Path(str(spec.origin)), spec.parent or ""


def _saved_module(job: Job, path: Path) -> Kernels:
    try:
        module = ti.aot.load(path)
    except (ti.TaichiRuntimeError, OSError) as error:
        raise job.where("kernels").error(str(error)) from None
    return Kernels(module, path.parent, sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path])


@contextmanager
def _neighbours(kernels: Kernels, package: str) -> Iterator[None]:
    """Files beside the kernels are forgotten afterwards: they may hold fields, which die with the program."""
    folder, before, bytecode = kernels.folder, set(sys.modules), sys.dont_write_bytecode
    # A cached .pyc can hide an edit made in the same second.
    sys.dont_write_bytecode = True
    if not package:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = bytecode
        if not package:
            sys.path.remove(str(folder))
        for name in sorted(set(sys.modules) - before):
            top = name.partition(".")[0]
            own = top not in ("ti_flows", "ti_runtime") and (not package or top == package.partition(".")[0])
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if own and (file == folder / f"{top}.py" or file.is_relative_to(folder / top)) and file.suffix == ".py":
                kernels.files.append(file)
                del sys.modules[name]


@contextmanager
def users_code(kernels: Kernels, where: Where) -> Iterator[None]:
    """Turn what the user's code raises into an error at the last of their lines that it passed."""
    try:
        yield
    except JobError:
        raise
    except ti.TaichiCompilationError as error:
        raise where.error(f"a kernel does not compile.\n{str(error).strip()}") from None
    except SyntaxError as error:
        raise Where(error.filename or str(where), error.lineno).error(f"SyntaxError: {error.msg}") from None
    except (Exception, SystemExit) as error:
        for frame in traceback.extract_tb(error.__traceback__):
            file = Path(frame.filename)
            if file in kernels.files or file.parent == kernels.folder:
                where = Where(frame.filename, frame.lineno)
        raise where.error(f"{type(error).__name__}: {error}") from None
