"""`ti.types.utils`: tests of what kind a type is."""

from ti_runtime.base.dtypes import DataType
from ti_runtime.values.matrix_type import MatrixType

__all__ = ["is_integral", "is_real", "is_signed", "is_tensor"]


def is_real(dtype: object) -> bool:
    return isinstance(dtype, DataType) and dtype.is_float


def is_integral(dtype: object) -> bool:
    return isinstance(dtype, DataType) and not dtype.is_float


def is_signed(dtype: object) -> bool:
    return isinstance(dtype, DataType) and dtype.is_signed


def is_tensor(dtype: object) -> bool:
    return isinstance(dtype, MatrixType)
