"""Runs the statements of a function."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from ti_runtime.base.dtypes import u1
from ti_runtime.base.errors import TaichiIndexError, TaichiSyntaxError
from ti_runtime.frontend import assignments, loops
from ti_runtime.frontend.choices import LONGEST_NESTED_CHAIN
from ti_runtime.frontend.effects import has_effects
from ti_runtime.frontend.expressions import evaluate, is_static, unsupported, value_of
from ti_runtime.frontend.frame import Frame, Jump
from ti_runtime.ir import nodes as ir
from ti_runtime.values.expr import Expr, as_condition
from ti_runtime.values.messages import Text, compose, is_dynamic
from ti_runtime.values.variables import Aggregate, describe, read, require_truth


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


def _test(frame: Frame, node: ast.If) -> Any:
    return bool(evaluate(frame, node.test)) if is_static(frame, node.test) else loops.condition(frame, node.test)


@contextmanager
def _side(frame: Frame, test: ir.Value, when: bool) -> Iterator[list[ir.Statement]]:
    # Code for several dimensions has `if dim == 3: v[2]`, where the index is wrong only on a side that never runs.
    forgiven = [TaichiIndexError] if test.op == "const" and test.attr != when else []
    with frame.scope(), frame.trace.nest() as side, suppress(*forgiven):
        yield side


@dataclass(frozen=True)
class _Arm:
    """An `if` or an `elif`. `otherwise` holds what follows its `else`, up to the next arm."""

    test: ir.Value
    then: list[ir.Statement]
    otherwise: list[ir.Statement]


def _joined(arms: list[_Arm]) -> ir.Block:
    """Each arm stands in the `else` of the one before. A long chain is flat instead, as passes recurse into blocks."""
    if len(arms) > LONGEST_NESTED_CHAIN:
        end = ir.Label()
        parts = ((ir.If(arm.test, (*arm.then, ir.Exit(end))), *arm.otherwise) for arm in arms)
        return (ir.Scope(end, tuple(chain.from_iterable(parts))),)
    rest: ir.Block = ()
    for arm in reversed(arms):
        rest = (ir.If(arm.test, tuple(arm.then), (*arm.otherwise, *rest)),)
    return rest


def _if(frame: Frame, node: ast.If) -> None:
    """Goes through a chain of `elif`s in a loop, as it may be longer than Python lets us recurse."""
    arms: list[_Arm] = []
    rest: list[ast.stmt] = [node]
    with ExitStack() as within:
        while len(rest) == 1 and isinstance(branch := rest[0], ast.If):
            test = frame.visit(_test, branch)
            if isinstance(test, bool):
                within.enter_context(frame.scope())
                rest = branch.body if test else branch.orelse
                continue
            with _side(frame, test, True) as then:
                run(frame, branch.body)
            arms.append(_Arm(test, then, within.enter_context(_side(frame, test, False))))
            rest = branch.orelse
        run(frame, rest)
    frame.trace.emit(*_joined(arms))


def _return(frame: Frame, node: ast.Return) -> None:
    value = node.value and evaluate(frame, node.value)
    if frame.trace.depth == frame.depth:
        # A func that returns an element gives the element itself, so `cell(i).mass += 1` reaches the array.
        stays = frame is not frame.trace.frames[0] and isinstance(value, Expr | Aggregate)
        raise Jump(ast.Return, (value if stays else read(value), node))
    frame.on_early_return(frame, read(value))


def _assert(frame: Frame, node: ast.Assert) -> None:
    """Only `debug` makes it fail. Its effects take place in any case: the message's only if the condition is false."""
    state = frame.trace
    with state.aside(), state.nest() as check:  # traced in any case, so that its errors show
        test = value_of(frame, node.test)
        require_truth(test, "assert")
        holds = as_condition(test if isinstance(test, Expr) else bool(test))
        with frame.scope(), state.when(ir.Value("not", u1, (holds,))):
            text = value_of(frame, node.msg) if node.msg else frame.source.text(node.test)
            if is_dynamic(text) and not isinstance(text, Text):
                raise TaichiSyntaxError(f"assert info must be constant or formatted string, not {describe(text)}")
            message = compose(text, f"\n{state.locate()}", briefly=True)
            if state.config.debug:
                state.require(ir.const(0, u1), *message)
    binds_name = any(isinstance(each, ir.Declare) and each.local in frame.named_locals for each in check)
    if state.config.debug or binds_name or has_effects(check):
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
