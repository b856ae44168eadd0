"""Maps a task onto CPU threads, by cutting its domain into parts. It only chooses who runs which iteration.

A task that one thread runs needs no atomics. For float reductions the domain is first cut into chunks, by its bounds
and the task's weight alone. A part takes whole chunks, and each chunk has a result of its own. Within a chunk,
neighbouring points of a row go to different partial sums, so the loop vectorises without being reordered.
"""

import math
from dataclasses import replace

from ti_runtime.base.dtypes import i32, i64, u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import domain
from ti_runtime.compiler.analysis.cost import cost, size
from ti_runtime.compiler.cpu import lockstep
from ti_runtime.compiler.cpu.peel import interior
from ti_runtime.compiler.cpu.sift import sift
from ti_runtime.compiler.cpu.split_sums import GROUP, run_groups
from ti_runtime.compiler.cpu.squares import compare_squares
from ti_runtime.compiler.optimize.demote_atomics import demote
from ti_runtime.compiler.optimize.jam import jam
from ti_runtime.compiler.optimize.partial_sums import combine_pairwise, through_slots
from ti_runtime.compiler.optimize.privatize import privatize, worth_copying
from ti_runtime.compiler.optimize.reductions import neutral, partial_results, start_accumulators
from ti_runtime.compiler.optimize.simplify import Simplifier, simplify
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

CHOICES = "privatize", "interchange", "peel", "jam", "squares", "lockstep", "sift"

_Indices = dict[ir.Value, ir.Value]

_MOST_PARTS = 256
_GRAIN = 1 << 16  # the cost of a part that is worth handing to another thread
_CONTENDED_GRAIN = 1 << 21  # below this, one thread without atomics beats many with them
_MOST_COPIES = 32
_JAMMED = 4
_NARROW = 256  # points of a row
_VECTOR = 16  # numbers in the widest registers
_TILE = 512  # points that stay in the first-level cache while a repeat runs over them
# By a task's weight, the fewest points of a chunk. Combining its partial sums must cost little beside it.
_CHUNK = {ir.Weight.LIGHT: 4096, ir.Weight.MEDIUM: 64, ir.Weight.HEAVY: 1}

PART = ir.Value("builtin", i32, (), ("part", 0, _MOST_PARTS - 1))
PARTS = ir.Value("builtin", i32, (), ("parts", 1, _MOST_PARTS))


def _has_atomics(block: ir.Block) -> bool:
    return any(isinstance(s, ir.Atomic) and isinstance(s.place.storage, ir.Buffer) for s in walk.statements(block))


def _has_long_loop(block: ir.Block) -> bool:
    """Whether it is mostly a loop so simple that it waits on its own sum. Several iterations then fill that wait."""
    loops = [s for s in block if isinstance(s, ir.For) and walk.is_uniform(s.axis.begin, s.axis.end)]
    return size(block) < 240 and any(map(_is_long_and_simple, loops))


def _is_long_and_simple(loop: ir.For) -> bool:
    match loop.body:
        case (ir.For(hint=ir.Hint.ROLLED) as group,):  # as `split_sums` leaves it
            return walk.known_turns(loop.axis) >= 2 and cost(group.body) <= 16
    return walk.known_turns(loop.axis) >= 32 and cost(loop.body) <= 12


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


def _sums_by_column(task: ir.LoopTask) -> ir.Value:
    """Whether each column has a partial sum. Otherwise there is one vector of them, which makes edges dearer."""
    if len(task.axes) == 1 or task.weight is not ir.Weight.LIGHT:
        return ir.const(0, u1)
    return Simplifier().value(domain.extent(task.axes[-1]) < _NARROW + 1)


def _within(index: ir.Value, stretch: tuple[int, int]) -> ir.Value:
    return ir.Value("assume", index.dtype, (index,), (stretch[0], stretch[1] - 1))


class _Rows:
    """Emits the loop over a stretch of the innermost axis."""

    def __init__(self, builder: Builder, task: ir.LoopTask, options: Options, slots: dict[ir.Local, ir.Local]) -> None:
        self._builder, self._task, self._options, self._slots = builder, task, options, slots
        self._axis = task.axes[-1]

    def emit(self, outer: _Indices, first: ir.Value, last: ir.Value) -> None:
        builder, axis = self._builder, self._axis
        begin, end = axis.begin + first, axis.begin + last
        if axis.begin.op == axis.end.op == "const":
            begin, end = (ir.Value("assume", v.dtype, (v,), (axis.begin.attr, axis.end.attr)) for v in (begin, end))
        match self._task.body:
            case body if self._slots:
                with builder.collect() as by_column:
                    self._stretch(through_slots(body, self._slots, axis.index - begin), outer, begin, end)
                with builder.collect() as by_group:
                    self._groups(body, outer, begin, end)
                builder.emit(ir.If(_sums_by_column(self._task), tuple(by_column), tuple(by_group)))
            case (ir.For(turns, body, 1),) if self._interchanges(turns, body):
                with builder.loop(ir.const(0), end.cast(i64) - begin, _TILE) as done:
                    start = begin + done
                    stop = start + (end.cast(i64) - start).apply("min", _TILE)
                    with builder.loop(turns.begin, turns.end, hint=ir.Hint.ROLLED) as turn:
                        self._stretch(body, outer | {turns.index: turn}, start, stop)
            case body:
                self._stretch(body, outer, begin, end)

    def _interchanges(self, turns: ir.Axis, body: ir.Block) -> bool:
        """Whether the body is a loop that can go outside a tile of points, so that the points vectorise."""
        moves = any(
            turns.index in walk.postorder(s.place.indices) for s in walk.statements(body) if hasattr(s, "place")
        )
        return self._options.runs("interchange") and not moves and walk.is_uniform(turns.begin, turns.end)

    def _interior(self, body: ir.Block, outer: _Indices) -> tuple[tuple[int, int], ir.Value, _Indices] | None:
        """The row's interior, whether the row itself is in the interior, and the outer indices if it is."""
        middle = interior(self._axis, body) if self._options.runs("peel") else None
        if middle is None:
            return None
        in_interior, inner = ir.const(1, u1), dict(outer)
        for other in self._task.axes[:-1]:
            if rows := interior(other, body, of_branches=True):
                at = outer[other.index]
                in_interior &= (at >= rows[0]) & (at < rows[1])
                inner[other.index] = _within(at, rows)
        return middle, in_interior, inner

    def _groups(self, body: ir.Block, outer: _Indices, begin: ir.Value, end: ir.Value) -> None:
        """Point k of the stretch gathers into slot k modulo their number. Edges are cut off in whole groups."""
        index, zero = ir.var(begin.dtype), ir.const(0, i64)
        axis = ir.Axis(index, begin, end)
        anywhere = whole = ir.For(axis, Rewriter(outer | {self._axis.index: index}).block(body))
        count, first, last = (domain.extent(axis) + GROUP - 1) // GROUP, zero, domain.extent(axis) // GROUP
        if found := self._interior(body, outer):
            middle, in_interior, inner = found
            whole = ir.For(axis, Rewriter(inner | {self._axis.index: _within(index, middle)}).block(body))
            low, high = (domain.extent(ir.Axis(index, begin, end.apply("min", bound))) for bound in middle)
            first = ir.select(in_interior, (low + GROUP - 1) // GROUP, count)
            last = first.apply("max", high // GROUP)
            run_groups(self._builder, anywhere, self._slots, zero, first, are_whole=False)
        run_groups(self._builder, whole, self._slots, first, last, are_whole=True)
        run_groups(self._builder, anywhere, self._slots, last, count, are_whole=False)

    def _stretch(self, body: ir.Block, outer: _Indices, begin: ir.Value, end: ir.Value) -> None:
        builder, axis = self._builder, self._axis
        if found := self._interior(body, outer):
            middle, in_interior, inner = found
            low = ir.select(in_interior, begin.apply("max", middle[0]), end.apply("max", middle[0]))
            before = (end.apply("min", low) - begin).apply("max", 0)  # in a row at an edge, all of it
            resume = low.apply("max", middle[1])
            with builder.loop(ir.ZERO, before + (end - resume).apply("max", 0)) as edge:  # all edges share one body
                index = ir.select(edge < before, begin + edge, resume + (edge - before))
                builder.emit(*Rewriter(outer | {axis.index: index}).block(body))
            outer, begin, end = inner, low, end.apply("min", middle[1])
        side_by_side = self._options.runs("lockstep") and not self._task.ordered and lockstep.is_wide_enough(self._task)
        jams = self._options.runs("jam") and not self._task.ordered and _has_long_loop(body)
        if jams and not (side_by_side and lockstep.pays(ir.For(axis, body), self._options)):
            side_by_side = False
            with builder.loop(ir.ZERO, (end.cast(i64) - begin).apply("max", 0) // _JAMMED) as group:
                first = begin + group * _JAMMED
                builder.emit(*jam(body, [outer | {axis.index: first + k} for k in range(_JAMMED)]))
            begin = begin + (end.cast(i64) - begin).apply("max", 0) // _JAMMED * _JAMMED
        with builder.loop(begin, end, hint=ir.Hint.LOCKSTEP if side_by_side else None) as index:
            builder.emit(*Rewriter(outer | {axis.index: index}).block(body))


def _start_slots(builder: Builder, task: ir.LoopTask) -> dict[ir.Local, ir.Local]:
    """The partial sums of each float reduction. Those that no point reaches change nothing, and may be left out."""
    by_column, width = _sums_by_column(task), walk.known_turns(task.axes[-1]) or _NARROW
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
    rows = _Rows(builder, task, options, slots)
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
    block = lockstep.where_it_pays(compare_squares(block) if options.runs("squares") else block, options)
    return sift(block) if options.runs("sift") else block


def _function(task: ir.LoopTask, parts: ir.Value, options: Options) -> ir.Function:
    partials = partial_results(task, _MOST_PARTS)
    main = _tuned(simplify(_main(task, parts if parts.op == "const" else PARTS, partials, options)), options)
    sizing = () if walk.is_uniform(parts) else task.prologue
    return ir.Function(main, simplify(_finish(task, partials)), sizing, parts)


def _parts(task: ir.LoopTask) -> ir.Value:
    points = domain.volume(task.axes)
    wanted = points.apply("min", 1 << 32) * min(cost(task.body), 1 << 24) // _GRAIN
    unit = _unit(task, points) if len(task.axes) == 1 else 1
    most = _chunks(task) if task.has_float_reductions else points // unit
    return Simplifier().value(wanted.apply("min", most).apply("min", _MOST_PARTS).apply("max", 1).cast(i32))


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
    while options.runs("privatize") and shape and count > 1:
        targets = worth_copying(task, math.prod(shape), count)
        if targets and (tasks := privatize(task, targets, PART, count)):
            return [_function(each, _parts(each) if k else ir.const(count), options) for k, each in enumerate(tasks)]
        count = count // 2 if count > 4 else 0
    return [_function(task, parts, options)]


def partition(task: ir.SerialTask | ir.LoopTask, options: Options) -> ir.MappedTask:
    if isinstance(task, ir.SerialTask):
        return ir.MappedTask(task.names, (), (ir.Function(task.body, parts=ir.const(1)),))
    return ir.MappedTask(task.names, task.axes, tuple(_functions(task, options)))
