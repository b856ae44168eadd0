"""What a checkpoint cannot hold or bring back, and what the user is told of it."""

from collections.abc import Sequence

from ti_flows.messages import first_few
from ti_flows.state.graph import DEVICE, Graph, Node
from ti_flows.state.rebuilding import LOST, Rebuilder
from ti_flows.state.walking import STATE
from ti_flows.store.errors import Refused

_MOST_NAMED = 8
_ADVICE = "Keep such state in numbers, arrays, lists and dicts, or give its owner `state_dict` and `load_state_dict`."
_ONLY_FROM_THE_LOAD = ("fixed", "unsaveable", "function", "class", "module")


def _words(node: Node) -> str:
    if node.kind == "unsaveable":
        return str(node.about[0])
    return f"{node.about[0] if node.kind in ('fixed', 'named') else node.kind}, made after loading"


def _listed(graph: Graph, numbers: Sequence[int]) -> str:
    return first_few(numbers, _MOST_NAMED, lambda n: f"`{graph.path(n)}` ({_words(graph.nodes[n])})")


def _is_answered_for(graph: Graph, number: int) -> bool:
    """Whether it is an attribute of an object whose `state_dict` speaks for it."""
    parent, step = graph.ways[number]
    return step not in (STATE, ".__class__") and STATE in graph.nodes[parent].parts


def _is_within_a_loss(graph: Graph, number: int) -> bool:
    parent = graph.nodes[graph.ways[number][0]]
    return parent.origin is None and parent.kind in _ONLY_FROM_THE_LOAD


def _needed(graph: Graph) -> list[int]:
    """The losses after which a run surely goes on differently. An iterator that has not advanced is none."""
    found, asked = [], [False] * len(graph.nodes)
    for number, node in enumerate(graph.nodes):
        parent, step = graph.ways[number]
        asked[number] = step == STATE or asked[parent]
        if node.kind == "unsaveable" and not _is_answered_for(graph, number):
            is_as_loaded = node.origin is not None and node.note is not None and not node.changes
            if (node.about[1] and not is_as_loaded) or (asked[number] and node.origin is None):
                found.append(number)
    return found


class Notices:
    """Tells once of each thing that has appeared since the load, however often it is replaced by another like it."""

    def __init__(self, load: Graph) -> None:
        self._load = load
        self._told: set[tuple[int | None, str, str]] = set()

    def news(self, now: Graph) -> str | None:
        new = []
        for number, node in enumerate(now.nodes):
            if node.kind not in _ONLY_FROM_THE_LOAD or _is_answered_for(now, number) or _is_within_a_loss(now, number):
                continue
            if node.origin is None or node.kind == "unsaveable" != self._load.nodes[node.origin].kind:
                parent, step = now.ways[number]
                place = now.nodes[parent].origin, step if step.startswith(".") else "", _words(node)
                if place not in self._told:
                    self._told.add(place)
                    new.append(number)
        if not new:
            return None
        outcome = "A resumed run will lack that" if set(new).isdisjoint(_needed(now)) else "The run cannot be resumed"
        return f"Checkpoints cannot hold {_listed(now, new)}. {outcome}. {_ADVICE}"


def require_exact(rebuilder: Rebuilder) -> None:
    """Refuses a checkpoint from which the run would not go on as it would have."""
    saved = rebuilder.saved
    for number, node in enumerate(saved.nodes):
        if node.kind == "given":
            rebuilder.make([number])
        is_needed = node.kind in ("module", "class", "function", "asked") or (node.kind in DEVICE and node.data is None)
        if (is_needed and rebuilder.is_missing(number)) or (node.kind == "given" and rebuilder.things[number] is LOST):
            origin = saved.path(number) if node.origin is None else Graph([], saved.origins).path(node.origin)
            layout = f" of type {node.about[1]} and shape {node.about[0]}" if node.about else ""
            kind = {"asked": "object with a state_dict", "given": "array"}.get(node.kind, node.kind)
            raise Refused(
                f"The checkpoint does not fit this job, which has no {kind} `{origin}`{layout}. Nothing was changed."
            )
    if needed := _needed(saved):
        raise Refused(
            f"The run cannot go on exactly, because its checkpoint could not hold {_listed(saved, needed)}. "
            f"Nothing was changed. {_ADVICE}"
        )


def not_restored(rebuilder: Rebuilder, numbers: Sequence[int]) -> str | None:
    saved = rebuilder.saved

    def is_cause(number: int, node: Node) -> bool:
        if _is_answered_for(saved, number) or _is_within_a_loss(saved, number):
            return False
        if node.kind in ("fixed", "named") and node.origin is not None:  # It has no state, and this load does without.
            return False
        return node.kind in _ONLY_FROM_THE_LOAD or all(rebuilder.things.get(n) is not LOST for _, n in node.edges())

    lost = [number for number in numbers if rebuilder.things[number] is LOST and is_cause(number, saved.nodes[number])]
    if not lost:
        return None
    return f"The checkpoint does not hold {_listed(saved, lost)}. The run goes on with what loading left there."


def not_carried(paths: Sequence[str]) -> str | None:
    if not (names := [f"`{path}`" for path in dict.fromkeys(paths)]):
        return None
    return (
        f"The old run changed {first_few(names, _MOST_NAMED)}, but the path or the layout no "
        "longer matches. The new job's values are used there."
    )
