"""NumPy and SciPy, over the CPU's memory."""

import ctypes
import importlib
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import bytes_spanned


class HostLibrary:
    numpy: Any = np

    def __init__(self, threads: int) -> None:
        self._threads = threads

    @cached_property
    def fft(self) -> Any:
        module = importlib.import_module("scipy.fft")  # It takes a third of a second.
        names = "fftn", "ifftn", "rfftn", "irfftn"
        return SimpleNamespace(**{name: partial(getattr(module, name), workers=self._threads) for name in names})

    def array(self, pointer: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        size = bytes_spanned(dtype, shape, strides)
        memory: Any = (ctypes.c_char * size).from_address(pointer)
        return np.ndarray(shape, dtype, memory, 0, strides) if size else np.empty(shape, dtype)

    def pointer_of(self, array: Any) -> int:
        return int(array.__array_interface__["data"][0])

    def in_order(self) -> AbstractContextManager[object]:
        return nullcontext()
