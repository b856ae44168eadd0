"""Running the code that a job's `kernels` names, in a new program on the job's device."""

import ast
import functools
import importlib.util
import inspect
import logging
import os
import random
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from ti_flows import gpus, stepping
from ti_flows.job import Job, expressions
from ti_flows.job.text import no_such_file
from ti_flows.messages import JobError, Where, suggest
from ti_flows.pins import Pins
from ti_flows.stages.imports import Imports
from ti_flows.state import NoSuchPath
from ti_flows.state import Path as ObjectPath

import ti_runtime as ti
from ti_runtime import tooling

log = logging.getLogger("ti_flows")
_MODULE = "ti_flows_kernels"
_UNSEEDED = ("default_rng()", "RandomState()", "random.Random()")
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
    read: Mapping[Path, bytes] = field(default_factory=dict)
    """The file that was run, or those of a saved module, and the user's files that were imported."""
    first: Path | None = None
    """The file that was run."""
    imports: Imports | None = None
    model: Any = None

    def sources(self) -> dict[str, bytes]:
        """Those in its folder, with the one that was run first."""
        paths = sorted((p for p in self.read if p.is_relative_to(self.folder)), key=lambda p: (p != self.first, p))
        return {path.relative_to(self.folder).as_posix(): self.read[path] for path in paths}

    def unseeded_generators(self) -> Iterator[Where]:
        """Where the code that was loaded makes a random generator from the system's entropy."""
        for path, data in () if self.is_saved else self.read.items():
            for node in ast.walk(tooling.parse(data)):
                if isinstance(node, ast.Call) and not node.args and ast.unparse(node).endswith(_UNSEEDED):
                    yield Where(str(path), node.lineno)

    @property
    def is_saved(self) -> bool:
        return not isinstance(self.module, types.ModuleType)

    def find(self, dotted: str, kind: Kind) -> Any:
        """A saved module keeps each kind apart. In Python a name may turn out to be anything."""
        if self.is_saved:
            return getattr(self.module, kind).get(dotted)
        try:
            return self.getter(dotted)()
        except NoSuchPath:
            return None

    def _roots(self, path: str) -> Mapping[str, Any]:
        if self.is_saved:
            return self.all("fields")
        is_models = self.model is not None and expressions.names(path) == {"model"}
        return {"model": self.model} if is_models else vars(self.module)

    def getter(self, path: str) -> Callable[[], Any]:
        """It follows the path anew at each call, and raises `NoSuchPath`."""
        if self.is_saved and path in self.module.fields:
            return lambda: self.module.fields[path]
        return ObjectPath.parse(path).getter(self._roots(path))

    def follower(self, path: str) -> stepping.Action:
        get = self.getter(path)
        return lambda step, next_stop: get()

    def has(self, path: str) -> bool:
        try:
            self.getter(path)()
        except NoSuchPath:
            return False
        return True

    def is_computed(self, path: str) -> bool:
        """Whether it leads through a property or into an array on the device."""
        return not self.is_saved and self.has(path) and ObjectPath.parse(path).is_computed(self._roots(path))

    def is_made_later(self, path: str) -> bool:
        """Whether it leads to a field that is not placed yet, or to nothing but a name that the code assigns to."""
        try:
            found = self.getter(path)()
        except NoSuchPath as error:
            return self._assigns(error.name)
        return self.is_assigned(path) if found is None else tooling.is_field(found) and not _is_placed(found)

    def is_assigned(self, path: str) -> bool:
        """Whether the code may put something else in its place."""
        parsed = ObjectPath.parse(path)
        return self._assigns(parsed.steps[-1][1] if parsed.steps else parsed.root)

    def _assigns(self, name: object) -> bool:
        return not self.is_saved and any(name in _assigned(data) for data in self.read.values())

    def follow(self, path: str, where: Where) -> Any:
        with users_code(self, where):
            return self.getter(path)()

    def assign(self, path: str, value: object) -> None:
        ObjectPath.parse(path).set(self._roots(path), value)

    def not_callable(self, path: str, where: Where) -> JobError:
        """The error for a call of something that is no kernel or function."""
        if (found := self.find(path, "kernels")) is None and not self.is_saved and not path.isidentifier():
            self.follow(path, where)
        if found is None:
            functions = {} if self.is_saved else {n: f for n, f in vars(self.module).items() if inspect.isfunction(f)}
            return where.error(f"unknown kernel '{path}'.{suggest(path, self.all('kernels') | functions)}")
        if tooling.is_func(found):
            return where.error(f"'{path}' is a @ti.func, which only a kernel can call.")
        if isinstance(found, ti.graph.CompiledGraph | ti.graph.GraphBuilder):
            return where.error(f"'{path}' is a graph. Its entry is {{graph: {path}}}.")
        return where.error(f"'{path}' is not a @ti.kernel or a function, but a {type(found).__name__}.")

    def all(self, kind: Kind) -> dict[str, Any]:
        if self.is_saved:
            return dict(getattr(self.module, kind))
        return {name: found for name, found in vars(self.module).items() if _IS[kind](found)}


def _is_placed(found: Any) -> bool:
    pieces = tooling.take_apart(found)
    return pieces.kind != "field" or pieces.view is not None


@functools.lru_cache(maxsize=256)
def _assigned(source: bytes) -> frozenset[object]:
    """The attributes and keys that the source assigns to, and the variables that it declares `global`."""
    names: set[object] = set()
    for node in ast.walk(tooling.parse(source)):
        match node:
            case ast.Attribute(attr=name, ctx=ast.Store()):
                names.add(name)
            case ast.Subscript(slice=ast.Constant(value=key), ctx=ast.Store()):
                names.add(key)
            case ast.Global(names=declared):
                names.update(declared)
    return frozenset(names)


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
    is_file = path.is_absolute()
    with _device_fixed(job, arch), chdir(Path.cwd()):  # The code may change the current folder.
        if is_file and not (path.exists() or str(path) in job.pins.sources):
            raise where.error(no_such_file(path))
        if is_file and (path.is_dir() or path.suffix == ".tcm"):
            yield _saved_module(job, path)
            return
        if is_file and path.suffix != ".py":
            raise where.error(f"{path.name} is neither a .py file nor a saved module (a folder or a .tcm file).")
        pins = Pins() if "kernels" in job.copies else job.pins  # A copy was made from what was pinned.
        imports = Imports(pins, path.parent, "") if is_file else Imports(pins, None, job.kernels)
        with imports.active():
            path, package = (path, "") if is_file else _module_file(job.kernels, where)
            module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
            module.__file__, module.__package__ = str(path), package
            if not (is_file or package):  # A module on its own finds its neighbours first, as a file does.
                sys.path.insert(0, str(path.parent))
            kernels = Kernels(
                module, path.parents[package.count(".") + 1 if package else 0], imports.read, path, imports
            )
            if any(Path(file).is_relative_to(Path(job.kernels).parent) for file in job.files):
                os.chdir(path.parent)  # The code opens those files by relative paths, wherever the job is run from.
            with users_code(kernels, where), tooling.loading_a_job():
                exec(imports.code(path), vars(module))
            if tooling.arch_and_seed() != (arch, job.seed):
                raise where.error("the kernels' code changed the arch or the seed in ti.cfg. Set them in the job.")
            yield kernels


@contextmanager
def seeded(seed: int) -> Iterator[Callable[[], bool]]:
    """Python's and NumPy's global generators follow the job's seed. Gives a test of whether either has been used."""

    def state() -> tuple[Any, ...]:
        _, key, *rest = np.random.get_state()
        return random.getstate(), np.asarray(key).tobytes(), rest

    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    fresh = state()
    try:
        yield lambda: state() != fresh
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


@contextmanager
def _device_fixed(job: Job, arch: Any) -> Iterator[None]:
    """Taichi programs call `ti.init` as they load. Such a call keeps its options, except those that the job sets."""
    with tooling.fixed_arch_and_seed(arch, job.seed):
        try:
            ti.init()
        except (RuntimeError, ValueError) as error:
            raise job.where("arch").error(str(error)) from None
        yield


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
    files = sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
    return Kernels(module, path.parent, {file: file.read_bytes() for file in files})


@contextmanager
def users_code(kernels: Kernels, where: Where) -> Iterator[None]:
    """Turn what the user's code raises into an error at the last of their lines that it passed."""
    try:
        yield
    except JobError:
        raise
    except NoSuchPath as error:
        raise where.error(str(error)) from None
    except ti.TaichiCompilationError as error:
        raise where.error(f"a kernel does not compile.\n{str(error).strip()}") from None
    except SyntaxError as error:
        raise Where(error.filename or str(where), error.lineno).error(f"SyntaxError: {error.msg}") from None
    except (Exception, SystemExit) as error:
        for frame in traceback.extract_tb(error.__traceback__):
            file = Path(frame.filename)
            if file in kernels.read or file.parent == kernels.folder:
                where = Where(frame.filename, frame.lineno)
        raise where.error(f"{type(error).__name__}: {error}") from None
