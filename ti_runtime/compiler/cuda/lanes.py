"""Gives each iteration a whole warp, whose lanes share its long inner loops: rows are then read in coalesced stretches.

Every lane runs the code before and between those loops, which therefore must not write memory; lane 0 runs the rest. A
loop can be shared if each variable that it carries is only added to, multiplied, or lowered or raised, and if its turns
own what they store. Float sums change by rounding, so this needs `fast_math`.
"""

import math
from dataclasses import replace

from ti_runtime.base.dtypes import i32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.ops import ATOMICS, identity

WARP = 32
_SYNC = ir.Call((), "__syncwarp")  # no lane may overwrite what another has yet to read
_FEWEST_TURNS = 64
_STARVED = 1 << 14  # fewer threads than this leave most of a device idle


def _combiner(local: ir.Local, body: ir.Block) -> str | None:
    """The one operation by which the body gathers into `local`, if it makes no other use of it."""
    statements = list(walk.statements(body))
    running = {s.result for s in statements if isinstance(s, ir.Load) and s.place.storage is local}
    ops = set()
    for value in walk.values(body):
        if carried := [arg in running for arg in value.args if running]:
            if carried == [True, False] or (carried == [False, True] and value.op != "sub"):
                ops.add("add" if value.op == "sub" else value.op)
                running.add(value)
            elif any(carried):
                return None
    for statement in statements:
        gathers = walk.touched(statement) is local and walk.is_write(statement)
        if gathers != any(operand in running for operand in walk.operands(statement)) or (
            gathers and not isinstance(statement, ir.Store)
        ):
            return None
    usable = len(ops) == 1 and ops <= ATOMICS and local.components == 1 and local.dtype.size >= 4
    return ops.pop() if usable else None


def _carried(loop: ir.Statement, later: ir.Block, task: ir.LoopTask) -> dict[ir.Local, str] | None:
    """The operation of each variable that the loop carries, or None if lanes cannot share the loop."""
    if not isinstance(loop, ir.For) or loop.step != 1 or walk.known_turns(loop.axis) < _FEWEST_TURNS:
        return None
    statements = list(walk.statements(loop.body))
    if not loop.axis.end.dtype.holds(loop.axis.end.attr + WARP) or any(
        isinstance(statement, ir.Call | ir.Invoke) for statement in statements
    ):
        return None
    afterwards = access.accesses(later)
    for region, found in access.accesses(loop.body).items():
        if any(each.writes for each in found) and (region in afterwards or not access.is_owned((found, [loop.axis]))):
            return None
    own = {s.local for s in statements if isinstance(s, ir.Declare)} | {r.accumulator for r in task.reductions}
    stored = dict.fromkeys(walk.touched(s) for s in statements if walk.is_write(s))
    ops = {local: _combiner(local, loop.body) for local in stored if isinstance(local, ir.Local) and local not in own}
    return None if None in ops.values() else {local: op for local, op in ops.items() if op}


def _reads_rows(loop: ir.For, task: ir.LoopTask) -> bool:
    """Whether neighbouring turns, rather than neighbouring iterations, use neighbouring addresses."""
    for found in access.accesses(loop.body).values():
        for each in found:
            if each.place and len(each.place.indices) > 1 and each.buffer.layout:
                strides = each.buffer.layout.strides
                fastest = each.place.indices[strides.index(min(strides))]
                if loop.axis.index in walk.postorder([fastest]) and task.axes[-1].index in walk.postorder(
                    each.place.indices
                ):
                    return True
    return False


def _is_repeatable(statement: ir.Statement) -> bool:
    """Whether every lane may run it."""
    return not any(
        isinstance(inner, ir.Atomic | ir.Call | ir.Invoke)
        or (walk.is_write(inner) and isinstance(walk.touched(inner), ir.Buffer))
        for inner in walk.statements((statement,))
    )


def spread_over_lanes(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    """The task with the lane as a further, innermost axis; or the same task if that would not pay."""
    if not options.fast_math:
        return task
    shared: dict[ir.Statement, dict[ir.Local, str]] = {}
    end = 0
    for position, statement in enumerate(task.body):
        if (carried := _carried(statement, task.body[position + 1 :], task)) is not None:
            shared[statement], end = carried, position + 1
        elif not _is_repeatable(statement):
            break
    shape = walk.extents(task.axes)
    loops = [loop for loop in shared if isinstance(loop, ir.For)]
    if not (shape and loops and (math.prod(shape) < _STARVED or any(_reads_rows(loop, task) for loop in loops))):
        return task
    builder, lane = Builder(), ir.var(i32)
    for statement in task.body[:end]:
        if not (isinstance(statement, ir.For) and statement in shared):
            builder.emit(statement)
            continue
        with builder.when(lane >= 1):
            for local, op in shared[statement].items():
                builder.store(ir.Place(local), ir.const(identity(op, local.dtype), local.dtype))
        axis = replace(statement.axis, begin=statement.axis.begin + lane)
        builder.emit(_SYNC, ir.For(axis, statement.body, WARP, ir.Hint.UNROLLED))
        for local, op in shared[statement].items():
            own = builder.load(ir.Place(local))
            builder.store(ir.Place(local), builder.call(f"ti_warp_all_reduce<ti_op_{op}>", local.dtype, own))
    builder.emit(_SYNC, ir.If(lane < 1, task.body[end:]))
    return replace(task, axes=(*task.axes, ir.Axis(lane, ir.ZERO, ir.const(WARP))), body=builder.finish())
