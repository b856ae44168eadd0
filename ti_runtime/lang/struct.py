"""`ti.lang.struct`: where Taichi programs also find these."""

from ti_runtime.arrays.struct_field import StructField
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.values.matrix import Matrix
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.struct import Struct, StructType, dataclass, struct
from ti_runtime.values.variables import CompoundType

__all__ = [
    "CompoundType", "Matrix", "MatrixType", "Struct", "StructField", "StructType", "TaichiSyntaxError",
    "TaichiTypeError", "dataclass", "struct",
]  # fmt: skip
