"""What ordinary Python functions and properties read on a kernel's behalf.

They run once, while it is traced. To run them again at each launch could take long or have effects, so what their code
names is watched in their place.
"""

import dis
import inspect
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from ti_runtime.frontend.reads import CONTAINERS, Reads, is_ours
from ti_runtime.values.matrix import Matrix

_ABSENT = object()


def _is_library(file: str) -> bool:
    """What a library keeps in its globals and its objects is its own affair."""
    path = PurePath(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or file.startswith("<frozen")
    return is_installed or path.is_relative_to(sysconfig.get_path("stdlib"))


def _users_function(function: Any) -> FunctionType | None:
    function = function.__func__ if isinstance(function, MethodType) else function
    if not isinstance(function, FunctionType) or str(function.__module__).partition(".")[0] == "ti_runtime":
        return None
    return None if _is_library(function.__code__.co_filename) else function


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


@dataclass(frozen=True)
class _Names:
    globals: list[str]
    attributes: list[str]
    texts: list[str]

    @staticmethod
    def of(code: CodeType) -> "_Names":
        named = [(each.opname, each.argval) for each in _instructions(code) if isinstance(each.argval, str)]
        kinds = ("LOAD_GLOBAL",), ("LOAD_ATTR", "LOAD_METHOD"), ("LOAD_CONST",)
        return _Names(*([*dict.fromkeys(name for op, name in named if op in kind)] for kind in kinds))


class PythonReads:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._seen: set[tuple[int, ...]] = set()
        self._pending: list[tuple[FunctionType, list[Any]]] = []

    def call(self, function: Any, arguments: Sequence[Any]) -> None:
        """Before a call of anything."""
        if isinstance(function, partial) and self._reads.knows(function):
            inner, args, keywords = (
                self._reads.attribute(function, name, getattr(function, name)) for name in ("func", "args", "keywords")
            )
            self._reads.use([inner, args, keywords])
            bound = [self._reads.item(args, *each) for each in enumerate(args)]
            bound += [self._reads.item(keywords, *each) for each in keywords.items()]
            return self.call(inner, [*bound, *arguments])
        if callable(function) and _users_function(method := type(function).__call__):
            function = MethodType(method, function)
        if (plain := _users_function(function)) is None:
            return
        receiver = [function.__self__] if isinstance(function, MethodType) else []
        known = [each for each in (*receiver, *arguments) if self._reads.knows(each)]
        if (key := (id(plain.__code__), id(plain.__closure__), *sorted({*map(id, known)}))) not in self._seen:
            self._seen.add(key)
            self._pending.append((plain, known))
            if not self._reads.reader:  # those that it names join the queue, as their chain may be long
                self._reads.reader = plain.__name__
                try:
                    while self._pending:
                        self._follow(*self._pending.pop())
                finally:
                    self._reads.reader = ""

    def is_property(self, owner: Any, name: str) -> bool:
        """Whether the attribute is a property of the user's. If so, this notes what it reads."""
        found = getattr(type(owner), name, None)
        if not (isinstance(found, property) and _users_function(found.fget)):
            return False
        self.call(found.fget, [owner])
        return True

    def _follow(self, function: FunctionType, arguments: list[Any]) -> None:
        reads, names, visited = self._reads, _Names.of(function.__code__), set()
        pending = [*arguments, *(reads.global_name(function, n) for n in names.globals if n in function.__globals__)]
        for name in function.__code__.co_freevars:
            with suppress(ValueError):
                pending.append(reads.enclosing_name(function, name))
        while pending:
            if reads.knows(value := pending.pop()) and id(value) not in visited:
                visited.add(id(value))
                self.call(value, arguments)
                pending += self._parts(value, names)

    def _parts(self, value: Any, names: _Names) -> list[Any]:
        """Notes those parts of the value that code with these names may read."""
        reads = self._reads
        if isinstance(value, dict) and (keys := [text for text in names.texts if text in value]):
            return [reads.item(value, key, value[key]) for key in keys]
        if "shape" in names.attributes and is_ours(value) and not isinstance(value, Matrix):
            with suppress(AttributeError):
                return [reads.use(reads.attribute(value, "shape", value.shape))]
        if isinstance(value, (FunctionType, MethodType, *CONTAINERS)) or is_ours(value):
            reads.use(value)
            return reads.objects_within(value)
        if isinstance(value, ModuleType) and _is_library(getattr(value, "__file__", None) or "<frozen>"):
            return []
        parts = []
        for name in names.attributes:
            found = inspect.getattr_static(value, name, _ABSENT)
            is_stored = isinstance(found, FunctionType | MemberDescriptorType | staticmethod | classmethod)
            if not self.is_property(value, name) and (is_stored or not hasattr(type(found), "__get__")):
                with suppress(AttributeError):
                    parts += [] if found is _ABSENT else [reads.attribute(value, name, getattr(value, name))]
        return parts
