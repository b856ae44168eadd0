"""`ti.Texture`, and textures inside kernels."""

from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from ti_runtime.arrays.array_ref import index_of
from ti_runtime.arrays.dense import Dense
from ti_runtime.arrays.ndarray import Ndarray
from ti_runtime.arrays.snode import integers
from ti_runtime.base.dtypes import DataType, f32, i32, u8
from ti_runtime.base.errors import TaichiIndexError, TaichiRuntimeError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import losses, program, texture, transfer
from ti_runtime.runtime.formats import Format, Texel
from ti_runtime.values import arithmetic, trace
from ti_runtime.values.bounds import checked_index
from ti_runtime.values.expr import Expr, as_value, is_scalar
from ti_runtime.values.matrix import Matrix

_LONGEST_SIDES = {1: 131072, 2: 65536, 3: 16384}  # those of the GPUs, so that a program runs on either arch


class Texture:
    """An image of one, two or three dimensions, all zeros at first. Kernels take it as an argument."""

    def __init__(self, fmt: Format, arr_shape: Any) -> None:
        trace.require_python_scope("Texture")
        shape = integers(arr_shape, "A shape")
        if not all(0 < extent <= _LONGEST_SIDES.get(len(shape), 0) for extent in shape or (0,)):
            raise TaichiRuntimeError(
                f"{shape} is not a valid shape for a texture. By its dimensions, "
                f"each side is from 1 to {_LONGEST_SIDES}."
            )
        self._view = texture.TextureView(program.current(), fmt, shape)

    @property
    def fmt(self) -> Format:
        return self._view.format

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def num_dims(self) -> int:
        return len(self.shape)

    def from_ndarray(self, ndarray: Any) -> None:
        """Texel I takes the leading components of element I. Floats are values; integers are stored as they are."""
        trace.require_python_scope("Filling a texture")
        if not isinstance(ndarray, Dense):
            raise TypeError(f"Expected an ndarray, or a field of scalars or vectors, but got {type(ndarray)}")
        if ndarray.shape != self.shape:
            raise ValueError(f"Mismatch shape: {self.shape} expected, but {ndarray.shape} provided")
        self._view.convert(transfer.direct(ndarray._view))

    def from_field(self, field: Any) -> None:
        self.from_ndarray(field)

    def from_numpy(self, arr: np.ndarray[Any, Any]) -> None:
        """From an array in the shape of `to_numpy()`. Floats are values; integers are stored as they are."""
        trace.require_python_scope("from_numpy")
        view = self._view
        if not isinstance(arr, np.ndarray) or arr.dtype.kind not in "biuf":
            raise TypeError(f"Expected a numpy.ndarray of numbers, but got {getattr(arr, 'dtype', type(arr))}")
        if arr.shape != (shape := view.shape + view.element_shape):
            raise ValueError(f"Mismatch shape: {shape} expected, but {arr.shape} provided")
        losses.warn_of_mask(arr, "The array given to from_numpy")
        arr = np.asarray(arr)
        if view.texel.meaning and arr.dtype.kind == "f":
            values = Ndarray(f32, view.shape, view.element_shape)
            values.from_numpy(arr)
            view.convert(values._view)
        else:
            losses.warn_of_range(arr, view.dtype, "The source array")
            view.load(arr)

    def to_numpy(self) -> np.ndarray[Any, Any]:
        """The numbers as they are stored. If there are several channels, they are the last axis."""
        trace.require_python_scope("to_numpy")
        return transfer.to_numpy(self._view.readable())

    def _require_image(self) -> None:
        if self.num_dims != 2 or self._view.texel[:2] != (u8, 4):
            raise TaichiRuntimeError(f"An image needs a 2-D texture of four 8-bit channels, not {self!r}")

    def from_image(self, image: Any) -> None:
        """From a Pillow image of the same size. Texel (0, 0) is its lower left corner."""
        self._require_image()
        if getattr(image, "size", None) != self.shape:
            raise ValueError(f"Expected a Pillow image of size {self.shape}, but got {image!r:.80}")
        self.from_numpy(np.asarray(image.convert("RGBA"))[::-1].swapaxes(0, 1))

    def to_image(self) -> Any:
        """As a Pillow image, without alpha."""
        from PIL import Image

        self._require_image()
        return Image.fromarray(np.ascontiguousarray(self.to_numpy().swapaxes(0, 1)[::-1, :, :3]))

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle a Texture, which is device memory: use to_numpy()")

    def __copy__(self) -> Self:
        """Shares the memory."""
        return self

    def __repr__(self) -> str:
        return f"<ti.Texture {self.fmt.name} {self.shape}>"


class TextureRef:
    """A texture inside a kernel. It has one level, so any `lod` gives that."""

    def __init__(self, buffer: ir.Buffer, texel: Texel | None) -> None:
        self._buffer, self._texel = buffer, texel
        self.shape = tuple(map(Expr, texture.extents(buffer)))

    def _loop_bounds(self) -> list[tuple[Any, Any]]:
        return [(0, extent) for extent in self.shape]

    def _coordinates(self, given: Any) -> tuple[Any, ...]:
        if len(at := index_of(given)) != self._buffer.ndim:
            raise TaichiIndexError(f"Texture with dim {self._buffer.ndim} accessed with coordinates of dim {len(at)}")
        return at

    def _index(self, given: Any) -> list[ir.Value]:
        index = checked_index(self._buffer.name, self._coordinates(given), self.shape)
        # What does not fit in 32 bits must stay out of range, on its own side.
        index = tuple(k.apply("min", i32.limits[1]) if k.dtype is not i32 else k for k in index)
        return [(k.apply("max", -1) if k.dtype.bits == 64 and k.dtype.is_signed else k).cast(i32) for k in index]

    def _access(self, what: str, at: Sequence[ir.Value], value: Sequence[ir.Value] = ()) -> Any:
        results = texture.access(trace.current(), what, self._buffer, self._texel, at, value)
        return Matrix._of((4,), [*map(Expr, results)]) if results else None


def _values(numbers: Sequence[Any], dtype: DataType) -> list[ir.Value]:
    return [as_value(arithmetic.cast(number, dtype)) for number in numbers]


class TextureSampler(TextureRef):
    def sample_lod(self, uv: Any, lod: Any) -> Any:
        """Four floats, filtered linearly. The texture spans 0 to 1 along each axis, and repeats beyond."""
        return self._access("sample", _values(self._coordinates(uv), f32))

    def fetch(self, index: Any, lod: Any) -> Any:
        """One texel as four floats. An index out of range is clamped."""
        return self._access("fetch", self._index(index))


class RWTextureAccessor(TextureRef):
    def load(self, index: Any) -> Any:
        """One texel as four numbers. Out of range, its channels are zero."""
        return self._access("load", self._index(index))

    def store(self, index: Any, value: Any) -> None:
        """Takes four numbers, or one for each channel. Out of range, it does nothing."""
        assert self._texel is not None
        numbers = index_of(value)
        if len(numbers) not in (4, self._texel.channels) or not all(map(is_scalar, numbers)):
            raise TaichiTypeError(f"A texel is a vector of 4 numbers, or one number for each channel; got {value!r}")
        self._access("store", self._index(index), _values((*numbers, 0, 0, 0)[:4], self._texel.value_type))
