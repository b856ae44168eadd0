"""Views of arrays that belong to other libraries, and our own arrays as those libraries take them."""

import sys
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from ti_runtime.base import dtypes
from ti_runtime.ir.nodes import Layout
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

DLPACK_CPU, DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13
_OUR_STREAM = (0, 1)  # the legacy default stream has two handles


def exchange() -> ModuleType:
    try:
        from ti_runtime.backends.cuda import exchange
    except ImportError as error:
        raise ValueError(f"An array on a GPU needs CuPy: {error}") from None
    return exchange


def ordinal_of(program: Program) -> int | None:
    """Of the program's GPU."""
    return None if program.backend.is_host else int(program.backend.device.ordinal)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Foreign:
    """Such an array, before a parameter has said which of its axes belong to the element. Strides count numbers."""

    keeper: Any
    pointer: int
    dtype: dtypes.DataType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    read_only: bool
    ordinal: int | None = None  # of its GPU, if it is on one
    stream: int | None = None  # on which its library works, if that is known
    original: Any = None  # the NumPy array of which it is a rearranged copy

    def view(self, program: Program, element_ndim: int) -> View:
        ndim = len(self.shape) - element_ndim
        element = self.shape[ndim:]
        steps = [(n, stride) for n, stride in zip(element, self.strides[ndim:], strict=True) if n > 1]
        if len(steps) == 2 and steps[0][1] != steps[1][0] * steps[1][1] and 0 not in self.shape:
            if self.ordinal is not None:
                raise ValueError("An array of matrices on a GPU must store each matrix row by row: pass it in C order")
            copy = _of_numpy(np.ascontiguousarray(self.keeper))
            return replace(copy, read_only=self.read_only, original=self.keeper).view(program, element_ndim)
        layout = Layout(self.shape[:ndim], self.strides[:ndim], steps[-1][1] if steps else 1)
        view = View(program, self.keeper, self.pointer, self.dtype, element, layout, self.ordinal is None)
        view.read_only, view.loan = self.read_only, self
        view.needs_staging = self.ordinal != ordinal_of(program)
        return view

    def begin(self) -> None:
        """Makes our stream wait for its library's."""
        if self.stream is not None and self.stream not in _OUR_STREAM:
            exchange().order(self.ordinal, self.stream, 0)

    def end(self, program: Program, written: bool) -> None:
        """Makes its library wait for our stream: by the host, unless that library's stream is known."""
        if self.original is not None and written:
            self.original[...] = self.keeper
        elif self.ordinal is not None and self.stream is None:
            program.backend.synchronize()
        elif self.ordinal is not None and self.stream not in _OUR_STREAM:
            exchange().order(self.ordinal, 0, self.stream)


def _described(keeper: Any, pointer: int, dtype: Any, shape: Any, strides: Any, read_only: bool) -> Foreign:
    """`strides` count bytes. None stands for C order."""
    if dtype not in dtypes.BY_NUMPY:
        raise ValueError(f"Kernels take arrays of plain numbers in native byte order, not of {dtype}")
    shape, size = tuple(shape), dtype.itemsize
    strides = Layout.packed(shape, size).strides if strides is None else strides
    strides = [stride if n > 1 and 0 not in shape else 0 for n, stride in zip(shape, strides, strict=True)]
    if pointer % size or any(stride < 0 or stride % size for stride in strides):
        raise ValueError("Kernels take arrays whose numbers are aligned and whose strides are not negative")
    reach = 0
    for stride, n in sorted(zip(strides, shape, strict=True)):
        read_only |= n > 1 and stride <= reach and 0 not in shape  # it may overlap itself, as a broadcast array does
        reach += (n - 1) * stride
    return Foreign(keeper, pointer, dtypes.BY_NUMPY[dtype], shape, tuple(s // size for s in strides), read_only)


def _of_numpy(array: np.ndarray[Any, Any]) -> Foreign:
    return _described(array, array.ctypes.data, array.dtype, array.shape, array.strides, not array.flags.writeable)


def _of_interface(value: Any, interface: dict[str, Any]) -> Foreign:
    if interface.get("mask") is not None:
        raise ValueError("Kernels do not take masked arrays")
    pointer, read_only = interface["data"]
    array = _described(
        value, pointer, np.dtype(interface["typestr"]), interface["shape"], interface.get("strides"), read_only
    )
    if not pointer:  # it is empty
        return array
    return replace(array, ordinal=exchange().ordinal_of(pointer), stream=interface.get("stream"))


def _of_torch(torch: Any, tensor: Any) -> Foreign:
    if tensor.layout is not torch.strided or tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"Kernels take dense tensors on the CPU or on CUDA, not {tensor.layout} on {tensor.device}")
    if not tensor.is_contiguous() or tensor.is_neg():
        raise ValueError("Non contiguous tensors are not supported, please call tensor.contiguous() first")
    count = tensor.numel()
    if count and tensor.untyped_storage().nbytes() < (tensor.storage_offset() + count) * tensor.element_size():
        raise ValueError("The tensor's storage has been freed or made smaller than the tensor")
    if count and not tensor.data_ptr():
        raise ValueError(f"A {type(tensor).__name__} has no memory of its own: pass a plain tensor")
    name = str(tensor.dtype).removeprefix("torch.")
    dtype = next((known for known in dtypes.BY_NUMPY if known.name == name), name)
    array = _described(tensor, tensor.data_ptr(), dtype, tensor.shape, None, False)
    if not tensor.is_cuda:
        return array
    return replace(array, ordinal=tensor.device.index, stream=torch.cuda.current_stream(tensor.device).cuda_stream)


def _of_dlpack(value: Any) -> Foreign:
    kind, ordinal = value.__dlpack_device__()
    if kind not in (DLPACK_CPU, _DLPACK_PINNED, DLPACK_CUDA, _DLPACK_MANAGED):
        raise ValueError(f"Kernels take arrays on the CPU or on CUDA, not on the DLPack device {kind}")
    try:
        if kind in (DLPACK_CPU, _DLPACK_PINNED):
            return _of_numpy(np.from_dlpack(value))
        shared = exchange().from_dlpack(value, ordinal)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ValueError(f"The array cannot be shared through DLPack: {error}") from None
    immutable = getattr(value, "__cuda_array_interface__", {"data": (0, False)})["data"][1]
    array = _of_interface(shared, shared.__cuda_array_interface__)
    return replace(array, stream=None, read_only=array.read_only or immutable)


def adopt(value: Any) -> Foreign | None:
    """None if `value` is no array."""
    if isinstance(value, np.ndarray):
        if not (value.flags.c_contiguous or value.flags.f_contiguous):
            raise ValueError("Non contiguous numpy arrays are not supported, please call np.ascontiguousarray(arr)")
        return _of_numpy(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _of_torch(torch, value)
    # CuPy's interface names its stream, which spares the host a wait. Those of others may leave it out.
    is_cupy = (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray)
    if hasattr(type(value), "__dlpack__") and not is_cupy:
        return _of_dlpack(value)
    interface = getattr(value, "__cuda_array_interface__", None)
    return None if interface is None else _of_interface(value, interface)


class Export:
    """A view's memory under NumPy's or CUDA's array interface. It keeps that memory alive, even past its program."""

    def __init__(self, view: View) -> None:
        view.program.require_alive("The array")
        self._keeper, self.ordinal = view.keeper, ordinal_of(view.program)
        shape = view.shape + view.element_shape
        is_packed = view.byte_strides == Layout.packed(shape, view.dtype.size).strides
        self.interface = {
            "version": 3,
            "shape": shape,
            "typestr": view.dtype.numpy.str,
            "data": (view.pointer, False),
            "strides": None if is_packed else view.byte_strides,
        }
        if self.ordinal is None:
            self.__array_interface__ = self.interface
        else:
            self.__cuda_array_interface__ = self.interface

    def capsule(self, **options: Any) -> Any:
        if self.ordinal is None:
            return np.asarray(self).__dlpack__(**options)
        return exchange().to_dlpack(self, self.ordinal, **options)
