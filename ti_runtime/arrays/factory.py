"""The `ArrayFactory` that `ti.init` gives to each program."""

from ti_runtime.arrays.declare import matrix_field, struct_field
from ti_runtime.arrays.ndarray import MatrixNdarray, VectorNdarray, ndarray


class DenseArrays:
    vector_ndarray = staticmethod(VectorNdarray)
    matrix_ndarray = staticmethod(MatrixNdarray)
    ndarray = staticmethod(ndarray)
    matrix_field = staticmethod(matrix_field)
    struct_field = staticmethod(struct_field)
