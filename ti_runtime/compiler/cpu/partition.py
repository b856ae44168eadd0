"""Maps a task onto CPU threads, by cutting its domain into parts. It only chooses who runs which iteration.

A task that one thread runs needs no atomics. Unless a task has atomics, its parts depend on the work alone, so
reductions give the same bits with any number of threads.
"""

import math
from dataclasses import replace

from ti_runtime.base.dtypes import i32, i64, u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import domain
from ti_runtime.compiler.analysis.cost import cost, size
from ti_runtime.compiler.cpu.peel import interior
from ti_runtime.compiler.optimize.demote_atomics import demote
from ti_runtime.compiler.optimize.jam import jam
from ti_runtime.compiler.optimize.privatize import privatize, worth_copying
from ti_runtime.compiler.optimize.reductions import partial_results, start_accumulators
from ti_runtime.compiler.optimize.simplify import Simplifier, simplify
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter, with_blocks

_MOST_PARTS = 256
_GRAIN = 1 << 16  # the cost of a part that is worth handing to another thread
_CONTENDED_GRAIN = 1 << 21  # below this, one thread without atomics beats many with them
_MOST_COPIES = 32
_JAMMED = 4
_VECTOR = 16  # numbers in the widest registers
_TILE = 512  # points that stay in the first-level cache while a repeat runs over them

PART = ir.Value("builtin", i32, (), ("part", 0, _MOST_PARTS - 1))
PARTS = ir.Value("builtin", i32, (), ("parts", 1, _MOST_PARTS))


def _has_atomics(block: ir.Block) -> bool:
    return any(isinstance(s, ir.Atomic) and isinstance(s.place.storage, ir.Buffer) for s in walk.statements(block))


def _has_long_loop(block: ir.Block) -> bool:
    """Whether it is mostly a loop so simple that it waits on its own sum. Several iterations then fill that wait."""
    loops = [s for s in block if isinstance(s, ir.For) and walk.is_uniform(s.axis.begin, s.axis.end)]
    return size(block) < 120 and any(walk.known_turns(loop.axis) >= 32 and cost(loop.body) <= 12 for loop in loops)


def _unit(task: ir.LoopTask) -> int:
    """How many points stay together: a long line is cut between whole vectors, as the rest runs point by point."""
    shape = walk.extents(task.axes) or ()
    return _VECTOR if len(shape) == 1 and shape[0] >= 32 * _VECTOR else 1


def _own_stretch(total: ir.Value, parts: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The stretch of `total` things that falls to this part."""
    if parts.op == "const" and parts.attr == 1:
        return ir.const(0, i64), total
    return total * PART // parts, total * (PART + 1) // parts


class _Rows:
    """Emits the loop over a stretch of the innermost axis."""

    def __init__(self, builder: Builder, task: ir.LoopTask, options: Options) -> None:
        self._builder, self._task, self._options = builder, task, options
        self._axis = task.axes[-1]

    def emit(self, outer: dict[ir.Value, ir.Value], first: ir.Value, last: ir.Value) -> None:
        builder, axis = self._builder, self._axis
        begin, end = axis.begin + first, axis.begin + last
        if axis.begin.op == axis.end.op == "const":
            begin, end = (ir.Value("assume", v.dtype, (v,), (axis.begin.attr, axis.end.attr)) for v in (begin, end))
        match self._task.body:
            case (ir.For(turns, body, 1),) if self._interchanges(turns, body):
                with builder.loop(ir.const(0), end.cast(i64) - begin, _TILE) as done:
                    start = begin + done
                    stop = start + (end.cast(i64) - start).apply("min", _TILE)
                    # As steps, the turns also stay out of the loop over the tile, which would then not vectorise.
                    with builder.loop(turns.begin, turns.end, hint=ir.Hint.STEPS) as turn:
                        self._stretch(body, outer | {turns.index: turn}, start, stop)
            case body:
                self._stretch(body, outer, begin, end)

    def _interchanges(self, turns: ir.Axis, body: ir.Block) -> bool:
        """Whether the body is a loop that can go outside a tile of points, so that the points vectorise."""
        moves = any(
            turns.index in walk.postorder(s.place.indices) for s in walk.statements(body) if hasattr(s, "place")
        )
        return self._options.runs("interchange") and not moves and walk.is_uniform(turns.begin, turns.end)

    def _stretch(self, body: ir.Block, outer: dict[ir.Value, ir.Value], begin: ir.Value, end: ir.Value) -> None:
        builder, axis = self._builder, self._axis
        if self._options.runs("peel") and (middle := interior(axis, body)):
            in_interior, inner = ir.const(1, u1), dict(outer)
            for other in self._task.axes[:-1]:
                if rows := interior(other, body, of_branches=True):
                    at = outer[other.index]
                    in_interior &= (at >= rows[0]) & (at < rows[1])
                    inner[other.index] = ir.Value("assume", at.dtype, (at,), (rows[0], rows[1] - 1))
            low = ir.select(in_interior, begin.apply("max", middle[0]), end.apply("max", middle[0]))
            before = (end.apply("min", low) - begin).apply("max", 0)  # in a row at an edge, all of it
            resume = low.apply("max", middle[1])
            with builder.loop(ir.ZERO, before + (end - resume).apply("max", 0)) as edge:  # all edges share one body
                index = ir.select(edge < before, begin + edge, resume + (edge - before))
                builder.emit(*Rewriter(outer | {axis.index: index}).block(body))
            outer, begin, end = inner, low, end.apply("min", middle[1])
        if self._options.runs("jam") and not self._task.ordered and _has_long_loop(body):
            with builder.loop(ir.ZERO, (end.cast(i64) - begin).apply("max", 0) // _JAMMED) as group:
                first = begin + group * _JAMMED
                builder.emit(*jam(body, [outer | {axis.index: first + k} for k in range(_JAMMED)]))
            begin = begin + (end.cast(i64) - begin).apply("max", 0) // _JAMMED * _JAMMED
        with builder.loop(begin, end) as index:
            builder.emit(*Rewriter(outer | {axis.index: index}).block(body))


def _main(task: ir.LoopTask, parts: ir.Value, partials: list[ir.Buffer], options: Options) -> ir.Block:
    builder = Builder()
    builder.emit(*task.prologue)
    start_accumulators(builder, task)
    outer, width = task.axes[:-1], domain.extent(task.axes[-1])
    rows = _Rows(builder, task, options)
    count = walk.extents(outer)
    if not outer:
        unit = _unit(task)
        rows.emit(
            {}, *((bound * unit).apply("min", width) for bound in _own_stretch((width + unit - 1) // unit, parts))
        )
    elif count and parts.op == "const" and math.prod(count) >= parts.attr:
        with builder.loop(*_own_stretch(domain.volume(outer), parts)) as row:
            rows.emit(domain.indices_at(outer, row), ir.const(0, i64), width)
    else:
        first, last = _own_stretch(domain.volume(task.axes), parts)
        with builder.loop(first // width, (last + width - 1) // width) as row:
            start = row * width
            rows.emit(
                domain.indices_at(outer, row), (first - start).apply("max", 0), (last - start).apply("min", width)
            )
    for reduction, partial in zip(task.reductions, partials, strict=True):
        builder.store(ir.Place(partial, (PART,)), builder.load(ir.Place(reduction.accumulator)))
    return builder.finish()


def _finish(task: ir.LoopTask, partials: list[ir.Buffer]) -> ir.Block:
    builder = Builder()
    start_accumulators(builder, task)
    with builder.loop(ir.ZERO, PARTS) as part:
        for reduction, partial in zip(task.reductions, partials, strict=True):
            builder.update(reduction.op, ir.Place(reduction.accumulator), builder.load(ir.Place(partial, (part,))))
    totals = {reduction.total: builder.load(ir.Place(reduction.accumulator)) for reduction in task.reductions}
    return builder.finish() + Rewriter(totals).block(task.epilogue)


def _fenced(block: ir.Block) -> ir.Block:
    """Keeps the compiler from merging the arithmetic of successive steps, which would round by how many it sees."""
    out = []
    for statement in block:
        inner = [_fenced(body) for body in walk.blocks(statement)]
        if isinstance(statement, ir.For) and statement.hint is ir.Hint.STEPS:
            stored = [buffer for buffer in walk.buffers(statement.body) if buffer in walk.written(statement.body)]
            inner[0] += tuple(ir.Call((), "ti_fence", (), buffer, True) for buffer in stored if not buffer.is_texture)
        out.append(with_blocks(statement, inner))
    return tuple(out)


def _function(task: ir.LoopTask, parts: ir.Value, options: Options) -> ir.Function:
    partials = partial_results(task, _MOST_PARTS)
    main = simplify(_main(task, parts if parts.op == "const" else PARTS, partials, options), options.fast_math)
    sizing = () if walk.is_uniform(parts) else task.prologue
    return ir.Function(_fenced(main), _fenced(simplify(_finish(task, partials), options.fast_math)), sizing, parts)


def _parts(task: ir.LoopTask) -> ir.Value:
    points = domain.volume(task.axes)
    wanted = points.apply("min", 1 << 32) * min(cost(task.body), 1 << 24) // _GRAIN
    return Simplifier().value(
        wanted.apply("min", points // _unit(task)).apply("min", _MOST_PARTS).apply("max", 1).cast(i32)
    )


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
        return ir.MappedTask(task.names, (), (ir.Function(_fenced(task.body), parts=ir.const(1)),))
    return ir.MappedTask(task.names, task.axes, tuple(_functions(task, options)))
