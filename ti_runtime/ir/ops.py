"""The pure operations: one row each, with its C++ spelling and its value on constant integers.

Every operation is total, so it may be evaluated where its result is not needed. Operands have the result's type, except
in casts, comparisons and the condition of `select`.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from ti_runtime.base.dtypes import DataType, Number

EXACT = "exact"  # `attr` of add, sub or mul that cannot overflow, and of quot or rem on operands that are not negative


@dataclass(frozen=True)
class Op:
    arity: int
    code: str  # {0}, {1} and {2} are the operands, {t} is the result's type
    fold: Callable[..., Number] | None = None
    wraps: bool = False  # on integers it is computed unsigned, as signed overflow is undefined in C++


def _quot(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _call(name: str, arity: int = 1, fold: Callable[..., Number] | None = None) -> Op:
    return Op(arity, f"ti_{name}({', '.join(f'{{{k}}}' for k in range(arity))})", fold)


_MATH = ["sqrt", "rsqrt", "sin", "cos", "tan", "asin", "acos", "tanh", "exp", "log", "floor", "ceil", "round"]

OPS: dict[str, Op] = {
    "cast": Op(1, "{0}", lambda a: a),
    "bit_cast": Op(1, "ti_bit_cast<{t}>({0})"),
    "assume": Op(1, "{0}", lambda a: a),  # `attr` is the least and the greatest value that the operand has when used
    "neg": Op(1, "-{0}", operator.neg, wraps=True),
    "not": Op(1, "!{0}", operator.not_),
    "invert": Op(1, "~{0}", operator.invert),
    "abs": _call("abs", 1, abs),
    "popcnt": _call("popcnt"),
    "clz": _call("clz"),
    **{name: _call(name) for name in _MATH},
    "add": Op(2, "{0} + {1}", operator.add, wraps=True),
    "sub": Op(2, "{0} - {1}", operator.sub, wraps=True),
    "mul": Op(2, "{0} * {1}", operator.mul, wraps=True),
    "div": Op(2, "{0} / {1}"),  # of floats; under fast_math it may be off by two units in the last place
    "fma": _call("fma", 3),
    "product": Op(2, "{0} * {1}"),  # only as the value of an atomic addition, which takes it unrounded
    "pair": Op(2, "{1}"),  # only as the value of a compare-and-swap: what it expects, and what it stores
    "follows": Op(2, "{0}"),  # only while derivatives are taken: the first operand, with those of the second
    "opaque": _call("opaque"),  # CUDA: the operand, in a form that the compiler cannot see through
    "quick_sqrt": _call("quick_sqrt"),  # CUDA: the approximate root of an f32, and zero for a subnormal one
    "ieee_div": _call("ieee_div", 2),
    "quot": _call("quot", 2, _quot),  # truncates. Integer division by zero gives 0, and leaves the dividend over
    "rem": _call("rem", 2, lambda a, b: a - b * _quot(a, b)),
    "floordiv": _call("floordiv", 2, lambda a, b: a // b if b else 0),
    "mod": _call("mod", 2, lambda a, b: a % b if b else a),
    "pow": _call("pow", 2),
    "atan2": _call("atan2", 2),
    "min": _call("min", 2, min),
    "max": _call("max", 2, max),
    "and": Op(2, "{0} & {1}", operator.and_),
    "or": Op(2, "{0} | {1}", operator.or_),
    "xor": Op(2, "{0} ^ {1}", operator.xor),
    "shl": _call("shl", 2),
    "shr": _call("shr", 2),  # arithmetic on signed types
    "lt": Op(2, "{0} < {1}", operator.lt),
    "le": Op(2, "{0} <= {1}", operator.le),
    "eq": Op(2, "{0} == {1}", operator.eq),
    "ne": Op(2, "{0} != {1}", operator.ne),
    "select": Op(3, "{0} ? {1} : {2}"),
}

COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
ATOMICS = frozenset({"add", "mul", "min", "max", "and", "or", "xor"})  # whose order does not matter
CAS = "cas"  # the one other atomic: compare-and-swap


def identity(op: str, dtype: DataType) -> Number:
    """The number that leaves any other unchanged under an atomic operation."""
    low, high = (float("-inf"), float("inf")) if dtype.is_float else dtype.limits
    return dtype.convert({"mul": 1, "min": high, "max": low, "and": -1}.get(op, 0))
