"""All that the runs of one gradient need: its schedules, and the arrays of its own that they work in.

It holds no more than a module can store, so a gradient that was loaded runs as one from source does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ti_runtime.base.dtypes import i32, u64
from ti_runtime.compiler.transform.regions import evaluate
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Repeat, Schedule, Use, distinct
from ti_runtime.runtime.environment import Environment

NUMBERS = TURNS, SLOT, SEED, LAUNCH = tuple(
    ir.Value("arg", dtype, (), name) for name, dtype in {"turns": i32, "slot": i32, "seed": u64, "launch": u64}.items()
)
"""What the host tells the schedules, besides the graph's own arguments. `LAUNCH` is that of a step in slot 0."""

Shape = tuple[ir.Value, ...]
"""In terms of the graph's parameters. A stack has a first axis of slots as well, whose length each run chooses."""


def schedule_of(nodes: Sequence[Node]) -> Schedule:
    params: list[ir.Param] = []
    for node in distinct(nodes):
        params += node.args if isinstance(node, Use) else [node.count] if isinstance(node, Repeat) else []
    return Schedule(tuple(dict.fromkeys(params)), tuple(nodes))


def size_of(array: ir.Buffer, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * array.components * array.dtype.size


@dataclass(frozen=True, eq=False)
class Stretch:
    """Some kernels with no loop among them, which make one step. Each schedule takes `TURNS` steps."""

    name: str
    advance: Schedule
    record: Schedule  # advances too, and puts what `undo` needs of each step on the stacks, from `SLOT` upwards
    undo: Schedule  # from `SLOT` downwards. It is empty if nothing that the stretch writes has an adjoint
    stacks: tuple[ir.Buffer, ...]
    draws: int  # how many of its kernels draw random numbers


@dataclass(frozen=True)
class Turns:
    parts: Parts
    count: ir.Value
    flag: ir.Buffer | None


Parts = tuple[Stretch | Turns, ...]


def everything_in(parts: Parts) -> Iterator[Stretch | Turns]:
    for part in parts:
        yield part
        if isinstance(part, Turns):
            yield from everything_in(part.parts)


@dataclass(frozen=True)
class States:
    """Copies of some of the graph's arrays. Both schedules take a `SLOT`."""

    stacks: tuple[ir.Buffer, ...]
    save: Schedule
    restore: Schedule


@dataclass(frozen=True, eq=False)
class Reversal:
    """For one pattern of arguments that are the same array, and any shapes."""

    parts: Parts
    environment: Environment
    fields: Mapping[ir.FieldSlot, ir.Buffer]
    written: frozenset[ir.Buffer]
    adjoints: Mapping[ir.Param, ir.Buffer]
    shapes: Mapping[ir.Buffer, Shape]  # of all its own arrays
    clear: Schedule  # the adjoints
    ends: States  # all that the graph writes, before the first step to undo and after the last
    checkpoints: States  # what the steps between those depend on
    optimised: Sequence[Mapping[ir.Buffer, tuple[int, ...]]] = ()  # the stacks' shapes that a module has code for

    @property
    def stretches(self) -> list[Stretch]:
        return list(dict.fromkeys(each for each in everything_in(self.parts) if isinstance(each, Stretch)))

    @property
    def loops(self) -> list[Turns]:
        return [each for each in everything_in(self.parts) if isinstance(each, Turns)]

    def shapes_for(self, given: Mapping[Any, Any]) -> dict[ir.Buffer, tuple[int, ...]]:
        """`given` has the value of each of the graph's parameters."""
        return {array: tuple(max(0, evaluate(n, given)) for n in shape) for array, shape in self.shapes.items()}
