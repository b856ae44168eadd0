"""A back end that runs the CUDA dialect's code on the host, so that the GPU's mappings are tested without a GPU."""

import ctypes
import functools
import itertools
import struct
from collections import Counter
from dataclasses import replace

from tests.runtime.emulator.compiler import load_kernels, load_scheduler
from ti_runtime.backends import devices
from ti_runtime.backends.cpu.backend import CpuBackend
from ti_runtime.backends.cuda.members import STEERING_SOURCE, MemberSteps
from ti_runtime.backends.protocol import address_of
from ti_runtime.compiler import abi
from ti_runtime.compiler.emit.dialects import Cuda


class EmulatedFault(AssertionError):
    """A kernel did what is an error, or undefined, on a GPU."""


class SourceAsImage:
    """An image is the source itself, and is compiled when it is loaded, as PTX is."""

    sources_at_once = 1

    def __init__(self, options):
        self.dialect = Cuda(options)

    def require_working(self):
        pass

    def compile(self, source):
        return source.encode()


class EmulatedGpu(CpuBackend):
    """An sm_90. Its memory is the CPU's, between fences, but arrays are copied to it and back as for any GPU."""

    is_host = False
    gpu_ordinal = 0
    _scheduler = None

    def __init__(self, options, disk_cache):
        super().__init__(options, disk_cache)
        self.device_name = "an emulated GPU"
        self.compiler = SourceAsImage(replace(options, compute_capability=90))
        self._cache = disk_cache
        self._seeds = itertools.count(1)  # each launch has an order of its own, the same in every run of a test
        EmulatedGpu._scheduler = EmulatedGpu._scheduler or load_scheduler(disk_cache)
        self._scheduler.launch_grid.restype = ctypes.c_char_p

    def allocate(self, size):
        return self._fenced.allocate(size, turn=0) or super().allocate(size)  # turn 0 leaves no gap before the fence

    def load_source(self, source):
        return load_kernels(source, self.compiler.dialect.options, self._cache)

    def load(self, build, name):
        return EmulatedBuild(self, build)

    def launch(self, library, task, parameter, rows=1):
        """`parameter` is the address of the kernel's one argument."""
        kernel, shape = library[f"emulated_{task.name}"], (task.grid_dim, task.block_dim, task.starts_early)
        for row in reversed(range(rows)):
            seed = ctypes.c_uint64(next(self._seeds))
            if failure := self._scheduler.launch_grid(kernel, ctypes.c_void_p(parameter), *shape, seed, row, rows):
                raise EmulatedFault(f"In {task.name}, {failure.decode()}")


class EmulatedBuild:
    """The host steps through it."""

    def __init__(self, gpu, build):
        self._gpu, self._build = gpu, build
        self._libraries = [image and gpu.load_source(image.decode()) for image in build.images]
        self._capped, self._members = Counter(), None

    def capped_loops(self):
        return self._members.capped_loops() if self._members else self._capped

    def run_members(self, frames):
        self._members = self._members or MemberSteps(self._gpu, self._build.steps, self._start_for_members)
        self._members.run(frames)

    @functools.cached_property
    def _steering(self):
        return self._gpu.load_source(STEERING_SOURCE)

    def _start_for_members(self, launch, shape, parameter):
        (blocks, rows, threads), data = shape, bytearray(parameter)
        task = launch.task if launch else abi.TaskAttributes("steer", "range_for", (), blocks, threads)
        self._gpu.launch(self._libraries[launch.image] if launch else self._steering, task, address_of(data), rows)

    def bind(self, args, timer):
        assert timer is None, "The emulator has no profiler"
        return lambda: self._run(self._build.steps, args)

    def _run(self, steps, args):
        for step in steps:
            if isinstance(step, abi.Launch):
                frame = ctypes.c_void_p(address_of(args) + step.frame_offset)
                parameter = frame.value if self._build.by_value else ctypes.addressof(frame)
                self._gpu.launch(self._libraries[step.image], step.task, parameter)
            else:
                self._loop(step, args)

    def _loop(self, loop, args):
        def may_go_on():
            if loop.flag_offset is None:
                return True
            return any(self._gpu.read(*struct.unpack_from("=Q", args, loop.flag_offset), loop.flag_size))

        count = loop.count if loop.count_offset is None else struct.unpack_from("=i", args, loop.count_offset)[0]
        for turn in range(loop.turns(count)):
            if not (loop.is_guarded and turn % 16) and not may_go_on():  # A GPU launches such turns in vain.
                return
            self._run(loop.body, args)
        if loop.flag_offset is not None and count and may_go_on():
            self._capped[loop.flag_offset] += 1


def emulate_cuda(monkeypatch):
    """From now on, `ti.init(arch=ti.cuda)` starts a program on the emulator."""
    real_start = devices.start

    def start(arch, options, disk_cache, *more):
        return EmulatedGpu(options, disk_cache) if arch == "cuda" else real_start(arch, options, disk_cache, *more)

    monkeypatch.setattr(devices, "why_no_cuda", lambda: None)
    monkeypatch.setattr(devices, "start", start)
