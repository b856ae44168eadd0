"""The driver calls of the hot paths, through ctypes: with ready arguments, that is quicker than cuda-bindings.

Each works on the default stream, needs a current context, and returns the driver's status.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ti_runtime.compiler import abi


@cache
def _entry(name: str, *argtypes: Any) -> Any:
    function = ctypes.CDLL("libcuda.so.1")[name]
    if argtypes:
        function.argtypes = argtypes
    return function


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


def launcher(function: int, task: abi.TaskAttributes, pointers: ctypes.c_void_p) -> Callable[[], int]:
    config = _LaunchConfig((task.grid_dim, 1, 1), (task.block_dim, 1, 1))
    return partial(
        _entry("cuLaunchKernelEx"), ctypes.byref(config), ctypes.c_void_p(function), ctypes.byref(pointers), None
    )


def graph_launcher(executable: int) -> Callable[[], int]:
    return partial(_entry("cuGraphLaunch"), ctypes.c_void_p(executable), None)


def downloader(target: ctypes.Array[ctypes.c_char]) -> Callable[[int, int], int]:
    """Takes a device pointer and a size, and waits for the copy."""
    return partial(_entry("cuMemcpyDtoH_v2", ctypes.c_void_p, ctypes.c_uint64, ctypes.c_size_t), target)


def uploader() -> Callable[[int, bytes, int, None], int]:
    """Takes a device pointer, the bytes, their number and None. It has read the bytes when it returns."""
    entry: Callable[..., int] = _entry(
        "cuMemcpyHtoDAsync_v2", ctypes.c_uint64, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_void_p
    )
    return entry
