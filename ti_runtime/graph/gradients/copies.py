"""The small kernels that a gradient puts between the graph's own: they copy, clear and scale whole arrays."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from ti_runtime.base.dtypes import i32
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.schedule import Use

Indices = tuple[ir.Value, ...]


def like(model: ir.Buffer, name: str, more_axes: int = 0) -> ir.Buffer:
    return ir.Buffer(name, ir.Kind.NDARRAY, model.dtype, model.ndim + more_axes, model.element_shape)


def extent(array: ir.Buffer, axis: int) -> ir.Value:
    return ir.Value("extent", i32, (), (array, axis))


def for_each_number(name: str, used: Sequence[ir.Param], body: Callable[[Builder, Indices, ir.Value], object]) -> Use:
    """Of the first array that is `used`. `body` is given the indices and the component."""
    array, builder = used[0], Builder()
    assert isinstance(array, ir.Buffer)
    axes = tuple(ir.Axis(ir.var(i32), ir.ZERO, extent(array, axis)) for axis in range(array.ndim))
    for component in range(array.components):
        body(builder, tuple(axis.index for axis in axes), ir.const(component))
    params = tuple(each for each in used if isinstance(each, ir.Value) or each.kind is not ir.Kind.FIELD)
    block = (ir.Parallel(axes, builder.finish()),) if axes else builder.finish()
    return Use(ir.Kernel(name, params, (), block), params)


def clear(array: ir.Buffer) -> Use:
    return for_each_number("clear", [array], lambda builder, at, k: builder.store(ir.Place(array, at, k), ir.ZERO))


def save(array: ir.Buffer, copy: ir.Buffer, *cursor: ir.Buffer) -> Use:
    """With a `cursor`, the copy has an axis more, along which that says where."""

    def body(builder: Builder, at: Indices, k: ir.Value) -> None:
        slot = [builder.load(ir.Place(each)) for each in cursor]
        builder.store(ir.Place(copy, (*slot, *at), k), builder.load(ir.Place(array, at, k)))

    return for_each_number("save", [array, copy, *cursor], body)


def restore(array: ir.Buffer, copy: ir.Buffer, *cursor: ir.Buffer) -> Use:
    """It does nothing if the cursor is negative."""

    def body(builder: Builder, at: Indices, k: ir.Value) -> None:
        slot = [builder.load(ir.Place(each)) for each in cursor]
        with builder.when(slot[0] >= 0) if slot else nullcontext():
            builder.store(ir.Place(array, at, k), builder.load(ir.Place(copy, (*slot, *at), k)))

    return for_each_number("restore", [array, copy, *cursor], body)


def set_cursor(cursor: ir.Buffer, slot: ir.Value) -> Use:
    return for_each_number("slot", [cursor, slot], lambda builder, *_: builder.store(ir.Place(cursor), slot))


def move_cursor(cursor: ir.Buffer, by: int) -> Use:
    return for_each_number("slot", [cursor], lambda builder, *_: builder.update("add", ir.Place(cursor), ir.const(by)))
