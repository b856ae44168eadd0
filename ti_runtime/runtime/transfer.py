"""Moving whole arrays: to and from NumPy, filling and copying."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray, Transfer
from ti_runtime.base.dtypes import DataType, Number, i32, i64
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.schedule import Schedule, Use
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.recording.calls import Call, Launch, make_room
from ti_runtime.runtime.view import ArrayType, Indirect, View

_WORTH_A_KERNEL = 1 << 22  # bytes
_MOST_CALLS = 256


def _packed_twin(view: View) -> View | None:
    """An array in C order to go through, if the device rearranges this one faster than the host would."""
    layout = ir.Layout.packed(view.shape, view.components)
    if view.size < _WORTH_A_KERNEL or replace(view.layout, alignment=layout.alignment) == layout:
        return None
    try:
        return View.allocate(view.program, view.dtype, view.shape, view.element_shape, layout)
    except MemoryError:
        return None


def direct(view: View) -> View:
    """The view, or a dense copy of a sparse or quantized field."""
    return view.readable() if isinstance(view, Indirect) else view


def _dense_like(view: View) -> View:
    return View.allocate(view.program, view.dtype, view.shape, view.element_shape)


def to_numpy(view: View) -> HostArray:
    view = direct(view)
    with view.program.lock:
        view.program.require_alive("The array")
        if view.on_host and view.size:
            return view.host_array.copy()
        if packed := _packed_twin(view):
            copy(packed, view)
            view = packed
        data = np.empty(view.size, np.uint8)
        view.program.backend.download(data, view.pointer)
    return np.asarray(view.arrange(data), order="C")


def from_numpy(view: View, source: HostArray) -> None:
    """`source` has the view's whole shape, and is cast to its type."""
    if isinstance(view, Indirect):
        from_numpy(dense := _dense_like(view), source)
        return view.assign(dense, activates=False)
    backend = view.program.backend
    if source.dtype.kind == "b":  # NumPy copies the byte, and Pillow's is 255
        source = np.asarray(source.view(np.uint8) != 0)
    with view.program.lock, np.errstate(invalid="ignore"):  # `losses` has the warning
        view.program.require_alive("The array")
        if not view.size:
            return
        if view.on_host:
            view.host_array[...] = source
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
    index = i64 if target.is_wide else i32  # as in the loops of kernels, with which a recorded one can then fuse
    extents = [ir.Value("extent", index, (), (out, axis)) for axis in range(ndim)]
    axes = tuple(ir.Axis(ir.var(index), ir.const(0, index), extent) for extent in extents)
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


def _launcher(program: Program, make: Callable[..., ir.Kernel], traits: tuple[Hashable, ...]) -> Launcher:
    if (key := (make, traits)) not in program.builtin_launchers:
        kernel = make(*traits)
        program.builtin_launchers[key] = Launcher(program, kernel.name, Schedule.of_call(kernel), Environment(), True)
    launcher: Launcher = program.builtin_launchers[key]
    return launcher


def run(make: Callable[..., ir.Kernel], traits: tuple[Hashable, ...], values: Sequence[Any]) -> None:
    """Launches the kernel `make(*traits)`, which is made once. The first of the values is a view."""
    with (program := values[0].program).lock:
        launcher = _launcher(program, make, traits)
        borrows = any(isinstance(value, View) and value.foreign for value in values)
        (launcher.run_foreign if borrows else launcher.run)(values)


def _as_call(launcher: Launcher, views: Sequence[View]) -> Call | None:
    """None unless a kernel gives the same bits as NumPy, and the compiler can know all that the views overlap."""
    program, use = launcher.program, launcher.schedule.nodes[0]
    assert isinstance(use, Use) and isinstance(use.kernel, ir.Kernel)
    if program.why_not_recording or any(view.is_component or view.dtype is not views[0].dtype for view in views):
        return None
    return Call(use.kernel, [view.footprint for view in views], {}, 0.0, program.queue.policy.at_once)


def _fill_on_host(view: View, scalars: bytes) -> None:
    view.host_array[...] = np.frombuffer(scalars, view.dtype.numpy).reshape(view.element_shape)


def _copy_on_host(target: View, source: View, scalars: bytes) -> None:
    with np.errstate(invalid="ignore"):
        target.host_array[...] = source.host_array


def _assign(target: View, source: View | None, numbers: Sequence[Number], on_host: Launch) -> None:
    """As a call of a kernel, so that it does not end a stretch. The views are of arrays that the program owns."""
    program, views = target.program, [target, source] if source else [target]
    with program.queue.mutex:
        if not (program.alive and target.size):
            return program.require_alive("The array")
        known = program.builtin_calls
        if (found := known.get(key := (target.footprint.key, source and source.footprint.key))) is None:
            make_room(known, _MOST_CALLS)
            launcher = _launcher(program, _assignment, (target.type, source and source.dtype))
            found = known[key] = launcher, _as_call(launcher, views)
        (launcher, call), values = found, [*views, *numbers]
        may_wait = program.is_current and not (target.is_exported or views[-1].is_exported)
        launch = on_host if target.on_host else partial(launcher.launch, launcher.bind(values))
        program.queue.submit(call if may_wait else None, launcher.packing.pack(values), launch, views)


def fill(view: View, numbers: Sequence[Number]) -> None:
    """Sets every element to `numbers`, one for each component, which the view's type can hold."""
    if isinstance(view, Indirect):
        return view.fill(numbers)
    _assign(view, None, numbers, partial(_fill_on_host, view))


def copy(target: View, source: View) -> None:
    """The two have equal shapes and element shapes."""
    source = direct(source)
    if isinstance(target, Indirect):
        copy(dense := _dense_like(target), source)
        return target.assign(dense, activates=True)
    if source.program is target.program and not (target.foreign or source.foreign or source.handle):
        return _assign(target, source, (), partial(_copy_on_host, target, source))
    with source.program.lock:  # It may be another program's, which has a queue of its own.
        source.program.require_alive("The array")
    with target.program.lock:
        target.program.require_alive("The array")
        if target.on_host and source.on_host and target.size:
            _copy_on_host(target, source, b"")
        elif target.size:
            run(_assignment, (target.type, source.dtype), [target, source])
