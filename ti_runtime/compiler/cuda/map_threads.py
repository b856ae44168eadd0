"""Maps a task onto a CUDA grid. Always sound: it only chooses which thread runs which iteration.

A constant domain gets a thread for each point, or for a few neighbouring points of the outer axis. Any other domain is
walked by a fixed grid. Reductions go by warp, then block; the block that finishes last combines the blocks' results, in
a fixed order, and runs the epilogue.

A loop with float reductions is laid out by its bounds and its weight alone, whether or not the bounds are constants.
"""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import reduce

from ti_runtime.base.dtypes import i32, i64, u1, u32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import domain
from ti_runtime.compiler.analysis.cost import cost, size
from ti_runtime.compiler.cuda.block_tables import BlockTables
from ti_runtime.compiler.optimize.jam import jam
from ti_runtime.compiler.optimize.reductions import partial_results, start_accumulators
from ti_runtime.compiler.optimize.simplify import Simplifier, simplify
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.ops import identity
from ti_runtime.ir.rewrite import Rewriter

_WALKING_BLOCKS = 2048  # for a domain that is not known until the launch
_MOST_REDUCING_BLOCKS = 1056
_SUMMING_BLOCK_DIM = 256
_RESIDENT_IN_SUMS = 4  # blocks; it leaves registers for many loads, and the most blocks then make two whole waves
_LIGHT_SUM = 200  # operations for a point; more may need more registers than that leaves
_COOPERATING_BLOCK_DIM = 128  # Taichi's default
_LARGEST_JAMMED = 600  # statements and values
_MOST_BLOCKS = 1 << 30
FULL_DEVICE = 1 << 18  # about the threads that the largest devices hold at once


def _most_jammed(task: ir.LoopTask, dimensions: int) -> int:
    """A thread with few loads cannot hide the memory's latency; several points give it more, and share some."""
    memory = [s for s in walk.statements(task.body) if isinstance(walk.touched(s), ir.Buffer)]
    scatters = any(
        isinstance(s, ir.Atomic) and getattr(s.place.storage, "kind", None) is not ir.Kind.SHARED for s in memory
    )
    calls = any(isinstance(s, ir.Call | ir.Invoke) for s in walk.statements(task.body))
    # Such loops would only be copied, and much code overflows the cache for instructions.
    has_own_loops = any(
        isinstance(s, ir.Forever) or (isinstance(s, ir.For) and not walk.is_uniform(s.axis.begin, s.axis.end))
        for s in walk.statements(task.body)
    )
    if calls or scatters or has_own_loops or len(memory) > 24 or size(task.body) > _LARGEST_JAMMED:
        return 1
    return 8 if len(memory) <= 6 and dimensions > 1 and not task.reductions else 4 if len(memory) <= 12 else 2


def _points_per_thread(task: ir.LoopTask, most: int) -> ir.Value:
    """So many, up to `most`, that the threads still fill the device."""
    room = domain.volume(task.axes) // (FULL_DEVICE // 8 if task.reductions else FULL_DEVICE)
    points = ir.const(1, i64)
    for more in (n for n in (2, 4, 8) if n <= most):
        points = ir.select((room >= more) & (domain.extent(task.axes[0]) >= 16), ir.const(more, i64), points)
    return points


def _block_dim(task: ir.LoopTask, threads: int | None) -> int:
    if task.has_float_reductions:
        return _SUMMING_BLOCK_DIM
    if task.block_dim:
        return min(1024, -(-task.block_dim // 32) * 32)
    if threads is None or threads >= 1 << 15 or (task.reductions and threads >= 256):
        return 256
    return 128 if threads >= 1 << 14 else 64


def _constant(value: ir.Value) -> int:
    return int(Simplifier().value(value).attr)


def _summed_points(task: ir.LoopTask) -> ir.Value:
    if task.weight is not ir.Weight.LIGHT:
        return ir.const(1, i64)
    is_vast = domain.volume(task.axes) >= 16 * FULL_DEVICE
    return ir.select(is_vast, _points_per_thread(task, 8), _points_per_thread(task, 4))


class _Cells:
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


class Box:
    """The threads for a constant domain."""

    def __init__(self, task: ir.LoopTask, shape: tuple[int, ...], jams: bool) -> None:
        self.task, self.shape = task, shape
        most = _most_jammed(task, len(shape)) if jams else 1
        self.points = _constant(_summed_points(task) if task.has_float_reductions else _points_per_thread(task, most))
        self.jammed = min(self.points, 2 * most if task.has_float_reductions and most > 2 else most)
        self.block_dim = _block_dim(task, math.prod(shape) // self.points)
        self.cells = _Cells(task.axes, ir.const(self.points, i64), self.block_dim)
        self.blocks = _constant(self.cells.blocks)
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


def _length_of_a_stretch(work: ir.Value, most_blocks: int) -> ir.Value:
    return (work + most_blocks - 1) // most_blocks


def _stretch(builder: Builder, block: ir.Value, work: ir.Value, most_blocks: int) -> AbstractContextManager[ir.Value]:
    """A loop over this block's share of the `work` of so many blocks. The shares lie one after the other."""
    length = _length_of_a_stretch(work, most_blocks)
    return builder.loop(length * block, (length * block + length).apply("min", work), hint=ir.Hint.ROLLED)


def _walk_as_a_box(builder: Builder, task: ir.LoopTask, block: ir.Value, thread: ir.Value) -> None:
    """Gives each thread the points that it would have in a `Box`, in the same order."""
    outer, points = task.axes[0], _summed_points(task)
    cells = _Cells(task.axes, points, _SUMMING_BLOCK_DIM)
    with _stretch(builder, block, cells.blocks, _MOST_REDUCING_BLOCKS) as turn:
        first, rest, inside = cells.locate(turn, thread)
        end = (first + points * cells.pitch).apply("min", domain.extent(outer))
        with builder.when(inside), builder.loop(first, end, cells.pitch, ir.Hint.ROLLED) as step:
            builder.emit(*Rewriter(rest | {outer.index: domain.index_at(outer, step)}).block(task.body))


def _map_in_order(builder: Builder, task: ir.LoopTask) -> tuple[int, int]:
    """For `ti.simt`: iteration k is thread k % block_dim of its block. Gives the numbers of blocks and of threads."""
    block_dim, shape = task.block_dim or _COOPERATING_BLOCK_DIM, walk.extents(task.axes)
    blocks = min(max(-(-math.prod(shape) // block_dim), 1), _MOST_BLOCKS) if shape else _WALKING_BLOCKS
    thread, block, volume = (
        domain.builtin("threadIdx", block_dim),
        domain.builtin("blockIdx", blocks),
        domain.volume(task.axes),
    )
    with builder.loop(block.cast(i64), (volume + block_dim - 1) // block_dim, blocks, ir.Hint.ROLLED) as turn:
        with builder.when(turn >= blocks):  # The turn before must be done with the shared memory.
            builder.emit(ir.Call((), "ti_block_sync", header=ir.SIMT))
        point = turn * block_dim + thread
        with builder.when(point < volume):
            builder.emit(*Rewriter(domain.indices_at(task.axes, point)).block(task.body))
    return blocks, block_dim


def _combine(builder: Builder, reduction: ir.Reduction, own: ir.Value, block_dim: int) -> ir.Value:
    """In thread 0, the combination of every thread's `own`."""
    neutral = ir.const(identity(reduction.op, own.dtype), own.dtype)
    return builder.call(f"ti_block_reduce<ti_op_{reduction.op}, {block_dim}>", own.dtype, own, neutral)


def _finish(task: ir.LoopTask, partials: list[ir.Buffer], blocks: int, block_dim: int) -> ir.Block:
    builder, totals = Builder(), {}
    thread = domain.builtin("threadIdx", block_dim)
    start_accumulators(builder, task)
    with builder.loop(thread, ir.const(blocks), block_dim) as block:
        for reduction, partial in zip(task.reductions, partials, strict=True):
            builder.update(reduction.op, ir.Place(reduction.accumulator), builder.load(ir.Place(partial, (block,))))
    for reduction in task.reductions:
        totals[reduction.total] = _combine(builder, reduction, builder.load(ir.Place(reduction.accumulator)), block_dim)
    with builder.when(thread < 1):
        builder.emit(*Rewriter(totals).block(task.epilogue))
    return builder.finish()


def without_epilogue(task: ir.LoopTask, options: Options) -> tuple[ir.Function, list[ir.Buffer]]:
    """The loop alone, and for each reduction the buffer in which its blocks leave what they have gathered."""
    builder = Builder()
    builder.emit(*task.prologue)
    start_accumulators(builder, task)
    if not options.optimize and walk.cooperates(task.body):
        blocks, block_dim = _map_in_order(builder, task)
    elif shape := walk.extents(task.axes):
        most_blocks = min(_MOST_REDUCING_BLOCKS, -(-math.prod(shape) // _block_dim(task, math.prod(shape))))
        tables = BlockTables(task, most_blocks, options.runs("block_tables"))
        box = Box(tables.task, shape, options.runs("jam"))
        block_dim = box.block_dim
        most = _MOST_REDUCING_BLOCKS if task.reductions or tables.copies else _MOST_BLOCKS
        blocks = -(-box.blocks // _constant(_length_of_a_stretch(ir.const(box.blocks, i64), most)))
        thread, block = domain.builtin("threadIdx", block_dim), domain.builtin("blockIdx", blocks)
        block = ir.const(blocks - 1) - block if task.backwards else block
        with tables.in_use(builder, thread, block_dim):
            if blocks == box.blocks:
                box.emit(builder, block.cast(box.index_type), thread)
            else:
                with _stretch(builder, block, ir.const(box.blocks, box.index_type), most) as turn:
                    box.emit(builder, turn, thread)
    elif task.has_float_reductions:  # a block without points changes nothing, so there may be more than a box has
        block_dim, blocks = _SUMMING_BLOCK_DIM, _MOST_REDUCING_BLOCKS
        thread, block = domain.builtin("threadIdx", block_dim), domain.builtin("blockIdx", blocks)
        _walk_as_a_box(builder, task, block, thread)
    else:
        block_dim, blocks = _block_dim(task, None), _WALKING_BLOCKS
        thread, block = domain.builtin("threadIdx", block_dim), domain.builtin("blockIdx", blocks)
        first = block * block_dim + thread
        with builder.loop(first, domain.volume(task.axes), blocks * block_dim, ir.Hint.ROLLED) as point:
            builder.emit(*Rewriter(domain.indices_at(task.axes, point)).block(task.body))
    partials = partial_results(task, blocks)
    for reduction, partial in zip(task.reductions, partials, strict=True):
        total = _combine(builder, reduction, builder.load(ir.Place(reduction.accumulator)), block_dim)
        with builder.when(thread < 1):
            builder.store(ir.Place(partial, (block,)), total)
    is_long_sum = task.has_float_reductions and 2 * blocks > _MOST_REDUCING_BLOCKS
    resident = _RESIDENT_IN_SUMS if is_long_sum and cost(task.body) <= _LIGHT_SUM else 0
    function = ir.Function(simplify(builder.finish()), parts=ir.const(blocks), block_dim=block_dim, resident=resident)
    return function, partials


def _map_loop(task: ir.LoopTask, options: Options) -> ir.Function:
    function, partials = without_epilogue(task, options)
    if not task.epilogue:
        return function
    finish = simplify(_finish(task, partials, function.parts.attr, function.block_dim))
    return replace(function, finish=finish, ticket=ir.flat_buffer("ticket", ir.Kind.TMP, u32, 1))


def unroll_inner_loops(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    def marked(statement: ir.Statement) -> ir.Statement:
        match statement:
            case ir.For(axis, body, hint=None) if walk.known_turns(axis) >= 32 and cost(body) < 100:
                return replace(statement, hint=ir.Hint.UNROLLED)
        return statement

    return replace(task, body=tuple(map(marked, task.body)))


def split_epilogue(task: ir.LoopTask, options: Options) -> tuple[ir.Task, ...]:
    """For a large loop, one more launch costs less than counting its blocks as they finish."""
    if task.epilogue and not task.reductions and math.prod(walk.extents(task.axes) or ()) > FULL_DEVICE:
        return replace(task, epilogue=()), ir.SerialTask(task.names, task.epilogue)
    return (task,)


def map_threads(task: ir.SerialTask | ir.LoopTask, options: Options) -> ir.MappedTask:
    if isinstance(task, ir.SerialTask):
        return ir.MappedTask(task.names, (), (ir.Function(task.body, parts=ir.const(1)),))
    return ir.MappedTask(task.names, task.axes, (_map_loop(task, options),))
