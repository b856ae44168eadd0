"""`ti.lang.matrix`: where Taichi programs also find these."""

from ti_runtime.arrays.field import MatrixField
from ti_runtime.base.errors import TaichiRuntimeError, TaichiSyntaxError, TaichiTypeError
from ti_runtime.values.matrix import Matrix, Vector
from ti_runtime.values.matrix_type import MatrixType

__all__ = [
    "Matrix", "MatrixField", "MatrixType", "TaichiRuntimeError", "TaichiSyntaxError", "TaichiTypeError", "Vector",
]  # fmt: skip
