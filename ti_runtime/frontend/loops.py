"""`for` and `while`, with `break` and `continue`."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from ti_runtime.dtypes import i64, u1
from ti_runtime.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.frontend.assignments import is_static
from ti_runtime.frontend.expressions import bind_constants, evaluate, value_of
from ti_runtime.frontend.frame import Frame, Jump, OpenLoop
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import nested, scoped
from ti_runtime.lang.expr import Expr, as_condition
from ti_runtime.lang.loops import Grouped, Ndrange, Range, axis_over, in_one_type
from ti_runtime.lang.matrix import Vector
from ti_runtime.lang.trace import LoopHints

RunBlock = Callable[[Frame, Sequence[ast.stmt]], None]


def _stepped(span: range | Range) -> tuple[ir.Axis, ir.Value]:
    """A loop over the number of steps, and the index that each stands for. A step of zero makes none."""
    start, stop, step = in_one_type(span.start, span.stop, span.step)
    distance, stride = stop.cast(i64) - start, step.cast(i64)
    count = distance.apply("floordiv", stride) + (distance.apply("mod", stride).apply("ne", 0, u1)).cast(i64)
    axis = axis_over(0, len(span)) if isinstance(span, range) else axis_over(0, Expr(count))
    return axis, start + step * axis.index


def _domain(iterable: Any) -> tuple[list[ir.Axis], list[ir.Value]]:
    """The axes to loop over, and the indices that the body sees."""
    if isinstance(iterable, range | Range):
        if not (isinstance(iterable.step, int) and iterable.step == 1):
            axis, index = _stepped(iterable)
            return [axis], [index]
        bounds = [(iterable.start, iterable.stop)]
    elif hasattr(iterable, "_loop_bounds"):
        bounds = iterable._loop_bounds()
    else:
        raise TaichiTypeError(
            f"Can only iterate through ranges, Taichi fields and ndarrays, not a {type(iterable).__name__}. "
            "To unroll the loop, use ti.static."
        )
    axes = [axis_over(*pair) for pair in bounds]
    return axes, [axis.index for axis in axes]


def _names(frame: Frame, target: ast.expr) -> list[str]:
    names = [name.id for name in ast.walk(target) if isinstance(name, ast.Name)]
    for name in names:
        if name != "_" and frame.find(name):
            raise TaichiSyntaxError(
                f"Variable '{name}' has already been declared in the outer scope and cannot be used as loop variable"
            )
    return names


def _unroll(frame: Frame, node: ast.For, run: RunBlock) -> None:
    _names(frame, node.target)
    iterable = evaluate(frame, node.iter)
    frame.loops.append(OpenLoop("static", frame.trace.depth))
    try:
        for item in iterable:
            with frame.scope():
                single = isinstance(iterable, Ndrange) and len(item) == 1 and isinstance(node.target, ast.Name)
                bind_constants(frame, node.target, item[0] if single else item, "Loop variable")
                try:
                    run(frame, node.body)
                except Jump as jump:
                    if jump.kind is ast.Break:
                        break
                    if jump.kind is not ast.Continue:
                        raise
    finally:
        frame.loops.pop()


def _body(frame: Frame, kind: str, fill: Callable[[OpenLoop], None]) -> tuple[OpenLoop, ir.Block]:
    state = frame.trace
    with frame.scope(), state.nest(kind == "parallel") as body:
        frame.loops.append(loop := OpenLoop(kind, state.depth))
        fill(loop)
        frame.loops.pop()
    return loop, scoped(loop.skip, body)


def for_loop(frame: Frame, node: ast.For, run: RunBlock) -> None:
    if node.orelse:
        raise TaichiSyntaxError("'else' clause for 'for' not supported in Taichi kernels")
    if is_static(frame, node.iter):
        return _unroll(frame, node, run)
    state, names, iterable = frame.trace, _names(frame, node.target), value_of(frame, node.iter)
    hints, state.hints = state.hints, LoopHints()
    axes, indices = _domain(iterable.x if isinstance(iterable, Grouped) else iterable)
    seen = [Vector([*map(Expr, indices)])] if isinstance(iterable, Grouped) else [*map(Expr, indices)]
    if len(names) != len(seen):
        raise TaichiSyntaxError(f"The loop has {len(names)} variable(s), but what it runs over gives {len(seen)}")

    def fill(_: OpenLoop) -> None:
        for name, index in zip(names, seen, strict=True):
            frame.bind(name, index, "Loop variable")
        run(frame, node.body)

    parallel = state.depth == 0 and not hints.serialize and bool(axes)
    loop, body = _body(frame, "parallel" if parallel else "serial", fill)
    state.emit(
        *([ir.Parallel(tuple(axes), body, hints.block_dim)] if parallel else scoped(loop.leave, nested(axes, body)))
    )


def while_loop(frame: Frame, node: ast.While, run: RunBlock) -> None:
    if node.orelse:
        raise TaichiSyntaxError("'else' clause for 'while' not supported in Taichi kernels")

    def fill(loop: OpenLoop) -> None:
        frame.trace.emit(ir.If(as_condition(value_of(frame, node.test)), (), (ir.Exit(loop.leave),)))
        run(frame, node.body)

    loop, body = _body(frame, "serial", fill)
    frame.trace.emit(ir.Scope(loop.leave, (ir.Forever(body),)))


def jump(frame: Frame, node: ast.Break | ast.Continue) -> None:
    loop, word = frame.loops[-1], type(node).__name__.lower()
    if loop.kind == "static":
        if frame.trace.depth != loop.depth:
            raise TaichiSyntaxError(
                f"You are trying to `{word}` a static `for` loop, "
                f"but the `{word}` statement is inside a non-static `if`."
            )
        raise Jump(type(node))
    if loop.kind == "parallel" and word == "break":
        raise TaichiSyntaxError(
            "Cannot break in the outermost loop, which is parallel. Use ti.loop_config(serialize=True)."
        )
    frame.trace.emit(ir.Exit(loop.leave if word == "break" else loop.skip))
