"""What ndarrays and fields have in common when Python uses them."""

import operator
from functools import cached_property, partial
from typing import Any

import numpy as np

from ti_runtime.dtypes import DataType
from ti_runtime.lang.array_ref import index_of
from ti_runtime.lang.matrix import HostCell, Matrix, is_sequence
from ti_runtime.runtime import transfer
from ti_runtime.runtime.accessors import BANK, Accessors, encode
from ti_runtime.runtime.view import View


def shape_of(shape: Any) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape if is_sequence(shape) else (shape,)))
    except TypeError:
        raise TypeError(f"A shape must be an integer or a sequence of integers, not {shape!r}") from None
    if any(extent < 0 for extent in extents):
        raise ValueError(f"A shape cannot have a negative extent: {extents}")
    return extents


class Dense:
    _view: View
    _origin: tuple[int, ...] | None = None  # the index of the first element

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def dtype(self) -> DataType:
        return self._view.dtype

    @property
    def element_shape(self) -> tuple[int, ...]:
        return self._view.element_shape

    @cached_property
    def _accessors(self) -> Accessors:
        return BANK.get(self._view)

    def _address(self, key: Any) -> int:
        return self._accessors.address((key,) if type(key) is int else index_of(key), self._origin)

    def _components(self, value: Any) -> list[Any]:
        """The numbers of one element, all checked before any is stored."""
        view = self._view
        numbers = (
            Matrix._of(view.element_shape, [0] * view.components)._aligned(value) if view.element_shape else [value]
        )
        return [encode(number, view.dtype) for number in numbers]

    def _read(self, address: int, component: int) -> Any:
        return self._accessors.read(address, component)

    def _write(self, address: int, component: int, value: Any) -> None:
        self._accessors.write(address, value, component)

    def __getitem__(self, key: Any) -> Any:
        """A number, or a matrix that stays a live view of the element."""
        address, view = self._address(key), self._view
        if not view.element_shape:
            return self._accessors.read(address)
        cells = [
            HostCell(partial(self._read, address, k), partial(self._write, address, k)) for k in range(view.components)
        ]
        return Matrix._of(view.element_shape, cells)

    def __setitem__(self, key: Any, value: Any) -> None:
        address = self._address(key)
        if not self._view.element_shape:
            return self._accessors.write(address, value)
        for component, number in enumerate(self._components(value)):
            self._accessors.write(address, number, component)

    __iter__ = None  # without this, Python would iterate through __getitem__

    def fill(self, val: Any) -> None:
        transfer.fill(self._view, self._components(val))

    def to_numpy(self, dtype: Any = None) -> np.ndarray[Any, Any]:
        """A copy, with the element's axes last."""
        array = transfer.to_numpy(self._view)
        return array if dtype is None else array.astype(getattr(dtype, "numpy", dtype), copy=False)

    def from_numpy(self, arr: np.ndarray[Any, Any]) -> None:
        if not isinstance(arr, np.ndarray):
            raise TypeError(f"{type(arr)} provided, but the input must be a numpy.ndarray")
        if arr.shape != (shape := self.shape + self.element_shape):
            raise ValueError(f"Mismatch shape: {shape} expected, but {arr.shape} provided")
        if arr.dtype.kind not in "biuf":
            raise TypeError(f"Cannot store an array of {arr.dtype} as {self.dtype}")
        transfer.from_numpy(self._view, arr)

    def copy_from(self, other: "Dense") -> None:
        if not isinstance(other, Dense):
            raise TypeError(f"Cannot copy from a {type(other).__name__}")
        if (other.shape, other.element_shape) != (self.shape, self.element_shape):
            ours, theirs = self.shape + self.element_shape, other.shape + other.element_shape
            raise ValueError(f"Mismatch shape: {ours} expected, but {theirs} provided")
        transfer.copy(self._view, other._view)
