"""The user's objects as a graph of plain data, and that graph as a checkpoint's document and arrays."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.store.errors import Damaged, Refused
from ti_flows.store.format.checkpoints import PythonState

VERSION = 1
DEVICE = ("field", "ndarray", "texture")
"""The kinds of nodes that have memory on the device."""
_SMALL = 1 << 16
"""Data of fewer bytes shares the first array, so that a list of small arrays is not a file each."""

Value = str | int
"""The text of a leaf, or the number of a node."""
Bytes = NDArray[np.uint8]


@dataclass(slots=True)
class Node:
    """One object. It is not frozen: a walk first puts objects in `parts` and `keys`, and then their `Value`s."""

    kind: str
    about: Any = None
    """What never changes in the object, such as an array's shape."""
    parts: dict[str, Any] = field(default_factory=dict)
    """Its attributes and items, by their steps, such as `.u` and `[0]`."""
    keys: dict[str, Any] = field(default_factory=dict)
    """The keys of a dict's or a set's items, by their steps."""
    note: Any = None
    data: Any = None
    """With `note`, the contents that are not parts, such as an array's bytes."""
    origin: int | None = None
    """Its number in the graph of the load, if it was there."""
    changes: dict[str, Any] | None = None
    """Since the load. See `changes.py`."""

    def edges(self) -> Iterator[tuple[str, int]]:
        for step, value in self.parts.items():
            if type(value) is int:
                yield step, value
        for step, value in self.keys.items():
            if type(value) is int:
                yield f".<key>{step}", value

    def child(self, step: str) -> int | None:
        value = self.keys.get(step[6:]) if step.startswith(".<key>") else self.parts.get(step)
        return value if type(value) is int else None


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    """The first is the root."""
    ways: list[tuple[int, str]]
    """For each node, the node from which it was first reached, and the step."""

    def path(self, number: int, last: str = "") -> str:
        steps = [last]
        while number:
            number, step = self.ways[number]
            steps.append(step)
        return "".join(reversed(steps)).removeprefix(".").removesuffix(".<base>")


@dataclass(frozen=True)
class Saved(Graph):
    origins: list[tuple[int, str]]
    """The `ways` of the load."""


_WRITTEN = ("kind", "about", "parts", "keys", "note", "origin", "changes")


def dump(graph: Graph, origins: Sequence[tuple[int, str]]) -> PythonState:
    small, large, records = bytearray(), [], []
    for node in graph.nodes:
        record = {name: value for name in _WRITTEN if (value := getattr(node, name)) is not None and value != {}}
        if node.data is not None and node.data.size < _SMALL:
            record["data"] = [0, len(small), node.data.size]
            small += node.data.data
        elif node.data is not None:
            large.append(node.data)
            record["data"] = [len(large), 0, node.data.size]
        records.append(record)
    document = {"version": VERSION, "nodes": records, "ways": graph.ways, "origins": origins}
    small.append(0)  # So that no array is empty.
    return PythonState(json.dumps(document, separators=(",", ":")).encode(), [np.frombuffer(small, np.uint8), *large])


_FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, SyntaxError, RecursionError)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise Damaged(f"The checkpoint's Python state is damaged ({type(error).__name__}: {error}).") from None


@contextmanager
def interpreting() -> Iterator[None]:
    """A document that could be read may be sound although it cannot be used, so it must not be dropped as damaged."""
    try:
        yield
    except _FAULTS as error:
        raise Refused(
            f"The checkpoint's Python state does not fit this job's objects ({type(error).__name__}: {error})."
        ) from error


def parse(state: PythonState) -> Saved:
    with _reading():
        document = json.loads(state.document)
        if document["version"] > VERSION:
            raise Refused("The checkpoint's Python state is in a newer format. Upgrade ti-runtime to read it.")
        saved = Saved([Node(**record) for record in document["nodes"]], document["ways"], document["origins"])
        for ways in (saved.ways, saved.origins):
            if not all(0 <= parent < max(n, 1) and type(step) is str for n, (parent, step) in enumerate(ways)):
                raise ValueError("a path leads nowhere")
        if len(saved.ways) != len(saved.nodes) or saved.nodes[0].kind != "root":
            raise ValueError("nodes are missing")
        for node in saved.nodes:
            if not all(0 <= number < len(saved.nodes) for _, number in node.edges()):
                raise ValueError("a reference leads nowhere")
            if node.origin is not None and not 0 <= node.origin < len(saved.origins):
                raise ValueError("an origin is unknown")
            if node.data is not None:
                array, start, size = node.data
                node.data = np.frombuffer(state.arrays[array], np.uint8, size, start)
        return saved


def as_bytes(values: Any) -> Bytes:
    """Those of a new array in C's order, without a copy."""
    return np.frombuffer(values.reshape(-1).view(np.uint8), np.uint8) if values.nbytes else np.empty(0, np.uint8)
