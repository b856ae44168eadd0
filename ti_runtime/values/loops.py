"""What `for` iterates over, and how a loop is configured."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ti_runtime.base.dtypes import i32, i64
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import nested
from ti_runtime.values import trace
from ti_runtime.values.bounds import integer
from ti_runtime.values.expr import Expr, dtype_of, is_scalar, plain
from ti_runtime.values.matrix import Vector


@dataclass(frozen=True, eq=False)
class Range:
    """`range` with a bound that is known only at run time."""

    start: Any
    stop: Any
    step: Any = 1

    def __iter__(self) -> Iterator[int]:
        raise TaichiTypeError("This range is known only at run time, so it cannot be unrolled")


class Ndrange:
    """`ti.ndrange`: a box of indices. Each argument is an extent, or a begin and an end."""

    def __init__(self, *args: Any) -> None:
        self._bounds = [tuple(arg) if isinstance(arg, tuple | list | np.ndarray) else (0, arg) for arg in args]
        if any(len(pair) != 2 for pair in self._bounds):
            raise TaichiSyntaxError("Every argument of ndrange should be a scalar or a tuple/list like (begin, end)")
        if any(not is_scalar(bound) or dtype_of(bound).is_float for pair in self._bounds for bound in pair):
            raise TaichiTypeError("Every argument of ndrange should be an integer scalar or a tuple/list of (int, int)")

    def _loop_bounds(self) -> list[tuple[Any, ...]]:
        return self._bounds

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*(range(*pair) for pair in self._bounds))

    def grouped(self) -> "Grouped":
        return Grouped(self)


@dataclass(frozen=True, eq=False)
class Grouped:
    """`ti.grouped`: the loop's indices come as one vector."""

    x: Any

    def __iter__(self) -> Iterator[Vector]:
        if not isinstance(self.x, Ndrange):
            raise TaichiSyntaxError("Only 'ti.ndrange' is allowed in 'ti.static(ti.grouped(...))'.")
        return map(Vector, self.x)


def loop_config(
    *,
    block_dim: int | None = None,
    serialize: bool = False,
    parallelize: int | None = None,
    block_dim_adaptive: bool = True,
    bit_vectorize: bool = False,
) -> None:
    """Applies to the next loop. `serialize`, or `parallelize=1`, runs it in order on one thread."""
    if block_dim is not None and not (isinstance(block_dim := plain(block_dim), int) and block_dim > 0):
        raise TaichiTypeError(f"block_dim must be a positive constant, not {block_dim!r}")
    state = trace.current("loop_config")
    serial = bool(serialize) or parallelize == 1 or state.hints.serialize
    state.hints = trace.LoopHints(serial, block_dim or state.hints.block_dim)


def in_one_type(*bounds: Any) -> list[ir.Value]:
    """In i32 where that holds them, else in i64."""
    values = [integer(bound) for bound in bounds]
    for dtype in {value.dtype for value in values if value.dtype.is_float}:
        text = f"Casting range_for boundary values from {dtype} to i32, which may cause numerical issues"
        where = trace.current().locate()
        warnings.warn_explicit(text, UserWarning, where.file if where else "", where.line if where else 0)
    narrow = all(value.dtype.is_float or value.dtype.limits[1] <= i32.limits[1] for value in values)
    return [value.cast(i32 if narrow else i64) for value in values]


def axis_over(begin: Any, end: Any) -> ir.Axis:
    first, last = in_one_type(begin, end)
    return ir.Axis(ir.var(first.dtype), first, last)


def each_index(
    bounds: Sequence[tuple[Any, Any]],
    body: Callable[[list[Expr]], None],
    if_active: Callable[[Sequence[ir.Axis], ir.Block], ir.Block] = lambda axes, block: block,
) -> None:
    """Traces a loop over a box of indices. It is parallel where a `for` would be."""
    state, axes = trace.current(), [axis_over(*pair) for pair in bounds]
    parallel = state.depth == 0 and bool(axes)
    with state.nest(parallel) as block:
        body([Expr(axis.index) for axis in axes])
    whole = if_active(axes, tuple(block))
    state.emit(*([ir.Parallel(tuple(axes), whole)] if parallel else nested(axes, whole)))


def global_thread_idx() -> Expr:
    """The number of this iteration of the enclosing parallel loop, counted from 0 in row-major order."""
    state = trace.current("global_thread_idx")
    if state.iteration is None or not state.in_parallel:
        raise TaichiSyntaxError("ti.global_thread_idx() is only valid within parallel loops.")
    return Expr(state.iteration)
