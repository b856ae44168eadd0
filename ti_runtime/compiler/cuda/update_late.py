"""Leaves an update of an array to the stencil that reads it next, which saves a launch and a pass over memory.

It serves solvers whose reductions keep them from being tiled: in conjugate gradients, p = r + b p moves into A p. The
stencil works out the new value of each neighbour, and stores that of its own point in a shadow. The next turn goes
back from the shadow to the array.

Sound if each point of the update writes only its own element of that one array, nothing else in the turn writes the
array, and the two loops have nothing else in common that either writes. The stencil keeps its range, and so its sums.
"""

import math
from dataclasses import replace
from functools import cache

from ti_runtime.base.dtypes import i32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access, cost
from ti_runtime.compiler.cuda.box import FULL_DEVICE
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.flatten import Flat, NotTileable, array_of, flatten, layout_of
from ti_runtime.compiler.tiling.recompute import Recomputing, Task, is_at_own_points, uses
from ti_runtime.compiler.tiling.shadows import bytes_of, shadow_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import Node, Repeat, Schedule, times, with_repeats_replaced

_FEWEST_TURNS = 8  # for more tasks to be worth compiling
_FEWEST_POINTS = 1 << 13  # Fewer may all run in one launch.
_BEYOND_THE_CACHE = 1 << 24  # points. A grid between a full device and this may lose more by the added loads.
_MOST_LOADS, _DEAREST = 16, 24  # that take the place of the stencil's loads, and operations for each number


def _updated(update: ir.LoopTask) -> ir.Buffer | None:
    """The one array that the loop writes, each point its own element. Its epilogue does not touch that."""
    written = [each for each in walk.written(update.prologue + update.body) if isinstance(each, ir.Buffer)]
    if len(written) != 1 or update.reductions or written[0].is_texture:
        return None
    return written[0] if is_at_own_points(update, written[0]) else None


def _may_take(stencil: ir.LoopTask, update: ir.LoopTask, array: ir.Buffer) -> bool:
    points = math.prod(walk.extents(stencil.axes) or ())
    if points < _FEWEST_POINTS or FULL_DEVICE < points < _BEYOND_THE_CACHE or walk.has_loops(stencil.body):
        return False
    box = boxes.of_axes(stencil.axes)
    if not (
        boxes.is_inside(boxes.of_axes(update.axes), box)
        and boxes.is_inside(box, boxes.of_shape(layout_of(array).shape))
    ):
        return False
    shared = access.conflicts(access.accesses(walk.whole(update)), access.accesses(stencil.prologue + stencil.body))
    is_plain = all(
        isinstance(load, ir.Load)
        and load.place.component.op == "const"
        and all(index.dtype is i32 for index in load.place.indices)
        for load in uses(stencil, array)
    )
    has_plain_indices = all(axis.index.dtype is i32 for axis in stencil.axes)
    return shared == [array] and is_plain and has_plain_indices and not is_at_own_points(stencil, array)


def _formula(update: ir.LoopTask, array: ir.Buffer, loads: int) -> Flat | None:
    """How it changes every component, if that is cheap enough for so many loads."""
    try:
        flat = flatten(update.axes, update.prologue + update.body)
    except NotTileable:
        return None
    varying = sum(not walk.is_uniform(*read.place.indices) for read in flat.reads)
    price = cost.cost(tuple(ir.Store(write.place, write.value) for write in flat.writes))
    is_cheap = loads * varying <= _MOST_LOADS * array.components and price <= _DEAREST * array.components
    is_in_place = array in map(array_of, flat.reads) and len(flat.writes) == array.components
    return flat if is_cheap and is_in_place else None


def _copying(axes: tuple[ir.Axis, ...], source: ir.Buffer, target: ir.Buffer) -> ir.Block:
    builder, point = Builder(), tuple(axis.index for axis in axes)
    for component in map(ir.const, range(source.components)):
        builder.store(ir.Place(target, point, component), builder.load(ir.Place(source, point, component)))
    return builder.finish()


def _joined(update: ir.LoopTask, stencil: ir.LoopTask, formula: Flat, array: ir.Buffer, shadow: ir.Buffer) -> Task:
    """From the array to the shadow."""
    update = Rewriter().task(update)
    copying = replace(stencil, body=stencil.body + _copying(stencil.axes, array, shadow), epilogue=())
    late = (recomputing := Recomputing(array, formula)).task(copying)
    epilogue = Rewriter(recomputing.values, recomputing.storages | {array: shadow}).block(
        update.epilogue + stencil.epilogue
    )
    names = tuple(dict.fromkeys(update.names + stencil.names))
    return Simplifier().task(replace(late, names=names, prologue=update.prologue + late.prologue, epilogue=epilogue))


class _Joiner:
    def __init__(self, options: Options) -> None:
        self._options, self._shadow_of = options, cache(shadow_of)
        self.notes: dict[str, None] = {}

    def _in_pairs(self, tasks: list[Task], position: int, count: int) -> tuple[Node, ...] | None:
        """So many turns, in which the task at this position joins the next."""
        before, (update, stencil, *after) = tasks[:position], tasks[position:]
        if not (isinstance(update, ir.LoopTask) and isinstance(stencil, ir.LoopTask) and (array := _updated(update))):
            return None
        if not all(isinstance(use, ir.Load) for task in (*before, *after) for use in uses(task, array)):
            return None
        if not (_may_take(stencil, update, array) and (formula := _formula(update, array, len(uses(stencil, array))))):
            return None
        if not self._options.may_take(size := bytes_of([shadow := self._shadow_of(array)])):
            return None
        self.notes[f"`{array.name}` is updated where it is next read, with a shadow ({size / 2**20:.1f} MiB)."] = None
        swap: dict[ir.Storage, ir.Storage] = {array: shadow, shadow: array}
        there = *before, _joined(update, stencil, formula, array, shadow), *(Rewriter({}, swap).task(t) for t in after)
        back = tuple(Rewriter({}, swap).task(task) for task in there)
        whole = tuple(ir.Axis(ir.var(i32), ir.ZERO, ir.const(extent)) for extent in layout_of(array).shape)
        has_rim = walk.extents(stencil.axes) != layout_of(array).shape
        rim = [ir.LoopTask(update.names, whole, body=_copying(whole, array, shadow))] * has_rim
        return *rim, *times(there + back, count // 2), *times(tuple(tasks), count % 2)

    def repeat(self, repeat: Repeat) -> tuple[Node, ...] | None:
        tasks = [node for node in repeat.body if isinstance(node, Task)]
        if repeat.flag or repeat.divisor or repeat.count.op != "const" or repeat.count.attr < _FEWEST_TURNS:
            return None
        arrays = (array for task in tasks for array in walk.buffers(walk.whole(task)))
        if len(tasks) != len(repeat.body) or len(tasks) < 2 or not all(map(access.is_plain, arrays)):
            return None
        for position in range(len(tasks) - 1):
            if nodes := self._in_pairs(tasks, position, repeat.count.attr):
                return nodes
        *rest, last = tasks
        nodes = self._in_pairs([last, *rest], 0, repeat.count.attr - 1)
        return nodes and (*rest, *nodes, last)


def update_late(schedule: Schedule, options: Options) -> Schedule:
    changed = with_repeats_replaced(schedule, (joiner := _Joiner(options)).repeat)
    return replace(changed, notes=(*changed.notes, *joiner.notes))
