"""Random trees of SNodes, and what they hold, as sets and dicts."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

MOST_CELLS = 1500


@dataclass(eq=False)
class Node:
    name: str
    kind: str
    parent: "Node | None"
    extents: dict = field(default_factory=dict)
    chunk: int = 0

    @property
    def path(self):
        return [*self.parent.path, self] if self.parent else []

    @property
    def sizes(self):
        axes = sorted({axis for node in self.path for axis in node.extents})
        return {axis: math.prod(node.extents.get(axis, 1) for node in self.path) for axis in axes}

    def cells(self):
        return itertools.product(*map(range, self.sizes.values()))

    def has(self, index):
        return all(0 <= k < n for k, n in zip(index, self.sizes.values(), strict=True))

    def cell_over(self, below, index):
        """Its cell that holds this one of a node below it."""
        given, sizes = dict(zip(below.sizes, index, strict=True)), below.sizes
        return tuple(given[axis] // (sizes[axis] // n) for axis, n in self.sizes.items())

    def source(self):
        axes, sizes = f"ti.axes(*{list(self.extents)})", list(self.extents.values())
        more = f"{sizes[0]}, {self.chunk}" if self.kind == "dynamic" else sizes
        return f"{self.name} = {self.parent.name}.{self.kind}({axes}, {more})"


@dataclass(eq=False)
class Field:
    name: str
    node: Node
    offset: tuple
    bits: int  # fewer than 32 if it is quantized

    def source(self):
        if self.bits == 32:
            return f"{self.name} = ti.field(ti.i32)\n{self.node.name}.place({self.name}, offset={self.offset})"
        return (
            f"{self.name}, pack = ti.field(ti.types.quant.int({self.bits})), ti.BitpackedFields(32)\n"
            f"pack.place(ti.field(ti.types.quant.int(3)), {self.name})\n"
            f"{self.node.name}.place(pack, offset={self.offset})"
        )


def random_tree(rng):
    """Its nodes, of which all lie below the first, and its fields."""
    nodes = []
    for number in range(rng.randint(2, 5)):
        parent = rng.choice([nodes[-1], *nodes[-2:]]) if nodes else Node("ti.root", "root", None)
        kind = rng.choice(["pointer", "pointer", "bitmasked", "dynamic", "dense"])
        free, room = (
            [axis for axis in range(4) if axis not in parent.sizes],
            MOST_CELLS // math.prod(parent.sizes.values()),
        )
        if kind == "dynamic" and free:
            extents = {rng.choice(free): min(rng.randint(3, 23), room)}
        else:
            kind = kind.replace("dynamic", "pointer")
            extents = {axis: rng.choice([1, 2, 3, 4, 7]) for axis in sorted(rng.sample(range(3), rng.randint(1, 2)))}
            extents = extents if math.prod(extents.values()) <= room else dict.fromkeys(extents, 1)
        nodes.append(Node(f"n{number}", kind, parent, extents, rng.choice([1, 2, 3, 50])))
    if all(node.kind == "dense" for node in nodes[-1].path):
        nodes[-1].kind = "bitmasked"
    sparse = [node for node in nodes if any(each.kind != "dense" for each in node.path)]
    fields = []
    for number, node in enumerate([nodes[-1], rng.choice(sparse)]):
        offset = tuple(rng.choice([0, 0, -5, 3]) for _ in node.sizes)
        fields.append(Field(f"x{number}", node, offset, rng.choice([32, 32, 11])))
    return sparse, nodes, fields


class Model:
    """Indices count from 0. A mask keeps what lies below a cell that it deactivates, and the others drop it."""

    def __init__(self):
        self.active, self.lengths, self.values = defaultdict(set), defaultdict(dict), defaultdict(dict)

    @staticmethod
    def _in_list(node, cell):
        """The cell of the parent that has the list, and the position in it."""
        return node.parent.cell_over(node, cell), dict(zip(node.sizes, cell, strict=True))[next(iter(node.extents))]

    def activate(self, target, index):
        for node in target.path if target.has(index) else ():
            cell = node.cell_over(target, index)
            if node.kind == "dynamic":
                container, position = self._in_list(node, cell)
                self.lengths[node][container] = max(self.length(node, container), position + 1)
            else:
                self.active[node].add(cell)

    def length(self, node, container):
        return self.lengths[node].get(container, 0)

    def is_active(self, node, cell):
        if node.kind == "dynamic":
            container, position = self._in_list(node, cell)
            return position < self.length(node, container)
        return node.kind == "dense" or cell in self.active[node]

    def visited(self, target):
        path = target.path
        return [cell for cell in target.cells() if all(self.is_active(n, n.cell_over(target, cell)) for n in path)]

    def deactivate(self, node, index):
        if node.kind == "bitmasked":
            self.active[node].discard(index)
            return
        holder = node.parent if node.kind == "dynamic" else node

        def stays(below, cell):
            return holder.cell_over(below, cell) != index

        for each in (each for each in self.active if node in each.path):
            self.active[each] = {cell for cell in self.active[each] if stays(each, cell)}
        for each in (each for each in self.lengths if node in each.path):
            self.lengths[each] = {cell: n for cell, n in self.lengths[each].items() if stays(each.parent, cell)}
        for each in (each for each in self.values if node in each.node.path):
            self.values[each] = {cell: n for cell, n in self.values[each].items() if stays(each.node, cell)}

    def get(self, field, index):
        return self.values[field].get(index, 0)

    def set(self, field, index, value):
        if field.node.has(index):
            half = 1 << field.bits - 1
            self.activate(field.node, index)
            self.values[field][index] = (value + half) % (2 * half) - half
