"""`ti.lang.ops`: the functions of `ti` on scalars and matrices, and the operators by name."""

from ti_runtime.base.errors import TaichiSyntaxError as TaichiSyntaxError
from ti_runtime.values.ops import *  # noqa: F403
from ti_runtime.values.ops import __all__ as __all__
