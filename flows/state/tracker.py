"""Remembers the user's objects as they were loaded, to capture their state later or to bring it back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ti_flows.state import changes
from ti_flows.state.code import Ownership
from ti_flows.state.generators import Generators
from ti_flows.state.graph import Graph, Node, as_bytes, dump, parse, reading
from ti_flows.state.inheriting import Inheritance
from ti_flows.state.names import field_paths
from ti_flows.state.rebuilding import (
    DEVICE,
    LOST,
    Filling,
    Rebuilder,
    apply,
    fresh_key,
    fresh_part,
    has_random_function,
)
from ti_flows.state.walking import STATE, Walked, Walker
from ti_flows.store.errors import Refused
from ti_flows.store.format.checkpoints import PythonState

from ti_runtime import tooling

Warn = Callable[[str], None]
_MOST_NAMED = 8
_ADVICE = "Keep such state in numbers, arrays, lists and dicts, or give its owner `state_dict` and `load_state_dict`."


@dataclass(frozen=True)
class Unsaveable:
    path: str
    kind: str
    """In words, such as "a generator"."""
    has_state: bool
    """Whether a run that uses it surely goes on differently without it."""


class Tracker:
    """It is made after loading and before `init`. A process that resumes calls `restore` in place of `init`."""

    def __init__(self, modules: Sequence[ModuleType], model: object, given: Mapping[str, Any]) -> None:
        self._own, self._given, self._generators = Ownership(modules), dict(given), Generators()
        self._roots = {"model": model, "": modules[0], **{f"<{module.__name__}>": module for module in modules[1:]}}
        self._roots |= {"<random>": self._generators.python, "<numpy.random>": self._generators.numpy}
        self._load = load = Walker(self._own, {}, None).walk(self._roots)
        for node in load.nodes:
            node.data = changes.digest(node)
        self.device_arrays = self._name_device_arrays(vars(modules[0]), model)
        """Those of the load, by their paths at the load. The caller stores their values, and loads them first."""
        self.unsaveable = [
            Unsaveable(load.path(number), *node.about)
            for number, node in enumerate(load.nodes)
            if node.kind == "unsaveable"
        ]
        self._kept = set(self.device_arrays.values())
        self._warned: set[tuple[int | None, str]] = set()
        self._namespaces = {id(vars(module)) for module in modules}
        self._namespaces |= {
            id(load.things[n].__globals__) for n, node in enumerate(load.nodes) if node.kind == "function"
        }
        self._route_random_functions()

    def _name_device_arrays(self, variables: Mapping[str, Any], model: object) -> dict[str, tooling.View]:
        walks = [self._load]
        if any(node.kind == "asked" for node in self._load.nodes):  # Their kernels use their fields all the same.
            walks.append(Walker(self._own, {}, None, asks=False).walk(self._roots))
        fields = {view for walk in walks for number, view in walk.views.items() if walk.nodes[number].kind == "field"}
        named = {path: view for view, (path, _) in field_paths(variables, model, self._own.has_module, fields).items()}
        seen = set(named.values())
        for walk in reversed(walks):
            for number, view in walk.views.items():
                if view not in seen:
                    seen.add(view)
                    name = walk.path(number)
                    while name in named:  # The variable `model` and the model may differ.
                        name = f"<module>.{name}"
                    named[name] = view
        return named

    def _route_random_functions(self) -> None:
        """`from random import gauss` has bound the function of the usual generator."""
        for number, node in enumerate(self._load.nodes):
            if any(map(has_random_function, node.parts.values())) and node.data is None:
                keys = {step: fresh_key(self._load, key) for step, key in node.keys.items()}
                parts = {step: fresh_part(self._load, number, step) for step in node.parts}
                apply([Filling(self._load.things[number], node, parts, keys)])

    def give(self, arrays: Mapping[str, Any]) -> None:
        """Replaces the job's own arrays."""
        self._given = dict(arrays)

    def running(self) -> AbstractContextManager[None]:
        """Within it, the global random generators of Python and NumPy are the job's."""
        return self._generators.active(self._namespaces)

    def capture(self, warn: Warn) -> PythonState:
        self._generators.gather()
        now = Walker(self._own, self._given, self._load).walk(self._roots)
        for number, view in now.views.items():
            if view not in self._kept:
                now.nodes[number].data = as_bytes(tooling.read_values(view))
        changes.note_changes(now, self._load)
        late = {(now.nodes[now.ways[n][0]].origin, _words(now.nodes[n])): n for n in reversed(_late_losses(now))}
        if new := sorted(number for key, number in late.items() if key not in self._warned):
            self._warned |= late.keys()
            warn(f"Checkpoints cannot hold {_listed(now, new)}. {_ADVICE}")
        return dump(now, self._load.ways)

    def restore(self, state: PythonState, warn: Warn, *, inherited: bool) -> None:
        """With `inherited`, the code or the params may differ, and only what the old run changed is brought back."""
        saved = parse(state)
        self._generators.gather()
        with reading():
            rebuilder = Rebuilder(saved, self._load, self._given, inherited)
            if inherited:
                inheritance = Inheritance(rebuilder)
                fillings, restored = inheritance.fillings(), inheritance.made
            else:
                restored = list(range(len(saved.nodes)))
                _require_fit(rebuilder)
                rebuilder.make(restored)
                fillings = [rebuilder.whole(n) for n in restored if rebuilder.things[n] is not LOST]
            lost = [n for n in restored if rebuilder.things[n] is LOST and _is_cause(rebuilder, n)]
            if not inherited:
                _require_state(rebuilder)
        apply(fillings)
        self._generators.publish()
        if lost:
            warn(f"The checkpoint does not hold {_listed(saved, lost)}. The run goes on with what loading left there.")
        if inherited and inheritance.left:
            warn(
                f"The old run changed {_some([f'`{path}`' for path in inheritance.left], len(inheritance.left))}, but "
                "the path or the layout no longer matches. The new job's values are used there."
            )


def _words(node: Node) -> str:
    if node.kind == "unsaveable":
        return str(node.about[0])
    name = node.about[0] if node.kind in ("fixed", "named") else node.kind
    return f"made after loading: {name}"


def _late_losses(now: Walked) -> list[int]:
    """The nodes that no other process will find or make, apart from those that only such nodes lead to."""
    hidden, found = [False] * len(now.nodes), []
    for number, node in enumerate(now.nodes):
        hidden[number] = hidden[now.ways[number][0]] and node.origin is None
        is_code = node.kind in ("fixed", "unsaveable", "function", "class", "module")
        if is_code and node.origin is None and not hidden[number]:
            hidden[number] = True
            if not _is_answered_for(now, number):
                found.append(number)
    return found


def _is_answered_for(graph: Graph, number: int) -> bool:
    """Whether it is an attribute of an object whose `state_dict` speaks for it."""
    parent, step = graph.ways[number]
    return step != STATE and STATE in graph.nodes[parent].parts and step != ".__class__"


def _is_cause(rebuilder: Rebuilder, number: int) -> bool:
    """Whether it is lost for itself, and not for a part of it."""
    saved, node = rebuilder.saved, rebuilder.saved.nodes[number]
    if _is_answered_for(saved, number) or (node.origin is not None and node.kind in ("fixed", "named")):
        return False
    if node.kind in ("fixed", "unsaveable", "function", "class", "module"):
        above = saved.ways[number][0]
        return not (rebuilder.things.get(above) is LOST and saved.nodes[above].kind in ("fixed", "function", "class"))
    return not any(rebuilder.things.get(child) is LOST for _, child in node.edges())


def _some(names: Iterable[str], count: int) -> str:
    shown = list(names)[:_MOST_NAMED]
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")


def _listed(graph: Graph, numbers: Sequence[int]) -> str:
    return _some((f"`{graph.path(n)}` ({_words(graph.nodes[n])})" for n in numbers[:_MOST_NAMED]), len(numbers))


def _require_fit(rebuilder: Rebuilder) -> None:
    saved = rebuilder.saved
    for number, node in enumerate(saved.nodes):
        is_needed = node.kind in ("module", "class", "function", "asked") or (node.kind in DEVICE and node.data is None)
        if node.kind == "given":
            rebuilder.make([number])
        if (is_needed and rebuilder.is_missing(number)) or (node.kind == "given" and rebuilder.things[number] is LOST):
            origin = saved.path(number) if node.origin is None else Graph([], saved.origins).path(node.origin)
            layout = f" of type {node.about[1]} and shape {node.about[0]}" if node.about else ""
            kind = {"asked": "object with a state_dict", "given": "array"}.get(node.kind, node.kind)
            raise Refused(
                f"The checkpoint does not fit this job: its code no longer has the {kind} `{origin}`{layout}. "
                "Nothing was changed. Pass --accept-changes to carry over what still matches."
            )


def _require_state(rebuilder: Rebuilder) -> None:
    """An iterator of the load does no harm if it has not advanced since."""
    saved, needed, asked = rebuilder.saved, [], [False] * len(rebuilder.saved.nodes)
    for number, node in enumerate(saved.nodes):
        parent, step = saved.ways[number]
        asked[number] = step == STATE or asked[parent]
        if node.kind == "unsaveable" and not _is_answered_for(saved, number):
            is_as_loaded = rebuilder.matches[number] is not None and node.note is not None and not node.changes
            if (node.about[1] and not is_as_loaded) or (asked[number] and node.origin is None):
                needed.append(number)
    if needed:
        raise Refused(
            f"The run cannot go on exactly, because its checkpoint could not hold {_listed(saved, needed)}. "
            f"Nothing was changed. {_ADVICE}"
        )
