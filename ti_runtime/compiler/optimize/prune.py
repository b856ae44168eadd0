"""Removes loads, locals and atomic results that cannot affect a buffer, a call or the flow of control. Always sound."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import CodeTask, with_blocks


def _live(block: ir.Block, roots: Iterable[ir.Value | ir.Local]) -> set[object]:
    pending: list[ir.Value | ir.Local] = list(roots)
    needs: defaultdict[object, list[ir.Value | ir.Local]] = defaultdict(list)
    for statement in walk.statements(block):
        storage, operands = walk.touched(statement), walk.operands(statement)
        if isinstance(statement, ir.Load):
            needs[statement.result] += (*operands, storage) if isinstance(storage, ir.Local) else operands
        elif isinstance(storage, ir.Local) and isinstance(statement, ir.Call):
            pending += (*operands, storage)
        elif isinstance(storage, ir.Local):
            needs[storage] += operands
            for result in walk.results(statement):
                needs[result].append(storage)
        else:
            pending += operands
            if isinstance(statement, ir.Recursion):
                pending += statement.outputs
    live: set[object] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
            if isinstance(item, ir.Value):
                pending += item.args
    return live


def _sweep(block: ir.Block, live: set[object]) -> ir.Block:
    out: list[ir.Statement] = []
    for statement in block:
        match statement:
            case ir.Load(result=needed) if needed not in live:
                continue
            case (
                ir.Declare(local)
                | ir.Store(ir.Place(ir.Local() as local))
                | ir.Atomic(place=ir.Place(ir.Local() as local))
            ) if local not in live:
                continue
            case ir.Atomic(result=result) if result not in live:
                statement = replace(statement, result=None)
        if inner := [_sweep(body, live) for body in walk.blocks(statement)]:
            if not any(inner) and not isinstance(statement, ir.Forever | ir.Recursion):
                continue
            statement = with_blocks(statement, inner)
        out.append(statement)
    return tuple(out)


def prune(block: ir.Block, *roots: ir.Value | ir.Local) -> ir.Block:
    return _sweep(block, _live(block, roots))


def prune_task(task: CodeTask) -> CodeTask:
    if isinstance(task, ir.SerialTask):
        return replace(task, body=prune(task.body))
    live = _live(walk.whole(task), [reduction.accumulator for reduction in task.reductions])
    prologue, body, epilogue = (_sweep(block, live) for block in (task.prologue, task.body, task.epilogue))
    return replace(task, prologue=prologue, body=body, epilogue=epilogue)
