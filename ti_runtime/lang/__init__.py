"""The values and functions of the kernel language. Most work both in kernels, where they write IR, and in Python."""

import sys


def __getattr__(name: str) -> object:
    """Taichi's `ti.lang` repeats the names of `ti`."""
    top = sys.modules["ti_runtime"]
    if name in vars(top).get("__all__", ()):
        return getattr(top, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
