"""Finds the interior of an inner loop: the stretch where its edge tests and periodic indices have one outcome.

Running that stretch as a loop of its own lets `simplify` remove them, and the C++ compiler vectorise what is left.
Where a loop is cut never affects its result.
"""

from collections.abc import Iterator

from ti_runtime.compiler.optimize.algebra import split_offset
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

WIDEST_EDGE = 8
FEWEST_TURNS = 4 * WIDEST_EDGE


def _cuts(value: ir.Value, index: ir.Value) -> Iterator[int]:
    """The indices at which `value` starts to behave differently."""
    for side, (operand, other) in enumerate([value.args, value.args[::-1]] if len(value.args) == 2 else []):
        base, offset = split_offset(operand)
        if base is index and other.op == "const":
            at, after = other.attr - offset, other.attr - offset + 1
            yield from {
                "lt": [after if side else at],
                "le": [at if side else after],
                "eq": [at, after],
                "ne": [at, after],
                "max": [at],
                "min": [after],
                "and": [-offset, after],
                "rem": [at] * (not side and other.attr > 2 * WIDEST_EDGE),
            }.get(value.op, [])


def interior(axis: ir.Axis, body: ir.Block, of_branches: bool = False) -> tuple[int, int] | None:
    """The begin and the end of the interior, if the axis is constant and has edges worth cutting off.

    `of_branches` counts only the tests that decide a branch: on an outer axis, the others do not stop vectorisation.
    """
    if walk.known_turns(axis) < FEWEST_TURNS:
        return None
    begin, end = axis.begin.attr, axis.end.attr
    conditions = [s.condition for s in walk.statements(body) if isinstance(s, ir.If)]
    values = walk.postorder(conditions) if of_branches else walk.values(body)
    cuts = [cut for value in values for cut in _cuts(value, axis.index)]
    low = max([begin, *(cut for cut in cuts if cut <= begin + WIDEST_EDGE)])
    high = min([end, *(cut for cut in cuts if cut >= end - WIDEST_EDGE)])
    return None if (low, high) == (begin, end) else (low, high)
