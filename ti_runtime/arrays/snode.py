"""`ti.root` and `ti.FieldsBuilder`: trees that say how fields are laid out."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

from ti_runtime.arrays.bitpacked import BitpackedFields, slots_of, word_bits
from ti_runtime.arrays.storage import UNFINALIZED, Node, Storage
from ti_runtime.arrays.trees import allocate_tree, descendants
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.trees import NodeBuffer, if_active
from ti_runtime.runtime import program
from ti_runtime.runtime.trees.memory import TreeView
from ti_runtime.values.matrix import is_sequence
from ti_runtime.values.trace import current, require_python_scope

MOST_AXES = 12


@dataclass(frozen=True)
class SNodeAxis:
    number: int


def axes(*x: int) -> list[SNodeAxis]:
    """The axes with these numbers: `ti.axes(0, 1)` is `ti.ij`."""
    if not all(0 <= operator.index(number) < MOST_AXES for number in x):
        raise TaichiRuntimeError(f"Too many dimensions. The maximum dimensionality is {MOST_AXES}, but got axes {x}")
    return [SNodeAxis(int(number)) for number in x]


def integers(value: Any, what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, value if is_sequence(value) or isinstance(value, range) else (value,)))
    except TypeError:
        raise TypeError(f"{what} must be an integer or a sequence of integers, not {value!r}") from None


class SNode(Node):
    _closed: str | None = None  # of a root: why its tree takes no more nodes
    _pending: str | None = None  # of a root: why the fields placed in its tree cannot be used yet

    def __init__(
        self, above: SNode | None, extents: dict[int, int], slot: tuple[Storage, int] | None = None, kind: str = "dense"
    ) -> None:
        super().__init__(above, extents, slot, kind)
        self._program = program.current() if above else None
        self._offset: tuple[int, ...] | None = None

    def _require_open(self, method: str) -> None:
        require_python_scope(method)
        if self._kind == "place":
            raise TaichiRuntimeError("A place SNode is a leaf: nothing can go below it")
        if self._program:
            self._program.require_current("The SNode")
        if reason := self._path()[0]._closed:
            raise TaichiRuntimeError(reason)
        if self._tree:
            raise TaichiRuntimeError(f"The SNode {self} is in use, so it takes no more nodes or fields")

    def _child(self, kind: str, axes: Any, dimensions: Any) -> SNode:
        self._require_open(kind)
        if self._kind == "quant_array":
            raise TaichiRuntimeError("Only quantized fields can go below a quant_array")
        chosen = axes if isinstance(axes, list | tuple) else [axes]
        if not all(isinstance(axis, SNodeAxis) for axis in chosen):
            raise TypeError(f"Expected axes such as ti.i or ti.ij, but got {axes!r}")
        sizes = integers(dimensions, "A shape")
        sizes *= len(chosen) if len(sizes) == 1 else 1
        if len(sizes) != len(chosen):
            raise TaichiRuntimeError(f"axes and sizes must have the same size, but got {len(chosen)} and {len(sizes)}.")
        extents: dict[int, int] = {}
        for position, (axis, size) in enumerate(zip(chosen, sizes, strict=True)):
            if size <= 0:
                raise TaichiRuntimeError(
                    f"Every dimension of a Taichi field should be positive, got {size} in dimension {position}."
                )
            extents[axis.number] = extents.get(axis.number, 1) * size
        if kind != "dense" and not extents:
            raise TaichiRuntimeError(f"A {kind} SNode needs at least one axis")
        return SNode(self, extents, kind=kind)

    def dense(self, axes: Any, dimensions: Any) -> SNode:
        """A child that divides each of its cells along `axes`. One dimension stands for all the axes."""
        return self._child("dense", axes, dimensions)

    def pointer(self, axes: Any, dimensions: Any) -> SNode:
        """As `dense`, but a cell takes memory only while it is active."""
        return self._child("pointer", axes, dimensions)

    def bitmasked(self, axes: Any, dimensions: Any) -> SNode:
        """As `dense`, with a bit for each cell that says whether it is active."""
        return self._child("bitmasked", axes, dimensions)

    def dynamic(self, axis: Any, dimension: Any, chunk_size: int | None = None) -> SNode:
        """Gives each of its cells a list of at most `dimension` cells, which takes memory a chunk at a time."""
        chosen = axis if isinstance(axis, list | tuple) else [axis]
        if len(chosen) != 1:
            raise TaichiRuntimeError(f"A dynamic SNode has one axis, not {len(chosen)}")
        if isinstance(chosen[0], SNodeAxis) and chosen[0].number in self._sizes():
            raise TaichiRuntimeError("Dynamic SNode must have a standalone dimensionality: no node above may divide it")
        if chunk_size is not None and integers(chunk_size, "chunk_size") < (1,):
            raise TaichiRuntimeError(f"chunk_size must be positive, not {chunk_size}")
        child = self._child("dynamic", chosen, dimension)
        child._size = child._extents[chosen[0].number] if chunk_size is None else integers(chunk_size, "chunk_size")[0]
        return child

    def quant_array(self, axes: Any, dimensions: Any, max_num_bits: int) -> SNode:
        """As `dense`, for a quantized field whose numbers in one such array share a word of `max_num_bits`."""
        bits = word_bits(max_num_bits)
        child = self._child("quant_array", axes, dimensions)
        child._size = bits
        return child

    def _require_fitting(self, storage: Storage, component: int) -> None:
        """For a field that is placed here without BitpackedFields."""
        quant, count = storage.quants[component], math.prod(self._extents.values())
        if self._kind != "quant_array":
            if quant:
                raise TaichiRuntimeError(f"The quantized field {storage} must be in BitpackedFields or a quant_array")
        elif not quant or quant.kind == "float":
            raise TaichiRuntimeError(f"Quant array only supports quant int/fixed type, which {storage} is not")
        elif count * quant.bits > 64:
            raise TaichiRuntimeError(f"{count} numbers of {storage} do not fit in a quant_array, which is one word")
        else:  # as in Taichi, a word that is too small gives way to a larger one
            self._size = max(self._size, 1 << (count * quant.bits - 1).bit_length())

    def place(self, *args: Any, offset: Any = None) -> Self:
        """Gives each cell one element of each field, side by side. `offset` is the index of the first cell."""
        self._require_open("place")
        origin = None if offset is None else integers(offset, "An offset") or None
        if origin and len(origin) != len(self.shape):
            raise TaichiRuntimeError(
                f"The dimensionality of shape and offset must be the same ({len(self.shape)} != {len(origin)})"
            )
        packs = [each for each in args if isinstance(each, BitpackedFields)]
        if packs and self._kind == "quant_array":
            raise TaichiRuntimeError("Only quantized fields can go below a quant_array")
        groups = [(each, [*each._shifts]) if each in packs else (None, [*slots_of([each])]) for each in args]
        slots = [slot for _, group in groups for slot in group]
        for slot in (slot for pack, group in groups if not pack for slot in group):
            self._require_fitting(*slot)
        for storage, component in slots:
            storage.program.require_current(f"The field {storage}")
            if storage.leaves[component] or slots.count((storage, component)) > 1:
                raise TaichiRuntimeError(f"This variable has been placed already: {storage}")
        with program.current().lock:
            for pack, group in groups:
                holder = SNode(self, {}, kind="bit_struct") if pack else self
                holder._size = pack._bits if pack else holder._size
                for storage, component in group:
                    leaf = storage.leaves[component] = SNode(holder, {}, (storage, component))
                    leaf._shifts = pack._shifts[storage, component] if pack else leaf._shifts
                    leaf._offset = storage.origins[component] = origin if origin and any(origin) else None
                    storage.obstacle = storage.obstacle or self._path()[0]._pending
        return self

    def _in_tree(self) -> tuple[TreeView, int]:
        """Of a node with a `_top`: its tree, which is allocated now if need be, and its position there."""
        node = self._above if self._kind == "place" else self
        assert self._program and node
        with self._program.lock if node._tree is None else nullcontext():
            self._program.require_alive("The SNode")
            if reason := self._path()[0]._pending:
                raise TaichiRuntimeError(f"The SNode {self} cannot be used: {reason}")
            if node._tree is None:
                allocate_tree(self._program, node)
        assert node._tree
        return node._tree

    def _in_kernel(self) -> NodeBuffer:
        view, position = self._in_tree()
        current().tree(view, node := view.node(position))
        return node

    def _if_active(self, axes: Sequence[ir.Axis], body: ir.Block) -> ir.Block:
        """The body of a loop over its cells."""
        return if_active(self._in_kernel(), tuple(axes), body) if self._is_sparse else body

    def _allocated_tops(self) -> Iterator[SNode]:
        """The highest nodes, from this one down, that are in a tree."""
        if self._top:
            yield from [self] if self._tree else []
        else:
            for child in self._get_children():
                yield from child._allocated_tops()

    def deactivate_all(self) -> None:
        """Deactivates every cell of this node and of those below it."""
        require_python_scope("deactivate_all")
        for node in self._allocated_tops():
            view, position = node._in_tree()
            view.deactivate_all(position)

    @property
    def _num_dynamically_allocated(self) -> int:
        return self._tree[0].blocks_ever_used(self._tree[1]) if self._tree else 0

    def lazy_grad(self) -> None:
        """Gives `.grad` of each float field below a place like that of the field."""
        for storage in self._own_storages():
            storage.companions["grad"] = True

    def lazy_dual(self) -> None:
        for storage in self._own_storages():
            storage.companions["dual"] = True

    def _own_storages(self) -> list[Storage]:
        """`ti.root` also holds the fields of a program that is set aside."""
        return [storage for storage in self._storages() if storage.program.is_current]

    def parent(self, n: int = 1) -> SNode | None:
        """The node `n` levels up, or None beyond the root."""
        path = self._path_from_root()
        return path[-1 - n] if 0 <= n < len(path) else None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._sizes().values())

    def _loop_bounds(self) -> list[tuple[int, int]]:
        origin = self._offset or (0,) * len(self.shape)
        return [(first, first + extent) for first, extent in zip(origin, self.shape, strict=True)]

    # Taichi's programs inspect trees through these, in spite of their underscores.
    def _path_from_root(self) -> list[SNode]:
        return [root, *self._path()[1:]]

    def _get_children(self) -> list[SNode]:
        return [child for child in list(self._below.values()) if child._program.is_current]

    def _physical_index_position(self) -> dict[int, int]:
        return dict(enumerate(self._sizes()))

    @property
    def _cell_size_bytes(self) -> int:
        size, _, positions = self._arrange(lambda storage: storage.program.is_current)
        return positions[self][1][-1][2] if positions[self][1] else size

    @property
    def _offset_bytes_in_parent_cell(self) -> int:
        return (self._above or self)._arrange(lambda storage: storage.program.is_current)[2][self][0]

    @property
    def _snode_tree_id(self) -> int:
        return int(self._path()[0]._id)

    @property
    def _name(self) -> str:
        return storage.name if (storage := self._storage()) else ""

    @property
    def _dtype(self) -> DataType | None:
        return storage.dtype if (storage := self._storage()) else None

    @property
    def _snode(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<ti.SNode of type {self._kind}>" if self._above else "ti.root"

    def __str__(self) -> str:
        return " => ".join(["ti.root", *(f"{node._kind} {list(node.shape)}" for node in self._path()[1:])])


root = SNode(None, {})


class SNodeTree:
    """The fields of a finalized `FieldsBuilder`."""

    def __init__(self, top: SNode) -> None:
        self._top, self._program, self.destroyed = top, program.current(), False

    @property
    def id(self) -> int:
        if self.destroyed:
            raise TaichiRuntimeError("SNode tree has been destroyed")
        return self._top._id

    def destroy(self) -> None:
        """Frees the fields now. As in Taichi, every kernel is traced anew at its next call."""
        if self.destroyed:
            raise TaichiRuntimeError("SNode tree has been destroyed")
        with self._program.lock:
            self.destroyed = True
            views = {storage.destroy() for storage in self._top._storages()}
            self._top._pending = "its SNode tree has been destroyed"
            for node in descendants(self._top):
                node._tree = None
            for resource in list(self._program.resources):
                if forget := getattr(resource, "_forget_fields", None):
                    forget(views)


class FieldsBuilder:
    """A tree apart from `ti.root`, whose fields can be destroyed together."""

    def __init__(self) -> None:
        self.root = SNode(None, {})
        self.root._pending = UNFINALIZED
        self.empty = True

    @property
    def finalized(self) -> bool:
        return self.root._closed is not None

    def dense(self, indices: Any, dimensions: Any) -> SNode:
        self.empty = False
        return self.root.dense(indices, dimensions)

    def pointer(self, indices: Any, dimensions: Any) -> SNode:
        self.empty = False
        return self.root.pointer(indices, dimensions)

    def bitmasked(self, indices: Any, dimensions: Any) -> SNode:
        self.empty = False
        return self.root.bitmasked(indices, dimensions)

    def dynamic(self, index: Any, dimension: Any, chunk_size: int | None = None) -> SNode:
        self.empty = False
        return self.root.dynamic(index, dimension, chunk_size)

    def quant_array(self, indices: Any, dimensions: Any, max_num_bits: int) -> SNode:
        self.empty = False
        return self.root.quant_array(indices, dimensions, max_num_bits)

    def place(self, *args: Any, offset: Any = None) -> None:
        self.empty = False
        self.root.place(*args, offset=offset)

    def lazy_grad(self) -> None:
        self.root._require_open("lazy_grad")
        self.root.lazy_grad()

    def lazy_dual(self) -> None:
        self.root._require_open("lazy_dual")
        self.root.lazy_dual()

    def deactivate_all(self) -> None:
        if not self.finalized:
            warnings.warn("'deactivate_all()' would do nothing if FieldsBuilder is not finalized", stacklevel=2)
        self.root.deactivate_all()

    def finalize(self, raise_warning: bool = True) -> SNodeTree:
        self.root._require_open("finalize")
        if self.empty and raise_warning:
            warnings.warn("Finalizing an empty FieldsBuilder!", stacklevel=2)
        self.root._closed = "FieldsBuilder finalized: it takes no more nodes or fields"
        for storage in self.root._storages():
            if storage.obstacle == self.root._pending:
                storage.obstacle = None
        self.root._pending = None
        return SNodeTree(self.root)
