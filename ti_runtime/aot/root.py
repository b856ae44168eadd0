"""A module's root buffer, which holds every field that it names or that its kernels use.

Compiled code knows each field's strides and alignment, so a field keeps both, and fields that are interleaved stay so.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ti_runtime.aot import contents, metadata
from ti_runtime.arrays.field import ScalarField, over
from ti_runtime.arrays.struct_field import StructField
from ti_runtime.compiler import abi
from ti_runtime.runtime.aliasing import clusters
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

_ALIGNMENT = 64  # that of every allocation


def views_of(field: Any) -> list[View]:
    return [leaf._storage.view() for leaf in field._leaves().values()]


class RootLayout:
    def __init__(self, views: Sequence[View]) -> None:
        self._views, self._offsets, self.size = views, dict[View, int](), 0
        for group in sorted(clusters(dict(enumerate(views)))):
            start = min(views[k].pointer for k in group) // _ALIGNMENT * _ALIGNMENT
            base = abi.align(self.size, _ALIGNMENT)
            for view in (views[k] for k in group):
                self._offsets[view] = base + view.pointer - start
                self.size = max(self.size, self._offsets[view] + view.size)

    def regions(self) -> tuple[contents.Region, ...]:
        return tuple(
            contents.Region(
                view.name, self._offsets[view], view.dtype, view.element_shape, contents.LayoutRecord.of(view.layout)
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
            record = contents.Field(self._views.index(leaf._storage.view()), leaf._origin, component=leaf._component)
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
        listed = {view for _, view, component in entries if component is None}
        return tuple(
            metadata.CompiledFieldData(
                field_name=name,
                dtype=metadata.DTYPE_IDS.index(view.dtype.name),
                dtype_name=view.dtype.name,
                mem_offset_in_parent=self._offsets[view]
                + (component or 0) * view.layout.component_stride * view.dtype.size,
                shape=view.shape,
                is_scalar=component is not None or not view.element_shape,
                element_shape=view.element_shape if component is None else (),
            )
            for name, view, component in entries
            + [(view.name, view, None) for view in self._views if view not in listed]
        )


def allocate(owner: Program, size: int, regions: Sequence[contents.Region], values: bytes | None) -> list[View]:
    """Raises `ValueError` if the regions or the values do not fit."""
    if not regions:
        return []
    if values is not None and len(values) != size:
        raise ValueError("the fields' values do not fill the root buffer")
    memory, views = owner.backend.allocate(size), []
    if values:
        owner.backend.upload(memory.pointer, np.frombuffer(values, np.uint8))
    for region in regions:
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
        whole = over(views[record.region], record.origin)
        return whole if record.component is None else ScalarField(*whole._slots()[record.component])
    return StructField({name: field_of(member, views) for name, member in record.members.items()}, {})
