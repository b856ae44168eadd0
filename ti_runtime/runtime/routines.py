"""What is left to other libraries: sorting, prefix sums and Fourier transforms, by NumPy and SciPy or by CuPy.

Each function here checks its operands, and gives the work to do on them. A complex number is a vector of two floats.
A GPU captures that work once and replays it, so it must never wait for the device or depend on the values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import ArrayLibrary
from ti_runtime.base.errors import TaichiRuntimeTypeError

Work = Callable[[], None]


class OperandError(TaichiRuntimeTypeError):
    """Its message goes on from the routine's name."""


@dataclass(frozen=True)
class Operand:
    name: str
    pointer: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    element_shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    """Of the axes, and then of the element's."""

    def __str__(self) -> str:
        element = f" with elements of shape {self.element_shape}" * bool(self.element_shape)
        return f"{self.name} is {self.dtype.name}{list(self.shape)}{element}"

    def array(self, library: ArrayLibrary) -> Any:
        return library.array(self.pointer, self.dtype, self.shape + self.element_shape, self.byte_strides)


def _require(is_so: bool, wanted: str, *operands: Operand) -> None:
    if not is_so:
        raise OperandError(f"needs {wanted}, but {' and '.join(map(str, operands))}")


def _require_row(operand: Operand) -> None:
    _require(len(operand.shape) == 1 and not operand.element_shape, "a one-dimensional array of numbers", operand)


def sort(library: ArrayLibrary, keys: Operand, *values: Operand) -> Work:
    _require_row(keys)
    for each in values:
        _require(each.shape == keys.shape, "one-dimensional values, one for each key", keys, each)
    arrays = [each.array(library) for each in (keys, *values)]

    def with_values() -> None:
        order = library.numpy.argsort(arrays[0], kind="stable")
        for array, moved in [(array, array[order]) for array in arrays]:
            array[...] = moved

    def alone() -> None:
        if arrays[0].flags.c_contiguous:
            arrays[0].sort()
        else:
            arrays[0][...] = library.numpy.sort(arrays[0])

    return with_values if values else alone


def prefix_sum(library: ArrayLibrary, numbers: Operand, length: int | None = None) -> Work:
    """Floats are summed in f64, or a long sum of f32 would stop growing."""
    _require_row(numbers)
    _require(numbers.dtype.kind != "b", "integers or floats", numbers)
    array, wide = numbers.array(library)[:length], np.float64 if numbers.dtype.kind == "f" else numbers.dtype

    def work() -> None:
        if wide == numbers.dtype and array.flags.c_contiguous:
            library.numpy.cumsum(array, dtype=wide, out=array)
        else:
            array[...] = library.numpy.cumsum(array, dtype=wide)

    return work


class _Complex:
    """An array of vectors of two, which is an array of complex numbers if the two lie side by side."""

    def __init__(self, library: ArrayLibrary, operand: Operand) -> None:
        is_float = operand.dtype in (np.float32, np.float64)
        _require(is_float and operand.element_shape == (2,), "complex numbers, as vectors of two f32 or f64", operand)
        self._pairs, self._numpy = operand.array(library), library.numpy
        self._dtype = dtype = np.result_type(operand.dtype, np.complex64)
        *strides, within = operand.byte_strides
        is_plain = within == operand.dtype.itemsize and not any(n % dtype.itemsize for n in (operand.pointer, *strides))
        self.itself = library.array(operand.pointer, dtype, operand.shape, tuple(strides)) if is_plain else None

    def read(self) -> Any:
        if self.itself is not None:
            return self.itself
        return self._numpy.ascontiguousarray(self._pairs).view(self._dtype)[..., 0]

    def write(self, values: Any) -> None:
        if self.itself is None:
            self._pairs[..., 0], self._pairs[..., 1] = values.real, values.imag
        elif values is not self.itself:
            self.itself[...] = values


def _axes(axes: Sequence[int] | None, operand: Operand) -> tuple[int, ...]:
    rank = len(operand.shape)
    _require(rank > 0 and all(operand.shape), "an array with at least one axis, and none empty", operand)
    own = tuple(range(rank)) if axes is None else tuple(axis % rank for axis in axes if -rank <= axis < rank)
    _require(axes is None or len(set(own)) == len(axes), f"the axes {tuple(axes or ())}, each once", operand)
    return own


def _complex_transform(
    name: str, library: ArrayLibrary, source: Operand, target: Operand, axes: Sequence[int] | None = None
) -> Work:
    given, result, along = _Complex(library, source), _Complex(library, target), _axes(axes, source)
    _require((source.shape, source.dtype) == (target.shape, target.dtype), "one shape and one type", source, target)
    transform = library.transform(name, source.shape, source.dtype, along)
    if (source.pointer, source.byte_strides) == (target.pointer, target.byte_strides):
        given = result
    return lambda: result.write(transform(given.read(), result.itself))


def _halves(
    library: ArrayLibrary, real: Operand, spectrum: Operand, axes: Sequence[int] | None
) -> tuple[Any, _Complex, tuple[int, ...]]:
    _require(real.dtype in (np.float32, np.float64) and not real.element_shape, "real numbers of f32 or f64", real)
    along, halved = _axes(axes, real), _Complex(library, spectrum)
    shape = [n // 2 + 1 if axis == along[-1] else n for axis, n in enumerate(real.shape)]
    is_fitting = (list(spectrum.shape), spectrum.dtype) == (shape, real.dtype)
    _require(is_fitting, f"a spectrum of {real.dtype.name}{shape}", real, spectrum)
    return real.array(library), halved, along


def rfft(library: ArrayLibrary, source: Operand, target: Operand, axes: Sequence[int] | None = None) -> Work:
    real, spectrum, along = _halves(library, source, target, axes)
    transform = library.transform("rfft", source.shape, source.dtype, along)
    return lambda: spectrum.write(transform(real, spectrum.itself))


def irfft(library: ArrayLibrary, source: Operand, target: Operand, axes: Sequence[int] | None = None) -> Work:
    real, spectrum, along = _halves(library, target, source, axes)
    transform = library.transform("irfft", target.shape, target.dtype, along)

    def work() -> None:
        if (result := transform(spectrum.read(), real)) is not real:
            real[...] = result

    return work


BY_NAME: dict[str, Callable[..., Work]] = {
    "parallel_sort": sort,
    "prefix_sum": prefix_sum,
    "fft": partial(_complex_transform, "fft"),
    "ifft": partial(_complex_transform, "ifft"),
    "rfft": rfft,
    "irfft": irfft,
}
"""Saved modules name them, so these names and their options never change."""
