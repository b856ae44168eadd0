"""The IR above tasks: which kernels run, on what, and how often."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ti_runtime.ir import nodes as ir


@dataclass(frozen=True, eq=False)
class Precompiled:
    """A kernel that has no IR. Its `abi.Build` is right for any shapes and any overlap of its arguments."""

    name: str
    params: tuple[ir.Param, ...]
    build: Any
    roots: tuple[Any, ...]  # the `runtime.view.View` of each field that it uses
    meaning: str  # stands for its IR in fingerprints, as `ir.meaning` reads it
    refusal: str = ""  # why it cannot run in this program, if it cannot


@dataclass(frozen=True, eq=False)
class Use:
    """One kernel applied to parameters of the schedule."""

    kernel: ir.Kernel | Precompiled
    args: tuple[ir.Param, ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    """Runs `body` `count` times (a constant or an argument), and only while the first number of `flag` is not zero."""

    body: tuple[Node, ...]
    count: ir.Value
    flag: ir.Buffer | None = None
    share: int = 0  # these two are those of `abi.Loop`
    leftover: bool = False


Node = Use | Repeat | ir.Task  # linking replaces each use of a kernel that has IR by its tasks


@dataclass(frozen=True, eq=False)
class Schedule:
    params: tuple[ir.Param, ...]
    nodes: tuple[Node, ...]
    notes: tuple[str, ...] = ()  # what passes tell the user of their choices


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
