"""`ti.lang.texture`: where programs also find these."""

from ti_runtime.arrays.texture import Texture

__all__ = ["Texture"]
