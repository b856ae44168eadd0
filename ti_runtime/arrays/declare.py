"""`ti.field` and its relatives, which declare a field and, given a shape, place it."""

import enum
from typing import Any

import numpy as np

from ti_runtime.arrays.dense import ShapeError
from ti_runtime.arrays.field import Field, ScalarField, number_field
from ti_runtime.arrays.snode import SNode, axes, integers, root
from ti_runtime.arrays.storage import Storage
from ti_runtime.arrays.struct_field import StructField
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiRuntimeError, TaichiSyntaxError, TaichiTypeError
from ti_runtime.base.quantized import QuantType, as_computed
from ti_runtime.values.expr import primitive
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.struct import StructType
from ti_runtime.values.trace import require_python_scope


class Layout(enum.Enum):
    """Whether the numbers of an element lie side by side (AOS), or each in an array of its own (SOA)."""

    AOS = 0
    SOA = 1
    NULL = 2


class _DataTypeError(TaichiTypeError, ValueError):
    """Taichi raises a ValueError here."""


def _primitive(dtype: Any) -> DataType:
    if (found := primitive(as_computed(dtype))) is None:
        raise _DataTypeError(f"Invalid data type {dtype!r} for a field")
    return found


def _primitives(kind: Any) -> list[DataType]:
    if isinstance(kind, StructType):
        return [dtype for member in kind.members.values() for dtype in _primitives(member)]
    return [kind.dtype if isinstance(kind, MatrixType) else _primitive(kind)]


def _is_quantized(kind: Any) -> bool:
    if isinstance(kind, StructType):
        return any(map(_is_quantized, kind._declared.values()))
    return isinstance(kind.stored if isinstance(kind, MatrixType) else kind, QuantType)


def _unplaced(kind: Any, name: str) -> Field:
    if isinstance(kind, StructType):
        if not kind.members:
            raise TaichiTypeError("A field of structs needs at least one member")
        members = {member: _unplaced(inner, f"{name}.{member}") for member, inner in kind._declared.items()}
        return StructField(members, kind.methods, name)
    element = (kind.dtype, kind.shape) if isinstance(kind, MatrixType) else (_primitive(kind), ())
    storage = Storage(*element, name)
    if isinstance(stored := kind.stored if isinstance(kind, MatrixType) else kind, QuantType):
        storage.quants = [stored] * len(storage.leaves)
    return number_field(storage)


def _axis_order(order: str, ndim: int) -> list[int]:
    if len(order) != ndim:
        raise TaichiSyntaxError(f"The dimensionality of shape and order must be the same ({ndim} != {len(order)})")
    if len(set(order)) != ndim:
        raise TaichiSyntaxError(f"The axes in order must be different: {order!r}")
    for letter in order:
        if not 0 <= ord(letter) - ord("i") < ndim:
            raise TaichiSyntaxError(f"Invalid axis {letter} for a field of {ndim} dimensions")
    return [ord(letter) - ord("i") for letter in order]


def _block(shape: tuple[int, ...], order: list[int] | None) -> SNode:
    if not order:
        return root.dense(axes(*range(len(shape))), shape)
    node = root
    for axis in order:
        node = node.dense(axes(axis), shape[axis])
    return node


def _declare(
    kind: Any, shape: Any, order: str | None, name: str, offset: Any, grad: bool, dual: bool, layout: Layout | None
) -> Any:
    require_python_scope("field")
    if layout is not None and not isinstance(layout, Layout):
        raise TaichiTypeError(f"layout must be ti.Layout.AOS or ti.Layout.SOA, not {layout!r}")
    if shape is None and (offset is not None or order is not None):
        being = "being " * isinstance(kind, StructType)
        raise TaichiSyntaxError(f"shape cannot be None when {'order' if offset is None else 'offset'} is {being}set")
    for dtype in _primitives(kind) if grad or dual else ():
        if not dtype.is_float:
            raise TaichiRuntimeError(f"{dtype} is not supported for field with `needs_grad=True` or `needs_dual=True`.")
    if shape is not None:
        shape = integers(shape, "A shape")
        if offset is not None and len(offset := integers(offset, "An offset")) != len(shape):
            raise TaichiSyntaxError(
                f"The dimensionality of shape and offset must be the same ({len(shape)} != {len(offset)})"
            )
        axis_order = None if order is None else _axis_order(order, len(shape))
        block = _block(shape, axis_order)  # checks the shape before there is a field to leave unplaced
        if _is_quantized(kind):
            raise TaichiRuntimeError("A quantized field takes no shape: place it in BitpackedFields or a quant_array")
    made = _unplaced(kind, name)
    storages = [leaf._storage for leaf in made._leaves().values()]
    for storage in storages:
        storage.companions = {each: shape is not None for each, wanted in (("grad", grad), ("dual", dual)) if wanted}
        storage.has_layout = shape is None or order is not None or layout in (Layout.AOS, Layout.SOA)
    if shape is not None:
        if layout is Layout.SOA:
            for slot in made._slots():
                _block(shape, axis_order).place(ScalarField(*slot), offset=offset)
        else:
            block.place(made, offset=offset)
        for storage in storages:
            storage.view()  # so that a lack of memory shows here
    return made


def field(
    dtype: Any,
    shape: Any = None,
    order: str | None = None,
    name: str = "",
    offset: Any = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Layout | None = None,
) -> Any:
    """A field of zeros, whose elements are numbers, vectors, matrices or structs. Without a shape it must be placed.

    `order` names the axes from the slowest to the fastest in memory, as in "ji". `offset` is the first index. With
    neither `order` nor `layout`, the runtime picks the layout.
    """
    return _declare(dtype, shape, order, name, offset, needs_grad, needs_dual, layout)


def matrix_field(element_shape: tuple[int, ...], dtype: Any, *args: Any, ndim: int | None = None, **kwargs: Any) -> Any:
    """`dtype` may also list the type of each component. Only quantized ones may differ."""
    if len(args) == 8:  # `ndim` follows the seven of `field`
        args, ndim = args[:-1], args[-1]
    element_shape = integers(element_shape, "The size of an element")
    quants: list[QuantType | None] = []
    if isinstance(dtype, list | tuple | np.ndarray):
        listed = np.array(dtype, object)
        if listed.shape not in (element_shape, element_shape[:1] * (element_shape[1:] == (1,))):
            raise ShapeError(f"The shape of dtype list should be {element_shape} instead of {listed.shape}")
        if len(kinds := set(map(_primitive, listed.flat))) != 1:
            raise TaichiRuntimeError("Member fields of a matrix field must have the same compute type")
        quants = [each if isinstance(each, QuantType) else None for each in listed.flat]
        dtype = next(filter(None, quants), kinds.pop())
    if min(element_shape) <= 0:
        raise TaichiTypeError(f"The size of a vector or a matrix must be positive integers, not {element_shape}")
    shape = element_shape[:1] if ndim == 1 and element_shape[1:] == (1,) else element_shape
    made = field(MatrixType(shape, dtype if isinstance(dtype, QuantType) else _primitive(dtype)), *args, **kwargs)
    made._storage.quants = quants or made._storage.quants
    return made


def struct_field(
    kind: StructType,
    shape: Any = None,
    name: str = "<Struct>",
    offset: Any = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Layout | None = None,
) -> Any:
    return _declare(kind, shape, None, name, offset, needs_grad, needs_dual, layout)
