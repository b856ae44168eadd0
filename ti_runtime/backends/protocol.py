"""What the runtime needs of a back end. `devices` chooses and starts one."""

import ctypes
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ti_runtime.base.dtypes import DataType
from ti_runtime.compiler import abi
from ti_runtime.compiler.emit.dialects import Dialect

HostArray = np.ndarray[Any, Any]
MOST_MEMBERS = 65535  # in one launch, as a CUDA grid has no more rows
Timer = Callable[[abi.TaskAttributes, int, float], None]  # is told a task, how often it ran and the seconds in all


@dataclass(frozen=True, eq=False)
class Memory:
    """Memory that lives as long as `base`."""

    pointer: int
    size: int
    base: Any


def address_of(args: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(args))


@dataclass(frozen=True)
class TexelFormat:
    dtype: DataType  # as stored
    slots: int  # numbers in each texel
    normalised: bool  # integers stand for numbers from 0 to 1
    srgb: bool


class Texels(Protocol):
    """The memory of a texture, which lives as long as this does."""

    pointer: int
    """On the host, where the texels lie in C order. A GPU hides them, and gives a stretch that no memory has."""
    handles: tuple[int, ...]
    """The three words with which `ti_texture` of texture.h begins."""

    def copy_from(self, pointer: int) -> None:
        """From memory of the device that holds the texels in C order."""

    def copy_to(self, pointer: int) -> None: ...


class Compiler(Protocol):
    dialect: Dialect
    sources_at_once: int  # how many threads may usefully call `compile` together

    def compile(self, source: str) -> bytes:
        """The binary for a source in this dialect."""

    def require_working(self) -> None:
        """Raises what `compile` would for any source. It costs next to nothing after the first time."""


class Executable(Protocol):
    def bind(self, args: bytearray, timer: Timer | None) -> Callable[[], None]:
        """A function that launches the build on what `args` holds at the time. Calls must not overlap."""

    def run_members(self, frames: HostArray) -> None:
        """Launches a build that is `for_members`. Each row of these bytes is one member's args buffer."""

    def capped_loops(self) -> Mapping[int, int]:
        """By the `flag_offset` of each loop, how often it has used all its turns and left its flag set."""


class CaptureError(Exception):
    """A library's work cannot become a part of the device's own graph. The message says why."""


class Capturing(Executable, Protocol):
    """A build whose routines can run on the device among its tasks, with no call by the host."""

    def bind_with(self, args: bytearray, routines: Mapping[abi.Launch, "Routine"]) -> Callable[[], None]:
        """As `bind`, for the operands that `routines` have. It launches nothing, and may raise `CaptureError`."""


@dataclass(frozen=True)
class Routine:
    """Equal ones do the same to the same memory."""

    name: str
    arguments: Hashable
    work: Callable[[], None] = field(compare=False)


class Transfer(Protocol):
    def result(self) -> HostArray:
        """Waits for the bytes. They stay valid until `release`."""

    def release(self) -> None: ...


class Marker(Protocol):
    def wait(self) -> None: ...

    def is_reached(self) -> bool: ...


def bytes_spanned(dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    last = sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return last + dtype.itemsize if all(shape) else 0


class Transform(Protocol):
    def __call__(self, source: Any, target: Any) -> Any:
        """Gives `target` if the result is there, or else a new array. `target` may be `source`, or None."""


class ArrayLibrary(Protocol):
    """The library whose routines work on a device's memory."""

    numpy: Any
    """NumPy, or its like."""
    is_host: bool

    @property
    def solvers(self) -> Any:
        """`scipy.sparse.linalg`, or its like."""

    def csr(self, entries: Any, shape: tuple[int, int]) -> Any:
        """A sparse matrix, from one of SciPy's or from `(values, (rows, columns))` in arrays of this library."""

    def product(self, matrix: Any, vector: Any) -> Any:
        """Of a sparse matrix and a vector of its type. It has the same bits at each call."""

    def to_host(self, array: Any) -> Any:
        """An array or a sparse matrix of this library, as NumPy's or SciPy's."""

    def transform(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], axes: tuple[int, ...]) -> Transform:
        """Prepares "fft", "ifft", "rfft" or "irfft". `shape` has no halved axis, and `dtype` is real."""

    def array(self, pointer: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        """It does not keep the memory alive."""

    def in_order(self) -> AbstractContextManager[object]:
        """Within it, the library's work takes its turn among the back end's."""


class Backend(Protocol):
    """Every operation takes effect after all earlier ones."""

    compiler: Compiler
    device_name: str
    is_host: bool  # whether the host can use its pointers
    gpu_ordinal: int | None  # the number by which other libraries know the device, if it is a GPU

    def free_memory(self) -> int: ...

    def allocate(self, size: int) -> Memory:
        """Zeroed, and aligned to 64 bytes at least."""

    def allocate_texels(self, shape: tuple[int, ...], texel: TexelFormat) -> Texels:
        """Zeroed."""

    def upload(self, pointer: int, source: HostArray) -> None: ...

    def download(self, target: HostArray, pointer: int) -> None: ...

    def read(self, pointer: int, size: int) -> bytes:
        """As `download`, with the least latency."""

    def write(self, pointer: int, data: bytes) -> None: ...

    def start_download(self, pointer: int, size: int) -> Transfer: ...

    def load(self, build: abi.Build, name: str) -> Executable: ...

    def load_capturing(self, build: abi.Build, name: str) -> Capturing | None:
        """For a build with routines. None if only the host can call them."""

    def library(self) -> ArrayLibrary: ...

    def offer_driver(self, image: bytes) -> None:
        """Gives it the native code that a module carries beside its kernels, in case it cannot compile its own."""

    def marker(self) -> Marker: ...

    def synchronize(self) -> None: ...

    def activate(self) -> None:
        """Its program is the current one again, after another that may have used another device. Never raises."""


class GpuExchange(Protocol):
    """Shares the memory of any GPU, known by its ordinal, with other libraries. Our stream is 0."""

    def order(self, ordinal: int, earlier: int, later: int) -> None:
        """Makes what is put on the stream `later` from now on wait for what is on `earlier` now."""

    def ordinal_of(self, pointer: int) -> int: ...

    def from_dlpack(self, value: Any, ordinal: int) -> Any:
        """An object with a `__cuda_array_interface__` over the same memory, which is ready on our stream."""

    def to_dlpack(self, owner: Any, ordinal: int, **options: Any) -> Any:
        """A capsule for what has a `__cuda_array_interface__`. The consumer's stream, not the host, waits for ours."""

    def move(self, ordinal: int, target: int, source: int, size: int) -> None:
        """Copies between the memory of this GPU and any other, when all that the GPU was given is done."""
