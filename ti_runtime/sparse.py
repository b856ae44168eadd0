"""`ti.sparse`: a grid of structs in which only the cells that were written are active."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ti_runtime.arrays.annotations import Template
from ti_runtime.arrays.snode import axes, integers, root
from ti_runtime.base.dtypes import f32, i64
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.frontend.kernel import kernel
from ti_runtime.values.loops import Grouped
from ti_runtime.values.ops import cast
from ti_runtime.values.struct import Struct

__all__ = ["grid", "usage"]

_Field: Any = Template()


def grid(field_dict: Mapping[str, Any], shape: Sequence[int]) -> Any:
    """A field of structs with these members, in a bitmasked node of two or three dimensions."""
    if len(shape := integers(shape, "A shape")) not in (2, 3):
        raise TaichiRuntimeError(f"Only 2D and 3D sparse grids are supported, and the shape is {shape}")
    node = root.bitmasked(axes(*range(len(shape))), shape)
    node.place(field := Struct.field(field_dict))
    return field


@kernel
def _count_active(x: _Field) -> i64:  # type: ignore[valid-type]
    count = cast(0, i64)
    for _ in Grouped(x):
        count += 1
    return count  # type: ignore[no-any-return]


def usage(x: Any) -> float:
    """The share of a field's cells that is active."""
    return float(f32.convert(_count_active(x) / math.prod(x.shape)))
