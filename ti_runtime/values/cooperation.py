"""Tracing the calls of `ti.simt`."""

from typing import Any

from ti_runtime.base.dtypes import DataType, i32
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.values import trace
from ti_runtime.values.expr import Expr, as_value, is_scalar


def as_number(given: Any, dtype: DataType) -> ir.Value:
    trace.current("ti.simt")
    if not is_scalar(given):
        raise TaichiTypeError(f"ti.simt takes numbers, not {given!r:.60}")
    if isinstance(given, int) and not dtype.is_float:  # A mask is often written as 0xFFFFFFFF, or as -1.
        return ir.const(dtype.convert(given), dtype)
    return as_value(given).cast(dtype)


def as_vote(predicate: Any) -> ir.Value:
    return as_number(predicate != 0 if is_scalar(predicate) else predicate, i32)


def together(name: str, dtype: DataType | None, *args: ir.Value) -> Expr | None:
    """Calls the function of simt.h for `ti.simt.NAME`."""
    state = trace.current(f"ti.simt.{name}")
    if not state.in_parallel:
        raise TaichiSyntaxError(f"ti.simt.{name} is for the threads of a parallel loop, and this code is outside any")
    results = (ir.var(dtype),) if dtype else ()
    state.emit(ir.Call(results, f"ti_{name.replace('.', '_')}", args, header=ir.SIMT))
    return Expr(results[0]) if results else None
