"""`ti.types.vector` and `ti.types.matrix`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.base.quantized import QuantType, as_computed
from ti_runtime.runtime import program
from ti_runtime.values.expr import is_scalar, plain, require_primitive
from ti_runtime.values.matrix import Matrix, is_sequence
from ti_runtime.values.variables import CompoundType, describe


def _flatten(value: Any) -> list[Any]:
    if isinstance(value, Matrix):
        return value._read()
    return [cell for item in value for cell in _flatten(item)] if is_sequence(value) else [value]


@dataclass(frozen=True, repr=False)
class MatrixType(CompoundType):
    """`given` may be `int` or `float`, which follow the program's default types, or None for any type."""

    shape: tuple[int, ...]
    given: Any

    @property
    def dtype(self) -> DataType:
        return require_primitive(as_computed(self.given))

    @property
    def stored(self) -> DataType | QuantType:
        """The type of a field's numbers."""
        return self.given if isinstance(self.given, QuantType) else self.dtype

    @property
    def n(self) -> int:
        return self.shape[0]

    @property
    def m(self) -> int:
        return self.shape[1] if self.ndim == 2 else 1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        kind = "Vector" if self.ndim == 1 else "Matrix"
        return f"{kind}Type[{','.join(map(str, self.shape))}, {self.given and self.dtype}]"

    def to_string(self) -> str:
        return repr(self)

    def get_shape(self) -> tuple[int, ...]:
        return self.shape

    def __call__(self, *args: Any) -> Any:
        """From one scalar for all entries, or from scalars, vectors and lists that add up to the entries."""
        if not args:
            raise TaichiSyntaxError("Custom type instances need to be created with an initial value.")
        cells, count = _flatten(args), math.prod(self.shape)
        if len(args) == 1 and is_scalar(args[0]):
            cells *= count
        if len(cells) != count:
            raise TaichiSyntaxError(
                f"Incompatible arguments for the custom vector/matrix type: {self} got {len(cells)} numbers"
            )
        return Matrix._make(Matrix._of(self.shape, cells), as_computed(self.given))

    def _members(self) -> list[tuple[DataType, tuple[int, ...]]]:
        return [(self.dtype, self.shape)]

    def _build(self, scalars: Iterator[Any]) -> Any:
        return Matrix._of(self.shape, list(islice(scalars, math.prod(self.shape))), self.given and self.dtype)

    def _scalars(self, value: Any) -> list[Any]:
        shape = (value if isinstance(value, Matrix) else Matrix(value)).get_shape() if is_sequence(value) else None
        if shape != self.shape:
            raise TaichiTypeError(f"expected {self}, got {describe(value)}" + (f" of shape {shape}" if shape else ""))
        return _flatten(value)

    def ndarray(self, shape: Any, needs_grad: bool = False) -> Any:
        return program.current().arrays.ndarray(self, shape, needs_grad)

    def field(self, *args: Any, **kwargs: Any) -> Any:
        return program.current().arrays.matrix_field(self.shape, self.stored, *args, **kwargs)


def _checked(shape: tuple[Any, ...], dtype: Any) -> MatrixType:
    if not all(extent is None or (isinstance(extent, int | np.integer) and extent > 0) for extent in shape):
        raise TaichiTypeError(f"The size of a vector or a matrix must be positive integers, not {shape}")
    is_kept = isinstance(dtype, QuantType) or dtype in (int, float, None)
    return MatrixType(tuple(map(plain, shape)), dtype if is_kept else require_primitive(dtype))


def vector(n: int | None = None, dtype: Any = None) -> MatrixType:
    """As the element of an ndarray or the parameter of a func, what is None is taken from the argument."""
    return _checked((n,), dtype)


def matrix(n: int | None = None, m: int | None = None, dtype: Any = None) -> MatrixType:
    return _checked((n, m), dtype)


def element_of(dtype: Any) -> tuple[DataType, tuple[int, ...]]:
    """The primitive type and the shape of a primitive or matrix type."""
    return (dtype.dtype, dtype.shape) if isinstance(dtype, MatrixType) else (require_primitive(dtype), ())
