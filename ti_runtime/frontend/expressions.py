"""Evaluates expressions. Variables and array elements evaluate to their places; operators read them."""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from ti_runtime.dtypes import promote
from ti_runtime.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.frontend.calls import call
from ti_runtime.frontend.frame import Frame
from ti_runtime.ir import nodes as ir
from ti_runtime.lang import ops
from ti_runtime.lang.expr import Expr, as_condition, dtype_of, is_scalar
from ti_runtime.lang.matrix import Matrix, broadcast, is_sequence
from ti_runtime.lang.messages import Text
from ti_runtime.lang.variables import assign, declare_like, read, scalars, transform

BINARY: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}


def evaluate(frame: Frame, node: ast.expr) -> Any:
    return frame.visit(_HANDLERS.get(type(node), unsupported), node)


def value_of(frame: Frame, node: ast.expr) -> Any:
    return read(evaluate(frame, node))


def unsupported(frame: Frame, node: ast.AST) -> None:
    raise TaichiSyntaxError(f'Unsupported node "{type(node).__name__}"')


def is_dynamic(value: Any) -> bool:
    return isinstance(value, Text) or any(isinstance(scalar, Expr) for scalar in scalars(value))


def _items(frame: Frame, nodes: Sequence[ast.expr], get: Callable[[Frame, ast.expr], Any] = evaluate) -> list[Any]:
    items: list[Any] = []
    for node in nodes:
        items += list(get(frame, node.value)) if isinstance(node, ast.Starred) else [get(frame, node)]
    return items


def _attribute(frame: Frame, node: ast.Attribute) -> Any:
    owner = evaluate(frame, node.value)
    value = getattr(owner, node.attr)
    frame.trace.captures.note_attribute(owner, node.attr, value)
    return value


def _subscript(frame: Frame, node: ast.Subscript) -> Any:
    owner, key = evaluate(frame, node.value), value_of(frame, node.slice)
    if is_sequence(owner) and not isinstance(owner, Matrix) and is_dynamic(key):
        raise TaichiTypeError(
            f"A {type(owner).__name__} can be indexed only by constants: use ti.static, or a ti.Vector"
        )
    return owner[key]


def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    operand = value_of(frame, node.operand)
    if isinstance(node.op, ast.Not):
        return ops.apply("logical_not", operand) if isinstance(operand, Expr | Matrix) else not operand
    return -operand if isinstance(node.op, ast.USub) else +operand if isinstance(node.op, ast.UAdd) else ~operand


def _binary(frame: Frame, node: ast.BinOp) -> Any:
    spine = [node]  # a long sum leans left, further than Python lets us recurse
    while isinstance(spine[-1].left, ast.BinOp):
        spine.append(spine[-1].left)
    result = value_of(frame, spine[-1].left)
    for step in reversed(spine):
        result = frame.visit(lambda _, at, left=result: BINARY[type(at.op)](left, value_of(frame, at.right)), step)  # type: ignore[misc]
    return result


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


def _choose(frame: Frame, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Evaluates only the side that `condition` picks."""
    if isinstance(condition, Matrix):
        return ops.select(condition, then(), otherwise())
    if not isinstance(condition, Expr):
        return then() if condition else otherwise()
    state, sides = frame.trace, []
    for side in (then, otherwise):
        with state.nest() as block:
            sides.append((read(side()), block))
    (a, a_block), (b, b_block) = sides
    model = widened(a, b)
    if all(_is_harmless(statement) for statement in (*a_block, *b_block)) and (is_scalar(a) or isinstance(a, Matrix)):
        state.emit(*a_block, *b_block)
        return ops.select(condition, a, b)
    result = declare_like(model)
    for value, block in sides:
        with state.collect() as store:
            assign(result, value)
        block += store
    state.emit(ir.If(as_condition(condition), tuple(a_block), tuple(b_block)))
    return read(result)


def _is_harmless(statement: ir.Statement) -> bool:
    """Whether it may run when its side is not chosen."""
    match statement:
        case ir.Load(_, ir.Place(ir.Local(), _, component)):
            return component.op == "const"
    return False


def _chain(frame: Frame, is_and: bool, operands: Sequence[Callable[[], Any]]) -> Any:
    first = operands[0]()
    if len(operands) == 1:
        return first
    rest = partial(_chain, frame, is_and, operands[1:])
    return _choose(frame, first, rest, lambda: first) if is_and else _choose(frame, first, lambda: first, rest)


def _boolean(frame: Frame, node: ast.BoolOp) -> Any:
    return _chain(frame, isinstance(node.op, ast.And), [partial(value_of, frame, value) for value in node.values])


def _compare(frame: Frame, node: ast.Compare) -> Any:
    values = [value_of(frame, node.left)]

    def link(op: ast.cmpop, right: ast.expr) -> Any:
        values.append(value_of(frame, right))
        if isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn) and is_dynamic(values[-2:]):
            raise TaichiSyntaxError(f'"{type(op).__name__}" is only supported inside `ti.static`, on constants.')
        return _COMPARISONS[type(op)](*values[-2:])

    return _chain(frame, True, [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)])


def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    sides = partial(evaluate, frame, node.body), partial(evaluate, frame, node.orelse)
    return _choose(frame, value_of(frame, node.test), *sides)


def _call(frame: Frame, node: ast.Call) -> Any:
    function = evaluate(frame, node.func)
    get = evaluate if getattr(function, "takes_places", False) is True else value_of
    args = _items(frame, node.args, get)
    keywords: dict[str, Any] = {}
    for keyword in node.keywords:
        value = get(frame, keyword.value)
        keywords |= value if keyword.arg is None else {keyword.arg: value}
    return call(function, args, keywords)


def bind_constants(frame: Frame, target: ast.expr, value: Any, role: str) -> None:
    """Binds names as Python would, without making variables."""
    if isinstance(target, ast.Name):
        return frame.bind(target.id, value, None if is_dynamic(value) else role)
    for item, part in unpack(target, value):
        bind_constants(frame, item, part, role)


def unpack(target: ast.expr, value: Any) -> list[tuple[ast.expr, Any]]:
    if not isinstance(target, ast.Tuple | ast.List):
        raise TaichiSyntaxError("Only names can be bound here")
    if not is_sequence(value) or (isinstance(value, Matrix) and value.m != 1):
        raise TaichiSyntaxError(f"Cannot unpack type: {type(value)}")
    if len(value) != len(target.elts):
        raise TaichiSyntaxError(
            f"The number of targets is not equal to value length: {len(target.elts)} and {len(value)}"
        )
    return list(zip(target.elts, value._parts() if isinstance(value, Matrix) else value, strict=True))


def _generate(frame: Frame, generators: Sequence[ast.comprehension]) -> Iterator[None]:
    """Binds the names for each item of a comprehension in turn."""
    if not generators:
        yield
        return
    for item in evaluate(frame, generators[0].iter):
        with frame.scope():
            bind_constants(frame, generators[0].target, item, "Loop variable")
            if all(value_of(frame, test) for test in generators[0].ifs):
                yield from _generate(frame, generators[1:])


def _formatted(frame: Frame, node: ast.FormattedValue) -> Any:
    return Text(((value_of(frame, node.value), evaluate(frame, node.format_spec) if node.format_spec else ""),))


def _joined(frame: Frame, node: ast.JoinedStr) -> Any:
    parts = _items(frame, node.values)
    pieces = tuple(part.pieces[0] if isinstance(part, Text) else (part, "") for part in parts)
    if any(is_dynamic(value) or isinstance(value, float | Matrix) for value, _ in pieces):
        return Text(pieces)
    return "".join(format(value, spec) for value, spec in pieces)


def _dictionary(frame: Frame, node: ast.Dict) -> Any:
    entries: dict[Any, Any] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        entries |= value_of(frame, value) if key is None else {evaluate(frame, key): value_of(frame, value)}
    return entries


_HANDLERS: dict[type[ast.AST], Callable[[Frame, Any], Any]] = {
    ast.Constant: lambda frame, node: node.value,
    ast.Name: lambda frame, node: frame.look_up(node.id),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: lambda frame, node: slice(
        *(part and value_of(frame, part) for part in (node.lower, node.upper, node.step))
    ),
    ast.Tuple: lambda frame, node: tuple(_items(frame, node.elts)),
    ast.List: lambda frame, node: _items(frame, node.elts),
    ast.Dict: _dictionary,
    ast.UnaryOp: _unary,
    ast.BinOp: _binary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Call: _call,
    ast.ListComp: lambda frame, node: [evaluate(frame, node.elt) for _ in _generate(frame, node.generators)],
    ast.DictComp: lambda frame, node: {
        evaluate(frame, node.key): value_of(frame, node.value) for _ in _generate(frame, node.generators)
    },
    ast.FormattedValue: _formatted,
    ast.JoinedStr: _joined,
}
