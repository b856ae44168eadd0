"""The fields that have a part in a job's values, each named by its path in the user's code."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ti_flows.stages.kernels import Kernels
from ti_flows.state import field_paths

from ti_runtime import tooling


@dataclass(frozen=True)
class NamedField:
    path: str
    view: tooling.View
    field: Any
    """As the user's code has it, or None if no path leads to it."""


def name_fields(
    kernels: Kernels, used: Sequence[tooling.View], saved: Mapping[str, Any], taken: Collection[str]
) -> dict[str, NamedField]:
    """By a name that is not `taken`. One that no path leads to, as in a closure, is numbered in order of first use."""

    def is_own(module: ModuleType) -> bool:
        return Path(vars(module).get("__file__") or "") in kernels.read

    found = {tooling.view_of(field): NamedField(name, tooling.view_of(field), field) for name, field in saved.items()}
    variables = kernels.module.fields if kernels.is_saved else vars(kernels.module)
    for view, (path, field) in field_paths(variables, None, is_own, set(used) - found.keys()).items():
        found[view] = NamedField(path, view, field)
    unreached = [view for view in used if view not in found]
    found |= {view: NamedField(f"field {number}", view, None) for number, view in enumerate(unreached, 1)}
    return {f"field {each.path}" if each.path in taken else each.path: each for each in found.values()}
