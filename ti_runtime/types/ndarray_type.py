"""`ti.types.ndarray_type`: the annotation of an array, and the types of its elements."""

from ti_runtime.arrays.annotations import NdarrayType
from ti_runtime.arrays.annotations import NdarrayType as ndarray
from ti_runtime.values.matrix_type import matrix, vector

__all__ = ["NdarrayType", "matrix", "ndarray", "vector"]
