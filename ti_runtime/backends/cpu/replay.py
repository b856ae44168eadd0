"""Loads builds into the process, and runs them through the native driver."""

import _ctypes
import ctypes
import struct
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from ti_runtime.backends.cpu.pool import Driver, load_library
from ti_runtime.backends.protocol import HostArray, Timer, address_of
from ti_runtime.compiler import abi

_COUNT = 3  # a column of the driver's table


class Replay:
    def __init__(
        self,
        build: abi.Build,
        driver: Driver,
        threads: int,
        fail: Callable[[abi.Step], NoReturn],
        members_task: Callable[[], int],
    ) -> None:
        self._driver, self._threads, self._fail, self._members_task = driver, threads, fail, members_task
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
                offsets = None if step.divisor else step.count_offset, step.flag_offset
                count, flag = (-1 if offset is None else offset for offset in offsets)
                capped = ctypes.addressof(self._capped[flag]) if flag >= 0 else 0
                rows += [(0, capped, len(body), step.count, count, flag, step.flag_size), *body]
        return rows

    def capped_loops(self) -> dict[int, int]:
        return {flag: count.value for flag, count in self._capped.items()}

    def run_members(self, frames: HostArray) -> None:
        """Each thread takes whole members. Fewer members than threads take turns with the whole pool."""
        if len(frames) < self._threads or not self._steps:
            for frame in frames:
                args = bytearray(frame.data)  # The launch holds only its address.
                self.bind(args, None)()
            return
        rows = np.pad(self._table, [(0, 0), (0, 2)])  # as in members.cpp
        for row, loop in enumerate(self._steps):
            if isinstance(loop, abi.Loop) and loop.divisor:
                count_offset = -1 if loop.count_offset is None else loop.count_offset
                rows[row, [_COUNT, _COUNT + 1, -2, -1]] = loop.count, count_offset, loop.divisor, loop.is_remainder
        members = np.array([rows.ctypes.data, len(rows), frames.ctypes.data, frames.shape[1], len(frames)], np.int64)
        table = np.array([self._members_task(), 0, 0, 0, -1, -1, 0], np.int64)
        pointers = [ctypes.c_void_p(each.ctypes.data) for each in (table, members)]
        if self._driver(pointers[0], ctypes.c_int64(1), pointers[1], self._threads, None):
            self._fail(abi.Loop(()))

    def _run_divided(
        self, loops: Sequence[tuple[int, abi.Loop]], args: bytearray, run: Callable[[object], int], timings: object
    ) -> int:
        """The driver does not divide counts, so these loops get theirs as constants."""
        for row, loop in loops:
            self._table[row, _COUNT] = loop.turns(struct.unpack_from("=i", args, loop.count_offset or 0)[0])
        return run(timings)

    def bind(self, args: bytearray, timer: Timer | None) -> Callable[[], None]:
        table, pointer = ctypes.c_void_p(self._table.ctypes.data), ctypes.c_void_p(address_of(args))
        run = partial(self._driver, table, ctypes.c_int64(len(self._table)), pointer, self._threads)
        if divided := [(row, s) for row, s in enumerate(self._steps) if isinstance(s, abi.Loop) and s.divisor]:
            run = partial(self._run_divided, divided, args, run)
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
