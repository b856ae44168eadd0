"""Loops over active cells, and the lists of active blocks that they run through.

A list is in the order of the tree, whichever thread activated what. So sums and random draws in such a loop are the
same in every run. It is made in segments, which are first counted and then filled, and only if something has changed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ti_runtime.base.dtypes import i32, i64, u1
from ti_runtime.compiler.analysis.domain import unravel
from ti_runtime.compiler.trees import layout as words
from ti_runtime.compiler.trees.cells import TRUE, has_bit, is_block
from ti_runtime.compiler.trees.layout import Level, TreeLayout
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder

_SHORTEST_SEGMENT = 64


@dataclass(frozen=True)
class Visit:
    """A cell, its indices by axis, and the cells on the way to it as far as they are known."""

    number: ir.Value = field(default_factory=lambda: ir.const(0, i64))
    indices: dict[int, ir.Value] = field(default_factory=dict)
    numbers: dict[Level, ir.Value] = field(default_factory=dict)
    left: ir.Value = ir.ZERO  # within a dynamic node: how many of its cells are active from this one on


Body = Callable[[Visit], None]


@contextmanager
def parallel(builder: Builder, *ends: ir.Value, block_dim: int | None = None) -> Iterator[list[ir.Value]]:
    axes = tuple(ir.Axis(ir.var(end.dtype), ir.const(0, end.dtype), end) for end in ends)
    with builder.collect() as body:
        yield [axis.index for axis in axes]
    builder.emit(ir.Parallel(axes, tuple(body), block_dim))


def _count(levels: Sequence[Level]) -> int:
    return math.prod(level.count for level in levels)


def _bound(count: int) -> ir.Value:
    return ir.const(count, i32 if i32.holds(count) else i64)


def _descend(builder: Builder, start: Visit, levels: Sequence[Level], offset: ir.Value) -> tuple[Visit, ir.Value]:
    """The cell at an offset among those of the levels below `start`, and whether it is active.

    Only the last level may be sparse.
    """
    number, indices, numbers, left, is_active = start.number, dict(start.indices), dict(start.numbers), start.left, TRUE
    steps = iter(unravel(offset, [extent for level in levels for extent in level.extents.values()]))
    for depth, level in enumerate(levels, 1):
        if level.length:
            left = builder.load(level.length.at(number))
        for axis, extent in level.extents.items():
            step = next(steps).cast(i32)
            indices[axis] = indices.get(axis, ir.ZERO) * extent + step
            if level.span:
                left = (left.cast(i64) - step.cast(i64) * level.span).apply("max", 0).cast(i32)
                is_active &= left >= 1
        number = start.number * _count(levels[:depth]) + offset // _count(levels[depth:])
        if level.kind == "pointer":
            entry = builder.load(level.table.at(number))
            number, is_active = entry.cast(i64), is_active & is_block(entry)
        elif level.kind == "bitmasked":
            is_active &= has_bit(builder, level, number)
        numbers[level] = number
    return Visit(number, indices, numbers, left), is_active


def _entry(builder: Builder, level: Level | None, position: ir.Value) -> Visit:
    if level is None:
        return Visit()
    number = builder.load(level.listed_cells.at(position))
    *indices, left = (builder.load(level.listed_indices.at(position, k)) for k in range(len(level.axes) + 1))
    return Visit(number, dict(zip(level.axes, indices, strict=True)), {level: number}, left)


def _below(level: Level | None, target: Level) -> list[Level]:
    return target.path[len(level.path) if level else 0 :]


@contextmanager
def _candidates(
    builder: Builder, parent: Level | None, level: Level, first: ir.Value, last: ir.Value
) -> Iterator[tuple[Visit, ir.Value]]:
    """A serial loop over a stretch of the cells that the parent's listed cells have of the level."""
    levels = _below(parent, level)
    count = _count(levels)
    with builder.loop(first // count, (last + (count - 1)) // count) as position:
        start, base = _entry(builder, parent, position), position * count
        with builder.loop((first - base).apply("max", 0), (last - base).apply("min", count)) as offset:
            yield _descend(builder, start, levels, ir.Value("assume", i64, (offset,), (0, count - 1)))


def _make_list(builder: Builder, layout: TreeLayout, parent: Level | None, level: Level) -> None:
    def start_of(segment: ir.Value) -> ir.Place:
        return ir.Place(layout.segments, (segment,))

    version = builder.load(parent.word(words.VERSION)) if parent else ir.ZERO
    is_current = builder.load(level.word(words.PARENT_VERSION)).apply("eq", version, u1)
    # The lengths of a dynamic node change without notice.
    is_current &= builder.load(level.word(words.IS_LISTED)).cast(u1) & ir.const(not level.span, u1)
    total = (builder.load(parent.word(words.COUNT)) if parent else ir.const(1)).cast(i64) * _count(
        _below(parent, level)
    )
    width = ((total + (words.MOST_SEGMENTS - 1)) // words.MOST_SEGMENTS).apply("max", _SHORTEST_SEGMENT)
    segments = ir.select(is_current, ir.ZERO, ((total + width - 1) // width).cast(i32))

    def stretch(segment: ir.Value) -> tuple[ir.Value, ir.Value]:
        return width * segment, (width * (segment + 1)).apply("min", total)

    with parallel(builder, segments) as (segment,):
        found = ir.Place(builder.local(i32))
        with _candidates(builder, parent, level, *stretch(segment)) as (_, is_active):
            builder.update("add", found, is_active.cast(i32))
        builder.store(start_of(segment + 1), builder.load(found))
    with builder.when(is_current.apply("eq", 0, u1)):
        running = ir.Place(builder.local(i32))
        with builder.loop(ir.const(1), segments + 1) as segment:
            builder.update("add", running, builder.load(start_of(segment)))
            builder.store(start_of(segment), builder.load(running))
        builder.store(level.word(words.COUNT), builder.load(running))
        builder.store(level.word(words.IS_LISTED), ir.const(1))
        builder.store(level.word(words.PARENT_VERSION), version)
        builder.update("add", level.word(words.VERSION), ir.const(1))
    with parallel(builder, segments) as (segment,):
        builder.store(following := ir.Place(builder.local(i32)), first := builder.load(start_of(segment)))
        with (
            builder.when(first < builder.load(start_of(segment + 1))),
            _candidates(builder, parent, level, *stretch(segment)) as (visit, is_active),
            builder.when(is_active),
        ):
            position = builder.update("add", following, ir.const(1))
            builder.store(level.listed_cells.at(position), visit.number)
            for k, number in enumerate([*(visit.indices[axis] for axis in level.axes), visit.left]):
                builder.store(level.listed_indices.at(position, k), number)


def through_lists(
    builder: Builder, layout: TreeLayout, target: Level, body: Body, is_parallel: bool, block_dim: int | None
) -> None:
    """At the top level of a kernel. Blocks that the body activates are not visited."""
    listed = None
    for level in target.path:
        if level.kind == "pointer" or (level.kind == "bitmasked" and level is not target):
            _make_list(builder, layout, listed, level)
            listed = level
    levels = _below(listed, target)
    ends = [*([builder.load(listed.word(words.COUNT))] if listed else []), *[_bound(_count(levels))] * bool(levels)]

    def visit(indices: list[ir.Value]) -> None:
        cell, is_active = _descend(builder, _entry(builder, listed, indices[0]), levels, indices[-1])
        with builder.when(is_active):
            body(cell)

    def serially(indices: list[ir.Value]) -> None:
        if len(indices) == len(ends):
            return visit(indices)
        with builder.loop(ir.ZERO, ends[len(indices)]) as index:
            serially([*indices, index])

    if is_parallel:
        with parallel(builder, *ends, block_dim=block_dim) as indices:
            visit(indices)
    else:
        serially([])


def walking(builder: Builder, levels: Sequence[Level], body: Body, start: Visit | None = None) -> None:
    """For one thread, anywhere. It needs no list, and looks at each cell when it comes to it."""
    if not levels:
        return body(start or Visit())
    with builder.loop(ir.ZERO, _bound(levels[0].count)) as offset:
        cell, is_active = _descend(builder, start or Visit(), levels[:1], offset)
        with builder.when(is_active):
            walking(builder, levels[1:], body, cell)
