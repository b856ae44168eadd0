"""Cuts an innermost loop where its indices wrap around or are clamped, at places that only the run knows.

`peel` does that where the places are constants. This serves sizes that are arguments, offsets from a table, and serial
loops. Between the cuts each such index is the loop's own plus an offset, so that stretch vectorises.

Sound because the turns keep their order, the cuts are worked out from the very tests that are left out, and a load
moves ahead of the loop only if every turn makes it and the loop does not write its array.
"""

from dataclasses import replace
from functools import reduce

from ti_runtime.base.dtypes import i32, i64, u1
from ti_runtime.compiler.cpu.lanes import Lanes
from ti_runtime.compiler.cpu.peel import FEWEST_TURNS, WIDEST_EDGE
from ti_runtime.compiler.optimize.simplify import Simplifier, simplify
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import COMPARISONS, EXACT
from ti_runtime.ir.rewrite import Rewriter, with_replaced

_SIMPLE = ir.Load, ir.Store, ir.Declare, ir.If, ir.Scope, ir.Exit


def _is_constant_below(value: ir.Value, bound: int) -> bool:
    return value.op == "const" and value.attr < bound


def _may_need_its_guard(value: ir.Value) -> bool:
    """It is undefined for some operands, so it must not be worked out ahead of the loop."""
    if value.op == "cast":
        return value.args[0].dtype.is_float and not value.dtype.is_float
    return value.op in ("quot", "rem") and value.args[1].op != "const" and value.attr == EXACT


class _Inside(Rewriter):
    """Rewrites a body for the turns at which no index meets an edge, and notes the bounds of those turns."""

    def __init__(self, loop: ir.For) -> None:
        super().__init__()
        index = loop.axis.index
        self._unguarded = set(walk.postorder(operand for each in loop.body for operand in walk.operands(each)))
        self._index, self._varying = index, {index}
        self._offsets = {index: ir.const(0, index.dtype)}  # of each value that is the index plus something steady
        self.lows: list[ir.Value] = []
        self.highs: list[ir.Value] = []

    def define(self, old: ir.Value) -> ir.Value:
        self._varying.add(new := super().define(old))
        return new

    def _within(self, offset: ir.Value, low: ir.Value, high: ir.Value | None = None) -> ir.Value:
        """Keeps the index plus the offset at `low` or above, and below `high`. It then does not overflow."""
        dtype, wide = self._index.dtype, offset.cast(i64)
        self.lows.append(low.cast(i64).apply("max", 0) - wide)
        self.highs.append((ir.const(dtype.limits[1], i64) if high is None else high) - wide)
        self._offsets[value := ir.Value("add", dtype, (self._index, offset), EXACT)] = offset
        return value

    def _outcome(self, op: str, offset: ir.Value, other: ir.Value, is_first: bool) -> ir.Value:
        """A small constant is taken for the lower edge, and anything else for the upper."""
        is_above = _is_constant_below(other, WIDEST_EDGE + 1)
        takes_equal = op in ("lt", "le") and (op == "lt") == (is_first == is_above)
        if is_above:
            self._within(offset, other.cast(i64) + int(not takes_equal))
        else:
            self._within(offset, ir.ZERO, other.cast(i64) + int(takes_equal))
        return ir.const(op == "ne" if op in ("eq", "ne") else is_first != is_above, u1)

    def _straight(self, op: str, offset: ir.Value, other: ir.Value, is_first: bool) -> ir.Value | None:
        if op == "add" or (op == "sub" and is_first):
            moved = offset.apply(op, other)
            self._offsets[value := self._index + moved] = moved
            return value
        if op in COMPARISONS:
            return self._outcome(op, offset, other, is_first)
        if op == "max":
            return self._within(offset, other)
        if _is_constant_below(other, FEWEST_TURNS - 1):  # such as a test of parity
            return None
        is_mask = op == "and" and other.op == "const" and other.attr & (other.attr + 1) == 0
        if op == "min" or is_mask:
            return self._within(offset, ir.ZERO, other.cast(i64) + 1)
        if op in ("mod", "rem") and is_first:  # `(j - 1 + n) % n` is taken as `(j - 1) % n`
            period, wide = other.cast(i64).apply("max", 1), offset.cast(i64)
            laps = (wide + period // 2).apply("max", 0) // period
            self._within(offset, laps * period)
            return self._within((wide - laps * period).cast(offset.dtype), ir.ZERO, other.cast(i64))
        return None

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        if old.op == "select" and args[0].op == "const":
            return args[1 if args[0].attr else 2]
        if old.op == "assume" and args[0] in self._offsets:
            return args[0]
        found = None
        if len(args) == 2:
            for own, other, is_first in (*args, True), (*args[::-1], False):
                if own in self._offsets and other not in self._varying:
                    found = self._straight(old.op, self._offsets[own], other, is_first)
        new = found or super().node(old, args)
        if (_may_need_its_guard(new) and old not in self._unguarded) or not self._varying.isdisjoint(new.args):
            self._varying.add(new)
        return new


def _scattered(loop: ir.For) -> int:
    """How many of its accesses follow no rule from turn to turn."""
    lanes, statements = Lanes(loop), walk.statements(loop.body)
    return sum(lanes.stride(each.place) is None for each in statements if isinstance(each, ir.Load | ir.Store))


def _steady_loads(loop: ir.For) -> ir.Block:
    written, varying, found = walk.written(loop.body), {loop.axis.index}, []
    for each in loop.body:
        array = walk.touched(each)
        is_steady = isinstance(array, ir.Buffer) and array.overlap is None and array not in written
        if is_steady and varying.isdisjoint(walk.postorder(walk.operands(each))):
            found.append(each)
        else:
            varying.update(walk.results(each))
    return tuple(found)


def _cut(loop: ir.For) -> ir.Block | None:
    axis, loads = loop.axis, _steady_loads(loop)
    general = replace(loop, body=tuple(each for each in loop.body if each not in loads))
    inside = _Inside(loop)
    straight = replace(loop, body=Simplifier().block(inside.block(general.body)))
    if not inside.lows or _scattered(straight) >= _scattered(loop):
        return None
    begin, end = axis.begin.cast(i64), axis.end.cast(i64)
    low = reduce(lambda a, b: a.apply("max", b), inside.lows, begin).apply("min", end)
    high = reduce(lambda a, b: a.apply("min", b), inside.highs, end).apply("max", low)
    low, high = low.cast(axis.index.dtype), high.cast(axis.index.dtype)
    stretches = (
        replace(general, axis=replace(axis, end=low), hint=ir.Hint.SCALAR),
        replace(straight, axis=replace(axis, begin=low, end=high)),
        replace(general, axis=replace(axis, begin=high)),
    )
    return (ir.If(axis.begin < axis.end, (*loads, *(Rewriter().copy(each) for each in stretches))),)


def _may_gain(loop: ir.For) -> bool:
    if loop.step != 1 or loop.hint not in (None, ir.Hint.LOCKSTEP) or 0 < walk.known_turns(loop.axis) < FEWEST_TURNS:
        return False
    is_simple = all(isinstance(each, _SIMPLE) for each in walk.statements(loop.body))
    return is_simple and loop.axis.index.dtype is i32 and not walk.escapes(loop) and _scattered(loop) > 0


def straighten(block: ir.Block) -> ir.Block:
    """The block is simplified, and so is the result."""
    loops = (each for each in walk.statements(block) if isinstance(each, ir.For) and _may_gain(each))
    cuts: dict[ir.Statement, ir.Block] = {loop: cut for loop in loops if (cut := _cut(loop))}
    return simplify(with_replaced(block, cuts)) if cuts else block
