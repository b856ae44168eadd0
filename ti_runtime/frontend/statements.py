"""Runs the statements of a function."""

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ti_runtime.errors import TaichiIndexError, TaichiSyntaxError
from ti_runtime.frontend import assignments, loops
from ti_runtime.frontend.expressions import evaluate, is_static, unsupported, value_of
from ti_runtime.frontend.frame import Frame, Jump
from ti_runtime.ir import nodes as ir
from ti_runtime.lang.expr import Expr, as_condition
from ti_runtime.lang.messages import Text, compose, is_dynamic
from ti_runtime.lang.variables import Aggregate, describe, read, require_truth


def run(frame: Frame, body: Sequence[ast.stmt]) -> None:
    for node in body:
        frame.visit(_HANDLERS.get(type(node), unsupported), node)


def run_function(frame: Frame) -> Jump | None:
    """Runs the body, whose parameters are bound. Returns the `return` that ends it, unless it runs off its end."""
    frame.trace.frames.append(frame)
    try:
        run(frame, frame.source.tree.body)
    except Jump as jump:
        return jump
    finally:
        frame.trace.frames.pop()
    return None


def _if(frame: Frame, node: ast.If) -> None:
    test = bool(evaluate(frame, node.test)) if is_static(frame, node.test) else loops.condition(frame, node.test)
    if isinstance(test, bool):
        with frame.scope():
            return run(frame, node.body if test else node.orelse)
    sides = []
    for body, when in ((node.body, 1), (node.orelse, 0)):
        # Code for several dimensions has `if dim == 3: v[2]`, where the index is wrong only on a side that never runs.
        forgiven = [TaichiIndexError] if test.op == "const" and test.attr != when else []
        with frame.scope(), frame.trace.nest() as side, suppress(*forgiven):
            run(frame, body)
        sides.append(tuple(side))
    frame.trace.emit(ir.If(test, *sides))


def _return(frame: Frame, node: ast.Return) -> None:
    value = node.value and evaluate(frame, node.value)
    if frame.trace.depth == frame.depth:
        # A func that returns an element gives the element itself, so `cell(i).mass += 1` reaches the array.
        stays = frame is not frame.trace.frames[0] and isinstance(value, Expr | Aggregate)
        raise Jump(ast.Return, (value if stays else read(value), node))
    frame.on_early_return(frame, read(value))


def _assert(frame: Frame, node: ast.Assert) -> None:
    state = frame.trace
    with frame.scope(), state.nest() as check:  # traced in any case, so that its errors show
        test = value_of(frame, node.test)
        text = value_of(frame, node.msg) if node.msg else ast.unparse(node.test)
        if is_dynamic(text) and not isinstance(text, Text):
            raise TaichiSyntaxError(f"assert info must be constant or formatted string, not {describe(text)}")
        require_truth(test, "assert")
        holds = as_condition(test if isinstance(test, Expr) else bool(test))
        state.require(holds, *compose(text, f"\n{state.locate()}", briefly=True))
    if state.config.debug:
        state.emit(*check)


def _nested_definition(frame: Frame, node: ast.FunctionDef) -> None:
    raise TaichiSyntaxError(
        f"Function definition is not allowed in 'ti.{'kernel' if frame is frame.trace.frames[0] else 'func'}'."
    )


_HANDLERS: dict[type[ast.AST], Callable[[Frame, Any], Any]] = {
    ast.Expr: lambda frame, node: evaluate(frame, node.value),
    ast.Pass: lambda frame, node: None,
    ast.Assign: assignments.assign,
    ast.AnnAssign: assignments.assign_annotated,
    ast.AugAssign: assignments.assign_augmented,
    ast.If: _if,
    ast.For: lambda frame, node: loops.for_loop(frame, node, run),
    ast.While: lambda frame, node: loops.while_loop(frame, node, run),
    ast.Break: loops.jump,
    ast.Continue: loops.jump,
    ast.Return: _return,
    ast.Assert: _assert,
    ast.FunctionDef: _nested_definition,
}
