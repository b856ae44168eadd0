"""Indices in kernels: their types, and under `debug=True` their range."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from ti_runtime.base.dtypes import i32, i64
from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.values import trace
from ti_runtime.values.expr import as_value, plain


def integer(value: Any) -> ir.Value:
    """An index or a bound. A constant takes 32 bits if it can, whatever the default type."""
    if isinstance(number := plain(value), int) and i64.holds(number):
        return ir.const(number, i32 if i32.holds(number) else i64)
    return as_value(value)


def _listed(count: int) -> list[str | tuple[str, str]]:
    return [part for k in range(count) for part in (", " if k else "", ("i64", ""))]


def checked_index(
    name: str | None, index: Sequence[Any], shape: Sequence[Any], origin: Sequence[int] | None = None
) -> tuple[ir.Value, ...]:
    """The index, counted from 0, into an array whose first element has the index `origin`. A matrix has no name."""
    given = [integer(k) for k in index]
    for axis, value in enumerate(given):
        if value.dtype.is_float:
            raise TaichiTypeError(f"indices must be integers, however '{value.dtype}' is provided as index {axis}")
    values = [value.cast(i32) if value.dtype.bits < 32 else value for value in given]
    if origin:
        values = [value - first if first else value for value, first in zip(values, origin, strict=True)]
    state = trace.current()
    if state.config.check_out_of_bound and values:
        extents = [integer(extent).cast(i64) for extent in shape]
        within = [(k.cast(i64) >= 0) & (k.cast(i64) < n) for k, n in zip(values, extents, strict=True)]
        offset = f" at offset {tuple(origin)}" if origin and any(origin) else ""
        numbers, shown = _listed(len(values)), [k.cast(i64) for k in given]
        if name is None:
            parts = [f"Out of bound access to a {list(shape)} matrix with index [", *numbers, "]"]
        else:
            parts = [f"Out of bound access to {name}: index [", *numbers, "] in shape [", *numbers, f"]{offset}"]
            shown += extents
        state.require(reduce(ir.Value.__and__, within), ir.Message((*parts, f"\n{state.locate()}")), shown)
    return tuple(values)
