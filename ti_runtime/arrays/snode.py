"""`ti.root` and `ti.FieldsBuilder`: trees that say how fields are laid out."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

from ti_runtime.arrays.storage import UNFINALIZED, Node, Storage
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiRuntimeError, out_of_scope
from ti_runtime.runtime import program
from ti_runtime.values.matrix import is_sequence
from ti_runtime.values.trace import require_python_scope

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


def _slots(fields: Sequence[Any]) -> Iterator[tuple[Storage, int]]:
    for field in fields:
        if isinstance(field, list | tuple):
            yield from _slots(field)
        elif hasattr(type(field), "_slots"):
            yield from field._slots()
        else:
            raise ValueError(f"{field!r} cannot be placed: it is not a field")


class _Branching:
    """The kinds of node that are refused."""

    def _sparse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise out_of_scope("Sparse SNodes (pointer, bitmasked and dynamic)")

    pointer = bitmasked = dynamic = _sparse

    def quant_array(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise out_of_scope("Quantized SNodes")

    def deactivate_all(self) -> None:
        """Dense cells are always active, so this changes nothing."""


class SNode(Node, _Branching):
    _closed: str | None = None  # of a root: why its tree takes no more nodes
    _pending: str | None = None  # of a root: why the fields placed in its tree cannot be used yet

    def __init__(self, above: SNode | None, extents: dict[int, int], slot: tuple[Storage, int] | None = None) -> None:
        super().__init__(above, extents, slot)
        self._kind = "place" if slot else "dense" if above else "root"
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

    def dense(self, axes: Any, dimensions: Any) -> SNode:
        """A child that divides each of its cells along `axes`. One dimension stands for all the axes."""
        self._require_open("dense")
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
        return SNode(self, extents)

    def place(self, *args: Any, offset: Any = None) -> Self:
        """Gives each cell one element of each field, side by side. `offset` is the index of the first cell."""
        self._require_open("place")
        origin = None if offset is None else integers(offset, "An offset") or None
        if origin and len(origin) != len(self.shape):
            raise TaichiRuntimeError(
                f"The dimensionality of shape and offset must be the same ({len(self.shape)} != {len(origin)})"
            )
        slots = list(_slots(args))
        for storage, component in slots:
            storage.program.require_current(f"The field {storage}")
            if storage.leaves[component] or slots.count((storage, component)) > 1:
                raise TaichiRuntimeError(f"This variable has been placed already: {storage}")
        with program.current().lock:
            for storage, component in slots:
                leaf = storage.leaves[component] = SNode(self, {}, (storage, component))
                leaf._offset = storage.origins[component] = origin if origin and any(origin) else None
                storage.obstacle = storage.obstacle or self._path()[0]._pending
        return self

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
        return positions[self][1][-1][2] if self._extents else size

    @property
    def _offset_bytes_in_parent_cell(self) -> int:
        return (self._above or self)._arrange(lambda storage: storage.program.is_current)[2][self][0]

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
            for resource in list(self._program.resources):
                if forget := getattr(resource, "_forget_fields", None):
                    forget(views)


class FieldsBuilder(_Branching):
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

    def finalize(self, raise_warning: bool = True) -> SNodeTree:
        self.root._require_open("finalize")
        if self.empty and raise_warning:
            warnings.warn("Finalizing an empty FieldsBuilder!", stacklevel=2)
        self.root._closed = "FieldsBuilder finalized: it takes no more nodes or fields"
        for storage in self.root._storages():
            if storage.obstacle == self.root._pending:
                storage.obstacle = None
        return SNodeTree(self.root)
