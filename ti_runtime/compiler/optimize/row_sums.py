"""Gathers what a loop sends to one place, by atomics, in a variable, and sends it once.

Sound if the place does not depend on the turn, the atomics' results are unused, they all use one operation, and nothing
else in the loop may touch that place. Float sums change by rounding, so those need `fast_math`. Where the iterations of
a whole row aim at one place, the row first becomes such a loop; running iterations in order is always sound.
"""

import math
from dataclasses import replace

from ti_runtime.base.dtypes import u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.optimize.reductions import fixed_targets
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.ops import identity
from ti_runtime.ir.rewrite import with_blocks

_FEWEST_ROWS, _SHORTEST_ROW = 256, 64


def _groups(loop: ir.For, fast_math: bool) -> list[list[ir.Atomic]]:
    inner = {v for s in walk.statements((loop,)) for v in (*walk.results(s), *walk.inner_variables(s))}
    groups = fixed_targets(loop.body, lambda *values: inner.isdisjoint(walk.postorder(values)))
    return [
        group for group in groups if group[0].value.dtype.size >= 4 and (fast_math or not group[0].value.dtype.is_float)
    ]


def _redirect(block: ir.Block, variables: dict[ir.Statement, ir.Place]) -> ir.Block:
    builder = Builder()
    for statement in block:
        if isinstance(statement, ir.Atomic) and statement in variables:
            builder.update(statement.op, variables[statement], statement.value)
        else:
            builder.emit(with_blocks(statement, [_redirect(inner, variables) for inner in walk.blocks(statement)]))
    return builder.finish()


def _gather(builder: Builder, loop: ir.For, fast_math: bool) -> None:
    groups, variables = _groups(loop, fast_math), dict[ir.Statement, ir.Place]()
    neutrals = [ir.const(identity(group[0].op, group[0].value.dtype), group[0].value.dtype) for group in groups]
    for group, neutral in zip(groups, neutrals, strict=True):
        variables.update(dict.fromkeys(group, ir.Place(builder.local(neutral.dtype))))
        builder.store(variables[group[0]], neutral)
    builder.emit(replace(loop, body=_redirect(loop.body, variables)))
    for (first, *_), neutral in zip(groups, neutrals, strict=True):
        total = builder.load(variables[first])
        with builder.when(total.apply("ne", neutral, u1)):  # if no turn reached the atomics, the place need not exist
            builder.emit(replace(first, value=total))


def _with_rows_inside(task: ir.LoopTask, fast_math: bool) -> ir.LoopTask:
    shape = walk.extents(task.axes) or ()
    if len(shape) < 2 or math.prod(shape[:-1]) < _FEWEST_ROWS or shape[-1] < _SHORTEST_ROW or not fast_math:
        return task
    row = ir.For(task.axes[-1], task.body)
    groups = _groups(row, fast_math)
    atomics = [s for s in walk.statements(task.body) if isinstance(s, ir.Atomic)]
    by_row = any(not walk.is_uniform(*group[0].place.indices) for group in groups)
    return replace(task, axes=task.axes[:-1], body=(row,)) if by_row and sum(map(len, groups)) == len(atomics) else task


def gather_row_sums(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    task, builder = _with_rows_inside(task, options.fast_math), Builder()
    for statement in task.body:
        if isinstance(statement, ir.For):
            _gather(builder, statement, options.fast_math)
        else:
            builder.emit(statement)
    return replace(task, body=builder.finish())
