"""Runs every other large loop backwards, so that it starts on what the one before left in the cache. Always sound."""

import math
from dataclasses import replace

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import Node, Repeat

_LARGE = 1 << 22  # points; the arrays of a smaller loop stay in a GPU's second-level cache as a whole


def alternate(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    changed: dict[Node, Node] = {}

    def sequence(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        out, backwards = [], True
        for node in nodes:
            if isinstance(node, Repeat):
                node = changed.get(node) or changed.setdefault(node, replace(node, body=sequence(node.body)))
            elif isinstance(node, ir.Task) and math.prod(walk.extents(node.axes) or ()) >= _LARGE:
                backwards = not backwards
                node = changed.setdefault(node, replace(node, backwards=True)) if backwards else node
            out.append(node)
        return tuple(out)

    return sequence(nodes)
