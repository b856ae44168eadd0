"""The annotations of parameters that are not passed by value."""

from dataclasses import dataclass
from typing import Any

from ti_runtime.errors import TaichiTypeError
from ti_runtime.lang.expr import require_primitive
from ti_runtime.lang.matrix_type import MatrixType


@dataclass(frozen=True)
class Template:
    """`ti.template()`: the argument is fixed when the kernel is compiled, and a func gets it by reference."""


@dataclass(frozen=True)
class NdarrayType:
    """`ti.types.ndarray()`. What is None is taken from the argument."""

    dtype: Any = None
    ndim: int | None = None

    def __post_init__(self) -> None:
        if self.dtype is not None and not isinstance(self.dtype, MatrixType):
            require_primitive(self.dtype)
        if self.ndim is not None and (not isinstance(self.ndim, int) or self.ndim < 0):
            raise TaichiTypeError(f"ndim must be an integer that is not negative, not {self.ndim!r}")
