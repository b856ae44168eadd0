"""Finds all that the user's objects reach, breadth first, and describes each object as a node."""

import enum
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
from ti_flows.state import code, containers, foreign, leaves, numerics
from ti_flows.state.graph import Graph, Node

from ti_runtime import tooling

STATE = ".state_dict()"
_LAST_RESORT = (".<base>", ".<whole>", ".<array>", ".<key>", ".<type>", ".<methods>", ".__class__", ".__bases__")
"""Steps that name an object only if no other does."""


@dataclass(frozen=True)
class Walked(Graph):
    things: list[Any]
    numbers: dict[int, int]
    """By the identity of each of `things`."""
    views: dict[int, tooling.View]
    """Of the nodes that have memory on the device."""
    held: list[dict[str, Any]]
    """The parts of each node as objects. Only the load has them."""


def detached(value: Any, copies: dict[int, Any]) -> Any:
    """A copy of its containers and NumPy arrays, so that `load_state_dict` is never given the object's own."""
    kind = type(value)
    if kind in (dict, OrderedDict):
        copy = kind((key, detached(each, copies)) for key, each in value.items())
    elif kind in (list, tuple):
        copy = kind(detached(each, copies) for each in value)
    elif kind in (set, deque, np.ndarray):
        copy = value.copy("K") if kind is np.ndarray else value.copy()
    else:
        return value
    copies[id(copy)] = copy
    return copy


def can_be_asked(cls: type) -> bool:
    return callable(getattr(cls, "state_dict", None)) and callable(getattr(cls, "load_state_dict", None))


class Walker:
    """For one walk. Without a `load`, it is the walk of the load."""

    def __init__(self, own: code.Ownership, given: Mapping[str, Any], load: Walked | None, asks: bool = True) -> None:
        self._own, self._load, self._asks = own, load, asks
        self._given = {id(array): name for name, array in given.items()}
        self._describers: dict[type, Callable[[Any], Node]] = {}
        self._copies: dict[int, Any] = {}
        self._found = Walked([], [], [], {}, {}, [])
        self._origins: list[int | None] = []
        self._shared = {id(each) for each in (sys.modules, sys.path, sys.argv)}

    def walk(self, roots: Mapping[str, Any]) -> Walked:
        found = self._found
        found.things.append(roots)
        found.ways.append((0, ""))
        self._origins.append(0)
        deferred: deque[tuple[int, dict[str, Any], str, str]] = deque()
        while (number := len(found.nodes)) < len(found.things) or deferred:
            if number == len(found.things):
                parent, values, step, way = deferred.popleft()
                values[step] = self._number(values[step], parent, way)
                continue
            node = self._describe(found.things[number]) if number else Node("root", parts=dict(roots))
            found.nodes.append(node)
            if self._load is None:
                found.held.append(dict(node.parts))
            else:
                node.origin = self._origins[number]
            for values, prefix in ((node.parts, ""), (node.keys, ".<key>")):
                for step, thing in values.items():
                    if (leaf := leaves.encode(thing)) is not None:
                        values[step] = leaf
                    elif prefix or step in _LAST_RESORT or (not number and step.startswith("<")):
                        deferred.append((number, values, step, prefix + step))
                    else:
                        values[step] = self._number(thing, number, step)
        return found

    def _number(self, thing: Any, parent: int, step: str) -> int:
        found, load, identity = self._found, self._load, tooling.identity(thing)
        number = found.numbers.setdefault(identity, len(found.things))
        if number == len(found.things):
            found.things.append(thing)
            found.ways.append((parent, step))
            origin = load.numbers.get(identity) if load else None
            if load and identity in self._copies and (above := self._origins[parent]) is not None:
                # Each answer of `state_dict` is new, so what is in it is known by its path.
                origin = load.nodes[above].child(step)
                if origin is not None and not _is_alike(load.things[origin], thing):
                    origin = None
            self._origins.append(origin)
        return number

    def _describe(self, thing: Any) -> Node:
        if id(thing) in self._shared:
            return Node("fixed", ["part of sys"])
        kind = type(thing)
        if kind not in self._describers:
            self._describers[kind] = self._describer(kind)
        return self._describers[kind](thing)

    def _describer(self, kind: type) -> Callable[[Any], Node]:
        is_code = issubclass(kind, type | ModuleType | enum.Enum)
        if not is_code and any(str(each.__module__).partition(".")[0] == "ti_runtime" for each in kind.__mro__):
            return self._of_runtime
        layout = containers.layout_of(kind)
        is_plain = kind in containers.PLAIN_CLASSES or issubclass(kind, dict | list | tuple)
        is_plain = is_plain or containers.is_sparse_matrix(kind)
        is_open = layout[0] is not None and not is_code and (is_plain or self._own.has_class(kind))
        if self._asks and not is_code and can_be_asked(kind):
            return lambda thing: self._ask(thing, layout if is_open else None)
        if is_open:
            return lambda thing: containers.describe(thing, layout)
        if kind is MappingProxyType:
            return lambda thing: Node("fixed", ["mappingproxy"], {f"[{key!r}]": each for key, each in thing.items()})
        if kind is frozenset:
            return lambda thing: replace(containers.describe(set(thing), (set, {})), kind="fixed", about=["frozenset"])
        if kind is FunctionType:
            return self._function
        return lambda thing: code.describe(thing, self._own) or numerics.describe(thing) or foreign.describe(thing)

    def _function(self, thing: FunctionType) -> Node:
        node = code.describe(thing, self._own)
        assert node
        if self._load and self._origins[len(self._found.nodes)] is None and (name := self._own.name_of(thing)):
            node.kind, node.about = "closure", name
        return node

    def _of_runtime(self, thing: Any) -> Node:
        number = len(self._found.nodes)
        pieces = tooling.take_apart(thing)
        if id(thing) in self._given and self._load and self._origins[number] is None:
            return Node("given", [*pieces.about[:3], self._given[id(thing)]])
        if pieces.view is not None:
            self._found.views[number] = pieces.view
        if pieces.kind == "struct" and self._load and id(pieces.parts[".<type>"]) not in self._load.numbers:
            pieces.parts[".<type>"] = None  # It only serves to check arguments.
        return Node(pieces.kind, pieces.about, pieces.parts, note=pieces.placing)

    def _ask(self, thing: Any, layout: containers.Layout | None) -> Node:
        if self._load is None:
            try:
                return Node("asked", parts={STATE: detached(thing.state_dict(), self._copies)})
            except Exception:  # It may have no answer until `init` has run. A later failure is not hidden.
                return Node("asked")
        if self._origins[len(self._found.nodes)] is not None:
            node = Node("asked")
        elif layout is None:
            return foreign.describe(thing)
        else:  # Its constructor will not run, so it needs its attributes as well.
            node = containers.describe(thing, layout)
        node.parts[STATE] = detached(thing.state_dict(), self._copies)
        return node


def _is_alike(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or type(a) is tuple:
        return False
    return type(a) is not np.ndarray or (a.shape, a.dtype, a.strides) == (b.shape, b.dtype, b.strides)
