"""An ndarray, a field or a foreign array as the runtime sees it: an address, a type and a layout."""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ti_runtime.backends.interop import ForeignArray
from ti_runtime.backends.protocol import HostArray
from ti_runtime.base.dtypes import DataType, Number
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.compiler import abi
from ti_runtime.ir.nodes import FieldSlot, Layout
from ti_runtime.runtime.footprint import Footprint
from ti_runtime.runtime.program import Program

_WIDEST_ALIGNMENT = 16  # bytes; no code relies on more
_WIDEST_INTERLEAVED = 4  # components; no single load fetches more, so wider elements go component by component


def best_layout(shape: tuple[int, ...], components: int) -> Layout:
    if components <= _WIDEST_INTERLEAVED or math.prod(shape) < 4096:
        return Layout.packed(shape, components)
    # Planes a power of two apart would share their cache sets.
    return replace(Layout.packed(shape), component_stride=abi.align(math.prod(shape), 64) + 64 + 32)


def fresh_layout(shape: tuple[int, ...], components: int) -> Layout:
    """That of a view which has just been allocated."""
    return replace(best_layout(shape, components), alignment=_WIDEST_ALIGNMENT)


def byte_strides(layout: Layout, element_shape: tuple[int, ...], dtype: DataType) -> tuple[int, ...]:
    within = [layout.component_stride * n for n in Layout.packed(element_shape).strides]
    return tuple(stride * dtype.size for stride in (*layout.strides, *within))


class ArrayType(NamedTuple):
    """What a kernel is traced for."""

    dtype: DataType
    ndim: int
    element_shape: tuple[int, ...] = ()
    is_wide: bool = False  # an extent, and so each index, needs 64 bits


class View:
    """`base` keeps the memory at `pointer` alive. That is on the program's device, unless `on_host` says."""

    name = ""  # of a field: the same in every process that runs the same program
    is_component = False  # it shows one component of the matrices of a field
    read_only = False
    is_exported = False  # another library has been given its memory
    needs_staging = False  # it is not on the program's device
    handle: int | None = None  # what kernels get in place of the pointer, for a texture
    foreign: ForeignArray | None = None  # if it is another library's array

    def __init__(
        self,
        program: Program,
        base: Any,
        pointer: int,
        dtype: DataType,
        element_shape: tuple[int, ...],
        layout: Layout,
        on_host: bool | None = None,
    ) -> None:
        self.program, self.base, self.pointer = program, base, pointer
        self.dtype, self.element_shape, self.shape = dtype, element_shape, layout.shape
        self.layout = replace(layout, alignment=math.gcd(pointer, _WIDEST_ALIGNMENT))
        self.components = math.prod(element_shape)
        self.size = layout.span(self.components) * dtype.size  # in bytes, gaps included
        self.on_host = program.backend.is_host if on_host is None else on_host
        self.type = ArrayType(dtype, len(self.shape), element_shape, any(extent >= 1 << 31 for extent in self.shape))
        # All that a launch depends on. A string keeps its hash, which makes it the cheapest key.
        self.token = f"{pointer} {dtype} {element_shape} {layout.shape} {layout.strides} {layout.component_stride}"

    @staticmethod
    def allocate(
        program: Program,
        dtype: DataType,
        shape: tuple[int, ...],
        element_shape: tuple[int, ...],
        layout: Layout | None = None,
    ) -> "View":
        """A new array of zeros, which is freed when the view is dropped or the program ends."""
        components = math.prod(element_shape)
        layout = layout or best_layout(shape, components)
        with program.lock:
            memory = program.allocate(layout.span(components) * dtype.size)
            view = View(program, memory, memory.pointer, dtype, element_shape, layout)
            program.resources.add(view)
        return view

    @cached_property
    def slot(self) -> FieldSlot:
        """What the IR knows a field by."""
        return FieldSlot()

    @cached_property
    def footprint(self) -> Footprint:
        slot = self.slot if self.name else None
        return Footprint(self.pointer, self.dtype, self.element_shape, self.layout, self.token, self.name, slot)

    def _release(self) -> None:
        self.base = None

    def readable(self) -> "View":
        """A view of what this one holds now, in memory that transfers can address."""
        return self

    @property
    def byte_strides(self) -> tuple[int, ...]:
        """For the axes and then the element's axes, as NumPy counts them."""
        return byte_strides(self.layout, self.element_shape, self.dtype)

    def arrange(self, data: Any) -> HostArray:
        """A NumPy view with this layout, over `size` bytes of host memory."""
        shape = self.shape + self.element_shape
        if not self.size:
            return np.empty(shape, self.dtype.numpy)
        return np.ndarray(shape, self.dtype.numpy, data, strides=self.byte_strides)

    def host_bytes(self) -> HostArray:
        """The memory itself, if it is `on_host`. The caller keeps the view alive."""
        return np.frombuffer(memoryview((ctypes.c_char * self.size).from_address(self.pointer)), np.uint8)

    @cached_property
    def host_array(self) -> HostArray:
        """The same memory, with this layout."""
        return self.arrange(self.host_bytes())


class Indirect(View, ABC):
    """A field that no strides describe. It has no memory of its own, and its `layout` is that of a copy."""

    def __init__(
        self, program: Program, dtype: DataType, shape: tuple[int, ...], element_shape: tuple[int, ...]
    ) -> None:
        layout = Layout.packed(shape, math.prod(element_shape))
        super().__init__(program, None, 0, dtype, element_shape, layout)
        del self.pointer

    def __getattr__(self, name: str) -> Any:
        if name == "pointer":
            raise TaichiRuntimeError(f"The field {self.name} is sparse or quantized: copy it to a dense one for this")
        raise AttributeError(name)

    @abstractmethod
    def readable(self) -> View:
        """A dense copy, with zeros for what is inactive."""

    @abstractmethod
    def assign(self, source: View, activates: bool) -> None:
        """From a dense array of the program's. Unless it `activates`, only the active elements change."""

    @abstractmethod
    def fill(self, numbers: Sequence[Number]) -> None:
        """Sets the active elements."""
