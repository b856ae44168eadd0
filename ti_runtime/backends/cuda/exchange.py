"""Lending device memory to other libraries and borrowing theirs, in stream order."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
from cupy.cuda import runtime


@contextmanager
def _on_our_stream(ordinal: int) -> Iterator[None]:
    with cupy.cuda.Device(ordinal), cupy.cuda.Stream.null:
        yield


def order(ordinal: int, earlier: int, later: int) -> None:
    """Makes what is put on the stream `later` from now on wait for what is on `earlier` now. Ours is 0."""
    with cupy.cuda.Device(ordinal):
        event = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
        try:
            runtime.eventRecord(event, earlier)
            runtime.streamWaitEvent(later, event)
        finally:
            runtime.eventDestroy(event)


def ordinal_of(pointer: int) -> int:
    return int(runtime.pointerGetAttributes(pointer).device)


def from_dlpack(value: Any, ordinal: int) -> Any:
    """A CuPy array over the same memory, which is ready on our stream."""
    with _on_our_stream(ordinal):
        return cupy.from_dlpack(value)


def to_dlpack(owner: Any, ordinal: int, **options: Any) -> Any:
    """A capsule for what has a `__cuda_array_interface__`. The consumer's stream is made to wait for ours."""
    with _on_our_stream(ordinal):
        return cupy.asarray(owner).__dlpack__(**options)


def move(ordinal: int, target: int, source: int, size: int) -> None:
    """Copies between the memory of this GPU and any other, when all that the GPU was given is done."""
    with cupy.cuda.Device(ordinal):
        runtime.deviceSynchronize()
        runtime.memcpy(target, source, size, runtime.memcpyDefault)
        runtime.deviceSynchronize()
