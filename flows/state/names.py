"""The names of fields in checkpoints. Stores hold these names, so which path is a field's must never change."""

import types
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from ti_runtime import tooling

_DEEPEST = 12
_LEAVES = (int, float, str, bytes, types.FunctionType, types.MethodType)


def _children(thing: Any, is_own: Callable[[types.ModuleType], bool]) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, dict):
        yield from ((f"[{key!r}]", value) for key, value in list(thing.items()) if type(key) in (int, str))
    elif isinstance(thing, list | tuple):
        yield from ((f"[{index}]", value) for index, value in enumerate(thing) if not isinstance(value, _LEAVES))
    elif isinstance(thing, types.ModuleType):
        if is_own(thing) or vars(thing).get("__file__", "") is None:
            yield from _attributes(vars(thing))
    elif not type(thing).__module__.startswith("ti_runtime"):
        yield from _attributes(getattr(thing, "__dict__", {}))
        for owner in () if isinstance(thing, type) else type(thing).__mro__:
            slots = {n: slot for n, slot in vars(owner).items() if isinstance(slot, types.MemberDescriptorType)}
            yield from _attributes({name: getattr(thing, name, None) for name in slots})


def _attributes(namespace: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    return ((f".{name}", value) for name, value in list(namespace.items()) if not str(name).startswith("__"))


def field_paths(
    variables: Mapping[str, Any],
    model: object,
    is_own: Callable[[types.ModuleType], bool],
    wanted: Collection[tooling.View],
) -> dict[tooling.View, tuple[str, Any]]:
    """The path and the field of each that a variable leads to: the shortest path, and of those the one bound first."""
    top = variables if model is None else {"model": model} | {k: v for k, v in variables.items() if k != "model"}
    pending = deque((name.removeprefix("."), value, 1) for name, value in _attributes(top))
    seen: dict[int, object] = {}
    found: dict[tooling.View, tuple[str, Any]] = {}
    while pending and len(found) < len(wanted):
        path, thing, depth = pending.popleft()
        if isinstance(thing, _LEAVES) or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if tooling.is_field(thing):
            for rest, field, view in tooling.fields_within(thing):
                if view in wanted:
                    found.setdefault(view, (path + rest, field))
        elif depth < _DEEPEST:
            pending += ((path + step, child, depth + 1) for step, child in _children(thing, is_own))
    return found
