"""One GPU's context: checked driver calls from any thread, and memory."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
from cuda.bindings import driver

from ti_runtime.backends.cuda import INSTALL_CUDA_12
from ti_runtime.backends.protocol import Memory
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.compiler import abi

# All work goes to the legacy default stream, which CuPy and PyTorch use too unless told otherwise.
STREAM = driver.CUstream(0)
_Status = driver.CUresult
_INSUFFICIENT_DRIVER = 35  # cudaErrorInsufficientDriver


class _Thread(threading.local):
    has_context = False  # without one, some driver calls crash the process


class _Block:
    """Stands for an allocation, which is freed when this is collected."""


def _current_device() -> Any:
    try:
        return cupy.cuda.Device()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status != _INSUFFICIENT_DRIVER:
            raise
        raise TaichiRuntimeError(f"CuPy is for a newer CUDA than the NVIDIA driver: {INSTALL_CUDA_12}.") from None


def make_current(ordinal: int) -> None:
    try:
        cupy.cuda.Device(ordinal).use()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise TaichiRuntimeError(f"Cannot use GPU {ordinal}: {error}") from None


class Device:
    """CuPy's current device."""

    def __init__(self) -> None:
        self.recent = ""  # what was launched last, to name in errors that arrive later
        self.context = None
        self.thread = _Thread()
        chosen = _current_device()
        self.ordinal: int = chosen.id
        self.call(driver.cuInit, 0)
        self._handle = self.call(driver.cuDeviceGet, self.ordinal)
        self.context = self.call(driver.cuDevicePrimaryCtxRetain, self._handle)
        self.call(driver.cuCtxSetCurrent, self.context)
        self.name: str = self.call(driver.cuDeviceGetName, 256, self._handle).split(b"\0")[0].decode()
        self.compute_capability = int(chosen.compute_capability)
        self.driver_version: int = self.call(driver.cuDriverGetVersion)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls the driver, and returns what it gives besides its status.

        Hot paths call the driver directly, and come here only if the thread has no context or that call failed.
        """
        if self.context is not None:
            driver.cuCtxSetCurrent(self.context)
            self.thread.has_context = True
        status, *results = function(*args)
        if status:
            raise self._failure(status, function.__name__)
        return results[0] if len(results) == 1 else results

    def activate(self) -> None:
        """Makes this the thread's GPU again. Other threads may have another's context too, so each sets it anew."""
        self.thread = _Thread()
        driver.cuCtxSetCurrent(self.context)

    def _failure(self, status: Any, function: str) -> Exception:
        text = f"{function} failed with {status.name}: {driver.cuGetErrorString(status)[1].decode()}"
        if status == _Status.CUDA_ERROR_OUT_OF_MEMORY:
            return MemoryError(text)
        return TaichiRuntimeError(text + (f". The last launch was of {self.recent}." if self.recent else ""))

    def on_collect(self, owner: object, function: Callable[[Any], Any], handle: Any) -> None:
        """Gives `handle` back when `owner` goes, once the work that may use it is done."""
        weakref.finalize(owner, _release, self.context, function, handle).atexit = False

    def allocate(self, size: int) -> Memory:
        padded = abi.align(max(size, 1), 16)
        # Not from CuPy's pool, so that the memory returns to the device when the array is dropped.
        try:
            pointer = int(self.call(driver.cuMemAlloc, min(padded, 1 << 62)))
        except MemoryError:
            free = self.call(driver.cuMemGetInfo)[0]
            raise MemoryError(f"Cannot allocate {size:,} bytes on {self.name}, which has {free:,} free") from None
        memory = Memory(pointer, size, _Block())
        self.on_collect(memory.base, driver.cuMemFree, pointer)
        self.call(driver.cuMemsetD8Async, pointer, 0, padded, STREAM)
        return memory

    def allocate_pinned(self, size: int) -> ctypes.Array[ctypes.c_char]:
        address = int(self.call(driver.cuMemHostAlloc, max(size, 1), 0))
        block = (ctypes.c_char * size).from_address(address)
        self.on_collect(block, driver.cuMemFreeHost, address)
        return block


_releasing = threading.RLock()  # The collector may start a release within another.
_held_back: list[list[tuple[Any, ...]]] = []  # for each capture that is under way


@contextmanager
def releases_held_back() -> Iterator[None]:
    """A release waits for the whole context. That would break the capture of a stream, on whichever thread it came."""
    with _releasing:
        _held_back.append([])
    try:
        yield
    finally:
        with _releasing:
            for arguments in _held_back.pop():
                _release(*arguments)


def _release(context: Any, function: Callable[[Any], Any], handle: Any) -> None:
    with _releasing:
        if _held_back:
            _held_back[-1].append((context, function, handle))
        else:
            _release_now(context, function, handle)


def _release_now(context: Any, function: Callable[[Any], Any], handle: Any) -> None:
    # Statuses are dropped: nobody could catch them here, and a broken context reports itself at the next call.
    driver.cuCtxPushCurrent(context)
    if function is not driver.cuEventDestroy:
        driver.cuCtxSynchronize()
    function(handle)
    driver.cuCtxPopCurrent()


class Event:
    """The point that a stream has reached in its queue."""

    def __init__(self, device: Device, stream: Any = STREAM, timed: bool = False) -> None:
        flags = driver.CUevent_flags
        self._device = device
        self.handle = device.call(
            driver.cuEventCreate, flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING
        )
        device.on_collect(self, driver.cuEventDestroy, self.handle)
        device.call(driver.cuEventRecord, self.handle, stream)

    def wait(self) -> None:
        self._device.call(driver.cuEventSynchronize, self.handle)

    def is_reached(self) -> bool:
        """Also if the work before it has failed, which whoever waits next is told."""
        return bool(driver.cuEventQuery(self.handle)[0] != driver.CUresult.CUDA_ERROR_NOT_READY)
