"""The derivative of each pure operation on floats. Both modes read this one table.

A rule takes a change `d`, the operation's result and its operands, and gives `d` times the slope with respect to one
operand. None stands for an operand that the result does not vary with.
"""

from collections.abc import Callable

from ti_runtime.base.dtypes import u1
from ti_runtime.ir.nodes import Value, const, select

Rule = Callable[..., Value]


def follows(value: Value, model: Value) -> Value:
    """`value`, with the derivatives of `model`."""
    return Value("follows", value.dtype, (value, model))


def constant(value: Value) -> Value:
    """`value`, with no derivative."""
    return follows(value, const(0, value.dtype))


def _of(op: str, x: Value) -> Value:
    return Value(op, x.dtype, (x,))


def _over(a: Value, b: Value) -> Value:
    return a.apply("div", b)


def _one_less(x: Value) -> Value:
    return const(1, x.dtype) - x


def _zero_with(x: Value, otherwise: Value) -> Value:
    """Where a finite value has an infinite slope, no change is still no change."""
    return select(x.apply("eq", 0, u1), const(0, otherwise.dtype), otherwise)


def _same(d: Value, *_: Value) -> Value:
    return d


def _opposite(d: Value, *_: Value) -> Value:
    return _of("neg", d)


def _abs(d: Value, r: Value, x: Value) -> Value:
    return _zero_with(x, select(x < 0, _opposite(d), d))


def _asin(d: Value, r: Value, x: Value) -> Value:
    return _zero_with(d, _over(d, _of("sqrt", _one_less(x * x))))


def _power(d: Value, r: Value, a: Value, b: Value) -> Value:
    return _zero_with(d * b, d * b * a.apply("pow", b - 1))


_DIVISION = (lambda d, r, a, b: _over(d, b), lambda d, r, a, b: _opposite(_over(d, b) * r))

RULES: dict[str, tuple[Rule | None, ...]] = {
    **dict.fromkeys(("floor", "ceil", "round", "bit_cast"), (None,)),
    **dict.fromkeys(("floordiv", "quot"), (None, None)),
    "cast": (_same,),
    "follows": (None, _same),
    "neg": (_opposite,),
    "abs": (_abs,),
    "sqrt": (lambda d, r, x: _zero_with(d, _over(d, r + r)),),
    "rsqrt": (lambda d, r, x: d * const(-0.5, r.dtype) * (r * r * r),),
    "sin": (lambda d, r, x: d * _of("cos", x),),
    "cos": (lambda d, r, x: _opposite(d * _of("sin", x)),),
    "tan": (lambda d, r, x: d * (r * r + 1),),
    "asin": (_asin,),
    "acos": (lambda d, r, x: _opposite(_asin(d, r, x)),),
    "tanh": (lambda d, r, x: d * _one_less(r * r),),
    "exp": (lambda d, r, x: d * r,),
    "log": (lambda d, r, x: _over(d, x),),
    "add": (_same, _same),
    "sub": (_same, _opposite),
    "mul": (lambda d, r, a, b: d * b, lambda d, r, a, b: d * a),
    "fma": (lambda d, r, a, b, c: d * b, lambda d, r, a, b, c: d * a, _same),
    "div": _DIVISION,
    "ieee_div": _DIVISION,
    **dict.fromkeys(("mod", "rem"), (_same, lambda d, r, a, b: d * _of("round", _over(r - a, b)))),
    "pow": (_power, lambda d, r, a, b: _zero_with(r, d * r * _of("log", a))),
    "atan2": (
        lambda d, r, y, x: _over(d * x, x * x + y * y),
        lambda d, r, y, x: _opposite(_over(d * y, x * x + y * y)),
    ),
    "select": (None, _same, _same),  # each only where it is chosen, which the modes see to
}


def as_choice(extreme: Value) -> Value:
    """A `min` or a `max` that follows the operand which it picks. As in Taichi, a tie goes to the second."""
    a, b = extreme.args
    return follows(extreme, select(a < b if extreme.op == "min" else b < a, a, b))
