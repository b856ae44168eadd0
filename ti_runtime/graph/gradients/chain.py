"""A run of a graph as one chain of steps, each of which is a stretch of kernels."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ti_runtime.graph.gradients.stretches import Stretch
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Repeat, Use
from ti_runtime.runtime.accessors import accessors_of


@dataclass(frozen=True)
class Turns:
    parts: tuple["Stretch | Turns", ...]
    repeat: Repeat


Parts = tuple[Stretch | Turns, ...]


def parts_of(nodes: Sequence[Node], stretch: Callable[[tuple[Use, ...]], Stretch]) -> Parts:
    parts: list[Stretch | Turns] = []
    for is_loop, run in groupby(nodes, lambda node: isinstance(node, Repeat)):
        group: Any = tuple(run)
        parts += [Turns(parts_of(each.body, stretch), each) for each in group] if is_loop else [stretch(group)]
    return tuple(parts)


def has_flags(parts: Parts) -> bool:
    return any(isinstance(each, Turns) and (each.repeat.flag or has_flags(each.parts)) for each in parts)


def runs_of(parts: Parts, given: Mapping[Any, Any]) -> Iterator[tuple[Stretch, int]]:
    """Each stretch with its count. Flags are read as they come, so whoever has any must run each as it is given."""
    for part in parts:
        if isinstance(part, Stretch):
            yield part, 1
            continue
        count, flag = part.repeat.count, part.repeat.flag and given[part.repeat.flag]
        turns = count.attr if count.op == "const" else given[count]
        if not flag and len(part.parts) == 1 and isinstance(part.parts[0], Stretch):
            yield from [(part.parts[0], turns)] * (turns > 0)
            continue
        for _ in range(turns):
            if flag and not accessors_of(flag).read(flag.pointer):
                break
            yield from runs_of(part.parts, given)


class Chain:
    def __init__(self) -> None:
        self.stretches: list[Stretch] = []
        self._starts, self._draws = [0], [0]  # the steps and the kernels that draw before each run

    def append(self, stretch: Stretch, count: int) -> None:
        if self.stretches[-1:] != [stretch]:
            self.stretches.append(stretch)
            self._starts.append(self._starts[-1])
            self._draws.append(self._draws[-1])
        self._starts[-1] += count
        self._draws[-1] += count * len(stretch.launch_numbers)

    @property
    def length(self) -> int:
        return self._starts[-1]

    def between(self, begin: int, end: int) -> Iterator[tuple[Stretch, int]]:
        run = bisect_right(self._starts, begin) - 1
        while begin < end:
            stop = min(end, self._starts[run + 1])
            yield self.stretches[run], stop - begin
            begin, run = stop, run + 1

    def draws_before(self, position: int) -> int:
        run = bisect_right(self._starts, position) - 1
        within = position - self._starts[run]
        return self._draws[run] + (within and within * len(self.stretches[run].launch_numbers))

    @property
    def first_varying(self) -> int:
        """The steps before it need not be undone."""
        return next((self._starts[k] for k, stretch in enumerate(self.stretches) if stretch.undo), self.length)

    def written_from(self, position: int) -> frozenset[ir.Buffer]:
        return frozenset(array for each in {s for s, _ in self.between(position, self.length)} for array in each.writes)
