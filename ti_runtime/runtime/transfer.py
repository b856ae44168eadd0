"""Moving whole arrays: to and from NumPy, filling and copying."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ti_runtime.backends.protocol import HostArray, Transfer
from ti_runtime.dtypes import DataType, Number, i64
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.schedule import Schedule, Use
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import ArrayType, View


def to_numpy(view: View) -> HostArray:
    with view.program.lock:
        view.program.require_alive("The array")
        if view.on_host and view.size:
            return view.arrange(view.host_bytes()).copy()
        data = np.empty(view.size, np.uint8)
        view.program.backend.download(data, view.pointer)
    return np.asarray(view.arrange(data), order="C")


def from_numpy(view: View, source: HostArray) -> None:
    """`source` has the view's whole shape, and is cast to its type."""
    backend = view.program.backend
    with view.program.lock:
        view.program.require_alive("The array")
        if not view.size:
            return
        if view.on_host:
            view.arrange(view.host_bytes())[...] = source
        elif source.dtype == view.dtype.numpy and source.flags.c_contiguous and source.strides == view.byte_strides:
            backend.upload(view.pointer, source)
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
            self._view = view
            self._transfer: Transfer = view.program.backend.start_download(view.pointer, view.size)

    def result(self) -> HostArray:
        """Waits, in any thread. The array is valid until `release`, and need not be contiguous."""
        return self._view.arrange(self._transfer.result())

    def release(self) -> None:
        self._transfer.release()


def _assignment(target: View, source: DataType | None) -> ir.Kernel:
    """The kernel that sets each element of `target` from an array of type `source`, or else from scalars."""
    ndim, element = len(target.shape), target.element_shape
    out = ir.Buffer("target", ir.Kind.NDARRAY, target.dtype, ndim, element)
    axes = tuple(ir.Axis(ir.var(i64), ir.const(0, i64), ir.Value("extent", i64, (), (out, k))) for k in range(ndim))
    indices, builder = tuple(axis.index for axis in axes), Builder()
    inputs: list[ir.Param]
    if source:
        inputs = [array := ir.Buffer("source", ir.Kind.NDARRAY, source, ndim, element)]
        numbers = [builder.load(ir.Place(array, indices, ir.const(k))) for k in range(target.components)]
    else:
        numbers = [ir.Value("arg", target.dtype, (), "value") for _ in range(target.components)]
        inputs = list(numbers)
    for k, number in enumerate(numbers):
        builder.store(ir.Place(out, indices, ir.const(k)), number)
    body = (ir.Parallel(axes, builder.finish()),) if axes else builder.finish()
    return ir.Kernel("copy_from" if source else "fill", (out, *inputs), (), body)


class _Assigners:
    def __init__(self, program: Program) -> None:
        self.launchers: dict[tuple[ArrayType, DataType | None], Launcher] = {}
        program.resources.add(self)

    def _release(self) -> None:
        self.launchers.clear()


_ASSIGNERS: WeakKeyDictionary[Program, _Assigners] = WeakKeyDictionary()


def _assign(target: View, source: DataType | None, inputs: Sequence[Any]) -> None:
    program = target.program
    launchers = (_ASSIGNERS.get(program) or _ASSIGNERS.setdefault(program, _Assigners(program))).launchers
    if (key := (target.type, source)) not in launchers:
        kernel = _assignment(target, source)
        launchers[key] = Launcher(program, kernel.name, Schedule(kernel.params, (Use(kernel, kernel.params),)), True)
    launchers[key].run([target, *inputs])


def fill(view: View, numbers: Sequence[Number]) -> None:
    """Sets every element to `numbers`, one for each component, which the view's type can hold."""
    with view.program.lock:
        view.program.require_alive("The array")
        if view.on_host and view.size:
            view.arrange(view.host_bytes())[...] = np.array(numbers, view.dtype.numpy).reshape(view.element_shape)
        elif view.size:
            _assign(view, None, numbers)


def copy(target: View, source: View) -> None:
    """The two have equal shapes and element shapes."""
    with target.program.lock:
        for view in (target, source):
            view.program.require_alive("The array")
        if target.on_host and target.size:
            target.arrange(target.host_bytes())[...] = source.arrange(source.host_bytes())
        elif target.size:
            _assign(target, source.dtype, [source])
