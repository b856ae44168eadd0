"""Importing a job's own Python files: as they were when the command started, and afresh for each job."""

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

_OURS = ("ti_flows", "ti_runtime")
_NEVER_HIDDEN = {*sys.stdlib_module_names, *_OURS, "numpy", "__main__"}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _roots(spec: ModuleSpec) -> set[Path]:
    """The entries of `sys.path` under which it lies."""
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return {parent for place in places for parent in Path(place).absolute().parents[spec.name.count(".") :][:1]}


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
        self.read: dict[Path, bytes] = {}

    def code(self, path: Path) -> types.CodeType:
        if (data := self._pins.sources.get(str(path))) is None:
            data = path.read_bytes()
            if self._pins.sources and path.stat().st_mtime > self._pins.time:
                raise Where(str(path)).error("this file has been edited since the command started. Run it again.")
        self.read[path] = data
        code = compile(data, str(path), "exec", dont_inherit=True)
        # Kernels get their source from this cache, which never checks an entry with no time against the disk.
        lines = io.StringIO(importlib.util.decode_source(data)).readlines()
        linecache.cache[str(path)] = len(data), None, lines, str(path)
        return code

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if threading.get_ident() != self._thread or _top(name) in _OURS:
            return None
        found = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        if (spec := next(filter(None, found), None)) and self._is_own(spec):
            self._own.add(name)
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def _is_own(self, spec: ModuleSpec) -> bool:
        if _top(spec.name) == self._package:  # An installed package's native parts cannot be loaded twice.
            return not isinstance(spec.loader, ExtensionFileLoader)
        added = {Path(entry).absolute() for entry in Counter(sys.path) - Counter(self._path_before)}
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
        taken = {name for name in list(sys.modules) if "." not in name and self._has_neighbour(name)}
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if _top(name) in taken}
        before = set(sys.modules)
        sys.path[:0] = [str(self._folder)] if self._folder else []
        sys.meta_path.insert(0, self)
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._forget(set(sys.modules) - before)
            sys.modules.update(hidden)
            sys.path[:] = self._path_before
            for path in self.read:
                linecache.cache.pop(str(path), None)

    def _forget(self, new: set[str]) -> None:
        """Besides the job's own, any module goes that uses the runtime: its fields die with the program."""
        modules = {name: module for name in new if isinstance(module := sys.modules.get(name), types.ModuleType)}
        users = {_top(name) for name, module in modules.items() if any(each is ti for each in vars(module).values())}
        for name, module in modules.items():
            file = Path(vars(module).get("__file__") or "")
            is_user = _top(name) in users and _top(name) not in _OURS and file.suffix == ".py"
            if is_user and file not in self.read:
                self.read[file] = file.read_bytes()
            if is_user or name in self._own:
                del sys.modules[name]
                parent, _, child = name.rpartition(".")
                if getattr(sys.modules.get(parent), "__dict__", {}).get(child) is module:
                    delattr(sys.modules[parent], child)
