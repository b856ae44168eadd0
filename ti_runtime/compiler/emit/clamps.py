"""Keeps clang and NVRTC from dropping the second of two clamps of a float to the same constant.

Both take `y = 1 if x > 1 else x` and then `y if y < 1 else 1` for the first alone, which is wrong for NaN, and with a
bound of 0 for -0.0. They do so only if they see that a comparison's constant is also the value that is chosen. So such
a constant goes through `ti_unseen`, which gives an equal number that the optimiser knows nothing of.
"""

from collections.abc import Sequence

from ti_runtime.base.dtypes import f32, f64
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk


def _is_float_constant(value: ir.Value) -> bool:
    return value.op == "const" and value.dtype in (f32, f64)


def bounds_to_hide(block: ir.Block, values: Sequence[ir.Value]) -> set[tuple[ir.Value, ir.Value]]:
    """Each comparison among the block's values with its constant, if that may be chosen too, with either sign."""
    bounds = [(test, arg) for test in values if test.op in ("lt", "le") for arg in test.args if _is_float_constant(arg)]
    if not bounds:
        return set()
    chosen = [arg for value in values if value.op in ("select", "min", "max") for arg in value.args]
    chosen += [operand for statement in walk.statements(block) for operand in walk.operands(statement)]
    sizes = {0, *(abs(each.attr) for each in chosen if _is_float_constant(each))}  # Variables start at 0.
    return {(test, bound) for test, bound in bounds if abs(bound.attr) in sizes}
