"""A chain: consecutive tasks that advance some arrays of one grid, each element from those near it.

Distances are taken around the ends of the grid, so a periodic index, or an edge that copies the opposite one, is near.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.boxes import Box
from ti_runtime.compiler.tiling.flatten import Flat, NotTileable, array_of, flatten, layout_of
from ti_runtime.compiler.tiling.indices import FARTHEST
from ti_runtime.compiler.tiling.scalars import Scalars
from ti_runtime.compiler.tiling.stages import Stage, stages_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

Link = ir.SerialTask | ir.LoopTask

_LONGEST_AXIS = 1 << 20
_MOST_STAGES = 64
_WIDEST_EDGE = 32


@dataclass(frozen=True, eq=False)
class Chain:
    """One turn: the `scalars`, and then the stages in order."""

    tasks: tuple[Link, ...]
    grid: tuple[int, ...]
    arrays: tuple[ir.Buffer, ...]  # those that the stages write
    stages: tuple[Stage, ...]
    scalars: Scalars

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for task in self.tasks for name in task.names))

    @property
    def axes(self) -> tuple[ir.Axis, ...]:
        return tuple(
            ir.Axis(axis.index, ir.ZERO, ir.const(extent))
            for axis, extent in zip(self.stages[0].axes, self.grid, strict=True)
        )

    def wraps(self, axis: int) -> bool:
        return any((move := each[axis]) and move.wraps for stage in self.stages for each in stage.moves.values())

    @cached_property
    def interior(self) -> Box:
        """Where nothing is near an edge, as far as the code tells."""
        spans = []
        for axis, extent in enumerate(self.grid):
            cuts = {0, extent}.union(*(stage.cuts[axis] for stage in self.stages))
            cuts.update(layout_of(array_of(read)).shape[axis] for stage in self.stages for read in stage.moves)
            edge = min(_WIDEST_EDGE, extent // 4)
            spans.append((max(c for c in cuts if c <= edge), min(c for c in cuts if c >= extent - edge)))
        return tuple(spans)

    @cached_property
    def temporaries(self) -> frozenset[ir.Buffer]:
        """The arrays in which each turn sets all that any turn writes, and does so before it reads it."""
        return frozenset(filter(self._is_temporary, self.arrays))

    def _is_temporary(self, array: ir.Buffer) -> bool:
        stale: dict[int, list[Box]] = {component: [] for component in range(array.components)}
        for stage in self.stages:
            for write in (each for each in stage.writes if array_of(each) is array):
                stale[write.place.component.attr] += stage.possible[write]
        for stage in self.stages:
            for read in (each for each in stage.reads if array_of(each) is array):
                component = read.place.component
                for left in [stale.get(component.attr, [])] if component.op == "const" else stale.values():
                    if boxes.common(stage.possible[read], left):
                        return False
            for write in (each for each in stage.writes if array_of(each) is array):
                component_number = write.place.component.attr
                stale[component_number] = boxes.without(stale[component_number], stage.certain[write])
        return not any(stale.values())


@contextmanager
def _blaming(task: Link) -> Iterator[None]:
    try:
        yield
    except NotTileable as error:
        raise NotTileable(f"{walk.title(task)} {error}") from None


def _pieces(task: Link) -> list[Flat]:
    if any(buffer.overlap is not None for buffer in walk.buffers(walk.whole(task))):
        raise NotTileable("has arguments that overlap")
    if any(buffer.layout is None or 0 in buffer.layout.shape for buffer in walk.buffers(walk.whole(task))):
        raise NotTileable("has an array that is empty, or whose shape is read at run time")
    if isinstance(task, ir.SerialTask):
        return [flatten((), task.body)]
    if task.reductions:
        raise NotTileable("has a reduction")
    if (shape := walk.extents(task.axes)) is None or max(shape) > _LONGEST_AXIS:
        raise NotTileable("has a range that is very long, or known only at run time")
    return [flatten(task.axes, task.prologue + task.body), flatten((), task.epilogue)]


def _is_like(first: ir.Buffer, second: ir.Buffer) -> bool:
    """Whether the two lie on one grid, staggered or with ghost cells."""
    extents = zip(layout_of(first).shape, layout_of(second).shape, strict=False)
    return first.ndim == second.ndim and all(abs(a - b) <= 2 * FARTHEST for a, b in extents)


def _grid_arrays(pieces: Sequence[Flat]) -> tuple[ir.Buffer, ...]:
    """Those that loops write, and those of their kind that serial code writes."""
    of_loops = [array_of(write) for flat in pieces if flat.axes for write in flat.writes]
    if not of_loops or of_loops[0].ndim not in (2, 3) or not all(_is_like(of_loops[0], each) for each in of_loops):
        raise NotTileable("the arrays that its loops write are not those of one 2-D or 3-D grid")
    written = (array_of(write) for flat in pieces for write in flat.writes)
    return tuple(dict.fromkeys(array for array in written if _is_like(of_loops[0], array)))


def _grid(arrays: Sequence[ir.Buffer]) -> tuple[int, ...]:
    for array in arrays:
        strides = layout_of(array).strides
        if list(strides) != sorted(strides, reverse=True) or strides[-1] <= 0:
            raise NotTileable(f"`{array.name}` is not in C order")
    grid = tuple(map(max, zip(*(layout_of(array).shape for array in arrays), strict=True)))
    if min(grid) <= 2 * FARTHEST or max(grid) > _LONGEST_AXIS:
        raise NotTileable("its grid is very thin or very long")
    return grid


class Chains:
    """Makes chains of tasks, and reads each task once."""

    def __init__(self) -> None:
        self._pieces: dict[Link, list[Flat] | str] = {}

    def pieces(self, task: Link) -> list[Flat]:
        if task not in self._pieces:
            try:
                self._pieces[task] = _pieces(task)
            except NotTileable as error:
                self._pieces[task] = f"{walk.title(task)} {error}"
        if isinstance(found := self._pieces[task], str):
            raise NotTileable(found)
        return found

    def of(self, tasks: Sequence[Link]) -> Chain:
        pieces = [(task, flat) for task in tasks for flat in self.pieces(task)]
        arrays = _grid_arrays([flat for _, flat in pieces])
        grid, stages = _grid(arrays), list[Stage]()
        scalars = Scalars(write for _, flat in pieces for write in flat.writes if array_of(write) not in arrays)
        for task, flat in pieces:
            with _blaming(task):
                new = stages_of(scalars.take_from(flat, arrays), grid)
                for read, moves in (pair for stage in new for pair in stage.moves.items()):
                    if array_of(read) in arrays and not moves[0]:
                        raise NotTileable(f"reads `{array_of(read).name}` far from where it writes")
            stages += new
        if not 0 < len(stages) <= _MOST_STAGES:
            raise NotTileable(f"it has no loops, or more than {_MOST_STAGES}")
        return Chain(tuple(tasks), grid, arrays, tuple(stages), scalars)
