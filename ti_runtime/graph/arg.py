"""A graph's symbolic arguments."""

import enum
from dataclasses import dataclass
from typing import Any

from ti_runtime.dtypes import DataType
from ti_runtime.errors import TaichiRuntimeError
from ti_runtime.lang.annotations import NdarrayType
from ti_runtime.lang.matrix_type import MatrixType, element_of


class ArgKind(enum.Enum):
    SCALAR = 0
    MATRIX = 1
    NDARRAY = 2
    TEXTURE = 3
    RWTEXTURE = 4


@dataclass(frozen=True, init=False, repr=False)
class Arg:
    """Stands for a value that each run supplies under `name`. `dtype` may be a vector or a matrix type."""

    kind: ArgKind
    name: str
    dtype: DataType
    ndim: int
    element_shape: tuple[int, ...]

    def __init__(self, tag: ArgKind, name: str, dtype: Any = None, ndim: int | None = None) -> None:
        if not isinstance(tag, ArgKind) or not isinstance(name, str):
            raise TaichiRuntimeError(f"An Arg takes an ArgKind and then a name, not {tag!r} and {name!r}")
        if dtype is None:
            raise TaichiRuntimeError(f"Argument {name} needs a dtype")
        primitive, element_shape = element_of(dtype)
        if tag is ArgKind.NDARRAY and not (isinstance(ndim, int) and ndim >= 0):
            raise TaichiRuntimeError(f"Argument {name} is an ndarray, so it needs ndim; got {ndim!r}")
        if tag is not ArgKind.NDARRAY and (ndim or bool(element_shape) != (tag is ArgKind.MATRIX)):
            wanted = "a vector or matrix type" if tag is ArgKind.MATRIX else "a primitive type"
            raise TaichiRuntimeError(f"Argument {name} is a {tag.name}, so it needs {wanted} and no ndim; got {dtype}")
        vars(self).update(kind=tag, name=name, dtype=primitive, ndim=ndim or 0, element_shape=element_shape)

    @property
    def tag(self) -> ArgKind:
        return self.kind

    @property
    def field_dim(self) -> int:
        return self.ndim

    @property
    def _annotation(self) -> Any:
        """That of a kernel parameter which takes exactly this argument."""
        element = MatrixType(self.element_shape, self.dtype) if self.element_shape else self.dtype
        return NdarrayType(element, self.ndim) if self.kind is ArgKind.NDARRAY else element

    def __repr__(self) -> str:
        details = [f"dtype={self.dtype}"]
        details += [f"element_shape={self.element_shape}"] * bool(self.element_shape)
        details += [f"ndim={self.ndim}"] * (self.kind is ArgKind.NDARRAY)
        return f"Arg({self.kind.name}, {self.name!r}, {', '.join(details)})"
