"""Emits a pass: which strip a block takes, and its walk from the loads to the stores."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from ti_runtime.base.dtypes import i32, u1
from ti_runtime.compiler.analysis.domain import builtin, unravel
from ti_runtime.compiler.cuda.streams.flow import Flow, Transfer
from ti_runtime.compiler.cuda.streams.rows import HEADER, Point, Row, RowWork
from ti_runtime.compiler.cuda.streams.shapes import Shape, margin
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.boxes import Box, all_of, within
from ti_runtime.compiler.tiling.flatten import array_of, layout_of
from ti_runtime.compiler.tiling.scalars import Values
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder

_FEWEST_IN_INTERIOR = 0.25  # of the blocks, for code of their own to be worth compiling


def _assumed(value: ir.Value, span: tuple[int, int]) -> ir.Value:
    return ir.Value("assume", i32, (value,), (span[0], span[1] - 1))


class _Walk:
    """The code of the blocks whose strip and tiles lie in `blocks`, and whose points therefore lie in `region`."""

    def __init__(self, whole: "Pass", builder: Builder, blocks: Box, region: Box) -> None:
        self._pass, self._builder, self._region = whole, builder, region
        flow, shape = self._flow, self._shape = whole.flow, whole.shape
        strip, *tiles = (_assumed(at, span) for at, span in zip(whole.block, blocks, strict=True))
        self._top, self._bottom = (whole.top(strip + k) for k in range(2))
        spoiled, kept = shape.spoiled(flow), shape.kept(flow)
        # Along the middle and the last axis: a thread's place before it wraps, and whether it keeps its results.
        self._cell = [
            tile * n + (at - ends[0]) for tile, n, at, ends in zip(tiles, kept, whole.thread, spoiled, strict=True)
        ]
        self._keeps = within(whole.thread, tuple((ends[0], ends[0] + n) for ends, n in zip(spoiled, kept, strict=True)))
        self._middle = [self._cell[0].apply("mod", whole.period[1])] if len(region) == 3 else []

    def _columns(self, extent: int) -> list[ir.Value]:
        """A thread's columns in an array of this width. If they stay together, they are moved at once."""
        count, period = self._shape.columns, self._pass.period[-1]
        if period % count or extent % count:
            return [(self._cell[1] * count + k).apply("mod", period).apply("min", extent - 1) for k in range(count)]
        group = self._cell[1].apply("mod", period // count).apply("min", extent // count - 1)
        return [group * count + k for k in range(count)]

    def _places(self, transfer: Transfer, array: ir.Buffer, row: ir.Value) -> dict[tuple[int, int], ir.Place]:
        """By component and column, in the order of memory."""
        layout = layout_of(transfer.array)
        outer = [at.apply("min", n - 1) for at, n in zip((row, *self._middle), layout.shape, strict=False)]
        places = {
            (component, k): ir.Place(array, (*outer, column), ir.const(component))
            for k, column in enumerate(self._columns(layout.shape[-1]))
            for component in transfer.used
        }
        return dict(sorted(places.items())) if layout.component_stride > layout.strides[-1] else places

    def _load(self, load: Transfer, points: list[Point]) -> dict[Row, list[ir.Value]]:
        builder, places = self._builder, self._places(load, load.array, points[0][0])
        if unread := self._pass.unread(load):
            copies = {key: ir.Place(builder.local(load.array.dtype)) for key in places}
            with builder.when(all_of(within(point, unread) for point in points).apply("xor", 1, u1)):
                for key, value in {key: builder.load(place) for key, place in places.items()}.items():
                    builder.store(copies[key], value)
            places = copies
        values = {key: builder.load(place) for key, place in places.items()}
        return {(each, 0): [values[number, k] for k in range(len(points))] for number, each in load.used.items()}

    def _store(self, store: Transfer, row: ir.Value, rows: dict[Row, list[ir.Value]]) -> None:
        builder, count, (height, *middle, width) = self._builder, self._shape.columns, layout_of(store.array).shape
        tests = [self._keeps, row >= self._top, row < self._bottom.apply("min", height)]
        tests += [self._cell[0] < extent for extent in middle]
        places = self._places(store, self._pass.targets.get(store.array, store.array), row)
        together = [range(count)] if width % count == 0 else [range(k, k + 1) for k in range(count)]
        with builder.when(all_of(tests)):
            for columns in together:
                with builder.when(self._cell[1] * count + columns[-1] < width):
                    for (component, k), place in (pair for pair in places.items() if pair[0][1] in columns):
                        version = store.versions[component]
                        builder.store(place, rows[version, store.lag - version.lag][k])

    def emit(self, given: list[Values]) -> None:
        builder, flow, count = self._builder, self._flow, self._shape.columns
        carried = {
            (version, age): [ir.Place(builder.local(version.dtype)) for _ in range(count)]
            for version in flow.versions
            for age in range(1, version.oldest + 1)
        }
        first, last = flow.extra_rows
        with builder.loop(self._top + first, self._bottom + last, hint=ir.Hint.ROLLED) as front:
            if self._region != boxes.of_shape(self._pass.period):
                front = _assumed(front, self._pass.fronts_within(self._region))
            columns = self._columns(self._pass.period[-1])

            @cache
            def point(lag: int, column: int) -> Point:
                return (front - lag).apply("mod", self._pass.period[0]), *self._middle, columns[column]

            rows = {row: list(map(builder.load, places)) for row, places in carried.items()}
            for load in flow.loads:
                rows |= self._load(load, [point(load.lag, column) for column in range(count)])
            work = RowWork(builder, flow, self._shape, self._pass.thread, self._region, point, rows)
            work.emit(given, self._pass.plane_for)
            for store in flow.stores:
                self._store(store, front - store.lag, rows)
            for (version, age), places in carried.items():
                for place, value in zip(places, rows[version, age - 1], strict=True):
                    builder.store(place, value)


class Pass:
    """`targets` take the results in place of some arrays."""

    def __init__(self, flow: Flow, shape: Shape, targets: Mapping[ir.Buffer, ir.Buffer]) -> None:
        self.flow, self.shape, self.targets = flow, shape, targets
        *outer, width = flow.chain.grid
        # If nothing wraps around it, the last axis may as well close after a whole group of columns.
        self.period = (*outer, width if flow.chain.wraps(-1) else -(-width // shape.columns) * shape.columns)
        self._counts = [shape.strips, *shape.tiles(flow)]
        self.block = unravel(builtin("blockIdx", math.prod(self._counts)), self._counts)
        thread = builtin("threadIdx", shape.threads)
        self.thread = thread // shape.lanes, thread % shape.lanes
        self.plane_for = cache(self._new_plane)

    def top(self, strip: ir.Value) -> ir.Value:
        return (strip * self._strip_height).apply("min", self.period[0])

    @property
    def _strip_height(self) -> int:
        return -(-self.period[0] // self.shape.strips)

    def _new_plane(self, row: Row) -> ir.Buffer:
        shape = self.shape.height + 2 * margin(self.flow), self.shape.lanes * self.shape.columns
        plane = ir.Buffer(
            "plane", ir.Kind.SHARED, row[0].dtype, 2, layout=replace(ir.Layout.packed(shape), alignment=16)
        )
        return replace(plane, owner=plane)

    def unread(self, load: Transfer) -> Box | None:
        """A box of a temporary array whose old values nothing needs."""
        found = [boxes.of_shape(self.period)] if load.array in self.flow.chain.temporaries else []
        writes = [pair for stage in self.flow.chain.stages for pair in stage.certain.items()]
        for component in load.used:
            own = (each for w, each in writes if array_of(w) is load.array and w.place.component.attr == component)
            found = boxes.common(found, [box for each in own for box in each])
        return max(found, key=boxes.volume, default=None)

    def fronts_within(self, region: Box) -> tuple[int, int]:
        """The places of the walk at which every lag is at one of the region's rows."""
        lags = [version.lag for version in self.flow.versions]
        return region[0][0] + max(lags), region[0][1] + min(lags)

    def _blocks_within(self, region: Box) -> Box:
        flow, shape = self.flow, self.shape
        (low, high), (first, last), height = self.fronts_within(region), flow.extra_rows, self._strip_height
        spans = [(-(-(low - first) // height), (high - last) // height)]
        middle = region[1] if len(region) == 3 else (0, 1)
        cells = middle, (-(-region[-1][0] // shape.columns), region[-1][1] // shape.columns)
        for (begin, end), (before, after), kept in zip(cells, shape.spoiled(flow), shape.kept(flow), strict=True):
            spans.append((-(-(begin + before) // kept), (end - after) // kept))
        return tuple(spans)

    def _given(self, builder: Builder) -> list[Values]:
        """The scalars of each turn, worked out before the walk."""

        def pinned(values: Values) -> Values:
            results = {name: ir.var(name.dtype) for name in values}
            builder.emit(*(ir.Call((results[name],), "ti_pin", (values[name],), header=HEADER) for name in values))
            return results

        scalars = self.flow.chain.scalars
        unchanging, copies = pinned(scalars.unchanging(builder)), scalars.start(builder)
        return [unchanging | pinned(scalars.turn(builder, copies)) for _ in range(self.flow.turns)]

    def function(self) -> ir.Function:
        """Blocks that meet no edge have code of their own, without its tests."""
        builder, every_block, interior = Builder(), boxes.of_shape(self._counts), self.flow.chain.interior
        given = self._given(builder)
        with builder.collect() as anywhere:
            _Walk(self, builder, every_block, boxes.of_shape(self.period)).emit(given)
        inner = boxes.common([self._blocks_within(interior)], [every_block])
        share = sum(map(boxes.volume, inner)) / boxes.volume(every_block)
        if interior == boxes.of_shape(self.flow.chain.grid) or share < _FEWEST_IN_INTERIOR:
            builder.emit(*anywhere)
        else:
            with builder.collect() as inside:
                _Walk(self, builder, inner[0], interior).emit(given)
            builder.emit(ir.If(within(self.block, inner[0]), tuple(inside), tuple(anywhere)))
        blocks = ir.const(boxes.volume(every_block))
        main = simplify(builder.finish())
        return ir.Function(main, parts=blocks, block_dim=self.shape.threads, resident=self.shape.resident)
