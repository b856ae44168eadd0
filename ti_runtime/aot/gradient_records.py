"""`gradients.json`: the gradients of graphs, as `graph/gradients/reversal.py` describes them.

These records are part of the format, as `contents` explains. They have a file of their own, so that a release that
does not know them still opens the rest. Within a reversal, parameters are numbered in this order: the graph's, the
`reversal.NUMBERS`, its `fields` and its `arrays`.
"""

from __future__ import annotations

from dataclasses import dataclass

from ti_runtime.aot.contents import GraphRecord
from ti_runtime.aot.plans import Pattern
from ti_runtime.base.dtypes import DataType

FILE = "gradients.json"


@dataclass(frozen=True)
class Integer:
    """A `const` with this `number`, an `arg`, the `extent` of an array along this axis, or an operation on `args`."""

    op: str
    dtype: DataType
    args: tuple[Integer, ...]
    number: int
    param: int | None


@dataclass(frozen=True)
class OwnArray:
    """One with more axes than its `shape` has is a stack."""

    name: str
    dtype: DataType
    ndim: int
    element_shape: tuple[int, ...]
    shape: tuple[Integer, ...]


@dataclass(frozen=True)
class ScheduleRecord:
    pattern: Pattern
    params: tuple[int, ...]


@dataclass(frozen=True)
class StretchRecord:
    name: str
    advance: ScheduleRecord
    record: ScheduleRecord
    undo: ScheduleRecord
    stacks: tuple[int, ...]
    draws: int


@dataclass(frozen=True)
class TurnsRecord:
    parts: tuple[int | TurnsRecord, ...]  # a number is a position in `stretches`
    count: Integer
    flag: int | None


@dataclass(frozen=True)
class StatesRecord:
    stacks: tuple[int, ...]
    save: ScheduleRecord
    restore: ScheduleRecord


@dataclass(frozen=True)
class ReversalRecord:
    same: dict[int, int]  # each argument that is the very array of an earlier one, and that one
    fields: tuple[int, ...]  # their regions
    arrays: tuple[OwnArray, ...]
    stretches: tuple[StretchRecord, ...]
    parts: tuple[int | TurnsRecord, ...]
    written: frozenset[int]
    adjoints: dict[int, int]
    clear: ScheduleRecord
    ends: StatesRecord
    checkpoints: StatesRecord
    optimised: tuple[dict[int, tuple[int, ...]], ...]


@dataclass(frozen=True)
class Subject:
    """An argument of the graph, or a field of the module."""

    name: str
    is_field: bool


@dataclass(frozen=True)
class GradientRecord:
    graph: GraphRecord
    of: Subject
    wrt: tuple[Subject, ...]
    memory: int | None
    reversals: tuple[ReversalRecord, ...]


@dataclass(frozen=True)
class Gradients:
    gradients: dict[str, GradientRecord]
