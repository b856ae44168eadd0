"""Evaluates expressions. Variables and array elements evaluate to their places; operators read them."""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from ti_runtime.arrays.field import Field
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.frontend.calls import call, construct, is_foreign
from ti_runtime.frontend.choices import chain, choose, typed_as_either
from ti_runtime.frontend.effects import left_to_right
from ti_runtime.frontend.frame import Frame
from ti_runtime.frontend.reads import is_query
from ti_runtime.values import messages, ops
from ti_runtime.values.expr import Expr, is_scalar
from ti_runtime.values.matrix import Matrix, is_sequence
from ti_runtime.values.messages import is_dynamic
from ti_runtime.values.static import static, static_assert
from ti_runtime.values.variables import assign, describe, read, scalars, variable

BINARY: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: lambda a, b: messages.percent(a, b) if isinstance(a, str) else a % b,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_OF_LISTS = ("append", "length", "deactivate")  # what `x[i]` has, where `x[i, j]` is in a dynamic SNode
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}


def reach(frame: Frame, node: ast.expr) -> Any:
    """As `evaluate`, for a caller that only passes the value on or takes a part of it: it is not captured whole."""
    return frame.visit(_HANDLERS.get(type(node), unsupported), node)


def evaluate(frame: Frame, node: ast.expr) -> Any:
    return frame.trace.reads.use(frame.visit(_HANDLERS.get(type(node), unsupported), node))


def value_of(frame: Frame, node: ast.expr) -> Any:
    return read(evaluate(frame, node))


def unsupported(frame: Frame, node: ast.AST) -> None:
    raise TaichiSyntaxError(f'Unsupported node "{type(node).__name__}"')


def _each(frame: Frame, nodes: Sequence[ast.expr], get: Callable[[Frame, ast.expr], Any]) -> Iterator[Any]:
    for node in nodes:
        if isinstance(node, ast.Starred):
            yield from frame.trace.reads.use(get(frame, node.value))
        else:
            yield get(frame, node)


def _items(frame: Frame, nodes: Sequence[ast.expr]) -> list[Any]:
    return left_to_right(frame.trace, _each(frame, nodes, evaluate))


def _known(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _attribute(frame: Frame, node: ast.Attribute) -> Any:
    if node.attr in _OF_LISTS and isinstance(node.value, ast.Subscript):
        owner, state = frame.visit(partial(_subscript, may_be_list=True), node.value), frame.trace
    else:
        owner, state = reach(frame, node.value), frame.trace
    if isinstance(owner, str) and node.attr == "format":
        return partial(messages.format_method, owner)
    state.reads.stray(owner, partial(frame.source.text, node.value))
    if state.python_reads.is_property(owner, node.attr):
        return _known(getattr(owner, node.attr))
    return _known(state.reads.attribute(owner, node.attr, getattr(owner, node.attr)))


def _subscript(frame: Frame, node: ast.Subscript, may_be_list: bool = False) -> Any:
    owner, key = reach(frame, node.value), value_of(frame, node.slice)
    if may_be_list and isinstance(owner, Field) and (found := owner._list(key)):
        return found
    if isinstance(owner, Matrix):
        indices = key if isinstance(key, tuple) else (key,)
        ends = [end for k in indices for end in ((k.start, k.stop) if isinstance(k, slice) else (k,))]
        if any(isinstance(end, int) and end < 0 for end in ends):
            raise TaichiSyntaxError("Negative indices are not supported in Taichi kernels.")
    elif is_sequence(owner):
        if is_dynamic(key):
            raise TaichiTypeError(
                f"A {type(owner).__name__} can be indexed only by constants: use ti.static, or a ti.Vector"
            )
        key = tuple(key) if isinstance(key, Matrix) else key
    elif is_scalar(owner):
        raise TaichiTypeError(f"A scalar of type {describe(owner)} cannot be indexed")
    return frame.trace.reads.item(owner, key, owner[key])


def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    operand = value_of(frame, node.operand)
    if not isinstance(node.op, ast.Not):
        return -operand if isinstance(node.op, ast.USub) else +operand if isinstance(node.op, ast.UAdd) else ~operand
    return ops.apply("logical_not", operand) if isinstance(operand, Expr | Matrix) else not operand


def _binary(frame: Frame, node: ast.BinOp) -> Any:
    spine = [node]  # a long sum leans left, further than Python lets us recurse
    while isinstance(spine[-1].left, ast.BinOp):
        spine.append(spine[-1].left)
    result = value_of(frame, spine[-1].left)
    for step in reversed(spine):
        result = frame.visit(lambda _, at, left=result: BINARY[type(at.op)](left, value_of(frame, at.right)), step)  # type: ignore[misc]
    return result


def _boolean(frame: Frame, node: ast.BoolOp) -> Any:
    return chain(frame, isinstance(node.op, ast.And), [partial(value_of, frame, value) for value in node.values])


def _compare(frame: Frame, node: ast.Compare) -> Any:
    values = [value_of(frame, node.left)]

    def link(op: ast.cmpop, right: ast.expr) -> Any:
        values.append(value_of(frame, right))
        if isinstance(op, ast.Is | ast.IsNot):
            word = "is" if isinstance(op, ast.Is) else "is not"
            raise TaichiSyntaxError(f'Operator "{word}" in Taichi scope is not supported. Use `==` or `isinstance`.')
        if isinstance(op, ast.In | ast.NotIn) and (not frame.in_static or is_dynamic(values[-2:])):
            raise TaichiSyntaxError(f'"{type(op).__name__}" is only supported inside `ti.static`. It needs constants.')
        return _COMPARISONS[type(op)](*values[-2:])

    return chain(frame, True, [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)])


def callee(frame: Frame, node: ast.expr) -> Any:
    """What the node calls, if it is a call of something global."""
    if not isinstance(node, ast.Call):
        return None
    root = node.func
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name) or frame.find(root.id):  # evaluating anything else could write IR
        return None
    return evaluate(frame, node.func)


def is_static(frame: Frame, node: ast.expr) -> bool:
    """Whether the node is a call of `ti.static`, under any name."""
    return callee(frame, node) is static


def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    test = value_of(frame, node.test)
    then, otherwise = partial(evaluate, frame, node.body), partial(evaluate, frame, node.orelse)
    if isinstance(test, Matrix):
        raise TaichiSyntaxError('A conditional expression cannot choose cell by cell. Please use "ti.select" instead.')
    if isinstance(test, Expr):
        ops.logical_not(test)  # refuses a float, in Taichi's words
    if isinstance(test, Expr) or frame.in_static or is_static(frame, node.test):
        return choose(frame, test, then, otherwise)
    return typed_as_either(frame, then, otherwise) if test else typed_as_either(frame, otherwise, then)


def _inspected(frame: Frame, node: ast.expr) -> Any:
    return value if frame.trace.reads.knows(value := reach(frame, node)) else read(value)


def _arguments(frame: Frame, node: ast.Call, function: Any) -> tuple[list[Any], dict[str, Any]]:
    """A function with `takes_place` gets places, and says which positions or keywords must stay places."""
    inner: Any = function.__func__ if isinstance(function, MethodType) else function
    takes_place = inner.takes_place if inner is static or hasattr(type(inner), "takes_place") else None
    get = reach if takes_place else _inspected if is_query(function) else value_of
    keys: list[int | str] = []

    def given() -> Iterator[Any]:
        for position, value in enumerate(_each(frame, node.args, get), inner is not function):
            keys.append(position)
            yield value
        for keyword in node.keywords:
            value = get(frame, keyword.value)
            named = dict(frame.trace.reads.use(value)) if keyword.arg is None else {keyword.arg: value}
            for name, item in named.items():
                keys.append(name)
                yield item

    values = left_to_right(frame.trace, given(), lambda k: takes_place(keys[k])) if takes_place else list(given())
    if takes_place:
        frame.trace.reads.use([value for key, value in zip(keys, values, strict=True) if not takes_place(key)])
    keywords = {key: value for key, value in zip(keys, values, strict=True) if isinstance(key, str)}
    return values[: sum(isinstance(key, int) for key in keys)], keywords


def _call(frame: Frame, node: ast.Call) -> Any:
    function = evaluate(frame, node.func)
    is_constant = function is static or function is static_assert
    with frame.statically() if is_constant else frame.trace.aside() if function is print else nullcontext():
        args, keywords = _arguments(frame, node, function)
    if function is super and not args:
        args = [frame.look_up("__class__"), frame.look_up(frame.source.tree.args.args[0].arg)]
    if isinstance(function, DataType):
        return construct(function, args, node.args)
    if not frame.in_static and is_foreign(function):
        frame.warn(
            f'Calling non-taichi function "{ast.unparse(node.func)}". Python runs it once, while the kernel is '
            "compiled. Make it a @ti.func, or put the call in ti.static if that is what you mean."
        )
    frame.trace.python_reads.call(function, [*args, *keywords.values()])
    result = call(function, args, keywords)
    frame.trace.reads.call(function, args, result)
    return result


def _named(frame: Frame, node: ast.NamedExpr) -> Any:
    value = value_of(frame, node.value)
    if (found := frame.find(node.target.id)) is None:
        frame.bind(node.target.id, target := variable(value))
        frame.named_locals.update(scalar.place.storage for scalar in scalars(target))
    else:
        assign(target := found[0], value)
    return read(target)


def bind_constants(frame: Frame, target: ast.expr, value: Any, role: str) -> None:
    """Binds names as Python would, without making variables."""
    if isinstance(target, ast.Name):
        return frame.bind(target.id, value, None if is_dynamic(value) else role)
    for item, part in unpack(target, frame.trace.reads.use(value) if frame.trace.reads.knows(value) else value):
        bind_constants(frame, item, part, role)


def unpack(target: ast.expr, value: Any) -> list[tuple[ast.expr, Any]]:
    if not isinstance(target, ast.Tuple | ast.List):
        raise TaichiSyntaxError("Only names can be bound here")
    if isinstance(value, Matrix) and value.ndim != 1:
        raise TaichiSyntaxError("Matrices with more than one columns cannot be unpacked")
    if not is_sequence(value):
        raise TaichiSyntaxError(f"Cannot unpack type: {type(value)}")
    targets, parts = list(target.elts), value._parts() if isinstance(value, Matrix) else list(value)
    for k, item in enumerate(targets):
        if isinstance(item, ast.Starred) and (taken := len(parts) - len(targets) + 1) >= 0:
            targets[k], parts[k : k + taken] = item.value, [parts[k : k + taken]]
    if len(parts) != len(targets):
        raise TaichiSyntaxError(f"The number of targets is not equal to value length: {len(targets)} and {len(parts)}")
    return list(zip(targets, parts, strict=True))


def _generate(frame: Frame, generators: Sequence[ast.comprehension]) -> Iterator[None]:
    """Binds the names for each item of a comprehension in turn."""
    if not generators:
        yield
        return
    for item in evaluate(frame, generators[0].iter):
        with frame.scope():
            bind_constants(frame, generators[0].target, item, "Loop variable")
            with frame.statically():
                wanted = all(value_of(frame, test) for test in generators[0].ifs)
            if wanted:
                yield from _generate(frame, generators[1:])


def _listed(frame: Frame, node: ast.ListComp) -> Any:
    return left_to_right(frame.trace, (evaluate(frame, node.elt) for _ in _generate(frame, node.generators)))


def _formatted(frame: Frame, node: ast.FormattedValue) -> Any:
    value, spec = value_of(frame, node.value), evaluate(frame, node.format_spec) if node.format_spec else ""
    return messages.formatted(repr(value) if node.conversion == ord("r") and not is_dynamic(value) else value, spec)


def _dictionary(frame: Frame, node: ast.Dict) -> Any:
    entries: dict[Any, Any] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        entries |= value_of(frame, value) if key is None else {evaluate(frame, key): value_of(frame, value)}
    return entries


_HANDLERS: dict[type[ast.AST], Callable[[Frame, Any], Any]] = {
    ast.Constant: lambda frame, node: node.value,
    ast.Name: lambda frame, node: _known(frame.look_up(node.id)),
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
    ast.ListComp: _listed,
    ast.DictComp: lambda frame, node: {
        evaluate(frame, node.key): value_of(frame, node.value) for _ in _generate(frame, node.generators)
    },
    ast.FormattedValue: _formatted,
    ast.JoinedStr: lambda frame, node: messages.joined(_items(frame, node.values)),
    ast.NamedExpr: _named,
}
