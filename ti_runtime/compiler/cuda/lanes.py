"""Gives each iteration a whole warp, whose lanes share its long inner loops: rows are then read in coalesced stretches.

Every lane runs the code before and between those loops, which therefore must not write memory; lane 0 runs the rest. A
loop can be shared if each variable that it carries is only added to, multiplied, or lowered or raised, and if its turns
own what they store.

Float sums change by rounding, so `mark_lane_sums` chooses their loops beforehand, by the kernel and its shapes alone,
and under `fast_math`. Where no warp shares such a loop after all, `imitate_lanes` has one thread sum in the same order.
"""

from collections.abc import Callable
from dataclasses import replace

from ti_runtime.base.dtypes import i32, u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access, domain
from ti_runtime.compiler.analysis.carried import carried, combiner, float_sums
from ti_runtime.compiler.optimize.partial_sums import combine_pairwise, through_slots
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.ops import identity
from ti_runtime.ir.rewrite import Rewriter, with_blocks

_Accesses = Callable[[ir.Block], access.Accesses]

WARP = 32
_SYNC = ir.Call((), "__syncwarp")  # no lane may overwrite what another has yet to read
_FEWEST_TURNS = 64
_STARVED = 1 << 14  # fewer threads than this leave most of a device idle


def _carried(loop: ir.Statement, later: ir.Block, accesses: _Accesses) -> dict[ir.Local, str] | None:
    """The operation of each variable that the loop carries, or None if lanes cannot share the loop."""
    if not isinstance(loop, ir.For) or loop.step != 1:
        return None
    if any(isinstance(statement, ir.Call | ir.Invoke) for statement in walk.statements(loop.body)):
        return None
    afterwards = accesses(later)
    for region, found in accesses(loop.body).items():
        if any(each.writes for each in found) and (region in afterwards or not access.is_owned((found, [loop.axis]))):
            return None
    ops = {local: combiner(local, loop.body) for local in carried(loop)}
    if any(op is None or (op == "mul" and local.dtype.is_float) for local, op in ops.items()):
        return None
    return {local: op for local, op in ops.items() if op}


def _reads_rows(loop: ir.For, task: ir.LoopTask) -> bool:
    """Whether neighbouring turns, rather than neighbouring iterations, use neighbouring addresses."""
    for found in access.accesses(loop.body).values():
        for each in found:
            if each.place and len(indices := each.place.indices) > 1:
                fastest = indices[access.axes_by_stride(each.buffer)[0]]
                if loop.axis.index in walk.postorder([fastest]) and task.axes[-1].index in walk.postorder(indices):
                    return True
    return False


def _pays(loop: ir.For, task: ir.LoopTask) -> ir.Value:
    """Whether sharing the loop pays. The answer is a constant if the shapes are known."""
    if not walk.is_set_by_shapes(*walk.bounds([loop.axis, *task.axes])):
        return ir.const(0, u1)
    pays = domain.extent(loop.axis) >= _FEWEST_TURNS
    return Simplifier().value(pays if _reads_rows(loop, task) else pays & (domain.volume(task.axes) < _STARVED))


def _is_repeatable(statement: ir.Statement) -> bool:
    """Whether every lane may run it."""
    return not any(
        isinstance(inner, ir.Atomic | ir.Call | ir.Invoke)
        or (walk.is_write(inner) and isinstance(walk.touched(inner), ir.Buffer))
        for inner in walk.statements((statement,))
    )


def _shareable(task: ir.LoopTask, accesses: _Accesses) -> dict[ir.For, dict[ir.Local, str]]:
    """The loops that lanes can share, in order, with what each carries."""
    loops = {}
    for position, statement in enumerate(task.body):
        ops = _carried(statement, task.body[position + 1 :], accesses)
        if isinstance(statement, ir.For) and ops is not None:
            loops[statement] = ops
        elif not _is_repeatable(statement):
            break
    return loops


def _has_sums(ops: dict[ir.Local, str]) -> bool:
    return any(op == "add" and local.dtype.is_float for local, op in ops.items())


def marked(loop: ir.For) -> ir.Block:
    return (replace(loop, hint=ir.Hint.BY_LANE) if float_sums(loop) else loop,)


def mark_lane_sums(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    loops = _shareable(task, access.by_buffer) if options.fast_math else {}
    body: list[ir.Statement] = []
    for statement in task.body:
        if isinstance(statement, ir.For) and _has_sums(loops.get(statement, {})):
            statement = ir.If(_pays(statement, task), Rewriter().block(marked(statement)), (statement,))
        body.append(statement)
    return replace(task, body=tuple(body))


def _imitated(block: ir.Block) -> ir.Block:
    builder = Builder()
    for statement in block:
        statement = with_blocks(statement, [_imitated(inner) for inner in walk.blocks(statement)])
        if not (isinstance(statement, ir.For) and statement.hint is ir.Hint.BY_LANE):
            builder.emit(statement)
            continue
        slots = {local: builder.local(local.dtype, WARP) for local in float_sums(statement)}
        for local, each in slots.items():
            builder.store(ir.Place(each), builder.load(ir.Place(local)))
        lane = (statement.axis.index - statement.axis.begin).cast(i32) & (WARP - 1)
        builder.emit(replace(statement, body=through_slots(statement.body, slots, lane), hint=None))
        for local, each in slots.items():
            builder.store(ir.Place(local), combine_pairwise(builder, "add", each))
    return builder.finish()


def imitate_lanes(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    return replace(task, body=_imitated(task.body))


def _with_reductions_apart(task: ir.LoopTask, shape: tuple[int, ...]) -> tuple[ir.LoopTask, ir.LoopTask]:
    """A loop that stores each iteration's terms, and one that reduces them in the order in which `task` would have."""
    indices, layout = tuple(axis.index - axis.begin for axis in task.axes), ir.Layout.packed(shape)
    accumulators = {reduction.accumulator for reduction in task.reductions}
    storing, reducing = Builder(), Builder()
    for statement in task.body:
        if isinstance(statement, ir.Atomic) and statement.place.storage in accumulators:
            terms = ir.Place(ir.Buffer("terms", ir.Kind.TMP, statement.value.dtype, len(shape), (), layout), indices)
            storing.store(terms, statement.value)
            reducing.emit(replace(statement, value=reducing.load(terms)))
        else:
            storing.emit(statement)
    first = replace(task, body=storing.finish(), reductions=(), epilogue=())
    return first, Rewriter().task(replace(task, prologue=(), body=reducing.finish()))


def spread_over_lanes(task: ir.LoopTask, options: Options) -> tuple[ir.LoopTask, ...]:
    """The task with the lane as a further, innermost axis; or the same task if that would not pay."""
    shape = walk.extents(task.axes)
    if not (shape and options.fast_math):
        return (task,)
    shared = {}
    for loop, ops in _shareable(task, access.accesses).items():
        fits = loop.axis.end.op == "const" and loop.axis.end.dtype.holds(loop.axis.end.attr + WARP)
        if fits and (loop.hint is ir.Hint.BY_LANE if _has_sums(ops) else _pays(loop, task).attr):
            shared[loop] = ops
        elif not _is_repeatable(loop):
            break
    if not shared:
        return (task,)
    if not task.has_float_reductions:
        return (_spread(task, shared),)
    storing, reducing = _with_reductions_apart(task, shape)
    return _spread(storing, shared), reducing


def _spread(task: ir.LoopTask, shared: dict[ir.For, dict[ir.Local, str]]) -> ir.LoopTask:
    end = 1 + max(map(task.body.index, shared))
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
