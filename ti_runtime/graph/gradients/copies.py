"""The small kernels that a gradient puts between the graph's own: they copy, clear and scale whole arrays."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce

from ti_runtime.base.dtypes import i32
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.schedule import Use

Indices = tuple[ir.Value, ...]


def like(model: ir.Buffer, name: str, more_axes: int = 0) -> ir.Buffer:
    return ir.Buffer(name, ir.Kind.NDARRAY, model.dtype, model.ndim + more_axes, model.element_shape)


def extent(array: ir.Buffer, axis: int) -> ir.Value:
    return ir.const(array.layout.shape[axis]) if array.layout else ir.Value("extent", i32, (), (array, axis))


def shape_of(array: ir.Buffer) -> Indices:
    return tuple(extent(array, axis) for axis in range(array.ndim))


def for_each_number(
    name: str,
    used: Sequence[ir.Param],
    body: Callable[[Builder, Indices, ir.Value], object],
    along: Sequence[int] | None = None,
) -> Use:
    """Of the first array that is `used`, `along` some axes or all. `body` is given those indices and the component."""
    array, builder = used[0], Builder()
    assert isinstance(array, ir.Buffer)
    axes = tuple(
        ir.Axis(ir.var(i32), ir.ZERO, extent(array, k)) for k in (range(array.ndim) if along is None else along)
    )
    for component in range(array.components):
        body(builder, tuple(axis.index for axis in axes), ir.const(component))
    params = tuple(dict.fromkeys(each for each in used if isinstance(each, ir.Value) or each.kind is not ir.Kind.FIELD))
    block = (ir.Parallel(axes, builder.finish()),) if axes else builder.finish()
    return Use(ir.Kernel(name, params, (), block), params)


def clear(array: ir.Buffer, *cursor: ir.Buffer) -> Use:
    """With a `cursor`, only that slot of a stack."""

    def body(builder: Builder, at: Indices, k: ir.Value) -> None:
        builder.store(ir.Place(array, (*(builder.load(ir.Place(each)) for each in cursor), *at), k), ir.ZERO)

    return for_each_number("clear", [array, *cursor], body, range(len(cursor), array.ndim))


def save(array: ir.Buffer, stack: ir.Buffer, slot: ir.Value) -> Use:
    def body(builder: Builder, at: Indices, k: ir.Value) -> None:
        builder.store(ir.Place(stack, (slot, *at), k), builder.load(ir.Place(array, at, k)))

    return for_each_number("save", [array, stack, slot], body)


def restore(array: ir.Buffer, stack: ir.Buffer, slot: ir.Value) -> Use:
    def body(builder: Builder, at: Indices, k: ir.Value) -> None:
        builder.store(ir.Place(array, at, k), builder.load(ir.Place(stack, (slot, *at), k)))

    return for_each_number("restore", [array, stack, slot], body)


def save_slice(array: ir.Buffer, fixed: Sequence[ir.Value | None], stack: ir.Buffer, cursor: ir.Buffer) -> Use:
    """The slice has these indices, and all where there is None. It may lie outside the array, if nothing reads it."""
    indices = {axis: index for axis, index in enumerate(fixed) if index}
    tests = [(index >= 0) & (index < extent(array, axis)) for axis, index in indices.items()]
    leaves = [each for each in walk.postorder(indices.values()) if each.op in ("arg", "extent")]

    def body(builder: Builder, at: Indices, k: ir.Value) -> None:
        free = iter(at)
        source = ir.Place(array, tuple(index or next(free) for index in fixed), k)
        with builder.when(reduce(ir.Value.__and__, tests)) if tests else nullcontext():
            builder.store(ir.Place(stack, (builder.load(ir.Place(cursor)), *at), k), builder.load(source))

    used = [array, stack, cursor, *(each if each.op == "arg" else each.attr[0] for each in leaves)]
    return for_each_number("save", used, body, [axis for axis in range(array.ndim) if axis not in indices])


def set_cursor(cursor: ir.Buffer, slot: ir.Value) -> Use:
    return for_each_number("slot", [cursor, slot], lambda builder, *_: builder.store(ir.Place(cursor), slot))


def move_cursor(cursor: ir.Buffer, by: int) -> Use:
    return for_each_number("slot", [cursor], lambda builder, *_: builder.update("add", ir.Place(cursor), ir.const(by)))
