"""Where a tree's numbers lie within its one allocation. All zeros is the tree in which nothing is active.

Each node becomes one or more levels. The cells of a level are numbered, and each field or mask is an array by that
number. A dense or bitmasked level numbers its cells by its parent's. A pointer level looks them up in a table: its
cells are the blocks of a pool. Block 0 is never given out and stays zero, so a read needs no branch. A free block is
zero too. A dynamic node is a length, a few levels of pointers, and a dense chunk.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

from ti_runtime.base import dtypes
from ti_runtime.base.dtypes import DataType, i32, i64, u32
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.trees import Leaf, Tree, TreeSlot

# The first numbers of a level's `state`. Those that prelude/pools.h uses are spelled there too.
USED = 0  # the highest block that was ever given out
FREE = 1  # how many blocks wait to be given out again
EXHAUSTED = 2  # an activation has found no block
IS_LISTED = 3  # no cell has changed its activity since the list was made
RETIRED = 4  # how many blocks wait to be zeroed
OVERFLOWED = 5  # an append has found its list full
COUNT = 6  # of the list's entries
VERSION, PARENT_VERSION = 7, 8  # how often the list was made, and the same of the list that it was made from
HEADER = 16  # After it come a pool's free blocks, its retired blocks, and its table.

MOST_SEGMENTS = 1024  # in which a list is made
_LONGEST_CHUNK = 256  # a loop over a short list still steps through a whole chunk
_FAN_OUT, _FIRST_FAN_OUT, _SMALL_TABLE = 128, 16, 1 << 16  # of the pointers of a dynamic node
_SPARE_BYTES = 16 << 20  # A block that a loop deactivates serves again only after that loop.
_MOST_BLOCKS = (1 << 31) - (1 << 24)  # leaves room for the threads that count past it before they learn of that


@dataclass(eq=False)
class Pool:
    """The root's pool has one block, number 0. The others have `capacity` blocks after that."""

    level: Level | None
    arrays: list[Array] = field(default_factory=list)
    capacity: int = 0

    @property
    def block_bytes(self) -> int:
        own = sum(array.length * array.components * array.dtype.size for array in self.arrays)
        return own + 2 * i32.size


@dataclass(eq=False)
class Array:
    """It has `length` elements for each block of its pool, after `lead` others."""

    name: str
    role: str  # "values", which a checkpoint holds; "table"; or "scratch"
    dtype: DataType
    pool: Pool
    length: int
    element_shape: tuple[int, ...] = ()
    level: Level | None = None  # whose table it is
    buffer: ir.Buffer = field(init=False)

    def __post_init__(self) -> None:
        self.pool.arrays.append(self)

    @property
    def components(self) -> int:
        return math.prod(self.element_shape)

    @property
    def lead(self) -> int:
        return HEADER + 2 * self.level.pool.capacity if self.level else 0

    def at(self, index: ir.Value | int, component: ir.Value | int = 0) -> ir.Place:
        index, component = (ir.const(each) if isinstance(each, int) else each for each in (index, component))
        return ir.Place(self.buffer, (index + self.lead if self.lead else index,), component)


class Level:
    """`cells` is how many it has in each block of its `pool`."""

    length: Array | None = None  # of the first level of a dynamic node, by its parent's cell
    span = 0  # of each level of a dynamic node: how many of the node's cells lie in one of its own
    table: Array
    mask: Array
    state: ir.Buffer
    listed_cells: Array
    listed_indices: Array  # and, last, how many cells of a dynamic node are active from there on

    def __init__(self, kind: str, node: int, parent: Level | None, extents: dict[int, int]) -> None:
        self.kind, self.node, self.parent, self.extents = kind, node, parent, extents
        self.count = math.prod(extents.values())
        self.path: list[Level] = [*parent.path, self] if parent else []
        self.axes = sorted({axis for level in self.path for axis in level.extents})
        self.pool: Pool = parent.pool if parent and kind != "pointer" else Pool(self if parent else None)
        self.cells: int = parent.cells * self.count if parent and kind != "pointer" else 1

    def word(self, name: int) -> ir.Place:
        return ir.Place(self.state, (ir.const(name),))

    def free_block(self, position: ir.Value) -> ir.Place:
        return ir.Place(self.state, (position.cast(i64) + HEADER,))

    def retired_block(self, position: ir.Value) -> ir.Place:
        return ir.Place(self.state, (position.cast(i64) + (HEADER + self.pool.capacity),))

    def bit(self, cell: ir.Value) -> tuple[ir.Place, ir.Value]:
        """The word of the mask that has the cell's bit, and that bit. Each block has whole words."""
        if self.cells % 32 and self.pool.level:
            cell = cell // self.cells * (32 * self.mask.length) + cell % self.cells
        return self.mask.at(cell.apply("shr", 5)), ir.const(1, u32).apply("shl", cell & 31)


def _fan_outs(chunks: int, containers: int) -> list[int]:
    """Of the pointers that lead to a dynamic node's chunks. Each of its lists pays for the first, even when empty."""
    below: list[int] = []
    while chunks > _FIRST_FAN_OUT and chunks * containers > _SMALL_TABLE:
        below.append(min(chunks, _FAN_OUT))
        chunks = -(-chunks // _FAN_OUT)
    return [chunks, *reversed(below)]


class TreeLayout:
    def __init__(self, tree: Tree, budget: int, slot: ir.FieldSlot) -> None:
        self.tree, self._slot, self.size = tree, slot, 0
        self.levels = [Level("dense", 0, None, {})]
        self.of_node = [self.levels[0]]
        """The level that has the node's cells."""
        for position in range(1, len(tree.nodes)):
            self._add_node(position)
        self.pointers = [level for level in self.levels if level.kind == "pointer"]
        self.pools = [self.levels[0].pool, *(level.pool for level in self.pointers)]
        self.values: dict[tuple[int, int], Array] = {}
        """By member and component."""
        self._add_values()
        self._share(budget)
        for array in (array for pool in self.pools for array in pool.arrays):
            length = array.lead + (array.pool.capacity + 1) * array.length
            array.buffer = self._buffer(array.name, array.dtype, length, array.element_shape)
        for level in (level for level in self.levels if level.kind != "dense"):
            level.state = level.table.buffer if level.kind == "pointer" else self._buffer("state", i32, HEADER)
        self.segments = self._buffer("segments", i32, MOST_SEGMENTS + 1)

    def _add_level(self, kind: str, node: int, parent: Level, extents: dict[int, int]) -> Level:
        level, name = Level(kind, node, parent, extents), self.tree.title(node)
        if kind == "pointer":
            level.table = Array(name, "table", i32, parent.pool, parent.cells * level.count, level=level)
        elif kind == "bitmasked":
            level.mask = Array(name, "values", u32, level.pool, -(-level.cells // 32))
        has_children = any(each.parent == node and each.kind != "bit_struct" for each in self.tree.nodes)
        if kind == "pointer" or (kind == "bitmasked" and has_children):
            level.listed_cells = Array("list", "scratch", i64, level.pool, level.cells)
            level.listed_indices = Array("list", "scratch", i32, level.pool, level.cells, (len(level.axes) + 1,))
        self.levels.append(level)
        return level

    def _add_node(self, position: int) -> None:
        node = self.tree.nodes[position]
        level = parent = self.of_node[node.parent]
        if node.kind == "dynamic":
            ((axis, extent),) = node.extents
            chunk = min(node.size, extent, _LONGEST_CHUNK)
            fan_outs = _fan_outs(-(-extent // chunk), math.prod(self.tree.shape(node.parent)))
            for depth, count in enumerate(fan_outs):
                level = self._add_level("pointer", position, level, {axis: count})
                level.span = chunk * math.prod(fan_outs[depth + 1 :])
                if not depth:
                    level.length = Array("length", "values", i32, parent.pool, parent.cells)
            level = self._add_level("dense", position, level, {axis: chunk})
            level.span = 1
        elif node.kind != "bit_struct":
            kind = "dense" if node.kind == "quant_array" else node.kind
            level = self._add_level(kind, position, parent, dict(node.extents))
        self.of_node.append(level)

    def _add_values(self) -> None:
        words: dict[int, Array] = {}
        for position, member in enumerate(self.tree.members):
            first, name = member.leaves[0], f"member {position}"
            if self.is_whole(position):
                level = self.of_node[first.node]
                array = Array(name, "values", member.dtype, level.pool, level.cells, member.element_shape)
                self.values |= {(position, k): array for k in range(len(member.leaves))}
                continue
            for k, leaf in enumerate(member.leaves):
                node, level = self.tree.nodes[leaf.node], self.of_node[leaf.node]
                dtype = dtypes.BY_NAME[f"u{node.size}"] if leaf.quant else member.dtype
                length = level.cells // level.count if node.kind == "quant_array" else level.cells
                array = words.get(leaf.node) or Array(name, "values", dtype, level.pool, length)
                self.values[position, k] = array
                words |= {leaf.node: array} if node.kind == "bit_struct" else {}

    def is_whole(self, member: int) -> bool:
        """Whether its components lie side by side in one array."""
        leaves = self.tree.members[member].leaves
        return all(leaf == Leaf(leaves[0].node) for leaf in leaves)

    def most_blocks(self, level: Level) -> int:
        """That can be active at once."""
        return math.prod(each.count for each in level.path)

    def _share(self, budget: int) -> None:
        """Pools that hold values get larger shares. What one does not need goes to the others."""

        def wanted(level: Level) -> int:
            blocks = self.most_blocks(level)
            return min(blocks + blocks // 4 + _SPARE_BYTES // level.pool.block_bytes + 1, _MOST_BLOCKS)

        weights = {level: 4 if level.pool in {a.pool for a in self.values.values()} else 1 for level in self.pointers}
        for level in sorted(self.pointers, key=lambda each: wanted(each) * each.pool.block_bytes / weights[each]):
            share = budget * weights[level] // sum(weights.values())
            level.pool.capacity = max(min(wanted(level), share // level.pool.block_bytes), 1)
            budget -= level.pool.capacity * level.pool.block_bytes
            del weights[level]

    def _buffer(self, name: str, dtype: DataType, length: int, element_shape: tuple[int, ...] = ()) -> ir.Buffer:
        components, offset = math.prod(element_shape), self.size
        # The gap keeps arrays of equal size from competing for the same cache sets.
        self.size += -(-length * components * dtype.size // 64) * 64 + 448 * (length > 1024)
        layout = ir.Layout((length,), (components,), alignment=16)
        return ir.Buffer(name, ir.Kind.FIELD, dtype, 1, element_shape, layout, owner=self._slot, offset=offset)

    @cached_property
    def sharers(self) -> dict[Leaf, list[Leaf]]:
        """For each leaf, those that have its exponent, itself included."""
        floats = [
            leaf for member in self.tree.members for leaf in member.leaves if leaf.quant and leaf.quant.exponent_bits
        ]
        return {a: [b for b in floats if (b.node, b.exponent_shift) == (a.node, a.exponent_shift)] for a in floats}


def layout_of(slot: TreeSlot) -> TreeLayout:
    """It is made when first needed, and the slot keeps it."""
    layout: TreeLayout = vars(slot).get("_layout") or vars(slot).setdefault(
        "_layout", TreeLayout(slot.tree, slot.budget, slot)
    )
    return layout


def exhaustion(layout: TreeLayout, level: Level) -> str:
    return (
        f"The SNode {layout.tree.title(level.node)} has run out of memory: its pool has {level.pool.capacity:,} blocks "
        f"of {level.pool.block_bytes:,} bytes."
    )
