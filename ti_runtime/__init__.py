"""Taichi-style kernels and compute graphs for CUDA and the CPU: `import ti_runtime as ti`.

`lang/names.py` lists the names of `ti`. They and the `__all__` of each namespace at this level are the public surface.
All else is private.
"""

from ti_runtime import _lib as _lib
from ti_runtime import dtypes as dtypes
from ti_runtime import errors as errors
from ti_runtime import lang as lang
from ti_runtime.lang.names import *  # noqa: F403
from ti_runtime.lang.names import __all__ as __all__
from ti_runtime.runtime.startup import TAICHI_VERSION as _TAICHI_VERSION

__version__ = _TAICHI_VERSION  # programs test it for features of the language


def __getattr__(name: str) -> object:
    if name == "cfg":
        return lang.impl.current_cfg()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
