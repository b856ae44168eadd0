"""Covers a loop's domain with a box of GPU threads, each of which takes one point or a few."""

import math
from dataclasses import replace
from functools import reduce

from ti_runtime.base.dtypes import i32, i64, u1
from ti_runtime.compiler.analysis import domain
from ti_runtime.compiler.analysis.cost import size
from ti_runtime.compiler.optimize.jam import jam
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

SUMMING_BLOCK_DIM = 256
FULL_DEVICE = 1 << 18  # about the threads that the largest devices hold at once
_LARGEST_JAMMED = 600  # statements and values
_PATCH = 4, 8  # the rows and the columns of a warp, where it is not one row


def _has_own_loops(task: ir.LoopTask) -> bool:
    """Whether each point has loops of its own length."""
    return any(
        isinstance(s, ir.Forever) or (isinstance(s, ir.For) and not walk.is_uniform(s.axis.begin, s.axis.end))
        for s in walk.statements(task.body)
    )


def _has_calls(task: ir.LoopTask) -> bool:
    return any(isinstance(s, ir.Call | ir.Invoke) for s in walk.statements(task.body))


def _most_jammed(task: ir.LoopTask, dimensions: int) -> int:
    """A thread with few loads cannot hide the memory's latency; several points give it more, and share some."""
    memory = [s for s in walk.statements(task.body) if isinstance(walk.touched(s), ir.Buffer)]
    scatters = any(
        isinstance(s, ir.Atomic) and getattr(s.place.storage, "kind", None) is not ir.Kind.SHARED for s in memory
    )
    # Loops of its own would only be copied, and much code overflows the cache for instructions.
    if _has_calls(task) or scatters or _has_own_loops(task) or len(memory) > 24 or size(task.body) > _LARGEST_JAMMED:
        return 1
    return 8 if len(memory) <= 6 and dimensions > 1 and not task.reductions else 4 if len(memory) <= 12 else 2


def _points_per_thread(task: ir.LoopTask, most: int) -> ir.Value:
    """So many, up to `most`, that the threads still fill the device."""
    room = domain.volume(task.axes) // (FULL_DEVICE // 8 if task.reductions else FULL_DEVICE)
    points = ir.const(1, i64)
    for more in (n for n in (2, 4, 8) if n <= most):
        points = ir.select((room >= more) & (domain.extent(task.axes[0]) >= 16), ir.const(more, i64), points)
    return points


def block_dim_for(task: ir.LoopTask, threads: int | None) -> int:
    if task.has_float_reductions:
        return SUMMING_BLOCK_DIM
    if task.block_dim:
        return min(1024, -(-task.block_dim // 32) * 32)
    if threads is None or threads >= 1 << 15 or (task.reductions and threads >= 256):
        return 256
    return 128 if threads >= 1 << 14 else 64


def constant(value: ir.Value) -> int:
    return int(Simplifier().value(value).attr)


def summed_points(task: ir.LoopTask) -> ir.Value:
    if task.weight is not ir.Weight.LIGHT:
        return ir.const(1, i64)
    is_vast = domain.volume(task.axes) >= 16 * FULL_DEVICE
    return ir.select(is_vast, _points_per_thread(task, 8), _points_per_thread(task, 4))


class Cells:
    """A box of cells, one for each thread, that covers the domain. A cell has `points` points along the outer axis."""

    def __init__(self, axes: tuple[ir.Axis, ...], points: ir.Value, block_dim: int) -> None:
        self._axes, self._points, self._block_dim = axes, points, block_dim
        self._shape = shape = [domain.extent(axis) for axis in axes]
        self._cells = [(shape[0] + points - 1) // points, *shape[1:]]
        # Idle threads at the ends of a row let each warp start at an aligned address.
        unit = ir.const(1, i64)
        for width, alignment in [(128, 8), (1024, 32)] if len(axes) > 1 else []:
            unit = ir.select(shape[-1] >= width, ir.const(alignment, i64), unit)
        self._lead = axes[-1].begin.cast(i64).apply("mod", unit)
        self._cells[-1] = (self._lead + self._cells[-1] + unit - 1) // unit * unit
        self.blocks = (reduce(ir.Value.__mul__, self._cells) + block_dim - 1) // block_dim
        self.pitch = block_dim if len(axes) == 1 else 1
        """The distance between a thread's points."""

    def locate(self, block: ir.Value, thread: ir.Value) -> tuple[ir.Value, dict[ir.Value, ir.Value], ir.Value]:
        """The steps along the outer axis to a thread's first point, its other indices, and whether those exist."""
        if len(self._axes) == 1:
            return block * (self._points * self._block_dim) + thread, {}, ir.const(1, u1)
        first, *steps = domain.unravel(block * self._block_dim + thread, self._cells)
        steps[-1] -= self._lead
        rest = {axis.index: domain.index_at(axis, step) for axis, step in zip(self._axes[1:], steps, strict=True)}
        return first * self._points, rest, (steps[-1] >= 0) & (steps[-1] < self._shape[-1])


class _Patches(Cells):
    """Each warp takes a patch of a picture, whose points leave their loops at more nearly one time than a row's do."""

    def __init__(self, axes: tuple[ir.Axis, ...], block_dim: int) -> None:
        super().__init__(axes, ir.const(1, i64), block_dim)
        self._patches = [(extent + side - 1) // side for extent, side in zip(self._shape, _PATCH, strict=True)]
        self.blocks = (self._patches[0] * self._patches[1] * math.prod(_PATCH) + block_dim - 1) // block_dim

    def locate(self, block: ir.Value, thread: ir.Value) -> tuple[ir.Value, dict[ir.Value, ir.Value], ir.Value]:
        down, across, row, column = domain.unravel(block * self._block_dim + thread, [*self._patches, *_PATCH])
        step, axis = across * _PATCH[1] + column, self._axes[1]
        return down * _PATCH[0] + row, {axis.index: domain.index_at(axis, step)}, step < self._shape[1]


class Box:
    """The threads for a constant domain."""

    def __init__(self, task: ir.LoopTask, shape: tuple[int, ...], jams: bool) -> None:
        self.task, self.shape = task, shape
        most = _most_jammed(task, len(shape)) if jams else 1
        self.points = constant(summed_points(task) if task.has_float_reductions else _points_per_thread(task, most))
        self.jammed = min(self.points, 2 * most if task.has_float_reductions and most > 2 else most)
        self.block_dim = block_dim_for(task, math.prod(shape) // self.points)
        is_picture = jams and len(shape) == 2 and min(shape) >= 64 and not (task.reductions or _has_calls(task))
        if is_picture and _has_own_loops(task):
            self.cells: Cells = _Patches(task.axes, self.block_dim)
        else:
            self.cells = Cells(task.axes, ir.const(self.points, i64), self.block_dim)
        self.blocks = constant(self.cells.blocks)
        self.index_type = i32 if self.blocks * self.block_dim * self.points < 1 << 30 else i64

    def emit(self, builder: Builder, block: ir.Value, thread: ir.Value) -> None:
        outer, pitch = self.task.axes[0], self.cells.pitch
        first, rest, inside = self.cells.locate(block, thread)
        reach = pitch * (self.points - 1)
        with builder.collect() as whole:
            if reach < self.shape[0]:
                base = domain.index_at(replace(outer, end=ir.const(outer.end.attr - reach, outer.end.dtype)), first)
                if self.jammed == self.points:
                    self._jam(builder, rest, base)
                else:
                    with builder.loop(ir.ZERO, ir.const(self.points // self.jammed), hint=ir.Hint.ROLLED) as turn:
                        self._jam(builder, rest, base + turn * (self.jammed * pitch))
        with builder.collect() as ragged:
            if self.shape[0] % (self.points * pitch) and self.points > 1:
                with builder.loop(first, ir.const(self.shape[0], first.dtype), pitch, ir.Hint.ROLLED) as step:
                    builder.emit(*Rewriter(rest | {outer.index: domain.index_at(outer, step)}).block(self.task.body))
        with builder.when(inside):
            builder.emit(ir.If(first < self.shape[0] - reach, tuple(whole), tuple(ragged)))

    def _jam(self, builder: Builder, rest: dict[ir.Value, ir.Value], base: ir.Value) -> None:
        index, pitch = self.task.axes[0].index, self.cells.pitch
        builder.emit(*jam(self.task.body, [rest | {index: base + k * pitch} for k in range(self.jammed)]))
