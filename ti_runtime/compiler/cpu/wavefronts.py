"""Takes many turns of a chain of stencils while their rows are in a core's cache. It works in place.

The outer axis is cut into slabs, one for each part. A first launch sweeps down each slab with every stage of every turn
trailing the one before, and each stops a little further from the slab's ends: a trapezoid in space and time, which
needs nothing from the other slabs. A second launch fills the triangles between them, the one around the grid's end
included. If whole rows do not fit in the cache, the second axis is taken in blocks, which slant in the same way.

Sound because every point runs each stage once, and after all those that it depends on: see `tiling/skew.py`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ti_runtime.base.dtypes import i32, i64, u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import cost
from ti_runtime.compiler.cpu import lockstep
from ti_runtime.compiler.cpu.partition import PART
from ti_runtime.compiler.cpu.rows import NARROW, Rows
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.chain import Chain
from ti_runtime.compiler.tiling.flatten import NotTileable, array_of
from ti_runtime.compiler.tiling.scalars import Values
from ti_runtime.compiler.tiling.search import with_chains_tiled
from ti_runtime.compiler.tiling.skew import Skew, Slope, skew
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import Node, Repeat, Schedule

_CACHE = 640 << 10  # bytes that a sweep may keep in use; most cores have 1 MiB or more to themselves
_FEWEST_BYTES = 1536 << 10  # for each thread; less stays in the caches anyway
_FEWEST_POINTS = 1 << 14
_SHORTEST_ROW = 1 << 10  # bytes of one array; shorter pieces defeat the prefetcher
_MOST_TURNS = 16
_MOST_PARTS = 256
_DEAREST_BYTE = 8  # operations; a dearer chain does not wait for memory
_MOST_TRAFFIC = 0.85  # of that of the tasks on their own


@dataclass(frozen=True)
class _Shape:
    turns: int
    parts: int
    width: int  # of a block of the second axis


def _element(array: ir.Buffer) -> int:
    return array.components * array.dtype.size


def _shapes(chain: Chain, down: Skew, across: Skew | None, threads: int, turns: int) -> Iterator[tuple[float, _Shape]]:
    """Each way to take so many turns at once, with how often in a turn it brings the arrays from memory."""
    height, width, *rest = chain.grid
    arrays = {array_of(access) for stage in chain.stages for access in stage.possible}
    column = sum(map(_element, arrays)) * math.prod(rest) * (down.ahead.after(turns) + down.reach + 1)
    span = down.span(turns)
    if height // threads < span + down.reach + 1:
        return
    # More parts than threads let the others help one that has lost its core.
    parts = threads * max(1, min(4 if threads > 1 else 1, _MOST_PARTS // threads, height // threads // (8 * span + 8)))
    traffic = (1 + span * parts / height) / turns
    if column * width <= _CACHE:
        yield traffic, _Shape(turns, parts, width)
    elif across and across.span(turns) < width:
        slant, unit = across.ahead.after(turns) + across.reach, 1 if rest else 16
        block = (_CACHE // column - slant) // unit * unit
        if block > 0 and block * math.prod(rest) * max(map(_element, arrays)) >= _SHORTEST_ROW:
            yield traffic * (1 + slant / block), _Shape(turns, parts, block)


def _choose(chain: Chain, down: Skew, across: Skew | None, threads: int, count: int | None) -> _Shape:
    sizes = {array_of(each): _element(array_of(each)) for stage in chain.stages for each in stage.possible}
    points = math.prod(chain.grid)
    if points * sum(sizes.values()) < threads * _FEWEST_BYTES:
        raise NotTileable("its arrays stay in the caches anyway")
    shares = [boxes.volume(stage.box) / points for stage in chain.stages]
    moved = sum(
        share * sum(sizes[array] for array in {array_of(each) for each in stage.possible})
        for stage, share in zip(chain.stages, shares, strict=True)
    )
    if sum(s * cost.cost(stage.body()) for stage, s in zip(chain.stages, shares, strict=True)) > _DEAREST_BYTE * moved:
        raise NotTileable("it waits for arithmetic, not for memory")
    lengths = range(1, _MOST_TURNS + 1)
    even = lengths if count is None else {-(-count // -(-count // most)) for most in lengths}
    ways = [way for turns in even for way in _shapes(chain, down, across, threads, turns)]
    traffic, shape = min(ways, key=lambda way: way[0], default=(math.inf, None))
    if shape is None or traffic * sum(sizes.values()) > _MOST_TRAFFIC * moved:
        raise NotTileable("too little of it fits in a cache, or in one thread's share of the rows")
    return shape


def _at(slope: Slope, stage: int, turn: ir.Value) -> ir.Value:
    return turn * slope.each_turn + slope.stages[stage]


def _within(index: ir.Value, span: tuple[int, int]) -> ir.Value:
    return ir.Value("assume", i32, (index,), (span[0], span[1] - 1))


class _Sweep:
    """Both launches run one function, which counts them. So it can also take fewer turns in the last pass."""

    def __init__(self, chain: Chain, count: ir.Value, options: Options) -> None:
        down, self._across = skew(chain, 0), skew(chain, 1)
        assert down is not None
        known = count.attr if count.op == "const" else None
        self.shape = _choose(chain, down, self._across, options.threads, known)
        self._chain, self._down, self._count, self._options = chain, down, count.cast(i64), options
        self._launches = ir.Place(ir.flat_buffer("launches", ir.Kind.TMP, i64, 1), (ir.ZERO,))

    def _progress(self, builder: Builder) -> tuple[ir.Value, ir.Value, ir.Value]:
        """Whether this launch fills the triangles, how many turns it takes, and whether those are the last."""
        launches, most = builder.load(self._launches), self.shape.turns
        left = self._count - launches // 2 * most
        return (launches & 1).cast(u1), left.apply("min", most).apply("max", 0).cast(i32), left < most + 1

    def main(self) -> ir.Block:
        builder, scalars, down = Builder(), self._chain.scalars, self._down
        in_gaps, turns, _ = self._progress(builder)
        given, copies = scalars.unchanging(builder), scalars.start(builder)
        tables = {name: builder.local(name.dtype, self.shape.turns) for name in scalars.given if name not in given}
        with builder.loop(ir.ZERO, turns, hint=ir.Hint.SCALAR) as turn:
            for name, value in scalars.turn(builder, copies).items():
                builder.store(ir.Place(tables[name], (), turn), value)
        height = self._chain.grid[0]
        top, bottom = ((PART + k) * height // self.shape.parts for k in range(2))
        gap = (turns - 1) * (down.ahead.each_turn + down.behind.each_turn) + down.span(1)
        with (
            builder.loop(ir.ZERO, ir.const(self._blocks()), hint=ir.Hint.SCALAR) as block,
            builder.loop(ir.ZERO, ir.select(in_gaps, gap, bottom - top), hint=ir.Hint.SCALAR) as front,
            builder.loop(ir.ZERO, turns, hint=ir.Hint.SCALAR) as turn,
        ):
            given |= {name: builder.load(ir.Place(table, (), turn)) for name, table in tables.items()}
            for number, stage in enumerate(self._chain.stages):
                ahead, (begin, end) = _at(down.ahead, number, turn), stage.box[0]
                is_in_gap = front < ahead + _at(down.behind, number, turn)
                row = ir.Value("assume", i32, (top + front - ahead,), (-height, 2 * height - 1)).apply("mod", height)
                with builder.when(is_in_gap.apply("eq", in_gaps, u1) & (row >= begin) & (row < end)):
                    self._row(builder, number, _within(row, (begin, end)), block, turn, given)
        return lockstep.where_it_pays(
            simplify(builder.finish()), self._options, lambda loop, _: lockstep.is_plain(loop)
        )

    def _blocks(self) -> int:
        width = self._chain.grid[1]
        if self.shape.width == width or self._across is None:
            return 1
        return -(-(width + self._across.span(self.shape.turns)) // self.shape.width)

    @contextmanager
    def _stretches(
        self, builder: Builder, number: int, block: ir.Value, turn: ir.Value
    ) -> Iterator[tuple[ir.Value, ir.Value]]:
        """The stage's share of a block. Each stage starts further on, and goes around the end to finish its lap."""
        (low, high), width = self._chain.stages[number].box[1], self._chain.grid[1]
        if self._blocks() == 1 or self._across is None:
            yield ir.const(low), ir.const(high)
            return
        start, behind = (
            block * self.shape.width - _at(self._across.ahead, number, turn),
            _at(self._across.behind, number, turn),
        )
        first, last = start.apply("max", behind), (start + self.shape.width).apply("min", behind + width)
        with builder.loop(ir.ZERO, ir.const(2 * width), width, ir.Hint.SCALAR) as lap:
            begin, end = (first - lap).apply("max", low), (last - lap).apply("min", high)
            with builder.when(begin < end):
                yield _within(begin, (low, high)), _within(end, (low, high + 1))

    def _row(
        self, builder: Builder, number: int, row: ir.Value, block: ir.Value, turn: ir.Value, given: Values
    ) -> None:
        stage = self._chain.stages[number]
        # The C++ compiler cannot see that a sweep over one colour reads only the other, and would not vectorise it.
        written = {array_of(write) for write in stage.writes}
        by_colour = any(
            array_of(r) in written and (m := each[-1]) and (m.low or m.high) for r, each in stage.moves.items()
        )
        task = ir.LoopTask((), stage.axes, body=Rewriter(given).block(stage.body()))
        outer, (low, high) = {stage.axes[0].index: row}, stage.box[-1]
        # In lockstep an interior's vectors can still start at a cache line, and a short row leaves no points over.
        rows = Rows(builder, task, self._options, {}, offers_lockstep=by_colour or low > 0 or high < NARROW)
        with self._stretches(builder, number, block, turn) as (begin, end):
            if len(stage.axes) == 2:
                rows.emit(outer, (begin - low).cast(i64), (end - low).cast(i64))
            else:
                with builder.loop(begin, end, hint=ir.Hint.SCALAR) as middle:
                    rows.emit(outer | {stage.axes[1].index: middle}, ir.const(0, i64), ir.const(high - low, i64))

    def finish(self) -> ir.Block:
        builder, scalars = Builder(), self._chain.scalars
        in_gaps, turns, is_last = self._progress(builder)
        with builder.when(in_gaps), builder.loop(ir.ZERO, turns, hint=ir.Hint.SCALAR):
            scalars.turn(builder, scalars.places)
        builder.store(self._launches, ir.select(in_gaps & is_last, ir.const(0, i64), builder.load(self._launches) + 1))
        return simplify(builder.finish())


def _tiled(chain: Chain, count: ir.Value | None, options: Options) -> tuple[Node, ...]:
    sweep = _Sweep(chain, count or ir.const(1), options)
    function = ir.Function(sweep.main(), sweep.finish(), parts=ir.const(sweep.shape.parts))
    turns = sweep.shape.turns
    work = f"half a sweep that takes {f'up to {turns} turns' if count else 'all these loops'} at once"
    both = (ir.MappedTask(chain.names, chain.axes, (function,), work),) * 2
    if count is None:
        return both
    if count.op != "const":
        return Repeat(both, count, divisor=turns), *both
    return (Repeat(both, ir.const(-(-count.attr // turns))),)


def sweep_wavefronts(schedule: Schedule, options: Options) -> Schedule:
    return with_chains_tiled(schedule, lambda chain, count: _tiled(chain, count, options), _FEWEST_POINTS)
