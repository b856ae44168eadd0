"""The formats of textures."""

import enum
import re
from functools import cache
from typing import NamedTuple

from ti_runtime.base import dtypes
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiRuntimeError


class Format(enum.Enum):
    """Channels, then bits, then u, i or f. Without a letter, integers stand for numbers from 0 to 1."""

    unknown = 0
    r8, rg8, rgba8, rgba8srgb, bgra8, bgra8srgb = 1, 2, 3, 4, 5, 6
    r8u, rg8u, rgba8u = 7, 8, 9
    r8i, rg8i, rgba8i = 10, 11, 12
    r16, rg16, rgb16, rgba16 = 13, 14, 15, 16
    r16u, rg16u, rgb16u, rgba16u = 17, 18, 19, 20
    r16i, rg16i, rgb16i, rgba16i = 21, 22, 23, 24
    r16f, rg16f, rgb16f, rgba16f = 25, 26, 27, 28
    r32u, rg32u, rgb32u, rgba32u = 29, 30, 31, 32
    r32i, rg32i, rgb32i, rgba32i = 33, 34, 35, 36
    r32f, rg32f, rgb32f, rgba32f = 37, 38, 39, 40
    depth16, depth24stencil8, depth32f = 41, 42, 43


class Meaning(enum.IntEnum):
    """What a stored number stands for. `texture.h` has the same list."""

    plain = 0
    normalised = 1
    srgb = 2


class Texel(NamedTuple):
    dtype: DataType  # as stored
    channels: int
    meaning: Meaning

    @property
    def slots(self) -> int:
        """GPUs store three channels as four."""
        return 4 if self.channels == 3 else self.channels

    @property
    def value_type(self) -> DataType:
        """What loads give and stores take."""
        return dtypes.f32 if self.meaning or self.dtype.is_float else dtypes.BY_NAME[f"{self.dtype.name[0]}32"]


@cache
def texel_of(fmt: Format) -> Texel:
    """Channels are always kept in the order RGBA: nothing can see a texture's memory."""
    name = fmt.name.replace("depth", "r") if isinstance(fmt, Format) else ""
    if not (parts := re.fullmatch(r"([rgba]+)(8|16|32)(u|i|f|srgb|)", name)):
        raise TaichiRuntimeError(f"{fmt} is not a texture format that kernels can use")
    channels, bits, letter = parts.groups()
    meaning = {"": Meaning.normalised, "srgb": Meaning.srgb}.get(letter, Meaning.plain)
    return Texel(dtypes.BY_NAME[("u" if meaning else letter) + bits], len(channels), meaning)
