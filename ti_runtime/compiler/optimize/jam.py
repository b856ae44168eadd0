"""Interleaves several iterations of a parallel loop, so that one thread has all their loads in flight at once.

Sound because those iterations may run in any order, and each keeps the order of its own statements.
"""

from collections.abc import Sequence
from itertools import groupby

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter


def element_key(statement: ir.Statement) -> object:
    """Equal for neighbouring statements that do one thing to the components of one element."""
    if isinstance(statement, ir.Load | ir.Store | ir.Atomic):
        return type(statement), statement.place.storage, statement.place.indices
    return statement


def _interleave(block: ir.Block, copies: Sequence[Rewriter]) -> ir.Block:
    out: list[ir.Statement] = []
    for _, group in groupby(block, element_key):
        run = tuple(group)
        match run:
            case (ir.For(axis, body, step, hint),) if walk.is_uniform(axis.begin, axis.end):
                out.append(ir.For(axis, _interleave(body, copies), step, hint, line=run[0].line))
            case _:
                for copy in copies:
                    out += copy.block(run)
    return tuple(out)


def jam(body: ir.Block, iterations: Sequence[dict[ir.Value, ir.Value]]) -> ir.Block:
    """`body` once for each mapping of the loop's indices."""
    return _interleave(body, [Rewriter(indices) for indices in iterations])
