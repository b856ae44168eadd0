"""Loads builds into the process, and runs them through the native driver."""

import _ctypes
import ctypes
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from ti_runtime.backends.cpu.pool import Driver, load_library
from ti_runtime.backends.protocol import Timer, address_of
from ti_runtime.compiler import abi


class Replay:
    def __init__(self, build: abi.Build, driver: Driver, threads: int, fail: Callable[[abi.Step], NoReturn]) -> None:
        self._driver, self._threads, self._fail = driver, threads, fail
        self._libraries = [load_library(image) if image else None for image in build.images]
        for library in filter(None, self._libraries):
            weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
        self._steps: list[abi.Step] = []
        self._capped: defaultdict[int, ctypes.c_int64] = defaultdict(ctypes.c_int64)
        self._table = np.array(self._rows(build.steps), np.int64)

    def _rows(self, steps: Sequence[abi.Step]) -> list[tuple[int, ...]]:
        rows: list[tuple[int, ...]] = []
        for step in steps:
            self._steps.append(step)
            if isinstance(step, abi.Launch):
                entry = getattr(self._libraries[step.image], step.task.name)
                rows.append((ctypes.c_void_p.from_buffer(entry).value or 0, step.frame_offset, 0, 0, -1, -1, 0))
            else:
                body = self._rows(step.body)
                count, flag = (-1 if offset is None else offset for offset in (step.count_offset, step.flag_offset))
                capped = ctypes.addressof(self._capped[flag]) if flag >= 0 else 0
                rows += [(0, capped, len(body), step.count, count, flag, step.flag_size), *body]
        return rows

    def capped_loops(self) -> dict[int, int]:
        return {flag: count.value for flag, count in self._capped.items()}

    def bind(self, args: bytearray, timer: Timer | None) -> Callable[[], None]:
        table, pointer = ctypes.c_void_p(self._table.ctypes.data), ctypes.c_void_p(address_of(args))
        run = partial(self._driver, table, ctypes.c_int64(len(self._table)), pointer, self._threads)
        without_timings = partial(run, None)

        def run_untimed() -> None:
            if row := without_timings():
                self._fail(self._steps[row - 1])

        if timer is None:
            return run_untimed

        def run_timed() -> None:
            timings = np.zeros((len(self._table), 2))
            if row := run(ctypes.c_void_p(timings.ctypes.data)):
                self._fail(self._steps[row - 1])
            for step, (runs, seconds) in zip(self._steps, timings.tolist(), strict=True):
                if runs and isinstance(step, abi.Launch):
                    timer(step.task, int(runs), seconds)

        return run_timed
