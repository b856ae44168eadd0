"""Recognises a stencil: a loop over a constant 2-D box that overwrites its own element from a few near it."""

from dataclasses import dataclass

from ti_runtime.base.dtypes import i32
from ti_runtime.compiler.optimize.algebra import split_offset
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

FARTHEST = 2  # from an element to those that it is computed from
_EDGE = 4  # within this of the domain's ends, an index may wrap around or be clamped


@dataclass(frozen=True)
class Offset:
    """How far an index lies from the loop's. If `fixed` is None it varies, and is then the plain difference."""

    fixed: int | None  # around the array's ends, if need be
    reach: int


@dataclass(frozen=True, eq=False)
class Stencil:
    task: ir.LoopTask
    targets: tuple[ir.Buffer, ...]
    offsets: dict[ir.Place, tuple[Offset, ...]]  # of its reads of the arrays that it advances

    @property
    def reach(self) -> int:
        return max((offset.reach for offsets in self.offsets.values() for offset in offsets), default=0)


def _offset(index: ir.Value, axis: ir.Axis, extent: int) -> Offset | None:
    begin, end = axis.begin.attr, axis.end.attr
    inside = Simplifier({axis.index: ir.Value("assume", i32, (ir.var(i32),), (begin + _EDGE, end - _EDGE - 1))})
    base, shift = split_offset(inside.value(index))
    edges = [*range(begin, begin + _EDGE), *range(end - _EDGE, end)]
    reached = {point: Simplifier({axis.index: ir.const(point)}).value(index) for point in edges}
    if base is not inside.value(axis.index) or any(value.op != "const" for value in reached.values()):
        return None
    if all((value.attr - point - shift) % extent == 0 for point, value in reached.items()):
        return Offset(shift, abs(shift))
    return Offset(None, max(abs(shift), *(abs(value.attr - point) for point, value in reached.items())))


def _is_plain(task: ir.LoopTask) -> bool:
    """Whether running an iteration on arbitrary numbers is harmless: no address or loop depends on them."""
    indices = {axis.index for axis in task.axes}
    for statement in walk.statements(task.body):
        if isinstance(statement, ir.Load | ir.Store):
            used = walk.postorder([*statement.place.indices, statement.place.component])
            if any(value.op == "var" and value not in indices for value in used):
                return False
        elif not isinstance(statement, ir.Declare | ir.If | ir.Scope | ir.Exit):
            return False
    return True


def targets_of(task: ir.LoopTask) -> tuple[ir.Buffer, ...]:
    """The arrays that it writes, if each iteration sets its own element of each, whole, and reads none of them."""
    shape = walk.extents(task.axes) or ()
    if len(shape) != 2 or min(shape) <= 4 * _EDGE or task.prologue or task.epilogue or not _is_plain(task):
        return ()
    own = tuple(axis.index for axis in task.axes)
    written = tuple(buffer for buffer in walk.buffers(task.body) if buffer in walk.written(task.body))
    for buffer in written:
        uses = [statement for statement in walk.statements(task.body) if walk.touched(statement) is buffer]
        stores = [s for s in uses if isinstance(s, ir.Store) and s in task.body and s.place.indices == own]
        whole = {store.place.component.attr for store in stores} == set(range(buffer.components))
        if stores != uses or not whole or buffer.overlap is not None or buffer.layout is None:
            return ()
        for axis, extent in zip(task.axes, buffer.layout.shape, strict=True):
            if axis.index.dtype is not i32 or not 0 <= axis.begin.attr < axis.end.attr <= extent <= 1 << 29:
                return ()
    return written


def _always_exists(place: ir.Place, task: ir.LoopTask) -> bool:
    if isinstance(place.storage, ir.Local) or place.storage.layout is None:
        return isinstance(place.storage, ir.Local)
    simplifier = Simplifier()
    for axis in task.axes:
        simplifier.axis(axis)
    ranges = (simplifier.algebra.range(simplifier.value(index)) for index in place.indices)
    return all(low >= 0 and high < n for (low, high), n in zip(ranges, place.storage.layout.shape, strict=True))


def as_stencil(task: ir.LoopTask, sources: tuple[ir.Buffer, ...]) -> Stencil | None:
    """The task as a stencil on `sources`, which all have one shape."""
    known: dict[tuple[ir.Value, ir.Axis], Offset | None] = {}
    offsets = {}
    for statement in walk.statements(task.body):
        if isinstance(statement, ir.Load) and statement.place.storage in sources:
            assert sources[0].layout is not None
            found = []
            for index, axis, extent in zip(statement.place.indices, task.axes, sources[0].layout.shape, strict=True):
                if (index, axis) not in known:
                    known[index, axis] = _offset(index, axis, extent)
                if (offset := known[index, axis]) is None or offset.reach > FARTHEST:
                    return None
                found.append(offset)
            offsets[statement.place] = tuple(found)
        elif (
            isinstance(statement, ir.Load) and statement not in task.body and not _always_exists(statement.place, task)
        ):
            return None  # at a tile's border, what guards it is arbitrary
    return Stencil(task, targets_of(task), offsets)


def alternating_pair(first: ir.LoopTask, second: ir.LoopTask) -> tuple[Stencil, Stencil] | None:
    """The two as stencils, if each overwrites what the other reads, and all those arrays have one shape."""
    ours, theirs = targets_of(first), targets_of(second)
    shapes = {buffer.layout and buffer.layout.shape for buffer in ours + theirs}
    if not ours or not theirs or set(ours) & set(theirs) or len(shapes) != 1:
        return None
    a, b = as_stencil(first, theirs), as_stencil(second, ours)
    return (a, b) if a and b else None
