"""Makes plain updates of atomics that cannot be contended.

Sound where one thread runs (serial code), and where each iteration owns the elements that it writes: see
`access.is_owned`. Another iteration that read such an element, or reached it through an argument that overlaps, would
race with an atomic too. So a sweep over the red squares of a chessboard may read the black ones.
"""

from collections.abc import Callable
from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder, combined
from ti_runtime.ir.rewrite import CodeTask, with_blocks
from ti_runtime.ir.walk import blocks


def demote(block: ir.Block, chosen: Callable[[ir.Storage], bool] = lambda _: True) -> ir.Block:
    """Demotes, unchecked, the atomics on the chosen buffers and variables. Members share the buffers for messages."""
    builder = Builder()
    for statement in block:
        match statement:
            case ir.Atomic(result, op, place, value) if chosen(place.storage) and place.storage not in (
                ir.LOG,
                ir.FAULT,
            ):
                before = result or ir.var(value.dtype)
                builder.emit(ir.Load(before, place, line=statement.line))
                builder.emit(ir.Store(place, combined(op, before, value), line=statement.line))
            case _:
                builder.emit(with_blocks(statement, [demote(inner, chosen) for inner in blocks(statement)]))
    return builder.finish()


def demote_atomics(task: CodeTask, options: Options) -> CodeTask:
    if isinstance(task, ir.SerialTask):
        return replace(task, body=demote(task.body))
    owned: set[ir.Storage] = set()
    for found in access.accesses(task.body).values():
        updated = {each.buffer for each in found if isinstance(each.statement, ir.Atomic)}
        if updated and access.is_owned(([each for each in found if each.buffer in updated and each.writes], task.axes)):
            owned |= updated
    body = demote(task.body, owned.__contains__)
    return replace(task, body=body, epilogue=demote(task.epilogue))
