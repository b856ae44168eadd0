"""Makes plain updates of atomics that cannot be contended.

Sound where one thread runs (serial code), and where each iteration owns the elements that it updates: see
`access.is_owned`.
"""

from collections.abc import Callable
from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import CodeTask, with_blocks
from ti_runtime.ir.walk import blocks


def demote(block: ir.Block, chosen: Callable[[ir.Buffer], bool] = lambda _: True) -> ir.Block:
    """Demotes, unchecked, the atomics on the chosen buffers."""
    builder = Builder()
    for statement in block:
        match statement:
            case ir.Atomic(result, op, ir.Place(ir.Buffer() as buffer) as place, value) if chosen(buffer):
                before = result or ir.var(value.dtype)
                builder.emit(ir.Load(before, place, line=statement.line))
                builder.emit(ir.Store(place, before.apply(op, value), line=statement.line))
            case _:
                builder.emit(with_blocks(statement, [demote(inner, chosen) for inner in blocks(statement)]))
    return builder.finish()


def demote_atomics(task: CodeTask, options: Options) -> CodeTask:
    if isinstance(task, ir.SerialTask):
        return replace(task, body=demote(task.body))
    owned = {region for region, found in access.accesses(task.body).items() if access.is_owned((found, task.axes))}
    body = demote(task.body, lambda buffer: access.region(buffer) in owned)
    return replace(task, body=body, epilogue=demote(task.epilogue))
