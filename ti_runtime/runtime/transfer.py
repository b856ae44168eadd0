"""Moving whole arrays: to and from NumPy, filling and copying."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray, Transfer
from ti_runtime.base.dtypes import DataType, Number, i64
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.schedule import Schedule
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.view import ArrayType, View

_WORTH_A_KERNEL = 1 << 22  # bytes


def _packed_twin(view: View) -> View | None:
    """An array in C order to go through, if the device rearranges this one faster than the host would."""
    layout = ir.Layout.packed(view.shape, view.components)
    if view.size < _WORTH_A_KERNEL or replace(view.layout, alignment=layout.alignment) == layout:
        return None
    try:
        return View.allocate(view.program, view.dtype, view.shape, view.element_shape, layout)
    except MemoryError:
        return None


def to_numpy(view: View) -> HostArray:
    with view.program.lock:
        view.program.require_alive("The array")
        if view.on_host and view.size:
            return view.arrange(view.host_bytes()).copy()
        if packed := _packed_twin(view):
            copy(packed, view)
            view = packed
        data = np.empty(view.size, np.uint8)
        view.program.backend.download(data, view.pointer)
    return np.asarray(view.arrange(data), order="C")


def from_numpy(view: View, source: HostArray) -> None:
    """`source` has the view's whole shape, and is cast to its type."""
    backend = view.program.backend
    if source.dtype.kind == "b":  # NumPy copies the byte, and Pillow's is 255
        source = np.asarray(source.view(np.uint8) != 0)
    with view.program.lock, np.errstate(invalid="ignore"):  # `losses` has the warning
        view.program.require_alive("The array")
        if not view.size:
            return
        if view.on_host:
            view.arrange(view.host_bytes())[...] = source
        elif source.dtype == view.dtype.numpy and source.flags.c_contiguous and source.strides == view.byte_strides:
            backend.upload(view.pointer, source)
        elif packed := _packed_twin(view):
            from_numpy(packed, source)
            copy(view, packed)
        else:
            data = np.empty(view.size, np.uint8)
            if view.size > source.size * view.dtype.size:  # the gaps may hold another field
                backend.download(data, view.pointer)
            view.arrange(data)[...] = source
            backend.upload(view.pointer, data)


class Download:
    """The value that an array has once the launches so far are done. Later launches do not wait for it."""

    def __init__(self, view: View) -> None:
        with view.program.lock:
            view.program.require_alive("The array")
            self._view = view = view.readable()
            self._transfer: Transfer = view.program.backend.start_download(view.pointer, view.size)

    def result(self) -> HostArray:
        """Waits, in any thread. The array is valid until `release`, and need not be contiguous."""
        return self._view.arrange(self._transfer.result())

    def release(self) -> None:
        self._transfer.release()


def _assignment(target: ArrayType, source: DataType | None) -> ir.Kernel:
    """The kernel that sets each element of `target` from an array of type `source`, or else from scalars."""
    ndim, element = target.ndim, target.element_shape
    out = ir.Buffer("target", ir.Kind.NDARRAY, target.dtype, ndim, element)
    axes = tuple(ir.Axis(ir.var(i64), ir.const(0, i64), ir.Value("extent", i64, (), (out, k))) for k in range(ndim))
    indices, builder = tuple(axis.index for axis in axes), Builder()
    inputs: list[ir.Param]
    if source:
        inputs = [array := ir.Buffer("source", ir.Kind.NDARRAY, source, ndim, element)]
        numbers = [builder.load(ir.Place(array, indices, ir.const(k))) for k in range(out.components)]
    else:
        numbers = [ir.Value("arg", target.dtype, (), "value") for _ in range(out.components)]
        inputs = list(numbers)
    for k, number in enumerate(numbers):
        builder.store(ir.Place(out, indices, ir.const(k)), number)
    body = (ir.Parallel(axes, builder.finish()),) if axes else builder.finish()
    return ir.Kernel("copy_from" if source else "fill", (out, *inputs), (), body)


def run(make: Callable[..., ir.Kernel], traits: tuple[Hashable, ...], values: Sequence[Any]) -> None:
    """Launches the kernel `make(*traits)`, which is made once. The first of the values is a view."""
    program = values[0].program
    with program.lock:
        launchers = program.builtin_launchers
        if (key := (make, traits)) not in launchers:
            kernel = make(*traits)
            launchers[key] = Launcher(program, kernel.name, Schedule.of_call(kernel), Environment(), as_kernel=True)
        borrows = any(isinstance(value, View) and value.foreign for value in values)
        (launchers[key].run_foreign if borrows else launchers[key].run)(values)


def fill(view: View, numbers: Sequence[Number]) -> None:
    """Sets every element to `numbers`, one for each component, which the view's type can hold."""
    with view.program.lock:
        view.program.require_alive("The array")
        if view.on_host and view.size:
            view.arrange(view.host_bytes())[...] = np.array(numbers, view.dtype.numpy).reshape(view.element_shape)
        elif view.size:
            run(_assignment, (view.type, None), [view, *numbers])


def copy(target: View, source: View) -> None:
    """The two have equal shapes and element shapes."""
    with target.program.lock, np.errstate(invalid="ignore"):
        for view in (target, source):
            view.program.require_alive("The array")
        if target.on_host and source.on_host and target.size:
            target.arrange(target.host_bytes())[...] = source.arrange(source.host_bytes())
        elif target.size:
            run(_assignment, (target.type, source.dtype), [target, source])
