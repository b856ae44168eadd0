"""Takes the loads of a small loop out of a branch that most points enter, such as the test for a grid's interior.

Such a loop lasts as long as one thread does, which waits for the cache once more for each branch. If the loop later
loads what the branch stores, the store becomes a choice, and the number stays in a register.

Sound because a load that might not have been made goes to the nearest element that exists, and its result is not used.
A store becomes a choice only in an array of which each point touches its own element alone.
"""

import math
from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access
from ti_runtime.compiler.cuda.box import FULL_DEVICE
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.flatten import existing, layout_of
from ti_runtime.compiler.tiling.recompute import is_at_own_points, uses
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import with_replaced

_MOST_STATEMENTS = 24  # of a branch


def _only_loads_and_then_stores(branch: ir.If) -> bool:
    accesses = [each for each in branch.then if isinstance(each, ir.Load | ir.Store)]
    stores, arrays = list(map(walk.is_write, accesses)), [each.place.storage for each in accesses]
    is_short = not branch.otherwise and len(accesses) == len(branch.then) <= _MOST_STATEMENTS
    return (
        is_short and stores == sorted(stores) and all(isinstance(a, ir.Buffer) and access.is_plain(a) for a in arrays)
    )


def _is_mostly_entered(branch: ir.If, task: ir.LoopTask) -> bool:
    """Judged by two neighbours at the centre, which tells an interior from one colour of a sweep."""
    centre = {axis.index: ir.const((axis.begin.attr + axis.end.attr) // 2, axis.index.dtype) for axis in task.axes}
    last = task.axes[-1].index
    tests = (Simplifier(point).value(branch.condition) for point in (centre, centre | {last: centre[last] - 1}))
    return all(test.op == "const" and test.attr for test in tests)


def _becomes_a_choice(store: ir.Store, task: ir.LoopTask) -> bool:
    array = store.place.storage
    assert isinstance(array, ir.Buffer)
    is_own = is_at_own_points(task, array) and boxes.is_inside(
        boxes.of_axes(task.axes), boxes.of_shape(layout_of(array).shape)
    )
    found = uses(task, array)
    return is_own and any(isinstance(each, ir.Load) for each in found[found.index(store) :])


def _lifted(branch: ir.If, task: ir.LoopTask) -> ir.Block:
    builder, guarded = Builder(), []
    for each in branch.then:
        if isinstance(each, ir.Load):
            builder.emit(replace(each, place=existing(each.place)))
        elif isinstance(each, ir.Store) and _becomes_a_choice(each, task):
            builder.store(each.place, ir.select(branch.condition, each.value, builder.load(each.place)))
        else:
            guarded.append(each)
    builder.emit(replace(branch, then=tuple(guarded)))
    return builder.finish()


def lift_loads(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    if not (shape := walk.extents(task.axes)) or math.prod(shape) > FULL_DEVICE:
        return task
    branches = (each for each in task.body if isinstance(each, ir.If) and _only_loads_and_then_stores(each))
    lifted: dict[ir.Statement, ir.Block] = {
        each: _lifted(each, task) for each in branches if _is_mostly_entered(each, task)
    }
    return Simplifier().task(replace(task, body=with_replaced(task.body, lifted))) if lifted else task
