"""Where two captures differ."""

from collections import deque

from ti_flows.state.changes import digest
from ti_flows.state.graph import DEVICE, Node, Value, interpreting, parse
from ti_flows.store.format.checkpoints import PythonState

_WITHOUT_IDENTITY = ("tuple", "method", "library method", "weak reference", "live cell")


def differences(a: PythonState, b: PythonState) -> list[str]:
    """The paths at which they hold other values, share other objects or have keys in another order."""
    ours, theirs = parse(a), parse(b)
    found: list[str] = []
    paired, our_paired, their_paired, pending = {(0, 0)}, {0}, {0}, deque([(0, 0)])

    def agree(one: Value | None, other: Value | None) -> bool:
        """Two objects are paired when they are first met, and compared later."""
        if not (isinstance(one, int) and isinstance(other, int)):
            return one == other
        is_free = ours.nodes[one].kind in _WITHOUT_IDENTITY or (one not in our_paired and other not in their_paired)
        if is_free and (one, other) not in paired:
            paired.add((one, other))
            our_paired.add(one)
            their_paired.add(other)
            pending.append((one, other))
        return (one, other) in paired

    with interpreting():
        while pending:
            number, partner = pending.popleft()
            one, other = ours.nodes[number], theirs.nodes[partner]
            # Buffers whose values are stored apart are told by where they were at the load.
            is_moved = one.kind in DEVICE and one.origin != other.origin
            if is_moved or _contents(one) != _contents(other):
                found.append(ours.path(number))
                continue
            if one.kind != "set" and one.keys.keys() == other.keys.keys() and list(one.keys) != list(other.keys):
                found.append(ours.path(number))
            for step in one.parts | other.parts:
                has_same_key = agree(one.keys.get(step), other.keys.get(step))
                if not (agree(one.parts.get(step), other.parts.get(step)) and has_same_key):
                    found.append(ours.path(number, step))
    return list(dict.fromkeys(found))


def _contents(node: Node) -> tuple[object, ...]:
    return node.kind, node.about, node.note, digest(node)
