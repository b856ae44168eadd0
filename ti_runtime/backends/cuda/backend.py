"""A GPU as a device."""

import ctypes
import itertools
from dataclasses import replace
from functools import cached_property
from typing import Any

from cuda.bindings import driver

from ti_runtime.backends.cache import DiskCache
from ti_runtime.backends.cuda import quick
from ti_runtime.backends.cuda.capture import Capturer
from ti_runtime.backends.cuda.compiler import CudaCompiler
from ti_runtime.backends.cuda.device import STREAM, Device, Event
from ti_runtime.backends.cuda.library import GpuLibrary
from ti_runtime.backends.cuda.replay import Module, Replay
from ti_runtime.backends.cuda.texture import ArrayTexels
from ti_runtime.backends.cuda.transfer import Download, Downloads
from ti_runtime.backends.protocol import Compiler, HostArray, Memory, TexelFormat, Texels
from ti_runtime.base.options import Options
from ti_runtime.compiler import abi

_MAILBOX = 4096
_STACK_BYTES = 8192  # for each thread of a kernel that recurses


class CudaBackend:
    is_host = False

    def __init__(self, options: Options, disk_cache: DiskCache, stack_bytes: int) -> None:
        self._stack_bytes = stack_bytes or _STACK_BYTES
        self.device = Device()
        self.device_name = self.device.name
        self.gpu_ordinal: int | None = self.device.ordinal
        # Texels have no address, but arrays are told apart by theirs: each texture gets a stretch that no memory has.
        self._texture_addresses = itertools.count(1 << 62, 1 << 40)
        options = replace(options, compute_capability=self.device.compute_capability)
        self.compiler: Compiler = CudaCompiler(options, disk_cache)
        self._library = GpuLibrary(self.device.ordinal)
        self._own_modules: dict[str, Module] = {}
        self._mailbox = self.device.allocate_pinned(_MAILBOX)  # used under the program's lock
        self._received = memoryview(self._mailbox)
        self._download, self._upload = quick.downloader(self._mailbox), quick.uploader()

    @cached_property
    def _downloads(self) -> Downloads:
        return Downloads(self.device)

    @cached_property
    def _capturer(self) -> Capturer:
        return Capturer(self.device)

    def _own_kernel(self, source: str, name: str) -> Any:
        if source not in self._own_modules:
            self._own_modules[source] = Module(self.device, self.compiler.compile(source))
        return self._own_modules[source].function(name)

    def free_memory(self) -> int:
        return int(self.device.call(driver.cuMemGetInfo)[0])

    def allocate(self, size: int) -> Memory:
        return self.device.allocate(size)

    def allocate_texels(self, shape: tuple[int, ...], texel: TexelFormat) -> Texels:
        return ArrayTexels(self.device, shape, texel, next(self._texture_addresses))

    def upload(self, pointer: int, source: HostArray) -> None:
        if source.nbytes:
            self.device.call(driver.cuMemcpyHtoD, pointer, source.ctypes.data, source.nbytes)

    def download(self, target: HostArray, pointer: int) -> None:
        if target.nbytes:
            self.device.call(driver.cuMemcpyDtoH, target.ctypes.data, pointer, target.nbytes)

    def read(self, pointer: int, size: int) -> bytes:
        if size > _MAILBOX:
            data = ctypes.create_string_buffer(size)
            self.device.call(driver.cuMemcpyDtoH, ctypes.addressof(data), pointer, size)
            return data.raw
        if not self.device.thread.has_context or self._download(pointer, size):
            self.device.call(driver.cuMemcpyDtoH, ctypes.addressof(self._mailbox), pointer, size)
        return self._received[:size].tobytes()

    def write(self, pointer: int, data: bytes) -> None:
        if not self.device.thread.has_context or self._upload(pointer, data, len(data), None):
            self.device.call(driver.cuMemcpyHtoDAsync, pointer, data, len(data), STREAM)

    def start_download(self, pointer: int, size: int) -> Download:
        return self._downloads.start(pointer, size)

    def load(self, build: abi.Build, name: str) -> Replay:
        stack = driver.CUlimit.CU_LIMIT_STACK_SIZE
        if build.recurses and self.device.call(driver.cuCtxGetLimit, stack) < self._stack_bytes:
            self.device.call(driver.cuCtxSetLimit, stack, self._stack_bytes)
        if build.recurses:
            name += f", whose recursion may need more than cuda_stack_limit={self._stack_bytes} bytes"
        return Replay(self.device, build, name, self, self._own_kernel, lambda work: self._capturer.capture(work))

    def load_capturing(self, build: abi.Build, name: str) -> Replay:
        return self.load(build, name)

    def library(self) -> GpuLibrary:
        return self._library

    def offer_driver(self, image: bytes) -> None:
        """NVIDIA's own driver is the only one that it needs."""

    def marker(self) -> Event:
        return Event(self.device)

    def activate(self) -> None:
        self.device.activate()

    def synchronize(self) -> None:
        self.device.call(driver.cuStreamSynchronize, STREAM)
