"""Recasts a loop as stages: loops over a box of the grid, in which each point writes only its own elements.

A loop along an edge becomes a stage whose box is one point thick, and a loop that sets several edges becomes one stage
for each. That is sound if no point of the loop reads what another writes, which `stages_of` proves.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ti_runtime.base.dtypes import i32, u1
from ti_runtime.compiler.optimize.algebra import split_offset
from ti_runtime.compiler.optimize.simplify import Simplifier, simplify
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.boxes import Box
from ti_runtime.compiler.tiling.flatten import (
    ALWAYS,
    Flat,
    NotTileable,
    Read,
    Write,
    array_of,
    existing,
    layout_of,
    may_equal,
    needed,
)
from ti_runtime.compiler.tiling.indices import Displacement, Indices
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.ops import COMPARISONS


@dataclass(frozen=True, eq=False)
class Stage(Flat):
    moves: dict[Read, tuple[Displacement | None, ...]]  # of each read of an array with as many axes as the grid
    possible: dict[Read | Write, list[Box]]  # the elements that those reads and the writes may touch
    certain: dict[Write, list[Box]]  # the elements that are written whatever the data
    cuts: tuple[frozenset[int], ...]  # along each axis, the indices at which the code starts to behave otherwise

    @property
    def box(self) -> Box:
        return boxes.of_axes(self.axes)

    @cached_property
    def needs(self) -> dict[Write, tuple[Read, ...]]:
        return {write: needed(self.reads, [write]) for write in self.writes}

    def body(self) -> ir.Block:
        builder = Builder()
        groups = [
            (test, list(writes)) for test, writes in itertools.groupby(self.writes, lambda write: write.condition)
        ]
        # If all writes have one condition, only the reads that decide it are made at every point.
        first = needed(self.reads, [replace(self.writes[0], value=ALWAYS)]) if len(groups) == 1 else self.reads
        builder.emit(*(ir.Load(read.result, existing(read.place)) for read in first))
        for condition, writes in groups:
            with builder.when(condition):
                builder.emit(*(ir.Load(read.result, existing(read.place)) for read in self.reads if read not in first))
                builder.emit(*(ir.Store(write.place, write.value) for write in writes))
        match simplify((ir.Parallel(self.axes, builder.finish()),)):
            case (ir.Parallel(axes, body),):
                return Simplifier({new.index: old.index for new, old in zip(axes, self.axes, strict=True)}).block(body)
        raise AssertionError("a stage writes something")


def _anchored(flat: Flat, loop: Indices, writes: Sequence[Write], grid: tuple[int, ...]) -> Flat | None:
    """The writes, which have the same indices, as a loop over the elements that they write."""
    written = [box for write in writes for box in loop.possibly(write.condition)]
    if not written:
        return None
    spans = dict(zip((axis.index for axis in flat.axes), boxes.hull(written), strict=True))
    simplifier, axes = Simplifier(), []
    for index, extent in zip(writes[0].place.indices, grid, strict=True):
        base, offset = split_offset(index)
        if base and (base not in spans or base.dtype is not i32):
            raise NotTileable(f"scatters into `{array_of(writes[0]).name}`")
        begin, end = (bound + offset for bound in (spans.pop(base) if base else (0, 1)))
        if begin < 0 or end > extent:
            raise NotTileable(f"may write outside `{array_of(writes[0]).name}`")
        axes.append(simplifier.axis(ir.Axis(ir.var(i32), ir.const(begin), ir.const(end))))
        simplifier.values.update({base: simplifier.value(axes[-1].index - offset)} if base else {})
    for index, (begin, end) in spans.items():
        if end - begin > 1:
            raise NotTileable(f"writes one element of `{array_of(writes[0]).name}` many times")
        simplifier.values[index] = simplifier.value(ir.const(begin, index.dtype))
    value, own = simplifier.value, tuple(axis.index for axis in axes)
    reads = (
        replace(read, place=simplifier.place(read.place), condition=value(read.condition))
        for read in needed(flat.reads, writes)
    )
    moved = (Write(replace(w.place, indices=own), value(w.value), value(w.condition)) for w in writes)
    return Flat(tuple(axes), tuple(reads), tuple(moved))


def _analysed(flat: Flat, grid: tuple[int, ...]) -> Stage:
    indices = Indices(flat.axes)
    certain = {write: indices.certainly(write.condition) for write in flat.writes}
    for write in flat.writes:
        if not boxes.without([indices.box], certain[write]):
            certain[replace(write, condition=ALWAYS)] = certain.pop(write)
    writes = tuple(certain)
    reads = needed(flat.reads, writes)
    on_grid = [read for read in reads if array_of(read).ndim == len(grid)]
    moves = {
        read: tuple(
            indices.displacement(index, read.condition, axis, layout_of(array_of(read)).shape[axis], grid[axis])
            for axis, index in enumerate(read.place.indices)
        )
        for read in on_grid
    }
    accesses: list[Read | Write] = [*on_grid, *writes]
    possible = {each: indices.reached(each.place, each.condition, layout_of(array_of(each)).shape) for each in accesses}
    cuts = [set(span) for span in indices.box]
    for value in walk.postorder(v for write in writes for v in (write.value, write.condition)):
        if value.op in COMPARISONS and (found := indices.changes(value)):
            cuts[found[0]].update(found[1])
    for axis, move in (pair for each in moves.values() for pair in enumerate(each)):
        cuts[axis].update(start for start, _ in (move.runs if move else ()))
    return Stage(flat.axes, reads, writes, moves, possible, certain, tuple(map(frozenset, cuts)))


class _Colours:
    """Recognises a sweep over the red or the black squares of a chessboard."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._point = stage, frozenset(axis.index for axis in stage.axes)
        self._varying = self._point | {read.result for read in stage.reads}

    def _odd_terms(self, value: ir.Value) -> frozenset[ir.Value] | None:
        """The indices whose sum has the value's parity, but for a constant."""
        if self._varying.isdisjoint(walk.postorder([value])):
            return frozenset()
        if value.op in ("add", "sub", "xor") and not value.dtype.is_float:
            a, b = map(self._odd_terms, value.args)
            return None if a is None or b is None else a ^ b
        return frozenset([value]) if value in self._point else None

    def _is_colour(self, value: ir.Value) -> bool:
        is_parity = (value.op, value.args[-1].attr) in (("and", 1), ("rem", 2), ("mod", 2)) if value.args else False
        return is_parity and value.args[1].op == "const" and self._odd_terms(value.args[0]) == self._point

    def holds_on_one(self, condition: ir.Value, truth: bool = True) -> bool:
        """Whether the condition comes out so on the squares of one colour at most."""
        match condition.op, condition.args:
            case "not", (inner,):
                return self.holds_on_one(inner, not truth)
            case "and" | "or", (a, b) if condition.dtype is u1 and (condition.op == "and") == truth:
                return self.holds_on_one(a, truth) or self.holds_on_one(b, truth)
            case "cast", (inner,) if u1 in (condition.dtype, inner.dtype):
                return self.holds_on_one(inner, truth)
            case "eq" | "ne", (inner, ir.Value("const", attr=0)):
                return self.holds_on_one(inner, truth == (condition.op == "ne"))
            case "eq" | "ne", (a, b) if (condition.op == "eq") == truth:
                return any(self._is_colour(x) and self._odd_terms(y) == frozenset() for x, y in ((a, b), (b, a)))
        return self._is_colour(condition)

    def keep_apart(self, read: Read, write: Write) -> bool:
        """Whether the read is of the other colour, or of its own element before that is written."""
        moves = [move for move in self._stage.moves[read] if move]
        if len(moves) < len(self._point) or not self.holds_on_one(write.condition):
            return False
        is_only_colour = all(each.condition is write.condition for each in self._stage.writes)
        steps = itertools.product(*(move.differences for move in moves))
        return is_only_colour and all(sum(step) % 2 or not (any(step) or read.follows_write) for step in steps)


def _may_meet(a: Read | Write, ours: Stage, b: Write, theirs: Stage) -> bool:
    is_alike = array_of(a) is array_of(b) and may_equal(a.place.component, b.place.component)
    return is_alike and bool(boxes.common(ours.possible[a], theirs.possible[b]))


def _is_own(read: Read, stage: Stage) -> bool:
    return all(move and move.differences == {0} for move in stage.moves[read]) and not read.follows_write


def _require_independent(stages: Sequence[Stage]) -> None:
    for writer, other in itertools.product(stages, stages):
        for write in writer.writes:
            name = array_of(write).name
            for read in (each for each in other.reads if _may_meet(each, other, write, writer)):
                if other is not writer or not (_is_own(read, writer) or _Colours(writer).keep_apart(read, write)):
                    raise NotTileable(f"reads elements of `{name}` that it also writes")
            for again in (each for each in other.writes if other is not writer):
                values = (write.value, again.value)
                is_one_constant = all(v.op == "const" for v in values) and len({repr(v.attr) for v in values}) == 1
                if _may_meet(again, other, write, writer) and not is_one_constant:
                    raise NotTileable(f"writes an element of `{name}` twice")


def stages_of(flat: Flat, grid: tuple[int, ...]) -> list[Stage]:
    """`grid` is the shape that holds all the arrays that it writes."""
    groups: defaultdict[tuple[object, ...], list[Write]] = defaultdict(list)
    for write in flat.writes:
        if write.place.component.op != "const":
            raise NotTileable(f"picks a component of `{array_of(write).name}` at run time")
        groups[tuple(map(split_offset, write.place.indices))].append(write)
    loop = Indices(flat.axes)
    anchored = (_anchored(flat, loop, writes, grid) for writes in groups.values())
    stages = [_analysed(each, grid) for each in anchored if each]
    _require_independent(stages)
    return stages
