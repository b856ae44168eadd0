"""Importing a job's own Python files: as they were when the command started, and afresh for each job."""

import ast
import importlib
import importlib.abc
import importlib.util
import io
import linecache
import site
import sys
import threading
import types
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from pathlib import Path

from ti_flows.messages import Where
from ti_flows.pins import Pins

import ti_runtime as ti
from ti_runtime.tooling import TAICHI, TaichiFinder, parse

_OURS = ("ti_flows", "ti_runtime")
_NEVER_HIDDEN = {*sys.stdlib_module_names, *_OURS, "numpy", "__main__"}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _roots(spec: ModuleSpec) -> set[Path]:
    """The entries of `sys.path` under which it lies."""
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return {parent for place in places for parent in Path(place).absolute().parents[spec.name.count(".") :][:1]}


def _parses(path: Path) -> bool:
    try:
        parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return False
    return True


def _imported_files(path: Path, source: bytes, folders: list[Path]) -> Iterator[Path]:
    """Those in these folders that the source's functions import."""
    functions = (node for node in ast.walk(parse(source)) if isinstance(node, ast.FunctionDef))
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package, level = getattr(node, "module", None), getattr(node, "level", 0)
            for parts in (f"{package or ''}.{each.name}".strip(".").split(".") for each in node.names):
                for folder in path.parents[level - 1 : level] if level else folders:
                    places = [folder.joinpath(*parts[: count + 1]) for count in range(len(parts))]
                    files = (file for place in places for file in (Path(f"{place}.py"), place / "__init__.py"))
                    yield from filter(Path.is_file, files)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, imports: "Imports") -> None:
        super().__init__(name, path)
        self._imports = imports

    def get_code(self, fullname: str) -> types.CodeType:
        """Never from a cached .pyc, which can hide an edit made in the same second."""
        return self._imports.code(Path(self.path))


class Imports(importlib.abc.MetaPathFinder):
    """A finder for `sys.meta_path`. The job's own modules are those of its `package`, those in its `folder`, and those
    on any path that its code adds.
    """

    def __init__(self, pins: Pins, folder: Path | None, package: str) -> None:
        self._pins, self._folder, self._package = pins, folder, _top(package)
        self._thread, self._path_before = threading.get_ident(), list(sys.path)
        self._own: set[str] = set()
        self._before: set[str] = set()
        self.read: dict[Path, bytes] = {}
        self._set_aside: dict[str, types.ModuleType] = {}
        self._added = [str(folder)] if folder else []

    def code(self, path: Path) -> types.CodeType:
        code = compile(self._pinned(path), str(path), "exec", dont_inherit=True)
        self._show_source(path)
        return code

    def _pinned(self, path: Path) -> bytes:
        if (data := self.read.get(path, self._pins.sources.get(str(path)))) is None:
            data = path.read_bytes()
            if self._pins.sources and path.stat().st_mtime > self._pins.time:
                raise Where(str(path)).error("this file has been edited since the command started. Run it again.")
        self.read[path] = data
        return data

    def _show_source(self, path: Path) -> None:
        """Kernels get their source from this cache, which never checks an entry with no time against the disk."""
        lines = io.StringIO(importlib.util.decode_source(self.read[path])).readlines()
        linecache.cache[str(path)] = len(self.read[path]), None, lines, str(path)

    def read_late_imports(self) -> None:
        """Also read the job's files that its functions import, which they may do only once it runs."""
        waiting = list(self.read)
        while waiting:
            for path in _imported_files(waiting[-1], self.read[waiting.pop()], list(map(Path, self._paths_added()))):
                if path not in self.read and _parses(path):
                    self._pinned(path)
                    waiting.append(path)

    def adopt(self, module: types.ModuleType) -> None:
        """From now on, importing the file that was run gives that module, and no second copy. Call it while active."""
        stem = Path(str(module.__file__)).stem
        name = f"{module.__package__}.{stem}" if module.__package__ else stem
        if name not in sys.modules and name not in _NEVER_HIDDEN:
            sys.modules[name] = module
            self._own.add(name)

    def _paths_added(self) -> list[str]:
        return list(Counter(sys.path) - Counter(self._path_before))

    def modules(self) -> list[types.ModuleType]:
        """The job's own that have been imported, and any others that use the runtime. Ask while it is active."""
        return [sys.modules[name] for name in self._of_the_job(sys.modules.keys() - self._before)]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if threading.get_ident() != self._thread or _top(name) in _OURS:
            return None
        if _top(name) == TAICHI:
            return TaichiFinder().find_spec(name, path)
        found = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        if (spec := next(filter(None, found), None)) and self._is_own(spec):
            self._own.add(name)
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def _is_own(self, spec: ModuleSpec) -> bool:
        if _top(spec.name) == self._package:  # An installed package's native parts cannot be loaded twice.
            return not isinstance(spec.loader, ExtensionFileLoader)
        added = {Path(entry).absolute() for entry in self._paths_added()}
        added -= {Path(entry) for entry in (*site.getsitepackages(), site.getusersitepackages())}
        return spec.origin in self._pins.sources or not _roots(spec).isdisjoint({self._folder, *added})

    def _has_neighbour(self, name: str) -> bool:
        """Whether a fresh process would find this top-level module in the job's folder."""
        if self._folder is None or name in _NEVER_HIDDEN:
            return False
        place, is_namespace = self._folder / name, not getattr(sys.modules[name], "__file__", None)
        return Path(f"{place}.py").is_file() or (place / "__init__.py").is_file() or (is_namespace and place.is_dir())

    @contextmanager
    def active(self) -> Iterator[None]:
        """It may be entered again, on any thread, and the job's modules are then back as they were."""
        self._thread, self._path_before = threading.get_ident(), list(sys.path)
        taken = {name for name in list(sys.modules) if "." not in name and self._has_neighbour(name)} | {TAICHI}
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if _top(name) in taken}
        hidden |= {name: sys.modules.pop(name) for name in self._set_aside if name in sys.modules}
        self._before = set(sys.modules)
        sys.modules.update(self._set_aside)
        for name, module in self._set_aside.items():
            if parent := sys.modules.get(name.rpartition(".")[0]):
                vars(parent).setdefault(name.rpartition(".")[2], module)
        for path in self.read:
            self._show_source(path)
        sys.path[:0] = self._added
        sys.meta_path.insert(0, self)
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._added = self._paths_added()
            for name in [name for name in list(sys.modules) if _top(name) == TAICHI]:
                del sys.modules[name]
            self._forget(set(sys.modules) - self._before)
            sys.modules.update(hidden)
            sys.path[:] = self._path_before
            for path in self.read:
                linecache.cache.pop(str(path), None)

    def _of_the_job(self, new: set[str]) -> list[str]:
        """Besides the job's own, any module counts that uses the runtime: its fields die with the program."""
        modules = {n: each for n, each in list(sys.modules.items()) if n in new and isinstance(each, types.ModuleType)}
        modules = {name: module for name, module in modules.items() if _top(name) != TAICHI}
        users = {_top(name) for name, module in modules.items() if any(each is ti for each in vars(module).values())}
        found = []
        for name, module in modules.items():
            file = Path(vars(module).get("__file__") or "")
            is_user = _top(name) in users and _top(name) not in _OURS and file.suffix == ".py"
            if is_user and file not in self.read:
                self.read[file] = file.read_bytes()
            if is_user or name in self._own or name in self._set_aside:
                found.append(name)
        return found

    def _forget(self, new: set[str]) -> None:
        for name in self._of_the_job(new):
            module = self._set_aside[name] = sys.modules.pop(name)
            parent, _, child = name.rpartition(".")
            if getattr(sys.modules.get(parent), "__dict__", {}).get(child) is module:
                delattr(sys.modules[parent], child)
