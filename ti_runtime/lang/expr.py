"""`ti.lang.expr`: where Taichi programs also find these."""

from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.values.expr import Expr

__all__ = ["Expr", "TaichiTypeError"]
