"""Runs every other large loop backwards, so that it starts on what the one before left in the cache.

Always sound. Only the order of the blocks changes, and each leaves its part of a sum in a place of its own.
"""

import math
from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import cost
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import Node, Repeat, Schedule, times, with_repeats_replaced

_LARGE = 1 << 22  # points; the arrays of a smaller loop stay in a GPU's second-level cache as a whole
_FEWEST_TURNS, _MOST_DOUBLED = 8, 400  # for a second copy of so many statements and values to be worth compiling


def _is_large(node: Node) -> bool:
    loop = node.first if isinstance(node, ir.TiledTask) else node
    return isinstance(loop, ir.LoopTask) and math.prod(walk.extents(loop.axes) or ()) >= _LARGE


def _in_pairs(repeat: Repeat) -> tuple[Node, ...] | None:
    """With an odd number of large loops, each turn would start at the wrong end. So two turns are taken as one."""
    tasks = [node for node in repeat.body if isinstance(node, ir.SerialTask | ir.LoopTask)]
    is_plain = len(tasks) == len(repeat.body) and repeat.count.op == "const" and not (repeat.flag or repeat.divisor)
    if not (is_plain and repeat.count.attr >= _FEWEST_TURNS and sum(map(_is_large, tasks)) % 2):
        return None
    if sum(cost.size(walk.whole(task)) for task in tasks) > _MOST_DOUBLED:
        return None
    again = (Rewriter().task(task) for task in tasks)
    return *times((*tasks, *again), repeat.count.attr // 2), *times(repeat.body, repeat.count.attr % 2)


def alternate(schedule: Schedule, options: Options) -> Schedule:
    schedule = with_repeats_replaced(schedule, _in_pairs)
    changed: dict[Node, Node] = {}

    def sequence(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        out, backwards = [], True
        for node in nodes:
            if isinstance(node, Repeat):
                node = changed.get(node) or changed.setdefault(node, replace(node, body=sequence(node.body)))
            elif _is_large(node):
                backwards = not backwards
                if backwards and isinstance(node, ir.LoopTask):
                    node = changed.setdefault(node, replace(node, backwards=True))
            out.append(node)
        return tuple(out)

    return replace(schedule, nodes=sequence(schedule.nodes))
