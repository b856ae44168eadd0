"""Saves, restores and clears the numbers of a slice of an array, on the device."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from ti_runtime.ad.boxes import Axes, fixed_axes
from ti_runtime.base.dtypes import i32, i64, u1
from ti_runtime.compiler.transform.regions import Box
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.runtime import transfer
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.view import ArrayType, View

# To allocate, and to bind a kernel to a new array, takes far longer than to copy a small slice.
_SHELF_BYTES, _MOST_ON_A_SHELF = 1 << 24, 256


def _kernel(action: str, array: ArrayType | ir.Buffer, fixed: Axes, component: int | None) -> ir.Kernel:
    """It takes the array unless that is in a tree, a shelf and a place unless it clears, and the fixed indices."""
    is_member, builder = isinstance(array, ir.Buffer), Builder()
    whole = array if isinstance(array, ir.Buffer) else ir.Buffer("array", ir.Kind.NDARRAY, *array[:3])
    kind, free = i64 if getattr(array, "is_wide", False) else i32, [k for k in range(whole.ndim) if k not in fixed]
    shelf = ir.Buffer("shelf", ir.Kind.NDARRAY, whole.dtype, 1 + len(free), whole.element_shape)
    place = ir.Value("arg", kind, (), "place")
    indices = [ir.Value("arg", kind, (), "index") if k in fixed else ir.var(kind) for k in range(whole.ndim)]
    for k in map(ir.const, range(whole.components) if component is None else [component]):
        own, other = ir.Place(whole, tuple(indices), k), ir.Place(shelf, (place, *(indices[a] for a in free)), k)
        present, wanted = builder.load(own), ir.const(0, whole.dtype) if action == "clear" else builder.load(other)
        if action in ("save", "exchange"):
            builder.store(other, present)
        if action != "save":  # A store would activate its cell.
            with builder.when(present.apply("ne", wanted, u1)) if is_member else nullcontext():
                builder.store(own, wanted)
    axes = tuple(ir.Axis(indices[k], ir.const(0, kind), ir.Value("extent", kind, (), (whole, k))) for k in free)
    copy: list[ir.Param] = [] if action == "clear" else [shelf, place]
    params: tuple[ir.Param, ...] = *[whole] * (not is_member), *copy, *(indices[k] for k in fixed)
    return ir.Kernel(action, params, (), (ir.Parallel(axes, builder.finish()),) if axes else builder.finish())


def _run(action: str, view: View, box: Box, copy: tuple[Any, ...] = (), component: int | None = None) -> None:
    fixed = fixed_axes(box)
    values = [*copy, *[box[axis] for axis in fixed]]
    if isinstance(view, MemberView):
        view._call((action, fixed, component), lambda: _kernel(action, view.buffer, fixed, component), values)
    else:
        transfer.run(_kernel, (action, view.type, fixed, component), [view, *values])


def _shape_of(view: View, box: Box) -> tuple[int, ...]:
    return tuple([extent for extent, index in zip(view.shape, box, strict=True) if index is None])


def clear(view: View, box: Box, component: int | None = None) -> None:
    _run("clear", view, box, (), component)


def to_numpy(view: View, box: Box) -> np.ndarray[Any, Any]:
    shelf = View.allocate(view.program, view.dtype, (1, *_shape_of(view, box)), view.element_shape)
    _run("save", view, box, (shelf, 0))
    return transfer.to_numpy(shelf).reshape(shelf.shape[1:] + shelf.element_shape)


class Saved(NamedTuple):
    """A copy of a slice."""

    view: View
    box: Box
    shelf: View
    place: int

    def restore(self) -> None:
        _run("restore", self.view, self.box, (self.shelf, self.place))

    def exchange(self) -> None:
        _run("exchange", self.view, self.box, (self.shelf, self.place))


class Shelves:
    """Copies of one shape share an array, which is freed when none of them is held."""

    def __init__(self) -> None:
        self._unfilled: dict[object, tuple[View, int]] = {}

    def save(self, view: View, box: Box) -> Saved:
        shape = _shape_of(view, box)
        if (room := self._unfilled.pop(key := (view.dtype, shape, view.element_shape), None)) is None:
            size = math.prod(shape) * view.components * view.dtype.size
            places = min(max(_SHELF_BYTES // size, 1), _MOST_ON_A_SHELF)
            room = View.allocate(view.program, view.dtype, (places, *shape), view.element_shape), 0
        shelf, place = room
        if place + 1 < shelf.shape[0]:
            self._unfilled[key] = shelf, place + 1
        _run("save", view, box, room)
        return Saved(view, box, shelf, place)
