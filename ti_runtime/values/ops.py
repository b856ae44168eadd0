"""The language's functions on scalars and matrices."""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from ti_runtime.base import dtypes
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.values import arithmetic, trace, variables
from ti_runtime.values.expr import Expr, as_value, dtype_of, require_primitive
from ti_runtime.values.matrix import Matrix, broadcast
from ti_runtime.values.matrix import apply as apply

__all__ = [
    "Atomic", "abs", "acos", "add", "asin", "atan2", "atomic_add", "atomic_and", "atomic_max", "atomic_min",
    "atomic_mul", "atomic_or", "atomic_sub", "atomic_xor", "bit_and", "bit_cast", "bit_not", "bit_or", "bit_sar",
    "bit_shl", "bit_shr", "bit_xor", "cast", "ceil", "cmp_eq", "cmp_ge", "cmp_gt", "cmp_le", "cmp_lt", "cmp_ne", "cos",
    "exp", "floor", "floordiv", "log", "logical_and", "logical_not", "logical_or", "max", "min", "mod", "mul", "neg",
    "one", "pow", "randn", "random", "raw_div", "raw_mod", "round", "rsqrt", "select", "sin", "sqrt", "sub", "tan",
    "tanh", "truediv", "zero",
]  # fmt: skip


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    return function


def _unary(op: str) -> Callable[[Any], Any]:
    return _named(op, lambda x: apply(op, x))


def _binary(op: str) -> Callable[[Any, Any], Any]:
    return _named(op, lambda x1, x2: apply(op, x1, x2))


sqrt, rsqrt, exp, log, abs = map(_unary, ["sqrt", "rsqrt", "exp", "log", "abs"])
sin, cos, tan, asin, acos, tanh = map(_unary, ["sin", "cos", "tan", "asin", "acos", "tanh"])
atan2, raw_div, raw_mod, bit_shr = map(_binary, ["atan2", "raw_div", "rem", "shr"])

# The operators by name, which Taichi programs reach as `ti.lang.ops.add` and so on.
add, sub, mul, truediv, floordiv, mod = map(_binary, ["add", "sub", "mul", "truediv", "floordiv", "mod"])
bit_and, bit_or, bit_xor, bit_shl, bit_sar = map(_binary, ["and", "or", "xor", "shl", "sar"])
logical_and, logical_or = map(_binary, ["logical_and", "logical_or"])
cmp_lt, cmp_le, cmp_gt, cmp_ge, cmp_eq, cmp_ne = lt, le, gt, ge, eq, ne
neg, bit_not, logical_not = map(_unary, ["neg", "invert", "logical_not"])


def pow(base: Any, exponent: Any) -> Any:
    return apply("pow", base, exponent)


def _rounding(op: str) -> Callable[..., Any]:
    def rounding(x: Any, dtype: Any = None) -> Any:
        if isinstance(x, Matrix) and trace.active.trace:  # its cells are no literals, even if they are constant
            x = x.cast(x.element_type())
        return apply(op, x) if dtype is None else cast(apply(op, x), dtype)

    return _named(op, rounding)


floor, ceil, round = map(_rounding, ["floor", "ceil", "round"])


def _extremum(op: str) -> Callable[..., Any]:
    def extremum(*args: Any) -> Any:
        if not args:
            raise TaichiSyntaxError(f"{op}() needs at least one argument")
        return reduce(partial(apply, op), args)

    return _named(op, extremum)


min, max = _extremum("min"), _extremum("max")


def select(cond: Any, x1: Any, x2: Any) -> Any:
    """Both choices are evaluated, unlike in `x1 if cond else x2`."""
    return apply("select", cond, x1, x2)


def cast(obj: Any, dtype: Any) -> Any:
    target = require_primitive(dtype)
    return broadcast(lambda scalar: arithmetic.cast(scalar, target), obj)


def bit_cast(obj: Any, dtype: Any) -> Any:
    target = require_primitive(dtype)
    trace.current("bit_cast")

    def reinterpret(scalar: Any) -> Expr:
        value = as_value(scalar)
        if value.dtype.bits != target.bits:
            raise TaichiTypeError(f"bit_cast needs types of one size, but {value.dtype} and {target} differ")
        return Expr(ir.Value("bit_cast", target, (value,)))

    return broadcast(reinterpret, obj)


def random(dtype: Any = float) -> Expr:
    """Uniform: in [0, 1) for a float type, and over the whole range of an integer type."""
    target = require_primitive(dtype)
    bits = trace.current("random").call(ir.RANDOM, dtypes.u64)
    kept = {dtypes.f16: 11, dtypes.f32: 24, dtypes.f64: 53}.get(target, target.bits)
    top = bits.apply("shr", 64 - kept)
    if not target.is_float:
        return Expr(top.cast(target))
    return Expr(top.cast(dtypes.i32 if kept < 32 else dtypes.i64).cast(target) * ir.const(2.0**-kept, target))


def randn(dt: Any = None) -> Any:
    """Normal, with mean 0 and variance 1, by the Box-Muller transform."""
    target = require_primitive(dt or float)
    if not target.is_float:
        raise TaichiTypeError(f"randn needs a float type, not {target}")
    wide = dtypes.promote(target, dtypes.f32)
    radius = sqrt(-2 * log(1 - random(wide)))
    return cast(radius * cos(cast(math.tau, wide) * random(wide)), target)


def zero(x: Any) -> Any:
    """Zeros in the shape and the types of `x`, but no narrower than the default integer."""
    return variables.transform(x, lambda scalar: arithmetic.at_least(int, arithmetic.cast(0, dtype_of(scalar))))


def one(x: Any) -> Any:
    """As `zero`, with ones."""
    return variables.transform(x, lambda scalar: arithmetic.at_least(int, arithmetic.cast(1, dtype_of(scalar))))


class _OnPlace:
    """The front end passes it a place as its first argument, where other functions get values."""

    def __init__(self, op: str) -> None:
        self._op = op

    @staticmethod
    def takes_place(key: int | str) -> bool:
        return key in (0, "x")

    def _require_place(self, x: Any) -> None:
        trace.current(f"atomic_{self._op}")
        if not (variables.scalars(x) and variables.is_place(x)):
            raise TaichiSyntaxError(f"cannot use a non-writable target as the first operand of 'atomic_{self._op}'")


class Atomic(_OnPlace):
    """Updates a place, and returns what it held before."""

    def __call__(self, x: Any, y: Any) -> Any:
        self._require_place(x)
        return variables.update(self._op, x, y)


class _CompareAndSwap(_OnPlace):
    """Stores `desired` in `x` if that holds the bits of `expected`, and returns what it held before.

    Each number of a vector or a matrix is compared and swapped on its own.
    """

    def __call__(self, x: Any, expected: Any, desired: Any) -> Any:
        self._require_place(x)
        olds, news = (list(variables.pairs(x, variables.read(value))) for value in (expected, desired))
        before = iter([place.compare_and_swap(old, new) for (place, old), (_, new) in zip(olds, news, strict=True)])
        return variables.transform(x, lambda _: next(before))


atomic_add, atomic_sub, atomic_mul, atomic_min, atomic_max = map(Atomic, ["add", "sub", "mul", "min", "max"])
atomic_and, atomic_or, atomic_xor = map(Atomic, ["and", "or", "xor"])
atomic_cas = _CompareAndSwap("cas")
