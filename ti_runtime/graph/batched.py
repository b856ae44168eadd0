"""A compiled graph that runs for all the members of an ensemble at once."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.graph.compiled import CompiledGraph
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.members import MemberBinding, Members, plan_for_members
from ti_runtime.runtime.view import View


class BatchedGraph:
    """`args` are the originals of the members' arrays, and the numbers that they have unless they are given others."""

    def __init__(self, graph: CompiledGraph, args: Mapping[str, Any]) -> None:
        self._graph = graph
        with graph._program.lock:
            self._launcher, self._values = graph._checked(args)
            self.plan = plan_for_members(self._launcher, self._values)
        self.views = [each for each in self._values if isinstance(each, View)]
        self.names = graph.args.keys()

    def bind(self, members: Members) -> None:
        """After each `begin` of theirs."""
        self._binding = MemberBinding(self._launcher, self.plan, self._values, members)

    def give(self, name: str, choices: Sequence[Any], chosen: HostArray) -> None:
        """Member k gets the number, vector or matrix `choices[chosen[k]]`. Each is checked as in an ordinary run."""
        graph = self._graph
        flattened = [graph._checks.flatten_one(name, choice) for choice in choices]
        for param, numbers in zip(graph._lowering.params[name], zip(*flattened, strict=True), strict=True):
            assert isinstance(param, ir.Value)
            position = graph._lowering.schedule.params.index(param)
            self._binding.give(position, np.array(numbers, param.dtype.numpy)[chosen])

    def run(self) -> None:
        self._binding.run()

    def capped_loops(self) -> Counter[str]:
        """Summed over the members."""
        with self._graph._program.lock:
            return self._launcher.capped_loops([self.plan])


def members_of(graphs: Sequence[BatchedGraph], views: Iterable[View]) -> Members:
    """With copies of all that the graphs use, and of these arrays."""
    used = (view for graph in graphs for view in graph.views)
    return Members(graphs[0].plan.program, dict.fromkeys([*views, *used]), [graph.plan for graph in graphs])
