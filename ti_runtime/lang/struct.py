"""`ti.lang.struct`: where programs also find these."""

from ti_runtime.arrays.struct_field import StructField
from ti_runtime.values.struct import Struct, StructType, dataclass

__all__ = ["Struct", "StructField", "StructType", "dataclass"]
