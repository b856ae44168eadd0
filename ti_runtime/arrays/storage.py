"""Where the numbers of fields lie.

Each component of a field is a leaf of a tree of nodes. The leaves below one child of a root share a root buffer, laid
out as the tree says, which is allocated when one of them is first used. A field whose place in the tree strides cannot
express gets a buffer of its own. Nodes hold their parents, and fields their leaves, but nothing points down except
weakly: so a buffer goes with the last of its fields. The fields below a sparse or quantized node are `trees.py`'s.
"""

from __future__ import annotations

import itertools
import math
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ti_runtime.arrays.trees import allocate_tree
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.base.quantized import QuantType
from ti_runtime.compiler import abi
from ti_runtime.ir.nodes import Buffer, Layout
from ti_runtime.ir.trees import SPARSE_KINDS, WORD_KINDS
from ti_runtime.runtime import program
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.trees.memory import TreeView
from ti_runtime.runtime.view import View
from ti_runtime.values import trace

UNFINALIZED = "its FieldsBuilder is not finalized. Please call finalize() on it."

_Step = tuple[int, int, int]  # an axis, its extent in one node, and its stride there in bytes
_Position = tuple[int, tuple[_Step, ...]]  # of a leaf: its first byte, and the steps from the outermost on


class Node:
    """`extents` maps each axis that this node divides to its number of cells. A leaf has a `slot`."""

    _numbers = itertools.count()

    _size = 0  # the cells of a dynamic node's chunk, or the bits of a word
    _shifts = (0, 0)  # of a leaf in a word: where its digits and its exponent begin
    _tree: tuple[TreeView, int] | None = None  # once it is allocated: the tree that it is in, and its position there

    def __init__(
        self, above: Node | None, extents: dict[int, int], slot: tuple[Storage, int] | None = None, kind: str = "dense"
    ) -> None:
        self._kind = "place" if slot else kind if above else "root"
        self._above, self._extents, self._id = above, dict(sorted(extents.items())), next(Node._numbers)
        self._below: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._storage = weakref.ref(slot[0]) if slot else lambda: None
        if above:
            above._below[self._id] = self

    def _path(self) -> list[Any]:
        """From the root to this node."""
        return [*self._above._path(), self] if self._above else [self]

    @property
    def _top(self) -> Any:
        """The first node of its path that is sparse or quantized, if there is one."""
        return next((node for node in self._path()[1:] if node._kind not in ("dense", "place")), None)

    @property
    def _is_sparse(self) -> bool:
        return any(node._kind in SPARSE_KINDS for node in self._path())

    def _sizes(self) -> dict[int, int]:
        """The whole extent of each axis that the path divides."""
        path = self._path()
        axes = sorted({axis for node in path for axis in node._extents})
        return {axis: math.prod(node._extents.get(axis, 1) for node in path) for axis in axes}

    def _storages(self) -> Iterator[Storage]:
        if storage := self._storage():
            yield storage
        for child in list(self._below.values()):
            yield from child._storages()

    def _arrange(self, wanted: Callable[[Storage], bool]) -> tuple[int, int, dict[Node, _Position]]:
        """The size and the alignment of this node, and the position of each node within it, for the wanted fields."""
        if self._kind in WORD_KINDS:
            size = self._size // 8 * any(map(wanted, self._storages()))
            return size, max(size, 1), dict.fromkeys([self, *self._below.values()], (0, ()))
        storage = self._storage()
        cell = alignment = storage.dtype.size if storage and wanted(storage) else 0
        within: dict[Node, _Position] = {}
        for child in list(self._below.values()):
            size, boundary, positions = child._arrange(wanted)
            start, alignment = abi.align(cell, boundary), max(alignment, boundary)
            within |= {node: (start + first, steps) for node, (first, steps) in positions.items()}
            cell = start + size
        alignment = max(alignment, 1)
        cell, extents = abi.align(cell, alignment), tuple(self._extents.values())
        own = tuple(zip(self._extents, extents, Layout.packed(extents, cell).strides, strict=True))
        positions = {node: (first, own + steps) for node, (first, steps) in within.items()}
        return cell * math.prod(extents), alignment, {self: (0, own), **positions}


class Storage:
    """The memory of a scalar or matrix field, which the fields of its components share."""

    def __init__(self, dtype: DataType, element_shape: tuple[int, ...], name: str, key: str | None = None) -> None:
        """With a `key` it is a companion of another field, and need never be placed."""
        self.program, self.dtype, self.element_shape, self.name = program.current(), dtype, element_shape, name
        self.leaves: list[Any] = [None] * math.prod(element_shape)
        self.origins: list[tuple[int, ...] | None] = [None] * len(self.leaves)
        self.quants: list[QuantType | None] = [None] * len(self.leaves)
        self.has_layout = True  # False leaves the layout to `best_layout`
        self.is_companion = key is not None
        # Which of "grad" and "dual" it needs, and whether each takes its place from this field.
        self.companions: dict[str, bool] = {}
        self.twins: dict[str, Storage] = {}  # the companions that have been asked for
        self.place_late: Callable[[Storage], None] | None = None  # its last chance of a place
        self.obstacle: str | None = None  # why it cannot be used now
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()  # the fields that have taken its view
        self._view: View | None = None
        with self.program.lock:
            stem = "-".join(filter(None, ["field", re.sub(r"[^\w.]", "", name)]))
            self.key = key or f"{stem}-{next(self.program.fields.counters[stem])}"
            self.program.fields.storages.add(self)
            if key is None:
                self.program.fields.unchecked[self] = threading.get_ident()

    def __str__(self) -> str:
        element = "".join(f"[{extent}]" for extent in self.element_shape)
        return f"{self.name or self.key} ({self.quants[0] or self.dtype}{element})"

    @property
    def top(self) -> Any:
        """A sparse or quantized node above one of its leaves, if there is one."""
        return next((leaf._top for leaf in self.leaves if leaf and leaf._top), None)

    def twin(self, kind: str) -> Storage:
        if kind not in self.twins:
            name = f"{self.name or self.key}.{kind}"
            self.twins[kind] = Storage(self.dtype, self.element_shape, name, f"{self.key}.{kind}")
        return self.twins[kind]

    def place_lazy_companions(self) -> Iterator[Storage]:
        """Beside its own leaves, so that they are active together."""
        for kind, follows in self.companions.items() if self.dtype.is_float and not self.is_companion else ():
            if follows and not any(self.quants) and not any((twin := self.twin(kind)).leaves):
                twin.leaves = [type(leaf)(leaf._above, {}, (twin, k)) for k, leaf in enumerate(self.leaves)]
                twin.origins = list(self.origins)
                for leaf, origin in zip(twin.leaves, twin.origins, strict=True):
                    leaf._offset = origin
                yield twin

    @property
    def is_placed(self) -> bool:
        if self.place_late and not any(self.leaves):
            self.place_late(self)
        return all(self.leaves)

    def require_placed(self) -> None:
        if not self.is_placed:
            kind = self.key.rpartition(".")[2]
            cause = f"Gradient {self.name} has not been placed, check whether `needs_{kind}=True`. "
            raise TaichiRuntimeError(
                f"{cause * (self.is_companion and kind in ('grad', 'dual'))}"
                f"These field(s) are not placed: {self}. Give a shape, as in ti.field(float, shape=(2, 3)), "
                "or place it, as in ti.root.dense(ti.ij, (2, 3)).place(x)."
            )
        if len({(*leaf._sizes().values(), first) for leaf, first in zip(self.leaves, self.origins, strict=True)}) > 1:
            raise TaichiRuntimeError(f"Members of the following field have different shapes or offsets: {self}")

    def require_complete(self) -> None:
        self.require_placed()
        if self.obstacle == UNFINALIZED:
            self.view()
        for kind, follows in self.companions.items():
            if self.dtype.is_float and not follows and not (kind in self.twins and self.twins[kind].is_placed):
                raise TaichiRuntimeError(  # programs match Taichi's spelling
                    f"These field(s) requrie `needs_{kind}=True`, however their {kind} field(s) are not placed: "
                    f"{self}. "
                    f"Place its .{kind} too, or call ti.root.lazy_{kind}()."
                )

    @property
    def shape(self) -> tuple[int, ...]:
        self.require_placed()
        return tuple(self.leaves[0]._sizes().values())

    def view(self) -> View:
        with self.program.lock:
            self.program.require_alive(f"The field {self}")
            if self.obstacle:
                raise TaichiRuntimeError(f"The field {self} cannot be used: {self.obstacle}")
            if self._view is None:
                self.require_placed()
                if self.top:
                    allocate_tree(self.program, self.top)
                elif self.has_layout:
                    _allocate_together(self.leaves[0]._path()[1])
            if self._view is None:
                self.adopt(View.allocate(self.program, self.dtype, self.shape, self.element_shape, self._own_layout()))
            assert self._view is not None
            return self._view

    def in_kernel(self) -> Buffer:
        view = self.view()
        if isinstance(view, MemberView):
            return trace.current().tree(view.tree, view.buffer)
        return trace.current().field(view, self.name or view.name)

    def adopt(self, view: View) -> None:
        view.name, self._view = view.name or self.key, view
        self.program.resources.add(view)

    def _own_layout(self) -> Layout | None:
        """Components that were placed apart get a plane each, with the axes in the order of the first."""
        if len({leaf._above for leaf in self.leaves}) == 1:
            return None
        sizes = self.leaves[0]._sizes()
        inner_first = dict.fromkeys(axis for node in self.leaves[0]._path()[::-1] for axis in reversed(node._extents))
        *strides, plane = itertools.accumulate((sizes[axis] for axis in inner_first), int.__mul__, initial=1)
        by_axis = dict(zip(inner_first, strides, strict=True))
        return Layout(self.shape, tuple(by_axis[axis] for axis in sizes), plane)

    def layout_at(self, positions: dict[Node, _Position]) -> Layout | None:
        """None if strides cannot express where its leaves are."""
        if not all(leaf in positions for leaf in self.leaves):
            return None
        firsts, paths = zip(*(positions[leaf] for leaf in self.leaves), strict=True)
        gaps = {b - a for a, b in itertools.pairwise(firsts)} or {self.dtype.size}
        if len(set(paths)) > 1 or len(gaps) > 1 or min(gaps) < 0:
            return None
        sizes, strides = self.leaves[0]._sizes(), []
        for axis in sizes:
            steps = [step for step in paths[0] if step[0] == axis]
            steps = [step for step in steps if step[1] > 1] or steps[-1:]
            if any(outer[2] != inner[1] * inner[2] for outer, inner in itertools.pairwise(steps)):
                return None
            strides.append(steps[-1][2] // self.dtype.size)
        return Layout(tuple(sizes.values()), tuple(strides), gaps.pop() // self.dtype.size)

    def destroy(self) -> View | None:
        """Returns the view that it had. Compiled code that still uses that view keeps its memory."""
        view, self._view, self.obstacle = self._view, None, "its SNode tree has been destroyed"
        for field in list(self.users):
            field._forget_view()
        return view


def _allocate_together(top: Node) -> None:
    waiting = {
        storage for storage in top._storages() if storage._view is None and storage.has_layout and not storage.top
    }
    trial = top._arrange(waiting.__contains__)[2]
    fitting = {storage for storage in waiting if storage.layout_at(trial)}
    size, _, positions = top._arrange(fitting.__contains__)
    if layouts := {storage: layout for storage in fitting if (layout := storage.layout_at(positions))}:
        owner = next(iter(layouts)).program
        memory = owner.allocate(size)
        for storage, layout in layouts.items():
            pointer = memory.pointer + positions[storage.leaves[0]][0]
            storage.adopt(View(owner, memory, pointer, storage.dtype, storage.element_shape, layout))


def component_of(view: View, component: int) -> View:
    """For transfers only: kernels must reach these numbers through `view`."""
    if isinstance(view, MemberView):
        return view.component(component)
    pointer = view.pointer + component * view.layout.component_stride * view.dtype.size
    part = View(view.program, view.base, pointer, view.dtype, (), replace(view.layout, component_stride=1))
    part.name, part.is_component = f"{view.name}.{component}", True
    view.program.resources.add(part)
    return part


def require_all_placed(owner: program.Program) -> None:
    """Before a kernel is compiled, every field that this thread has declared needs its place."""
    for storage, thread in list(owner.fields.unchecked.items()):
        if thread == threading.get_ident():
            storage.require_complete()
            del owner.fields.unchecked[storage]
