"""`ti.types`: the types of values and of kernel parameters."""

import sys

from ti_runtime.arrays.annotations import NdarrayType as ndarray
from ti_runtime.arrays.annotations import RWTextureType as rw_texture
from ti_runtime.arrays.annotations import Template as template
from ti_runtime.arrays.annotations import TextureType as texture
from ti_runtime.arrays.argpack import argpack
from ti_runtime.base.absent import quant, sparse_matrix_builder
from ti_runtime.base.dtypes import DataType, f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from ti_runtime.values.conversion import Reference as ref
from ti_runtime.values.matrix_type import MatrixType, matrix, vector
from ti_runtime.values.struct import struct

float16, float32, float64 = f16, f32, f64
int8, int16, int32, int64 = i8, i16, i32, i64
uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64
real_types = [f16, f32, f64, float]
integer_types = [i8, i16, i32, i64, u1, u8, u16, u32, u64, int, bool]
all_types = real_types + integer_types
NdarrayType, Template, TextureType, RWTextureType = ndarray, template, texture, rw_texture

# Taichi spreads these names over submodules, which programs import from.
for _name in ("annotations", "compound_types", "ndarray_type", "primitive_types", "texture_type", "utils"):
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]


def is_real(dtype: object) -> bool:
    return isinstance(dtype, DataType) and dtype.is_float


def is_integral(dtype: object) -> bool:
    return isinstance(dtype, DataType) and not dtype.is_float


def is_signed(dtype: object) -> bool:
    return isinstance(dtype, DataType) and dtype.is_signed


def is_tensor(dtype: object) -> bool:
    return isinstance(dtype, MatrixType)


__all__ = [
    "argpack",
    "f16",
    "f32",
    "f64",
    "float16",
    "float32",
    "float64",
    "i8",
    "i16",
    "i32",
    "i64",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_integral",
    "is_real",
    "is_signed",
    "is_tensor",
    "matrix",
    "ndarray",
    "quant",
    "ref",
    "rw_texture",
    "sparse_matrix_builder",
    "struct",
    "template",
    "texture",
    "u1",
    "u8",
    "u16",
    "u32",
    "u64",
    "uint1",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "vector",
]


def __dir__() -> list[str]:
    return __all__
