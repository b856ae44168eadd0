"""Chooses the shape of a pass's blocks by an estimate of its time. No choice changes a result.

The rates are roughly those of an H100. Other GPUs have a like balance of memory and arithmetic, except in f64.
Waits for memory, for arithmetic and for one thread's own results overlap in part, so their squares are added.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import cost
from ti_runtime.compiler.cuda.lanes import WARP
from ti_runtime.compiler.cuda.streams.flow import Flow, rows_from_other_threads
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.chain import Chain
from ti_runtime.compiler.tiling.flatten import array_of, layout_of
from ti_runtime.compiler.tiling.stages import Stage
from ti_runtime.ir import nodes as ir

_PROCESSORS, _REGISTERS, _MOST_WARPS = 132, 1 << 16, 32  # the last two are for each processor
_MOST_WAVES = 8  # of blocks that fill the device
_SHARED_BYTES = 48 << 10  # what a block may declare on any device
_CACHE = 24 << 20  # bytes that stay in the second level
# Times are in microseconds.
_BYTES_FROM_MEMORY, _BYTES_FROM_CACHE = 3e6, 5e6
_OPERATIONS = 2e7  # of all threads together
_OPERATIONS_OF_A_THREAD = 700
_LATENCY, _LAUNCH = 0.6, 2.0

_BLOCKS = {2: [(1, WARP)], 3: [(40, 16), (32, 16), (16, 16), (16, 32), (8, 32)]}  # threads along the last two axes
_OWN_REGISTERS = {2: 32, 3: 20}  # that a thread needs beside its rows


@dataclass(frozen=True)
class Shape:
    columns: int  # for each thread
    height: int  # threads along the middle axis
    lanes: int  # threads along the last axis
    resident: int  # blocks on each processor
    strips: int = 1  # into which the outer axis is cut

    @property
    def threads(self) -> int:
        return self.height * self.lanes

    def spoiled(self, flow: Flow) -> list[tuple[int, int]]:
        """Along the middle and the last axis, how many threads at each end of a block only serve their neighbours."""
        *outer, (low, high) = flow.rim
        middle = (-outer[1][0], outer[1][1]) if len(outer) == 2 else (0, 0)
        return [middle, (-(low // self.columns), -(-high // self.columns))]

    def kept(self, flow: Flow) -> list[int]:
        return [n - sum(ends) for n, ends in zip((self.height, self.lanes), self.spoiled(flow), strict=True)]

    def tiles(self, flow: Flow) -> list[int]:
        """Along the middle and the last axis."""
        *outer, last = flow.chain.grid
        cells = outer[1] if len(outer) == 2 else 1, -(-last // self.columns)
        return [-(-count // kept) for count, kept in zip(cells, self.kept(flow), strict=True)]


def _element(array: ir.Buffer) -> int:
    return array.components * array.dtype.size


def _words(size: int) -> int:
    return -(-size // 4)


def _is_aligned(array: ir.Buffer, columns: int) -> bool:
    layout = layout_of(array)
    return all(n % columns == 0 for n in (layout.shape[-1], *layout.strides[:-1]))


class Estimates:
    def __init__(self, chain: Chain, options: Options) -> None:
        self._chain, self._points = chain, math.prod(chain.grid)
        self._compute_capability = options.compute_capability
        arrays = {array_of(access) for stage in chain.stages for access in stage.possible}
        is_cached = self._points * sum(map(_element, arrays)) <= _CACHE
        self._bandwidth = _BYTES_FROM_CACHE if is_cached else _BYTES_FROM_MEMORY
        self._operations = {stage: self._operations_of(stage) for stage in chain.stages}

    def _operations_of(self, stage: Stage) -> int:
        code = tuple(ir.If(write.condition, (ir.Store(write.place, write.value),)) for write in stage.writes)
        return cost.on_gpu(code, self._compute_capability) - 2 * len(code)

    def _share(self, stage: Stage) -> float:
        return boxes.volume(stage.box) / self._points

    @cached_property
    def plain_turn(self) -> float:
        """With each task launched on its own."""
        total = _LAUNCH * len(self._chain.tasks)
        for stage in self._chain.stages:
            read, written = {array_of(each) for each in stage.moves}, {array_of(each) for each in stage.writes}
            moving = sum(map(_element, [*read, *written])) / self._bandwidth
            working = (self._operations[stage] + 2 * len(stage.reads) + 8) / _OPERATIONS
            total += boxes.volume(stage.box) * math.hypot(moving, working)
        return total

    def ways(self, flow: Flow) -> Iterator[tuple[float, Shape]]:
        """The time of one pass, in each shape that fits."""
        exchanged = {row for step in flow.steps for row in rows_from_other_threads(step)}
        carried = sum(version.oldest * _words(version.dtype.size) for version in flow.versions)
        loaded = sum(len(load.used) * _words(load.array.dtype.size) for load in flow.loads)
        busiest = max(sum(_words(each.result.dtype.size) for each in step.stage.reads) for step in flow.steps)
        own = _OWN_REGISTERS[len(self._chain.grid)] + flow.turns * len(self._chain.scalars.given)
        for columns in (4, 2, 1):
            registers = own + columns * (carried + loaded + min(busiest, 4 + busiest // 2))
            for height, lanes in _BLOCKS[len(self._chain.grid)]:
                # A processor has four quarters, each with its own registers and warps.
                warps = min(_REGISTERS // 4 // WARP // registers * 4, _MOST_WARPS)
                shape = Shape(columns, height, lanes, warps * WARP // (height * lanes))
                plane = (height + 2 * margin(flow)) * lanes * columns
                fits = plane * sum(version.dtype.size for version, _ in exchanged) <= _SHARED_BYTES
                if fits and min(shape.kept(flow)) > 0 and shape.resident * shape.threads >= 12 * WARP:
                    work = self._work(flow, columns) + columns * carried / 2 + 10 * len(exchanged)
                    yield min(self._cuts(flow, shape, work), key=lambda way: way[0])

    def _work(self, flow: Flow, columns: int) -> float:
        """The operations of one thread for one row."""
        total = 12.0 + 8 * (len(flow.loads) + len(flow.stores))
        for step in flow.steps:
            shuffles = sum(min(columns, max(-moves[-1].low, moves[-1].high)) for _, moves in step.inputs.values())
            lookups = len(step.stage.reads) - len(step.inputs)
            operations = columns * (self._operations[step.stage] + 4 * lookups) + 2 * shuffles
            total += operations * max(self._share(step.stage), 0.25)
        return total

    def _cuts(self, flow: Flow, shape: Shape, work: float) -> Iterable[tuple[float, Shape]]:
        capacity = shape.resident * _PROCESSORS
        rows, tiles, (first, last) = self._chain.grid[0], math.prod(shape.tiles(flow)), flow.extra_rows
        loaded = sum(map(_element, {load.array for load in flow.loads} - self._chain.temporaries))
        # Columns that are not stored at once fill only a part of each sector that they touch.
        stored = sum(_element(s.array) * (1 if _is_aligned(s.array, shape.columns) else 1.5) for s in flow.stores)
        own = work / _OPERATIONS_OF_A_THREAD
        each_row = max(own, _LATENCY) if flow.prefetches else own + _LATENCY
        is_uneven = any(len(m.runs) > 1 for step in flow.steps for _, moves in step.inputs.values() for m in moves)
        counts = {waves * capacity // tiles for waves in range(1, _MOST_WAVES + 1)} | {-(-rows // n) for n in (2, 4, 8)}
        for height in {-(-rows // max(strips, 1)) for strips in counts}:
            strips = -(-rows // height)
            walked, blocks = height + last - first, strips * tiles
            thread_rows = blocks * shape.threads * walked
            moving = (thread_rows * shape.columns * loaded + self._points * stored) / self._bandwidth
            waves = -(-blocks // capacity)
            time = math.hypot(moving, thread_rows * work / _OPERATIONS, walked * each_row * waves)
            # In the last wave the device is partly idle, and waits for the blocks that clamp their indices.
            time *= min(waves * capacity / blocks, 2) ** 0.3 * (1 + is_uneven * 0.3 / waves)
            yield _LAUNCH + time, replace(shape, strips=strips)


def margin(flow: Flow) -> int:
    """How far any read reaches along the middle axis."""
    middles = [moves[1] for step in flow.steps for _, moves in step.inputs.values() if len(moves) == 3]
    return max((max(-move.low, move.high) for move in middles), default=0)
