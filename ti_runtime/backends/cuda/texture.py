"""Texels in a CUDA array, with the objects through which kernels filter, fetch and store them."""

import math
from typing import Any

from cuda.bindings import driver

from ti_runtime.backends.cuda.device import STREAM, Device
from ti_runtime.backends.protocol import TexelFormat
from ti_runtime.base.errors import TaichiRuntimeError

_FORMATS = {
    "f16": "HALF",
    "f32": "FLOAT",
    **{
        f"{sign}{bits}": f"{word}_INT{bits}"
        for sign, word in (("u", "UNSIGNED"), ("i", "SIGNED"))
        for bits in (8, 16, 32)
    },
}


class ArrayTexels:
    """The last axis of `shape` is the hardware's x. One axis is stored as a single row of two."""

    def __init__(self, device: Device, shape: tuple[int, ...], texel: TexelFormat, pointer: int) -> None:
        self._device, self.pointer = device, pointer
        dtype, slots = texel.dtype, texel.slots
        self._depth, self._height, width = (1, 1, *shape)[-3:]
        self._row_bytes = width * slots * dtype.size
        array = driver.CUDA_ARRAY3D_DESCRIPTOR()
        array.Width, array.Height, array.Depth = width, self._height, self._depth if len(shape) == 3 else 0
        array.Format = getattr(driver.CUarray_format, f"CU_AD_FORMAT_{_FORMATS[dtype.name]}")
        array.NumChannels, array.Flags = slots, driver.CUDA_ARRAY3D_SURFACE_LDST
        try:
            self._array = self._device.call(driver.cuArray3DCreate, array)
        except TaichiRuntimeError as error:
            raise TaichiRuntimeError(f"{self._device.name} cannot hold a texture of shape {shape}: {error}") from None
        made: list[tuple[Any, Any]] = [(driver.cuArrayDestroy, self._array)]
        self._device.on_collect(self, _destroy, made)

        resource = driver.CUDA_RESOURCE_DESC()
        resource.resType = driver.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
        resource.res.array.hArray = self._array
        is_integer = not (texel.normalised or dtype.is_float)
        flags = driver.CU_TRSF_READ_AS_INTEGER * is_integer | driver.CU_TRSF_SRGB * texel.srgb
        for filters in (not is_integer, False):
            sampler = driver.CUDA_TEXTURE_DESC()
            mode = "CU_TR_ADDRESS_MODE_WRAP" if filters else "CU_TR_ADDRESS_MODE_CLAMP"
            sampler.addressMode = [getattr(driver.CUaddress_mode, mode)] * 3
            sampler.filterMode = getattr(driver.CUfilter_mode, f"CU_TR_FILTER_MODE_{'LINEAR' if filters else 'POINT'}")
            sampler.flags = flags | driver.CU_TRSF_NORMALIZED_COORDINATES * filters
            made.append(
                (driver.cuTexObjectDestroy, self._device.call(driver.cuTexObjectCreate, resource, sampler, None))
            )
        made.append((driver.cuSurfObjectDestroy, self._device.call(driver.cuSurfObjectCreate, resource)))
        self.handles = tuple(int(handle) for _, handle in made[1:])

        zeros = device.allocate(math.prod(shape) * slots * dtype.size)
        self.copy_from(zeros.pointer)
        device.call(driver.cuStreamSynchronize, STREAM)

    def _copy(self, linear: str, pointer: int, array: str) -> None:
        copy, kinds = driver.CUDA_MEMCPY3D(), driver.CUmemorytype
        copy.WidthInBytes, copy.Height, copy.Depth = self._row_bytes, self._height, self._depth
        settings = {
            f"{linear}MemoryType": kinds.CU_MEMORYTYPE_DEVICE,
            f"{linear}Device": pointer,
            f"{linear}Pitch": self._row_bytes,
            f"{linear}Height": self._height,
            f"{array}MemoryType": kinds.CU_MEMORYTYPE_ARRAY,
            f"{array}Array": self._array,
        }
        for name, value in settings.items():
            setattr(copy, name, value)
        self._device.call(driver.cuMemcpy3DAsync, copy, STREAM)

    def copy_from(self, pointer: int) -> None:
        self._copy("src", pointer, "dst")

    def copy_to(self, pointer: int) -> None:
        self._copy("dst", pointer, "src")


def _destroy(made: list[tuple[Any, Any]]) -> None:
    for destroy, handle in reversed(made):
        destroy(handle)
