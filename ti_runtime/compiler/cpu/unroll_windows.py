"""Writes out short loops over a window of neighbours, so that `peel` sees how far each index reaches."""

from dataclasses import replace

from ti_runtime.compiler.analysis.cost import size
from ti_runtime.compiler.cpu.peel import interior
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter, with_blocks

_MOST_TURNS, _LARGEST = 27, 800  # of one loop, and the statements and values of what it becomes


def _unrolled(block: ir.Block) -> ir.Block:
    out: list[ir.Statement] = []
    for statement in block:
        statement = with_blocks(statement, [_unrolled(inner) for inner in walk.blocks(statement)])
        match statement:
            case ir.For(axis, body, 1, None) if 0 < (turns := walk.known_turns(axis)) <= _MOST_TURNS:
                if turns * size(body) <= _LARGEST:
                    for turn in range(axis.begin.attr, axis.end.attr):
                        out += Rewriter({axis.index: ir.const(turn, axis.index.dtype)}).block(body)
                    continue
        out.append(statement)
    return tuple(out)


def with_windows_unrolled(task: ir.LoopTask) -> ir.LoopTask:
    """Only if no loop is left, and the rows then have edges to cut off."""
    if not walk.has_loops(task.body) or walk.has_loops(body := _unrolled(task.body)):
        return task
    unrolled = Simplifier().task(replace(task, body=body))
    return unrolled if interior(unrolled.axes[-1], unrolled.body) else task
