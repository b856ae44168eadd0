"""Finds the cell that some indices name, and activates or deactivates it.

Indices out of range name no cell: a read gives zero and a write is dropped. Neither touches memory out of bounds.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce

from ti_runtime.base.dtypes import i32, i64, u1, u32, u64
from ti_runtime.compiler.trees import layout as words
from ti_runtime.compiler.trees.layout import Level, TreeLayout
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder, pair
from ti_runtime.ir.ops import CAS

TRUE = ir.const(1, u1)
_Key = tuple[Level, tuple[tuple[ir.Value, int], ...]]


@dataclass(frozen=True)
class Cell:
    """`number` may always be read at. Unless the cell `exists` it must not be written, and its value is zero."""

    number: ir.Value
    exists: ir.Value = TRUE
    is_active: bool = False  # if it exists, it has been activated


ROOT = Cell(ir.const(0, i64), is_active=True)


def negated(condition: ir.Value) -> ir.Value:
    return ir.Value("not", u1, (condition,))


def is_block(entry: ir.Value) -> ir.Value:
    """An entry of a table is negative while some thread is finding it a block."""
    return entry >= 1


def has_bit(builder: Builder, level: Level, cell: ir.Value) -> ir.Value:
    word, bit = level.bit(cell)
    return (builder.load(word) & bit).apply("ne", 0, u1)


def retire(builder: Builder, level: Level, block: ir.Value) -> None:
    """Takes a block that has left its table."""
    builder.store(level.retired_block(builder.atomic("add", level.word(words.RETIRED), ir.const(1))), block)
    builder.store(level.word(words.IS_LISTED), ir.ZERO)


def _stride(target: Level, level: Level, axis: int) -> int:
    """How many cells of the target lie along the axis in one of the level."""
    return math.prod(below.extents.get(axis, 1) for below in target.path[len(level.path) :])


def _key(target: Level, level: Level, indices: Sequence[ir.Value]) -> _Key:
    given = dict(zip(target.axes, indices, strict=True))
    return level, tuple((given[axis], _stride(target, level, axis)) for axis in level.axes)


class Cells:
    """Writes into `builder`. It remembers the cells that it has found, until it is told to `forget` them."""

    def __init__(self, layout: TreeLayout, builder: Builder, not_activated: Collection[int]) -> None:
        self.layout, self._builder, self._not_activated = layout, builder, not_activated
        self.known: dict[_Key, Cell] = {}
        self.allocating: dict[Level, None] = {}
        self.retiring: dict[Level, None] = {}
        self.appending: dict[Level, None] = {}

    def forget(self, even_active: bool) -> None:
        self.known = {key: cell for key, cell in self.known.items() if cell.is_active and not even_active}

    def note(self, target: Level, indices: Sequence[ir.Value], numbers: dict[Level, ir.Value]) -> None:
        """These cells, on the way to one of the target, are active."""
        self.known |= {_key(target, level, indices): Cell(number, TRUE, True) for level, number in numbers.items()}

    def _inside(self, node: int, indices: Sequence[ir.Value]) -> tuple[ir.Value, dict[int, ir.Value]]:
        """Whether the indices are in range, and by axis those to use in any case."""
        sizes = self.layout.tree.sizes(node)
        tests = [(k.cast(i64) >= 0) & (k.cast(i64) < n) for k, n in zip(indices, sizes.values(), strict=True)]
        safe = {
            axis: ir.Value("assume", i32, (ir.select(test, k.cast(i32), ir.ZERO),), (0, n - 1))
            for (axis, n), k, test in zip(sizes.items(), indices, tests, strict=True)
        }
        return reduce(ir.Value.__and__, tests, TRUE), safe

    def _position(self, target: Level, level: Level, parent: ir.Value, indices: dict[int, ir.Value]) -> ir.Value:
        """Among the positions that all of the parent's cells have for the level's."""
        dtype, step = u32 if u32.holds(level.count) else u64, level.count
        local = ir.const(0, dtype)
        for axis, extent in level.extents.items():  # a term for each axis, which neighbouring cells share
            step //= extent
            local += (indices[axis].cast(u32) // _stride(target, level, axis) % extent).cast(dtype) * step
        return parent * level.count + local

    def find(self, node: int, indices: Sequence[ir.Value], activates: bool, up: int = 0, insists: bool = False) -> Cell:
        """The cell of the node, or that of the level `up` levels above. What `insists` activates in spite of hints."""
        target, cell = self.layout.of_node[node], ROOT
        inside, safe = self._inside(node, indices)
        path = target.path[: len(target.path) - up]
        start = 0
        for depth, level in enumerate(path, 1):
            known = self.known.get(_key(target, level, indices))
            if known and (known.is_active or not activates):
                cell, start = known, depth
        cell = Cell(cell.number, cell.exists & inside, cell.is_active)
        for level in path[start:]:
            is_activated = activates and (insists or level.node not in self._not_activated)
            is_active = cell.is_active and is_activated
            if is_activated:
                self.forget(even_active=False)
                if level.length:
                    self._lengthen(target, level, cell, safe)
                cell = self._activated(level, self._position(target, level, cell.number, safe), cell.exists)
            else:
                cell = self._looked_up(level, self._position(target, level, cell.number, safe), cell.exists)
            cell = Cell(cell.number, cell.exists, is_active)
            if level.axes == target.axes:  # else whether it exists depends on indices that its key lacks
                self.known[_key(target, level, indices)] = cell
        return cell

    def _looked_up(self, level: Level, position: ir.Value, exists: ir.Value) -> Cell:
        if level.kind != "pointer":
            return Cell(position, exists)
        entry = self._builder.load(level.table.at(position))
        return Cell(entry.apply("max", 0).cast(i64), exists & is_block(entry))

    def _activated(self, level: Level, position: ir.Value, exists: ir.Value) -> Cell:
        builder = self._builder
        if level.kind == "bitmasked":
            with builder.when(exists & negated(has_bit(builder, level, position))):
                builder.atomic("or", *level.bit(position))
                builder.store(level.word(words.IS_LISTED), ir.ZERO)
        if level.kind != "pointer":
            return Cell(position, exists)
        self.allocating[level] = None
        place, block, found = level.table.at(position), ir.Place(builder.local(i32)), ir.var(i32)
        builder.store(block, entry := builder.load(place))
        with builder.when(exists & negated(is_block(entry))):
            args = place.indices[0], ir.const(level.pool.capacity)
            builder.emit(ir.Call((found,), "ti_activate_block", args, level.state, True, "pools.h"))
            builder.store(block, found)
        entry = builder.load(block)
        return Cell(entry.apply("max", 0).cast(i64), exists & is_block(entry))

    def _chunk_levels(self, first: Level) -> list[Level]:
        return self.layout.of_node[first.node].path[len(first.path) - 1 : -1]

    def _lengthen(self, target: Level, first: Level, container: Cell, indices: dict[int, ir.Value]) -> None:
        """All cells of a list up to an active one are active. Whoever lengthens it gives the new ones their chunks."""
        assert first.length
        builder, (axis,), own = self._builder, first.extents, self.layout.of_node[first.node]
        last, length = indices[axis] // _stride(target, own, axis), first.length.at(container.number)
        with builder.when(container.exists & (last >= builder.load(length))):
            before = builder.atomic("max", length, last + 1)
            with builder.loop((before.cast(i64) + (own.count - 1)) // own.count, last.cast(i64) // own.count) as chunk:
                self._give_chunk(first, Cell(container.number), (chunk * own.count).cast(i32))

    def _give_chunk(self, first: Level, cell: Cell, index: ir.Value) -> Cell:
        own, (axis,) = self.layout.of_node[first.node], first.extents
        for level in self._chunk_levels(first):
            cell = self._activated(level, self._position(own, level, cell.number, {axis: index}), cell.exists)
        return cell

    def _first_level(self, node: int) -> Level:
        return next(level for level in self.layout.levels if level.node == node)

    def _length(self, node: int, indices: Sequence[ir.Value], activates: bool) -> tuple[Cell, ir.Place, int]:
        """The cell that has a list of the dynamic node, where its length is, and the most that this may be."""
        about, first = self.layout.tree.nodes[node], self._first_level(node)
        container = self.find(about.parent, indices, activates, insists=True)
        assert first.length
        return container, first.length.at(container.number), about.extents[0][1]

    def length(self, node: int, indices: Sequence[ir.Value]) -> ir.Value:
        container, length, most = self._length(node, indices, activates=False)
        return ir.select(container.exists, self._builder.load(length).apply("min", most), ir.ZERO)

    def append(self, node: int, indices: Sequence[ir.Value]) -> ir.Value:
        """The index of a new cell. If there is no room, it is out of range."""
        builder, first = self._builder, self._first_level(node)
        container, length, most = self._length(node, indices, activates=True)
        self.appending[first] = None
        self.forget(even_active=False)
        builder.store(result := ir.Place(builder.local(i32)), ir.const(most))
        with builder.when(container.exists):
            index = builder.atomic("add", length, ir.const(1))
            with builder.when(index >= most):
                builder.atomic("min", length, ir.const(most))
                builder.store(first.word(words.OVERFLOWED), ir.const(1))
            builder.store(result, index.apply("min", most))
        index, own = builder.load(result), self.layout.of_node[node]
        chunk = self._give_chunk(first, Cell(container.number, index < most), index)
        whole = list(indices)
        whole.insert(own.axes.index(*first.extents), index)
        self.known[_key(own, own, whole)] = Cell(chunk.number * own.count + index % own.count, chunk.exists, True)
        return index

    def _slot(self, node: int, indices: Sequence[ir.Value]) -> tuple[Level, Cell]:
        """The node's level, and the cell's position in its table or its mask."""
        level, parent = self.layout.of_node[node], self.find(node, indices, False, up=1)
        return level, Cell(self._position(level, level, parent.number, self._inside(node, indices)[1]), parent.exists)

    def is_active(self, node: int, indices: Sequence[ir.Value]) -> ir.Value:
        level, slot = self._slot(node, indices)
        if level.kind == "pointer":
            return slot.exists & is_block(self._builder.load(level.table.at(slot.number)))
        return slot.exists & has_bit(self._builder, level, slot.number)

    def deactivate(self, node: int, indices: Sequence[ir.Value]) -> None:
        builder = self._builder
        if self.layout.tree.nodes[node].kind == "dynamic":
            first, (container, length, _) = self._first_level(node), self._length(node, indices, activates=False)
            with builder.when(container.exists):
                before = builder.atomic("and", length, ir.ZERO).cast(i64)
                with builder.loop(ir.ZERO, ((before + (first.span - 1)) // first.span).apply("min", first.count)) as k:
                    self._release(first, container.number * first.count + k)
        else:
            level, slot = self._slot(node, indices)
            with builder.when(slot.exists):
                if level.kind == "pointer":
                    self._release(level, slot.number)
                else:
                    word, bit = level.bit(slot.number)
                    builder.atomic("and", word, ir.Value("invert", bit.dtype, (bit,)))
                    builder.store(level.word(words.IS_LISTED), ir.ZERO)
        self.forget(even_active=True)

    def _release(self, level: Level, position: ir.Value) -> None:
        """Of the threads that try, one gets the block."""
        builder, place = self._builder, level.table.at(position)
        self.retiring[level] = None
        with builder.when(is_block(block := builder.load(place))):
            found = builder.atomic(CAS, place, pair(block, ir.ZERO))
            with builder.when(found.apply("eq", block, u1)):
                retire(builder, level, block)
