"""Taichi-style kernels and compute graphs for CUDA and the CPU: `import ti_runtime as ti`.

`lang/names.py` lists the names of `ti`, but for those that `lang/paths.py` loads at their first use. They and the
`__all__` of each namespace at this level are the public surface. All else is private.
"""

from ti_runtime import _lib as _lib
from ti_runtime import dtypes as dtypes
from ti_runtime import errors as errors
from ti_runtime import lang as lang
from ti_runtime.lang.names import *  # noqa: F403
from ti_runtime.runtime.startup import TAICHI_VERSION as _TAICHI_VERSION

__all__ = [*lang.names.__all__, *lang.paths.LATE]
__version__ = _TAICHI_VERSION  # programs test it for features of the language

lang.paths.offer_all()


def __getattr__(name: str) -> object:
    if name == "cfg":
        return lang.impl.current_cfg()
    if name in lang.paths.LATE:
        return lang.paths.load(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
