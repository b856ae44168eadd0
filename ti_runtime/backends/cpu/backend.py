"""The CPU as a device. Everything here is finished when it returns."""

import ctypes
import itertools
import math
from functools import cached_property
from typing import NoReturn

import numpy as np

from ti_runtime.backends.cache import DiskCache
from ti_runtime.backends.cpu.compiler import HostCompiler, processor_name
from ti_runtime.backends.cpu.fenced import FencedMemory
from ti_runtime.backends.cpu.library import HostLibrary
from ti_runtime.backends.cpu.limits import allowed_cores, usable_memory
from ti_runtime.backends.cpu.pool import DRIVER_SOURCE, MEMBERS_SOURCE, load_library, process_driver
from ti_runtime.backends.cpu.replay import Replay
from ti_runtime.backends.protocol import Compiler, HostArray, Memory, TexelFormat, Texels
from ti_runtime.base.errors import TaichiCompilationError, TaichiRuntimeError
from ti_runtime.base.options import Options
from ti_runtime.compiler import abi

_PAGE = 4096
MOST_THREADS = 256  # as in the driver


def usable_cores() -> int:
    return min(allowed_cores(), MOST_THREADS)


class _Finished:
    def __init__(self, data: HostArray | None = None) -> None:
        self._data = data

    def is_reached(self) -> bool:
        return True

    def result(self) -> HostArray:
        assert self._data is not None, "the transfer was released"
        return self._data

    def release(self) -> None:
        self._data = None

    def wait(self) -> None:
        pass


class _HostTexels:
    def __init__(self, memory: Memory) -> None:
        self._memory, self.pointer = memory, memory.pointer
        self.handles: tuple[int, ...] = (memory.pointer, 0, 0)

    def copy_from(self, pointer: int) -> None:
        ctypes.memmove(self.pointer, pointer, self._memory.size)

    def copy_to(self, pointer: int) -> None:
        ctypes.memmove(pointer, self.pointer, self._memory.size)


class CpuBackend:
    is_host = True
    gpu_ordinal: int | None = None

    def __init__(self, options: Options, disk_cache: DiskCache) -> None:
        self.compiler: Compiler = HostCompiler(options, disk_cache)
        self.device_name = f"{processor_name()}, {options.threads} threads"
        self._threads = options.threads
        self._allocations = itertools.count()
        self._fenced = FencedMemory()
        self._library = HostLibrary(options.threads)
        self._fault = ""

    def free_memory(self) -> int:
        return usable_memory()

    def allocate(self, size: int) -> Memory:
        turn = next(self._allocations)
        if memory := self._fenced.allocate(size, turn):
            return memory
        # Large arrays that start at the same offset within a page compete for the same cache sets.
        boundary, shift = (_PAGE, turn * 448 % _PAGE) if size >= 16 * _PAGE else (64, 0)
        try:
            block = np.zeros(size + boundary + shift, np.uint8)
        except (MemoryError, ValueError):
            raise MemoryError(f"Cannot allocate {size:,} bytes on the CPU") from None
        return Memory(abi.align(block.ctypes.data, boundary) + shift, size, block)

    def allocate_texels(self, shape: tuple[int, ...], texel: TexelFormat) -> Texels:
        return _HostTexels(self.allocate(math.prod(shape) * texel.slots * texel.dtype.size))

    def upload(self, pointer: int, source: HostArray) -> None:
        ctypes.memmove(pointer, source.ctypes.data, source.nbytes)

    def download(self, target: HostArray, pointer: int) -> None:
        ctypes.memmove(target.ctypes.data, pointer, target.nbytes)

    def read(self, pointer: int, size: int) -> bytes:
        return ctypes.string_at(pointer, size)

    def write(self, pointer: int, data: bytes) -> None:
        ctypes.memmove(pointer, data, len(data))

    def start_download(self, pointer: int, size: int) -> _Finished:
        data = np.empty(size, np.uint8)
        self.download(data, pointer)
        return _Finished(data)

    def load(self, build: abi.Build, name: str) -> Replay:
        return Replay(build, process_driver(self._compile_driver), self._threads, self._fail, self._members_task)

    @cached_property
    def _members_library(self) -> ctypes.CDLL:
        return load_library(self.compiler.compile(MEMBERS_SOURCE))

    def _members_task(self) -> int:
        return ctypes.c_void_p.from_buffer(self._members_library.run_members).value or 0

    def load_capturing(self, build: abi.Build, name: str) -> None:
        """Routines are calls of Python, which the native driver cannot make."""

    def library(self) -> HostLibrary:
        return self._library

    def _compile_driver(self) -> bytes:
        return self.compiler.compile(DRIVER_SOURCE)

    def offer_driver(self, image: bytes) -> None:
        try:  # This release's own is preferred, as it will serve kernels that are compiled later too.
            process_driver(self._compile_driver)
        except TaichiCompilationError:
            process_driver(lambda: image)

    def _fail(self, step: abi.Step) -> NoReturn:
        culprit = " + ".join(step.task.kernels) if isinstance(step, abi.Launch) else "a loop"
        self._fault = (
            f"Illegal memory access in {culprit}: an index is out of range, or recursion has used up the stack. "
            "With debug=True the index is named. Restart the process, whose memory the kernel may have damaged."
        )
        raise TaichiRuntimeError(self._fault)

    def marker(self) -> _Finished:
        return _Finished()

    def activate(self) -> None:
        pass

    def synchronize(self) -> None:
        if self._fault:  # it lasts, as on a GPU
            raise TaichiRuntimeError(self._fault)
