"""The current program: one device, its settings, and the state that all kernels share."""

import atexit
import os
import struct
import threading
import weakref
from collections.abc import Callable, Hashable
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
from ti_runtime.runtime.recording.calls import Call, Policy
from ti_runtime.runtime.recording.queue import CallQueue, Planner
from ti_runtime.runtime.startup import is_for_a_job

_SWITCH_SECONDS = 0.5  # A thread that a job has left behind may be in a kernel that never ends.


class Resource(Protocol):
    def _release(self) -> None:
        """Drops what belongs to a program that has ended."""


def options_of(config: Config) -> Options:
    skipped = frozenset(["persist"] if config.kernel_profiler else [])  # It would leave one row for many kernels.
    return Options(config.advanced_optimization, config.fast_math, config.cpu_max_num_threads, skipped=skipped)


def cache_of(config: Config) -> DiskCache:
    folder = Path(config.offline_cache_file_path or default_folder()).absolute()
    return DiskCache(folder if config.offline_cache else None, config.offline_cache_max_size_of_files)


def name_of(arch: Arch) -> str:
    """As `devices` and modules know it."""
    return "cpu" if arch is Arch.cpu else arch.name


def _why_not_recording(config: Config) -> str:
    """Under `debug` each call is checked as it runs, and the profiler is to time the kernels as they were called."""
    for option, value in (("record_calls", False), ("debug", True), ("kernel_profiler", True)):
        if getattr(config, option) == value:
            return f"{option} is {value}"
    return ""


MakePlanner = Callable[["Program", Policy], Planner]  # It launches, so its class comes later than this one.


class Program:
    """Whoever compiles, launches or transfers holds `lock`."""

    def __init__(self, config: Config, arrays: ArrayFactory, make_planner: MakePlanner) -> None:
        self.config = config
        self.arrays, self.fields = arrays, DeclaredFields()
        self.backend = devices.start(
            name_of(config.arch), options_of(config), cache_of(config), config.cuda_stack_limit
        )
        self.why_not_recording, policy = _why_not_recording(config), Policy.usual(self.backend.is_host, is_for_a_job())
        self.queue = CallQueue(self.backend, make_planner(self, policy), policy)
        self.alive = True
        self.watcher: Any = None  # the open `ti.ad.Tape` or `FwdMode`, which launches and writes pass through
        self.is_current = True  # False once it has ended, and while it is set aside
        self.profile = Profile() if config.kernel_profiler else None
        self.resources: weakref.WeakSet[Resource] = weakref.WeakSet()
        self.kernel_shortcuts: weakref.WeakSet[Resource] = weakref.WeakSet()  # which launch without asking whose turn
        self.builtin_launchers: dict[Hashable, Any] = {}  # of our own kernels, which fill, copy and convert
        self.builtin_calls: dict[Hashable, tuple[Any, Call | None]] = {}  # of fills and copies, by their arrays
        self._shared: dict[ir.Buffer, Memory] = {}
        self.set_seed(config.random_seed)

    @property
    def lock(self) -> threading.RLock:
        """To ask for it launches the calls that wait in the queue, so whoever holds it can see all that they did.

        Only a call that may join the queue takes `queue.mutex`, which is the same lock, without that.
        """
        queue = self.queue
        if queue.is_open or queue.waiting:
            with queue.mutex:
                queue.close()
        return queue.mutex

    def allocate(self, size: int) -> Memory:
        """For an array. Recording must not be the reason why one does not fit."""
        with self.lock:
            try:
                return self.backend.allocate(size)
            except MemoryError:
                if not self.queue.planner.release_memory():
                    raise
            return self.backend.allocate(size)

    def forget_shortcuts(self) -> None:
        """The next call of each kernel looks at its arguments anew."""
        for shortcuts in list(self.kernel_shortcuts):
            shortcuts._release()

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
        with self.queue.mutex:
            try:
                if self.alive:
                    self.queue.close()
            finally:
                self.alive = self.is_current = False
                self.queue.end()
                self.builtin_launchers.clear()
                self.builtin_calls.clear()
                for resource in list(self.resources):
                    resource._release()


_current: Program | None = None


def peek() -> Program | None:
    return _current


def current() -> Program:
    if _current is None:
        raise TaichiRuntimeError("There is no program yet: maybe you forgot to call `ti.init()` first?")
    return _current


def start(config: Config, arrays: ArrayFactory, make_planner: MakePlanner) -> None:
    global _current
    reset()
    _current = Program(config, arrays, make_planner)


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
        last.forget_shortcuts()
        last.queue.flush_quietly(_SWITCH_SECONDS)
    if wanted:
        wanted.is_current = True
        wanted.backend.activate()
    return last


def sync() -> None:
    """Waits until everything launched so far is done."""
    if program := _current:
        with program.lock:
            program.backend.synchronize()


def _on_current_queue(method: Callable[[CallQueue], None]) -> Callable[[], None]:
    """The queue of a program that is set aside is empty."""
    return lambda: method(_current.queue) if _current else None


os.register_at_fork(
    before=_on_current_queue(CallQueue.before_fork), after_in_child=_on_current_queue(CallQueue.after_fork)
)
atexit.register(_on_current_queue(CallQueue.before_exit))
