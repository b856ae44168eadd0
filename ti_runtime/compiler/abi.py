"""How compiled code is launched: the layout of its arguments, its tasks, and the order in which they run.

An args buffer has three areas. First the arguments, each aligned to its own size, an array being an 8-byte pointer;
their size is rounded up to 4. Then the extra args: for each array its shape, its strides and its component stride, as
i64 that count numbers. Then a pointer for each other buffer that is bound.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ti_runtime.base.dtypes import DataType
from ti_runtime.ir import nodes as ir

POINTER = 8


def align(offset: int, size: int) -> int:
    return -(-offset // size) * size


class BufferType(enum.Enum):
    Root = enum.auto()
    GlobalTmps = enum.auto()
    Args = enum.auto()
    Rets = enum.auto()
    Random = enum.auto()
    Log = enum.auto()
    Fault = enum.auto()


@dataclass(frozen=True)
class BufferInfo:
    type: BufferType
    id: int = -1  # of a Root: which of the fields that the code uses

    def __str__(self) -> str:
        return f"Root: {self.id}" if self.type is BufferType.Root else self.type.name


@dataclass(frozen=True)
class BufferBind:
    """The args buffer holds, at byte `binding`, a pointer to byte `offset` of `buffer`."""

    buffer: BufferInfo
    binding: int
    offset: int = 0

    def debug_string(self) -> str:
        return f"<type={self.buffer} binding={self.binding}>"


@dataclass(frozen=True)
class TextureBind:
    arg_id: int
    binding: int
    is_storage: bool


@dataclass(frozen=True)
class ArgAttributes:
    index: int
    dtype: DataType
    offset_in_mem: int
    is_array: bool = False
    field_dim: int = 0
    element_shape: tuple[int, ...] = ()
    shape_offset: int = 0
    is_storage_texture: bool | None = None  # None: not a texture


def texture_binds(args: Iterable[ArgAttributes]) -> tuple[TextureBind, ...]:
    """Of those that are textures."""
    return tuple(
        TextureBind(arg.index, arg.offset_in_mem, arg.is_storage_texture)
        for arg in args
        if arg.is_storage_texture is not None
    )


@dataclass(frozen=True)
class RetAttributes:
    index: int
    dtype: DataType
    offset_in_mem: int
    stride: int
    is_array: bool


@dataclass(frozen=True)
class KernelContextAttributes:
    args: tuple[ArgAttributes, ...]
    rets: tuple[RetAttributes, ...]
    binds: tuple[BufferBind, ...]
    args_bytes: int
    extra_args_bytes: int
    rets_bytes: int

    @property
    def size(self) -> int:
        """Of the whole args buffer. It is never empty, as a C++ struct cannot be."""
        return max(POINTER, self.args_bytes + self.extra_args_bytes + POINTER * len(self.binds))

    @staticmethod
    def lay_out(
        params: Sequence[ir.Param], results: Sequence[ir.Buffer] = (), bound: Sequence[tuple[BufferInfo, int]] = ()
    ) -> KernelContextAttributes:
        """`bound` lists further buffers with their offsets; the results are bound after them."""
        offsets, end = [], 0
        for param in params:
            size = POINTER if isinstance(param, ir.Buffer) else param.dtype.size
            offsets.append(align(end, size))
            end = offsets[-1] + size
        args_bytes = align(end, 4)
        end = align(args_bytes, POINTER)
        args = []
        for index, (param, offset) in enumerate(zip(params, offsets, strict=True)):
            if isinstance(param, ir.Buffer):
                storage = {ir.Kind.TEXTURE: False, ir.Kind.RW_TEXTURE: True}.get(param.kind)
                args.append(
                    ArgAttributes(index, param.dtype, offset, True, param.ndim, param.element_shape, end, storage)
                )
                end += 8 * (2 * param.ndim + 1)
            else:
                args.append(ArgAttributes(index, param.dtype, offset))
        rets, rets_bytes = [], 0
        for index, result in enumerate(results):
            offset, stride = align(rets_bytes, result.dtype.size), result.components * result.dtype.size
            rets.append(RetAttributes(index, result.dtype, offset, stride, bool(result.element_shape)))
            rets_bytes = offset + stride
        targets = [*bound, *((BufferInfo(BufferType.Rets), ret.offset_in_mem) for ret in rets)]
        binds = tuple(BufferBind(info, end + POINTER * k, offset) for k, (info, offset) in enumerate(targets))
        return KernelContextAttributes(tuple(args), tuple(rets), binds, args_bytes, end - args_bytes, rets_bytes)


@dataclass(frozen=True)
class TaskAttributes:
    name: str  # of its entry point
    task_type: str  # "serial" or "range_for"
    kernels: tuple[str, ...]  # that it came from
    grid_dim: int  # 0 on the CPU, which decides at each launch
    block_dim: int
    buffer_binds: tuple[BufferBind, ...] = ()
    texture_binds: tuple[TextureBind, ...] = ()
    starts_early: bool = False  # CUDA: it may be launched before its predecessor ends, and waits by itself
    range_hint: str = ""  # the number of iterations, if it is known before the launch

    @property
    def advisory_total_num_threads(self) -> int:
        return self.grid_dim * self.block_dim

    def debug_string(self) -> str:
        buffers = "".join(f"{name} " for name in dict.fromkeys(str(bind.buffer) for bind in self.buffer_binds))
        return (
            f"<TaskAttributes name={self.name} advisory_total_num_threads={self.advisory_total_num_threads} "
            f"task_type={self.task_type} buffers=[ {buffers}]>"
        )


@dataclass(frozen=True)
class Frame:
    """One args buffer within a build's. Its argument k is the build's argument `sources[k]`."""

    context: KernelContextAttributes
    sources: tuple[int, ...]
    offset: int


@dataclass(frozen=True, eq=False)
class Launch:
    image: int
    task: TaskAttributes
    frame_offset: int


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body` `count` times, or as often as the i32 at `count_offset` of the args says.

    With a `flag_offset`, it stops as soon as the `flag_size` bytes behind the pointer there are all zero before a turn.
    """

    body: tuple[Step, ...]
    count: int = 0
    count_offset: int | None = None
    flag_offset: int | None = None
    flag_size: int = 0
    # Two loops may divide a count between them. The first takes `divisor` steps in each turn, and always
    # leaves at least one. The second, which `is_remainder`, takes those that are left, one in each turn.
    divisor: int = 0
    is_remainder: bool = False
    is_guarded: bool = False  # its tasks do nothing once the flag is clear, so it need not be tested before every turn

    def turns(self, count: int) -> int:
        if not self.divisor:
            return count
        quotient = max(count - 1, 0) // self.divisor
        return count - quotient * self.divisor if self.is_remainder else quotient


Step = Launch | Loop


def launches(steps: Sequence[Step]) -> Iterator[Launch]:
    for step in steps:
        if isinstance(step, Loop):
            yield from launches(step.body)
        else:
            yield step


@dataclass(frozen=True, eq=False)
class Build:
    """A compiled kernel or graph. It is plain data, and needs no compiler to run."""

    images: tuple[bytes, ...]  # shared libraries, or CUDA binaries
    frames: tuple[Frame, ...]
    steps: tuple[Step, ...]
    args_size: int
    tmp_size: int
    by_value: bool  # CUDA: tasks take their one frame as a kernel parameter, not through a pointer
    written: frozenset[int]  # the array arguments that it may write
    written_roots: frozenset[int]
    messages: tuple[ir.Message, ...] = ()
    source: str = ""
    notes: tuple[str, ...] = ()  # what the optimiser did and did not do
    recurses: bool = False  # so it needs a deeper stack than a GPU gives by default
