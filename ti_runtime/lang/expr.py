"""`ti.lang.expr`: where programs also find these."""

from ti_runtime.values.expr import Expr

__all__ = ["Expr"]
