"""Captures the work that CuPy would put on a stream, as a graph that can be a node of ours.

Such a graph holds addresses. So the arrays that CuPy makes on the way come from memory that lives as long as it does.
"""

import weakref
from collections.abc import Callable
from typing import Any

import cupy
from cuda.bindings import driver

from ti_runtime.backends.cuda.device import Device, releases_held_back
from ti_runtime.backends.protocol import CaptureError, Memory

_Type = driver.CUgraphNodeType
_FIT_FOR_LOOPS = {  # what the body of a conditional node may hold
    _Type.CU_GRAPH_NODE_TYPE_KERNEL,
    _Type.CU_GRAPH_NODE_TYPE_MEMCPY,
    _Type.CU_GRAPH_NODE_TYPE_MEMSET,
    _Type.CU_GRAPH_NODE_TYPE_EMPTY,
}


class Captured:
    """A graph, and all that it needs to stay alive."""

    def __init__(self, device: Device, graph: Any, work: Callable[[], None], memory: list[Memory]) -> None:
        self.graph, self._work, self._memory = graph, work, memory
        device.on_collect(self, driver.cuGraphDestroy, graph)


class Capturer:
    """All captured graphs take turns on one stream, so they share their temporary memory."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._temporaries: weakref.WeakSet[Memory] = weakref.WeakSet()
        with cupy.cuda.Device(device.ordinal):
            # The default stream cannot be captured, nor be used while a stream that waits for it is.
            self._stream = cupy.cuda.Stream(non_blocking=True)

    def _temporary(self, size: int, taken: list[Memory]) -> Any:
        # A much larger block could outlive the routine that needed it.
        free = [each for each in self._temporaries if size <= each.size <= 2 * size and each not in taken]
        taken.append(memory := min(free, key=lambda each: each.size) if free else self._device.allocate(size))
        self._temporaries.add(memory)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(memory.pointer, size, memory, self._device.ordinal), 0)

    def capture(self, work: Callable[[], None]) -> Captured:
        """None of the work is done."""
        device, stream = self._device, driver.CUstream(self._stream.ptr)
        taken: list[Memory] = []
        allocator = cupy.cuda.using_allocator(lambda size: self._temporary(size, taken))
        with releases_held_back(), cupy.cuda.Device(device.ordinal), self._stream, allocator:
            # Only this mode lets CuPy allocate, and load the kernels that it has not used before.
            device.call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                work()
            except RuntimeError as error:  # as are all of CUDA's in CuPy
                raise CaptureError(str(error)) from error
            finally:
                status, graph = driver.cuStreamEndCapture(stream)
                captured = None if status else Captured(device, graph, work, taken)
        if captured is None:
            raise CaptureError(status.name)
        count = device.call(driver.cuGraphGetNodes, graph, 0)[1]
        nodes = device.call(driver.cuGraphGetNodes, graph, count)[0] if count else []
        if unfit := {device.call(driver.cuGraphNodeGetType, node) for node in nodes} - _FIT_FOR_LOOPS:
            raise CaptureError(f"it makes a node of the type {unfit.pop().name}")
        return captured
