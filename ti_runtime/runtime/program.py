"""The current program: one device, its settings, and the state that all kernels share."""

import os
import struct
import threading
import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NoReturn, Protocol

from ti_runtime.backends import devices
from ti_runtime.backends.cache import DiskCache, default_folder
from ti_runtime.backends.protocol import Memory
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.base.options import Options
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.arrays import ArrayFactory, DeclaredFields
from ti_runtime.runtime.config import Arch, Config
from ti_runtime.runtime.profiler import Profile


class Resource(Protocol):
    def _release(self) -> None:
        """Drops what belongs to a program that has ended."""


def options_of(config: Config) -> Options:
    return Options(config.advanced_optimization, config.fast_math, config.cpu_max_num_threads)


def cache_of(config: Config) -> DiskCache:
    folder = Path(config.offline_cache_file_path or default_folder()).absolute()
    return DiskCache(folder if config.offline_cache else None, config.offline_cache_max_size_of_files)


def name_of(arch: Arch) -> str:
    """As `devices` and modules know it."""
    return "cpu" if arch is Arch.cpu else arch.name


class Program:
    """Whoever compiles, launches or transfers holds `lock`."""

    def __init__(self, config: Config, arrays: ArrayFactory) -> None:
        self.config = config
        self.arrays, self.fields = arrays, DeclaredFields()
        self.backend = devices.start(
            name_of(config.arch), options_of(config), cache_of(config), config.cuda_stack_limit
        )
        self.lock = threading.RLock()
        self.alive = True
        self.is_current = True  # False once it has ended, and while it is set aside
        self.profile = Profile() if config.kernel_profiler else None
        self.resources: weakref.WeakSet[Resource] = weakref.WeakSet()
        self.kernel_shortcuts: weakref.WeakSet[Resource] = weakref.WeakSet()  # which launch without asking whose turn
        self.builtin_launchers: dict[Hashable, Any] = {}  # of our own kernels, which fill, copy and convert
        self._shared: dict[ir.Buffer, Memory] = {}
        self.set_seed(config.random_seed)

    def shared(self, buffer: ir.Buffer) -> int:
        """The address of `ir.RANDOM_STATE`, `ir.LOG` or `ir.FAULT`."""
        if buffer not in self._shared:
            assert buffer.layout is not None
            self._shared[buffer] = self.backend.allocate(buffer.layout.span(1) * buffer.dtype.size)
        return self._shared[buffer].pointer

    def set_seed(self, seed: int) -> None:
        with self.lock:
            self.config.random_seed = seed
            self.backend.write(self.shared(ir.RANDOM_STATE), struct.pack("=Q", seed % (1 << 64)))

    @property
    def launch_number(self) -> int:
        """How many kernels that draw random numbers have run."""
        with self.lock:
            return int(struct.unpack("=Q", self.backend.read(self.shared(ir.RANDOM_STATE) + 8, 8))[0])

    @launch_number.setter
    def launch_number(self, number: int) -> None:
        with self.lock:
            self.backend.write(self.shared(ir.RANDOM_STATE) + 8, struct.pack("=Q", number))

    def require_alive(self, what: str) -> None:
        if not self.alive:
            raise TaichiRuntimeError(f"{what} belongs to a program that ti.init() or ti.reset() has since ended")

    def require_current(self, what: str) -> None:
        if not self.is_current:
            self.refuse_elsewhere(what)

    def refuse_elsewhere(self, what: str) -> NoReturn:
        """For something of this program's that is used in another."""
        self.require_alive(what)
        raise TaichiRuntimeError(f"{what} belongs to another program: a job and its caller each have their own")

    def end(self) -> None:
        with self.lock:
            self.alive = self.is_current = False
            self.builtin_launchers.clear()
            for resource in list(self.resources):
                resource._release()


_current: Program | None = None


def peek() -> Program | None:
    return _current


def current() -> Program:
    if _current is None:
        raise TaichiRuntimeError("There is no program yet: maybe you forgot to call `ti.init()` first?")
    return _current


def start(config: Config, arrays: ArrayFactory) -> None:
    global _current
    reset()
    _current = Program(config, arrays)


def reset() -> None:
    """Ends the current program, and frees its arrays, fields and compiled kernels."""
    global _current
    ended, _current = _current, None
    if ended:
        ended.end()


def switch_to(wanted: Program | None) -> Program | None:
    """Makes another program the current one, and gives the last, which lives on."""
    global _current
    last, _current = _current, wanted
    if last:
        last.is_current = False
        for shortcuts in list(last.kernel_shortcuts):
            shortcuts._release()
    if wanted:
        wanted.is_current = True
        wanted.backend.activate()
    return last


def sync() -> None:
    """Waits until everything launched so far is done."""
    if program := _current:
        with program.lock:
            program.backend.synchronize()


def _renew_lock() -> None:
    """In a forked child, the thread that held the lock is gone."""
    if _current:
        _current.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
