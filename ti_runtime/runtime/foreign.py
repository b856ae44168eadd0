"""Views of arrays that belong to other libraries, and our own views as those libraries take them."""

from typing import Any

from ti_runtime.backends import interop
from ti_runtime.backends.interop import Export
from ti_runtime.ir.nodes import Layout
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

__all__ = ["Export", "borrow", "dlpack_device", "export"]


def borrow(program: Program, value: Any, element_ndim: int) -> View | None:
    """None if `value` is no array. Its last `element_ndim` axes, or all if it has fewer, belong to the element."""
    array = interop.describe(value)
    return _view_of(program, array, min(element_ndim, len(array.shape))) if array else None


def _view_of(program: Program, array: interop.ForeignArray, element_ndim: int) -> View:
    ndim = len(array.shape) - element_ndim
    element = array.shape[ndim:]
    steps = [(n, stride) for n, stride in zip(element, array.strides[ndim:], strict=True) if n > 1]
    if len(steps) == 2 and steps[0][1] != steps[1][0] * steps[1][1] and 0 not in array.shape:
        if array.ordinal is not None:
            raise ValueError("An array of matrices on a GPU must store each matrix row by row: pass it in C order")
        return _view_of(program, array.copy_in_c_order(), element_ndim)
    layout = Layout(array.shape[:ndim], array.strides[:ndim], steps[-1][1] if steps else 1)
    view = View(program, array.base, array.pointer, array.dtype, element, layout, array.ordinal is None)
    view.read_only, view.foreign = array.read_only, array
    view.needs_staging = array.ordinal != program.backend.gpu_ordinal
    return view


def export(view: View) -> Export:
    """From now on, no call that takes the array waits in the queue."""
    program = view.program
    with program.queue.mutex, program.lock:
        program.require_alive("The array")
        if not view.is_exported:
            view.is_exported = True
            program.forget_shortcuts()
    shape, ordinal = view.shape + view.element_shape, view.program.backend.gpu_ordinal
    return Export(view.base, view.pointer, view.dtype, shape, view.byte_strides, ordinal)


def dlpack_device(view: View) -> tuple[int, int]:
    return interop.dlpack_device(view.program.backend.gpu_ordinal)
