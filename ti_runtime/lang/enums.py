"""`ti.lang.enums`: where Taichi programs also find these two."""

from ti_runtime.arrays.declare import Layout
from ti_runtime.runtime.formats import Format

__all__ = ["Format", "Layout"]
