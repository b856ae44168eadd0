"""The entries that kernels add to a sparse matrix, as a list of rows, columns and values."""

from dataclasses import dataclass
from typing import Any, NoReturn

from ti_runtime.arrays.array_ref import ArrayRef, index_of
from ti_runtime.arrays.ndarray import Ndarray, ScalarNdarray, VectorNdarray
from ti_runtime.base.dtypes import DataType, i64
from ti_runtime.base.errors import TaichiIndexError, TaichiSyntaxError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.view import ArrayType
from ti_runtime.values.expr import Expr, Ref, as_value, operate


@dataclass(frozen=True)
class sparse_matrix_builder:
    """The annotation of a parameter that takes a `ti.linalg.SparseMatrixBuilder`."""


class Triplets:
    """`_count` goes on counting when the list is full. Its last place is a spare one, which takes the rest."""

    def __init__(self, dtype: DataType, capacity: int) -> None:
        self._count, self._places = ScalarNdarray(i64, ()), VectorNdarray(2, i64, capacity + 1)
        self._values = ScalarNdarray(dtype, capacity + 1)

    @staticmethod
    def _types(dtype: DataType) -> tuple[ArrayType, ...]:
        """Of its `_arrays`."""
        return ArrayType(i64, 0), ArrayType(i64, 1, (2,)), ArrayType(dtype, 1)

    def _arrays(self) -> tuple[Ndarray, ...]:
        return self._count, self._places, self._values

    def __getitem__(self, key: Any) -> NoReturn:
        raise TaichiSyntaxError(
            "A SparseMatrixBuilder can be indexed only as an argument that is annotated with "
            "ti.types.sparse_matrix_builder()"
        )


@dataclass(frozen=True, eq=False)
class TripletsRef:
    """The same inside a kernel."""

    _count: ArrayRef
    _places: ArrayRef
    _values: ArrayRef

    def __getitem__(self, key: Any) -> Ref:
        if len(index := index_of(key)) != 2:
            raise TaichiIndexError(f"A sparse matrix takes a row and a column, not {len(index)} indices")
        positions = [as_value(part) for part in index]
        if any(position.dtype.is_float for position in positions):
            raise TaichiTypeError("The row and the column of a sparse matrix must be integers")
        return _Entry(self, positions)

    __iter__ = None  # without this, Python would iterate through __getitem__ for ever


class _Entry(Ref):
    __slots__ = ("_index", "_list")

    def __init__(self, triplets: TripletsRef, index: list[ir.Value]) -> None:
        super().__init__(triplets._values[0].place)
        self._list, self._index = triplets, index

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TaichiSyntaxError("Only += and -= are supported on the entries of a sparse matrix builder")

    value = property(_refuse)
    store = compare_and_swap = _refuse

    def update(self, op: str, value: Any) -> Expr:
        if op not in ("add", "sub"):
            self._refuse()
        triplets, amount = self._list, Expr(as_value(value).cast(self.dtype))
        slot = operate("min", triplets._count[None].update("add", 1), triplets._values.shape[0] - 1)
        for axis, position in enumerate(self._index):
            triplets._places[slot][axis].store(Expr(position))
        triplets._values[slot].store(-amount if op == "sub" else amount)
        return Expr(as_value(0).cast(self.dtype))
