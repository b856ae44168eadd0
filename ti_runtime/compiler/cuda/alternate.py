"""Runs every other large loop backwards, so that it starts on what the one before left in the cache.

Always sound. Only the order of the blocks changes, and each leaves its part of a sum in a place of its own.
"""

import math
from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import Node, Repeat, Schedule

_LARGE = 1 << 22  # points; the arrays of a smaller loop stay in a GPU's second-level cache as a whole


def _is_large(node: Node) -> bool:
    loop = node.first if isinstance(node, ir.TiledTask) else node
    return isinstance(loop, ir.LoopTask) and math.prod(walk.extents(loop.axes) or ()) >= _LARGE


def alternate(schedule: Schedule, options: Options) -> Schedule:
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
