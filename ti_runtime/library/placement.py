"""The library that does the arithmetic of sparse matrices on the program's device, and vectors as its arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ti_runtime.arrays.dense import Dense
from ti_runtime.arrays.ndarray import Ndarray, ScalarNdarray
from ti_runtime.backends.devices import host_arrays
from ti_runtime.backends.protocol import ArrayLibrary
from ti_runtime.base.dtypes import DataType
from ti_runtime.runtime import program
from ti_runtime.runtime.view import Indirect

HOST = host_arrays()


@contextmanager
def device_library() -> Iterator[ArrayLibrary]:
    """Its work comes after all kernels so far. With no program, it is the host's."""
    if (owner := program.peek()) is None:
        yield HOST
        return
    with owner.lock, (library := owner.backend.library()).in_order():
        yield library


def memory_of(array: Dense, library: ArrayLibrary) -> Any:
    """The caller keeps `array` alive. Of a sparse or quantized field, it is a copy."""
    view = array._view
    view.program.require_current("The array")
    dense = view.readable()
    memory = library.array(dense.pointer, view.dtype.numpy, view.shape + view.element_shape, dense.byte_strides)
    return memory.copy() if isinstance(view, Indirect) else memory


def like(given: Any, values: Any, dtype: DataType, library: ArrayLibrary) -> Any:
    """An ndarray for an ndarray, and otherwise NumPy's array."""
    if not isinstance(given, Ndarray):
        return library.to_host(values).astype(dtype.numpy, copy=False)
    result = ScalarNdarray(dtype, values.shape)
    memory_of(result, library)[...] = values
    return result
