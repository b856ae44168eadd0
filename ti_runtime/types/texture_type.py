"""`ti.types.texture_type`: the annotations of textures, and the types of their channels."""

from ti_runtime.arrays.annotations import RWTextureType, TextureType
from ti_runtime.arrays.annotations import RWTextureType as rw_texture
from ti_runtime.arrays.annotations import TextureType as texture
from ti_runtime.base.dtypes import f16, f32, i8, i16, i32, u8, u16, u32

__all__ = [
    "RWTextureType", "TextureType", "f16", "f32", "i8", "i16", "i32", "rw_texture", "texture", "u8", "u16", "u32",
]  # fmt: skip
