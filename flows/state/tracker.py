"""Remembers the user's objects as they were loaded, to capture their state later or to bring it back."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from ti_flows.state import changes, losses, numerics
from ti_flows.state.code import Ownership
from ti_flows.state.generators import Generators
from ti_flows.state.graph import as_bytes, dump, interpreting, parse
from ti_flows.state.inheriting import Inheritance
from ti_flows.state.names import field_paths
from ti_flows.state.rebuilding import LOST, Filling, Rebuilder, apply, fresh_key, fresh_part, has_random_function
from ti_flows.state.walking import Walked, Walker
from ti_flows.store.format.checkpoints import PythonState

from ti_runtime import tooling

Warn = Callable[[str], None]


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
        self._load = whole = Walker(self._own, {}, None).walk(self._roots)
        if any(node.kind == "asked" for node in whole.nodes):
            # The kernels of such an object use its arrays, whether or not its `state_dict` tells of them.
            whole = Walker(self._own, {}, None, asks=False).walk(self._roots)
            self._roots["<arrays>"] = {whole.path(number): whole.things[number] for number in whole.views}
            self._load = Walker(self._own, {}, None).walk(self._roots)
        for node in (*self._load.nodes, *(() if whole is self._load else whole.nodes)):
            node.data = changes.digest(node)
        self._own.learn(whole.things[number] for number, node in enumerate(whole.nodes) if node.kind == "function")
        self.device_arrays = self._name_device_arrays(whole, vars(modules[0]), model)
        """Those of the load, by their paths at the load. The caller stores their values, and loads them first."""
        self.unsaveable = [
            Unsaveable(self._load.path(number), *node.about)
            for number, node in enumerate(self._load.nodes)
            if node.kind == "unsaveable"
        ]
        self.unsaveable += _route_random_functions(whole)
        self._kept, self._notices = set(self.device_arrays.values()), losses.Notices(self._load)

    def _name_device_arrays(self, walk: Walked, variables: Mapping[str, Any], model: object) -> dict[str, tooling.View]:
        fields = set(tooling.field_views())
        paths = {view: path for view, (path, _) in field_paths(variables, model, self._own.has_module, fields).items()}
        taken = set(paths.values())
        for number, view in walk.views.items():
            if view not in paths:
                path = walk.path(number)
                paths[view] = f"<module>.{path}" if path in taken else path  # as for a variable `model`
        if not fields <= paths.keys():
            # A graph or a cache may be all that holds a field. One that is only garbage must not count.
            del fields
            gc.collect()
            paths |= {view: f"<{view.name}>" for view in tooling.field_views() if view not in paths}
        return {path: view for view, path in paths.items()}

    def give(self, arrays: Mapping[str, Any]) -> None:
        """Replaces the job's own arrays."""
        self._given = dict(arrays)

    def running(self) -> AbstractContextManager[None]:
        """Within it, the global random generators of Python and NumPy are the job's."""
        return self._generators.active(self._own.namespaces)

    def capture(self, warn: Warn) -> PythonState:
        """A copy of all but the values of `device_arrays` and of the job's own arrays."""
        self._generators.gather()
        now = Walker(self._own, self._given, self._load).walk(self._roots)
        trees: set[tooling.View] = set()  # The first field of each has the bytes for all.
        for number, view in now.views.items():
            if view not in self._kept or now.nodes[number].origin is None:
                now.nodes[number].data = np.zeros(0, np.uint8) if view in trees else as_bytes(tooling.read_values(view))
                trees |= {view} if tooling.is_packed(view) else set()
        changes.note_changes(now, self._load)
        if news := self._notices.news(now):
            warn(news)
        return dump(now, self._load.ways)

    def restore(self, state: PythonState, warn: Warn, *, inherited: bool) -> None:
        """With `inherited`, the code or the params may differ, and only what the old run changed is brought back."""
        saved = parse(state)
        self._generators.gather()
        with interpreting():
            rebuilder = Rebuilder(saved, self._load, self._own, self._given, inherited)
            if inherited:
                inheritance = Inheritance(rebuilder)
                fillings = inheritance.fillings()
                messages = [losses.not_restored(rebuilder, inheritance.made), losses.not_carried(inheritance.left)]
            else:
                losses.require_exact(rebuilder)
                rebuilder.make(every := range(len(saved.nodes)))
                fillings = [rebuilder.whole(number) for number in every if rebuilder.things[number] is not LOST]
                messages = [losses.not_restored(rebuilder, every)]
        apply(fillings)
        self._generators.publish()
        for message in filter(None, messages):
            warn(message)

    def reseed(self, seed: str) -> None:
        """Lets runs with different seeds part ways after one checkpoint. None of them draws earlier numbers again."""
        self._generators.gather()
        now = Walker(self._own, self._given, None, asks=False).walk(self._roots)
        for number, node in enumerate(now.nodes):
            numerics.reseed(now.things[number], node, seed)
        self._generators.publish()


def _route_random_functions(load: Walked) -> Iterator[Unsaveable]:
    """`from random import gauss` has bound a function of the usual generator. Yields those that cannot be replaced."""
    for number, node in enumerate(load.nodes):
        if not (steps := [step for step, value in node.parts.items() if has_random_function(value)]):
            continue
        if node.kind in ("tuple", "fixed"):
            yield Unsaveable(load.path(number, steps[0]), "a function of `random` that cannot be rebound there", True)
        elif node.data is None:
            keys = {step: fresh_key(load, key) for step, key in node.keys.items()}
            parts = {step: fresh_part(load, number, step) for step in node.parts}
            apply([Filling(load.things[number], node, parts, keys)])
