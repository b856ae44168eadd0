"""The fields that have a part in a job's values, each named by its path in the user's code."""

import types
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ti_flows.stages.kernels import Kernels

from ti_runtime import tooling

_DEEPEST = 12
_LEAVES = (int, float, str, bytes, types.FunctionType, types.MethodType)


@dataclass(frozen=True)
class NamedField:
    path: str
    view: tooling.View
    field: Any
    """As the user's code has it, or None if no path leads to it."""


def _children(thing: Any, kernels: Kernels) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, dict):
        yield from ((f"[{key!r}]", value) for key, value in thing.items() if type(key) in (int, str))
    elif isinstance(thing, list | tuple):
        yield from ((f"[{index}]", value) for index, value in enumerate(thing) if not isinstance(value, _LEAVES))
    elif isinstance(thing, types.ModuleType):
        if Path(vars(thing).get("__file__") or "") in kernels.read or vars(thing).get("__file__", "") is None:
            yield from _attributes(vars(thing))
    elif not type(thing).__module__.startswith("ti_runtime"):
        yield from _attributes(getattr(thing, "__dict__", {}))
        for owner in () if isinstance(thing, type) else type(thing).__mro__:
            slots = {n: slot for n, slot in vars(owner).items() if isinstance(slot, types.MemberDescriptorType)}
            yield from _attributes({name: getattr(thing, name, None) for name in slots})


def _attributes(namespace: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    return ((f".{name}", value) for name, value in list(namespace.items()) if not str(name).startswith("__"))


def _reachable(kernels: Kernels) -> Iterator[NamedField]:
    """The shortest paths first, and among those the one that was bound first."""
    top = kernels.module.fields if kernels.is_saved else vars(kernels.module)
    pending = deque((name.removeprefix("."), value, 1) for name, value in _attributes(top))
    seen: dict[int, object] = {}
    while pending:
        path, thing, depth = pending.popleft()
        if isinstance(thing, _LEAVES) or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if tooling.is_field(thing):
            yield from (NamedField(path + rest, view, field) for rest, field, view in tooling.fields_within(thing))
        elif depth < _DEEPEST:
            pending += ((path + step, child, depth + 1) for step, child in _children(thing, kernels))


def name_fields(
    kernels: Kernels, used: Sequence[tooling.View], saved: Mapping[str, Any], taken: Collection[str]
) -> dict[str, NamedField]:
    """By a name that is not `taken`. One that no path leads to, as in a closure, is numbered in order of first use."""
    found = {tooling.view_of(field): NamedField(name, tooling.view_of(field), field) for name, field in saved.items()}
    wanted = set(used) - found.keys()
    for each in _reachable(kernels) if wanted else ():
        if each.view in wanted:
            wanted.remove(each.view)
            found[each.view] = each
        if not wanted:
            break
    unreached = [view for view in used if view in wanted]
    found |= {view: NamedField(f"field {number}", view, None) for number, view in enumerate(unreached, 1)}
    return {f"field {each.path}" if each.path in taken else each.path: each for each in found.values()}
