"""Makes SNodes and fields again for a tree that a module or a checkpoint describes."""

import json
from typing import Any

from ti_runtime.arrays.snode import SNode, root
from ti_runtime.arrays.storage import Storage
from ti_runtime.ir.trees import Tree
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.trees.memory import TreeView, new_tree


def _nodes_of(view: TreeView) -> list[SNode]:
    """Those that a field of the tree has already, or else new ones."""
    for member in view.members.values():
        return list(member.snodes)
    nodes = [root]
    for position, about in enumerate(view.tree.nodes[1:], 1):
        nodes.append(node := SNode(nodes[about.parent], dict(about.extents), kind=about.kind))
        node._size, node._tree = about.size, (view, position) if node._top else None
    return nodes


def place_member(storage: Storage, view: TreeView, position: int, origin: tuple[int, ...] | None) -> None:
    """Makes a field that has no place yet one of the tree's."""
    nodes = _nodes_of(view)
    for component, about in enumerate(view.tree.members[position].leaves):
        leaf = storage.leaves[component] = SNode(nodes[about.node], {}, (storage, component))
        leaf._offset = storage.origins[component] = origin
        storage.quants[component] = about.quant
    storage._view = view.members[position] = MemberView(view, position, storage.name or storage.key, nodes)


def restore_member(storage: Storage, saved: list[Any], origin: list[int] | None) -> None:
    """The fields of a checkpoint that name the same tree share one."""
    (name, words, position), restored = saved, storage.program.fields.restored_trees
    view = restored.get(key := json.dumps([name, words]))
    if view is None or position in view.members:
        view = restored[key] = new_tree(storage.program, Tree.of_words(words))
    place_member(storage, view, position, tuple(origin) if origin else None)
