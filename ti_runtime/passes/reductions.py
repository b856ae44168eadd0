"""Turns atomics that all iterations aim at one place into a private accumulator, and one update in the epilogue.

Sound if the place does not depend on the iteration, the atomics' results are unused, they all use one operation, and
nothing else in the loop may touch that place. Float sums change by rounding, and become reproducible.
"""

from collections import defaultdict
from dataclasses import replace

from ti_runtime.dtypes import f16, f32, u1
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.ops import identity
from ti_runtime.ir.rewrite import with_blocks
from ti_runtime.passes import access

MOST_REDUCTIONS = 32  # for one task: each takes a register in every thread


def _candidates(task: ir.Task) -> list[list[ir.Atomic]]:
    """The atomics of each reduction. The task is simplified, so equal indices are the same value."""
    chosen = []
    for found in access.accesses(task.body).values():
        groups: defaultdict[object, list[access.Access]] = defaultdict(list)
        for each in found:
            match each.statement:
                case ir.Atomic(None, op, place) if walk.is_uniform(*place.indices, place.component):
                    groups[each.buffer, op, place.indices, place.component].append(each)
        for group in list(groups.values())[:MOST_REDUCTIONS]:
            if not access.interfere(group, set(found) - set(group)):
                chosen.append([each.statement for each in group if isinstance(each.statement, ir.Atomic)])
    return chosen[:MOST_REDUCTIONS]


def _redirect(block: ir.Block, accumulators: dict[ir.Statement, ir.Local]) -> ir.Block:
    out: list[ir.Statement] = []
    for statement in block:
        if isinstance(statement, ir.Atomic) and (local := accumulators.get(statement)):
            out.append(ir.Atomic(None, statement.op, ir.Place(local), statement.value.cast(local.dtype)))
        else:
            out.append(with_blocks(statement, [_redirect(inner, accumulators) for inner in walk.blocks(statement)]))
    return tuple(out)


def extract_reductions(task: ir.Task) -> ir.Task:
    epilogue = Builder()
    reductions = []
    accumulators: dict[ir.Statement, ir.Local] = {}
    for atomics in _candidates(task):
        op, place = atomics[0].op, atomics[0].place
        dtype = f32 if place.storage.dtype is f16 else place.storage.dtype
        reduction = ir.Reduction(op, ir.Local(dtype), ir.var(dtype))
        reductions.append(reduction)
        accumulators.update(dict.fromkeys(atomics, reduction.accumulator))
        # If no iteration reached the atomics, a place chosen by an argument need not exist.
        certain = all(value.op == "const" for value in (*place.indices, place.component)) and _exists(place)
        reached = reduction.total.apply("ne", ir.const(identity(op, dtype), dtype), u1)
        with epilogue.when(ir.const(1, u1) if certain else reached):
            epilogue.update(op, place, reduction.total)
    body = _redirect(task.body, accumulators)
    return replace(task, body=body, reductions=tuple(reductions), epilogue=epilogue.finish() + task.epilogue)


def _exists(place: ir.Place) -> bool:
    layout = getattr(place.storage, "layout", None)
    return layout is not None and all(0 <= i.attr < n for i, n in zip(place.indices, layout.shape, strict=True))


def start_accumulators(builder: Builder, task: ir.Task) -> None:
    for reduction in task.reductions:
        builder.emit(ir.Declare(reduction.accumulator))
        dtype = reduction.accumulator.dtype
        builder.store(ir.Place(reduction.accumulator), ir.const(identity(reduction.op, dtype), dtype))


def partial_results(task: ir.Task, count: int) -> list[ir.Buffer]:
    """For each reduction, a buffer for what each of `count` blocks or parts gathered."""
    return [ir.flat_buffer("partial", ir.Kind.TMP, reduction.total.dtype, count) for reduction in task.reductions]
