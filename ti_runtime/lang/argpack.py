"""`ti.lang.argpack`: where Taichi programs also find these."""

from ti_runtime.arrays.argpack import ArgPack, ArgPackType, argpack
from ti_runtime.base.errors import TaichiRuntimeTypeError
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.struct import Struct, StructType

__all__ = ["ArgPack", "ArgPackType", "MatrixType", "Struct", "StructType", "TaichiRuntimeTypeError", "argpack"]
