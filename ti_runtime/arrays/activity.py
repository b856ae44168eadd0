"""`ti.activate` and its kin: what a kernel can ask of a sparse SNode, and do to it."""

from typing import Any

from ti_runtime.arrays.array_ref import index_of
from ti_runtime.arrays.snode import SNode
from ti_runtime.base.dtypes import DataType, i32, u1
from ti_runtime.base.errors import LateCompilationError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import trees
from ti_runtime.runtime import program
from ti_runtime.runtime.trees.memory import trees_of
from ti_runtime.values import trace, variables
from ti_runtime.values.bounds import checked_index
from ti_runtime.values.expr import Expr, Ref


def _node(what: str, node: Any, kinds: tuple[str, ...] | None = None) -> SNode:
    trace.current(f"ti.{what}")
    found = node if isinstance(node, SNode) else getattr(node, "snode", None)
    if not isinstance(found, SNode):
        raise TaichiTypeError(f"ti.{what} takes an SNode, not {variables.describe(node)}")
    if kinds and found._kind not in kinds:
        raise TaichiTypeError(f"ti.{what} only works on {', hash or '.join(kinds)} nodes, and not on {found}")
    return found


def _indices(node: SNode, given: Any) -> tuple[ir.Value, ...]:
    """They count from 0, whatever the offsets of the fields below."""
    index, shape = index_of(given), node.shape
    if len(index) != len(shape):
        raise LateCompilationError(f"The SNode {node} has {len(shape)} indices. Indexed with {len(index)}.")
    return checked_index(f"the SNode {node}", index, shape)


def _container(node: SNode) -> SNode:
    """A list of a dynamic node is named by the cell above it."""
    parent = node.parent()
    assert parent
    return parent


def _call(name: str, node: SNode, indices: tuple[ir.Value, ...], result: DataType | None, writes: bool) -> Any:
    results = (ir.var(result),) if result else ()
    trace.current().emit(ir.Call(results, name, indices, node._in_kernel(), writes))
    return Expr(results[0]) if results else None


def is_active(node: Any, indices: Any) -> Any:
    """Whether a cell of a pointer or a bitmasked node is active."""
    node = _node("is_active", node, ("pointer", "bitmasked"))
    return _call(trees.IS_ACTIVE, node, _indices(node, indices), u1, writes=False)


def activate(node: Any, indices: Any) -> None:
    """Activates a cell, and those above it."""
    node = _node("activate", node)
    if node._kind == "dynamic" and len(index_of(indices)) < len(node.shape):
        node = _container(node)
    given = _indices(node, indices)
    if node._is_sparse:
        _call(trees.ACTIVATE, node, given, None, writes=True)


def deactivate(node: Any, indices: Any) -> None:
    """Deactivates a cell, or empties a list of a dynamic node. A dense cell stays as it is."""
    node = _node("deactivate", node)
    given = _indices(_container(node) if node._kind == "dynamic" else node, indices)
    if node._kind in trees.SPARSE_KINDS:
        _call(trees.DEACTIVATE, node, given, None, writes=True)


def length(node: Any, indices: Any) -> Any:
    """Of the list that a dynamic node has in a cell of its parent."""
    node = _node("length", node, ("dynamic",))
    return _call(trees.LENGTH, node, _indices(_container(node), indices), i32, writes=False)


def append(node: Any, indices: Any, val: Any) -> Any:
    """Adds a cell to a list of a dynamic node, and returns its index. `val` has all the numbers of the cell."""
    node = _node("append", node, ("dynamic",))
    given, numbers = list(_indices(_container(node), indices)), variables.scalars(variables.read(val))
    children = [
        leaf
        for child in node._get_children()
        for leaf in (child._get_children() if child._kind == "bit_struct" else [child])
    ]
    slots = [(storage, storage.leaves.index(leaf)) for leaf in children if (storage := leaf._storage())]
    slots = [slot for slot in slots if not slot[0].is_companion] if len(slots) != len(numbers) else slots
    if len(slots) != len(numbers):
        raise TaichiTypeError(f"A cell of {node} has {len(slots)} numbers, and ti.append was given {len(numbers)}")
    index = _call(trees.APPEND, node, tuple(given), i32, writes=True)
    given.insert(list(node._sizes()).index(*node._extents), index.value)
    for (storage, component), number in zip(slots, numbers, strict=True):
        Ref(ir.Place(storage.in_kernel(), tuple(given), ir.const(component))).store(number)
    return index


def no_activate(*args: Any) -> None:
    """Throughout this kernel, a write does not activate a cell of these nodes. Below an inactive pointer it is lost."""
    for node in (_node("no_activate", each) for each in args):
        if node._kind in trees.SPARSE_KINDS:
            _call(trees.NO_ACTIVATE, node, (), None, writes=True)


def deactivate_all_snodes() -> None:
    """Deactivates every cell of every sparse node."""
    trace.require_python_scope("deactivate_all_snodes")
    for tree in trees_of(owner) if (owner := program.peek()) else ():
        tree.deactivate_all()


class DynamicList:
    """What `x[i]` is in a kernel, if `x[i, j]` is an element of a field in a dynamic node."""

    def __init__(self, node: SNode, index: tuple[Any, ...]) -> None:
        self._node, self._index = node, index

    def append(self, val: Any) -> Any:
        return append(self._node, self._index, val)

    def length(self) -> Any:
        return length(self._node, self._index)

    def deactivate(self) -> None:
        deactivate(self._node, self._index)
