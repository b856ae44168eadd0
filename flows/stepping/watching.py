# mypy: disable-error-code="valid-type, index, attr-defined, operator"
"""The kernels with which the device counts its steps, tests the clock and the flag, and gathers small snapshots.

Most are serial, so they join the end of the step's last task and cost no launch.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import ti_runtime as ti
from ti_runtime import tooling

Arg, ArgKind = ti.graph.Arg, ti.graph.ArgKind
PRIVATE = "__"
"""Begins the name of each argument that the step loop supplies, and of none of a job's."""
COUNT = "__steps__"
DUE = Arg(ArgKind.NDARRAY, "__due__", ti.i32, ndim=0)
THRESHOLD = Arg(ArgKind.SCALAR, "__threshold__", ti.f64)
CONTROL = Arg(ArgKind.NDARRAY, "__control__", ti.i64, ndim=1)
"""One array for all of the following, since each further pointer takes registers from the step's last task."""
RUNNING, DONE, HIGHEST, ADVANCED_AT, IS_STALLED = range(5)
"""The loop's flag, the steps so far, the bits of the clock's highest value, the step that gave it, and its verdict."""

_MOST_IN_SERIES = 8  # numbers that one thread copies sooner than another task could be launched
_Array = ti.types.ndarray()
_Fixed = ti.template()


@ti.kernel
def count_step(control: _Array) -> None:
    control[DONE] += 1


@ti.kernel
def is_turn(control: _Array, due: _Array, every: ti.i32) -> None:
    """This is in the fingerprint of each job that has an `every`, so a change here strands their stores."""
    due[None] = (control[DONE] + 1) % every == 0


@dataclass(frozen=True)
class Watched:
    """An ndarray or a field, as far as the code that reads it depends on it."""

    source: Any
    """An `Arg`, or the field."""
    first: tuple[int, ...]
    shape: tuple[int, ...]
    element: Any

    @staticmethod
    def of(array: Any, name: str) -> "Watched":
        shape, element = tuple(array.shape), tooling.element_type(array)
        source = array if tooling.is_field(array) else Arg(ArgKind.NDARRAY, name, element, ndim=len(shape))
        return Watched(source, tooling.first_index(array), shape, element)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.source if isinstance(self.source, Arg) else tooling.view_of(self.source), self.first, self.shape

    @property
    def kernels(self) -> Any:
        return _kernels(is_field=not isinstance(self.source, Arg))

    def add_clock_test(self, target: Any, patience: int) -> None:
        test = self.kernels.test_clock
        target.dispatch(test, self.source, self.first or None, CONTROL, THRESHOLD, patience)

    def add_flag_test(self, target: Any) -> None:
        target.dispatch(self.kernels.test_flag, self.source, self.first or None, CONTROL)

    @property
    def is_tiny(self) -> bool:
        return math.prod(self.shape) <= _MOST_IN_SERIES

    def add_gathering(self, target: Any, name: str, every: int) -> None:
        """Snapshot k goes, flattened, into row k of the array `name`, modulo its length. It precedes the count."""
        rows = Arg(ArgKind.NDARRAY, name, self.element, ndim=2)
        if self.is_tiny:
            axes = (range(first, first + size) for first, size in zip(self.first, self.shape, strict=True))
            indices = tuple(index or None for index in itertools.product(*axes))
            target.dispatch(self.kernels.gather_few, self.source, indices, rows, CONTROL, every)
        else:
            target.dispatch(self.kernels.gather_many, self.source, self.first, self.shape, rows, CONTROL, every)


@functools.cache
def _kernels(is_field: bool) -> SimpleNamespace:
    Source = _Fixed if is_field else _Array

    @ti.kernel
    def test_clock(clock: Source, at: _Fixed, control: _Array, threshold: ti.f64, patience: _Fixed) -> None:
        now, step = ti.f64(clock[at]), control[DONE]
        if now > ti.bit_cast(control[HIGHEST], ti.f64):
            control[HIGHEST] = ti.bit_cast(now, ti.i64)
            control[ADVANCED_AT] = step
        elif step - control[ADVANCED_AT] >= patience:
            control[IS_STALLED] = 1
            control[RUNNING] = 0
        if not now < threshold:
            control[RUNNING] = 0

    @ti.kernel
    def test_flag(flag: Source, at: _Fixed, control: _Array) -> None:
        if flag[at] != 0:
            control[RUNNING] = 0

    @ti.kernel
    def gather_few(source: Source, indices: _Fixed, rows: _Array, control: _Array, every: _Fixed) -> None:
        step = control[DONE] + 1
        if step % every == 0:
            for k in ti.static(range(len(indices))):
                rows[ti.i32(step // every % rows.shape[0]), k] = source[indices[k]]

    @ti.kernel
    def gather_many(source: Source, first: _Fixed, shape: _Fixed, rows: _Array, control: _Array, every: _Fixed) -> None:
        for index in ti.grouped(source):
            step = control[DONE] + 1
            if step % every == 0:
                k = 0
                for axis in ti.static(range(len(shape))):
                    k = k * shape[axis] + index[axis] - first[axis]
                rows[ti.i32(step // every % rows.shape[0]), k] = source[index]

    return SimpleNamespace(test_clock=test_clock, test_flag=test_flag, gather_few=gather_few, gather_many=gather_many)
