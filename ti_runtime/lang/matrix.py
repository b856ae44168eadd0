"""`ti.lang.matrix`: where programs also find these."""

from ti_runtime.arrays.field import MatrixField
from ti_runtime.values.matrix import Matrix, Vector
from ti_runtime.values.matrix_type import MatrixType

__all__ = ["Matrix", "MatrixField", "MatrixType", "Vector"]
