"""`ti.lang.enums`: where Taichi programs also find these."""

from ti_runtime.arrays.declare import Layout, SNodeGradType
from ti_runtime.runtime.formats import Format

__all__ = ["Format", "Layout", "SNodeGradType"]
