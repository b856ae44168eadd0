"""Gives a thread to each pair of neighbours in a loop that works on one colour of a chessboard, so that none idles.

Sound if a point does nothing unless a sum with its last index has some parity. Of two neighbours one at most then does.
"""

from dataclasses import replace

from ti_runtime.base.dtypes import i32, u1
from ti_runtime.base.options import Options
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter

_SHORTEST_ROW = 16


def _is_idle(block: ir.Block, own: set[ir.Storage]) -> bool:
    """Whether it only reads, and sets variables of the iteration's own."""
    return all(
        isinstance(each, ir.Load | ir.Declare) or (isinstance(each, ir.Store) and each.place.storage in own)
        for each in block
    )


def _guard(body: ir.Block) -> tuple[ir.Value, bool] | None:
    """A condition, and the value that it has wherever the body does anything."""
    own = walk.declared(body)
    match body:
        case (*before, ir.If(condition, _, ())) if _is_idle(tuple(before), own):
            return condition, True
        case (*before, ir.Scope(label, inside)) if _is_idle(tuple(before), own):
            for position, statement in enumerate(inside):
                match statement:
                    case ir.If(condition, (ir.Exit(target),), ()) if target is label:
                        return (condition, False) if _is_idle(inside[:position], own) else None
    return None


def _steps_by_one(value: ir.Value, index: ir.Value) -> bool:
    if value.op in ("add", "sub"):
        varying = [arg for arg in value.args if index in walk.postorder([arg])]
        return len(varying) == 1 and _steps_by_one(varying[0], index)
    return value is index


def _is_parity(value: ir.Value, index: ir.Value) -> bool:
    """Then it differs between neighbours, and is 0 for one of them."""
    if value.op not in ("mod", "rem", "and") or value.args[1].op != "const":
        return False
    return value.args[1].attr == (1 if value.op == "and" else 2) and _steps_by_one(value.args[0], index)


def _test_of_parity(condition: ir.Value, wanted: bool, index: ir.Value) -> ir.Value | None:
    """One that holds wherever the condition is as `wanted`, and never for two neighbours."""
    match condition.op, condition.args:
        case "not", (inner,):
            return _test_of_parity(inner, not wanted, index)
        case "and" | "or", parts if condition.dtype is u1 and (condition.op == "and") == wanted:
            return next(filter(None, (_test_of_parity(part, wanted, index) for part in parts)), None)
        case "select", (first, second, again) if wanted and again is first:  # `first and second`
            return _test_of_parity(first, wanted, index) or _test_of_parity(second, wanted, index)
        case "cast", (parity,) if condition.dtype is u1 and _is_parity(parity, index):
            return ir.Value("ne" if wanted else "eq", u1, (parity, ir.const(0, parity.dtype)))
        case "eq" | "ne", sides:
            for parity, colour in (sides, sides[::-1]):
                is_equal, is_zero = (condition.op == "eq") == wanted, colour.op == "const" and colour.attr == 0
                if _is_parity(parity, index) and index not in walk.postorder([colour]) and (is_equal or is_zero):
                    return ir.Value("eq" if is_equal else "ne", u1, (parity, colour))
    return None


def take_one_colour(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    last, guard = task.axes[-1], _guard(task.body)
    if task.has_float_reductions or last.index.dtype is not i32 or walk.known_turns(last) < _SHORTEST_ROW or not guard:
        return task
    test, indices = _test_of_parity(*guard, last.index), {axis.index for axis in task.axes}
    if test is None or any(value.op == "var" and value not in indices for value in walk.postorder([test])):
        return task
    pairs = ir.Axis(ir.var(i32), ir.ZERO, ir.const(-(-walk.known_turns(last) // 2)))
    first = last.begin + pairs.index * 2
    index = ir.select(Rewriter({last.index: first}).value(test), first, first + 1)
    within = ir.Value("assume", i32, (index,), (last.begin.attr, last.end.attr - 1))
    body = Rewriter({last.index: within}).block(task.body)
    if walk.known_turns(last) % 2:
        body = (ir.If(index < last.end, body),)
    return replace(task, axes=(*task.axes[:-1], pairs), body=body)
