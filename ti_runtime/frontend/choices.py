"""Expressions that evaluate only one of their sides: `a if c else b`, `and`, `or` and chained comparisons."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ti_runtime.base.dtypes import promote
from ti_runtime.base.errors import TaichiCompilationError, TaichiTypeError
from ti_runtime.frontend.effects import changes_state
from ti_runtime.frontend.frame import Frame
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.values import arithmetic, ops
from ti_runtime.values.expr import Expr, as_condition, dtype_of, is_scalar
from ti_runtime.values.matrix import Matrix, broadcast
from ti_runtime.values.messages import is_dynamic
from ti_runtime.values.variables import assign, declare_like, describe, read, scalars, transform

Side = Callable[[], Any]
LONGEST_NESTED_CHAIN = 32  # of `elif`, `and` or `or`; stores know kernels by their IR, which depends on this


def widened(a: Any, b: Any) -> Any:
    """Zeros in the shape and the types that can hold either of two values."""
    if isinstance(a, Matrix) or isinstance(b, Matrix):
        a, b = broadcast(lambda x, _: x, a, b), broadcast(lambda _, y: y, a, b)
    if len(scalars(a)) != len(scalars(b)) or not scalars(a):
        raise TaichiTypeError(
            "Both sides of a choice made at run time must be numbers, matrices or structs of one shape"
        )
    common = iter([promote(dtype_of(x), dtype_of(y)) for x, y in zip(scalars(a), scalars(b), strict=True)])
    return transform(a, lambda _: Expr(ir.const(0, next(common))))


def _split(value: Any, block: list[ir.Statement]) -> tuple[ir.Block, ir.Block] | None:
    """The reads of variables, which may run when their side is not chosen, and the rest.

    None unless the rest only prints and checks. So neither `debug` nor a `print` decides how a choice is traced.
    """
    own = {statement.local for statement in block if isinstance(statement, ir.Declare)}
    reads: list[ir.Statement] = []
    rest: list[ir.Statement] = []
    for statement in block:
        match statement:
            case ir.Load(_, ir.Place(ir.Local() as local, _, ir.Value("const"))) if local not in own:
                reads.append(statement)
            case _:
                rest.append(statement)
    if rest:
        needed = walk.postorder(scalar.value for scalar in scalars(value) if isinstance(scalar, Expr))
        defined = {result for statement in rest for result in walk.results(statement)}
        if not defined.isdisjoint(needed) or changes_state(rest):
            return None
    return tuple(reads), tuple(rest)


def _traced(frame: Frame, side: Side) -> tuple[Any, list[ir.Statement]]:
    with frame.trace.nest() as block:
        value = read(side())
    # A name that `:=` binds outlives its side.
    outliving = [each for each in block if isinstance(each, ir.Declare) and each.local in frame.named_locals]
    frame.trace.emit(*outliving)
    return value, [statement for statement in block if statement not in outliving]


def choose(frame: Frame, condition: Any, then: Side, otherwise: Side) -> Any:
    if not isinstance(condition, Expr):
        return then() if condition else otherwise()
    state = frame.trace
    (a, a_block), (b, b_block) = sides = _traced(frame, then), _traced(frame, otherwise)
    model = None if a is None and b is None else widened(a, b)
    if (is_scalar(a) or isinstance(a, Matrix)) and (left := _split(a, a_block)) and (right := _split(b, b_block)):
        state.emit(*left[0], *right[0])
        if left[1] or right[1]:
            state.emit(ir.If(as_condition(condition), left[1], right[1]))
        return ops.select(condition, a, b)
    result = declare_like(model)
    for value, block in sides:
        with state.collect() as store:
            assign(result, value)
        block += store
    state.emit(ir.If(as_condition(condition), tuple(a_block), tuple(b_block)))
    return read(result)


def typed_as_either(frame: Frame, chosen: Side, other: Side) -> Any:
    """A condition that happens to be constant does not decide the type: `0 if FLAG else x[i]` is as wide as `x`."""
    value, state = chosen(), frame.trace
    if state.speculating or not (is_scalar(value) or isinstance(value, Matrix)):
        return value
    state.speculating, dtype = True, None
    try:
        with suppress(TaichiCompilationError), frame.scope(), state.aside(), state.nest():  # it need not even be valid
            unused = other()
            if is_dynamic([value, unused]):
                dtype = scalars(widened(value, unused))[0].dtype
    finally:
        state.speculating = False
    if dtype is None or all(dtype_of(scalar) is dtype for scalar in scalars(value)):
        return value
    return transform(read(value), lambda scalar: arithmetic.cast(scalar, dtype))


def chain(frame: Frame, is_and: bool, operands: Sequence[Side]) -> Any:
    """`and` or `or`: the first operand that decides the result. On matrices it works cell by cell.

    With `short_circuit_operators=False` they are `&` and `|`.
    """
    if len(operands) > LONGEST_NESTED_CHAIN:  # halves nest far less deeply
        halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        operands = [partial(chain, frame, is_and, half) for half in halves]
    first = operands[0]()
    if len(operands) == 1:
        return first

    def integral(value: Any) -> Any:
        if any(dtype_of(scalar).is_float for scalar in scalars(value)) and is_dynamic([first, value]):
            kinds = f"'{describe(first)}'" + f" and '{describe(value)}'" * (value is not first)
            raise TaichiTypeError(
                f"unsupported operand type(s) for '{'&&' if is_and else '||'}': {kinds}. Compare a float with zero."
            )
        return value

    def rest() -> Any:
        return integral(chain(frame, is_and, operands[1:]))

    integral(first)
    if not (frame.trace.config.short_circuit_operators or frame.in_static):
        return ops.apply("and" if is_and else "or", first, rest())
    if isinstance(first, Matrix):
        return ops.apply("logical_and" if is_and else "logical_or", first, rest())
    return choose(frame, first, rest, lambda: first) if is_and else choose(frame, first, lambda: first, rest)
