"""Sparse matrices and their builder. Their arithmetic is SciPy's on the CPU, and CuPy's on a GPU."""

import operator
import os
import warnings
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse  # type: ignore[import-untyped]

from ti_runtime.arrays.field import NumberField
from ti_runtime.arrays.ndarray import Ndarray
from ti_runtime.arrays.triplets import Triplets
from ti_runtime.backends.protocol import ArrayLibrary
from ti_runtime.base.dtypes import DataType, f32, f64
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.base.stateful import Stateful
from ti_runtime.library.placement import HOST, device_library, like, memory_of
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


def _summed(library: ArrayLibrary, shape: tuple[int, int], places: Any, values: Any, dtype: DataType) -> Any:
    """In f64, so that the order in which threads added entries of f32 hardly ever shows."""
    rows, columns = places[:, 0], places[:, 1]
    if not (inside := (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])).all():
        row, column = library.to_host(places[~inside][0])
        raise TaichiRuntimeError(f"The entry [{row}, {column}] is outside a sparse matrix of shape {shape}")
    index = np.int32 if max(*shape, len(values)) < 1 << 31 else np.int64
    return library.csr((values.astype(np.float64), (rows.astype(index), columns.astype(index))), shape).astype(
        dtype.numpy
    )


def vector_of(given: Any, matrix: "SparseMatrix", length: int, library: ArrayLibrary) -> Any:
    """It may share the memory of what is `given`."""
    if not isinstance(given, NumberField | Ndarray | np.ndarray):
        raise TaichiRuntimeError(
            f"A vector must be a field of numbers, an ndarray or a NumPy array, not {type(given).__name__}"
        )
    source = given if isinstance(given, np.ndarray) else memory_of(given, library)
    values = library.numpy.asarray(source, matrix.dtype.numpy)
    if values.size != length or (values.ndim > 1 and not getattr(given, "element_shape", ()) and len(values) != length):
        raise DimensionError(f"Dimension mismatch between sparse matrix {matrix.shape} and vector {values.shape}")
    return values.ravel()


class SparseMatrix(Stateful):
    """Of `n` rows and `m` columns, all zeros at first. Or it is a copy of `sm`, a sparse matrix of SciPy's.

    The entries are on the host, on a GPU or on both. They go to a GPU for arithmetic, and stay there.
    """

    _path = "linalg.SparseMatrix"
    __array_ufunc__ = None  # so that a number of NumPy's times a matrix comes here
    __iter__ = None
    _on_host: Any = None
    _on_gpu: tuple[ArrayLibrary, Any] | None = None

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
    def _of(cls, entries: Any, library: ArrayLibrary) -> Self:
        made = cls._blank()
        made._hold(entries, library)
        return made

    def _hold(self, entries: Any, library: ArrayLibrary) -> None:
        self._on_host, self._on_gpu = (entries.tocsr(), None) if library.is_host else (None, (library, entries.tocsr()))

    def _entries(self, library: ArrayLibrary = HOST) -> Any:
        """As that library's matrix, to be read."""
        if self._on_gpu and self._on_gpu[0] is library:
            return self._on_gpu[1]
        if self._on_gpu and self._on_host is None:
            self._on_host = scipy.sparse.csr_array(self._on_gpu[0].to_host(self._on_gpu[1]))
        if library.is_host:
            return self._on_host
        self._on_gpu = library, library.csr(self._on_host, self.shape)
        return self._on_gpu[1]

    @property
    def matrix(self) -> Any:
        """SciPy's. The caller may change it, so a GPU gets it anew for the next operation."""
        self._hold(self._entries(), HOST)
        return self._on_host

    @matrix.setter
    def matrix(self, entries: Any) -> None:
        self._hold(entries, HOST)

    def _state(self) -> dict[str, Any]:
        return {"matrix": self.matrix}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._on_host, self._on_gpu = state["matrix"], None

    __getstate__, __setstate__ = _state, _restore

    @property
    def _anywhere(self) -> Any:
        return self._on_gpu[1] if self._on_gpu else self._on_host

    @property
    def dtype(self) -> DataType:
        return require_primitive(self._anywhere.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self._anywhere.shape[0]), int(self._anywhere.shape[1])

    n = property(lambda self: self.shape[0])
    m = property(lambda self: self.shape[1])

    def _alike(self, other: Any, fits: bool | None = None) -> "SparseMatrix":
        if not isinstance(other, SparseMatrix):
            raise TypeError(f"Expected another sparse matrix, but got a {type(other).__name__}")
        if not (other.shape == self.shape if fits is None else fits):
            raise DimensionError(f"Dimension mismatch between sparse matrices {self.shape} and {other.shape}")
        return other

    def _apply(self, operation: Callable[..., Any], *others: "SparseMatrix") -> Self:
        with device_library() as library:
            return self._of(operation(self._entries(library), *[each._entries(library) for each in others]), library)

    def _update(self, operation: Callable[[Any, Any], Any], other: Any) -> Self:
        with device_library() as library:
            result = operation(self._entries(library), self._alike(other)._entries(library))
            self._hold(result if result.dtype == self.dtype.numpy else result.astype(self.dtype.numpy), library)
        return self

    def __add__(self, other: Any) -> Self:
        return self._apply(operator.add, self._alike(other))

    def __sub__(self, other: Any) -> Self:
        return self._apply(operator.sub, self._alike(other))

    def __iadd__(self, other: Any) -> Self:
        return self._update(operator.add, other)

    def __isub__(self, other: Any) -> Self:
        return self._update(operator.sub, other)

    def __neg__(self) -> Self:
        return self._apply(operator.neg)

    def __mul__(self, other: Any) -> Self:
        """By a number, or entry by entry."""
        if isinstance(other, Real):
            return self._apply(lambda entries: entries * float(other))
        return self._apply(lambda left, right: left.multiply(right), self._alike(other))

    __rmul__ = __mul__

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, SparseMatrix):
            return self._apply(operator.matmul, self._alike(other, self.m == other.n))
        with device_library() as library:
            result = library.product(self._entries(library), vector_of(other, self, self.m, library))
            return like(other, result, self.dtype, library)

    def transpose(self) -> Self:
        return self._apply(lambda entries: entries.T)

    def _place(self, indices: Any) -> tuple[int, int]:
        if np.shape(indices) != (2,) or not (0 <= indices[0] < self.n and 0 <= indices[1] < self.m):
            raise IndexError(f"{indices} is not an entry of a sparse matrix of shape {self.shape}")
        return operator.index(indices[0]), operator.index(indices[1])

    def __getitem__(self, indices: Any) -> float:
        return float(self._entries()[self._place(indices)])

    def __setitem__(self, indices: Any, value: float) -> None:
        with warnings.catch_warnings(action="ignore", category=scipy.sparse.SparseEfficiencyWarning):
            self.matrix[self._place(indices)] = value

    def __repr__(self) -> str:
        if self.n * self.m > _MOST_PRINTED:
            return f"<ti.linalg.SparseMatrix of shape {self.shape} with {self._anywhere.nnz} entries>"
        rows = [[f"{value:.4g}" for value in row] for row in self._entries().toarray()]
        width = max((len(text) for row in rows for text in row), default=0)
        return "\n".join(f"[{', '.join(text.rjust(width) for text in row)}]" for row in rows)

    def build_from_ndarray(self, ndarray: Any) -> None:
        """Replaces all entries. Each three numbers of the ndarray are a row, a column and a value."""
        if not isinstance(ndarray, Ndarray):
            raise TaichiRuntimeError(
                "Sparse matrix only supports building from [ti.ndarray, ti.Vector.ndarray, ti.Matrix.ndarray]"
            )
        with device_library() as library:
            if (numbers := memory_of(ndarray, library)).size % 3:
                raise TaichiRuntimeError("The number of ndarray elements must have a length that is divisible by 3.")
            triplets = numbers.reshape(numbers.size // 3, 3)
            self._hold(_summed(library, self.shape, triplets[:, :2], triplets[:, 2], self.dtype), library)

    def mmwrite(self, filename: str | os.PathLike[str]) -> None:
        """In the Matrix Market format, with numbers spelt as Taichi spells them: SciPy would write 10 as 1E1."""
        entries = self._entries().tocsc().tocoo()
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

    def print_triplets(self) -> None:
        count = self._count[None]
        print(f"n={self.num_rows}, m={self.num_cols}, num_triplets={count} (max={self._capacity})")
        places, values = (each.to_numpy()[:-1][:count] for each in (self._places, self._values))
        for (row, column), value in zip(places, values, strict=True):
            shortest = float(str(value))  # Formatting an f32 itself would show the digits of an f64.
            print(f"[{row}, {column}] = {str(shortest).removesuffix('.0')}")

    def build(self, dtype: Any = None, _format: str = "CSR") -> SparseMatrix:
        """Sums the entries and empties the builder. As in Taichi, the matrix has the builder's type regardless."""
        count, self._count[None] = self._count[None], 0
        if count > self._capacity:
            raise TaichiRuntimeError(f"Kernels added {count} entries, but max_num_triplets is {self._capacity}")
        with device_library() as library:
            places, values = (memory_of(each, library)[:count] for each in (self._places, self._values))
            return SparseMatrix._of(
                _summed(library, (self.num_rows, self.num_cols), places, values, self.dtype), library
            )
