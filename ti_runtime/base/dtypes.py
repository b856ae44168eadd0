"""The primitive types and how they combine."""

import math
import re
import struct
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from typing import Any

import numpy as np

from ti_runtime.base.errors import TaichiSyntaxError

Number = int | float


@dataclass(frozen=True, eq=False, repr=False)
class DataType:
    """A primitive type. There is one instance of each, so they compare by identity."""

    name: str
    code: str  # as the `struct` module spells it

    @cached_property
    def bits(self) -> int:
        return int(self.name[1:])

    @cached_property
    def size(self) -> int:
        return max(1, self.bits // 8)

    @cached_property
    def is_float(self) -> bool:
        return self.name[0] == "f"

    @cached_property
    def is_signed(self) -> bool:
        return self.name[0] != "u"

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype("bool" if self.bits == 1 else f"{self.name[0]}{self.size}")

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        if self.is_signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    @cached_property
    def plain_numbers(self) -> tuple[tuple[type, ...], Any, Any]:
        """The Python types, and the least and greatest values, that `struct` can pack as they are."""
        if not self.is_float:
            return (int, bool), *self.limits
        largest = float(np.finfo(self.numpy).max)
        return (float, int), -largest, largest

    def holds(self, number: int) -> bool:
        return self.limits[0] <= number <= self.limits[1]

    def convert(self, number: Number) -> Number:
        """What a cast of `number` to this type gives: floats round, integers truncate and wrap."""
        if self.is_float:
            try:
                return float(struct.unpack("=" + self.code, struct.pack("=" + self.code, float(number)))[0])
            except OverflowError:
                return float("inf") if number > 0 else float("-inf")
        if self.bits == 1:
            return int(number != 0)
        low = self.limits[0]
        return (int(number) - low) % (1 << self.bits) + low

    def to_string(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name

    def __call__(self, value: Any = None) -> "DataType":
        if value is None:  # in Taichi, the `dtype` of a graph's argument is a method
            return self
        # Inside kernels the front end turns this call into a cast before it gets here.
        raise TaichiSyntaxError(
            f"Taichi data types cannot be called outside Taichi kernels. Got {self.name}({value!r})"
        )


u1 = DataType("u1", "?")
i8, i16, i32, i64 = DataType("i8", "b"), DataType("i16", "h"), DataType("i32", "i"), DataType("i64", "q")
u8, u16, u32, u64 = DataType("u8", "B"), DataType("u16", "H"), DataType("u32", "I"), DataType("u64", "Q")
f16, f32, f64 = DataType("f16", "e"), DataType("f32", "f"), DataType("f64", "d")

ALL = (u1, i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64)
BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}


@cache
def promote(a: DataType, b: DataType) -> DataType:
    """The type of a binary operation: a float beats an integer, then the wider wins, then the unsigned."""
    return max(a, b, key=lambda dtype: (dtype.is_float, dtype.bits, not dtype.is_signed))


def unsigned(dtype: DataType) -> DataType:
    """The unsigned integer type of the same width."""
    return BY_NAME[f"u{dtype.bits}"]


def format_number(number: Number, spec: str) -> str:
    """As `format`, with C's hexadecimal floats, `a` and `A`, besides."""
    if not (match := re.fullmatch(r"(<?)([+ ]?)#?(0?)(\d*)(?:\.(\d+))?([aA])", spec)):
        return format(number, spec)
    left, sign, zeros, width, precision, letter = match.groups("")
    sign, text = "-" if math.copysign(1, number) < 0 else sign, abs(float(number)).hex()
    if math.isfinite(number):
        digits, exponent = text[2:].split("p")
        places = int(precision) if precision else len(digits.rstrip("0")) - 2
        scaled = round(Fraction(float.fromhex(digits)) * 16**places)
        digits = f"{scaled:0{places + 1}x}"
        text = f"{digits[0]}.{digits[1:]}".rstrip(".") + f"p{exponent}"
        text = "0x" + text.zfill(int(width or 0) - len(sign) - 2 if zeros else 0)
    return format(sign + (text.upper() if letter == "A" else text), (left or ">") + width)
