"""`ti.types`: the types of values and of kernel parameters. Taichi spreads them over these modules."""

# ruff: noqa: F403, F405
from ti_runtime.base.dtypes import DataType as DataType
from ti_runtime.types import quant
from ti_runtime.types.annotations import *
from ti_runtime.types.compound_types import *
from ti_runtime.types.ndarray_type import *
from ti_runtime.types.primitive_types import *
from ti_runtime.types.texture_type import *
from ti_runtime.types.utils import *
from ti_runtime.values.matrix_type import MatrixType as MatrixType

__all__ = [
    "argpack", "f16", "f32", "f64", "float16", "float32", "float64", "i8", "i16", "i32", "i64", "int8", "int16",
    "int32", "int64", "is_integral", "is_real", "is_signed", "is_tensor", "matrix", "ndarray", "quant", "ref",
    "rw_texture", "sparse_matrix_builder", "struct", "template", "texture", "u1", "u8", "u16", "u32", "u64", "uint1",
    "uint8", "uint16", "uint32", "uint64", "vector",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
