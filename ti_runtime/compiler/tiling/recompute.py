"""Works a temporary array out again where it is read, so that a repeat stores it only in its last turn.

It serves solvers whose reductions keep their loops apart: in conjugate gradients, A p need never be in memory.

Sound if one loop alone writes the array, each point its own element and wherever the indices alone say; if that loop
and later ones of the turn read only their own element of it; and if nothing that it is made from changes in between.
It is done only where the readers load those arrays anyway, and the arrays are too large for the caches. And it is done
only on a GPU: the CPU loses more by the added arithmetic and edge tests than it saves.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from ti_runtime.base.dtypes import i32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access, cost
from ti_runtime.compiler.optimize.prune import prune
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.flatten import Flat, NotTileable, array_of, existing, flatten, layout_of, needed
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import Node, Repeat, Schedule, times, with_repeats_replaced

Task = ir.SerialTask | ir.LoopTask

_DEAREST = 48  # operations for each number
_FEWEST_BYTES = 8 << 20


class _Unstoring(Rewriter):
    def __init__(self, arrays: set[ir.Storage]) -> None:
        super().__init__()
        self._arrays = arrays

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        if not (isinstance(old, ir.Store | ir.Atomic) and old.place.storage in self._arrays):
            super().statement(old, out)


class Recomputing(_Unstoring):
    """Drops the stores to the array, and replaces its loads by the `formula`."""

    def __init__(self, array: ir.Buffer, formula: Flat) -> None:
        super().__init__({array})
        self._array, self._formula = array, formula

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        if not (isinstance(old, ir.Load) and old.place.storage is self._array):
            return super().statement(old, out)
        builder, place, axes = Builder(), self.place(old.place), self._formula.axes
        [write] = (each for each in self._formula.writes if each.place.component.attr == place.component.attr)
        point = (
            at.apply("max", axis.begin).apply("min", axis.end - 1) for at, axis in zip(place.indices, axes, strict=True)
        )
        copier = Rewriter(dict(zip((axis.index for axis in axes), point, strict=True)))
        for read in needed(self._formula.reads, [write]):
            copier.values[read.result] = builder.load(existing(copier.place(read.place)))
        is_made = copier.value(write.condition)
        if boxes.of_axes(axes) != boxes.of_shape(layout_of(self._array).shape):
            is_made &= boxes.within(place.indices, boxes.of_axes(axes))
        # A branch would hold back the loads after it, and the first element is always in the cache.
        indices = tuple(ir.select(is_made, ir.const(0, at.dtype), at) for at in place.indices)
        kept = builder.load(replace(place, indices=indices))
        self.values[old.result] = ir.select(is_made, copier.value(write.value), kept)
        out.extend(builder.finish())


def uses(task: Task, array: ir.Buffer) -> list[ir.Statement]:
    return [statement for statement in walk.statements(walk.whole(task)) if walk.touched(statement) is array]


def is_at_own_points(task: Task, array: ir.Buffer) -> bool:
    if not isinstance(task, ir.LoopTask) or not walk.extents(task.axes):
        return False
    own, in_body = tuple(axis.index for axis in task.axes), set(walk.statements(task.body))
    loops = tuple(s for s in in_body if isinstance(s, ir.For | ir.Forever | ir.Recursion))
    in_body -= set(walk.statements(loops))  # where a load might come between two stores
    return all(index.dtype is i32 for index in own) and all(
        isinstance(s, ir.Load | ir.Store)
        and s in in_body
        and s.place.indices == own
        and s.place.component.op == "const"
        for s in uses(task, array)
    )


def _formula(producer: ir.LoopTask, array: ir.Buffer) -> Flat | None:
    """How it makes every component of the array, if that is cheap, and only the indices say where."""
    stores = list(map(walk.is_write, uses(producer, array)))
    others = {each for each in walk.written(producer.body) if isinstance(each, ir.Buffer)} - {array}
    if stores != sorted(stores, reverse=True) or any(
        isinstance(s, ir.Atomic) and s.result for s in walk.statements(producer.body)
    ):
        return None
    try:
        flat = flatten(producer.axes, prune(_Unstoring({*others}).block(producer.prologue + producer.body)))
    except NotTileable:
        return None
    point = {axis.index for axis in flat.axes}
    deciding = walk.postorder(write.condition for write in flat.writes)
    if len(flat.writes) != array.components or any(v.op == "var" and v not in point for v in deciding):
        return None
    price = cost.cost(tuple(ir.Store(write.place, write.value) for write in flat.writes)) + len(flat.reads)
    return flat if price <= _DEAREST * array.components else None


def _bytes(array: ir.Buffer) -> int:
    return math.prod(layout_of(array).shape) * array.components * array.dtype.size


def _without(array: ir.Buffer, tasks: Sequence[Task]) -> list[Task] | None:
    """The tasks of a turn that neither stores the array nor needs to."""
    users = [position for position, task in enumerate(tasks) if uses(task, array)]
    first, *later = (tasks[position] for position in users)
    if not all(is_at_own_points(task, array) for task in (first, *later)) or not isinstance(first, ir.LoopTask):
        return None
    if any(array in walk.written(walk.whole(task)) for task in later) or not (formula := _formula(first, array)):
        return None
    sources = {array_of(read) for read in formula.reads}
    if any(sources & walk.written(walk.whole(task)) for task in tasks[users[0] : users[-1] + 1]):
        return None
    large = {source for source in sources if 4 * _bytes(source) > _bytes(array)}
    if not all(large <= set(walk.buffers(walk.whole(task))) for task in later):
        return None
    return [
        Simplifier().task(Recomputing(array, formula).task(task)) if position in users else task
        for position, task in enumerate(tasks)
    ]


def _lightened(repeat: Repeat) -> tuple[tuple[Node, ...], list[str]]:
    """The repeat's nodes, and the names of the arrays that only its last turn stores."""
    tasks, names = [node for node in repeat.body if isinstance(node, Task)], list[str]()
    arrays = list(dict.fromkeys(array for task in tasks for array in walk.buffers(walk.whole(task))))
    if all(map(access.is_plain, arrays)) and len(tasks) == len(repeat.body) and not (repeat.flag or repeat.divisor):
        for array in arrays:
            is_written = any(array in walk.written(walk.whole(task)) for task in tasks)
            if is_written and _bytes(array) >= _FEWEST_BYTES and (lighter := _without(array, tasks)):
                tasks, names = lighter, [*names, array.name]
    if not names:
        return (repeat,), names
    if repeat.count.op == "const":
        return (*times(tuple(tasks), repeat.count.attr - 1), *repeat.body), names
    return (replace(repeat, body=tuple(tasks), divisor=1), replace(repeat, divisor=1, is_remainder=True)), names


def recompute_temporaries(schedule: Schedule, options: Options) -> Schedule:
    notes: dict[str, None] = {}

    def change(repeat: Repeat) -> tuple[Node, ...] | None:
        nodes, names = _lightened(repeat)
        notes.update(
            {f"`{name}` is worked out where it is read, and stored only in the last turn.": None for name in names}
        )
        return nodes if names else None

    changed = with_repeats_replaced(schedule, change)
    return replace(changed, notes=(*changed.notes, *notes))
