"""Gathers the SNodes and the fields that share sparse or quantized nodes into one tree, and allocates it."""

from collections.abc import Iterator
from typing import Any

from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.ir.trees import Leaf, Member, Tree, TreeNode
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.trees.memory import new_tree


def descendants(node: Any) -> Iterator[Any]:
    yield node
    for child in list(node._below.values()):
        yield from descendants(child)


def _gather(start: Any) -> tuple[list[Any], list[Any]]:
    """The nodes without the root and the leaves, and the storages, each in the order in which they were placed."""
    tops, storages, pending = set(), dict[Any, None](), [start._top]
    while pending:
        if (top := pending.pop()) and top not in tops:
            tops.add(top)
            for storage in list(top._storages()):
                storage.require_placed()
                storages |= dict.fromkeys([storage, *storage.place_lazy_companions()])
                pending += (leaf._top for leaf in storage.leaves)
    ends = [*(node for top in tops for node in descendants(top)), *(leaf for each in storages for leaf in each.leaves)]
    nodes = {node for end in ends for node in end._path()[1:] if node._kind != "place"}
    return sorted(nodes, key=lambda node: node._id), sorted(storages, key=lambda storage: storage.leaves[0]._id)


def allocate_tree(owner: Program, start: Any) -> None:
    """Of an SNode that is sparse or quantized, or lies below one that is. The caller holds the program's lock."""
    nodes, storages = _gather(start)
    positions = {node: position for position, node in enumerate(nodes, 1)}
    described = [TreeNode(n._kind, positions.get(n._above, 0), tuple(n._extents.items()), n._size) for n in nodes]
    members = [
        Member(
            storage.dtype,
            storage.element_shape,
            tuple(
                Leaf(positions[leaf._above], q, *leaf._shifts)
                for leaf, q in zip(storage.leaves, storage.quants, strict=True)
            ),
        )
        for storage in storages
    ]
    tree = Tree((TreeNode("root", -1), *described), tuple(members))
    for position in positions.values():
        if max(tree.shape(position), default=0) >= 1 << 31:
            raise TaichiRuntimeError(f"The SNode {tree.title(position)} is too large: its indices must fit in an i32")
    view = new_tree(owner, tree)
    for node in (node for node in nodes if node._top):
        node._tree = view, positions[node]
    snodes = [start._path()[0], *nodes]
    for position, storage in enumerate(storages):
        storage._view = view.members[position] = MemberView(view, position, storage.name or storage.key, snodes)
