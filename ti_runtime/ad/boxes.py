"""Slices of arrays: sets of them, and saving, exchanging and clearing their numbers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ti_runtime.base.dtypes import i32, i64, u1
from ti_runtime.compiler.transform.regions import Box
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.runtime import transfer
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.view import ArrayType, View

_Axes = tuple[int, ...]


def _fixed_axes(box: Box) -> _Axes:
    return tuple([axis for axis, index in enumerate(box) if index is not None])


def _along(box: Box, axes: _Axes) -> Box:
    return tuple([box[axis] for axis in axes])


def is_within(view: View, box: Box) -> bool:
    """A kernel may name a slice that does not exist, in a branch that it does not take."""
    return 0 not in view.shape and all(k is None or 0 <= k < n for k, n in zip(box, view.shape, strict=True))


class _Group:
    """Boxes that fix the same axes. They are looked up by some of those, in constant time."""

    def __init__(self) -> None:
        self._boxes: set[Box] = set()
        self._indexes: dict[_Axes, defaultdict[Box, set[Box]]] = {}

    def add(self, box: Box) -> None:
        self._boxes.add(box)
        for axes, index in self._indexes.items():
            index[_along(box, axes)].add(box)

    def agreeing(self, box: Box, axes: _Axes) -> Collection[Box]:
        if axes not in self._indexes:
            self._indexes[axes] = defaultdict(set)
            for each in self._boxes:
                self._indexes[axes][_along(each, axes)].add(each)
        return self._indexes[axes].get(_along(box, axes), ())

    def remove(self, box: Box) -> None:
        self._boxes.remove(box)
        for axes, index in self._indexes.items():
            index[_along(box, axes)].remove(box)


class BoxSet:
    """Most boxes are never asked about, so they are sorted into groups only when one of their array is."""

    def __init__(self) -> None:
        self._unsorted: defaultdict[View, list[Box]] = defaultdict(list)
        self._groups: defaultdict[View, defaultdict[_Axes, _Group]] = defaultdict(lambda: defaultdict(_Group))

    def add(self, view: View, box: Box) -> None:
        self._unsorted[view].append(box)

    def _groups_of(self, view: View) -> dict[_Axes, _Group]:
        groups = self._groups[view]
        for box in self._unsorted.pop(view, ()):
            groups[_fixed_axes(box)].add(box)
        return groups

    def meets(self, view: View, box: Box) -> bool:
        for axes, group in self._groups_of(view).items():
            if group.agreeing(box, tuple([k for k in axes if box[k] is not None])):
                return True
        return False

    def remove(self, view: View, box: Box) -> None:
        """Those that lie wholly in `box`."""
        own = _fixed_axes(box)
        for axes, group in self._groups_of(view).items():
            for each in list(group.agreeing(box, own)) if set(own) <= set(axes) else ():
                group.remove(each)


def _kernel(action: str, array: ArrayType | ir.Buffer, fixed: _Axes, component: int | None) -> ir.Kernel:
    """It takes the array unless that is a field of a tree, the slice's copy unless it clears, and the fixed indices."""
    is_member, builder = isinstance(array, ir.Buffer), Builder()
    whole = array if isinstance(array, ir.Buffer) else ir.Buffer("array", ir.Kind.NDARRAY, *array[:3])
    kind, free = i64 if getattr(array, "is_wide", False) else i32, [k for k in range(whole.ndim) if k not in fixed]
    copy = ir.Buffer("slice", ir.Kind.NDARRAY, whole.dtype, len(free), whole.element_shape)
    indices = [ir.Value("arg", kind, (), "index") if k in fixed else ir.var(kind) for k in range(whole.ndim)]
    for k in map(ir.const, range(whole.components) if component is None else [component]):
        own, other = ir.Place(whole, tuple(indices), k), ir.Place(copy, tuple(indices[axis] for axis in free), k)
        present, wanted = builder.load(own), builder.load(other) if action == "exchange" else ir.const(0, whole.dtype)
        if action != "clear":
            builder.store(other, present)
        if action != "save":  # A store would activate its cell.
            with builder.when(present.apply("ne", wanted, u1)) if is_member else nullcontext():
                builder.store(own, wanted)
    axes = tuple(ir.Axis(indices[k], ir.const(0, kind), ir.Value("extent", kind, (), (whole, k))) for k in free)
    arrays = [whole] * (not is_member) + [copy] * (action != "clear")
    params: tuple[ir.Param, ...] = *arrays, *(indices[k] for k in fixed)
    return ir.Kernel(action, params, (), (ir.Parallel(axes, builder.finish()),) if axes else builder.finish())


def _run(action: str, view: View, box: Box, copy: Sequence[View] = (), component: int | None = None) -> None:
    fixed = _fixed_axes(box)
    values: list[Any] = [*copy, *(box[axis] for axis in fixed)]
    if isinstance(view, MemberView):
        view._call((action, fixed, component), lambda: _kernel(action, view.buffer, fixed, component), values)
    else:
        transfer.run(_kernel, (action, view.type, fixed, component), [view, *values])


def clear(view: View, box: Box, component: int | None = None) -> None:
    _run("clear", view, box, (), component)


class Saved:
    """A copy of a slice."""

    def __init__(self, view: View, box: Box) -> None:
        shape = tuple(extent for extent, index in zip(view.shape, box, strict=True) if index is None)
        self._view, self._box = view, box
        self._copy = View.allocate(view.program, view.dtype, shape, view.element_shape)
        _run("save", view, box, [self._copy])

    def to_numpy(self) -> np.ndarray[Any, Any]:
        return transfer.to_numpy(self._copy)

    def exchange(self) -> None:
        _run("exchange", self._view, self._box, [self._copy])
