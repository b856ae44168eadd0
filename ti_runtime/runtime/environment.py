"""What the symbols of a schedule stand for in one program. A schedule itself holds neither memory nor machine code."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ti_runtime.compiler import abi
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import External, Schedule
from ti_runtime.runtime.view import View

Optimiser = Callable[[Schedule, tuple[Facts | None, ...]], tuple[Schedule, Mapping[External, abi.Build]]]
"""Puts a module's optimised code, which is right only for these facts, in the place of stretches of its kernels.

It gives the builds of the new kernels too, and says what it did in the schedule's notes.
"""


@dataclass(frozen=True)
class Environment:
    """It keeps its fields' memory alive."""

    fields: Mapping[ir.FieldSlot, View] = field(default_factory=dict)
    builds: Mapping[External, abi.Build] = field(default_factory=dict)
    optimisers: tuple[Optimiser, ...] = ()  # one for each module that its kernels were loaded from

    @staticmethod
    def merged(parts: Collection[Environment]) -> Environment:
        return Environment(
            {slot: view for part in parts for slot, view in part.fields.items()},
            {kernel: build for part in parts for kernel, build in part.builds.items()},
            tuple(dict.fromkeys(optimiser for part in parts for optimiser in part.optimisers)),
        )


def declare_external(
    name: str, params: Sequence[ir.Param], build: abi.Build, roots: Sequence[View], meaning: str, refusal: str = ""
) -> tuple[External, Environment]:
    """The kernel that stands for a build in schedules. `roots` are the fields that the build binds, in its order."""
    bound = {bind.buffer.type for frame in build.frames for bind in frame.context.binds}
    kernel = External(
        name=name,
        params=tuple(params),
        fields=tuple(view.slot for view in roots),
        written=frozenset([*(params[k] for k in build.written), *(roots[k].slot for k in build.written_roots)]),
        draws=abi.BufferType.Random in bound,
        is_handwritten=bool(build.source),
        meaning=meaning,
        refusal=refusal,
    )
    return kernel, Environment({view.slot: view for view in roots}, {kernel: build})
