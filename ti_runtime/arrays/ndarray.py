"""`ti.ndarray`: a dense array that kernels take as an argument."""

import math
import operator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ti_runtime.arrays.array_ref import element_type
from ti_runtime.arrays.declare import Layout
from ti_runtime.arrays.dense import Dense, ShapeError
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.base.quantized import QuantType
from ti_runtime.runtime import foreign, program
from ti_runtime.runtime.view import View
from ti_runtime.values.expr import primitive, require_primitive
from ti_runtime.values.matrix import is_sequence
from ti_runtime.values.matrix_type import MatrixType, element_of, matrix, vector
from ti_runtime.values.trace import require_python_scope


class _TooLargeError(MemoryError, TaichiRuntimeError):
    """Taichi raises a run-time error here."""


def _shape_of(shape: Any, least: int) -> tuple[int, ...]:
    extents = tuple(shape) if is_sequence(shape) else (shape,)
    if not all(hasattr(extent, "__index__") and operator.index(extent) >= least for extent in extents):
        raise TaichiRuntimeError(f"{extents} is not a valid shape for ndarray: it takes integers from {least} up")
    return tuple(map(operator.index, extents))


class Description(NamedTuple):
    element_type: Any
    shape: tuple[int, ...]
    needs_grad: bool


class Ndarray(Dense):
    grad: "Ndarray | None" = None  # a second array of the same type, for the derivatives by this one
    layout = Layout.AOS  # as `to_numpy` shows it, however it is stored

    def __init__(self, dtype: DataType, shape: Any, element_shape: tuple[int, ...] = ()) -> None:
        require_python_scope("ndarray")
        shape = _shape_of(shape, 0)
        try:
            self._view = View.allocate(program.current(), dtype, shape, element_shape)
        except MemoryError as error:
            raise _TooLargeError(f"{error}, so {shape} is not a valid shape for ndarray here") from None

    @property
    def element_type(self) -> Any:
        return element_type(self.dtype, self.element_shape)

    def get_type(self) -> Description:
        return Description(self.element_type, self.shape, self.grad is not None)

    def _get_element_size(self) -> int:
        return self._view.components * self.dtype.size

    def _get_nelement(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def _export(self) -> foreign.Export:
        """Kept, because those who take `__cuda_array_interface__` hold only this ndarray."""
        return foreign.export(self._view)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._view.on_host:
            raise AttributeError("An ndarray on the CPU has no __cuda_array_interface__")
        return self._export.interface | {"stream": 1}

    def __dlpack__(self, **options: Any) -> Any:
        return foreign.export(self._view).capsule(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return foreign.dlpack_device(self._view)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        """Always a copy, so that `np.asarray` means the same on either arch."""
        if copy is False:
            raise ValueError("NumPy gets a copy of an ndarray. To share one on the CPU, use np.from_dlpack.")
        return self.to_numpy(dtype)

    def copy_from(self, other: Any) -> None:
        if not isinstance(other, Ndarray):
            raise ShapeError(f"An ndarray copies from another, not from a {type(other)}")
        self._copy_from(other)

    def _like(self) -> Self:
        zeros = object.__new__(type(self))
        Ndarray.__init__(zeros, self.dtype, self.shape, self.element_shape)
        return zeros

    def __deepcopy__(self, memo: object) -> Self:
        copy = self._like()
        copy.copy_from(self)
        return copy

    def __repr__(self) -> str:
        if not (element := self.element_shape):
            return "<ti.ndarray>"
        return f"<{'x'.join(map(str, element))} Layout.AOS ti.{'Vector' if len(element) == 1 else 'Matrix'}.ndarray>"


class ScalarNdarray(Ndarray):
    def __init__(self, dtype: Any, arr_shape: Any) -> None:
        super().__init__(require_primitive(dtype), arr_shape)


class VectorNdarray(Ndarray):
    def __init__(self, n: int, dtype: Any, shape: Any) -> None:
        super().__init__(require_primitive(dtype), shape, vector(n).shape)

    @property
    def n(self) -> int:
        return self.element_shape[0]


class MatrixNdarray(Ndarray):
    def __init__(self, n: int, m: int, dtype: Any, shape: Any) -> None:
        super().__init__(require_primitive(dtype), shape, matrix(n, m).shape)

    @property
    def n(self) -> int:
        return self.element_shape[0]

    @property
    def m(self) -> int:
        return self.element_shape[1]


def ndarray(dtype: Any, shape: Any, needs_grad: bool = False) -> Ndarray:
    """An array of zeros. `dtype` is a primitive, vector or matrix type."""
    if isinstance(getattr(dtype, "given", dtype), QuantType):
        raise TaichiRuntimeError(f"{dtype} is quantized, which only a field can be")
    if not (isinstance(dtype, MatrixType) or primitive(dtype)):
        raise TaichiRuntimeError(f"{dtype} is not supported as ndarray element type")
    number, element_shape = element_of(dtype)
    if needs_grad and not number.is_float:
        raise TaichiRuntimeError(f"{number} is not supported for ndarray with `needs_grad=True` or `needs_dual=True`.")
    kind: Any = (ScalarNdarray, VectorNdarray, MatrixNdarray)[len(element_shape)]
    array: Ndarray = kind(*element_shape, number, _shape_of(shape, 1))
    if needs_grad:
        array.grad = array._like()
    return array
