"""Emits one thread's work for one row of the walk: every step of the flow, each at its own lag."""

from collections.abc import Callable, Sequence
from functools import cache

from ti_runtime.compiler.cuda.streams.flow import Flow, Moves, Step, Version, rows_from_other_threads
from ti_runtime.compiler.cuda.streams.shapes import Shape, margin
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.boxes import Box, within
from ti_runtime.compiler.tiling.flatten import existing, needed
from ti_runtime.compiler.tiling.scalars import Values
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

HEADER = "streams.h"

Point = Sequence[ir.Value]
Row = tuple[Version, int]  # and its age


class RowWork:
    """`rows` has a thread's columns of each version, and gains those that the steps make.

    `point` gives the place in the grid of a column at some lag, and all of those lie in `region`.
    """

    def __init__(
        self,
        builder: Builder,
        flow: Flow,
        shape: Shape,
        thread: tuple[ir.Value, ir.Value],
        region: Box,
        point: Callable[[int, int], Point],
        rows: dict[Row, list[ir.Value]],
    ) -> None:
        self._builder, self._flow, self._shape, self._thread = builder, flow, shape, thread
        self._region, self._point, self._rows = region, point, rows
        self._planes: dict[Row, ir.Buffer] = {}
        self._neighbours = cache(self._from_shared)
        self._column = cache(self._from_lane)

    def emit(self, given: Sequence[Values], plane_for: Callable[[Row], ir.Buffer]) -> None:
        """`given` are the scalars of each turn."""
        active = [step for step in self._flow.steps if boxes.common([step.stage.box], [self._region])]
        wanted = dict.fromkeys(row for step in active for row in rows_from_other_threads(step))
        for step in self._flow.steps:
            if step in active and any(row not in self._planes for row in rows_from_other_threads(step)):
                self._publish({row: plane_for(row) for row in wanted if row in self._rows and row not in self._planes})
            results = [self._results(step, column, given[step.turn]) for column in range(self._shape.columns)]
            for number, version in enumerate(step.outputs.values()):
                self._rows[version, 0] = [each[number] for each in results]
        if self._planes:
            self._builder.emit(ir.Call((), "__syncthreads"))  # before the next row overwrites them

    def _cell(self, down: int, column: int) -> tuple[ir.Value, ir.Value]:
        return self._thread[0] + (margin(self._flow) + down), self._thread[1] * self._shape.columns + column

    def _publish(self, planes: dict[Row, ir.Buffer]) -> None:
        for row, plane in planes.items():
            for column, value in enumerate(self._rows[row]):
                self._builder.store(ir.Place(plane, self._cell(0, column)), value)
        self._builder.emit(ir.Call((), "__syncthreads"))
        self._planes |= planes

    def _from_shared(self, row: Row, down: int) -> list[ir.Value]:
        """The columns of the thread that is so far along the middle axis."""
        if not down:
            return self._rows[row]
        return [
            self._builder.load(ir.Place(self._planes[row], self._cell(down, k))) for k in range(self._shape.columns)
        ]

    def _from_lane(self, row: Row, down: int, column: int) -> ir.Value:
        lanes, own = divmod(column, self._shape.columns)
        value = self._neighbours(row, down)[own]
        if lanes:
            value, offered = ir.var(value.dtype), value
            self._builder.emit(ir.Call((value,), f"ti_from_lane<{lanes}>", (offered,), header=HEADER))
        return value

    def _read(self, step: Step, version: Version, moves: Moves, column: int, chosen: tuple[int, ...] = ()) -> ir.Value:
        """Where an index is clamped or mirrored, the point's place picks among the distances."""
        if (axis := len(chosen)) == len(moves):
            age = step.lag - chosen[0] - version.lag
            return self._column((version, age), chosen[1] if axis == 3 else 0, column + chosen[-1])
        runs, (begin, end) = moves[axis].runs, self._region[axis]
        first = max(k for k, (start, _) in enumerate(runs) if k == 0 or start <= begin)
        value = self._read(step, version, moves, column, (*chosen, runs[first][1]))
        for start, distance in (run for run in runs[first + 1 :] if run[0] < end):
            other = self._read(step, version, moves, column, (*chosen, distance))
            value = ir.select(self._point(step.lag, column)[axis] < start, value, other)
        return value

    def _results(self, step: Step, column: int, given: Values) -> list[ir.Value]:
        stage, point = step.stage, self._point(step.lag, column)
        before = {write: self._rows[each, step.lag - each.lag][column] for write, each in step.before.items()}
        if not boxes.common([stage.box], [self._region]):
            return [before[write] for write in step.outputs]
        reads = needed(stage.reads, step.outputs)
        # What goes to memory must do so from a point of the stage's own, even where the result is not wanted.
        is_clamped = any(read not in step.inputs for read in reads)
        indices = {
            axis.index: at.apply("max", axis.begin).apply("min", axis.end - 1) if is_clamped else at
            for axis, at in zip(stage.axes, point, strict=True)
        }
        copier = Rewriter(given | indices)
        for read in reads:
            if read in step.inputs:
                copier.values[read.result] = self._read(step, *step.inputs[read], column)
            else:
                copier.values[read.result] = self._builder.load(existing(copier.place(read.place)))
        return [
            ir.select(
                within(point, stage.box) & copier.value(write.condition), copier.value(write.value), before[write]
            )
            if write in before
            else copier.value(write.value)
            for write in step.outputs
        ]
