"""How a module stores compiled code: frozen records of its own, and their conversion to and from `abi`.

The names of these fields are the format, as `contents` explains. Those of `abi` are free to change, so each conversion
spells out every field.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from ti_runtime.aot.codec import ADDED
from ti_runtime.base.dtypes import DataType
from ti_runtime.compiler import abi
from ti_runtime.ir import nodes as ir


class BufferTypeRecord(enum.Enum):
    """It is stored by its name."""

    Root = abi.BufferType.Root
    GlobalTmps = abi.BufferType.GlobalTmps
    Args = abi.BufferType.Args
    Rets = abi.BufferType.Rets
    Random = abi.BufferType.Random
    Log = abi.BufferType.Log
    Fault = abi.BufferType.Fault


@dataclass(frozen=True)
class BufferRecord:
    type: BufferTypeRecord
    id: int = -1


@dataclass(frozen=True)
class BindRecord:
    buffer: BufferRecord
    binding: int
    offset: int = 0

    @staticmethod
    def of(bind: abi.BufferBind) -> BindRecord:
        return BindRecord(BufferRecord(BufferTypeRecord(bind.buffer.type), bind.buffer.id), bind.binding, bind.offset)

    def restore(self) -> abi.BufferBind:
        buffer = abi.BufferInfo(type=self.buffer.type.value, id=self.buffer.id)
        return abi.BufferBind(buffer=buffer, binding=self.binding, offset=self.offset)


@dataclass(frozen=True)
class TextureBindRecord:
    arg_id: int
    binding: int
    is_storage: bool

    @staticmethod
    def of(bind: abi.TextureBind) -> TextureBindRecord:
        return TextureBindRecord(bind.arg_id, bind.binding, bind.is_storage)

    def restore(self) -> abi.TextureBind:
        return abi.TextureBind(arg_id=self.arg_id, binding=self.binding, is_storage=self.is_storage)


@dataclass(frozen=True)
class ArgRecord:
    index: int
    dtype: DataType
    offset_in_mem: int
    is_array: bool = False
    field_dim: int = 0
    element_shape: tuple[int, ...] = ()
    shape_offset: int = 0
    is_storage_texture: bool | None = None

    @staticmethod
    def of(arg: abi.ArgAttributes) -> ArgRecord:
        array = arg.is_array, arg.field_dim, arg.element_shape, arg.shape_offset, arg.is_storage_texture
        return ArgRecord(arg.index, arg.dtype, arg.offset_in_mem, *array)

    def restore(self) -> abi.ArgAttributes:
        return abi.ArgAttributes(
            index=self.index,
            dtype=self.dtype,
            offset_in_mem=self.offset_in_mem,
            is_array=self.is_array,
            field_dim=self.field_dim,
            element_shape=self.element_shape,
            shape_offset=self.shape_offset,
            is_storage_texture=self.is_storage_texture,
        )


@dataclass(frozen=True)
class RetRecord:
    index: int
    dtype: DataType
    offset_in_mem: int
    stride: int
    is_array: bool

    @staticmethod
    def of(ret: abi.RetAttributes) -> RetRecord:
        return RetRecord(ret.index, ret.dtype, ret.offset_in_mem, ret.stride, ret.is_array)

    def restore(self) -> abi.RetAttributes:
        return abi.RetAttributes(
            index=self.index,
            dtype=self.dtype,
            offset_in_mem=self.offset_in_mem,
            stride=self.stride,
            is_array=self.is_array,
        )


@dataclass(frozen=True)
class ContextRecord:
    args: tuple[ArgRecord, ...]
    rets: tuple[RetRecord, ...]
    binds: tuple[BindRecord, ...]
    args_bytes: int
    extra_args_bytes: int
    rets_bytes: int

    @staticmethod
    def of(context: abi.KernelContextAttributes) -> ContextRecord:
        return ContextRecord(
            args=tuple(map(ArgRecord.of, context.args)),
            rets=tuple(map(RetRecord.of, context.rets)),
            binds=tuple(map(BindRecord.of, context.binds)),
            args_bytes=context.args_bytes,
            extra_args_bytes=context.extra_args_bytes,
            rets_bytes=context.rets_bytes,
        )

    def restore(self) -> abi.KernelContextAttributes:
        return abi.KernelContextAttributes(
            args=tuple(arg.restore() for arg in self.args),
            rets=tuple(ret.restore() for ret in self.rets),
            binds=tuple(bind.restore() for bind in self.binds),
            args_bytes=self.args_bytes,
            extra_args_bytes=self.extra_args_bytes,
            rets_bytes=self.rets_bytes,
        )


@dataclass(frozen=True)
class FrameRecord:
    context: ContextRecord
    sources: tuple[int, ...]
    offset: int

    @staticmethod
    def of(frame: abi.Frame) -> FrameRecord:
        return FrameRecord(ContextRecord.of(frame.context), frame.sources, frame.offset)

    def restore(self) -> abi.Frame:
        return abi.Frame(context=self.context.restore(), sources=self.sources, offset=self.offset)


@dataclass(frozen=True)
class TaskRecord:
    name: str
    task_type: str
    kernels: tuple[str, ...]
    grid_dim: int
    block_dim: int
    buffer_binds: tuple[BindRecord, ...] = ()
    texture_binds: tuple[TextureBindRecord, ...] = ()
    starts_early: bool = False
    range_hint: str = ""

    @staticmethod
    def of(task: abi.TaskAttributes) -> TaskRecord:
        return TaskRecord(
            name=task.name,
            task_type=task.task_type,
            kernels=task.kernels,
            grid_dim=task.grid_dim,
            block_dim=task.block_dim,
            buffer_binds=tuple(map(BindRecord.of, task.buffer_binds)),
            texture_binds=tuple(map(TextureBindRecord.of, task.texture_binds)),
            starts_early=task.starts_early,
            range_hint=task.range_hint,
        )

    def restore(self) -> abi.TaskAttributes:
        return abi.TaskAttributes(
            name=self.name,
            task_type=self.task_type,
            kernels=self.kernels,
            grid_dim=self.grid_dim,
            block_dim=self.block_dim,
            buffer_binds=tuple(bind.restore() for bind in self.buffer_binds),
            texture_binds=tuple(bind.restore() for bind in self.texture_binds),
            starts_early=self.starts_early,
            range_hint=self.range_hint,
        )


@dataclass(frozen=True)
class LaunchStepRecord:
    image: int
    task: TaskRecord
    frame_offset: int

    def restore(self) -> abi.Step:
        return abi.Launch(image=self.image, task=self.task.restore(), frame_offset=self.frame_offset)


@dataclass(frozen=True)
class LoopStepRecord:
    body: tuple[LaunchStepRecord | LoopStepRecord, ...]
    count: int = 0
    count_offset: int | None = None
    flag_offset: int | None = None
    flag_size: int = 0
    share: int = 0
    leftover: bool = False
    is_guarded: bool = field(default=False, metadata=ADDED)

    def restore(self) -> abi.Step:
        return abi.Loop(
            body=tuple(step.restore() for step in self.body),
            count=self.count,
            count_offset=self.count_offset,
            flag_offset=self.flag_offset,
            flag_size=self.flag_size,
            divisor=self.share,
            is_remainder=self.leftover,
            is_guarded=self.is_guarded,
        )


def _step_record(step: abi.Step) -> LaunchStepRecord | LoopStepRecord:
    if isinstance(step, abi.Launch):
        return LaunchStepRecord(step.image, TaskRecord.of(step.task), step.frame_offset)
    return LoopStepRecord(
        body=tuple(map(_step_record, step.body)),
        count=step.count,
        count_offset=step.count_offset,
        flag_offset=step.flag_offset,
        flag_size=step.flag_size,
        share=step.divisor,
        leftover=step.is_remainder,
        is_guarded=step.is_guarded,
    )


@dataclass(frozen=True)
class MessageRecord:
    parts: tuple[str | tuple[str, str], ...]


@dataclass(frozen=True)
class BuildRecord:
    images: tuple[bytes, ...]
    frames: tuple[FrameRecord, ...]
    steps: tuple[LaunchStepRecord | LoopStepRecord, ...]
    args_size: int
    tmp_size: int
    by_value: bool
    written: frozenset[int]
    written_roots: frozenset[int]
    messages: tuple[MessageRecord, ...] = ()
    source: str = ""  # always empty: a module holds no source
    notes: tuple[str, ...] = ()
    recurses: bool = False

    @staticmethod
    def of(build: abi.Build) -> BuildRecord:
        return BuildRecord(
            images=build.images,
            frames=tuple(map(FrameRecord.of, build.frames)),
            steps=tuple(map(_step_record, build.steps)),
            args_size=build.args_size,
            tmp_size=build.tmp_size,
            by_value=build.by_value,
            written=build.written,
            written_roots=build.written_roots,
            messages=tuple(MessageRecord(message.parts) for message in build.messages),
            notes=build.notes,
            recurses=build.recurses,
        )

    def restore(self) -> abi.Build:
        return abi.Build(
            images=self.images,
            frames=tuple(frame.restore() for frame in self.frames),
            steps=tuple(step.restore() for step in self.steps),
            args_size=self.args_size,
            tmp_size=self.tmp_size,
            by_value=self.by_value,
            written=self.written,
            written_roots=self.written_roots,
            messages=tuple(ir.Message(message.parts) for message in self.messages),
            notes=self.notes,
            recurses=self.recurses,
        )
