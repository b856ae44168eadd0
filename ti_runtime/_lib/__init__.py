"""`ti._lib`: private in Taichi, yet programs use its `core`."""

from ti_runtime._lib import core

__all__ = ["core"]
