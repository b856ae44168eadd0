"""Maps a task onto a CUDA grid. Always sound: it only chooses which thread runs which iteration.

A constant domain gets a thread for each point, or for a few neighbouring points of the outer axis. Any other domain is
walked by a fixed grid. Reductions go by warp, then block; the block that finishes last combines the blocks' results, in
a fixed order, and runs the epilogue.
"""

import math
from dataclasses import replace

from ti_runtime.base.dtypes import i32, i64, u1, u32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import domain
from ti_runtime.compiler.analysis.cost import cost
from ti_runtime.compiler.cuda.block_tables import BlockTables
from ti_runtime.compiler.optimize.jam import jam
from ti_runtime.compiler.optimize.reductions import partial_results, start_accumulators
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.ops import identity
from ti_runtime.ir.rewrite import Rewriter

_WALKING_BLOCKS = 2048  # for a domain that is not known until the launch
_MOST_REDUCING_BLOCKS = 1056
_MOST_BLOCKS = 1 << 30
_FULL_DEVICE = 1 << 18  # about the threads that the largest devices hold at once


def _points_per_thread(task: ir.LoopTask, shape: tuple[int, ...]) -> int:
    """A thread with few loads cannot hide the memory's latency; several points give it more, and share some."""
    memory = [s for s in walk.statements(task.body) if isinstance(walk.touched(s), ir.Buffer)]
    scatters = any(
        isinstance(s, ir.Atomic) and getattr(s.place.storage, "kind", None) is not ir.Kind.SHARED for s in memory
    )
    calls = any(isinstance(s, ir.Call | ir.Invoke) for s in walk.statements(task.body))
    if calls or scatters or len(memory) > 24 or shape[0] < 16:
        return 1
    most = 8 if len(memory) <= 6 and len(shape) > 1 and not task.reductions else 4 if len(memory) <= 12 else 2
    room = math.prod(shape) // (_FULL_DEVICE // 8 if task.reductions else _FULL_DEVICE)
    return next(points for points in (8, 4, 2, 1) if points <= max(1, min(most, room)))


def _block_dim(task: ir.LoopTask, threads: int | None) -> int:
    if task.block_dim:
        return min(1024, -(-task.block_dim // 32) * 32)
    if threads is None or threads >= 1 << 15 or (task.reductions and threads >= 256):
        return 256
    return 128 if threads >= 1 << 14 else 64


class _Box:
    """The threads for a constant domain."""

    def __init__(self, task: ir.LoopTask, shape: tuple[int, ...], jams: bool) -> None:
        self.task, self.shape = task, shape
        self.points = _points_per_thread(task, shape) if jams else 1
        self.block_dim = _block_dim(task, math.prod(shape) // self.points)
        self.cells = [-(-shape[0] // self.points), *shape[1:]]
        self.lead = 0
        if len(shape) == 1:
            self.cells[0] = -(-self.cells[0] // self.block_dim) * self.block_dim
        elif shape[-1] >= 128:  # idle threads at the ends of a row let each warp start at an aligned address
            unit = 32 if shape[-1] >= 1024 else 8
            self.lead = task.axes[-1].begin.attr % unit
            self.cells[-1] = -(-(self.lead + shape[-1]) // unit) * unit
        self.blocks = -(-math.prod(self.cells) // self.block_dim)
        self.index_type = i32 if self.blocks * self.block_dim * self.points < 1 << 30 else i64

    def emit(self, builder: Builder, block: ir.Value, thread: ir.Value) -> None:
        outer, *inner = self.task.axes
        if self.task.backwards:
            block = ir.const(self.blocks - 1, block.dtype) - block
        if inner:
            first, *steps = domain.unravel(block * self.block_dim + thread, self.cells)
            first, pitch = first * self.points, 1
            steps[-1] -= self.lead
            inside = (steps[-1] >= 0) & (steps[-1] < self.shape[-1])
        else:
            first, pitch, steps = block * (self.block_dim * self.points) + thread, self.block_dim, []
            inside = ir.const(1, u1)
        rest = {axis.index: domain.index_at(axis, step) for axis, step in zip(inner, steps, strict=True)}
        reach = pitch * (self.points - 1)
        with builder.collect() as whole:
            if reach < self.shape[0]:
                base = domain.index_at(replace(outer, end=ir.const(outer.end.attr - reach, outer.end.dtype)), first)
                builder.emit(*jam(self.task.body, [rest | {outer.index: base + k * pitch} for k in range(self.points)]))
        with builder.collect() as ragged:
            if self.shape[0] % (self.points * pitch) and self.points > 1:
                with builder.loop(first, ir.const(self.shape[0], first.dtype), pitch, ir.Hint.ROLLED) as step:
                    builder.emit(*Rewriter(rest | {outer.index: domain.index_at(outer, step)}).block(self.task.body))
        with builder.when(inside):
            builder.emit(ir.If(first < self.shape[0] - reach, tuple(whole), tuple(ragged)))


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


def _map_loop(task: ir.LoopTask, options: Options) -> ir.Function:
    builder = Builder()
    builder.emit(*task.prologue)
    start_accumulators(builder, task)
    if shape := walk.extents(task.axes):
        tables = BlockTables(task, _MOST_REDUCING_BLOCKS, options.runs("block_tables"))
        box = _Box(tables.task, shape, options.runs("jam"))
        block_dim = box.block_dim
        blocks = min(box.blocks, _MOST_REDUCING_BLOCKS if task.reductions or tables.copies else _MOST_BLOCKS)
        thread, block = domain.builtin("threadIdx", block_dim), domain.builtin("blockIdx", blocks)
        with tables.in_use(builder, thread, block_dim):
            if blocks == box.blocks:
                box.emit(builder, block.cast(box.index_type), thread)
            else:
                with builder.loop(block, ir.const(box.blocks, box.index_type), blocks, ir.Hint.ROLLED) as turn:
                    box.emit(builder, turn, thread)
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
    main = simplify(builder.finish(), options.fast_math)
    if not task.epilogue:
        return ir.Function(main, parts=ir.const(blocks), block_dim=block_dim)
    finish = simplify(_finish(task, partials, blocks, block_dim), options.fast_math)
    ticket = ir.flat_buffer("ticket", ir.Kind.TMP, u32, 1)
    return ir.Function(main, finish, parts=ir.const(blocks), block_dim=block_dim, ticket=ticket)


def unroll_inner_loops(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    def marked(statement: ir.Statement) -> ir.Statement:
        match statement:
            case ir.For(axis, body) if walk.known_turns(axis) >= 32 and cost(body) < 100:
                return replace(statement, hint=ir.Hint.UNROLLED)
        return statement

    return replace(task, body=tuple(map(marked, task.body)))


def split_epilogue(task: ir.LoopTask, options: Options) -> tuple[ir.Task, ...]:
    """For a large loop, one more launch costs less than counting its blocks as they finish."""
    if task.epilogue and not task.reductions and math.prod(walk.extents(task.axes) or ()) > _FULL_DEVICE:
        return replace(task, epilogue=()), ir.SerialTask(task.names, task.epilogue)
    return (task,)


def map_threads(task: ir.SerialTask | ir.LoopTask, options: Options) -> ir.MappedTask:
    if isinstance(task, ir.SerialTask):
        return ir.MappedTask(task.names, (), (ir.Function(task.body, parts=ir.const(1)),))
    return ir.MappedTask(task.names, task.axes, (_map_loop(task, options),))
