"""Functions that look inside a float. They test its bits, so no optimisation for speed can assume the answer."""

import math
from typing import Any

from ti_runtime.base import dtypes
from ti_runtime.values import ops
from ti_runtime.values.expr import Expr
from ti_runtime.values.matrix import Matrix, broadcast


def _anatomy(x: Expr) -> tuple[Any, Any, int, int]:
    """As f32 or f64: the number, its bits, how many of them are fraction, and the exponent of infinity."""
    real, word, fraction = (dtypes.f64, dtypes.i64, 52) if x.dtype is dtypes.f64 else (dtypes.f32, dtypes.i32, 23)
    number = ops.cast(x, real)
    return number, ops.bit_cast(number, word), fraction, (1 << word.bits - 1 - fraction) - 1


def _against_infinity(op: str, x: Expr) -> Any:
    _, bits, fraction, top = _anatomy(x)
    magnitude = bits & ops.cast(bits.dtype.limits[1], bits.dtype)
    return ops.apply(op, ops.cast(top << fraction, bits.dtype), magnitude)


def isnan(x: Any) -> Any:
    return broadcast(lambda each: _against_infinity("lt", each) if isinstance(each, Expr) else math.isnan(each), x)


def isinf(x: Any) -> Any:
    return broadcast(lambda each: _against_infinity("eq", each) if isinstance(each, Expr) else math.isinf(each), x)


def _split(x: Any) -> tuple[Any, Any]:
    if not isinstance(x, Expr):
        return math.frexp(x)
    number, bits, fraction, top = _anatomy(x)
    subnormal = (bits >> fraction) & top == 0
    bits = ops.select(subnormal, ops.bit_cast(number * 2.0**64, bits.dtype), bits)
    biased, half = (bits >> fraction) & top, top // 2 - 1
    others = bits & ops.cast(~(top << fraction), bits.dtype)
    mantissa = ops.bit_cast(others | ops.cast(half << fraction, bits.dtype), number.dtype)
    exponent = ops.cast(biased - half - ops.select(subnormal, 64, 0), dtypes.i32)
    stays = (biased == 0) | (biased == top)
    mantissa = ops.cast(ops.select(stays, number, mantissa), x.dtype if x.dtype.is_float else number.dtype)
    return mantissa, ops.select(stays, ops.cast(0, dtypes.i32), exponent)


def frexp(x: Any) -> tuple[Any, Any]:
    """The mantissa, of magnitude in [0.5, 1), and the exponent of two."""
    if not isinstance(x, Matrix):
        return _split(x)
    mantissas, exponents = zip(*map(_split, x._read()), strict=True)
    return x._with_parts(list(mantissas)), x._with_parts(list(exponents))
