"""Looks for chains in a schedule, and offers each to a machine: a whole repeat first, and else runs of its tasks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ti_runtime.compiler.tiling.chain import Chain, Chains, Link
from ti_runtime.compiler.tiling.flatten import NotTileable
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import Node, Repeat, Schedule

Tiler = Callable[[Chain, ir.Value | None], tuple[Node, ...]]
"""Gives the nodes that take so many turns of the chain, or one if it is not repeated. It may raise `NotTileable`."""

_LONGEST_RUN = 16  # tasks
_MOST_TRIES = 64  # in one schedule, for each costs compile time


class _Search:
    def __init__(self, tile: Tiler, fewest_points: int, leaves: Callable[[Repeat], bool]) -> None:
        self._tile, self._fewest_points, self._leaves, self._chains = tile, fewest_points, leaves, Chains()
        self._repeats: dict[Repeat, tuple[Node, ...]] = {}
        self._runs: dict[tuple[Link, ...], tuple[Node, ...] | None] = {}
        self.notes: dict[str, None] = {}

    def _is_large(self, node: Node) -> bool:
        shape = (walk.extents(node.axes) or ()) if isinstance(node, ir.LoopTask) else ()
        return len(shape) > 1 and math.prod(shape) >= self._fewest_points

    def sequence(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        out: list[Node] = []
        start = 0
        while start < len(nodes):
            if isinstance(node := nodes[start], Repeat):
                length, made = 1, (node,) if self._leaves(node) else self._repeat(node)
            else:
                length, made = self._longest_run(nodes[start : start + _LONGEST_RUN])
            out += made
            start += length
        return tuple(out)

    def _repeat(self, node: Repeat) -> tuple[Node, ...]:
        if node not in self._repeats:
            tasks, tiled = [each for each in node.body if isinstance(each, Link)], None
            if len(tasks) == len(node.body) and not (node.flag or node.divisor) and any(map(self._is_large, tasks)):
                try:
                    tiled = self._tile(self._chains.of(tasks), node.count)
                except NotTileable as error:
                    self.notes[f"The repeat of {walk.title(tasks[0])} takes one turn at a time: {error}."] = None
            self._repeats[node] = tiled or (replace(node, body=self.sequence(node.body)),)
        return self._repeats[node]

    def _longest_run(self, nodes: Sequence[Node]) -> tuple[int, tuple[Node, ...]]:
        run: list[Link] = []
        for node in nodes if self._is_large(nodes[0]) and sum(map(self._is_large, nodes)) > 1 else ():
            if not isinstance(node, Link) or not self._is_readable(node):
                break
            run.append(node)
        while sum(map(self._is_large, run)) > 1:
            if tuple(run) not in self._runs and len(self._runs) < _MOST_TRIES:
                self._runs[tuple(run)] = self._once(run)
            if tiled := self._runs.get(tuple(run)):
                return len(run), tiled
            run.pop()
        return 1, (nodes[0],)

    def _is_readable(self, task: Link) -> bool:
        try:
            return bool(self._chains.pieces(task))
        except NotTileable:
            return False

    def _once(self, run: Sequence[Link]) -> tuple[Node, ...] | None:
        try:
            return self._tile(self._chains.of(run), None)
        except NotTileable:
            return None


def with_chains_tiled(
    schedule: Schedule, tile: Tiler, fewest_points: int, leaves: Callable[[Repeat], bool] = lambda repeat: False
) -> Schedule:
    """It looks at loops of `fewest_points` or more, and not into repeats that the machine `leaves` to another pass."""
    search = _Search(tile, fewest_points, leaves)
    nodes = search.sequence(schedule.nodes)
    return replace(schedule, nodes=nodes, notes=(*schedule.notes, *search.notes))
