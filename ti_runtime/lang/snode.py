"""`ti.lang.snode`: where Taichi programs also find these."""

from ti_runtime.arrays.snode import FieldsBuilder, SNode, SNodeTree, axes, root
from ti_runtime.base.errors import TaichiRuntimeError

__all__ = ["FieldsBuilder", "SNode", "SNodeTree", "TaichiRuntimeError", "axes", "root"]
