"""Makes the loads of several turns of a loop over a list before the first of those turns.

A few thousand particles leave most of a GPU idle, so nothing runs while a thread waits for a neighbour's number, and
then for its position. Now it waits once for several of each.

Sound for arrays that the task does not write. A turn might not have made its load, so each index is kept in its array.
"""

import math
from dataclasses import replace

from ti_runtime.base.dtypes import i32, i64
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access, cost
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter, with_replaced

_TURNS = 4
_MOST_POINTS = 1 << 13
_MOST_LOADS = 8  # of a turn
_MOST_CODE = 1500  # statements and values that a task may grow by


class _Turn(Rewriter):
    """One turn, without the loads that were made for it beforehand."""

    def __init__(self, builder: Builder, index: dict[ir.Value, ir.Value], loads: list[ir.Load]) -> None:
        super().__init__(index)
        self._loads = loads
        for load in loads:
            self.values[load.result] = builder.load(access.kept_inside(self.place(load.place)))

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        if old not in self._loads:
            super().statement(old, out)


def _foreseeable(loop: ir.For, steady: set[ir.Load]) -> list[ir.Load]:
    """The loads whose places follow from the turn's number, if some of them need others."""
    statements = list(walk.statements(loop.body))
    if any(isinstance(each, ir.For | ir.Forever | ir.Call | ir.Invoke | ir.Recursion) for each in statements):
        return []
    unknown, known = {value for each in statements for value in walk.results(each)}, {loop.axis.index}
    found, has_a_chain = [], False
    for load in (each for each in statements if isinstance(each, ir.Load) and each in steady):
        needs = set(walk.postorder(walk.operands(load)))
        is_assumed = any(each.op == "assume" and not known.isdisjoint(walk.postorder([each])) for each in needs)
        if needs & known and not (needs & unknown or is_assumed):
            has_a_chain |= bool(needs & known - {loop.axis.index})
            found.append(load)
            unknown.remove(load.result)
            known.add(load.result)
    return found if has_a_chain and len(found) <= _MOST_LOADS else []


def _in_groups(loop: ir.For, loads: list[ir.Load]) -> ir.Block:
    builder, axis = Builder(), loop.axis
    with builder.loop(axis.begin, axis.end.cast(i64), _TURNS, ir.Hint.ROLLED) as first:
        indices = [(first + k).apply("min", axis.end.cast(i64) - 1).cast(i32) for k in range(_TURNS)]
        for k, turn in enumerate([_Turn(builder, {axis.index: index}, loads) for index in indices]):
            with builder.when(first + k < axis.end):
                builder.emit(*turn.block(loop.body))
    return builder.finish()


def read_ahead(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    if options.for_members or not 0 < math.prod(walk.extents(task.axes) or (0,)) <= _MOST_POINTS:
        return task
    steady = set(access.steady_loads(task.body).values())
    lists = {
        each: loads
        for each in walk.statements(task.body)
        if isinstance(each, ir.For) and each.step == 1 and not each.hint and each.axis.index.dtype is i32
        if not walk.is_uniform(each.axis.end) and (loads := _foreseeable(each, steady))
    }
    if not lists or (_TURNS - 1) * sum(cost.size(each.body) for each in lists) > _MOST_CODE:
        return task
    grouped: dict[ir.Statement, ir.Block] = {loop: _in_groups(loop, loads) for loop, loads in lists.items()}
    return replace(task, body=with_replaced(task.body, grouped))
