"""`ti.types.quant`: types for fields whose numbers take fewer bits than a primitive type's."""

import builtins
import math
from numbers import Integral, Real
from typing import Any

from ti_runtime.base import dtypes
from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.base.quantized import QuantType
from ti_runtime.values.expr import UNSIGNED, require_primitive

__all__ = ["fixed", "float", "int"]


def _count(name: str, value: Any, least: builtins.int, most: builtins.int) -> builtins.int:
    if not (isinstance(value, Integral) and least <= builtins.int(value) <= most):
        raise TaichiTypeError(f"{name} must be an integer from {least} to {most}, not {value!r}")
    return builtins.int(value)


def _compute(given: Any, default: Any, allowed: list[dtypes.DataType]) -> dtypes.DataType:
    if (dtype := require_primitive(default if given is None else given)) not in allowed:
        raise TaichiTypeError(f"compute must be {' or '.join(map(str, allowed))} for this type, not {dtype}")
    return dtype


def int(bits: builtins.int, signed: bool = True, compute: Any = None) -> QuantType:
    """An integer of `bits` bits. Kernels see the default integer type, or `compute`."""
    dtype = _compute(compute, builtins.int if signed else UNSIGNED, [each for each in dtypes.ALL if not each.is_float])
    return QuantType("int", _count("bits", bits, 1, 64), bool(signed), dtype)


def fixed(
    bits: builtins.int, signed: bool = True, max_value: Any = 1.0, compute: Any = None, scale: Any = None
) -> QuantType:
    """An integer of `bits` bits times `scale`. Without a scale, the numbers reach to just below `max_value`."""
    bits, given = _count("bits", bits, 1, 64), max_value if scale is None else scale
    if not (isinstance(given, Real) and 0 < builtins.float(given) < math.inf):
        raise TaichiTypeError(f"{'max_value' if scale is None else 'scale'} must be a positive number, not {given!r}")
    step = builtins.float(given) / (2 ** (bits - bool(signed)) if scale is None else 1)
    return QuantType("fixed", bits, bool(signed), _compute(compute, builtins.float, [dtypes.f32, dtypes.f64]), step)


def float(exp: builtins.int, frac: builtins.int, signed: bool = True, compute: Any = None) -> QuantType:
    """A float with `exp` bits of exponent and `frac` further bits, of which one is the sign if it has one."""
    digits = _count("frac", frac, 1 + bool(signed), 23 + bool(signed))
    dtype = _compute(compute, dtypes.f32, [dtypes.f32])
    return QuantType("float", digits, bool(signed), dtype, exponent_bits=_count("exp", exp, 1, 8))
