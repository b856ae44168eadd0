"""Sets of grid points, as lists of boxes."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

from ti_runtime.base.dtypes import u1
from ti_runtime.ir import nodes as ir

Box = tuple[tuple[int, int], ...]  # along each axis, its first index and the one after its last


def of_axes(axes: Iterable[ir.Axis]) -> Box:
    return tuple((axis.begin.attr, axis.end.attr) for axis in axes)


def of_shape(shape: Iterable[int]) -> Box:
    return tuple((0, extent) for extent in shape)


def volume(box: Box) -> int:
    return math.prod(end - begin for begin, end in box)


def all_of(tests: Iterable[ir.Value]) -> ir.Value:
    return reduce(lambda a, b: a.apply("and", b, u1), tests)


def within(point: Sequence[ir.Value], box: Sequence[tuple[int, int]]) -> ir.Value:
    return all_of((at >= begin) & (at < end) for at, (begin, end) in zip(point, box, strict=True))


def with_axis(box: Box, axis: int, begin: int, end: int) -> Box:
    return (*box[:axis], (begin, end), *box[axis + 1 :])


def hull(boxes: Sequence[Box]) -> Box:
    """The least box that holds all of these, of which there is at least one."""
    return tuple((min(b for b, _ in spans), max(e for _, e in spans)) for spans in zip(*boxes, strict=True))


def is_inside(inner: Box, outer: Box) -> bool:
    return len(inner) == len(outer) and hull([inner, outer]) == outer


def common(first: Iterable[Box], second: Sequence[Box]) -> list[Box]:
    pairs = (
        tuple((max(p[0], q[0]), min(p[1], q[1])) for p, q in zip(a, b, strict=True)) for a in first for b in second
    )
    return [box for box in pairs if all(begin < end for begin, end in box)]


def without(boxes: Iterable[Box], holes: Iterable[Box]) -> list[Box]:
    left = list(boxes)
    for hole in holes:
        left = [piece for box in left for piece in _around(box, hole)]
    return left


def _around(box: Box, hole: Box) -> list[Box]:
    if not common([box], [hole]):
        return [box]
    pieces = []
    for axis, ((begin, end), (low, high)) in enumerate(zip(box, hole, strict=True)):
        pieces += [with_axis(box, axis, begin, low)] if begin < low else []
        pieces += [with_axis(box, axis, high, end)] if high < end else []
        box = with_axis(box, axis, max(begin, low), min(end, high))
    return pieces
