"""A texture as the runtime sees it. Kernels get the address of its descriptor, which `texture.h` declares."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray, TexelFormat
from ti_runtime.base.dtypes import i32
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.runtime import losses, transfer
from ti_runtime.runtime.formats import Format, Meaning, Texel, texel_of
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import ArrayType, View

_STORED_TYPES = ("u8", "u16", "u32", "i8", "i16", "i32", "f16", "f32")  # in the order of `texture.h`


class TextureView(View):
    def __init__(self, program: Program, fmt: Format, shape: tuple[int, ...]) -> None:
        self.format, self.texel = fmt, texel_of(fmt)
        texel, backend, layout = self.texel, program.backend, ir.Layout.packed(shape, self.texel.slots)
        with program.lock:
            normalised, srgb = texel.meaning is not Meaning.plain, texel.meaning is Meaning.srgb
            texels = backend.allocate_texels(shape, TexelFormat(texel.dtype, texel.slots, normalised, srgb))
            facts = _STORED_TYPES.index(texel.dtype.name), texel.channels, texel.slots, texel.meaning
            content = struct.pack("=3Q4i", *texels.handles, *facts)
            descriptor = backend.allocate(len(content))
            backend.write(descriptor.pointer, content)
            element = (texel.channels,) * (texel.channels > 1)
            super().__init__(program, (texels, descriptor), texels.pointer, texel.dtype, element, layout)
            self.handle = descriptor.pointer
            self.token += f" {self.handle} {fmt.name}"
            program.resources.add(self)

    def _linear(self) -> View:
        memory = self.program.backend.allocate(self.layout.span(self.texel.slots) * self.dtype.size)
        return View(self.program, memory, memory.pointer, self.dtype, self.element_shape, self.layout)

    def readable(self) -> View:
        with self.program.lock:
            self.program.require_alive("The texture")
            if self.on_host:
                return self
            self.base[0].copy_to((linear := self._linear()).pointer)
            return linear

    def load(self, source: Any) -> None:
        """From a NumPy array of the numbers as they are stored."""
        with self.program.lock:
            self.program.require_alive("The texture")
            transfer.from_numpy(linear := self if self.on_host else self._linear(), source)
            if linear is not self:
                self.base[0].copy_from(linear.pointer)

    def convert(self, source: View) -> None:
        """From an array of the same shape. Its floats are values; its integers are stored as they are."""
        texel = self.texel if source.dtype.is_float else self.texel._replace(meaning=Meaning.plain)
        source.program.require_alive("The array")
        self.program.require_alive("The texture")
        if not texel.meaning:
            losses.warn_of_view(source, texel.dtype, "The source array", texel.channels)
        opaque = 1 if texel == self.texel else texel.dtype.limits[1]  # the alpha of an array that has none
        if self.on_host:  # with no kernel, so that a loaded module needs no compiler
            self.load(
                _converted(transfer.to_numpy(source), self.shape, texel, opaque).reshape(
                    self.shape + self.element_shape
                )
            )
        else:
            transfer.run(_conversion, (texel, source.type, opaque), [self, source])


def buffer_for(name: str, ndim: int, texel: Texel | None) -> ir.Buffer:
    """For a texture that is stored to, or without a `texel` for one that is sampled."""
    return ir.Buffer(name, ir.Kind.RW_TEXTURE if texel else ir.Kind.TEXTURE, (texel or _ANY).dtype, ndim)


_ANY = texel_of(Format.rgba32f)


def extents(buffer: ir.Buffer) -> list[ir.Value]:
    return [ir.Value("extent", i32, (), (buffer, axis)) for axis in range(buffer.ndim)]


def access(
    builder: Builder,
    what: str,
    buffer: ir.Buffer,
    texel: Texel | None,
    at: Sequence[ir.Value],
    value: Sequence[ir.Value] = (),
) -> tuple[ir.Value, ...]:
    """Emits "sample", "fetch", "load" or "store". The first three give four values, and the last takes them."""
    missing, dtype = 3 - buffer.ndim, (texel or _ANY).value_type
    where = (*[ir.const(1)] * missing, *extents(buffer), *[ir.const(0, at[0].dtype)] * missing, *at)
    traits = [buffer.ndim, *((texel.dtype, texel.channels, texel.slots, texel.meaning.value) if texel else ())]
    results = () if value else tuple(ir.var(dtype) for _ in range(4))
    name, args = f"ti_texture_{what}<{', '.join(map(str, traits))}>", (*where, *(each.cast(dtype) for each in value))
    builder.emit(ir.Call(results, name, args, buffer, bool(value), "texture.h"))
    return results


def _converted(array: HostArray, shape: tuple[int, ...], texel: Texel, opaque: int) -> HostArray:
    """What `_conversion` and `ti_texel_encode` make of an array, with the channels as the last axis."""
    given = array.reshape(*shape, -1)[..., : texel.channels]
    values = np.zeros((*shape, texel.channels), texel.value_type.numpy)
    values[..., 3:] = opaque
    with np.errstate(all="ignore"):
        if given.dtype.kind == "f" and not texel.value_type.is_float:  # as a GPU casts
            given = np.clip(np.nan_to_num(given.astype(np.float64)), *texel.value_type.limits)
        values[..., : given.shape[-1]] = given
        if texel.meaning:
            values = np.clip(np.nan_to_num(values), 0, 1)
            if texel.meaning is Meaning.srgb:
                colour = values[..., :3]
                colour[...] = np.where(colour <= 0.0031308, colour * 12.92, 1.055 * colour ** (1 / 2.4) - 0.055)
            values = values * np.float32(texel.dtype.limits[1]) + 0.5
        return values.astype(texel.dtype.numpy)


def _conversion(texel: Texel, given: ArrayType, opaque: int) -> ir.Kernel:
    target, builder = buffer_for("target", given.ndim, texel), Builder()
    source = ir.Buffer("source", ir.Kind.NDARRAY, given.dtype, given.ndim, given.element_shape)
    axes = tuple(ir.Axis(ir.var(i32), ir.ZERO, extent) for extent in extents(target))
    at = tuple(axis.index for axis in axes)
    value = [builder.load(ir.Place(source, at, ir.const(k))) for k in range(min(source.components, texel.channels))]
    value += [ir.const(number) for number in (0, 0, 0, opaque)[len(value) :]]
    access(builder, "store", target, texel, at, value)
    return ir.Kernel("to_texture", (target, source), (), (ir.Parallel(axes, builder.finish()),))
