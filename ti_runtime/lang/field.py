"""`ti.lang.field`: where programs also find these."""

from ti_runtime.arrays.field import Field, MatrixField, ScalarField

__all__ = ["Field", "MatrixField", "ScalarField"]
