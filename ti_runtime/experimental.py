"""`ti.experimental`: the older name of `ti.real_func`."""

import warnings
from collections.abc import Callable
from typing import Any

from ti_runtime.frontend.real_func import RealFunc

__all__ = ["real_func"]


def real_func(func: Callable[..., Any]) -> RealFunc:
    warnings.warn(
        "ti.experimental.real_func is deprecated because it is no longer experimental. Use ti.real_func instead.",
        DeprecationWarning,
        stacklevel=2,
    )
    return RealFunc(func)
