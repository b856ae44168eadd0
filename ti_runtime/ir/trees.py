"""Sparse and quantized fields as the front end traces them: by logical indices, with no word of where they lie.

Such fields form a `Tree`, which has one slot. Kernels load, store and update a `MemberBuffer` like any field, and act
on a node by a `Call` on its `NodeBuffer`. `compiler/trees` replaces all of that by code on ordinary buffers.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ti_runtime.base.dtypes import BY_NUMPY, DataType, i32, u1
from ti_runtime.base.quantized import QuantType
from ti_runtime.ir import nodes as ir

SPARSE_KINDS = ("pointer", "bitmasked", "dynamic")
WORD_KINDS = ("bit_struct", "quant_array")

# The names of the calls. Their arguments are a cell's indices, counted from 0.
VISIT = "visit"  # first in the body of a loop over all cells: whether this is one of the active ones
IS_ACTIVE, ACTIVATE, DEACTIVATE = "is_active", "activate", "deactivate"
APPEND, LENGTH = "append", "length"  # these, and DEACTIVATE on a dynamic node, take the indices of the parent's cell
NO_ACTIVATE = "no_activate"  # takes nothing, and holds for the whole kernel
LOCATE = "locate"  # on a member, with a component after the indices: the address

_NEVER_FORWARDED = 1  # as an `overlap`: a load need not give what was stored, so the simplifier must leave it alone


@dataclass(frozen=True)
class TreeNode:
    kind: str  # "root", "dense", or one of SPARSE_KINDS and WORD_KINDS
    parent: int  # its position in the tree; -1 for the root, which comes first
    extents: tuple[tuple[int, int], ...] = ()  # each axis that it divides, in order, with its number of cells
    size: int = 0  # the cells of a dynamic node's chunk, or the bits of a word


@dataclass(frozen=True)
class Leaf:
    """One component of a field. The shifts say where its digits and its exponent begin in a word."""

    node: int
    quant: QuantType | None = None
    shift: int = 0
    exponent_shift: int = 0


@dataclass(frozen=True)
class Member:
    dtype: DataType
    element_shape: tuple[int, ...]
    leaves: tuple[Leaf, ...]


@dataclass(frozen=True)
class Tree:
    """A node comes after its parent."""

    nodes: tuple[TreeNode, ...]
    members: tuple[Member, ...]

    def path(self, node: int) -> list[int]:
        """From the root's child to the node."""
        return [*self.path(self.nodes[node].parent), node] if node > 0 else []

    def sizes(self, node: int) -> dict[int, int]:
        """The whole extent of each axis that the path divides."""
        extents = [pair for each in self.path(node) for pair in self.nodes[each].extents]
        return {axis: math.prod(n for own, n in extents if own == axis) for axis in sorted(dict(extents))}

    def shape(self, node: int) -> tuple[int, ...]:
        return tuple(self.sizes(node).values())

    def is_sparse(self, node: int) -> bool:
        """Whether some of its cells may be inactive."""
        return any(self.nodes[each].kind in SPARSE_KINDS for each in self.path(node))

    def title(self, node: int) -> str:
        """As `str` of its SNode."""
        steps = (f"{self.nodes[each].kind} {list(self.shape(each))}" for each in self.path(node))
        return " => ".join(["ti.root", *steps])

    def words(self) -> list[object]:
        """All of it, for hashes that stores keep. So these words never change."""

        def leaf(each: Leaf) -> list[object]:
            if not (q := each.quant):
                return [each.node]
            return [
                each.node,
                q.kind,
                q.bits,
                q.is_signed,
                q.scale.hex(),
                q.exponent_bits,
                each.shift,
                each.exponent_shift,
            ]

        nodes = [[node.kind, node.parent, node.extents, node.size] for node in self.nodes]
        return [nodes, [[each.dtype.numpy.name, each.element_shape, *map(leaf, each.leaves)] for each in self.members]]

    @staticmethod
    def of_words(words: Any) -> "Tree":
        """The inverse of `words`, also after a passage through JSON."""

        def leaf(dtype: DataType, node: int, *more: Any) -> Leaf:
            if not more:
                return Leaf(node)
            kind, bits, is_signed, scale, exponent_bits, *shifts = more
            return Leaf(node, QuantType(kind, bits, is_signed, dtype, float.fromhex(scale), exponent_bits), *shifts)

        nodes = [TreeNode(kind, parent, tuple(map(tuple, extents)), size) for kind, parent, extents, size in words[0]]
        members = []
        for name, shape, *leaves in words[1]:
            dtype = BY_NUMPY[np.dtype(name)]
            members.append(Member(dtype, tuple(shape), tuple(leaf(dtype, *each) for each in leaves)))
        return Tree(tuple(nodes), tuple(members))


@dataclass(frozen=True, eq=False)
class TreeSlot(ir.FieldSlot):
    tree: Tree
    budget: int  # bytes for all of its pools


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeBuffer(ir.Buffer):
    slot: TreeSlot
    position: int  # among the tree's members or nodes


class MemberBuffer(TreeBuffer):
    @staticmethod
    def of(slot: TreeSlot, position: int, name: str) -> "MemberBuffer":
        member = slot.tree.members[position]
        shape = slot.tree.shape(member.leaves[0].node)
        layout = ir.Layout.packed(shape, len(member.leaves))
        about = name, ir.Kind.FIELD, member.dtype, len(shape), member.element_shape, layout, _NEVER_FORWARDED, slot
        return MemberBuffer(*about, slot=slot, position=position)


class NodeBuffer(TreeBuffer):
    @staticmethod
    def of(slot: TreeSlot, position: int) -> "NodeBuffer":
        shape = slot.tree.shape(position)
        about = slot.tree.title(position), ir.Kind.FIELD, i32, len(shape), (), ir.Layout.packed(shape), None, slot
        return NodeBuffer(*about, slot=slot, position=position)


def if_active(node: NodeBuffer, axes: tuple[ir.Axis, ...], body: ir.Block) -> ir.Block:
    """The body of a loop over the node's active cells, as that of one over all of them."""
    is_active = ir.var(u1)
    indices = tuple(axis.index - axis.begin for axis in axes)
    return ir.Call((is_active,), VISIT, indices, node), ir.If(is_active, body)
