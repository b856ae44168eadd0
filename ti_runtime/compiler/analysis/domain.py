"""Arithmetic on a task's domain that both machine mappings use."""

from collections.abc import Sequence
from functools import reduce

from ti_runtime.base.dtypes import i32, i64
from ti_runtime.ir import nodes as ir


def builtin(name: str, count: int) -> ir.Value:
    """CUDA's `threadIdx` or `blockIdx`, of which there are `count`."""
    return ir.Value("builtin", i32, (), (f"(i32){name}.x", 0, count - 1))


def extent(axis: ir.Axis) -> ir.Value:
    return (axis.end.cast(i64) - axis.begin.cast(i64)).apply("max", 0)


def volume(axes: Sequence[ir.Axis]) -> ir.Value:
    return reduce(lambda total, axis: total * extent(axis), axes, ir.const(1, i64))


def unravel(flat: ir.Value, extents: Sequence[ir.Value | int]) -> list[ir.Value]:
    """The coordinates of point number `flat` of a box, in C order."""
    coordinates = []
    for size in reversed(extents[1:]):
        coordinates.append(flat % size)
        flat = flat // size
    return [flat, *reversed(coordinates)] if extents else []


def index_at(axis: ir.Axis, steps: ir.Value) -> ir.Value:
    """The axis's index after `steps` steps, for use only where that is within the axis."""
    index = axis.begin + steps
    if axis.begin.op == axis.end.op == "const":
        return ir.Value("assume", index.dtype, (index,), (axis.begin.attr, axis.end.attr - 1))
    return index


def indices_at(axes: Sequence[ir.Axis], flat: ir.Value) -> dict[ir.Value, ir.Value]:
    coordinates = unravel(flat, [extent(axis) for axis in axes])
    return {axis.index: index_at(axis, steps) for axis, steps in zip(axes, coordinates, strict=True)}
