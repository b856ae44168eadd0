"""`ti.lang.enums`: where Taichi programs also find these."""

from ti_runtime.arrays.declare import Layout
from ti_runtime.base.modes import AutodiffMode, SNodeGradType
from ti_runtime.runtime.formats import Format

__all__ = ["AutodiffMode", "Format", "Layout", "SNodeGradType"]
