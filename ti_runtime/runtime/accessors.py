"""Reading and writing single elements from Python."""

import math
import operator
import struct
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn

from ti_runtime.base.dtypes import DataType, Number
from ti_runtime.base.errors import TaichiAssertionError, TaichiIndexError, TaichiRuntimeError, TaichiRuntimeTypeError
from ti_runtime.runtime.losses import warn_of_mask, warn_of_number
from ti_runtime.runtime.view import View


class _OutOfRangeError(TaichiIndexError, TaichiAssertionError):
    """Taichi notices this only under `debug=True`, as a failed assertion."""


def encode(value: Any, dtype: DataType, truncates: bool = False) -> Number:
    """A number that Python stores into an array.

    An integer type must hold it. As in Taichi, Python's own floats are not truncated unasked, and other numbers are.
    """
    truncates |= not isinstance(value, float)
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # one of NumPy or PyTorch
        warn_of_mask(value, "The element")
        value = value.item()
    if not isinstance(value, Real | Decimal):
        raise TaichiRuntimeTypeError(f"Expected a number to store as {dtype}, but got {value!r}")
    if dtype.is_float or dtype.bits == 1:
        rounded = dtype.convert(float(value))
        if isinstance(value, int) and math.isinf(rounded):
            warn_of_number(value, dtype, "The element")
        return rounded
    number: Any = value
    if not dtype.limits[0] - 1 < number < dtype.limits[1] + 1:
        raise TaichiRuntimeTypeError(f"{value} is out of range for {dtype}")
    if not truncates and number != int(number):
        raise TaichiRuntimeTypeError(f"Storing {value} as {dtype} would lose its fraction: use int() or round()")
    return int(number)


class Accessors:
    """The reader and the writer of one array. Both are ordered after earlier launches, and keep all 64 bits."""

    is_closed = False  # its memory is gone, which another thread may not have seen yet

    def __init__(self, view: View) -> None:
        self._program, self._dtype, self._shape = view.program, view.dtype, view.shape
        self._pointer, self._codec = view.pointer, struct.Struct("=" + view.dtype.code)
        self._strides = [stride * view.dtype.size for stride in view.layout.strides]
        self._component_stride = view.layout.component_stride * view.dtype.size
        self._plain, self._low, self._high = view.dtype.plain_numbers

    def _refuse(self) -> NoReturn:
        self._program.require_alive("The array")
        raise TaichiRuntimeError("The field cannot be used: its SNode tree has been destroyed")

    def plain_address(self, key: Any, origin: Sequence[int] | None) -> int | None:
        """As `address`, but quick, and None unless the key is None, an int or a tuple of ints, and in range."""
        index = key if type(key) is tuple else () if key is None else (key,)
        if origin or len(index) != len(self._shape):
            return None
        address = self._pointer
        for position, extent, stride in zip(index, self._shape, self._strides):  # noqa: B905
            if type(position) is not int or not 0 <= position < extent:
                return None
            address += position * stride
        return address

    def address(self, index: Sequence[Any], origin: Sequence[int] | None = None) -> int:
        """Of an element, in an array whose first element has the index `origin`."""
        if len(index) != len(self._shape):
            raise TaichiIndexError(f"{len(self._shape)}d ndarray indexed with {len(index)}d indices: {tuple(index)}")
        address = self._pointer
        for axis, extent in enumerate(self._shape):
            try:
                position = operator.index(index[axis]) - (origin[axis] if origin else 0)
            except TypeError:
                raise TaichiRuntimeTypeError(f"Indices must be integers, but got {index[axis]!r}") from None
            if not 0 <= position < extent:
                where = f" at offset {tuple(origin)}" if origin and any(origin) else ""
                raise _OutOfRangeError(f"Index {tuple(index)} is out of range for shape {self._shape}{where}")
            address += position * self._strides[axis]
        return address

    def index(self, address: int) -> tuple[int, ...]:
        """The inverse of `address`, counted from 0."""
        rest, found = address - self._pointer, [0] * len(self._shape)
        for axis in sorted(range(len(found)), key=lambda axis: -self._strides[axis]):
            if self._shape[axis] > 1:
                found[axis], rest = divmod(rest, self._strides[axis])
        return tuple(found)

    def read(self, address: int, component: int = 0) -> Number:
        program = self._program
        with program.lock:
            if not program.alive or self.is_closed:
                self._refuse()
            data = program.backend.read(address + component * self._component_stride, self._codec.size)
        number: Number = self._codec.unpack(data)[0]
        return number

    def write(self, address: int, value: Any, component: int = 0) -> None:
        fits = type(value) in self._plain and self._low <= value <= self._high
        program, data = self._program, self._codec.pack(value if fits else encode(value, self._dtype))
        with program.lock:
            if not program.alive or self.is_closed:
                self._refuse()
            program.backend.write(address + component * self._component_stride, data)

    def write_all(self, address: int, numbers: Sequence[Number]) -> None:
        for component, number in enumerate(numbers):
            self.write(address, number, component)


def accessors_of(view: View) -> Accessors:
    """They are made when first needed, and the view keeps them."""
    accessors: Accessors = vars(view).get("_accessors") or vars(view).setdefault("_accessors", Accessors(view))
    return accessors
