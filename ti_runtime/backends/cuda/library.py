"""CuPy, over a GPU's memory."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import cupy
import numpy as np

from ti_runtime.backends.cuda import missing_library, sparse_product
from ti_runtime.backends.cuda.fourier import GpuTransform, Plans
from ti_runtime.backends.protocol import Transform, bytes_spanned


class GpuLibrary:
    numpy: Any = cupy
    is_host = False

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal

    @cached_property
    def _plans(self) -> Plans:
        return Plans()

    def transform(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], axes: tuple[int, ...]) -> Transform:
        with self.in_order():
            return GpuTransform(self._plans, name, shape, dtype, axes)

    @cached_property
    def _sparse(self) -> Any:
        try:
            importlib.import_module("cupyx.cusparse")  # which CuPy would put off until some later call
            return importlib.import_module("cupyx.scipy.sparse")
        except ImportError as error:
            raise missing_library("A sparse matrix", "cuSPARSE", error) from None

    @cached_property
    def solvers(self) -> Any:
        try:
            return importlib.import_module("cupyx.scipy.sparse.linalg")
        except ImportError as error:
            raise missing_library("SparseCG", "cuSPARSE and cuBLAS", error) from None

    def csr(self, entries: Any, shape: tuple[int, int]) -> Any:
        return self._sparse.csr_matrix(entries, shape)

    def product(self, matrix: Any, vector: Any) -> Any:
        return sparse_product.product(matrix, vector)

    def to_host(self, array: Any) -> Any:
        with self.in_order():
            return array.get()

    def array(self, pointer: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        size = bytes_spanned(dtype, shape, strides)
        with self.in_order():
            if not size:
                return cupy.empty(shape, dtype)
            memory = cupy.cuda.UnownedMemory(pointer, size, None, self._ordinal)
            return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)

    @contextmanager
    def in_order(self) -> Iterator[None]:
        """The caller may have made another device or stream CuPy's current one."""
        with cupy.cuda.Device(self._ordinal), cupy.cuda.Stream.null:
            yield
