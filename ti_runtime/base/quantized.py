"""The types of numbers that take fewer bits than a primitive type."""

from dataclasses import dataclass
from typing import Any

from ti_runtime.base.dtypes import DataType


@dataclass(frozen=True, repr=False)
class QuantType:
    """Kernels see a number of type `compute`. A field stores `bits` digits, of which one is the sign if it has one."""

    kind: str  # "int", "fixed" or "float"
    bits: int
    is_signed: bool
    compute: DataType
    scale: float = 1.0  # of a fixed-point number: the value of its last digit
    exponent_bits: int = 0

    def to_string(self) -> str:
        digits = f"q{'i' if self.is_signed else 'u'}{self.bits}"
        if self.kind == "fixed":
            return f"qfx(d={digits} c={self.compute} s={self.scale:g})"
        return f"qfl(d={digits} e=qu{self.exponent_bits} c={self.compute})" if self.kind == "float" else digits

    __repr__ = to_string


def as_computed(kind: Any) -> Any:
    """The type that kernels see in a field of this type."""
    return kind.compute if isinstance(kind, QuantType) else kind
