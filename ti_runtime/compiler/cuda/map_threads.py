"""Maps a task onto a CUDA grid. Always sound: it only chooses which thread runs which iteration.

A constant domain gets a thread for each point, or for a few neighbouring points of the outer axis. Any other domain is
walked by a fixed grid. Reductions go by warp, then block; the block that finishes last, or a launch of its own,
combines the blocks' results in a fixed order and runs the epilogue.

A loop with float reductions is laid out by its bounds and its weight alone, whether or not the bounds are constants.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from ti_runtime.base.dtypes import i32, i64, u32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import domain
from ti_runtime.compiler.analysis.cost import cost
from ti_runtime.compiler.cuda.block_tables import BlockTables
from ti_runtime.compiler.cuda.box import (
    FULL_DEVICE,
    SUMMING_BLOCK_DIM,
    Box,
    Cells,
    block_dim_for,
    constant,
    summed_points,
)
from ti_runtime.compiler.optimize.reductions import neutral, partial_results, start_accumulators
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

_WALKING_BLOCKS = 2048  # for a domain that is not known until the launch
_MOST_REDUCING_BLOCKS = 1056
_MOST_WAVES, _SHORT_STRETCH = (
    4,
    2,
)  # A light sum has up to this many times more blocks, to keep their stretches so short.
_MOST_COUNTED_BLOCKS = 1056  # For more, a launch of its own costs the epilogue less than counting them does.
_RESIDENT_IN_SUMS = 4  # blocks; it leaves registers for many loads, and the blocks then make whole waves
_LIGHT_SUM = 200  # operations for a point; more may need more registers than that leaves
_COOPERATING_BLOCK_DIM = 128  # Taichi's default
_MOST_BLOCKS = 1 << 30


def _stretch_length(task: ir.LoopTask, work: ir.Value, most_blocks: int) -> ir.Value:
    """How many blocks of its box one block takes in turn. Blocks of short stretches go through memory in order."""
    length = (work + most_blocks - 1) // most_blocks
    if task.has_float_reductions and task.weight is ir.Weight.LIGHT:
        most_shares = _MOST_WAVES * most_blocks
        length = length.apply("min", _SHORT_STRETCH).apply("max", (work + most_shares - 1) // most_shares)
    return length.apply("max", 1)


def _stretch(builder: Builder, share: ir.Value, length: ir.Value, work: ir.Value) -> AbstractContextManager[ir.Value]:
    return builder.loop(length * share, (length * share + length).apply("min", work), hint=ir.Hint.ROLLED)


def _in_order(builder: Builder, task: ir.LoopTask, blocks: int, block_dim: int) -> None:
    """For `ti.simt`: iteration k is thread k % block_dim of its block."""
    thread, block = domain.builtin("threadIdx", block_dim), domain.builtin("blockIdx", blocks)
    volume = domain.volume(task.axes)
    with builder.loop(block.cast(i64), (volume + block_dim - 1) // block_dim, blocks, ir.Hint.ROLLED) as turn:
        with builder.when(turn >= blocks):  # The turn before must be done with the shared memory.
            builder.emit(ir.Call((), "ti_block_sync", header=ir.SIMT))
        point = turn * block_dim + thread
        with builder.when(point < volume):
            builder.emit(*Rewriter(domain.indices_at(task.axes, point)).block(task.body))


def _combine(builder: Builder, reduction: ir.Reduction, own: ir.Value, block_dim: int) -> ir.Value:
    """In thread 0, the combination of every thread's `own`."""
    nothing = neutral(reduction.op, own.dtype)
    return builder.call(f"ti_block_reduce<ti_op_{reduction.op}, {block_dim}>", own.dtype, own, nothing)


@dataclass(frozen=True)
class Gathering:
    """A loop without its epilogue. For each reduction it leaves `count` partial results in one of the `partials`."""

    function: ir.Function
    partials: list[ir.Buffer]
    count: ir.Value


def _finish(task: ir.LoopTask, gathering: Gathering) -> ir.Block:
    builder, totals, block_dim = Builder(), {}, gathering.function.block_dim
    thread = domain.builtin("threadIdx", block_dim)
    builder.emit(*task.prologue)
    start_accumulators(builder, task)
    with builder.loop(thread, gathering.count, block_dim) as block:
        for reduction, partial in zip(task.reductions, gathering.partials, strict=True):
            builder.update(reduction.op, ir.Place(reduction.accumulator), builder.load(ir.Place(partial, (block,))))
    for reduction in task.reductions:
        totals[reduction.total] = _combine(builder, reduction, builder.load(ir.Place(reduction.accumulator)), block_dim)
    with builder.when(thread < 1):
        builder.emit(*Rewriter(totals).block(task.epilogue))
    return simplify(builder.finish())


@contextmanager
def _one_share(
    builder: Builder, task: ir.LoopTask, partials: list[ir.Buffer], share: ir.Value, block_dim: int
) -> Iterator[None]:
    """The block gathers what is emitted within, and leaves that as the partial results of this share."""
    start_accumulators(builder, task)
    yield
    for reduction, partial in zip(task.reductions, partials, strict=True):
        total = _combine(builder, reduction, builder.load(ir.Place(reduction.accumulator)), block_dim)
        with builder.when(domain.builtin("threadIdx", block_dim) < 1):
            builder.store(ir.Place(partial, (share,)), total)


def _gathering(builder: Builder, blocks: int, block_dim: int, partials: list[ir.Buffer]) -> Gathering:
    function = ir.Function(simplify(builder.finish()), parts=ir.const(blocks), block_dim=block_dim)
    return Gathering(function, partials, function.parts)


def block_tables_for(task: ir.LoopTask, points: int, options: Options) -> BlockTables:
    most_blocks = min(_MOST_REDUCING_BLOCKS, -(-points // block_dim_for(task, points)))
    return BlockTables(task, most_blocks, options.runs("block_tables"))


def _in_a_box(builder: Builder, task: ir.LoopTask, shape: tuple[int, ...], options: Options) -> Gathering:
    tables = block_tables_for(task, math.prod(shape), options)
    box = Box(tables.task, shape, options.runs("jam"))
    most = _MOST_REDUCING_BLOCKS if task.reductions or tables.copies else _MOST_BLOCKS
    length = constant(_stretch_length(task, ir.const(box.blocks, i64), most))
    blocks = -(-box.blocks // length)
    thread, block = domain.builtin("threadIdx", box.block_dim), domain.builtin("blockIdx", blocks)
    share, partials = ir.const(blocks - 1) - block if task.backwards else block, partial_results(task, blocks)
    with _one_share(builder, task, partials, share, box.block_dim), tables.in_use(builder, thread, box.block_dim):
        if blocks == box.blocks:
            box.emit(builder, share.cast(box.index_type), thread)
        else:
            with _stretch(
                builder, share, ir.const(length, box.index_type), ir.const(box.blocks, box.index_type)
            ) as turn:
                box.emit(builder, turn, thread)
    gathering = _gathering(builder, blocks, box.block_dim, partials)
    if task.has_float_reductions and blocks >= _MOST_REDUCING_BLOCKS // 2 and cost(task.body) <= _LIGHT_SUM:
        return replace(gathering, function=replace(gathering.function, resident=_RESIDENT_IN_SUMS))
    return gathering


def _as_in_a_box(builder: Builder, task: ir.LoopTask) -> Gathering:
    """For a sum whose domain is not constant. Each share has the points that it would have in a box, in their order."""
    outer, points, blocks = task.axes[0], summed_points(task), _MOST_REDUCING_BLOCKS
    cells, partials = Cells(task.axes, points, SUMMING_BLOCK_DIM), partial_results(task, _MOST_WAVES * blocks)
    length = _stretch_length(task, cells.blocks, blocks)
    count = ((cells.blocks + length - 1) // length).cast(i32)
    with (
        builder.loop(domain.builtin("blockIdx", blocks), count, blocks, ir.Hint.ROLLED) as share,
        _one_share(builder, task, partials, share, SUMMING_BLOCK_DIM),
        _stretch(builder, share, length, cells.blocks) as turn,
    ):
        first, rest, inside = cells.locate(turn, domain.builtin("threadIdx", SUMMING_BLOCK_DIM))
        end = (first + points * cells.pitch).apply("min", domain.extent(outer))
        with builder.when(inside), builder.loop(first, end, cells.pitch, ir.Hint.ROLLED) as step:
            builder.emit(*Rewriter(rest | {outer.index: domain.index_at(outer, step)}).block(task.body))
    return replace(_gathering(builder, blocks, SUMMING_BLOCK_DIM, partials), count=count)


def without_epilogue(task: ir.LoopTask, options: Options) -> Gathering:
    builder = Builder()
    builder.emit(*task.prologue)
    cooperates = not options.optimize and walk.cooperates(task.body)
    shape = walk.extents(task.axes)
    if not cooperates and shape:
        return _in_a_box(builder, task, shape, options)
    if not cooperates and task.has_float_reductions:
        return _as_in_a_box(builder, task)
    block_dim = task.block_dim or _COOPERATING_BLOCK_DIM if cooperates else block_dim_for(task, None)
    blocks = min(max(-(-math.prod(shape) // block_dim), 1), _MOST_BLOCKS) if shape else _WALKING_BLOCKS
    thread, block = domain.builtin("threadIdx", block_dim), domain.builtin("blockIdx", blocks)
    with _one_share(builder, task, partials := partial_results(task, blocks), block, block_dim):
        if cooperates:
            _in_order(builder, task, blocks, block_dim)
        else:
            first = block * block_dim + thread
            with builder.loop(first, domain.volume(task.axes), blocks * block_dim, ir.Hint.ROLLED) as point:
                builder.emit(*Rewriter(domain.indices_at(task.axes, point)).block(task.body))
    return _gathering(builder, blocks, block_dim, partials)


def _map_loop(task: ir.LoopTask, options: Options) -> tuple[ir.Function, ...]:
    gathering = without_epilogue(task, options)
    if not task.epilogue:
        return (gathering.function,)
    function, finish = gathering.function, _finish(task, gathering)
    if task.reductions and function.parts.attr > _MOST_COUNTED_BLOCKS:
        return function, ir.Function(finish, parts=ir.const(1), block_dim=function.block_dim)
    return (replace(function, finish=finish, ticket=ir.flat_buffer("ticket", ir.Kind.TMP, u32, 1)),)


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
    return ir.MappedTask(task.names, task.axes, _map_loop(task, options))
