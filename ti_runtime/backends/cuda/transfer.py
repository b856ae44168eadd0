"""Downloads that overlap later launches: a copy on the device, then one to pinned memory on a second stream."""

import ctypes
import threading
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from cuda.bindings import driver

from ti_runtime.backends.cuda.device import STREAM, Device, Event
from ti_runtime.backends.protocol import HostArray, Memory

_SLACK = 256 << 20  # how far all buffers together may exceed the most that were in use at once
_SMALL = 1 << 20  # copied straight to the host: the wait is shorter than a second copy's overhead


@dataclass(frozen=True, eq=False)
class _Route:
    pinned: ctypes.Array[ctypes.c_char]
    staging: Memory | None


class Downloads:
    """Keeps released buffers for the next download of the same size, as pinning memory is slow."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._stream = device.call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        device.on_collect(self, driver.cuStreamDestroy, self._stream)
        self._spares: list[_Route] = []  # the oldest first
        self._in_use = self._most_in_use = 0  # bytes
        self._lock = threading.Lock()

    def _route(self, size: int) -> _Route:
        with self._lock:
            self._in_use += size
            self._most_in_use = max(self._most_in_use, self._in_use)
            for route in self._spares:
                if len(route.pinned) == size:
                    self._spares.remove(route)
                    return route
            while sum(len(route.pinned) for route in self._spares) > self._most_in_use - self._in_use + _SLACK:
                del self._spares[0]
        staging = None
        with suppress(MemoryError):  # on a full device, later launches wait for the whole copy
            staging = self._device.allocate(size) if size > _SMALL else None
        return _Route(self._device.allocate_pinned(size), staging)

    def give_back(self, route: _Route) -> None:
        with self._lock:
            self._in_use -= len(route.pinned)
            self._spares.append(route)

    def start(self, pointer: int, size: int) -> "Download":
        device, route, stream = self._device, self._route(size), STREAM
        if route.staging:
            device.call(driver.cuMemcpyDtoDAsync, route.staging.pointer, pointer, size, STREAM)
            pointer, stream, copied = route.staging.pointer, self._stream, Event(device)
            device.call(driver.cuStreamWaitEvent, stream, copied.handle, 0)
        device.call(driver.cuMemcpyDtoHAsync, ctypes.addressof(route.pinned), pointer, size, stream)
        return Download(self, route, Event(device, stream))


class Download:
    def __init__(self, downloads: Downloads, route: _Route, done: Event) -> None:
        self._downloads, self._done = downloads, done
        self._route: _Route | None = route

    def result(self) -> HostArray:
        assert self._route is not None, "the transfer was released"
        self._done.wait()
        return np.frombuffer(memoryview(self._route.pinned), np.uint8)

    def release(self) -> None:
        route, self._route = self._route, None
        if route:
            self._done.wait()
            self._downloads.give_back(route)
