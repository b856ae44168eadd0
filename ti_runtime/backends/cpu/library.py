"""NumPy and SciPy, over the CPU's memory."""

import ctypes
import importlib
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import Transform, bytes_spanned

_SLAB_BYTES = 512 << 10


class HostLibrary:
    numpy: Any = np
    is_host = True

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def transform(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], axes: tuple[int, ...]) -> Transform:
        module = importlib.import_module("scipy.fft")  # It takes a third of a second.
        sizes = [shape[axis] for axis in axes] if name == "irfft" else None
        some = {} if axes == tuple(range(len(shape))) and not sizes else {"s": sizes, "axes": axes}  # slow to check
        function = partial(getattr(module, f"{name}n"), **some, workers=self._threads)

        def transform(source: Any, target: Any) -> Any:
            is_large = name == "rfft" and target is not None and target.nbytes > 2 * self._threads * _SLAB_BYTES
            if is_large and axes[-1] and len(target) >= self._threads and not np.may_share_memory(source, target):
                return self._rfft_in_slabs(module, source, target, axes)
            if target is None or name.endswith("rfft"):
                return function(source)
            if target is not source:
                target[...] = source
            result = function(target, overwrite_x=True)
            return target if np.may_share_memory(result, target) else result

        return transform

    def _rfft_in_slabs(self, fft: Any, source: Any, target: Any, axes: tuple[int, ...]) -> Any:
        """SciPy gives a real transform in a new array. That of a slab is still in the cache when it is copied."""
        rows = max(1, _SLAB_BYTES * len(target) // target.nbytes)

        def transform_slab(start: int) -> None:
            target[start : start + rows] = fft.rfft(source[start : start + rows], axis=axes[-1], workers=1)

        with importlib.import_module("concurrent.futures").ThreadPoolExecutor(self._threads) as threads:
            list(threads.map(transform_slab, range(0, len(target), rows)))
        result = fft.fftn(target, axes=axes[:-1], overwrite_x=True, workers=self._threads)
        return target if np.may_share_memory(result, target) else result

    @property
    def solvers(self) -> Any:
        return importlib.import_module("scipy.sparse.linalg")

    def csr(self, entries: Any, shape: tuple[int, int]) -> Any:
        return importlib.import_module("scipy.sparse").csr_array(entries, shape)

    def product(self, matrix: Any, vector: Any) -> Any:
        return matrix @ vector

    def to_host(self, array: Any) -> Any:
        return array

    def array(self, pointer: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        size = bytes_spanned(dtype, shape, strides)
        memory: Any = (ctypes.c_char * size).from_address(pointer)
        return np.ndarray(shape, dtype, memory, 0, strides) if size else np.empty(shape, dtype)

    def in_order(self) -> AbstractContextManager[object]:
        return nullcontext()
