"""`metadata.json`: the records of Taichi's `ModuleData`, for readers of a module other than `ti.aot.load`."""

from dataclasses import dataclass

from ti_runtime.aot import codec
from ti_runtime.aot.build_records import BindRecord, BufferRecord, BufferTypeRecord, TextureBindRecord
from ti_runtime.compiler import abi

FILE = "metadata.json"
DTYPE_IDS = ("f16", "f32", "f64", "i8", "i16", "i32", "i64", "u1", "u8", "u16", "u32", "u64")  # Taichi's numbering


@dataclass(frozen=True)
class CompiledFieldData:
    field_name: str
    dtype: int
    dtype_name: str
    mem_offset_in_parent: int
    shape: tuple[int, ...]
    is_scalar: bool
    element_shape: tuple[int, ...]


@dataclass(frozen=True)
class BufferBind:
    buffer: BufferRecord
    binding: int


@dataclass(frozen=True)
class CompiledOffloadedTask:
    type: str
    range_hint: str
    name: str
    source_path: str
    gpu_block_size: int
    buffer_binds: tuple[BufferBind, ...]
    texture_binds: tuple[TextureBindRecord, ...]


@dataclass(frozen=True)
class ScalarArg:
    dtype_name: str
    offset_in_args_buf: int


@dataclass(frozen=True)
class ArrayArg:
    dtype_name: str
    field_dim: int
    element_shape: tuple[int, ...]
    shape_offset_in_args_buf: int
    bind_index: int


@dataclass(frozen=True)
class CompiledTaichiKernel:
    tasks: tuple[CompiledOffloadedTask, ...]
    args_count: int
    rets_count: int
    args_buffer_size: int
    rets_buffer_size: int
    scalar_args: dict[int, ScalarArg]
    arr_args: dict[int, ArrayArg]


@dataclass(frozen=True)
class ModuleData:
    kernels: dict[str, CompiledTaichiKernel]
    kernel_tmpls: dict[str, CompiledTaichiKernel]
    fields: tuple[CompiledFieldData, ...]
    required_caps: dict[str, int]
    root_buffer_size: int


@dataclass(frozen=True)
class Metadata:
    aot_data: ModuleData


def _task(launch: abi.Launch, build: abi.Build) -> CompiledOffloadedTask:
    task, root = launch.task, BufferRecord(BufferTypeRecord.Root, 0)  # a module's fields share one root buffer
    binds = (
        BufferBind(root if bind.buffer.type is root.type else bind.buffer, bind.binding)
        for bind in map(BindRecord.of, task.buffer_binds)
    )
    return CompiledOffloadedTask(
        type=task.task_type,
        range_hint=task.range_hint,
        name=task.name,
        source_path=codec.file_name(build.images[launch.image]),
        gpu_block_size=task.block_dim if task.grid_dim else 0,
        buffer_binds=tuple(binds),
        texture_binds=tuple(map(TextureBindRecord.of, task.texture_binds)),
    )


def describe(build: abi.Build) -> CompiledTaichiKernel:
    """Of a kernel's build, which has one frame."""
    context = build.frames[0].context
    arrays = [arg for arg in context.args if arg.is_array]
    return CompiledTaichiKernel(
        tasks=tuple(_task(launch, build) for launch in abi.launches(build.steps)),
        args_count=len(context.args),
        rets_count=len(context.rets),
        args_buffer_size=context.size,
        rets_buffer_size=context.rets_bytes,
        scalar_args={a.index: ScalarArg(a.dtype.name, a.offset_in_mem) for a in context.args if not a.is_array},
        arr_args={
            a.index: ArrayArg(a.dtype.name, a.field_dim, a.element_shape, a.shape_offset, a.offset_in_mem)
            for a in arrays
        },
    )
