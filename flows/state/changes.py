"""What a run has changed since its load. Only that is carried into a job whose code or params differ.

The `changes` of a node that was there at the load may hold:

- `set`: the steps that have new values, each with the layouts of what it held at the load, or None if it is new;
- `removed`: the steps that are gone;
- `contents`: true if its `note` or its `data` changed, which for a list means its length or its packed numbers;
- `length`: that of a list at the load;
- `order`: true if keys or attributes were rearranged.
"""

import itertools
import json
from collections import deque
from typing import Any

import xxhash
from ti_flows.state.containers import BASES, CLASS, SEQUENCES
from ti_flows.state.graph import Graph, Node, Value

ARRAYS = ("array", "view", "object array", "field", "ndarray", "texture", "given")
_CODE = ("module", "class", "function", "fixed", "method")
_SORTS = {"str": "text", "PosixPath": "text", "int": "number", "float": "number", "numpy": "number"}
_MOST_VISITED = 64


def digest(node: Node) -> int | None:
    return None if node.data is None else xxhash.xxh3_128_intdigest(node.data)


def layout(node: Node) -> str:
    """Of an array: its shape and type, and on the device its element's shape."""
    return json.dumps(node.about[: 2 if node.kind in ARRAYS[:3] else 3])


def layouts(graph: Graph, value: Value) -> dict[str, str]:
    """What sort of thing a value is, and the layouts of the arrays nearest within it, by the rest of their paths."""
    if isinstance(value, str):
        sort = _SORTS.get(value.partition(":")[0])
        return {"": sort} if sort else {}
    found, pending = {}, deque([("", value)])
    for _ in range(_MOST_VISITED):
        if not pending:
            break
        path, number = pending.popleft()
        node = graph.nodes[number]
        if node.kind in ARRAYS:
            found[path] = layout(node)
        elif node.kind not in _CODE:
            pending += ((path + step, child) for step, child in itertools.islice(node.edges(), _MOST_VISITED))
    return {"": "object"} | found


def note_changes(now: Graph, load: Graph) -> None:
    """The nodes of `load` have digests in place of their data."""
    known: dict[Value, dict[str, str]] = {}

    def is_same(value: Value | None, before: Value | None) -> bool:
        return now.nodes[value].origin == before if type(value) is int and before is not None else value == before

    def held(value: Value | None) -> dict[str, str] | None:
        if value is not None and value not in known:
            known[value] = layouts(load, value)
        return None if value is None else known[value]

    for node in now.nodes:
        if node.origin is None:
            continue
        before = load.nodes[node.origin]
        changes: dict[str, Any] = {
            "set": {
                step: held(before.parts.get(step))
                for step, value in node.parts.items()
                if not is_same(value, before.parts.get(step)) or not is_same(node.keys.get(step), before.keys.get(step))
            },
            "removed": [step for step in before.parts if step not in node.parts],
            "contents": (node.about, node.note, digest(node)) != (before.about, before.note, before.data),
            "order": _is_rearranged(node, before),
        }
        node.changes = {name: change for name, change in changes.items() if change} or None
        if node.changes and node.kind in SEQUENCES and before.kind == node.kind:
            node.changes["length"] = before.note[0]


def _is_rearranged(node: Node, before: Node) -> bool:
    """Whether what remains of the load's steps no longer comes first, in its order."""
    remaining = [step for step in before.parts if step in node.parts and step != CLASS]
    return (
        node.kind in BASES and node.kind not in (*SEQUENCES, "set") and remaining != list(node.parts)[: len(remaining)]
    )
