"""An array inside a kernel."""

from typing import Any

from ti_runtime.dtypes import DataType
from ti_runtime.errors import TaichiIndexError
from ti_runtime.ir import nodes as ir
from ti_runtime.lang.bounds import checked_index
from ti_runtime.lang.expr import Ref
from ti_runtime.lang.matrix import Matrix, is_sequence


def index_of(key: Any) -> tuple[Any, ...]:
    """The scalars of a subscript: None is no index, and a vector stands for its components."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(k for part in parts if part is not None for k in (part if is_sequence(part) else (part,)))


class ArrayRef:
    """`shape` holds `Expr`s for an ndarray and numbers for a field, whose first element has the index `origin`."""

    def __init__(self, buffer: ir.Buffer, shape: tuple[Any, ...], origin: tuple[int, ...] | None = None) -> None:
        self._buffer, self.shape, self._origin = buffer, shape, origin

    @property
    def dtype(self) -> DataType:
        return self._buffer.dtype

    @property
    def element_shape(self) -> tuple[int, ...]:
        return self._buffer.element_shape

    def _loop_bounds(self) -> list[tuple[Any, Any]]:
        """What `for ... in` this array runs over."""
        origin = self._origin or (0,) * len(self.shape)
        return [(first, extent + first if first else extent) for first, extent in zip(origin, self.shape, strict=True)]

    def __getitem__(self, key: Any) -> Any:
        buffer, index = self._buffer, index_of(key)
        if len(index) != buffer.ndim:
            kind = "Field" if buffer.kind is ir.Kind.FIELD else "Array"
            raise TaichiIndexError(f"{kind} with dim {buffer.ndim} accessed with indices of dim {len(index)}")
        indices = checked_index(buffer.name, index, self.shape, self._origin)
        cells = [Ref(ir.Place(buffer, indices, ir.const(k))) for k in range(buffer.components)]
        return Matrix._of(buffer.element_shape, cells) if buffer.element_shape else cells[0]

    __iter__ = None  # without this, Python would iterate through __getitem__ for ever
