"""A build that is loaded on the device, and its bindings to arrays."""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from ti_runtime.base.dtypes import Number
from ti_runtime.compiler import abi
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import hosted, reports
from ti_runtime.runtime.footprint import Footprint
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.recording.calls import Call
from ti_runtime.runtime.scalars import Packing
from ti_runtime.runtime.view import View

_SHARED = {abi.BufferType.Random: ir.RANDOM_STATE, abi.BufferType.Log: ir.LOG, abi.BufferType.Fault: ir.FAULT}
_MOST_SINGLE_COPIES = 8  # NumPy is quicker for more


class Plan:
    compile_seconds = 0.0

    def __init__(self, program: Program, name: str, build: abi.Build, roots: Sequence[View | Footprint]) -> None:
        self.program, self.build, self.roots = program, build, tuple(roots)
        self.executable = hosted.load(program.backend, build, name)
        self._rets = [ret for frame in build.frames for ret in frame.context.rets]
        self._rets_size = max((frame.context.rets_bytes for frame in build.frames), default=0)
        size = build.tmp_size + self._rets_size
        self.scratch = program.backend.allocate(size) if size else None
        bound = {bind.buffer.type for frame in build.frames for bind in frame.context.binds}
        self._channels = {_SHARED[kind] for kind in bound & {abi.BufferType.Log, abi.BufferType.Fault}}
        self._messages = {message.key: message for message in build.messages}
        self.has_messages = bool(self._channels)
        self.has_outcome = bool(self._rets or self._channels)

    def address(self, bind: abi.BufferBind) -> int:
        kind = bind.buffer.type
        if kind is abi.BufferType.Root:
            return self.roots[bind.buffer.id].pointer + bind.offset
        if kind in _SHARED:
            return self.program.shared(_SHARED[kind])
        assert self.scratch is not None
        return self.scratch.pointer + bind.offset + (self.build.tmp_size if kind is abi.BufferType.Rets else 0)

    def capped_loops(self) -> Iterator[tuple[int, int]]:
        """For each loop with a flag: the position of that parameter, and how often the loop ended with it still set."""
        for offset, count in self.executable.capped_loops().items():
            yield next(f.sources[0] for f in self.build.frames if f.offset == offset and f.sources), count

    def outcome(self) -> list[tuple[Number, ...]]:
        """Waits for the last launch, delivers its messages, and returns the numbers of each result."""
        reports.deliver(self.program, self._channels, self._messages)
        if not self._rets or self.scratch is None:
            return []
        data = self.program.backend.read(self.scratch.pointer + self.build.tmp_size, self._rets_size)
        return results_in(data, self._rets)


def results_in(data: bytes, rets: Sequence[abi.RetAttributes]) -> list[tuple[Number, ...]]:
    return [
        struct.unpack_from(f"={ret.stride // ret.dtype.size}{ret.dtype.code}", data, ret.offset_in_mem) for ret in rets
    ]


class Arguments:
    """A plan's args buffer, filled in for some arrays. It does not keep them alive."""

    def __init__(self, plan: Plan, values: Sequence[Any], packing: Packing) -> None:
        self.plan = plan
        self.args = bytearray(max(plan.build.args_size, abi.POINTER))
        self.scalars: bytes | None = None  # those that it holds
        self.copies: list[tuple[slice, slice]] = []  # to the args, from the packed scalars
        for frame in plan.build.frames:
            for arg, source in zip(frame.context.args, frame.sources, strict=True):
                if arg.is_array:
                    self._place(values[source], frame.offset, arg)
                else:
                    start = frame.offset + arg.offset_in_mem
                    self.copies.append((slice(start, start + arg.dtype.size), packing.places[source]))
            for bind in frame.context.binds:
                struct.pack_into("=Q", self.args, frame.offset + bind.binding, plan.address(bind))
        self._scatter = None
        if len(self.copies) > _MOST_SINGLE_COPIES:
            targets, sources = (np.r_[places] for places in zip(*self.copies, strict=True))
            self._scatter = np.frombuffer(self.args, np.uint8), targets, sources

    def _place(self, view: View | Footprint, base: int, arg: abi.ArgAttributes) -> None:
        struct.pack_into(
            "=Q", self.args, base + arg.offset_in_mem, view.pointer if view.handle is None else view.handle
        )
        numbers = (*view.layout.shape, *view.layout.strides, view.layout.component_stride)
        struct.pack_into(f"={len(numbers)}q", self.args, base + arg.shape_offset, *numbers)

    def fill(self, scalars: bytes) -> None:
        self.scalars = None  # in case it is interrupted
        if self._scatter:
            args, targets, sources = self._scatter
            args[targets] = np.frombuffer(scalars, np.uint8)[sources]
        else:
            for target, source in self.copies:
                self.args[target] = scalars[source]
        self.scalars = scalars


class Binding(Arguments):
    """Arguments, and the launch on them."""

    call: Call | None = None  # what a launch of it is to the recorder, if it can be recorded

    def __init__(self, plan: Plan, values: Sequence[Any], packing: Packing) -> None:
        super().__init__(plan, values, packing)
        profile = plan.program.profile
        self.launch = plan.executable.bind(self.args, profile.record if profile else None)


class Launchable(Protocol):
    @property
    def plan(self) -> Plan: ...

    @property
    def launch(self) -> Callable[[], None]: ...
