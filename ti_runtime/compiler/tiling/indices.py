"""What depends on a loop's indices alone, found by working it out for every index.

So it does not matter how an index wraps, is clamped or is mirrored, nor how a test for an edge is spelled.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ti_runtime.base.dtypes import u1
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.boxes import Box
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

Integers = np.ndarray[Any, np.dtype[np.int64]]

FARTHEST = 8  # from a point to those that it is computed from
_MOST_BOXES = 16
_LARGEST = 1 << 31  # the product of two smaller numbers fits in 64 bits

_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor", "lt", "le", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": np.logical_not,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
    "cast": np.asarray,
    "assume": np.asarray,
}
_BY_A_POSITIVE: dict[str, Callable[..., Any]] = {
    "quot": lambda a, b: (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "floordiv": np.floor_divide,
    "mod": np.mod,
}


@dataclass(frozen=True)
class Displacement:
    """How far the index of a read lies from the loop's own, the shorter way around the grid."""

    runs: tuple[tuple[int, int], ...]  # from each of these loop indices on, it is that far
    differences: frozenset[int]  # the plain ones, which are large where it wraps

    @property
    def low(self) -> int:
        return min(distance for _, distance in self.runs)

    @property
    def high(self) -> int:
        return max(distance for _, distance in self.runs)

    @property
    def wraps(self) -> bool:
        return not self.differences <= {distance for _, distance in self.runs}


OWN = Displacement(((0, 0),), frozenset({0}))


class Indices:
    """Answers for the body of one loop, whose bounds are constants."""

    def __init__(self, axes: Sequence[ir.Axis]) -> None:
        self.box = boxes.of_axes(axes)
        self._known: dict[ir.Value, tuple[int | None, Integers] | None] = {
            axis.index: (number, np.arange(*self.box[number], dtype=np.int64)) for number, axis in enumerate(axes)
        }
        self._possible: dict[tuple[ir.Value, bool], list[Box]] = {}

    def _evaluate(self, value: ir.Value) -> tuple[int | None, Integers] | None:
        """The one axis that it depends on, if any, and what it is at each index of that axis."""
        for each in walk.postorder([value], self._known):
            self._known[each] = None if each.dtype.is_float else self._operation(each)
        return self._known[value]

    def _operation(self, value: ir.Value) -> tuple[int | None, Integers] | None:
        if value.op == "const":
            return (None, np.array(value.attr, np.int64)) if abs(value.attr) < _LARGEST else None
        known = [found for arg in value.args if (found := self._known[arg])]
        axes, operands = {axis for axis, _ in known} - {None}, [numbers for _, numbers in known]
        if len(known) < len(value.args) or len(axes) > 1:
            return None
        is_division = value.op in _BY_A_POSITIVE and operands[1].min() > 0
        if not (function := (_BY_A_POSITIVE if is_division else _ON_ARRAYS).get(value.op)):
            return None
        result = np.asarray(function(*operands), np.int64)
        if value.op == "cast" and value.dtype is u1:
            result = np.asarray(result != 0, np.int64)
        fits = all(value.dtype.holds(n) and abs(n) < _LARGEST for n in (int(result.min()), int(result.max())))
        return (next(iter(axes), None), result) if fits else None

    def along(self, value: ir.Value, axis: int) -> Integers | None:
        """What it is at each index of the axis, if it depends on nothing else."""
        found, (begin, end) = self._evaluate(value), self.box[axis]
        return np.broadcast_to(found[1], end - begin) if found and found[0] in (None, axis) else None

    def changes(self, value: ir.Value) -> tuple[int, list[int]] | None:
        """The one axis that it depends on, and the indices at which it is not what it was at the index before."""
        axis, numbers = self._evaluate(value) or (None, None)
        if axis is None or numbers is None:
            return None
        return axis, (np.flatnonzero(np.diff(numbers)) + self.box[axis][0] + 1).tolist()

    def possibly(self, condition: ir.Value, truth: bool = True) -> list[Box]:
        """At least the points at which the condition can come out so."""
        if (condition, truth) not in self._possible:
            found = self._find_possible(condition, truth)
            self._possible[condition, truth] = [boxes.hull(found)] if len(found) > _MOST_BOXES else found
        return self._possible[condition, truth]

    def certainly(self, condition: ir.Value) -> list[Box]:
        """At most the points at which the condition always holds."""
        return boxes.without([self.box], self.possibly(condition, False))

    def _find_possible(self, condition: ir.Value, truth: bool) -> list[Box]:
        if found := self._evaluate(condition):
            axis, holds = found[0], (found[1] != 0) == truth
            if axis is None:
                return [self.box] if holds else []
            ends = np.flatnonzero(np.diff(holds, prepend=False, append=False)) + self.box[axis][0]
            return [boxes.with_axis(self.box, axis, begin, end) for begin, end in ends.reshape(-1, 2).tolist()]
        match condition.op, condition.args:
            case "not", (inner,):
                return self.possibly(inner, not truth)
            case "and" | "or", (a, b) if condition.dtype is u1:
                first, second = self.possibly(a, truth), self.possibly(b, truth)
                return boxes.common(first, second) if (condition.op == "and") == truth else first + second
            case "select", (test, a, b):
                then = boxes.common(self.possibly(test), self.possibly(a, truth))
                return then + boxes.common(self.possibly(test, False), self.possibly(b, truth))
            case "cast", (inner,) if u1 in (condition.dtype, inner.dtype) and not inner.dtype.is_float:
                return self.possibly(inner, truth)
            case "ne" | "eq", (inner, ir.Value("const", attr=0)) if not inner.dtype.is_float:
                return self.possibly(inner, truth == (condition.op == "ne"))
        return [self.box]

    def reached(self, place: ir.Place, condition: ir.Value, shape: Sequence[int]) -> list[Box]:
        """At least the elements that an access under this condition touches in an array of this shape."""
        found = []
        for box in self.possibly(condition):
            spans = list(boxes.of_shape(shape))
            for position, index in enumerate(place.indices):
                if known := self._evaluate(index):
                    axis, numbers = known
                    if axis is not None:
                        numbers = numbers[box[axis][0] - self.box[axis][0] : box[axis][1] - self.box[axis][0]]
                    spans[position] = int(numbers.min()), int(numbers.max()) + 1
            found.append(tuple(spans))
        return boxes.common(found, [boxes.of_shape(shape)])

    def displacement(
        self, index: ir.Value, condition: ir.Value, axis: int, extent: int, period: int
    ) -> Displacement | None:
        """Of an index into an array of this extent, if it is near. An index outside the array is never really used."""
        if (numbers := self.along(index, axis)) is None:
            return None
        begin, used = self.box[axis][0], np.zeros(len(numbers), bool)
        for box in self.possibly(condition):
            used[box[axis][0] - begin : box[axis][1] - begin] = True
        points = np.flatnonzero(used & (numbers >= 0) & (numbers < extent))
        if not len(points):
            return OWN
        differences = numbers[points] - (points + begin)
        distances = (differences + period // 2) % period - period // 2
        if np.abs(distances).max() > FARTHEST:
            return None
        starts = np.flatnonzero(np.diff(distances, prepend=FARTHEST + 1))
        runs = zip((points[starts] + begin).tolist(), distances[starts].tolist(), strict=True)
        return Displacement(tuple(runs), frozenset(np.unique(differences).tolist()))
