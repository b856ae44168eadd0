"""`for` and `while`, with `break` and `continue`."""

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain
from typing import Any

from ti_runtime.arrays.field import Field
from ti_runtime.arrays.snode import SNode
from ti_runtime.base.dtypes import i64, u1
from ti_runtime.base.errors import LateCompilationError, TaichiSyntaxError, TaichiTypeError
from ti_runtime.frontend.expressions import bind_constants, callee, evaluate, is_static, value_of
from ti_runtime.frontend.frame import Frame, Jump, OpenLoop
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import nested, scoped
from ti_runtime.values.expr import Expr, as_condition, is_scalar
from ti_runtime.values.loops import Grouped, Ndrange, Range, axis_over, in_one_type
from ti_runtime.values.matrix import Vector
from ti_runtime.values.static import static
from ti_runtime.values.trace import LoopHints
from ti_runtime.values.variables import require_truth, variable

RunBlock = Callable[[Frame, Sequence[ast.stmt]], None]
_WRAPPERS = {id(static): "static", id(Grouped): "grouped", id(Ndrange): "ndrange"}


def condition(frame: Frame, node: ast.expr) -> Any:
    """The test of an `if` or a `while`: an IR value for a number, and Python's truth value for anything else."""

    def test(*_: Any) -> Any:
        value = value_of(frame, node)
        require_truth(value, "if")
        return as_condition(value if isinstance(value, Expr) else bool(value)) if is_scalar(value) else bool(value)

    return frame.visit(test, node)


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
            f"Cannot loop over the object {type(iterable)} in Taichi scope. Only ranges, fields and ndarrays are "
            "supported. To unroll the loop, use ti.static."
        )
    axes = [axis_over(*pair) for pair in bounds]
    return axes, [axis.index for axis in axes]


def _names(frame: Frame, target: ast.expr) -> list[str]:
    names = [name.id for name in ast.walk(target) if isinstance(name, ast.Name)]
    for name in set(names) - {"_"}:
        if names.count(name) > 1:
            raise TaichiSyntaxError(f"Recreating variables is not allowed: the loop names '{name}' twice")
        if frame.find(name):
            raise TaichiSyntaxError(
                f"Variable '{name}' is already declared in the outer scope and cannot be used as loop variable"
            )
    return names


def _unroll(frame: Frame, node: ast.For, run: RunBlock) -> None:
    iterable = evaluate(frame, node.iter)
    if isinstance(iterable, Grouped) and isinstance(node.target, ast.Tuple):
        raise _miscount(iterable, len(node.target.elts), 1)
    frame.loops.append(OpenLoop("static", frame.trace.depth))
    try:
        for count, item in enumerate(iterable):
            if 0 < frame.trace.config.unrolling_limit == count:
                frame.warn(
                    f"You are unrolling more than {count} iterations, which can take long to compile. "
                    "Drop ti.static, or raise the `unrolling_limit` of ti.init()."
                )
            with frame.scope():
                bind_constants(frame, node.target, item, "Loop variable")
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
        try:
            fill(loop)
        finally:
            frame.loops.pop()
    return loop, scoped(loop.skip, body)


def _miscount(iterable: Any, names: int, indices: int) -> TaichiSyntaxError:
    if isinstance(iterable, Grouped | range | Range):
        kind = "Group" if isinstance(iterable, Grouped) else "Range"
        return TaichiSyntaxError(f"{kind} for should have 1 loop target, found {names}")
    if isinstance(iterable, Ndrange):
        return TaichiSyntaxError(
            "Ndrange for loop with number of the loop variables not equal to the dimension of the ndrange is not "
            f"supported. It has {names} variable(s) for {indices} dimension(s)."
        )
    return TaichiSyntaxError(
        f"Number of struct-for indices does not match loop variable dimensionality ({names} != {indices}). "
        'Maybe you wanted to use "for I in ti.grouped(x)", which gives them as one vector?'
    )


def _assigned(body: Sequence[ast.stmt]) -> set[str]:
    """The names that the statements assign to, in whole or in part."""
    names = set()
    for node in chain.from_iterable(map(ast.walk, body)):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Subscript | ast.Attribute):
                node = node.value
            names.add(getattr(node, "id", ""))
    return names


def _require_valid_nesting(frame: Frame, node: ast.expr) -> None:
    """Of `ti.static`, `ti.grouped` and `ti.ndrange`, each may enclose only a later one."""
    if not (isinstance(node, ast.Call) and len(node.args) == 1):
        return
    outer, inner = (_WRAPPERS.get(id(callee(frame, call))) for call in (node, node.args[0]))
    if outer == "ndrange" and inner:
        raise TaichiSyntaxError("No decorator is allowed inside 'ti.ndrange'")
    if outer and outer == inner:
        raise TaichiSyntaxError(f"'ti.{outer}' cannot be nested")
    if (outer, inner) == ("grouped", "static"):
        raise TaichiSyntaxError("'ti.static' is not allowed inside 'ti.grouped'")


def for_loop(frame: Frame, node: ast.For, run: RunBlock) -> None:
    if node.orelse:
        raise TaichiSyntaxError("'else' clause for 'for' not supported in Taichi kernels")
    _require_valid_nesting(frame, node.iter)
    if is_static(frame, node.iter):
        return _unroll(frame, node, run)
    state, names, iterable = frame.trace, _names(frame, node.target), value_of(frame, node.iter)
    hints, state.hints = state.hints, LoopHints()
    source = iterable.x if isinstance(iterable, Grouped) else iterable
    if isinstance(source, Field | SNode) and any(loop.kind != "static" for each in state.frames for loop in each.loops):
        raise LateCompilationError(
            "struct_for cannot be nested inside a kernel's other loops. Loop over `ti.ndrange(*field.shape)` instead."
        )
    axes, indices = _domain(source)
    seen = [Vector([*map(Expr, indices)])] if isinstance(iterable, Grouped) else [*map(Expr, indices)]
    if len(names) != len(seen):
        raise _miscount(iterable, len(names), len(seen))
    # As in Taichi, these loops give their body copies of the indices, which it may change.
    changed = _assigned(node.body) if isinstance(iterable, Grouped | Ndrange) else set()

    def fill(_: OpenLoop) -> None:
        for name, index in zip(names, seen, strict=True):
            frame.bind(name, variable(index) if name in changed else index, "Loop variable")
        run(frame, node.body)

    parallel = state.depth == 0 and not hints.serialize and bool(axes)
    if parallel:
        state.iteration = reduce(lambda n, a: n * (a.end - a.begin) + (a.index - a.begin), axes, ir.ZERO)
    in_array = state.depth == 0 and not isinstance(source, range | Range | Ndrange)
    loop, body = _body(frame, "parallel" if parallel else "serialized array" if in_array else "serial", fill)
    if isinstance(source, Field | SNode):
        body = source._if_active(axes, body)
    if parallel:
        return state.emit(ir.Parallel(tuple(axes), body, hints.block_dim))
    if hasattr(source, "_loop_order"):  # in the order of memory; a pass does that for parallel loops
        axes = [axes[k] for k in source._loop_order()]
    state.emit(*scoped(loop.leave, nested(axes, body)))


def while_loop(frame: Frame, node: ast.While, run: RunBlock) -> None:
    if node.orelse:
        raise TaichiSyntaxError("'else' clause for 'while' not supported in Taichi kernels")

    def fill(loop: OpenLoop) -> None:
        test = condition(frame, node.test)
        frame.trace.emit(ir.If(as_condition(test) if isinstance(test, bool) else test, (), (ir.Exit(loop.leave),)))
        run(frame, node.body)

    loop, body = _body(frame, "serial", fill)
    frame.trace.emit(ir.Scope(loop.leave, (ir.Forever(body),)))


def jump(frame: Frame, node: ast.Break | ast.Continue) -> None:
    loop, word = frame.loops[-1], type(node).__name__.lower()
    if loop.kind == "static":
        if frame.trace.depth != loop.depth:
            raise TaichiSyntaxError(
                f"You are trying to `{word}` a static `for` loop, "
                f"but the `{word}` statement is inside a non-static `if`. "
                "Use a loop that is not static, or a flag."
            )
        raise Jump(type(node))
    if loop.kind == "parallel" and word == "break":
        raise TaichiSyntaxError(
            "Cannot break in the outermost loop, which is parallel. Use ti.loop_config(serialize=True)."
        )
    if loop.kind == "serialized array" and word == "break":
        raise TaichiSyntaxError(
            "Cannot break in the outermost loop over an array, even a serialized one. Loop over a range instead."
        )
    frame.trace.emit(ir.Exit(loop.leave if word == "break" else loop.skip))
