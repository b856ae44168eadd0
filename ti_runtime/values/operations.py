"""The table of operations on scalars: how Python evaluates each on constants, and how it becomes typed IR."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ti_runtime.base import dtypes
from ti_runtime.base.dtypes import DataType, promote, u1
from ti_runtime.base.errors import LateCompilationError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.ops import OPS
from ti_runtime.values import trace
from ti_runtime.values.overflow import check_integer

_LARGEST_UNROLLED_POWER = 64
_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip


def _common(*values: ir.Value) -> DataType:
    return reduce(promote, (value.dtype for value in values))


def _typed(op: str, dtype: DataType, *values: ir.Value) -> ir.Value:
    return ir.Value(op, dtype, tuple(value.cast(dtype) for value in values))


def _number_type(*values: ir.Value) -> DataType:
    """Truth values count as integers."""
    return dtypes.i32 if (dtype := _common(*values)) is u1 else dtype


def _real_type(*values: ir.Value) -> DataType:
    return dtype if (dtype := _common(*values)).is_float else trace.settings().default_fp


def _numeric(op: str, *values: ir.Value) -> ir.Value:
    return _typed(op, _number_type(*values), *values)


def _uniform(op: str, *values: ir.Value) -> ir.Value:
    return _typed(op, _common(*values), *values)


def _real(op: str, *values: ir.Value) -> ir.Value:
    return _typed(op, _real_type(*values), *values)


def _angle(op: str, *values: ir.Value) -> ir.Value:
    return _typed(op, promote(_real_type(*values), dtypes.f32), *values)


def _float_only(op: str, value: ir.Value) -> ir.Value:
    if not value.dtype.is_float:
        raise TaichiTypeError(
            f"'{op}' takes real inputs only, however '{value.dtype}' is provided. Cast it to a float."
        )
    return _uniform(op, value)


def _comparison(op: str, *values: ir.Value) -> ir.Value:
    return ir.Value(op, u1, tuple(value.cast(_common(*values)) for value in values))


def _logical(op: str, *values: ir.Value) -> ir.Value:
    return _typed(op.removeprefix("logical_"), u1, *values)


def _invert(op: str, value: ir.Value) -> ir.Value:
    return _uniform("not" if value.dtype is u1 else op, value)


def _shift(op: str, value: ir.Value, count: ir.Value) -> ir.Value:
    dtype = _number_type(value)
    working = dtypes.unsigned(dtype) if op == "shr" else dtype
    return _typed("shl" if op == "shl" else "shr", working, value, count).cast(dtype)


def _divide(op: str, a: ir.Value, b: ir.Value) -> ir.Value:
    if not _common(a, b).is_float:  # a quotient of integers that is whole must come out whole
        return _real("ieee_div", a, b) if op == "truediv" else _numeric("quot", a, b)
    if op == "truediv" and not (a.dtype.is_float and b.dtype.is_float):  # the integer counts as a default float
        return _typed("div", promote(_common(a, b), trace.settings().default_fp), a, b)
    return _uniform("div", a, b)


def _power(op: str, base: ir.Value, exponent: ir.Value) -> ir.Value:
    dtype = _number_type(base, exponent)
    if exponent.op != "const" or abs(exponent.attr) > _LARGEST_UNROLLED_POWER or exponent.attr % 1:
        is_root = exponent.op == "const" and exponent.attr == 0.5
        return _typed("sqrt", dtype, base) if is_root else _typed(op, dtype, base, exponent)
    if exponent.attr < 0 and not dtype.is_float:
        raise LateCompilationError("Negative exponent in pow(int, int) is not allowed.")
    factors, square = [], base.cast(dtype)
    for bit in reversed(f"{abs(int(exponent.attr)):b}"):
        factors += [square] * (bit == "1")
        square *= square
    result = reduce(operator.mul, factors) if factors else ir.const(1, dtype)
    return ir.const(1, dtype).apply("div", result) if exponent.attr < 0 else result


def _select(op: str, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    if condition.dtype.is_float and condition.op != "const":
        raise TaichiTypeError(
            f"'logic_not' takes integral inputs only, however '{condition.dtype}' is provided as the condition of "
            "`select`. Compare it with zero."
        )
    return ir.select(condition.cast(u1), a.cast(_common(a, b)), b.cast(_common(a, b)))


def _quietly(function: Callable[..., Any]) -> Callable[..., float]:
    """Gives NaN and infinity as a kernel would, where `math` raises."""

    def call(*numbers: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(*map(float, numbers)))

    return call


def _fold(op: str) -> Callable[..., Any]:
    fold = OPS[op].fold
    assert fold is not None
    return fold


def _either(on_integers: Callable[..., Any], on_floats: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *numbers: (on_floats if float in map(type, numbers) else on_integers)(*numbers)


def _python_power(base: Any, exponent: Any) -> Any:
    return float("nan") if isinstance(result := base**exponent, complex) else result


def _python_select(condition: Any, a: Any, b: Any) -> Any:
    chosen = a if condition else b
    return float(chosen) if float in (type(a), type(b)) else chosen


def _bits(number: int) -> int:
    return number % (1 << trace.settings().default_ip.bits)


@dataclass(frozen=True)
class _Operation:
    python: Callable[..., Any]
    build: Callable[..., ir.Value]  # takes the operation's name and the operands
    symbol: str = ""  # set if the operands must be integers


OPERATIONS = {
    "add": _Operation(operator.add, _numeric),
    "sub": _Operation(operator.sub, _numeric),
    "mul": _Operation(operator.mul, _numeric),
    "neg": _Operation(operator.neg, _numeric),
    "abs": _Operation(abs, _numeric),
    "truediv": _Operation(operator.truediv, _divide),
    "raw_div": _Operation(_either(_fold("quot"), operator.truediv), _divide),
    "floordiv": _Operation(operator.floordiv, _numeric),
    "mod": _Operation(operator.mod, _numeric),
    "rem": _Operation(_either(_fold("rem"), _quietly(np.fmod)), _numeric),
    "pow": _Operation(_python_power, _power),
    "min": _Operation(_either(min, _quietly(np.fmin)), _uniform),
    "max": _Operation(_either(max, _quietly(np.fmax)), _uniform),
    "and": _Operation(operator.and_, _uniform, "&"),
    "or": _Operation(operator.or_, _uniform, "|"),
    "xor": _Operation(operator.xor, _uniform, "^"),
    "invert": _Operation(operator.invert, _invert, "bit_not"),
    "shl": _Operation(operator.lshift, _shift, "<<"),
    "sar": _Operation(operator.rshift, _shift, ">>"),
    "shr": _Operation(lambda a, b: (_bits(a) if a < 0 and b else a) >> b, _shift, "bit_shr"),
    "popcnt": _Operation(lambda a: (_bits(a) if a < 0 else a).bit_count(), _numeric, "popcnt"),
    "clz": _Operation(lambda a: trace.settings().default_ip.bits - _bits(a).bit_length(), _numeric, "clz"),
    "logical_not": _Operation(operator.not_, _logical, "logic_not"),
    "logical_and": _Operation(lambda a, b: bool(a and b), _logical),
    "logical_or": _Operation(lambda a, b: bool(a or b), _logical),
    "select": _Operation(_python_select, _select),
    "rsqrt": _Operation(_quietly(lambda x: 1 / np.sqrt(x)), _real),
    "round": _Operation(_either(int, _quietly(np.round)), _float_only),  # Python rounds a half to even
    **{op: _Operation(getattr(operator, op), _comparison) for op in ("lt", "le", "eq", "ne")},
    **{op: _Operation(_either(int, _quietly(getattr(np, op))), _float_only) for op in ("floor", "ceil")},
    **{op: _Operation(_quietly(getattr(np, op)), _real) for op in ("sqrt", "exp", "log")},
    **{op: _Operation(_quietly(getattr(np, op)), _float_only) for op in ("sin", "cos", "tan", "tanh")},
    **{op: _Operation(_quietly(getattr(np, "arc" + op[1:])), _float_only) for op in ("asin", "acos")},
    "atan2": _Operation(_quietly(np.arctan2), _angle),
}


def build(op: str, values: list[ir.Value]) -> ir.Value:
    """The operation of that name in the IR, with its operands promoted."""
    operation = OPERATIONS[op]
    if operation.symbol and _common(*values).is_float:
        given = " and ".join(f"'{value.dtype}'" for value in values)
        if len(values) == 1:
            raise TaichiTypeError(f"'{operation.symbol}' takes integral inputs only, however {given} is provided")
        raise TaichiTypeError(f"unsupported operand type(s) for '{operation.symbol}': {given}")
    result, state = operation.build(op, *values), trace.active.trace
    if state and state.config.debug and result.op == op and not result.dtype.is_float:
        check_integer(state, result)
    return result


def symbol(op: str) -> str:
    """How messages spell the operation."""
    return _SYMBOLS.get(op) or OPERATIONS[op].symbol or op
