"""`ti.lang.argpack`: where programs also find these."""

from ti_runtime.arrays.argpack import ArgPack, ArgPackType

__all__ = ["ArgPack", "ArgPackType"]
