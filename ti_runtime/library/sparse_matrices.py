"""Sparse matrices and their builder. A matrix is SciPy's, and lives on the host."""

import operator
import os
import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse  # type: ignore[import-untyped]

from ti_runtime.arrays.field import Field
from ti_runtime.arrays.ndarray import Ndarray, ScalarNdarray
from ti_runtime.arrays.triplets import Triplets
from ti_runtime.backends.protocol import HostArray
from ti_runtime.base.dtypes import DataType, f32, f64
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.base.stateful import Stateful
from ti_runtime.values.expr import require_primitive

_MOST_PRINTED = 10_000  # entries, zeros included


class DimensionError(TaichiRuntimeError, ValueError, AssertionError):
    """Taichi asserts here."""


def float_type(dtype: Any) -> DataType:
    if (found := require_primitive(dtype)) not in (f32, f64):
        raise TaichiRuntimeError(f"A sparse matrix holds f32 or f64, not {found}")
    return found


def _shape(rows: Any, columns: Any, storage_format: str) -> tuple[int, int]:
    if storage_format not in ("col_major", "row_major"):
        raise TaichiRuntimeError(f"storage_format must be 'col_major' or 'row_major', not {storage_format!r}")
    shape = rows, rows if columns is None else columns
    if not all(hasattr(side, "__index__") and side >= 0 for side in shape):
        raise TaichiRuntimeError(f"A sparse matrix needs numbers of rows and columns, not {shape}")
    return operator.index(shape[0]), operator.index(shape[1])


def _summed(shape: tuple[int, int], places: HostArray, values: HostArray, dtype: DataType) -> Any:
    """In f64, so that the order in which threads added entries of f32 hardly ever shows."""
    if not (inside := ((places >= 0) & (places < shape)).all(1)).all():
        row, column = places[~inside][0]
        raise TaichiRuntimeError(f"The entry [{row}, {column}] is outside a sparse matrix of shape {shape}")
    return scipy.sparse.csr_array((values.astype(np.float64), places.T.astype(np.int64)), shape).astype(dtype.numpy)


def vector_of(given: Any, matrix: "SparseMatrix", length: int) -> HostArray:
    if not isinstance(given, Field | Ndarray | np.ndarray):
        raise TaichiRuntimeError(f"A vector must be a field, an ndarray or a NumPy array, not {type(given).__name__}")
    source: Any = given
    values = np.asarray(source if isinstance(source, np.ndarray) else source.to_numpy(), matrix.dtype.numpy)
    if values.size != length or (values.ndim > 1 and not getattr(given, "element_shape", ()) and len(values) != length):
        raise DimensionError(f"Dimension mismatch between sparse matrix {matrix.shape} and vector {values.shape}")
    return values.ravel()


def like(given: Any, values: HostArray, dtype: DataType) -> Any:
    """An ndarray for an ndarray, and otherwise NumPy's array."""
    if not isinstance(given, Ndarray):
        return values.astype(dtype.numpy, copy=False)
    result = ScalarNdarray(dtype, values.shape)
    result.from_numpy(values)
    return result


class SparseMatrix(Stateful):
    """Of `n` rows and `m` columns, all zeros at first. Or it is a copy of `sm`, a sparse matrix of SciPy's."""

    _path = "linalg.SparseMatrix"
    __array_ufunc__ = None  # so that a number of NumPy's times a matrix comes here
    __iter__ = None

    def __init__(
        self,
        n: int | None = None,
        m: int | None = None,
        sm: Any = None,
        dtype: Any = f32,
        storage_format: str = "col_major",
    ) -> None:
        kind = float_type(dtype).numpy
        if sm is None:
            self.matrix = scipy.sparse.csr_array(_shape(n, m, storage_format), dtype=kind)
        else:
            self.matrix = scipy.sparse.csr_array(sm, dtype=sm.dtype if sm.dtype == f64.numpy else kind, copy=True)

    @classmethod
    def _of(cls, matrix: Any) -> Self:
        made = cls._blank()
        made.matrix = matrix.tocsr()
        return made

    @property
    def dtype(self) -> DataType:
        return require_primitive(self.matrix.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.matrix.shape[0]), int(self.matrix.shape[1])

    n = property(lambda self: self.shape[0])
    m = property(lambda self: self.shape[1])

    def _alike(self, other: Any, fits: bool | None = None) -> Any:
        if not isinstance(other, SparseMatrix):
            raise TypeError(f"Expected another sparse matrix, but got a {type(other).__name__}")
        if not (other.shape == self.shape if fits is None else fits):
            raise DimensionError(f"Dimension mismatch between sparse matrices {self.shape} and {other.shape}")
        return other.matrix

    def __add__(self, other: Any) -> Self:
        return self._of(self.matrix + self._alike(other))

    def __sub__(self, other: Any) -> Self:
        return self._of(self.matrix - self._alike(other))

    def __iadd__(self, other: Any) -> Self:
        self.matrix = (self + other).matrix.astype(self.matrix.dtype, copy=False)
        return self

    def __isub__(self, other: Any) -> Self:
        self.matrix = (self - other).matrix.astype(self.matrix.dtype, copy=False)
        return self

    def __neg__(self) -> Self:
        return self._of(-self.matrix)

    def __mul__(self, other: Any) -> Self:
        """By a number, or entry by entry."""
        return self._of(self.matrix * (float(other) if isinstance(other, Real) else self._alike(other)))

    __rmul__ = __mul__

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, SparseMatrix):
            return self._of(self.matrix @ self._alike(other, self.m == other.n))
        return like(other, self.matrix @ vector_of(other, self, self.m), self.dtype)

    def transpose(self) -> Self:
        return self._of(self.matrix.T)

    def _place(self, indices: Any) -> tuple[int, int]:
        if np.shape(indices) != (2,) or not (0 <= indices[0] < self.n and 0 <= indices[1] < self.m):
            raise IndexError(f"{indices} is not an entry of a sparse matrix of shape {self.shape}")
        return operator.index(indices[0]), operator.index(indices[1])

    def __getitem__(self, indices: Any) -> float:
        return float(self.matrix[self._place(indices)])

    def __setitem__(self, indices: Any, value: float) -> None:
        with warnings.catch_warnings(action="ignore", category=scipy.sparse.SparseEfficiencyWarning):
            self.matrix[self._place(indices)] = value

    def __repr__(self) -> str:
        if self.n * self.m > _MOST_PRINTED:
            return f"<ti.linalg.SparseMatrix of shape {self.shape} with {self.matrix.nnz} entries>"
        rows = [[f"{value:.4g}" for value in row] for row in self.matrix.toarray()]
        width = max((len(text) for row in rows for text in row), default=0)
        return "\n".join(f"[{', '.join(text.rjust(width) for text in row)}]" for row in rows)

    def build_from_ndarray(self, ndarray: Any) -> None:
        """Replaces all entries. Each three numbers of the ndarray are a row, a column and a value."""
        if not isinstance(ndarray, Ndarray):
            raise TaichiRuntimeError(
                "Sparse matrix only supports building from [ti.ndarray, ti.Vector.ndarray, ti.Matrix.ndarray]"
            )
        if (numbers := ndarray.to_numpy()).size % 3:
            raise TaichiRuntimeError("The number of ndarray elements must have a length that is divisible by 3.")
        triplets = numbers.reshape(-1, 3)
        self.matrix = _summed(self.shape, triplets[:, :2], triplets[:, 2], self.dtype)

    def mmwrite(self, filename: str | os.PathLike[str]) -> None:
        """In the Matrix Market format, with numbers spelt as Taichi spells them: SciPy would write 10 as 1E1."""
        entries = self.matrix.tocsc().tocoo()
        header = f"%%MatrixMarket matrix coordinate real general\n%\n{self.n} {self.m} {entries.nnz}"
        table = np.column_stack([entries.row + 1, entries.col + 1, entries.data])
        np.savetxt(filename, table, "%d %d %.9g" if self.dtype is f32 else "%d %d %.17g", header=header, comments="")


class SparseMatrixBuilder(Triplets, Stateful):
    """Kernels add to it with `builder[i, j] += value`, at most `max_num_triplets` times between two builds."""

    _path = "linalg.SparseMatrixBuilder"

    def __init__(
        self,
        num_rows: int | None = None,
        num_cols: int | None = None,
        max_num_triplets: int = 0,
        dtype: Any = f32,
        storage_format: str = "col_major",
    ) -> None:
        self.num_rows, self.num_cols = _shape(num_rows, num_cols, storage_format)
        if max_num_triplets < 0:
            raise TaichiRuntimeError(f"max_num_triplets cannot be negative, but it is {max_num_triplets}")
        super().__init__(float_type(dtype), int(max_num_triplets))

    @property
    def dtype(self) -> DataType:
        return self._values.dtype

    @property
    def _capacity(self) -> int:
        return self._values.shape[0] - 1

    def _first(self, count: int) -> tuple[HostArray, HostArray]:
        return self._places.to_numpy()[:-1][:count], self._values.to_numpy()[:-1][:count]

    def print_triplets(self) -> None:
        count = self._count[None]
        print(f"n={self.num_rows}, m={self.num_cols}, num_triplets={count} (max={self._capacity})")
        for (row, column), value in zip(*self._first(count), strict=True):
            print(f"[{row}, {column}] = {value}")

    def build(self, dtype: Any = None, _format: str = "CSR") -> SparseMatrix:
        """Sums the entries and empties the builder. As in Taichi, the matrix has the builder's type regardless."""
        count, self._count[None] = self._count[None], 0
        if count > self._capacity:
            raise TaichiRuntimeError(f"Kernels added {count} entries, but max_num_triplets is {self._capacity}")
        return SparseMatrix._of(_summed((self.num_rows, self.num_cols), *self._first(count), self.dtype))
