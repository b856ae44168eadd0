"""Casts of scalars, and the operations that follow a kernel's rules even on constants."""

from typing import Any

import numpy as np

from ti_runtime.base import dtypes
from ti_runtime.base.dtypes import DataType, promote, u1
from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.values import trace
from ti_runtime.values.expr import NUMBERS, Expr, operate, plain, require_primitive
from ti_runtime.values.operations import OPERATIONS


def apply_to_cells(op: str, *operands: Any) -> Any:
    """As `apply_totally`. In a kernel the cells of a matrix are no literals, so even constant integers wrap."""
    result, state = apply_totally(op, *operands), trace.active.trace
    if state and type(result) is int and all(map(state.config.default_ip.holds, operands)):
        return state.config.default_ip.convert(result)
    return result


def apply_totally(op: str, *operands: Any) -> Any:
    """As `operate`, but a constant divided by zero gives what it would in a kernel."""
    try:
        return operate(op, *operands)
    except (ZeroDivisionError, OverflowError):
        with np.errstate(all="ignore"):
            return plain(OPERATIONS[op].python(*(np.asarray(operand)[()] for operand in operands)))


def at_least(kind: type, value: Any) -> Any:
    """The scalar as it would be beside a literal `int` or `float`."""
    if isinstance(value, Expr):
        return cast(value, promote(value.dtype, require_primitive(kind)))
    return float(value) if kind is float else value


def cast(value: Any, dtype: DataType) -> Any:
    """A literal goes straight to `dtype`, not through the default type."""
    if isinstance(value, Expr):
        return Expr(value.value.cast(dtype))
    if not isinstance(value, NUMBERS):
        raise TaichiTypeError(f"Cannot cast a {type(value).__name__} to {dtype}")
    if trace.active.trace is None:
        return float(value) if dtype.is_float else bool(value) if dtype is u1 else int(value)
    if isinstance(number := plain(value), float):
        return Expr(ir.const(number, dtypes.f64).cast(dtype))
    return Expr(ir.const(number, dtype))
