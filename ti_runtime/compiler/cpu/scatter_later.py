"""Cuts a loop that scatters in two: one works out what some points will add, in vectors, and one makes their updates.

Sound if the updates stand at the top level of the body, and nothing else in it touches their arrays or uses what they
load. They keep their order.
"""

from dataclasses import dataclass

from ti_runtime.base.dtypes import i32, i64
from ti_runtime.compiler.analysis import access, cost
from ti_runtime.compiler.optimize.algebra import split_offset
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

_POINTS = 32
_MOST_KEPT = 160  # numbers for each point, so that all stay in the first-level cache
_LEAST_WORK = 3  # operations for each of them


@dataclass(frozen=True)
class Halves:
    working_out: ir.Block
    updates: ir.Block
    kept: tuple[ir.Value, ...]

    def emit(self, builder: Builder, indices: dict[ir.Value, ir.Value], axis: ir.Axis) -> None:
        """For the points of `axis`, given the other indices."""
        tables = {value: builder.local(value.dtype, _POINTS) for value in self.kept}
        with builder.loop(axis.begin, axis.end.cast(i64), _POINTS, ir.Hint.SCALAR) as start:
            count = (axis.end.cast(i64) - start).apply("min", _POINTS).cast(i32)
            with builder.loop(ir.ZERO, count, hint=ir.Hint.LOCKSTEP) as point:
                rewriter = Rewriter(indices | {axis.index: start.cast(axis.index.dtype) + point})
                builder.emit(*rewriter.block(self.working_out))
                for value, table in tables.items():
                    builder.store(ir.Place(table, (), point), rewriter.value(value))
            with builder.loop(ir.ZERO, count, hint=ir.Hint.SCALAR) as point:
                kept = {value: builder.load(ir.Place(table, (), point)) for value, table in tables.items()}
                builder.emit(*Rewriter(indices | kept).block(self.updates))


def halves(body: ir.Block, axes: tuple[ir.Axis, ...]) -> Halves | None:
    """Of a body whose atomics have become plain updates. None if it cannot be cut, or has too little to work out."""
    shared = {
        each.statement
        for found in access.accesses(body).values()
        if any(each.writes for each in found) and not access.is_owned((found, axes))
        for each in found
    }
    updates = tuple(each for each in body if each in shared and isinstance(each, ir.Load | ir.Store))
    rest = tuple(each for each in body if each not in shared)
    if not shared or len(updates) < len(shared) or walk.escapes(*rest):
        return None
    late = {value for each in updates for value in walk.results(each)}
    if not late.isdisjoint(walk.values(rest)):
        return None
    for value in walk.values(updates):
        if not late.isdisjoint(value.args):
            late.add(value)
    needed = [value for each in updates for value in walk.operands(each)]
    needed += [operand for value in walk.values(updates) if value in late for operand in value.args]
    bases = (value if value.dtype.is_float else split_offset(value)[0] for value in needed if value not in late)
    kept = tuple(dict.fromkeys(v for v in bases if v and any(each.op == "var" for each in walk.postorder([v]))))
    work = cost.cost(rest) + cost.price(walk.postorder(kept, set(walk.values(rest))))
    return Halves(rest, updates, kept) if 0 < len(kept) <= _MOST_KEPT and work >= _LEAST_WORK * len(kept) else None
