"""`ti.types.compound_types`: the types that are made of others."""

from ti_runtime.arrays.argpack import argpack
from ti_runtime.values.matrix_type import matrix, vector
from ti_runtime.values.struct import struct

__all__ = ["argpack", "matrix", "struct", "vector"]
