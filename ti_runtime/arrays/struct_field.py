"""Fields of structs: one field for each member."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ti_runtime.arrays.dense import ShapeError
from ti_runtime.arrays.field import Field, NumberField
from ti_runtime.arrays.storage import Storage
from ti_runtime.base.errors import TaichiRuntimeTypeError
from ti_runtime.values import trace
from ti_runtime.values.expr import is_scalar
from ti_runtime.values.struct import Struct


class StructField(Field):
    """Each member's field is an attribute."""

    def __init__(self, field_dict: Mapping[str, Field], struct_methods: Mapping[str, Any], name: str = "") -> None:
        self._fields, self._methods, self._name = dict(field_dict), struct_methods, name
        self._companions: dict[str, StructField] = {}
        self._members, self._items = self._fields.values(), self._fields.items()
        about = {"name": name, "keys": list(field_dict), "field_dict": self._fields, "struct_methods": struct_methods}
        # As in Taichi, `dtype` is that of the first member. A member hides any of these.
        vars(self).update(about, dtype=self._slots()[0][0].dtype)
        vars(self).update(field_dict)

    def __setattr__(self, name: str, value: Any) -> None:
        """Assigning a field to a member replaces it."""
        if name in vars(self).get("_fields", ()) and name in vars(self):
            if not isinstance(value, Field):
                raise TaichiRuntimeTypeError(f"The member {name} is a field: set its elements, or use fill()")
            self._fields[name] = value
        super().__setattr__(name, value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.snode.shape

    def get_member_field(self, key: str) -> Field:
        return self._fields[key]

    def _leaves(self) -> dict[str, NumberField]:
        return {
            f"{name}.{path}" if path else name: leaf
            for name, member in self._fields.items()
            for path, leaf in member._leaves().items()
        }

    def _slots(self) -> list[tuple[Storage, int]]:
        return [slot for member in self._fields.values() for slot in member._slots()]

    def _companion(self, kind: str) -> StructField | None:
        if kind not in self._companions:
            twins = {name: twin for name, member in self._fields.items() if (twin := member._companion(kind))}
            if twins:
                self._companions[kind] = StructField(twins, self._methods, f"{self._name}.{kind}")
        return self._companions.get(kind)

    def _spread(self, value: Any) -> Iterator[tuple[Any, Any]]:
        """Each scalar or matrix field within, with its part of a struct or a dictionary. A number goes to all."""
        given = value._entries if isinstance(value, Struct) else value
        if not is_scalar(value) and not (isinstance(given, Mapping) and given.keys() >= self._fields.keys()):
            got = list(given) if isinstance(given, Mapping) else type(value).__name__
            raise TaichiRuntimeTypeError(
                f"Expected a struct or a dict with the members {list(self._fields)}, got {got}"
            )
        for name, member in self._fields.items():
            part = value if is_scalar(value) else value[name]
            yield from member._spread(part) if isinstance(member, StructField) else [(member, part)]

    def __getitem__(self, key: Any) -> Struct:
        """From Python, a struct that stays a live view of the element."""
        entries = {
            name: member[key] if trace.active.trace or not isinstance(member, NumberField) else member._live(key)
            for name, member in self._fields.items()
        }
        return Struct._of(entries, self._methods)

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_scalar(value):
            raise TaichiRuntimeTypeError(
                f"Expected a struct or a dict with the members {list(self._fields)}, got {value}"
            )
        checked = [(leaf, leaf._address(key), leaf._components(part)) for leaf, part in self._spread(value)]
        for leaf, address, numbers in checked:
            leaf._store(address, numbers)

    def fill(self, val: Any) -> None:
        """Sets every element to a struct, or every number to a scalar."""
        if trace.active.trace:
            return self._fill_in_kernel(val)
        parts = list(self._spread(val))
        for leaf, part in parts:
            leaf._components(part, fills=True)
        for leaf, part in parts:
            leaf.fill(part)

    def copy_from(self, other: Any) -> None:
        if not isinstance(other, StructField):
            raise TypeError(f"Cannot copy from a non-field object or a field of numbers: got a {type(other).__name__}")
        ours, theirs = self._leaves(), other._leaves()
        shapes = [{path: leaf.shape + leaf.element_shape for path, leaf in side.items()} for side in (ours, theirs)]
        if shapes[0] != shapes[1]:
            raise ShapeError(f"ti.field shape {shapes[0]} does not match the source field shape {shapes[1]}")
        for path, leaf in ours.items():
            leaf.copy_from(theirs[path])

    def _load(self, method: str, arrays: Any) -> None:
        parts = list(self._spread(arrays))
        for leaf, array in parts:
            leaf._require_shape(tuple(getattr(array, "shape", ())), "array")
        for leaf, array in parts:
            getattr(leaf, method)(array)

    def from_numpy(self, array_dict: Mapping[str, Any]) -> None:
        self._load("from_numpy", array_dict)

    def from_torch(self, array_dict: Mapping[str, Any]) -> None:
        self._load("from_torch", array_dict)

    def _dump(self, method: str, *args: Any) -> dict[str, Any]:
        return {name: getattr(type(member), method)(member, *args) for name, member in self._fields.items()}

    def to_numpy(self) -> dict[str, Any]:
        """A copy of each member, by name."""
        return self._dump("to_numpy")

    def to_torch(self, device: Any = None) -> dict[str, Any]:
        return self._dump("to_torch", device)

    def __repr__(self) -> str:
        return f"<ti.Struct.field {', '.join(self._fields)}>"

    def __str__(self) -> str:
        placed = all(storage.is_placed for storage, _ in self._slots())
        return str(self._dump("to_numpy")) if placed and not trace.active.trace else repr(self)
