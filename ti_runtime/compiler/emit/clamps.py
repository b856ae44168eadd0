"""Keeps clang 22 from dropping a `max` or a `min` of floats.

It takes `max(0 if x < 0 else x, 0)` for its inner half, which is wrong for NaN. A float `%` ends in such a choice too.
So where the operand may be a choice, it is compared with the next float beyond the bound, which means the same.
"""

import math

import numpy as np

from ti_runtime.base.dtypes import f32, f64
from ti_runtime.ir import nodes as ir


def careful_clamp(value: ir.Value) -> str | None:
    """Code for numbers or vectors, with the operands as {0} and {1}. None if the usual code will do."""
    if value.op not in ("min", "max") or value.dtype not in (f32, f64):
        return None
    (operand, bound), number = value.args, value.dtype.numpy.type
    if operand.op not in ("select", "mod", "var") or bound.op != "const" or not math.isfinite(bound.attr):
        return None
    test, far = (">=", math.inf) if value.op == "max" else ("<=", -math.inf)
    with np.errstate(over="ignore"):
        beyond = float(np.nextafter(number(bound.attr), number(far)))
    return f"{{0}} {test} {value.dtype}({beyond.hex()}) ? {{0}} : {{1}}" if math.isfinite(beyond) else None
