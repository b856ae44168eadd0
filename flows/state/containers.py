"""Instances and Python's containers: what is in them, and how they are made and filled without running their code."""

import argparse
import enum
import sys
import types
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from ti_flows.state import leaves
from ti_flows.state.graph import Node, as_bytes

BASES: dict[str, Any] = {
    base.__name__: base
    for base in (OrderedDict, defaultdict, dict, list, deque, set, tuple, types.SimpleNamespace, object)
}
"""The built-in types on which a class may rest. Any other keeps state where Python cannot see it."""
PLAIN_CLASSES = (*BASES.values(), Counter, ChainMap, UserDict, UserList, argparse.Namespace)
SEQUENCES = ("list", "deque", "tuple")
CLASS = ".__class__"
_PACKED_FROM = 64
_LONGEST_KEY = 200
_PACKED: dict[type, Any] = {float: np.float64, int: np.int64, bool: np.bool_, complex: np.complex128}
_NUMPY_NUMBERS = {np.dtype(code).type for code in "?bBhHiIlLefdFD"}

Layout = tuple[Any, dict[str, Any]]
"""Of a class: its built-in base, or None if that is not one of `BASES`, and its slots."""


def is_sparse_matrix(cls: type) -> bool:
    """SciPy's keep all their state in attributes. Only code that has imported them can have one."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and issubclass(cls, sparse.spmatrix | sparse.sparray)


def layout_of(cls: type) -> Layout:
    slots = {
        name: slot
        for owner in reversed(cls.__mro__)
        if "__slots__" in vars(owner)
        for name, slot in vars(owner).items()
        if isinstance(slot, types.MemberDescriptorType)
    }
    for owner in cls.__mro__:
        if BASES.get(owner.__name__) is owner:
            return owner, slots
        if isinstance(vars(owner).get("__new__"), types.BuiltinFunctionType):
            break
    return None, slots


def _namespace(thing: Any) -> dict[str, Any] | None:
    return object.__getattribute__(thing, "__dict__") if type(thing).__dictoffset__ else None


def attributes(thing: Any, slots: Mapping[str, Any]) -> dict[str, Any]:
    namespace = _namespace(thing)
    found = {f".{name}": value for name, value in list(namespace.items())} if namespace is not None else {}
    for name, slot in slots.items():
        try:
            found[f".{name}"] = slot.__get__(thing)
        except AttributeError:  # It has not been set.
            continue
    return found


def describe(thing: Any, layout: Layout) -> Node:
    base, slots = layout
    node = Node(base.__name__)
    if issubclass(base, dict):
        _add_keyed(node, list((OrderedDict if base is OrderedDict else dict).items(thing)), "[]")
    elif base is set:
        _add_keyed(node, [(item, None) for item in base.__iter__(thing)], "{}")
    elif node.kind in SEQUENCES:
        _add_items(node, list(base.__iter__(thing)))
    if base is deque:
        node.about = thing.maxlen
    if base is defaultdict:
        node.parts[".default_factory"] = thing.default_factory
    if base is not object and _namespace(thing) is thing:  # The recipe for a dict whose keys are attributes.
        node.about = "its own attributes"
    elif type(thing).__dictoffset__ or slots:
        node.parts |= attributes(thing, slots)
    if type(thing) is not base:
        node.parts[CLASS] = type(thing)
    return node


def _add_keyed(node: Node, items: Iterable[tuple[Any, Any]], brackets: str) -> None:
    for position, (key, value) in enumerate(items):
        if isinstance(key, enum.Enum):
            text = f"{type(key).__name__}.{key.name}"
        elif type(key) is str:
            text = repr(key)
        elif (leaf := leaves.encode(key)) is None:
            text = f"<{position}>"
        else:  # The `repr` of a set or a function differs between processes, and a huge integer has none.
            text = leaf if len(leaf) > _LONGEST_KEY or "frozenset:" in leaf or "random:" in leaf else repr(key)
        if (step := text.join(brackets)) in node.keys:  # as for two NaNs
            step = f"<{position}>".join(brackets)
        node.keys[step], node.parts[step] = key, value


def _add_items(node: Node, items: list[Any]) -> None:
    """A long run of numbers of one type is kept as an array."""
    node.note = [len(items), None]
    if len(items) >= _PACKED_FROM and len(kinds := set(map(type, items))) == 1:
        kind = kinds.pop()
        if kind in _NUMPY_NUMBERS or (kind in _PACKED and (kind is not int or max(map(abs, items)) < 2**63)):
            values = np.array(items, _PACKED.get(kind, kind))
            node.note, node.data = [len(items), values.dtype.str, kind in _PACKED], as_bytes(values)
            return
    node.parts = {f"[{index}]": item for index, item in enumerate(items)}


def _items(node: Node, parts: Mapping[str, Any]) -> list[Any]:
    if node.data is None:
        return [parts.get(f"[{index}]") for index in range(min(node.note[0], len(node.parts)))]
    values = node.data.view(leaves.dtype_from(node.note[1]))
    return values.tolist() if node.note[2] else list(values)


def make(node: Node, parts: Mapping[str, Any]) -> Any:
    base = BASES[node.kind]
    cls = parts.get(CLASS, base)
    if cls is not base and layout_of(cls)[0] is not base:
        raise TypeError(f"{cls.__name__} is no {node.kind}")
    if base is tuple:
        return tuple.__new__(cls, _items(node, parts))
    thing = base.__new__(cls)
    if base is deque:
        deque.__init__(thing, (), node.about)
    elif node.about:
        object.__setattr__(thing, "__dict__", thing)
    return thing


def fill(thing: Any, node: Node, parts: Mapping[str, Any], keys: Mapping[str, Any]) -> None:
    base = BASES[node.kind]
    if (cls := parts.get(CLASS, base)) is not type(thing):
        object.__setattr__(thing, "__class__", cls)
    named = {step[1:]: value for step, value in parts.items() if step[0] == "." and step != CLASS}
    if base is defaultdict:
        object.__setattr__(thing, "default_factory", named.pop("default_factory", None))
    if issubclass(base, dict):
        plain: Any = OrderedDict if base is OrderedDict else dict
        plain.clear(thing)
        for step, value in parts.items():
            if step in keys:
                plain.__setitem__(thing, keys[step], value)
    elif base is set and set(thing) != set(keys.values()):  # One that is left alone keeps its order.
        set.clear(thing)
        set.update(thing, keys.values())
    elif base in (list, deque):
        items = _items(node, parts)
        base.clear(thing)
        base.extend(thing, items)
    if cls is not base or base is types.SimpleNamespace or base is OrderedDict:
        _set_attributes(thing, named)


def _set_attributes(thing: Any, named: dict[str, Any]) -> None:
    slots = layout_of(type(thing))[1]
    present = attributes(thing, slots) if slots else {}
    for name, slot in slots.items():
        if name in named:
            slot.__set__(thing, named.pop(name))
        elif f".{name}" in present:
            slot.__delete__(thing)
    if (namespace := _namespace(thing)) is not None and namespace is not thing:
        namespace.clear()
        namespace.update(named)
