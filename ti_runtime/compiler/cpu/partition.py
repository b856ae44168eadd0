"""Maps a task onto CPU threads, by cutting its domain into parts. It only chooses who runs which iteration.

A task that one thread runs needs no atomics. For float reductions the domain is first cut into chunks, by its bounds
and the task's weight alone. A part takes whole chunks, and each chunk has a result of its own. Within a chunk,
neighbouring points of a row go to different partial sums, so the loop vectorises without being reordered.
"""

import math
from dataclasses import replace

from ti_runtime.base.dtypes import i32, i64
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import domain
from ti_runtime.compiler.analysis.cost import cost
from ti_runtime.compiler.cpu import lockstep
from ti_runtime.compiler.cpu.paged_copies import with_paged_copies
from ti_runtime.compiler.cpu.rows import NARROW, Rows, sums_by_column
from ti_runtime.compiler.cpu.sift import sift
from ti_runtime.compiler.cpu.split_sums import GROUP
from ti_runtime.compiler.cpu.squares import compare_squares
from ti_runtime.compiler.cpu.straighten import straighten
from ti_runtime.compiler.cpu.unroll_windows import with_windows_unrolled
from ti_runtime.compiler.optimize.demote_atomics import demote
from ti_runtime.compiler.optimize.partial_sums import combine_pairwise
from ti_runtime.compiler.optimize.privatize import privatize, worth_copying
from ti_runtime.compiler.optimize.reductions import neutral, partial_results, start_accumulators
from ti_runtime.compiler.optimize.simplify import Simplifier, simplify
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.trees import TreeSlot

CHOICES = "privatize", "interchange", "peel", "straighten", "jam", "squares", "lockstep", "sift", "scatter_later"

_MOST_PARTS = 256
_GRAIN = 1 << 16  # the cost of a part that is worth handing to another thread
_CONTENDED_GRAIN = 1 << 21  # below this, one thread without atomics beats many with them
_FEWEST_PLAIN_PARTS = 4
_MOST_COPIES = 32
_VECTOR = 16  # numbers in the widest registers
# By a task's weight, the fewest points of a chunk. Combining its partial sums must cost little beside it.
_CHUNK = {ir.Weight.LIGHT: 4096, ir.Weight.MEDIUM: 64, ir.Weight.HEAVY: 1}

PART = ir.Value("builtin", i32, (), ("part", 0, _MOST_PARTS - 1))
PARTS = ir.Value("builtin", i32, (), ("parts", 1, _MOST_PARTS))


def _has_atomics(block: ir.Block) -> bool:
    return any(isinstance(s, ir.Atomic) and isinstance(s.place.storage, ir.Buffer) for s in walk.statements(block))


def _unit(task: ir.LoopTask, pieces: ir.Value) -> ir.Value:
    """How many points stay together: whole rows if there are enough, and whole vectors of a long line."""
    width, one = domain.extent(task.axes[-1]), ir.const(1, i64)
    if len(task.axes) == 1:
        return ir.select(width >= 32 * _VECTOR, ir.const(_VECTOR, i64), one)
    return ir.select(domain.volume(task.axes[:-1]) >= pieces, width.apply("max", 1), one)


def _stretch_of(piece: ir.Value, pieces: ir.Value, total: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The stretch of `total` things that falls to one of so many pieces."""
    if pieces.op == "const" and pieces.attr == 1:
        return ir.const(0, i64), total
    return total * piece // pieces, total * (piece + 1) // pieces


def _chunks(task: ir.LoopTask) -> ir.Value:
    count = domain.volume(task.axes) // _CHUNK[task.weight]
    return Simplifier().value(count.apply("min", _MOST_PARTS).apply("max", 1).cast(i32))


def _start_slots(builder: Builder, task: ir.LoopTask) -> dict[ir.Local, ir.Local]:
    """The partial sums of each float reduction. Those that no point reaches change nothing, and may be left out."""
    by_column, width = sums_by_column(task), walk.known_turns(task.axes[-1]) or NARROW
    count = GROUP if by_column.op == "const" and not by_column.attr else 1 << (width - 1).bit_length()
    slots = {}
    for reduction in (each for each in task.reductions if each.rounds):
        own = slots[reduction.accumulator] = builder.local(reduction.total.dtype, count)
        if reduction.op != "add":
            with builder.loop(ir.ZERO, ir.const(count)) as slot:
                builder.store(ir.Place(own, (), slot), neutral(reduction.op, own.dtype))
    return slots


def _piece(
    task: ir.LoopTask, piece: ir.Value, pieces: ir.Value, partials: list[ir.Buffer], options: Options
) -> ir.Block:
    """Runs one part or chunk of the domain, and stores what it gathered."""
    builder = Builder()
    start_accumulators(builder, task)
    slots = _start_slots(builder, task)
    rows = Rows(builder, task, options, slots, offers_lockstep=True)
    outer, width, points = task.axes[:-1], domain.extent(task.axes[-1]), domain.volume(task.axes)
    unit, count = _unit(task, pieces), walk.extents(outer)
    first, last = ((n * unit).apply("min", points) for n in _stretch_of(piece, pieces, (points + unit - 1) // unit))
    if not outer:
        rows.emit({}, first, last)
    elif count and pieces.op == "const" and math.prod(count) >= pieces.attr:  # the same rows, more simply
        with builder.loop(*_stretch_of(piece, pieces, domain.volume(outer))) as row:
            rows.emit(domain.indices_at(outer, row), ir.const(0, i64), width)
    else:
        with builder.loop(first // width, (last + width - 1) // width) as row:
            start = row * width
            rows.emit(
                domain.indices_at(outer, row), (first - start).apply("max", 0), (last - start).apply("min", width)
            )
    for reduction, partial in zip(task.reductions, partials, strict=True):
        own = slots.get(reduction.accumulator)
        total = combine_pairwise(builder, reduction.op, own) if own else builder.load(ir.Place(reduction.accumulator))
        builder.store(ir.Place(partial, (piece,)), total)
    return builder.finish()


def _main(task: ir.LoopTask, parts: ir.Value, partials: list[ir.Buffer], options: Options) -> ir.Block:
    if not task.has_float_reductions:
        return task.prologue + _piece(task, PART, parts, partials, options)
    builder, chunks = Builder(), _chunks(task)
    with builder.loop(*_stretch_of(PART, parts, chunks.cast(i64))) as chunk:
        builder.emit(*_piece(task, chunk, chunks, partials, options))
    return task.prologue + builder.finish()


def _finish(task: ir.LoopTask, partials: list[ir.Buffer]) -> ir.Block:
    builder = Builder()
    start_accumulators(builder, task)
    builder.emit(*task.prologue)
    with builder.loop(ir.ZERO, _chunks(task) if task.has_float_reductions else PARTS) as part:
        for reduction, partial in zip(task.reductions, partials, strict=True):
            builder.update(reduction.op, ir.Place(reduction.accumulator), builder.load(ir.Place(partial, (part,))))
    totals = {reduction.total: builder.load(ir.Place(reduction.accumulator)) for reduction in task.reductions}
    return builder.finish() + Rewriter(totals).block(task.epilogue)


def _tuned(block: ir.Block, options: Options) -> ir.Block:
    block = straighten(block) if options.runs("straighten") else block
    block = lockstep.where_it_pays(compare_squares(block) if options.runs("squares") else block, options)
    return sift(block) if options.runs("sift") else block


def _function(task: ir.LoopTask, parts: ir.Value, options: Options) -> ir.Function:
    task = with_windows_unrolled(task) if options.runs("peel") else task
    partials = partial_results(task, _MOST_PARTS)
    main = _tuned(simplify(_main(task, parts if parts.op == "const" else PARTS, partials, options)), options)
    sizing = () if walk.is_uniform(parts) else task.prologue
    return ir.Function(main, simplify(_finish(task, partials)), sizing, parts)


def _parts(task: ir.LoopTask) -> ir.Value:
    points = domain.volume(task.axes)
    wanted = points.apply("min", 1 << 32) * min(cost(task.body), 1 << 24) // _GRAIN
    if not any(walk.blocks(each) for each in task.body):  # It runs in vectors, and its data stays in one core's cache.
        wanted = ir.select(wanted < _FEWEST_PLAIN_PARTS, ir.const(1, wanted.dtype), wanted)
    unit = _unit(task, points) if len(task.axes) == 1 else 1
    most = _chunks(task) if task.has_float_reductions else points // unit
    return Simplifier().value(wanted.apply("min", most).apply("min", _MOST_PARTS).apply("max", 1).cast(i32))


def _copying(tasks: list[ir.LoopTask], count: int, options: Options) -> list[ir.Function]:
    """The first task scatters into `count` copies, and the others sum them."""
    return [_function(each, _parts(each) if k else ir.const(count), options) for k, each in enumerate(tasks)]


def _functions(task: ir.LoopTask, options: Options) -> list[ir.Function]:
    parts = _parts(task)
    if not (options.optimize and _has_atomics(task.body)):
        return [_function(task, parts, options)]
    shape = walk.extents(task.axes)
    if shape and math.prod(shape) * cost(task.body) < _CONTENDED_GRAIN:
        parts = ir.const(1)
    if options.threads == 1 or parts.attr == 1:
        return [_function(replace(task, body=demote(task.body), ordered=True), parts, options)]
    count = min(options.threads, _MOST_COPIES)
    if options.runs("privatize") and (paged := with_paged_copies(task, PART, count)):
        dense = worth_copying(task, math.prod(shape), count) if shape else []
        dense = [buffer for buffer in dense if not isinstance(buffer.owner, TreeSlot)]
        return _copying([*(privatize(paged[0], dense, PART, count) or paged[:1]), *paged[1:]], count, options)
    while options.runs("privatize") and shape and count > 1:
        targets = worth_copying(task, math.prod(shape), count)
        if targets and (tasks := privatize(task, targets, PART, count)):
            return _copying(tasks, count, options)
        count = count // 2 if count > 4 else 0
    return [_function(task, parts, options)]


def partition(task: ir.SerialTask | ir.LoopTask, options: Options) -> ir.MappedTask:
    if isinstance(task, ir.SerialTask):
        return ir.MappedTask(task.names, (), (ir.Function(task.body, parts=ir.const(1)),))
    return ir.MappedTask(task.names, task.axes, tuple(_functions(task, options)))
