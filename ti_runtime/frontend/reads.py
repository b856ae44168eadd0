"""Records which parts of Python's objects a kernel reads while it is traced, for `captures` to watch.

Objects are known by identity, so one is recognised wherever it turns up: in a func, under another name, or as an item
of a static loop. Only what was read counts. Another key of the same dict may change freely.
"""

import array
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import numpy as np

from ti_runtime.arrays.dense import Dense
from ti_runtime.arrays.struct_field import StructField
from ti_runtime.arrays.texture import Texture
from ti_runtime.frontend import snapshots
from ti_runtime.frontend.captures import Step, Watch, follow
from ti_runtime.frontend.snapshots import Snapshot, is_constant
from ti_runtime.values.expr import Expr
from ti_runtime.values.matrix import HostCell, Matrix
from ti_runtime.values.struct import Struct

CONTAINERS = (Mapping, Sequence, Set, array.array, np.ndarray)
_ARRAYS = (Dense, Texture)  # their shapes and types never change
_ONLY_ADD = {"append", "appendleft", "extend", "insert", "add", "update"}  # methods that read nothing
_QUERIES = {id(query): query.__name__ for query in (len, getattr, hasattr, isinstance)}
_MOST_WAYS = 4  # to one object: those that refer to each other have very many
_LONGEST_WAY = 64  # of objects, each a part of the last, as in a linked list
_MOST_OBJECTS = 1024  # of one container
_IS_GONE = Snapshot("{value} is None", None)
_FEW_ELEMENTS = 2  # more of one NumPy array are fetched together


def is_ours(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else type(value).__module__
    return str(module).partition(".")[0] == "ti_runtime"


def is_query(function: Any) -> bool:
    """Whether it reads only a part of the object that it is given."""
    return id(function) in _QUERIES


def _attribute(name: str) -> Step:
    return Step(f"{{value}}.{name}", after=f".{name}")


def _item(key: Any) -> Step:
    shown = ", ".join(map(snapshots.show, key)) if isinstance(key, tuple) and key else snapshots.show(key)
    return Step("{value}[{kept}]", key, f"[{shown}]", is_position=not isinstance(key, str))


def _is_key(key: Any) -> bool:
    return is_constant(key) or (isinstance(key, tuple) and all(map(is_constant, key)))


@dataclass
class _Record:
    """What has been read of one object. It holds the object, so that no other takes its `id`."""

    value: Any
    parts: dict[Step, tuple[Any, str]] = field(default_factory=dict)  # each with its reader
    is_used: bool = False  # as a whole
    contents: Snapshot | None = None


class Reads:
    def __init__(self) -> None:
        self.reader = ""  # the Python function whose reads are being noted
        self._records: dict[int, _Record] = {}
        self._roots: dict[int, tuple[Step, str]] = {}

    def knows(self, value: Any) -> bool:
        return id(value) in self._records

    def _record(self, value: Any) -> _Record:
        if (record := self._records.get(id(value))) is None:
            record = self._records[id(value)] = _Record(value)
            if isinstance(value, MethodType):
                self.use(self._note(value, Step("{value}.__func__"), value.__func__))
                self._note(value, Step("{value}.__self__"), value.__self__)
            elif isinstance(value, HostCell):
                self._take(value, Step("{value}.get()"))
            elif isinstance(value, np.ndarray) and not value.ndim:
                self.use(value)
        return record

    def _note(self, owner: Any, step: Step, part: Any) -> Any:
        if not (isinstance(part, Expr) or (isinstance(part, ModuleType) and is_ours(part))):
            self._record(owner).parts.setdefault(step, (part, self.reader))
            if not is_constant(part):
                self._record(part)
        return part

    def _take(self, owner: Any, step: Step) -> Any:
        return self._note(owner, step, follow(step, owner))

    def _member(self, owner: Struct | StructField, table: str, name: str) -> Any:
        return self._take(self._take(owner, Step(f"{{value}}.{table}")), Step("{value}[{kept}]", name, f".{name}"))

    def _root(self, value: Any, holder: Any, way: str = "", name: str = "") -> None:
        """Starts at `value`, to which `way` leads from `holder`. That is held weakly, if it allows."""
        if id(value) not in self._roots:
            self._record(value)
            try:
                start = Step("{kept}()", weakref.ref(holder), name)
            except TypeError:
                start = Step("{kept}[0]", (holder,), name)
            self._roots[id(value)] = start, way

    def template(self, name: str, value: Any) -> None:
        """A kernel is compiled anew for another sequence, matrix or struct, so only the objects within those count."""
        if isinstance(value, list | tuple | Struct):
            for position, item in enumerate(value):
                self.template(f"{name}[{position}]", item)
        elif isinstance(value, MethodType):
            self.template(name, value.__self__)
        elif not (is_constant(value) or isinstance(value, (Matrix, *_ARRAYS))):
            self._root(value, value, name=name)

    def global_name(self, function: Callable[..., Any], name: str) -> Any:
        self._root(function.__globals__, function, ".__globals__")
        return self._take(function.__globals__, Step("{value}[{kept}]", name, name))

    def enclosing_name(self, function: Callable[..., Any], name: str) -> Any:
        """Raises `ValueError` if the enclosing function has not set it yet."""
        self._root(function.__closure__, function, ".__closure__")
        position = function.__code__.co_freevars.index(name)
        return self._take(function.__closure__, Step(f"{{value}}[{position}].cell_contents", after=name))

    def attribute(self, owner: Any, name: str, part: Any) -> Any:
        """Gives the part, as `item` does."""
        if not self.knows(owner):
            return part
        is_method = isinstance(part, MethodType | BuiltinMethodType) and part.__self__ is owner
        if isinstance(owner, Struct) and (name in owner._entries or name in owner._methods):
            if name in owner._entries:
                self.item(owner, name, part)
        elif isinstance(owner, StructField) and name in owner._fields:
            self._member(owner, "_fields", name)
        elif is_ours(owner) and not (isinstance(owner, _ARRAYS) and _is_key(part)):
            self.use(owner)
        elif is_method and isinstance(owner, CONTAINERS) and not isinstance(part, MethodType):
            if name not in _ONLY_ADD and not (isinstance(owner, dict) and name == "get"):
                self.use(owner)
        else:
            self._note(owner, _attribute(name), part)
            if is_method and isinstance(owner, CONTAINERS):
                self.use(owner)
        return part

    def stray(self, owner: Any, name: Callable[[], str]) -> None:
        """For an object whose origin is unknown, such as one that a library's function gave. It must stay freeable."""
        is_data = is_ours(owner) or is_constant(owner) or isinstance(owner, CONTAINERS)
        if not (is_data or self.knows(owner)) and type(owner).__weakrefoffset__:
            self._root(owner, owner, name=name())

    def item(self, owner: Any, key: Any, part: Any) -> Any:
        if not self.knows(owner):
            return part
        if isinstance(owner, Struct):
            self._member(owner, "_entries", key)
        elif _is_key(key) and not is_ours(owner):
            self._note(owner, _item(key), part)
        else:
            self.use(owner)
        return part

    def objects_within(self, value: Any) -> list[Any]:
        """Of a container that has been used."""
        parts = self._records[id(value)].parts.values() if isinstance(value, CONTAINERS) else ()
        return [part for part, _ in parts]

    def call(self, function: Any, args: Sequence[Any], result: Any) -> None:
        """After a call of a query, or of a method such as `settings.get`."""
        if is_query(function) and args and self.knows(owner := args[0]):
            name, rest = _QUERIES[id(function)], tuple(args[1:])
            if function is getattr and rest[0].isidentifier() and hasattr(owner, rest[0]):
                self.attribute(owner, rest[0], result)
            elif _is_key(rest) or function is isinstance:
                after = "".join(f", {snapshots.show(each)}" for each in rest) + ")"
                self._note(owner, Step(f"{name}({{value}}, *{{kept}})", rest, after, f"{name}("), result)
            else:
                self.use(owner)
        elif isinstance(function, BuiltinMethodType) and function.__name__ == "get" and self.knows(function.__self__):
            if _is_key(tuple(args)):
                self._note(function.__self__, Step("{value}.get(*{kept})", tuple(args), _item(args[0]).after), result)
            else:
                self.use(function.__self__)

    def use(self, value: Any) -> Any:
        """The kernel does something with the value other than take a part of it. Gives the value."""
        for each in (value,) if type(value) not in (tuple, list) or id(value) in self._records else value:
            if (record := self._records.get(id(each))) and not record.is_used:
                record.is_used = True
                self._open(record)
        return value

    def _open(self, record: _Record) -> None:
        value = record.value
        if isinstance(value, Matrix):
            self.use(self._take(value, Step("{value}._cells")))
        elif isinstance(value, Struct):
            self._use_data([self._member(value, "_entries", name) for name in value._entries])
        elif isinstance(value, StructField):
            self.use([self._member(value, "_fields", name) for name in value._fields])
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            record.contents = snapshots.of_array(value)
        elif isinstance(value, CONTAINERS) and not is_ours(value):
            try:
                record.contents = snapshots.of_plain(value)
            except (TypeError, RecursionError):
                self._open_container(value)

    def _open_container(self, value: Any) -> None:
        if not isinstance(value, list | tuple | dict):
            self.use(self._take(value, Step("dict({value})" if isinstance(value, Mapping) else "list({value})")))
            return
        self._take(value, Step("len({value})", None, ")", "len("))
        keys = list(value if isinstance(value, dict) else range(len(value)))[:_MOST_OBJECTS]
        self._use_data([self._take(value, _item(key)) for key in keys if _is_key(key)])

    def _use_data(self, parts: list[Any]) -> None:
        """Fields and other objects within a container count only as far as the kernel goes on to use them."""
        self.use([part for part in parts if isinstance(part, (Matrix, Struct, *CONTAINERS))])

    def _watch(self, step: Step, part: Any, reader: str, above: frozenset[int], ways: Counter[int]) -> Watch | None:
        if is_constant(part):
            return Watch(step, snapshots.of_plain(part), reader=reader)
        record = self._records[id(part)]
        if record.contents:
            return Watch(step, record.contents, reader=reader)
        # An object whose parts were read is known by them, so an equal one may take its place.
        if record.is_used and (isinstance(part, _ARRAYS) or not record.parts):
            return Watch(step, snapshots.of_identity(part), reader=reader)
        if id(part) in above or len(above) == _LONGEST_WAY or ways[id(part)] == _MOST_WAYS:
            return None
        ways[id(part)] += 1
        skip = snapshots.of_identity(part) if isinstance(part, _ARRAYS) else None
        inner = self._inner(record, above, ways)
        return Watch(step, None, inner, skip, reader) if inner else None

    def _inner(self, record: _Record, above: frozenset[int], ways: Counter[int]) -> tuple[Watch, ...]:
        value, parts, above = record.value, dict(record.parts), above | {id(record.value)}
        watches: list[Watch | None] = []
        elements = [step for step, (part, _) in parts.items() if step.is_position and is_constant(part)]
        if len(elements) > _FEW_ELEMENTS and type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biuf":
            index = tuple(np.array([np.atleast_1d(step.kept) for step in elements], np.intp).T.copy())
            read = np.array([parts.pop(step)[0] for step in elements], value.dtype)
            watches.append(Watch(Step("{value}[{kept}]", index), snapshots.of_elements(read)))
        watches += [self._watch(step, *part, above, ways) for step, part in parts.items()]
        return tuple(filter(None, watches))

    def finish(self) -> list[Watch]:
        """Lets go of the objects."""
        watches, ways = [], Counter[int]()
        for key, (start, way) in self._roots.items():
            record = self._records[key]
            inner = () if record.contents else self._inner(record, frozenset(), ways)
            if way or record.contents:
                inner = (Watch(Step("{value}" + way), record.contents, inner),) if inner or record.contents else ()
            if inner:
                watches.append(Watch(start, None, inner, _IS_GONE))
        self._records.clear()
        return watches
