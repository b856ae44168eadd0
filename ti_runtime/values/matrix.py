"""Vectors and matrices. One class holds numbers, `Expr`s or places, and serves both Python and kernels."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ti_runtime.base.dtypes import DataType, promote
from ti_runtime.base.errors import (
    IndexCountError,
    InvalidTypeError,
    TaichiIndexError,
    TaichiRuntimeError,
    TaichiSyntaxError,
    TaichiTypeError,
)
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import program
from ti_runtime.runtime.losses import refuse_mask
from ti_runtime.values import arithmetic, operations, trace
from ti_runtime.values.bounds import checked_index
from ti_runtime.values.expr import Components, Expr, Ref, dtype_of, is_scalar, plain, require_primitive
from ti_runtime.values.matrix_algebra import MatrixAlgebra, Shape
from ti_runtime.values.variables import Aggregate, assign, describe, read, variable

_SWIZZLES = ("xyzw", "rgba", "stpq")
_MANY_CELLS = 32


class HostCell:
    """A component of an array's element, seen from Python: reading and writing it reach the array."""

    def __init__(self, get: Callable[[], Any], put: Callable[[Any], None]) -> None:
        self.get, self.put = get, put


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple, Matrix)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _unnest(rows: Any) -> tuple[Shape, list[Any]]:
    if isinstance(rows, Matrix):
        return rows._shape, rows._read()
    if not is_sequence(rows) and not isinstance(rows, range):
        raise TaichiTypeError("An Matrix/Vector can only be initialized with an array-like object")
    if isinstance(rows, np.ndarray):
        refuse_mask(rows)
        rows = rows.tolist()
    if not any(map(is_sequence, rows)):
        return (len(rows),), [read(plain(cell)) for cell in rows]
    inner = [_unnest(row) if is_sequence(row) else ((), []) for row in rows]
    if len({shape for shape, _ in inner}) != 1 or len(inner[0][0]) != 1:
        raise InvalidTypeError("The rows of a matrix must be flat sequences of equal length")
    return (len(rows), *inner[0][0]), [cell for _, cells in inner for cell in cells]


def _unify(cells: list[Any], dtype: DataType | None = None) -> list[Any]:
    """The cells in one type. Constants stay Python's numbers for as long as no type is asked for."""
    if dtype is None:
        if not cells:
            return cells
        dtype = reduce(promote, map(dtype_of, cells))
        if not any(isinstance(cell, Expr) for cell in cells):
            return [float(cell) for cell in cells] if dtype.is_float else cells
    return [cell if isinstance(cell, Expr) and cell.dtype is dtype else arithmetic.cast(cell, dtype) for cell in cells]


class Matrix(MatrixAlgebra, Aggregate):
    """`ti.Matrix([[1, 2], [3, 4]])`, or `ti.Vector([1, 2])`. Operators work cell by cell, except for `@`."""

    __slots__ = ("_cells", "_dtype", "_shape")
    _cells: Any  # row by row: a list, or `Components`
    _dtype: DataType | None  # in Python, the type that was asked for: the cells are Python's numbers in any case

    def __init__(self, arr: Any, dt: Any = None) -> None:
        self._shape, cells = _unnest(arr)
        self._dtype = None if dt is None else require_primitive(dt)
        self._cells = _unify(cells, self._dtype)
        if len(cells) > _MANY_CELLS and not sys._getframe(1).f_globals.get("__name__", "").startswith("ti_runtime."):
            warnings.warn(
                f"Taichi matrices/vectors with {self.n}x{self.m} > {_MANY_CELLS} entries are not suggested. "
                "Kernels unroll each operation on them, which is slow to compile: use a field.",
                stacklevel=2,
            )

    @staticmethod
    def _of(shape: Shape, cells: Sequence[Any], dtype: DataType | None = None) -> Any:
        """Takes the cells as they are."""
        matrix, put = object.__new__(Vector if len(shape) == 1 else Matrix), object.__setattr__
        put(matrix, "_shape", shape)
        put(matrix, "_cells", cells)
        put(matrix, "_dtype", dtype)
        return matrix

    @staticmethod
    def _make(rows: Any, dt: Any = None) -> Any:
        made = Matrix(rows, dt)
        return Matrix._of(made._shape, made._cells, made._dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Matrix._of, (self._shape, self._read(), self._dtype)

    def _read(self) -> list[Any]:
        return [Expr(cell.value) if isinstance(cell, Ref) else cell for cell in self._parts()]

    def _parts(self) -> list[Any]:
        return [cell.get() if isinstance(cell, HostCell) else cell for cell in self._cells]

    def _with_parts(self, parts: list[Any]) -> Self:
        return self._of(self._shape, parts)  # type: ignore[no-any-return]

    def _aligned(self, value: Any) -> list[Any]:
        if is_scalar(value):
            return [value] * len(self._cells)
        if not is_sequence(value):
            raise TaichiTypeError(f"cannot assign '{describe(value)}' to '{self._describe()}'")
        shape, cells = _unnest(value)
        if shape != self._shape:
            raise TaichiTypeError(
                f"cannot assign '{self._of(shape, cells)._describe()}' to '{self._describe()}': "
                f"the shapes {shape} and {self._shape} differ"
            )
        return cells

    def _declared(self) -> Self:
        local = trace.current().local(self.element_type(), len(self._cells))
        return self._of(self._shape, Components(local))  # type: ignore[no-any-return]

    def _describe(self) -> str:
        return f"[Tensor ({', '.join(map(str, self._shape))}) {self.element_type()}]"

    def _operate(self, op: str, *operands: Any) -> Any:
        if not all(is_scalar(operand) or is_sequence(operand) for operand in operands):
            return NotImplemented
        return apply(op, *operands)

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
        if not self._cells:
            return require_primitive(self._dtype or int)
        return reduce(promote, map(dtype_of, self._parts()))

    def __len__(self) -> int:
        return self.n

    def __iter__(self) -> Iterator[Any]:
        return (self[k] if self.ndim == 1 else list(self[k, :]) for k in range(self.n))

    def __bool__(self) -> bool:
        if trace.active.trace is None:
            return bool(self._cells)  # as in Taichi, and as for a list
        raise TaichiTypeError("A matrix is neither true nor false: use .any() or .all()")

    def _select(self, key: Any) -> Any:
        """A cell, or a matrix of cells: places stay places."""
        key = tuple(key) if is_sequence(key) else () if key is None else (key,)
        if len(key) != self.ndim:
            error = TaichiIndexError if trace.active.trace else IndexCountError
            raise error(f"Expected {self.ndim} indices, got {len(key)}.")
        if not any(isinstance(k, slice) for k in key):
            return self._cell(*key)
        if any(isinstance(end, Expr) for k in key if isinstance(k, slice) for end in (k.start, k.stop, k.step)):
            raise TaichiSyntaxError(
                "Taichi does not support variables in slice now, please use constant instead of it."
            )
        choices = [range(n)[k] if isinstance(k, slice) else [k] for k, n in zip(key, self._shape, strict=True)]
        shape = tuple(len(choice) for k, choice in zip(key, choices, strict=True) if isinstance(k, slice))
        cells = [
            self._cell(i, *j) for i in choices[0] for j in ([(j,) for j in choices[1]] if self.ndim == 2 else [()])
        ]
        return self._of(shape, cells)

    def _cell(self, *index: Any) -> Any:
        if not any(isinstance(k, Expr) for k in index):
            return self._cells[self._position(index)]
        flat = ir.ZERO
        for value, extent in zip(checked_index(None, index, self._shape), self._shape, strict=True):
            flat = flat * extent + value
        if (step := _spacing(self._cells)) is None:
            return read(variable(self)._cell(*index))
        first = self._cells[0].place
        return Ref(ir.Place(first.storage, first.indices, first.component + flat * step))

    def _position(self, index: tuple[Any, ...]) -> int:
        position = 0
        for axis, (k, extent) in enumerate(zip(index, self._shape, strict=True)):
            if not isinstance(k, int | np.integer):
                raise TaichiTypeError(f"indices must be integers, however '{describe(k)}' is provided as index {axis}")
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
                self._cells[position] = arithmetic.cast(cell, dtype_of(old))

    def fill(self, val: Any) -> None:
        if trace.active.trace:
            return assign(self, val)
        self[(slice(None),) * self.ndim] = val

    def _swizzle(self, name: str) -> Any:
        """The position that a name such as `x` stands for, or the vector of positions for one such as `zyx`."""
        letters = next((letters for letters in _SWIZZLES if set(name) <= set(letters)), None)
        if letters is None or len(name) > 4:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        positions = [letters.index(letter) for letter in name]
        if self.m != 1 or max(positions) >= self.n:
            valid = tuple(letters[: self.n]) if self.m == 1 else ()
            raise TaichiSyntaxError(f"vec{self.n} only has attributes={valid}, got={tuple(name)}")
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
        elif len(name) > 1 and is_sequence(value) and len(value) != len(self._swizzle(name)):
            raise TaichiRuntimeError(f"value len does not match the swizzle pattern={name}")
        else:
            self._put(self._swizzle(name), value)

    def to_numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self.to_list(), self._dtype.numpy if self._dtype else None)

    @property
    def entries(self) -> Any:
        """The cells as a NumPy array in Python, and as a flat list in a kernel."""
        return self._parts() if trace.active.trace else self.to_numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self.to_numpy(), dtype)

    def __repr__(self) -> str:
        return f"<{self._describe()}>" if any(isinstance(cell, Expr) for cell in self._cells) else str(self.to_numpy())

    def cast(self, dtype: Any) -> Any:
        return self._make(self, dtype)

    @staticmethod
    def ndarray(n: int, m: int, dtype: Any, shape: Any) -> Any:
        return program.current().arrays.matrix_ndarray(n, m, dtype, shape)

    @staticmethod
    def field(n: int, m: int, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return program.current().arrays.matrix_field((n, m), dtype, *args, **kwargs)


class Vector(Matrix):
    __slots__ = ()

    @staticmethod
    def ndarray(n: int, dtype: Any, shape: Any) -> Any:  # type: ignore[override]
        return program.current().arrays.vector_ndarray(n, dtype, shape)

    @staticmethod
    def field(n: int, dtype: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return program.current().arrays.matrix_field((n,), dtype, *args, **kwargs)


def _spacing(cells: Sequence[Any]) -> int | None:
    """The distance between the cells, if they are evenly spaced components of one variable or element."""
    if isinstance(cells, Components):
        return 1
    if not all(isinstance(cell, Ref) and cell.place.component.op == "const" for cell in cells):
        return None
    first = cells[0].place
    if any(cell.place.storage is not first.storage or cell.place.indices != first.indices for cell in cells):
        return None
    steps = {b.place.component.attr - a.place.component.attr for a, b in pairwise(cells)}
    return None if len(steps) > 1 else next(iter(steps), 0)


def apply(op: str, *operands: Any) -> Any:
    """The operation of that name on scalars and matrices."""
    each = arithmetic.apply_to_cells if any(map(is_sequence, operands)) else arithmetic.apply_totally
    return broadcast(partial(each, op), *operands, name=operations.symbol(op))


def broadcast(function: Callable[..., Any], *operands: Any, name: str = "") -> Any:
    """`function` of the scalars at each position. A scalar operand stands at all of them."""
    if trace.active.trace is None and _is_for_numpy(operands):
        return np.vectorize(function)(*operands)
    spread = [_unnest(operand) if is_sequence(operand) else (None, [read(operand)]) for operand in operands]
    shapes = list(dict.fromkeys(shape for shape, _ in spread if shape is not None))
    if not shapes:
        return function(*(cells[0] for _, cells in spread))
    if len(shapes) > 1:
        kinds = " and ".join(f"'{Matrix._of(shape, cells)._describe()}'" for shape, cells in spread if shape)
        raise InvalidTypeError(f"unsupported operand type(s) for '{name}': {kinds}. Cannot broadcast tensor to tensor.")
    columns = [cells * math.prod(shapes[0]) if shape is None else cells for shape, cells in spread]
    return Matrix._of(shapes[0], _unify([function(*cells) for cells in zip(*columns, strict=True)]))


def _is_for_numpy(operands: tuple[Any, ...]) -> bool:
    """An array keeps NumPy's rules, unless it meets a matrix of its own shape."""
    arrays = {operand.shape for operand in operands if isinstance(operand, np.ndarray)}
    return bool(arrays) and arrays != {operand._shape for operand in operands if isinstance(operand, Matrix)}
