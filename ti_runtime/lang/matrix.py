"""Vectors and matrices. One class holds numbers, `Expr`s or places, and serves both Python and kernels."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, Self

import numpy as np

from ti_runtime.dtypes import DataType, promote
from ti_runtime.errors import TaichiIndexError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.lang import arithmetic, trace
from ti_runtime.lang.bounds import checked_index
from ti_runtime.lang.expr import Expr, Operators, Ref, dtype_of, is_scalar, plain, require_primitive
from ti_runtime.lang.variables import Aggregate, assign, read, variable

Shape = tuple[int, ...]
_SWIZZLES = ("xyzw", "rgba", "stpq")


class HostCell:
    """A component of an array's element, seen from Python: reading and writing it reach the array."""

    def __init__(self, get: Callable[[], Any], put: Callable[[Any], None]) -> None:
        self.get, self.put = get, put


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | Matrix) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _unnest(rows: Any) -> tuple[Shape, list[Any]]:
    if isinstance(rows, Matrix):
        return rows._shape, rows._read()
    if not is_sequence(rows):
        raise TaichiTypeError("An Matrix/Vector can only be initialized with an array-like object")
    if not any(map(is_sequence, rows)):
        return (len(rows),), [read(plain(cell)) for cell in rows]
    inner = [_unnest(row) if is_sequence(row) else ((), []) for row in rows]
    if len({shape for shape, _ in inner}) != 1 or len(inner[0][0]) != 1:
        raise TaichiTypeError("The rows of a matrix must be flat sequences of equal length")
    return (len(rows), *inner[0][0]), [cell for _, cells in inner for cell in cells]


def _unify(cells: list[Any], dtype: DataType | None = None) -> list[Any]:
    """The cells in one type. Constants stay Python's numbers for as long as no type is asked for."""
    if dtype is None:
        common = reduce(promote, map(dtype_of, cells)) if cells else None
        if common is None or not any(isinstance(cell, Expr) for cell in cells):
            return [float(cell) for cell in cells] if common and common.is_float else cells
        dtype = common
    return [cell if isinstance(cell, Expr) and cell.dtype is dtype else arithmetic.cast(cell, dtype) for cell in cells]


class Matrix(Operators, Aggregate):
    __slots__ = ("_cells", "_shape")
    _cells: list[Any]  # row by row
    _shape: Shape

    def __init__(self, arr: Any, dt: Any = None) -> None:
        self._shape, cells = _unnest(arr)
        self._cells = _unify(cells, None if dt is None else require_primitive(dt))

    @staticmethod
    def _of(shape: Shape, cells: list[Any]) -> Any:
        """Takes the cells as they are."""
        matrix = object.__new__(Vector if len(shape) == 1 else Matrix)
        matrix._shape, matrix._cells = shape, cells
        return matrix

    def _read(self) -> list[Any]:
        return [cell.get() if isinstance(cell, HostCell) else read(cell) for cell in self._cells]

    def _parts(self) -> list[Any]:
        return [cell.get() if isinstance(cell, HostCell) else cell for cell in self._cells]

    def _with_parts(self, parts: list[Any]) -> Self:
        return self._of(self._shape, parts)  # type: ignore[no-any-return]

    def _aligned(self, value: Any) -> list[Any]:
        if is_scalar(value):
            return [value] * len(self._cells)
        shape, cells = _unnest(value)
        if shape != self._shape:
            raise TaichiTypeError(f"cannot assign a matrix of shape {shape} to one of shape {self._shape}")
        return cells

    def _declared(self) -> Self:
        local = trace.current().local(self.element_type(), len(self._cells))
        return self._with_parts([Ref(ir.Place(local, (), ir.const(k))) for k in range(len(self._cells))])

    def _describe(self) -> str:
        return f"[Tensor ({', '.join(map(str, self._shape))}) {self.element_type()}]"

    def _operate(self, op: str, *operands: Any) -> Any:
        if not all(is_scalar(operand) or is_sequence(operand) for operand in operands):
            return NotImplemented
        return broadcast(lambda *cells: arithmetic.apply(op, *cells), *operands)

    @property
    def n(self) -> int:
        return self._shape[0]

    @property
    def m(self) -> int:
        return self._shape[1] if len(self._shape) == 2 else 1

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def get_shape(self) -> Shape:
        return self._shape

    def element_type(self) -> DataType:
        return reduce(promote, map(dtype_of, self._parts()))

    def __len__(self) -> int:
        return self.n

    def __iter__(self) -> Iterator[Any]:
        return (self[k] if self.ndim == 1 else list(self[k, :]) for k in range(self.n))

    def __bool__(self) -> bool:
        raise TaichiTypeError("A matrix is neither true nor false: use .any() or .all()")

    def _select(self, key: Any) -> Any:
        """A cell, or a matrix of cells: places stay places."""
        key = tuple(key) if is_sequence(key) else (key,)
        if self.ndim == 2 and len(key) == 1 and self.m == 1:
            key = (*key, 0)
        if len(key) != self.ndim:
            raise TaichiIndexError(f"Expected {self.ndim} indices, got {len(key)}")
        choices = [range(n)[k] if isinstance(k, slice) else [k] for k, n in zip(key, self._shape, strict=True)]
        shape = tuple(len(choice) for k, choice in zip(key, choices, strict=True) if isinstance(k, slice))
        cells = [
            self._cell(i, *j) for i in choices[0] for j in ([(j,) for j in choices[1]] if self.ndim == 2 else [()])
        ]
        return self._of(shape, cells) if shape else cells[0]

    def _cell(self, *index: Any) -> Any:
        if not any(isinstance(k, Expr) for k in index):
            return self._cells[self._position(index)]
        flat = ir.ZERO
        for value, extent in zip(checked_index("the matrix", index, self._shape), self._shape, strict=True):
            flat = flat * extent + value
        if (step := _spacing(self._cells)) is None:
            return read(variable(self)._cell(*index))
        first = self._cells[0].place
        return Ref(ir.Place(first.storage, first.indices, first.component + flat * step))

    def _position(self, index: tuple[Any, ...]) -> int:
        position = 0
        for k, extent in zip(index, self._shape, strict=True):
            if not isinstance(k, int | np.integer):
                raise TaichiTypeError(f"indices must be integers, however '{k!r}' is provided")
            if not -extent <= k < extent:
                raise TaichiIndexError(f"Index {index} is out of range for a matrix of shape {self._shape}")
            position = position * extent + int(k) % extent
        return position

    def __getitem__(self, key: Any) -> Any:
        found = self._select(key)
        return found.get() if isinstance(found, HostCell) else found

    def __call__(self, *index: Any) -> Any:
        return self[index]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(self._cells[0], Ref):
            return assign(self._select(key), value)
        positions = self._of(self._shape, list(range(len(self._cells))))._select(key)
        self._put(positions, value)

    def _put(self, positions: Any, value: Any) -> None:
        if not isinstance(positions, Matrix):
            positions = self._of((1,), [positions])
        for position, cell in zip(positions._cells, positions._aligned(value), strict=True):
            if isinstance(old := self._cells[position], HostCell):
                old.put(cell)
            else:
                self._cells[position] = plain(cell)

    def _swizzle(self, name: str) -> Any:
        """The position that a name such as `x` stands for, or the vector of positions for one such as `zyx`."""
        letters = next((letters for letters in _SWIZZLES if set(name) <= set(letters)), None)
        if letters is None or len(name) > 4:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        positions = [letters.index(letter) for letter in name]
        if self.m != 1 or max(positions) >= self.n:
            valid = tuple(letters[: self.n]) if self.m == 1 else ()
            raise AttributeError(f"vec{self.n} only has attributes={valid}, got={tuple(name)}")
        return positions[0] if len(name) == 1 else self._of((len(name),), positions)

    def __getattr__(self, name: str) -> Any:
        positions = self._swizzle(name)
        if isinstance(positions, Matrix):
            return positions._with_parts([self._cells[k] for k in positions._cells])
        return self[positions]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Matrix.__slots__:
            object.__setattr__(self, name, value)
        elif isinstance(self._cells[0], Ref):
            assign(getattr(self, name), value)
        else:
            self._put(self._swizzle(name), value)

    def to_list(self) -> list[Any]:
        cells = self._read()
        return cells if self.ndim == 1 else [cells[row * self.m : (row + 1) * self.m] for row in range(self.n)]

    def to_numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self.to_list())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.to_list(), dtype)

    def __repr__(self) -> str:
        return f"<{self._describe()}>" if any(isinstance(cell, Expr) for cell in self._cells) else str(self.to_numpy())

    def cast(self, dtype: Any) -> Any:
        return self._with_parts([arithmetic.cast(cell, require_primitive(dtype)) for cell in self._read()])

    def _fold(self, op: str) -> Any:
        return reduce(lambda a, b: arithmetic.apply(op, a, b), self._read())

    def sum(self) -> Any:
        return self._fold("add")

    def min(self) -> Any:
        return self._fold("min")

    def max(self) -> Any:
        return self._fold("max")

    def any(self) -> Any:
        return (self != 0)._fold("logical_or")

    def all(self) -> Any:
        return (self != 0)._fold("logical_and")

    def dot(self, other: Any) -> Any:
        return (self * other).sum()

    def norm_sqr(self) -> Any:
        own = read(self)
        return own.dot(own)

    def norm(self, eps: Any = 0) -> Any:
        return arithmetic.apply("sqrt", _plus(self.norm_sqr(), eps))

    def norm_inv(self, eps: Any = 0) -> Any:
        return arithmetic.apply("rsqrt", _plus(self.norm_sqr(), eps))

    def normalized(self, eps: Any = 0) -> Any:
        return self / _plus(self.norm(), eps)

    def transpose(self) -> Any:
        if self.ndim == 1:
            raise TaichiTypeError(
                "`transpose()` cannot apply to a vector. For `a @ b.transpose()`, use `a.outer_product(b)`."
            )
        return Matrix(list(zip(*self.to_list(), strict=True)))

    def trace(self) -> Any:
        if self.ndim != 2 or self.n != self.m:
            raise TaichiTypeError(f"expected a square matrix, got shape {self._shape}")
        return reduce(operator.add, (self[k, k] for k in range(self.n)))

    def outer_product(self, other: Any) -> Any:
        left, right = self._read(), Vector(other)._read()
        return Matrix([[a * b for b in right] for a in left])

    def cross(self, other: Any) -> Any:
        a, b = self._read(), Vector(other)._read()
        if len(a) != len(b) or len(a) not in (2, 3):
            raise TaichiTypeError("Cross product is only supported between pairs of 2D/3D vectors")
        if len(a) == 2:
            return a[0] * b[1] - a[1] * b[0]
        return Vector([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)])

    def __matmul__(self, other: Any) -> Any:
        left, right = read(self), Matrix(other)
        if left._shape[-1] != right._shape[0]:
            raise TaichiTypeError(
                f"dimension mismatch between {left._shape} and {right._shape} for matrix multiplication"
            )
        rows = [left] if left.ndim == 1 else [left[k, :] for k in range(left.n)]
        columns = [right] if right.ndim == 1 else [right[:, k] for k in range(right.m)]
        cells = [row.dot(column) for row in rows for column in columns]
        shape = left._shape[:-1] + right._shape[1:]
        return self._of(shape, cells) if shape else cells[0]

    def __rmatmul__(self, other: Any) -> Any:
        return Matrix(other) @ self

    @staticmethod
    def zero(dt: Any, n: int, m: int | None = None) -> Any:
        return Matrix([0] * n if m is None else [[0] * m] * n).cast(dt)

    @staticmethod
    def one(dt: Any, n: int, m: int | None = None) -> Any:
        return Matrix([1] * n if m is None else [[1] * m] * n).cast(dt)

    @staticmethod
    def identity(dt: Any, n: int) -> Any:
        return Matrix([[int(i == j) for j in range(n)] for i in range(n)], dt)

    @staticmethod
    def ndarray(n: int, m: int, dtype: Any, shape: Any) -> Any:
        from ti_runtime.lang.ndarray import MatrixNdarray  # whose elements are of this class

        return MatrixNdarray(n, m, dtype, shape)

    @staticmethod
    def field(n: int, m: int, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        from ti_runtime.lang.declare import matrix_field

        return matrix_field((n, m), dtype, *args, **kwargs)


class Vector(Matrix):
    __slots__ = ()

    @staticmethod
    def ndarray(n: int, dtype: Any, shape: Any) -> Any:  # type: ignore[override]
        from ti_runtime.lang.ndarray import VectorNdarray

        return VectorNdarray(n, dtype, shape)

    @staticmethod
    def field(n: int, dtype: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        from ti_runtime.lang.declare import matrix_field

        return matrix_field((n,), dtype, *args, **kwargs)


def _plus(value: Any, eps: Any) -> Any:
    return value if isinstance(eps, int) and eps == 0 else value + eps


def _spacing(cells: list[Any]) -> int | None:
    """The distance between the cells, if they are evenly spaced components of one variable or element."""
    if not all(isinstance(cell, Ref) and cell.place.component.op == "const" for cell in cells):
        return None
    first = cells[0].place
    if any(cell.place.storage is not first.storage or cell.place.indices != first.indices for cell in cells):
        return None
    steps = {b.place.component.attr - a.place.component.attr for a, b in zip(cells, cells[1:], strict=False)}  # noqa: RUF007
    return None if len(steps) > 1 else next(iter(steps), 0)


def broadcast(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of the scalars at each position. A scalar operand stands at all of them."""
    spread = [_unnest(operand) if is_sequence(operand) else (None, [read(operand)]) for operand in operands]
    shapes = list(dict.fromkeys(shape for shape, _ in spread if shape is not None))
    if not shapes:
        return function(*(cells[0] for _, cells in spread))
    if len(shapes) > 1:
        raise TaichiTypeError(
            f"Cannot perform an element-wise operation on matrices of shapes {shapes[0]} and {shapes[1]}"
        )
    count = int(np.prod(shapes[0]))
    columns = [cells * count if shape is None else cells for shape, cells in spread]
    return Matrix._of(shapes[0], _unify([function(*cells) for cells in zip(*columns, strict=True)]))
