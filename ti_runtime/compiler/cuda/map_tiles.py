"""Maps a pass of several stencil steps (see `time_tiles`) onto a CUDA grid.

A block owns a tile, and each thread a few rows of one of its columns. The first step reads the arrays and the last
writes them; those between go through shared memory. Each step spoils a ring at the tile's border, so tiles overlap by
that much. A tile that crosses an end of the arrays continues at the other end, which is where a periodic index looks.
"""

import math

from ti_runtime.base.dtypes import i32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import cost
from ti_runtime.compiler.analysis.domain import builtin
from ti_runtime.compiler.cuda.stencils import FARTHEST, Stencil, alternating_pair
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.compiler.tiling.boxes import within
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.nodes import Tiling
from ti_runtime.ir.rewrite import Rewriter

_SHARED_BYTES = 48 << 10  # what a block may declare on any device
_LAUNCH_BOUND = 1 << 18  # points; a step over fewer takes about as long as its launch

Point = tuple[ir.Value, ...]


# In order of preference.
_FOR_SMALL = (Tiling((32, 32), 2, 5), Tiling((32, 32), 2, 3), Tiling((16, 16), 1, 3))
_FOR_LARGE = (Tiling((32, 64), 8, 3), Tiling((32, 32), 4, 3), Tiling((16, 32), 1, 3))


def _border(a: Stencil, b: Stencil, steps: int) -> int:
    return steps // 2 * (a.reach + b.reach)


def is_small(task: ir.LoopTask) -> bool:
    return math.prod(walk.extents(task.axes) or ()) <= _LAUNCH_BOUND


def tiling_for(a: Stencil, b: Stencil) -> Tiling | None:
    """None if recomputing the borders would cost more than the memory traffic, or the launches, that it saves."""
    small = is_small(a.task)
    element = sum(buffer.components * buffer.dtype.size for buffer in a.targets + b.targets)
    if cost.cost(a.task.body) + cost.cost(b.task.body) > (400 if small else 16 * element):
        return None
    for tiling in _FOR_SMALL if small else _FOR_LARGE:
        fits = element * math.prod(n + 2 * max(a.reach, b.reach) for n in tiling.shape) <= _SHARED_BYTES
        kept = math.prod(max(0, n - 2 * _border(a, b, tiling.steps)) / n for n in tiling.shape)
        if fits and kept >= (0.5 if small else 0.65):
            return tiling
    return None


def _box(stencil: Stencil) -> list[tuple[int, int]]:
    return [(axis.begin.attr, axis.end.attr) for axis in stencil.task.axes]


class _Step(Rewriter):
    """One iteration at the arrays' `point`, which is the tile's `cell`. `tiles` stand in for some of the arrays."""

    def __init__(self, stencil: Stencil, point: Point, cell: Point, tiles: dict[ir.Storage, ir.Buffer]) -> None:
        super().__init__({axis.index: at for axis, at in zip(stencil.task.axes, point, strict=True)})
        self._stencil, self._point, self._cell, self._tiles = stencil, point, cell, tiles

    def place(self, old: ir.Place) -> ir.Place:
        new = super().place(old)
        if old.storage not in self._tiles:
            return new
        cell = list(self._cell)
        for axis, offset in enumerate(self._stencil.offsets.get(old, ())):
            cell[axis] += new.indices[axis].cast(i32) - self._point[axis] if offset.fixed is None else offset.fixed
        return ir.Place(self._tiles[old.storage], tuple(cell), new.component)


class _Pass:
    def __init__(self, a: Stencil, b: Stencil, tiling: Tiling) -> None:
        self._pair, self._tiling = (a, b), tiling
        self._border, self._margin = _border(a, b, tiling.steps), max(a.reach, b.reach)
        kept = [n - 2 * self._border for n in tiling.shape]
        across = [-(-(end - begin) // n) for (begin, end), n in zip(_box(a), kept, strict=True)]
        self.blocks = math.prod(across)
        block, thread = builtin("blockIdx", self.blocks), builtin("threadIdx", tiling.threads)
        tile = block // across[1], block % across[1]
        self._corner = tuple(
            k * n + (begin - self._border) for k, n, (begin, _) in zip(tile, kept, _box(a), strict=True)
        )
        self._first = thread // tiling.shape[1] * tiling.rows, thread % tiling.shape[1]
        # The corners of the tiles that meet no edge of either loop.
        self._interior_corners = [
            (max(p[0], q[0]) + FARTHEST, min(p[1], q[1]) - FARTHEST - n + 1)
            for p, q, n in zip(_box(a), _box(b), tiling.shape, strict=True)
        ]

    def _tiles(self, stencil: Stencil) -> dict[ir.Storage, ir.Buffer]:
        """New buffers, so that no pass mistakes one step's numbers for another's; those of one array share memory."""
        plane = ir.Layout.packed(tuple(n + 2 * self._margin for n in self._tiling.shape))
        layout = ir.Layout(plane.shape, plane.strides, math.prod(plane.shape))
        return {
            target: ir.Buffer("tile", ir.Kind.SHARED, target.dtype, 2, target.element_shape, layout, owner=target)
            for target in stencil.targets
        }

    def _cell(
        self, builder: Builder, step: int, row: ir.Value, tiles: dict[ir.Storage, ir.Buffer], in_interior: bool
    ) -> None:
        stencil, last = self._pair[step % 2], step == self._tiling.steps - 1
        local = self._first[0] + row, self._first[1]
        cell = tuple(at + self._margin for at in local)
        if in_interior:
            corner = [
                ir.Value("assume", i32, (c,), (lo, hi - 1))
                for c, (lo, hi) in zip(self._corner, self._interior_corners, strict=True)
            ]
            point: Point = (corner[0] + self._first[0] + row, corner[1] + self._first[1])
        else:
            point = tuple(c + at for c, at in zip(self._corner, local, strict=True))
        if not (in_interior or last):
            layout = stencil.targets[0].layout
            assert layout is not None
            point = tuple(at.apply("mod", extent) for at, extent in zip(point, layout.shape, strict=True))
        runs = within(point, _box(stencil))
        if last:
            runs &= within(local, [(self._border, n - self._border) for n in self._tiling.shape])
        with builder.collect() as keep:  # outside the loop's box the array has, and keeps, its value
            for target in () if last else stencil.targets:
                for k in map(ir.const, range(target.components)):
                    builder.store(ir.Place(tiles[target], cell, k), builder.load(ir.Place(target, point, k)))
        builder.emit(ir.If(runs, _Step(stencil, point, cell, tiles).block(stencil.task.body), tuple(keep)))

    def _steps(self, in_interior: bool) -> ir.Block:
        builder, before = Builder(), dict[ir.Storage, ir.Buffer]()
        for step in range(self._tiling.steps):
            after = self._tiles(self._pair[step % 2]) if step < self._tiling.steps - 1 else {}
            if in_interior or self._tiling.rows <= 2:
                for row in range(self._tiling.rows):
                    self._cell(builder, step, ir.const(row), before | after, in_interior)
            else:
                with builder.loop(ir.ZERO, ir.const(self._tiling.rows), hint=ir.Hint.ROLLED) as turn:
                    self._cell(builder, step, turn, before | after, in_interior)
            if before := after:
                builder.emit(ir.Call((), "__syncthreads"))
        return builder.finish()

    def code(self) -> ir.Block:
        """Tiles that meet no edge get code without tests, in which a thread's rows share their loads."""
        if self._tiling.rows <= 2 or any(low >= high for low, high in self._interior_corners):
            return self._steps(in_interior=False)
        return (
            ir.If(
                within(self._corner, self._interior_corners),
                self._steps(in_interior=True),
                self._steps(in_interior=False),
            ),
        )


def map_tiles(task: ir.TiledTask, options: Options) -> ir.MappedTask:
    pair = alternating_pair(task.first, task.second)
    assert pair
    mapped = _Pass(*pair, task.tiling)
    main = simplify(mapped.code())
    function = ir.Function(main, parts=ir.const(mapped.blocks), block_dim=task.tiling.threads)
    return ir.MappedTask(task.names, task.first.axes, (function,))
