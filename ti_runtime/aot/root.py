"""A module's root buffer, which holds every field that it names or that its kernels use.

Compiled code knows each field's strides and alignment, so a field keeps both, and fields that are interleaved stay so.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ti_runtime.aot import contents, metadata
from ti_runtime.arrays.field import NumberField, ScalarField, number_field, over
from ti_runtime.arrays.saved_trees import place_member
from ti_runtime.arrays.storage import Storage
from ti_runtime.arrays.struct_field import StructField
from ti_runtime.compiler import abi
from ti_runtime.ir.trees import Tree
from ti_runtime.runtime import transfer
from ti_runtime.runtime.aliasing import clusters
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.trees import snapshots
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.trees.memory import TreeView
from ti_runtime.runtime.view import View

_ALIGNMENT = 64  # that of every allocation


def _memory(view: View) -> View:
    return view.tree if isinstance(view, MemberView) else view


def views_of(field: Any) -> list[View]:
    return [_memory(leaf._storage.view()) for leaf in field._leaves().values()]


def has_values(view: View) -> bool:
    return bool((snapshots.pack(view) if isinstance(view, TreeView) else transfer.to_numpy(view)).any())


def _tree_record(view: View, keeps_values: bool) -> contents.TreeRecord | None:
    if not isinstance(view, TreeView):
        return None
    values = snapshots.pack(view).tobytes() if keeps_values else None
    return contents.TreeRecord(json.dumps(view.tree.words()), view.slot.budget, values)


class RootLayout:
    def __init__(self, views: Sequence[View]) -> None:
        self._views, self._offsets, self.size = views, dict[View, int](), 0
        for group in sorted(clusters({k: view for k, view in enumerate(views) if not isinstance(view, TreeView)})):
            start = min(views[k].pointer for k in group) // _ALIGNMENT * _ALIGNMENT
            base = abi.align(self.size, _ALIGNMENT)
            for view in (views[k] for k in group):
                self._offsets[view] = base + view.pointer - start
                self.size = max(self.size, self._offsets[view] + view.size)

    def regions(self, keeps_values: bool) -> tuple[contents.Region, ...]:
        return tuple(
            contents.Region(
                view.name,
                self._offsets.get(view, 0),
                view.dtype,
                view.element_shape,
                contents.LayoutRecord.of(view.layout),
                _tree_record(view, keeps_values),
            )
            for view in self._views
        )

    def values(self) -> bytes:
        data = np.zeros(self.size, np.uint8)
        for view, offset in self._offsets.items():
            with view.program.lock:
                view.program.require_alive(f"The field {view.name}")
                view.program.backend.download(data[offset : offset + view.size], view.pointer)
        return data.tobytes()

    def record(self, field: Any) -> contents.Field:
        root = contents.Field()
        for path, leaf in field._leaves().items():
            view = leaf._storage.view()
            member = view.position if isinstance(view, MemberView) else None
            record = contents.Field(self._views.index(_memory(view)), leaf._origin, {}, leaf._component, member)
            if not path:
                return record
            *parents, name = path.split(".")
            members = root.members
            for parent in parents:
                members = members.setdefault(parent, contents.Field()).members
            members[name] = record
        return root

    def describe(self, named: Mapping[str, Any]) -> tuple[metadata.CompiledFieldData, ...]:
        """A struct's members are listed one by one, and a field that was not added has the runtime's name."""
        entries = [
            (f"{name}.{path}" if path else name, leaf._storage.view(), leaf._component)
            for name, field in named.items()
            for path, leaf in field._leaves().items()
        ]
        listed = {_memory(view) for _, view, component in entries if component is None}
        return tuple(
            metadata.CompiledFieldData(
                field_name=name,
                dtype=metadata.DTYPE_IDS.index(view.dtype.name),
                dtype_name=view.dtype.name,
                mem_offset_in_parent=self._offsets.get(view, 0)
                + (component or 0) * view.layout.component_stride * view.dtype.size,
                shape=view.shape,
                is_scalar=component is not None or not view.element_shape,
                element_shape=view.element_shape if component is None else (),
            )
            for name, view, component in entries
            + [(view.name, view, None) for view in self._views if view not in listed]
        )


def _tree(owner: Program, region: contents.Region, record: contents.TreeRecord) -> TreeView:
    view = TreeView(owner, Tree.of_words(json.loads(record.words)), record.budget, region.name)
    if view.shape != region.layout.shape:
        raise ValueError(f"the tree {region.name} does not have the size that its code expects")
    if record.values:
        snapshots.unpack(view, np.frombuffer(record.values, np.uint8))
    return view


def _member(view: View, position: int, origin: tuple[int, ...] | None) -> NumberField:
    if not isinstance(view, TreeView):
        raise ValueError(f"the field {view.name} is no tree")
    if known := view.members.get(position):  # The module has another name for it, or for one of its components.
        leaves = known.snodes[known.node]._get_children()
        return next(number_field(storage) for leaf in leaves if (storage := leaf._storage()) and storage._view is known)
    member = view.tree.members[position]
    place_member(
        storage := Storage(member.dtype, member.element_shape, "", f"{view.name}.{position}"), view, position, origin
    )
    return number_field(storage)


def allocate(owner: Program, size: int, regions: Sequence[contents.Region], values: bytes | None) -> list[View]:
    """Raises `ValueError` if the regions or the values do not fit."""
    if not regions:
        return []
    if values is not None and len(values) != size:
        raise ValueError("the fields' values do not fill the root buffer")
    memory, views = owner.backend.allocate(size), list[View]()
    if values:
        owner.backend.upload(memory.pointer, np.frombuffer(values, np.uint8))
    for region in regions:
        if region.tree:
            views.append(_tree(owner, region, region.tree))
            continue
        layout = region.layout.restore()
        view = View(owner, memory, memory.pointer + region.offset, region.dtype, region.element_shape, layout)
        if not 0 <= region.offset <= size - view.size:
            raise ValueError(f"the field {region.name} lies outside the root buffer")
        view.name = region.name
        owner.resources.add(view)
        views.append(view)
    return views


def field_of(record: contents.Field, views: Sequence[View]) -> Any:
    if record.region is not None:
        view = views[record.region]
        whole = over(view, record.origin) if record.member is None else _member(view, record.member, record.origin)
        return whole if record.component is None else ScalarField(*whole._slots()[record.component])
    return StructField({name: field_of(member, views) for name, member in record.members.items()}, {})
