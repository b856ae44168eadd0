"""`ti.ndarray`: a dense array that kernels take as an argument."""

from typing import Any

from ti_runtime.dtypes import DataType
from ti_runtime.lang.dense import Dense, shape_of
from ti_runtime.lang.matrix_type import element_of
from ti_runtime.runtime import program
from ti_runtime.runtime.view import View


class Ndarray(Dense):
    def __init__(self, dtype: DataType, shape: Any, element_shape: tuple[int, ...] = ()) -> None:
        self._view = View.allocate(program.current(), dtype, shape_of(shape), element_shape)

    def __deepcopy__(self, memo: object) -> "Ndarray":
        copy = Ndarray(self.dtype, self.shape, self.element_shape)
        copy.copy_from(self)
        return copy

    def __repr__(self) -> str:
        element = "".join(f"[{extent}]" for extent in self.element_shape)
        return f"<ti.ndarray {self.dtype}{element} {self.shape}>"


def ndarray(dtype: Any, shape: Any) -> Ndarray:
    """An array of zeros. `dtype` is a primitive, vector or matrix type."""
    primitive, element_shape = element_of(dtype)
    return Ndarray(primitive, shape, element_shape)
