"""Views of arrays that belong to other libraries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ti_runtime import dtypes
from ti_runtime.ir.nodes import Layout
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View


@dataclass(frozen=True)
class Foreign:
    """Such an array, before a parameter has said which of its axes belong to the element. Strides count numbers."""

    keeper: Any
    pointer: int
    dtype: dtypes.DataType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    on_host: bool
    read_only: bool

    def view(self, program: Program, element_ndim: int) -> View:
        ndim = len(self.shape) - element_ndim
        element = self.shape[ndim:]
        steps = [(n, stride) for n, stride in zip(element, self.strides[ndim:], strict=True) if n > 1]
        if len(steps) == 2 and steps[0][1] != steps[1][0] * steps[1][1]:
            raise ValueError("An array of matrices must store each matrix row by row: pass it in C order")
        layout = Layout(self.shape[:ndim], self.strides[:ndim], steps[-1][1] if steps else 1)
        view = View(program, self.keeper, self.pointer, self.dtype, element, layout, self.on_host)
        view.read_only = self.read_only
        return view


def adopt(value: Any) -> Foreign | None:
    """None if `value` is no array."""
    if not isinstance(value, np.ndarray):
        return None
    if value.dtype not in dtypes.BY_NUMPY or not value.flags.aligned:
        raise ValueError(f"Kernels take aligned arrays of plain numbers in native byte order, not of {value.dtype!r}")
    if not (value.flags.c_contiguous or value.flags.f_contiguous):
        raise ValueError("Non contiguous numpy arrays are not supported: pass np.ascontiguousarray(array)")
    strides = tuple(
        stride // value.itemsize if n > 1 else 0 for n, stride in zip(value.shape, value.strides, strict=True)
    )
    dtype = dtypes.BY_NUMPY[value.dtype]
    return Foreign(value, value.ctypes.data, dtype, value.shape, strides, True, not value.flags.writeable)
