"""`ti.experimental`: the older name of `ti.real_func`."""

from ti_runtime.frontend.real_func import real_func

__all__ = ["real_func"]
