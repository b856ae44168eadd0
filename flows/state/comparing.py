"""Where two captures differ."""

from collections import deque

from ti_flows.state.changes import digest
from ti_flows.state.graph import Node, Value, parse, reading
from ti_flows.store.format.checkpoints import PythonState


def differences(a: PythonState, b: PythonState) -> list[str]:
    """The paths at which they hold other values, share other objects or have keys in another order."""
    ours, theirs = parse(a), parse(b)
    found: dict[str, None] = {}
    partners, taken, pending = {0: 0}, {0}, deque([0])

    def agree(one: Value | None, other: Value | None) -> bool:
        if not (isinstance(one, int) and isinstance(other, int)):
            return one == other
        if ours.nodes[one].kind in _WITHOUT_IDENTITY or (one not in partners and other not in taken):
            if (one, other) not in compared:
                compared.add((one, other))
                pending.append(one)
                others.append(other)
            partners[one] = other
            taken.add(other)
        return partners.get(one) == other

    compared: set[tuple[int, int]] = set()
    others = deque([0])
    with reading():
        while pending:
            number = pending.popleft()
            one, other = ours.nodes[number], theirs.nodes[others.popleft()]
            # Buffers whose values are stored apart are told by where they were at the load.
            is_moved = one.kind in ("field", "ndarray", "texture") and one.origin != other.origin
            if is_moved or _contents(one) != _contents(other):
                found[ours.path(number).removesuffix(".<base>")] = None
                continue
            if one.kind != "set" and one.keys.keys() == other.keys.keys() and list(one.keys) != list(other.keys):
                found[ours.path(number)] = None
            for step in one.parts | other.parts:
                has_same_key = agree(one.keys.get(step), other.keys.get(step))
                if not (agree(one.parts.get(step), other.parts.get(step)) and has_same_key):
                    found[ours.path(number, step)] = None
    return list(found)


_WITHOUT_IDENTITY = ("tuple", "method", "library method", "weak reference", "live cell")


def _contents(node: Node) -> tuple[object, ...]:
    return node.kind, node.about, node.note, digest(node)
