"""What happens at compile time: `ti.static` and its kin, and the hints that the compiler has no use for."""

from typing import Any

from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.values import trace
from ti_runtime.values.expr import Expr


def static(x: Any, *xs: Any) -> Any:
    """Marks a loop to unroll, a branch to choose at compile time, or a name to bind without making a variable."""
    for value in (x, *xs):
        if isinstance(value, Expr):
            raise TaichiTypeError(
                "Input to ti.static must be compile-time constants or global pointers, instead of a run-time value"
            )
    return (x, *xs) if xs else x


static.takes_place = lambda key: True  # type: ignore[attr-defined]


def static_assert(cond: Any, msg: Any = None) -> None:
    """Stops the compilation unless the constant `cond` is true."""
    if isinstance(cond, Expr):
        raise TaichiTypeError("Static assert with non-static condition")
    if not cond:
        raise AssertionError("the static assertion failed" if msg is None else msg)


def static_print(*args: Any, **kwargs: Any) -> None:
    """Prints once, while the kernel is compiled."""
    print(*args, **kwargs)


def assume_in_range(val: Any, base: Any, low: int, high: int) -> Any:
    """Gives `val`. The compiler works out ranges for itself."""
    return val


def stop_grad(*fields: Any) -> None:
    """In the loop or the branch where it stands, what is read from these arrays counts as constant for derivatives."""
    for field in fields if (state := trace.active.trace) else ():
        leaves = field._leaves().values() if hasattr(field, "_leaves") else ()
        for array in [field] if hasattr(field, "_buffer") else (leaf._in_kernel() for leaf in leaves):
            state.stop_gradient(array._buffer, array._component)  # type: ignore[union-attr]


def _ignore(*fields: Any) -> None:
    """A hint about caches, which changes no result."""


block_local = cache_read_only = _ignore
