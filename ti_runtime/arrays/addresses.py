"""`ti.get_addr` and `ti.rescale_index`."""

from typing import Any

from ti_runtime.arrays.dense import ShapeError
from ti_runtime.arrays.field import Field, ScalarField
from ti_runtime.arrays.snode import SNode
from ti_runtime.base.dtypes import u64
from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import trees
from ti_runtime.values import trace, variables
from ti_runtime.values.expr import Expr
from ti_runtime.values.matrix import Vector, is_sequence


def get_addr(f: Any, indices: Any) -> Expr:
    """The address of an element of a field, on the device."""
    state = trace.current("get_addr")
    if isinstance(f, SNode) and (storage := f._storage()):
        f = ScalarField(storage, storage.leaves.index(f))
    if not isinstance(f, Field):
        raise TaichiTypeError(f"get_addr takes a field or its own SNode, not {f!r}")
    place = variables.scalars(f[indices])[0].place
    buffer, address = place.storage, ir.var(u64)
    if isinstance(buffer, trees.MemberBuffer):
        state.emit(ir.Call((address,), trees.LOCATE, (*place.indices, place.component), buffer))
        return Expr(address)
    state.emit(ir.Call((address,), "ti_address", (), buffer, header="address.h"))
    strides = (*buffer.layout.strides, buffer.layout.component_stride)
    for coordinate, stride in zip((*place.indices, place.component), strides, strict=True):
        address += coordinate.cast(u64) * (stride * buffer.dtype.size)
    return Expr(address)


def rescale_index(a: Any, b: Any, I: Any) -> Vector:  # noqa: E741
    """The index into `b` of the cell that lies where cell `I` of `a` does. Both are fields or SNodes."""
    for ordinal, side in (("first", a), ("second", b)):
        if not isinstance(side, Field | SNode):
            raise ShapeError(f"The {ordinal} argument must be a field or an SNode, not {side!r}")
    if not is_sequence(I):
        raise ShapeError(f"The third argument must be an index, as a list or a ti.Vector, not {I!r}")
    index = list(I)
    shapes = [(side if isinstance(side, SNode) else side.snode).shape for side in (a, b)]
    for axis, (_, source, target) in enumerate(zip(index, *shapes, strict=False)):
        index[axis] = index[axis] // (source // target) if source > target else index[axis] * (target // source)
    return Vector(index)
