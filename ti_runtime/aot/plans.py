"""`plans.json`: code that is optimised for some arrays, which a module has beside the general code of `contents`.

These records are part of the format, as `contents` explains. They have a file of their own, so that a release that
does not know them still runs the general code.
"""

from __future__ import annotations

from dataclasses import dataclass

from ti_runtime.aot.build_records import BuildRecord
from ti_runtime.aot.contents import LayoutRecord
from ti_runtime.compiler.lower.link import Facts

FILE = "plans.json"


@dataclass(frozen=True)
class UseRecord:
    code: int  # in `Contents.code`
    args: tuple[int, ...]


@dataclass(frozen=True)
class RepeatRecord:
    body: Pattern
    count: int
    count_arg: int | None  # which takes the place of `count`
    flag: int | None
    flag_size: int  # in bytes. No kernel need take the flag, so nothing else fixes its type


Pattern = tuple[UseRecord | RepeatRecord, ...]
"""A stretch of a schedule. Its arguments are numbered in order of first use."""


@dataclass(frozen=True)
class ArrayRecord:
    """What a plan assumes of one array. Without a layout, it assumes only that one with no `overlap` is apart."""

    layout: LayoutRecord | None
    overlap: int | None  # the first of the arguments that share its memory
    same_as: int | None

    @staticmethod
    def of(facts: Facts) -> ArrayRecord:
        return ArrayRecord(LayoutRecord.of(facts.layout) if facts.layout else None, facts.overlap, facts.same_as)


@dataclass(frozen=True)
class MachineCode:
    """A plan's code for one kind of machine."""

    caps: dict[str, int]
    most_threads: int
    build: BuildRecord
    roots: tuple[int, ...]  # the regions that it uses


@dataclass(frozen=True)
class PlanRecord:
    pattern: Pattern
    arrays: tuple[ArrayRecord | None, ...]  # for each argument; None for a number
    choices: tuple[MachineCode, ...]  # the best first

    @property
    def is_general(self) -> bool:
        """Whether it is for any shapes."""
        return any(array and not array.layout for array in self.arrays)


@dataclass(frozen=True)
class Plans:
    plans: tuple[PlanRecord, ...] = ()
