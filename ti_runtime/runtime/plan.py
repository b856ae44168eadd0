"""A build that is loaded on the device, and its bindings to arrays."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ti_runtime.backends.protocol import Compiler
from ti_runtime.base.dtypes import Number
from ti_runtime.compiler import abi
from ti_runtime.compiler.emit.assemble import Assembly
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import reports
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

_SHARED = {abi.BufferType.Random: ir.RANDOM_STATE, abi.BufferType.Log: ir.LOG, abi.BufferType.Fault: ir.FAULT}


def finish(assembly: Assembly, compiler: Compiler) -> abi.Build:
    """Compiles the assembly's source."""
    build = assembly.build
    return replace(build, images=(compiler.compile(build.source), *build.images[1:])) if build.source else build


class Plan:
    def __init__(self, program: Program, name: str, build: abi.Build, roots: Sequence[View]) -> None:
        self.program, self.build, self.roots = program, build, tuple(roots)
        self.executable = program.backend.load(build, name)
        self._rets = [ret for frame in build.frames for ret in frame.context.rets]
        self._rets_size = max((frame.context.rets_bytes for frame in build.frames), default=0)
        size = build.tmp_size + self._rets_size
        self._scratch = program.backend.allocate(size) if size else None
        bound = {bind.buffer.type for frame in build.frames for bind in frame.context.binds}
        self._channels = {_SHARED[kind] for kind in bound & {abi.BufferType.Log, abi.BufferType.Fault}}
        self._messages = {message.key: message for message in build.messages}
        self.has_outcome = bool(self._rets or self._channels)

    def address(self, bind: abi.BufferBind) -> int:
        kind = bind.buffer.type
        if kind is abi.BufferType.Root:
            return self.roots[bind.buffer.id].pointer + bind.offset
        if kind in _SHARED:
            return self.program.shared(_SHARED[kind])
        assert self._scratch is not None
        return self._scratch.pointer + bind.offset + (self.build.tmp_size if kind is abi.BufferType.Rets else 0)

    def capped_loops(self) -> Iterator[tuple[int, int]]:
        """For each loop with a flag: the position of that parameter, and how often the loop ended with it still set."""
        for offset, count in self.executable.capped_loops().items():
            yield next(f.sources[0] for f in self.build.frames if f.offset == offset and f.sources), count

    def outcome(self) -> list[tuple[Number, ...]]:
        """Waits for the last launch, delivers its messages, and returns the numbers of each result."""
        reports.deliver(self.program, self._channels, self._messages)
        if not self._rets or self._scratch is None:
            return []
        data = self.program.backend.read(self._scratch.pointer + self.build.tmp_size, self._rets_size)
        return [
            struct.unpack_from(f"={ret.stride // ret.dtype.size}{ret.dtype.code}", data, ret.offset_in_mem)
            for ret in self._rets
        ]


class ScalarSlot:
    """The places of one scalar in an args buffer, and the value that they hold."""

    __slots__ = ("_args", "places", "value")

    def __init__(self, args: bytearray) -> None:
        self._args = args
        self.places: list[tuple[Callable[..., None], int]] = []
        self.value: object = self  # which is no number

    def set(self, value: Number) -> None:
        for pack, offset in self.places:
            pack(self._args, offset, value)
        self.value = value


class Binding:
    """A plan's args buffer, filled in for some arrays. It does not keep them alive."""

    def __init__(self, plan: Plan, values: Sequence[Any]) -> None:
        self.plan = plan
        self.args = bytearray(max(plan.build.args_size, abi.POINTER))
        self.slots = {k: ScalarSlot(self.args) for k, value in enumerate(values) if not isinstance(value, View)}
        for frame in plan.build.frames:
            for arg, source in zip(frame.context.args, frame.sources, strict=True):
                if arg.is_array:
                    self._place(values[source], frame.offset, arg)
                else:
                    pack = struct.Struct("=" + arg.dtype.code).pack_into
                    self.slots[source].places.append((pack, frame.offset + arg.offset_in_mem))
            for bind in frame.context.binds:
                struct.pack_into("=Q", self.args, frame.offset + bind.binding, plan.address(bind))
        profile = plan.program.profile
        self.launch = plan.executable.bind(self.args, profile.record if profile else None)

    def _place(self, view: View, base: int, arg: abi.ArgAttributes) -> None:
        struct.pack_into(
            "=Q", self.args, base + arg.offset_in_mem, view.pointer if view.handle is None else view.handle
        )
        numbers = (*view.shape, *view.layout.strides, view.layout.component_stride)
        struct.pack_into(f"={len(numbers)}q", self.args, base + arg.shape_offset, *numbers)

    def fill(self, values: Sequence[Any]) -> None:
        """Writes the scalars."""
        for position, slot in self.slots.items():
            slot.set(values[position])
