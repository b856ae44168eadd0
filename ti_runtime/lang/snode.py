"""`ti.lang.snode`: where programs also find these."""

from ti_runtime.arrays.snode import FieldsBuilder, SNode, axes, root

__all__ = ["FieldsBuilder", "SNode", "axes", "root"]
