"""The checks on integer arithmetic that `debug=True` adds."""

from ti_runtime.base import dtypes
from ti_runtime.base.dtypes import u1
from ti_runtime.ir import nodes as ir
from ti_runtime.values.trace import Trace

_NAMES = {"add": "Addition", "sub": "Subtraction", "mul": "Multiplication", "shl": "Shift left"}


def _overflowed(result: ir.Value) -> ir.Value:
    (a, b), dtype = result.args, result.dtype
    if result.op == "shl":
        too_far = b.cast(dtypes.u64) >= dtype.bits
        return result.apply("shr", b).apply("ne", a, u1).apply("or", too_far & a.apply("ne", 0, u1))
    if result.op == "mul":
        wrong = a.apply("ne", 0, u1) & result.apply("quot", a).apply("ne", b, u1)
        negates_least = a.apply("eq", -1, u1) & b.apply("eq", dtype.limits[0], u1)
        return wrong.apply("or", negates_least) if dtype.is_signed else wrong
    if not dtype.is_signed:
        return result < a if result.op == "add" else a < b
    # The operands pull the same way, and the result has the other sign.
    other = result.apply("xor", b) if result.op == "add" else a.apply("xor", b)
    return (result.apply("xor", a) & other) < 0


def check_integer(state: Trace, result: ir.Value) -> None:
    """Prints a line if the operation wraps, and fails on a power with a negative exponent."""
    if result.op in _NAMES:
        with state.when(_overflowed(result)):
            state.report(ir.LOG, ir.Message((f"{_NAMES[result.op]} overflow detected in {state.locate()}\n",)), ())
    elif result.op == "pow":
        text = f"Negative exponent in pow(int, int) is not allowed.\n{state.locate()}"
        state.require(result.args[1] >= 0, ir.Message((text,)), ())
