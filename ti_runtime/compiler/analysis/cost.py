"""A rough price for code, in simple operations. It steers choices; of those, only `weight` affects rounding."""

from collections.abc import Iterable

from ti_runtime.base.dtypes import f64
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

TRANSCENDENTAL = frozenset(["sin", "cos", "tan", "asin", "acos", "atan2", "tanh", "exp", "log", "pow"])
_DEAR = dict.fromkeys(TRANSCENDENTAL, 80)
_DEAR |= dict.fromkeys(["div", "ieee_div", "sqrt", "rsqrt", "quot", "rem", "floordiv", "mod"], 6)
_UNKNOWN_TURNS = 200
_FAST_IN_F64 = (60, 70, 80, 90, 100)
_DEAREST_LIGHT, _DEAREST_MEDIUM = 100, 6400


def price(values: Iterable[ir.Value]) -> int:
    """Of computing these values from their operands."""
    return sum(_DEAR.get(value.op, 1) for value in values if value.args)


def cost(block: ir.Block, seen: set[ir.Value] | None = None) -> int:
    """Of running the block once."""
    seen = set() if seen is None else seen
    total = 0
    for statement in block:
        new = walk.postorder(walk.operands(statement), seen)
        seen.update(new)
        total += 1 + price(new)
        inner = sum(cost(body, seen) for body in walk.blocks(statement))
        if isinstance(statement, ir.For):
            inner *= (walk.extents([statement.axis]) or [_UNKNOWN_TURNS])[0]
        elif isinstance(statement, ir.Forever | ir.Recursion):
            inner *= _UNKNOWN_TURNS
        total += inner + 20 * isinstance(statement, ir.Call)
    return total


def on_gpu(block: ir.Block, compute_capability: int) -> int:
    """As `cost`. Most GPUs are slow in f64."""
    wide = sum(value.dtype is f64 and bool(value.args) for value in walk.values(block))
    return cost(block) + wide * (1 if compute_capability in _FAST_IN_F64 else 31)


def weight(body: ir.Block) -> ir.Weight:
    """Of a parallel loop with this body. An inner loop of unknown length may be very long."""
    price, statements = cost(body), walk.statements(body)
    if price > _DEAREST_MEDIUM or any(isinstance(s, ir.For) and not walk.extents([s.axis]) for s in statements):
        return ir.Weight.HEAVY
    return ir.Weight.MEDIUM if price > _DEAREST_LIGHT else ir.Weight.LIGHT


def size(block: ir.Block) -> int:
    """Of the block's code."""
    return sum(1 for _ in walk.statements(block)) + len(walk.values(block))
