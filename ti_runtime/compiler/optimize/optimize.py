"""The order of the optimising passes."""

from dataclasses import replace

from ti_runtime.compiler.optimize.demote_atomics import demote_atomics
from ti_runtime.compiler.optimize.fuse import Fuser
from ti_runtime.compiler.optimize.order_axes import order_axes
from ti_runtime.compiler.optimize.reductions import extract_reductions
from ti_runtime.compiler.optimize.row_sums import gather_row_sums
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Repeat, Schedule


def optimize(schedule: Schedule, fast_math: bool) -> tuple[Schedule, tuple[str, ...]]:
    """The optimised form of a linked schedule, and notes on what did not fuse."""
    done: dict[Node, Node] = {}

    def each(node: Node) -> Node:
        if node not in done:
            if isinstance(node, ir.Task):
                task = demote_atomics(gather_row_sums(order_axes(node), fast_math))
                done[node] = Simplifier(fast_math=fast_math).task(extract_reductions(task))
            else:
                done[node] = replace(node, body=tuple(map(each, node.body))) if isinstance(node, Repeat) else node
        return done[node]

    fuser = Fuser(fast_math)
    nodes = fuser.sequence(tuple(map(each, schedule.nodes)))
    return replace(schedule, nodes=nodes), tuple(fuser.notes)
