"""`protocol.GpuExchange`, through CuPy: sharing device memory with other libraries, in stream order."""

from typing import Any

import cupy
from cupy.cuda import runtime


def order(ordinal: int, earlier: int, later: int) -> None:
    with cupy.cuda.Device(ordinal):
        event = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
        try:
            runtime.eventRecord(event, earlier)
            runtime.streamWaitEvent(later, event)
        finally:
            runtime.eventDestroy(event)


def ordinal_of(pointer: int) -> int:
    return int(runtime.pointerGetAttributes(pointer).device)


class _ForOurStream:
    """Asks a producer for our stream, while CuPy's current one stays as it is: the producer may be working on that."""

    def __init__(self, value: Any) -> None:
        self._value, self.__dlpack_device__ = value, value.__dlpack_device__

    def __dlpack__(self, **options: Any) -> Any:
        return self._value.__dlpack__(**options | {"stream": 1})


def from_dlpack(value: Any, ordinal: int) -> Any:
    with cupy.cuda.Device(ordinal):
        return cupy.from_dlpack(_ForOurStream(value))


def to_dlpack(owner: Any, ordinal: int, **options: Any) -> Any:
    with cupy.cuda.Device(ordinal), cupy.cuda.Stream.null:
        return cupy.asarray(owner).__dlpack__(**options)


def move(ordinal: int, target: int, source: int, size: int) -> None:
    with cupy.cuda.Device(ordinal):
        runtime.deviceSynchronize()
        runtime.memcpy(target, source, size, runtime.memcpyDefault)
        runtime.deviceSynchronize()
