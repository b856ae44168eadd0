"""Fields: arrays that kernels use without being given them."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np

from ti_runtime.arrays.activity import DynamicList
from ti_runtime.arrays.array_ref import ArrayRef, index_of
from ti_runtime.arrays.dense import Dense, ShapeError
from ti_runtime.arrays.snode import SNode, axes, root
from ti_runtime.arrays.storage import Storage, component_of
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import IndexCountError, TaichiIndexError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.accessors import accessors_of
from ti_runtime.runtime.view import View
from ti_runtime.values import trace, variables
from ti_runtime.values.loops import each_index


class Field(ABC):
    @abstractmethod
    def _leaves(self) -> dict[str, NumberField]:
        """The scalar and matrix fields within, by their paths. That of such a field itself is empty."""

    @abstractmethod
    def _slots(self) -> list[tuple[Storage, int]]:
        """What `place` places."""

    @abstractmethod
    def _companion(self, kind: str) -> Any: ...

    @abstractmethod
    def __getitem__(self, key: Any) -> Any: ...

    @property
    def snode(self) -> SNode:
        """The leaf of its first component."""
        storage, component = self._slots()[0]
        if not storage.leaves[component]:
            storage.require_placed()
        leaf: SNode = storage.leaves[component]
        return leaf

    _snode = snode

    def parent(self, n: int = 1) -> SNode | None:
        return self.snode.parent(n)

    @property
    def grad(self) -> Any:
        """A second field of the same type, for the derivatives by this one. None for integers."""
        return self._companion("grad")

    @property
    def dual(self) -> Any:
        return self._companion("dual")

    def _loop_bounds(self) -> list[tuple[int, int]]:
        return self.snode._loop_bounds()

    def _if_active(self, axes: Sequence[ir.Axis], body: ir.Block) -> ir.Block:
        return self.snode._if_active(axes, body)

    def _list(self, key: Any) -> DynamicList | None:
        """In a kernel, if the field is in a dynamic node and the key leaves out that node's index."""
        storage, component = self._slots()[0]
        node = (leaf := storage.leaves[component]) and leaf._above
        node = node._above if node and node._kind == "bit_struct" else node
        if not node or node._kind != "dynamic" or len(index := index_of(key)) != len(node.shape) - 1:
            return None
        return DynamicList(node, index)

    def _only_list(self, method: str) -> DynamicList:
        trace.current(method)
        if (found := self._list(())) is None:
            raise TaichiTypeError(f"{method}() needs a field in a dynamic SNode, with all indices but that node's")
        return found

    def append(self, val: Any) -> Any:
        """In a kernel, for a field that is one list of a dynamic node. So are `length` and `deactivate`."""
        return self._only_list("append").append(val)

    def length(self) -> Any:
        return self._only_list("length").length()

    def deactivate(self) -> None:
        self._only_list("deactivate").deactivate()

    def _loop_order(self) -> list[int]:
        """The axes from the slowest to the fastest in memory."""
        storage = self._slots()[0][0]
        strides = storage.view().layout.strides
        return sorted(range(len(strides)), key=lambda axis: -strides[axis])

    def _fill_in_kernel(self, value: Any) -> None:
        value = variables.read(value)
        each_index(self._loop_bounds(), lambda index: variables.assign(self[tuple(index)], value), self._if_active)

    def __iter__(self) -> NoReturn:
        raise NotImplementedError("Struct for is only available in Taichi scope. From Python, use to_numpy().")

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise TypeError("A field cannot be copied by the copy module: declare another and use copy_from()")


def _place_like(original: weakref.ref[Storage], kind: str, storage: Storage) -> None:
    if (model := original()) and model.companions.get(kind) and model.is_placed:
        if model.top and not model.obstacle:
            model.view()  # which places it in the same tree, unless that is in use already
        if storage.leaves[0]:
            return
        storage.has_layout = False
        with trace.tracing(None):  # its first use may be in a kernel
            block = root.dense(axes(*range(len(model.shape))), model.shape)
            block.place(number_field(storage), offset=model.origins[0])


class NumberField(Field, Dense):
    """A scalar or a matrix field. With a `component`, it is that one component of the storage's matrices."""

    def __init__(self, storage: Storage, component: int | None = None) -> None:
        self._storage, self._component = storage, component
        self._companions: dict[str, Self] = {}

    @cached_property
    def _view(self) -> View:  # type: ignore[override]
        view = self._storage.view()
        self._storage.users.add(self)
        return view if self._component is None else component_of(view, self._component)

    def _forget_view(self) -> None:
        if view := vars(self).pop("_view", None):
            accessors_of(view).is_closed = True
        vars(self).pop("_accessors", None)

    @property
    def _origin(self) -> tuple[int, ...] | None:  # type: ignore[override]
        return self._storage.origins[0]

    @property
    def _name(self) -> str:
        return self._storage.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape if "_view" in vars(self) else self.snode.shape

    @property
    def dtype(self) -> DataType:
        return self._storage.dtype

    @property
    def element_shape(self) -> tuple[int, ...]:
        return self._storage.element_shape if self._component is None else ()

    def _leaves(self) -> dict[str, NumberField]:
        return {"": self}

    def _slots(self) -> list[tuple[Storage, int]]:
        components = range(len(self._storage.leaves)) if self._component is None else [self._component]
        return [(self._storage, component) for component in components]

    def _companion(self, kind: str) -> Self | None:
        own = self._storage
        if own.dtype.is_float and not own.is_companion and kind not in self._companions:
            own.twin(kind).place_late = partial(_place_like, weakref.ref(own), kind)
            self._companions[kind] = type(self)(own.twins[kind], self._component)
        return self._companions.get(kind)

    def _in_kernel(self) -> ArrayRef:
        return ArrayRef(self._storage.in_kernel(), self._storage.view().shape, self._origin, self._component)

    def _refuse_index(self, key: Any) -> None:
        index = index_of(key)
        if len(index) != len(self.shape):
            raise IndexCountError(
                f"{len(self.shape)}d field indexed with {len(index)}d index {index}. "
                "Slicing is not supported on ti.field"
            )
        for part in index:
            if not hasattr(part, "__index__"):
                raise TypeError(
                    f"Detected illegal element of type: {type(part)}. "
                    "Please be aware that slicing a ti.field is not supported so far."
                )

    def _refuse_shape(self, shape: tuple[int, ...], source: str) -> ValueError:
        return ShapeError(f"ti.field shape {self.shape + self.element_shape} does not match the {source} shape {shape}")

    def fill(self, val: Any) -> None:
        """Sets every element, from Python or in a kernel."""
        return self._fill_in_kernel(val) if trace.active.trace else Dense.fill(self, val)

    def copy_from(self, other: Any) -> None:
        if not isinstance(other, Field):
            raise TypeError(f"Cannot copy from a non-field object: got a {type(other).__name__}")
        if not isinstance(other, NumberField):
            raise TypeError("A field of numbers cannot copy from a field of structs")
        if other.shape != self.shape:
            raise ShapeError(f"ti.field shape {self.shape} does not match the source field shape {other.shape}")
        self._copy_from(other)

    def __str__(self) -> str:
        if trace.active.trace:
            return repr(self)
        return str(self.to_numpy()) if self._storage.is_placed else "<Field: Definition of this field is incomplete>"

    __getitem__ = Dense.__getitem__


class ScalarField(NumberField):
    def __repr__(self) -> str:
        return "<ti.field>"


class MatrixField(NumberField):
    """A field of vectors or of matrices."""

    @property
    def n(self) -> int:
        return self.element_shape[0]

    @property
    def m(self) -> int:
        return self.element_shape[1] if self.ndim == 2 else 1

    @property
    def ndim(self) -> int:
        """Of an element."""
        return len(self.element_shape)

    @cached_property
    def _scalar_fields(self) -> list[ScalarField]:
        return [ScalarField(*slot) for slot in self._slots()]

    def get_scalar_field(self, *indices: int) -> ScalarField:
        """One component of every element, as a field that shares this one's memory."""
        row, column = (*indices, 0)[:2] if 1 <= len(indices) <= 2 else (-1, -1)
        if not (0 <= row < self.n and 0 <= column < self.m):
            raise TaichiIndexError(f"Index {indices} is out of range for elements of shape {self.element_shape}")
        return self._scalar_fields[row * self.m + column]

    def _shown_shape(self, keep_dims: bool) -> tuple[int, ...]:
        return (*self.shape, self.n, self.m) if keep_dims or self.m != 1 else (*self.shape, self.n)

    def to_numpy(self, keep_dims: bool = False, dtype: Any = None) -> np.ndarray[Any, Any]:  # type: ignore[override]
        """A copy. Unless `keep_dims`, elements of one column take one axis."""
        return Dense.to_numpy(self, dtype).reshape(self._shown_shape(keep_dims))

    def to_torch(self, device: Any = None, keep_dims: bool = False) -> Any:
        return Dense.to_torch(self, device).reshape(self._shown_shape(keep_dims))

    def __repr__(self) -> str:
        return f"<{self.n}x{self.m} ti.Matrix.field>"


def number_field(storage: Storage) -> NumberField:
    return MatrixField(storage) if storage.element_shape else ScalarField(storage)


def over(view: View, origin: tuple[int, ...] | None = None) -> NumberField:
    """A field whose memory is that of `view`."""
    field = number_field(Storage(view.dtype, view.element_shape, "", view.name or None))
    root.dense(axes(*range(len(view.shape))), view.shape).place(field, offset=origin)
    field._storage.adopt(view)
    return field
