"""Finds or makes the object of each saved node, and then gives the objects their saved contents."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ti_flows.state import code, containers, leaves, numerics
from ti_flows.state.graph import DEVICE, Node, Saved, Value, interpreting
from ti_flows.state.walking import STATE, Walked, can_be_asked, detached

from ti_runtime import tooling

LOST: Any = object()
"""In place of an object that can be neither found nor made."""
_KINDS = code.KINDS | numerics.KINDS
_IMMUTABLE = (
    "tuple", "view", "method", "library method", "weak reference", "member", "named", "Generator", "given",
    "live cell", "component", "snode",
)  # fmt: skip
_NEVER_FILLED = ("root", "fixed", "unsaveable", "asked", "given", "live cell", "component", "snode")


@dataclass(frozen=True)
class Filling:
    """What one object is to hold."""

    thing: Any
    node: Node
    parts: dict[str, Any]
    keys: dict[str, Any]


class Rebuilder:
    def __init__(
        self, saved: Saved, load: Walked, own: code.Ownership, given: Mapping[str, Any], inherited: bool
    ) -> None:
        self.saved, self.load, self._own, self._given, self._inherited = saved, load, own, given, inherited
        self.matches = self._match()
        """For each saved node, the node of this process's load that stands for the same object."""
        self.things: dict[int, Any] = {}
        self._companions = {
            child: (number, step)
            for number, node in enumerate(saved.nodes)
            if node.kind == "field"
            for step, child in node.edges()
            if step in tooling.COMPANIONS
        }

    def _match(self) -> list[int | None]:
        places: list[int | None] = [0]
        for parent, step in self.saved.origins[1:]:
            above = places[parent]
            places.append(None if above is None else self.load.nodes[above].child(step))
        matches: list[int | None] = []
        taken: set[int] = set()
        for node in self.saved.nodes:
            place = None if node.origin is None else places[node.origin]
            if place is None or place in taken or not _fits(node, self.load.nodes[place]):
                matches.append(None)
            else:
                matches.append(place)
                taken.add(place)
        return matches

    def is_missing(self, number: int) -> bool:
        """Whether it was there when the saving process loaded, and this one has nothing like it."""
        node = self.saved.nodes[number]
        return node.origin is not None and self.matches[number] is None and node.kind not in _IMMUTABLE

    def _needs(self, number: int) -> list[int]:
        """The nodes without whose objects it cannot be made."""
        node = self.saved.nodes[number]
        if self.matches[number] is not None and (self._inherited or node.kind not in _IMMUTABLE):
            return []
        if number in self._companions:
            return [self._companions[number][0]]
        return [child for step in _ingredients(node) if (child := node.child(step)) is not None]

    def make(self, wanted: Iterable[int]) -> None:
        """With a stack of its own, since tuples may be nested to any depth."""
        started: set[int] = set()
        stack = list(wanted)[::-1]
        while stack:
            if (number := stack[-1]) in self.things:
                stack.pop()
                continue
            needs = self._needs(number)
            if waiting := [each for each in needs if each not in self.things]:
                if number in started:
                    raise ValueError("an object is made of itself")
                started.add(number)
                stack += waiting
                continue
            thing = self.things[number] = LOST if any(self.things[n] is LOST for n in needs) else self._make(number)
            if (node := self.saved.nodes[number]).kind == "field" and thing is not LOST:
                tooling.place(thing, node.about, node.note)

    def _make(self, number: int) -> Any:
        node, match = self.saved.nodes[number], self.matches[number]
        if match is not None and (self._inherited or node.kind not in _IMMUTABLE):
            return self.load.things[match]
        if self.is_missing(number) and (self._inherited or (node.kind in DEVICE and node.data is None)):
            return LOST
        if node.kind in DEVICE and not (node.kind == "field" and node.note[2:]):  # A tree checks its own bytes.
            _require_size(node)
        if number in self._companions:
            owner, step = self._companions[number]
            return getattr(self.things[owner], step[1:])
        parts = {step: self.part(number, step) for step in _ingredients(node)}
        if match is not None and self._is_as_loaded(node, match, parts):
            return self.load.things[match]
        if node.kind == "given":
            found = self._given.get(node.about[3])
            return found if found is not None and tooling.take_apart(found).about[:3] == node.about[:3] else LOST
        if node.kind in containers.BASES:
            if node.kind == "object" and not self._is_rebuilt(parts.get(containers.CLASS, object)):
                raise TypeError("a class is not the user's")
            return containers.make(node, parts)
        if node.kind == "closure":
            return self._own.closure(node, parts) or LOST
        if node.kind in tooling.MAKERS:
            return tooling.MAKERS[node.kind](node.about, parts)
        make = None if node.kind in _NEVER_FILLED else _KINDS[node.kind][0]
        made = make(node, parts) if make else NotImplemented
        return LOST if made is NotImplemented else made

    def _is_rebuilt(self, cls: type) -> bool:
        return cls in containers.PLAIN_CLASSES or self._own.has_class(cls) or containers.is_sparse_matrix(cls)

    def _is_as_loaded(self, node: Node, match: int, parts: Mapping[str, Any]) -> bool:
        loaded, held = self.load.nodes[match], self.load.held[match]
        if node.data is not None or list(loaded.parts) != list(node.parts):
            return False
        return all(
            leaves.encode(part) == loaded.parts[step] or tooling.identity(part) == tooling.identity(held[step])
            for step, part in parts.items()
        )

    def value(self, value: Value) -> Any:
        return leaves.decode(value) if isinstance(value, str) else self.things[value]

    def part(self, number: int, step: str) -> Any:
        """A job may be resumed from another folder or machine, so a path that it never changed is this process's."""
        node, match = self.saved.nodes[number], self.matches[number]
        value = node.parts[step]
        if match is not None and isinstance(value, str) and "/" in value:
            fresh, is_changed = self.load.nodes[match].parts.get(step), step in (node.changes or {}).get("set", ())
            if not is_changed and all(_has_path(each) for each in (value, fresh)):
                return self.value(fresh)  # type: ignore[arg-type]
        return self.value(value)

    def whole(self, number: int) -> Filling:
        """All that was saved of it. Where that is lost, it keeps what the load gave it."""
        node, match = self.saved.nodes[number], self.matches[number]
        keys = {step: key for step, value in node.keys.items() if (key := self.value(value)) is not LOST}
        parts = {}
        for step in node.parts:
            if (part := self.part(number, step)) is not LOST:
                parts[step] = part
            elif match is not None and step in self.load.held[match]:
                parts[step] = fresh_part(self.load, match, step)
        return Filling(self.things[number], node, parts, keys)


def fresh_part(load: Walked, number: int, step: str) -> Any:
    value = load.nodes[number].parts[step]
    return leaves.decode(value) if has_random_function(value) else load.held[number][step]


def fresh_key(load: Walked, key: Value) -> Any:
    return leaves.decode(key) if isinstance(key, str) else load.things[key]


def _ingredients(node: Node) -> list[str]:
    """The steps of the parts that it is made of. It is given the others later, so those may lead back to it."""
    if node.kind == "tuple":
        return [step for step in node.parts if step[0] == "[" or step == containers.CLASS]
    if node.kind == "closure":
        return [step for step in node.parts if step.startswith(code.CLOSURE)]
    if node.kind in (*_IMMUTABLE, "struct field", "partial") and node.kind != "view":
        return list(node.parts)
    return [step for step in (containers.CLASS, numerics.BASE) if step in node.parts]


def _require_size(node: Node) -> None:
    shape, dtype, element = node.about[:3]
    size = 0 if shape is None else math.prod([*shape, *element]) * tooling.DTYPES[dtype].size
    if size != (0 if node.data is None else node.data.size):
        raise ValueError("an array has the wrong size")


def _has_path(value: Value | None) -> bool:
    return isinstance(value, str) and leaves.holds(value, leaves.is_absolute_path)


def has_random_function(value: Value) -> bool:
    return isinstance(value, str) and "random:" in value and leaves.holds(value, leaves.is_random_function)


def _fits(node: Node, loaded: Node) -> bool:
    if node.kind == loaded.kind == "field" and loaded.about[0] is None:  # It gets its place later.
        return bool(node.about[1:3] == loaded.about[1:3])
    return (node.kind, node.about) == (loaded.kind, loaded.about)


def apply(fillings: list[Filling]) -> None:
    """Keys are hashed only when their attributes are back, and objects are asked only when all else is."""
    with interpreting():
        for each in sorted(fillings, key=lambda each: bool(each.keys)):
            _fill(each.thing, each.node, {step: v for step, v in each.parts.items() if step != STATE}, each.keys)
    for each in reversed(fillings):
        if STATE in each.parts and can_be_asked(type(each.thing)):
            each.thing.load_state_dict(detached(each.parts[STATE], {}))


def _fill(thing: Any, node: Node, parts: dict[str, Any], keys: dict[str, Any]) -> None:
    if node.kind in _NEVER_FILLED:
        return
    if node.kind in containers.BASES:
        containers.fill(thing, node, parts, keys)
    elif node.kind in tooling.MAKERS:
        tooling.fill(thing, node.about, parts)
        if node.data is not None:
            tooling.write_values(thing, node.data)
    elif fill := _KINDS[node.kind][1]:
        fill(thing, node, parts)
