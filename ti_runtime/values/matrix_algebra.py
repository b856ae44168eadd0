"""The arithmetic methods of vectors and matrices, and their constructors."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import Any

from ti_runtime.base.errors import InvalidTypeError, TaichiIndexError, TaichiTypeError
from ti_runtime.values import arithmetic
from ti_runtime.values.expr import Operators, operate, require_primitive

Shape = tuple[int, ...]
_LARGEST_INVERTED = 4  # cofactors lose accuracy, and grow exponentially, beyond this


def _total(terms: Iterable[Any]) -> Any:
    return reduce(operator.add, terms)


def _inner(row: Sequence[Any], column: Sequence[Any]) -> Any:
    return _total(arithmetic.at_least(int, a * b) for a, b in zip(row, column, strict=True))


def _plus(value: Any, eps: Any) -> Any:
    return value if isinstance(eps, int) and eps == 0 else value + eps


def _filled(cell: int, n: int, m: int | None) -> list[Any]:
    return [cell if m is None else _filled(cell, m, None) for _ in range(n)]


def _require_one_shape(shapes: list[Shape]) -> None:
    if len(set(shapes)) != 1:
        raise TaichiTypeError(f"required shapes to be the same, got shapes {shapes}")


def _minors(rows: Sequence[Sequence[Any]]) -> Any:
    """A function from the numbers of some rows and as many columns to their determinant. It shares its work."""

    @cache
    def minor(down: Shape, across: Shape) -> Any:
        if len(down) <= 1:
            return rows[down[0]][across[0]] if down else 1
        terms = [rows[down[0]][j] * minor(down[1:], across[:k] + across[k + 1 :]) for k, j in enumerate(across)]
        result = terms[0]
        for k, term in enumerate(terms[1:]):
            result = result + term if k % 2 else result - term
        return result

    return minor


class MatrixAlgebra(Operators):
    """What `Matrix` can do once it can be read and built."""

    __slots__ = ()
    _shape: Shape

    @abstractmethod
    def _read(self) -> list[Any]:
        """The values of the cells, row by row."""

    @staticmethod
    @abstractmethod
    def _make(rows: Any, dt: Any = None) -> Any:
        """A vector or a matrix, from a sequence or from a sequence of them."""

    def to_list(self) -> list[Any]:
        cells, width = self._read(), self._shape[-1]
        return cells if len(self._shape) == 1 else [cells[k * width : (k + 1) * width] for k in range(self._shape[0])]

    def _square(self, largest: int | None = None) -> list[list[Any]]:
        if len(self._shape) != 2 or self._shape[0] != self._shape[1]:
            raise TaichiTypeError(f"expected a square matrix, got shape {self._shape}")
        if largest and self._shape[0] > largest:
            raise TaichiTypeError(f"only dimension < {largest + 1} is supported, got shape {self._shape}")
        return self.to_list()

    def _vectors(self, other: Any, method: str) -> tuple[list[Any], list[Any]]:
        """The cells of two vectors. A matrix of one column counts as a vector."""
        right = self._make(other)
        for side, operand in (("lhs", self), ("rhs", right)):
            if operand._shape[1:] not in ((), (1,)):
                raise TaichiTypeError(f"{side} for {method} is not a vector: its shape is {operand._shape}")
        return self._read(), right._read()

    def _fold(self, op: str, *first: Any) -> Any:
        return reduce(lambda a, b: operate(op, a, b), self._read(), *first)

    def sum(self) -> Any:
        return self._fold("add")

    def min(self) -> Any:
        return self._fold("min")

    def max(self) -> Any:
        return self._fold("max")

    def any(self) -> Any:
        return self._fold("logical_or", False)

    def all(self) -> Any:
        return self._fold("logical_and", True)

    def dot(self, other: Any) -> Any:
        a, b = self._vectors(other, "dot")
        if len(a) != len(b):
            raise InvalidTypeError(f"dimension mismatch between vectors of {len(a)} and {len(b)} for dot")
        return _total(map(operator.mul, a, b))

    def norm_sqr(self) -> Any:
        return _total(cell * cell for cell in self._read())

    def norm(self, eps: Any = 0) -> Any:
        """The square root of `norm_sqr() + eps`."""
        return operate("sqrt", _plus(arithmetic.at_least(float, self.norm_sqr()), eps))

    def norm_inv(self, eps: Any = 0) -> Any:
        return operate("rsqrt", _plus(arithmetic.at_least(float, self.norm_sqr()), eps))

    def normalized(self, eps: Any = 0) -> Any:
        """The vector over `norm() + eps`."""
        if self._shape[1:] not in ((), (1,)):
            raise TaichiTypeError(f"expected a vector, got a matrix of shape {self._shape}")
        return self / _plus(self.norm(), eps)

    def transpose(self) -> Any:
        if len(self._shape) == 1:
            raise TaichiTypeError(
                "`transpose()` cannot apply to a vector. If you want something like `a @ b.transpose()`, "
                "write `a.outer_product(b)` instead."
            )
        return self._make(list(zip(*self.to_list(), strict=True)))

    def trace(self) -> Any:
        return _total(row[k] for k, row in enumerate(self._square()))

    def determinant(self) -> Any:
        everything = tuple(range(self._shape[0]))
        return _minors(self._square(_LARGEST_INVERTED))(everything, everything)

    def inverse(self) -> Any:
        minor, everything = _minors(self._square(_LARGEST_INVERTED)), tuple(range(self._shape[0]))
        without = [everything[:k] + everything[k + 1 :] for k in everything]
        scale = (1.0 / self._make([minor(everything, everything)]))[0]  # as a matrix, 1 / 0 is no error
        factors = scale, -scale
        return self._make(
            [[factors[(i + j) % 2] * minor(without[j], without[i]) for j in everything] for i in everything]
        )

    def outer_product(self, other: Any) -> Any:
        left, right = self._vectors(other, "outer_product")
        return self._make([[a * b for b in right] for a in left])

    def cross(self, other: Any) -> Any:
        a, b = self._vectors(other, "cross")
        _require_one_shape([(len(a),), (len(b),)])
        if len(a) not in (2, 3):
            raise TaichiTypeError(
                f"Cross product is only supported between pairs of 2D/3D vectors: only dimension < 4 is supported, "
                f"got shape {self._shape}"
            )
        if len(a) == 2:
            return a[0] * b[1] - a[1] * b[0]
        return self._make([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)])

    def __matmul__(self, other: Any) -> Any:
        right = self._make(other)
        if self._shape[-1] != right._shape[0]:
            raise TaichiTypeError(
                f"dimension mismatch between {self._shape} and {right._shape} for matrix multiplication"
            )
        rows = self.to_list() if len(self._shape) == 2 else [self._read()]
        columns = list(zip(*right.to_list(), strict=True)) if len(right._shape) == 2 else [right._read()]
        product = [[_inner(row, column) for column in columns] for row in rows]
        if len(right._shape) == 2:
            return self._make(product if len(self._shape) == 2 else product[0])
        return self._make([row[0] for row in product]) if len(self._shape) == 2 else product[0][0]

    def __rmatmul__(self, other: Any) -> Any:
        return self._make(other) @ self

    @classmethod
    def zero(cls, dt: Any, n: int, m: int | None = None) -> Any:
        return cls._make(_filled(0, n, m), dt)

    @classmethod
    def one(cls, dt: Any, n: int, m: int | None = None) -> Any:
        return cls._make(_filled(1, n, m), dt)

    @classmethod
    def identity(cls, dt: Any, n: int) -> Any:
        return cls._make([[int(i == j) for j in range(n)] for i in range(n)], dt)

    @classmethod
    def unit(cls, n: int, i: Any, dt: Any = None) -> Any:
        """The vector of `n` whose component `i` is one."""
        if isinstance(i, int) and not 0 <= i < n:
            raise TaichiIndexError(f"A vector of {n} has no component {i}")
        return cls._make([i == k for k in range(n)], require_primitive(dt or int))

    @classmethod
    def diag(cls, dim: int, val: Any) -> Any:
        return cls._make([[val if i == j else 0 for j in range(dim)] for i in range(dim)])

    @classmethod
    def rows(cls, rows: Iterable[Any]) -> Any:
        vectors = [cls._make(row) for row in rows]
        _require_one_shape([vector._shape for vector in vectors])
        if vectors[0]._shape[1:] not in ((), (1,)):
            raise TaichiTypeError("Cols/rows must be a list of lists, or a list of vectors")
        return cls._make([vector._read() for vector in vectors])

    @classmethod
    def cols(cls, cols: Iterable[Any]) -> Any:
        return cls.rows(cols).transpose()
