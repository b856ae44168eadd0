"""`ti.lang.ndarray`: where programs also find these."""

from ti_runtime.arrays.ndarray import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray, ndarray

__all__ = ["MatrixNdarray", "Ndarray", "ScalarNdarray", "VectorNdarray", "ndarray"]
