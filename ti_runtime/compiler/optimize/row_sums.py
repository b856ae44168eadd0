"""Gathers what a loop sends to one place, by atomics, in a variable, and sends it once.

Sound if the place does not depend on the turn, the atomics' results are unused, they all use one operation, and nothing
else in the loop may touch that place. Float sums change by rounding, so those need `fast_math`.

`gather_inner_sums` does that for the serial loops of a body. `gather_row_sums` first makes such a loop of a whole row
of iterations that aim at one place; running iterations in order is always sound. That pays only for some shapes, and
may depend on them, as it replaces contended atomics.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from ti_runtime.base.dtypes import u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.optimize.reductions import extract_reductions, fixed_targets, neutral
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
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
    neutrals = [neutral(group[0].op, group[0].value.dtype) for group in groups]
    for group, start in zip(groups, neutrals, strict=True):
        variables.update(dict.fromkeys(group, ir.Place(builder.local(start.dtype))))
        builder.store(variables[group[0]], start)
    builder.emit(replace(loop, body=_redirect(loop.body, variables)))
    for (first, *_), start in zip(groups, neutrals, strict=True):
        total = builder.load(variables[first])
        with builder.when(total.apply("ne", start, u1)):  # if no turn reached the atomics, the place need not exist
            builder.emit(replace(first, value=total))


def _gathered(block: ir.Block, fast_math: bool) -> ir.Block:
    builder = Builder()
    for statement in block:
        if isinstance(statement, ir.For):
            _gather(builder, statement, fast_math)
        else:
            builder.emit(statement)
    return builder.finish()


def gather_inner_sums(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    return replace(task, body=_gathered(task.body, options.fast_math))


def _sums_rows(task: ir.LoopTask, fast_math: bool) -> bool:
    atomics = [s for s in walk.statements(task.body) if isinstance(s, ir.Atomic)]
    if len(task.axes) < 2 or not atomics or not fast_math:
        return False
    groups = _groups(ir.For(task.axes[-1], task.body), fast_math)
    by_row = any(not walk.is_uniform(*group[0].place.indices) for group in groups)
    return by_row and sum(map(len, groups)) == len(atomics)


def reductions_unless_by_row(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    """The reductions of a loop that sums rows wait until its rows have been moved inside, or have not."""
    return task if _sums_rows(task, options.fast_math) else extract_reductions(task, options)


def gather_row_sums(task: ir.LoopTask, options: Options, split: Callable[[ir.For], ir.Block]) -> ir.LoopTask:
    """`split` is the machine's way to sum a long serial loop quickly."""
    shape = walk.extents(task.axes) or (0,)
    if math.prod(shape[:-1]) < _FEWEST_ROWS or shape[-1] < _SHORTEST_ROW or not _sums_rows(task, options.fast_math):
        return task
    gathered = _gathered((ir.For(task.axes[-1], task.body),), options.fast_math)
    body = tuple(piece for s in gathered for piece in (split(s) if isinstance(s, ir.For) else (s,)))
    return replace(task, axes=task.axes[:-1], body=body, weight=ir.Weight.HEAVY)
