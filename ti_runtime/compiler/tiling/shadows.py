"""A shadow takes an array's new values while other threads still read the old ones."""

import math
from collections.abc import Iterable
from dataclasses import replace

from ti_runtime.compiler.tiling.flatten import layout_of
from ti_runtime.ir import nodes as ir


def shadow_of(array: ir.Buffer) -> ir.Buffer:
    """With the array's own layout if that has no wide gaps, so that one compiled function serves both ways."""
    layout = layout_of(array)
    if layout.span(array.components) > 1.25 * math.prod(layout.shape) * array.components:
        layout = replace(ir.Layout.packed(layout.shape, array.components), alignment=16)
    return replace(array, name=f"shadow of {array.name}", kind=ir.Kind.TMP, layout=layout, owner=array)


def bytes_of(shadows: Iterable[ir.Buffer]) -> int:
    return sum(layout_of(each).span(each.components) * each.dtype.size for each in shadows)
