"""Taichi's import paths. What they name is defined in the layers below."""

import sys


def __getattr__(name: str) -> object:
    """Taichi's `ti.lang` repeats the names of `ti`."""
    top = sys.modules["ti_runtime"]
    if name in vars(top).get("__all__", ()):
        return getattr(top, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
