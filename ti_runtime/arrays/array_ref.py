"""An array inside a kernel."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiIndexError, TaichiSyntaxError
from ti_runtime.ir import nodes as ir
from ti_runtime.values import trace
from ti_runtime.values.bounds import checked_index
from ti_runtime.values.expr import Components, operate, primitive
from ti_runtime.values.matrix import Matrix, is_sequence
from ti_runtime.values.matrix_type import MatrixType


def index_of(key: Any) -> tuple[Any, ...]:
    """The scalars of a subscript: None is no index, and a vector stands for its components."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(k for part in parts if part is not None for k in (part if is_sequence(part) else (part,)))


def _clamp(index: tuple[Any, ...], shape: tuple[Any, ...]) -> list[Any]:
    pairs = zip(index, shape, strict=True)
    return [operate("max", operate("min", k, extent - 1), 0) for k, extent in pairs]


class _ClampedElement(Matrix):
    __slots__ = ()

    def __init__(self, shape: tuple[int, ...], cells: Components) -> None:
        self._shape, self._cells, self._dtype = shape, cells, None

    def _cell(self, *index: Any) -> Any:
        """As in Taichi, it is the position among all the cells that is clamped."""
        flat = index[0] * self.m + index[1] if len(index) == 2 else index[0]
        return Matrix._of((len(self._cells),), self._cells)._cell(*_clamp((flat,), (len(self._cells),)))


class _Shape(tuple[int, ...]):
    """In some places Taichi has a method that gives a list."""

    def __call__(self) -> list[int]:
        return list(self)


class _TensorType(MatrixType):
    """A matrix type that also answers as Taichi's `element_type` does."""

    def element_type(self) -> DataType:
        return self.dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MatrixType) and (other.shape, primitive(other.given)) == (self.shape, self.dtype)

    __hash__ = MatrixType.__hash__


def element_type(dtype: DataType, shape: tuple[int, ...]) -> Any:
    return _TensorType(_Shape(shape), dtype) if shape else dtype


@dataclass(frozen=True, eq=False)
class ArrayRef:
    """`shape` holds `Expr`s for an ndarray and numbers for a field, whose first element has the index `_origin`."""

    _buffer: ir.Buffer
    shape: tuple[Any, ...]
    _origin: tuple[int, ...] | None = None
    _component: int | None = None  # if it is one component of the buffer's elements
    _clamps: bool = False

    @property
    def dtype(self) -> DataType:
        return self._buffer.dtype

    @property
    def element_shape(self) -> tuple[int, ...]:
        return _Shape(self._buffer.element_shape)

    @property
    def grad(self) -> "ArrayRef":
        """It becomes a further argument of the kernel."""
        own = self._buffer
        return replace(self, _buffer=trace.current().gradients.setdefault(own, replace(own, name=f"{own.name}.grad")))

    def get_type(self) -> SimpleNamespace:
        return SimpleNamespace(element_type=element_type(self.dtype, self.element_shape), shape=None, needs_grad=False)

    def _loop_bounds(self) -> list[tuple[Any, Any]]:
        """What `for ... in` this array runs over."""
        origin = self._origin or (0,) * len(self.shape)
        return [(first, extent + first if first else extent) for first, extent in zip(origin, self.shape, strict=True)]

    def __getitem__(self, key: Any) -> Any:
        buffer, index = self._buffer, index_of(key)
        kind = "Field" if buffer.kind is ir.Kind.FIELD else "Array"
        if any(isinstance(part, slice) for part in index):
            raise TaichiSyntaxError(f"{kind}s do not support index of slice type")
        is_negative = any(type(k) is int and k < 0 for k in (key if isinstance(key, tuple) else (key,)))
        if is_negative and kind == "Array" and not (self._clamps or trace.current().config.check_out_of_bound):
            raise TaichiSyntaxError("Negative indices are not supported in Taichi kernels.")
        if len(index) != buffer.ndim:
            raise TaichiIndexError(f"{kind} with dim {buffer.ndim} accessed with indices of dim {len(index)}")
        indices = checked_index(
            buffer.name, _clamp(index, self.shape) if self._clamps else index, self.shape, self._origin
        )
        cells = Components(buffer, indices)
        if self._component is not None or not buffer.element_shape:
            return cells[self._component or 0]
        return (_ClampedElement if self._clamps else Matrix._of)(buffer.element_shape, cells)

    __iter__ = None  # without this, Python would iterate through __getitem__ for ever
