"""Arrays of NumPy, PyTorch, CuPy and DLPack: where they lie, and how their streams and ours wait for each other."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ti_runtime.backends.devices import gpu_exchange
from ti_runtime.backends.protocol import Backend
from ti_runtime.base import dtypes
from ti_runtime.ir.nodes import Layout

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13
_OUR_STREAM = (0, 1)  # the legacy default stream has two handles


@dataclass(frozen=True)
class ForeignArray:
    """Another library's array, whose memory `base` keeps alive. Strides count numbers."""

    base: Any
    pointer: int
    dtype: dtypes.DataType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    read_only: bool
    ordinal: int | None = None  # of its GPU, if it is on one
    stream: int | None = None  # on which its library works, if that is known
    original: Any = None  # the NumPy array of which it is a rearranged copy

    def copy_in_c_order(self) -> "ForeignArray":
        """Of one on the host. `end` copies it back."""
        return replace(_of_numpy(np.ascontiguousarray(self.base)), read_only=self.read_only, original=self.base)

    def begin(self) -> None:
        """Makes our stream wait for its library's."""
        if self.ordinal is not None and self.stream is not None and self.stream not in _OUR_STREAM:
            gpu_exchange().order(self.ordinal, self.stream, 0)

    def end(self, backend: Backend, written: bool) -> None:
        """Makes its library wait for our stream: by the host, unless that library's stream is known."""
        if self.original is not None and written:
            self.original[...] = self.base
        elif self.ordinal is not None and self.stream is None:
            backend.synchronize()
        elif self.ordinal is not None and self.stream is not None and self.stream not in _OUR_STREAM:
            gpu_exchange().order(self.ordinal, 0, self.stream)


def _described(base: Any, pointer: int, dtype: Any, shape: Any, strides: Any, read_only: bool) -> ForeignArray:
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
    return ForeignArray(base, pointer, dtypes.BY_NUMPY[dtype], shape, tuple(s // size for s in strides), read_only)


def _of_numpy(array: np.ndarray[Any, Any]) -> ForeignArray:
    return _described(array, array.ctypes.data, array.dtype, array.shape, array.strides, not array.flags.writeable)


def _of_interface(value: Any, interface: dict[str, Any]) -> ForeignArray:
    if interface.get("mask") is not None:
        raise ValueError("Kernels do not take masked arrays")
    pointer, read_only = interface["data"]
    array = _described(
        value, pointer, np.dtype(interface["typestr"]), interface["shape"], interface.get("strides"), read_only
    )
    if not pointer:  # it is empty
        return array
    return replace(array, ordinal=gpu_exchange().ordinal_of(pointer), stream=interface.get("stream"))


def _of_torch(torch: Any, tensor: Any) -> ForeignArray:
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


def _of_dlpack(value: Any) -> ForeignArray:
    kind, ordinal = value.__dlpack_device__()
    if kind not in (_DLPACK_CPU, _DLPACK_PINNED, _DLPACK_CUDA, _DLPACK_MANAGED):
        raise ValueError(f"Kernels take arrays on the CPU or on CUDA, not on the DLPack device {kind}")
    try:
        if kind in (_DLPACK_CPU, _DLPACK_PINNED):
            return _of_numpy(np.from_dlpack(value))
        shared = gpu_exchange().from_dlpack(value, ordinal)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ValueError(f"The array cannot be shared through DLPack: {error}") from None
    immutable = getattr(value, "__cuda_array_interface__", {"data": (0, False)})["data"][1]
    array = _of_interface(shared, shared.__cuda_array_interface__)
    return replace(array, stream=None, read_only=array.read_only or immutable)


def describe(value: Any) -> ForeignArray | None:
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


def dlpack_device(ordinal: int | None) -> tuple[int, int]:
    return (_DLPACK_CPU, 0) if ordinal is None else (_DLPACK_CUDA, ordinal)


class Export:
    """Our memory under NumPy's or CUDA's array interface. It keeps that memory alive, even past its program."""

    def __init__(
        self,
        base: Any,
        pointer: int,
        dtype: dtypes.DataType,
        shape: tuple[int, ...],
        byte_strides: tuple[int, ...],
        ordinal: int | None,
    ) -> None:
        self._base, self.ordinal = base, ordinal
        is_packed = byte_strides == Layout.packed(shape, dtype.size).strides
        self.interface = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.numpy.str,
            "data": (pointer, False),
            "strides": None if is_packed else byte_strides,
        }
        if self.ordinal is None:
            self.__array_interface__ = self.interface
        else:
            self.__cuda_array_interface__ = self.interface

    def capsule(self, **options: Any) -> Any:
        if self.ordinal is None:
            return np.asarray(self).__dlpack__(**options)
        return gpu_exchange().to_dlpack(self, self.ordinal, **options)
