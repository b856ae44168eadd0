"""A run of a graph as one chain of steps, each of which is a stretch of kernels."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ti_runtime.graph.gradients.reversal import Parts, Stretch
from ti_runtime.ir import nodes as ir


def runs_of(
    parts: Parts, given: Mapping[Any, Any], is_set: Callable[[ir.Buffer], object]
) -> Iterator[tuple[Stretch, int]]:
    """Each stretch with its count. A flag is asked for only once all that comes before its test has been taken."""
    for part in parts:
        if isinstance(part, Stretch):
            yield part, 1
            continue
        turns = part.count.attr if part.count.op == "const" else given[part.count]
        if not part.flag and len(part.parts) == 1 and isinstance(part.parts[0], Stretch):
            yield from [(part.parts[0], turns)] * (turns > 0)
            continue
        for _ in range(turns):
            if part.flag and not is_set(part.flag):
                break
            yield from runs_of(part.parts, given, is_set)


def most_steps(parts: Parts, given: Mapping[Any, Any]) -> Counter[Stretch]:
    """Those of each stretch, if no flag ends a loop."""
    steps = Counter[Stretch]()
    for part in parts:
        if isinstance(part, Stretch):
            steps[part] += 1
        else:
            turns = part.count.attr if part.count.op == "const" else given[part.count]
            steps.update({stretch: turns * count for stretch, count in most_steps(part.parts, given).items()})
    return steps


class Chain:
    def __init__(self) -> None:
        self._stretches: list[Stretch] = []
        self._starts, self._draws = [0], [0]  # the steps and the kernels that draw before each run

    def append(self, stretch: Stretch, count: int) -> None:
        if self._stretches[-1:] != [stretch]:
            self._stretches.append(stretch)
            self._starts.append(self._starts[-1])
            self._draws.append(self._draws[-1])
        self._starts[-1] += count
        self._draws[-1] += count * stretch.draws

    @property
    def length(self) -> int:
        return self._starts[-1]

    def between(self, begin: int, end: int) -> Iterator[tuple[Stretch, int, int]]:
        """Each run of one stretch, with its position and its count."""
        run = bisect_right(self._starts, begin) - 1
        while begin < end:
            stop = min(end, self._starts[run + 1])
            yield self._stretches[run], begin, stop - begin
            begin, run = stop, run + 1

    def steps_from(self, begin: int) -> Counter[Stretch]:
        steps = Counter[Stretch]()
        for stretch, _, count in self.between(begin, self.length):
            steps[stretch] += count
        return steps

    def draws_before(self, position: int) -> int:
        run = bisect_right(self._starts, position) - 1
        within = position - self._starts[run]
        return self._draws[run] + (within and within * self._stretches[run].draws)

    @property
    def first_varying(self) -> int:
        """The steps before it need not be undone."""
        return next((self._starts[k] for k, each in enumerate(self._stretches) if each.undo.nodes), self.length)
