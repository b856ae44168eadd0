"""The IR above tasks: which kernels run, on what, and how often.

A schedule is the one form of a program, and holds nothing but IR. Arrays and numbers are its parameters, fields are
slots, and compiled code is an `External`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk


@dataclass(frozen=True, eq=False)
class External:
    """A kernel that has no IR. Its code, which is right for any shapes and overlaps, is looked up when it is linked.

    It may read all of its `params` and `fields`.
    """

    name: str
    params: tuple[ir.Param, ...]
    fields: tuple[ir.FieldSlot, ...]
    written: frozenset[ir.Param | ir.FieldSlot]  # those that it may write
    draws: bool  # random numbers
    is_handwritten: bool  # else it was loaded from a module
    meaning: str  # stands for its IR in fingerprints, as `ir.meaning` reads it
    refusal: str = ""  # why it cannot run in this program, if it cannot


@dataclass(frozen=True, eq=False)
class Use:
    """One kernel applied to parameters of the schedule."""

    kernel: ir.Kernel | External
    args: tuple[ir.Param, ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    """Runs `body` `count` times (a constant or an argument), and only while the first number of `flag` is not zero."""

    body: tuple[Node, ...]
    count: ir.Value
    flag: ir.Buffer | None = None
    is_long: bool = False  # it is expected to take many turns, and nobody asks how often it ends at its count
    divisor: int = 0  # these three are those of `abi.Loop`
    is_remainder: bool = False
    is_guarded: bool = False


Node = Use | Repeat | ir.Task  # linking replaces each use of a kernel that has IR by its tasks


@dataclass(frozen=True, eq=False)
class Schedule:
    params: tuple[ir.Param, ...]
    nodes: tuple[Node, ...]
    notes: tuple[str, ...] = ()  # what passes tell the user of their choices

    @staticmethod
    def of_call(kernel: ir.Kernel | External) -> Schedule:
        return Schedule(kernel.params, (Use(kernel, kernel.params),))


def fields_of(kernel: ir.Kernel | External) -> list[ir.FieldSlot]:
    """Those that its code uses, in order."""
    if isinstance(kernel, External):
        return list(kernel.fields)
    return list(dict.fromkeys(b.owner for b in walk.buffers(kernel.body) if isinstance(b.owner, ir.FieldSlot)))


def written_by(kernel: ir.Kernel | External) -> frozenset[ir.Param | ir.FieldSlot]:
    """The parameters and the fields that it may write."""
    if isinstance(kernel, External):
        return kernel.written
    stored = [each for each in walk.written(kernel.body) if isinstance(each, ir.Buffer)]
    slots = [buffer.owner for buffer in stored if isinstance(buffer.owner, ir.FieldSlot)]
    return frozenset([*slots, *(buffer for buffer in stored if buffer in kernel.params)])


def distinct(nodes: Sequence[Node], seen: set[Node] | None = None) -> Iterator[Node]:
    """Each node at any depth, once."""
    seen = set() if seen is None else seen
    for node in nodes:
        if node not in seen:
            seen.add(node)
            yield node
            if isinstance(node, Repeat):
                yield from distinct(node.body, seen)


def with_tasks_replaced(schedule: Schedule, kind: Any, change: Callable[[Any], Node | tuple[Node, ...]]) -> Schedule:
    """With what `change` makes of each task of this kind. A node that stands in several places is changed once."""
    done: dict[Node, tuple[Node, ...]] = {}

    def sequence(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        for node in nodes:
            if node in done:
                continue
            if isinstance(node, Repeat):
                done[node] = (replace(node, body=sequence(node.body)),)
            else:
                made = change(node) if isinstance(node, kind) else node
                done[node] = made if isinstance(made, tuple) else (made,)
        return tuple(piece for node in nodes for piece in done[node])

    return replace(schedule, nodes=sequence(schedule.nodes))


def with_repeats_replaced(schedule: Schedule, change: Callable[[Repeat], tuple[Node, ...] | None]) -> Schedule:
    """With what `change` makes of each repeat. Where it gives None, it is offered those within."""
    done: dict[Node, tuple[Node, ...]] = {}

    def sequence(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        for node in nodes:
            if isinstance(node, Repeat) and node not in done:
                done[node] = change(node) or (replace(node, body=sequence(node.body)),)
        return tuple(piece for node in nodes for piece in done.get(node, (node,)))

    return replace(schedule, nodes=sequence(schedule.nodes))


def times(body: tuple[Node, ...], count: int) -> tuple[Node, ...]:
    return (Repeat(body, ir.const(count)),) if count > 1 else body * count
