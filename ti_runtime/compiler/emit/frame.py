"""The C++ view of an args buffer: a struct with the members that one function uses."""

from collections.abc import Sequence
from dataclasses import dataclass

from ti_runtime.compiler import abi
from ti_runtime.ir import nodes as ir


@dataclass(frozen=True)
class Member:
    name: str
    type: str
    offset: int
    size: int
    buffer: ir.Buffer | None = None  # that it points to


class FrameView:
    """Names a function's inputs, in order of first use, so that equal functions have equal text."""

    def __init__(
        self, context: abi.KernelContextAttributes, params: Sequence[ir.Param], bound: Sequence[ir.Buffer]
    ) -> None:
        self.size = context.size
        # Of one array that is passed twice, the first position counts.
        self._args = dict(zip(reversed(params), reversed(context.args), strict=True))
        self._binds = dict(zip(bound, context.binds, strict=True))
        self._members: dict[int, Member] = {}

    @property
    def members(self) -> list[Member]:
        return list(self._members.values())

    def _member(self, prefix: str, ctype: str, offset: int, size: int, buffer: ir.Buffer | None = None) -> str:
        if offset not in self._members:
            self._members[offset] = Member(f"{prefix}{len(self._members)}", ctype, offset, size, buffer)
        return self._members[offset].name

    def scalar(self, arg: ir.Value) -> str:
        return self._member("a", arg.dtype.name, self._args[arg].offset_in_mem, arg.dtype.size)

    def pointer(self, buffer: ir.Buffer) -> str:
        offset = self._args[buffer].offset_in_mem if buffer in self._args else self._binds[buffer].binding
        if buffer.is_texture:
            return self._member("t", "u64", offset, abi.POINTER)
        return self._member("b", f"{buffer.dtype}*", offset, abi.POINTER, buffer)

    def extent(self, buffer: ir.Buffer, axis: int) -> str:
        return self._member("n", "i64", self._args[buffer].shape_offset + 8 * axis, 8)

    def stride(self, buffer: ir.Buffer, axis: int) -> str:
        """Axis `ndim` is that of the components."""
        return self._member("s", "i64", self._args[buffer].shape_offset + 8 * (buffer.ndim + axis), 8)

    def struct(self, name: str) -> str:
        fields, end = [], 0
        for member in sorted(self.members, key=lambda member: member.offset):
            if member.offset > end:
                fields.append(f"char unused{end}[{member.offset - end}];")
            fields.append(f"{member.type} {member.name};")
            end = member.offset + member.size
        if self.size > end:
            fields.append(f"char unused{end}[{self.size - end}];")
        return f"struct alignas(8) {name} {{ {' '.join(fields)} }};"
