"""Writes the loop over a stretch of a task's innermost axis, in a form that vectorises."""

from ti_runtime.base.dtypes import i64, u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import domain
from ti_runtime.compiler.analysis.cost import cost, size
from ti_runtime.compiler.cpu import lockstep
from ti_runtime.compiler.cpu.peel import interior
from ti_runtime.compiler.cpu.scatter_later import halves
from ti_runtime.compiler.cpu.split_sums import GROUP, run_groups
from ti_runtime.compiler.optimize.jam import jam
from ti_runtime.compiler.optimize.partial_sums import through_slots
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

_Indices = dict[ir.Value, ir.Value]

_JAMMED = 4
NARROW = 256  # points of a row
_TILE = 512  # points that stay in the first-level cache while a repeat runs over them


def _has_long_loop(block: ir.Block) -> bool:
    """Whether it is mostly a loop so simple that it waits on its own sum. Several iterations then fill that wait."""
    loops = [s for s in block if isinstance(s, ir.For) and walk.is_uniform(s.axis.begin, s.axis.end)]
    return size(block) < 240 and any(map(_is_long_and_simple, loops))


def _is_long_and_simple(loop: ir.For) -> bool:
    match loop.body:
        case (ir.For(hint=ir.Hint.ROLLED) as group,):  # as `split_sums` leaves it
            return walk.known_turns(loop.axis) >= 2 and cost(group.body) <= 16
    return walk.known_turns(loop.axis) >= 32 and cost(loop.body) <= 12


def sums_by_column(task: ir.LoopTask) -> ir.Value:
    """Whether each column has a partial sum. Otherwise there is one vector of them, which makes edges dearer."""
    if len(task.axes) == 1 or task.weight is not ir.Weight.LIGHT:
        return ir.const(0, u1)
    return Simplifier().value(domain.extent(task.axes[-1]) < NARROW + 1)


def within(index: ir.Value, stretch: tuple[int, int]) -> ir.Value:
    return ir.Value("assume", index.dtype, (index,), (stretch[0], stretch[1] - 1))


class Rows:
    """With `offers_lockstep`, what it emits must go through `lockstep.where_it_pays`."""

    def __init__(
        self,
        builder: Builder,
        task: ir.LoopTask,
        options: Options,
        slots: dict[ir.Local, ir.Local],
        offers_lockstep: bool = False,
    ) -> None:
        self._builder, self._task, self._options, self._slots = builder, task, options, slots
        self._axis = task.axes[-1]
        self._offers_lockstep = offers_lockstep and options.runs("lockstep") and not task.ordered
        self._offers_lockstep &= lockstep.is_wide_enough(task)
        scatters = offers_lockstep and task.ordered and options.runs("scatter_later") and lockstep.is_wide_enough(task)
        self._halves = halves(task.body, task.axes) if scatters else None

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
                builder.emit(ir.If(sums_by_column(self._task), tuple(by_column), tuple(by_group)))
            case body if self._halves:
                self._halves.emit(builder, outer, ir.Axis(axis.index, begin, end))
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
                inner[other.index] = within(at, rows)
        return middle, in_interior, inner

    def _groups(self, body: ir.Block, outer: _Indices, begin: ir.Value, end: ir.Value) -> None:
        """Point k of the stretch gathers into slot k modulo their number. Edges are cut off in whole groups."""
        index, zero = ir.var(begin.dtype), ir.const(0, i64)
        axis = ir.Axis(index, begin, end)
        anywhere = whole = ir.For(axis, Rewriter(outer | {self._axis.index: index}).block(body))
        count, first, last = (domain.extent(axis) + GROUP - 1) // GROUP, zero, domain.extent(axis) // GROUP
        tests = lockstep.has_dear_loops, lockstep.has_wide_sinusoids
        is_dear = self._offers_lockstep and any(test(anywhere, self._options) for test in tests)
        of_whole = ir.Hint.LOCKSTEP if is_dear else ir.Hint.ROLLED
        of_edges = ir.Hint.LOCKSTEP if self._offers_lockstep and lockstep.is_plain(anywhere) else of_whole
        if found := self._interior(body, outer):
            middle, in_interior, inner = found
            whole = ir.For(axis, Rewriter(inner | {self._axis.index: within(index, middle)}).block(body))
            low, high = (domain.extent(ir.Axis(index, begin, end.apply("min", bound))) for bound in middle)
            first = ir.select(in_interior, (low + GROUP - 1) // GROUP, count)
            last = first.apply("max", high // GROUP)
            run_groups(self._builder, anywhere, self._slots, zero, first, are_whole=False, hint=of_edges)
        run_groups(self._builder, whole, self._slots, first, last, are_whole=True, hint=of_whole)
        run_groups(self._builder, anywhere, self._slots, last, count, are_whole=False, hint=of_edges)

    def _edges(
        self, body: ir.Block, outer: _Indices, row: ir.Axis, middle: tuple[int, int], in_interior: ir.Value
    ) -> tuple[ir.Value, ir.Value]:
        """Runs the points of a row that are not in the grid's interior, and gives the bounds of the others."""
        builder, begin, end = self._builder, row.begin, row.end
        first, last = begin.apply("max", middle[0]), end.apply("min", middle[1])
        low = high = ir.select(in_interior, first, end.apply("max", middle[0]))
        if self._offers_lockstep and in_interior.op != "const":  # In a thin grid, many rows lie at an edge.
            index = ir.var(row.index.dtype)
            code = Simplifier({row.index: within(index, middle)}).block(body)
            if lockstep.is_plain(loop := ir.For(ir.Axis(index, first, last), code, hint=ir.Hint.LOCKSTEP)):
                builder.emit(ir.If(in_interior, (), (Rewriter(outer).copy(loop),)))
                high = first
        before, resume = (end.apply("min", high) - begin).apply("max", 0), high.apply("max", middle[1])
        count = before + (end - resume).apply("max", 0)
        with builder.loop(ir.ZERO, count, hint=ir.Hint.SCALAR) as edge:  # All that is left shares one body.
            index = ir.select(edge < before, begin + edge, resume + (edge - before))
            builder.emit(*Rewriter(outer | {row.index: index}).block(body))
        return low, last

    def _stretch(self, body: ir.Block, outer: _Indices, begin: ir.Value, end: ir.Value) -> None:
        builder, axis = self._builder, self._axis
        # Masks take a short row's edges along, and stores of single numbers would hold up the loads of its vectors.
        is_masked = self._offers_lockstep and len(self._task.axes) > 1 and 0 < walk.known_turns(axis) < NARROW
        is_masked = is_masked and lockstep.is_short_and_plain(ir.For(axis, body))
        if is_masked or not (found := self._interior(body, outer)):
            return self._points(body, outer, begin, end)
        middle, in_interior, inner = found
        with builder.collect() as edges:
            low, high = self._edges(body, outer, ir.Axis(axis.index, begin, end), middle, in_interior)
        self._points(body, inner, low, high)
        # They come last, or the far one would wait for memory that the prefetcher has not reached.
        builder.emit(*edges)

    def _points(self, body: ir.Block, outer: _Indices, begin: ir.Value, end: ir.Value) -> None:
        builder, axis = self._builder, self._axis
        side_by_side = self._offers_lockstep
        jams = self._options.runs("jam") and not self._task.ordered and _has_long_loop(body)
        if jams and not (side_by_side and lockstep.has_dear_loops(ir.For(axis, body), self._options)):
            side_by_side = False
            with builder.loop(ir.ZERO, (end.cast(i64) - begin).apply("max", 0) // _JAMMED) as group:
                first = begin + group * _JAMMED
                builder.emit(*jam(body, [outer | {axis.index: first + k} for k in range(_JAMMED)]))
            begin = begin + (end.cast(i64) - begin).apply("max", 0) // _JAMMED * _JAMMED
        with builder.loop(begin, end, hint=ir.Hint.LOCKSTEP if side_by_side else None) as index:
            builder.emit(*Rewriter(outer | {axis.index: index}).block(body))
