"""One mesh at one step, as one of VTK's XML files with its arrays appended in binary."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows.batch.choosing import units_of
from ti_flows.export.meshes import Member, Mesh, coordinates

_KINDS = {"f": "Float", "i": "Int", "u": "UInt"}
_SUFFIXES = {"ImageData": ".vti", "RectilinearGrid": ".vtr", "PolyData": ".vtp"}
# VTK takes only three components for a vector, and nine for a tensor.
_PADDED = {(2,): (3,), (2, 2): (3, 3)}


@dataclass(frozen=True)
class _Array:
    name: str
    dtype: np.dtype[Any]
    tuples: int
    components: int
    read: Callable[[], NDArray[Any]]
    """It is read only as it is written, so that one array is in memory at a time."""
    units: str | None = None

    @property
    def nbytes(self) -> int:
        return self.tuples * self.components * self.dtype.itemsize


def _given(name: str, values: NDArray[Any], units: str | None = None) -> _Array:
    return _Array(name, values.dtype, len(values), 1, lambda: values, units)


def _saved(snapshot: xarray.Dataset, member: Member, padded: tuple[int, ...] | None = None) -> _Array:
    """`member.space` has the slowest axis first."""
    array = snapshot[member.name]
    element = tuple(snapshot.sizes[dim] for dim in member.components)
    padded = padded or _PADDED.get(element, element)
    dtype = np.dtype({"float16": "f4", "bool": "u1"}.get(array.dtype.name, array.dtype))

    def read() -> NDArray[Any]:
        values = array.variable.compute().transpose(*member.space, *member.components).values
        if padded == element:
            return values
        wide = np.zeros((*values.shape[: len(member.space)], *padded), dtype)
        corner: tuple[Any, ...] = (..., *map(slice, element))
        wide[corner] = values
        return wide

    return _Array(member.name, dtype, array.size // math.prod(element), math.prod(padded), read, units_of(array))


def _is_even(values: NDArray[Any], stored: np.dtype[Any]) -> bool:
    """Rising by one step, but for the rounding of the dtype that they were stored in."""
    noise = 4 * np.finfo(stored if stored.kind == "f" else float).eps * np.abs(values).max()
    error = np.abs(values - np.linspace(values[0], values[-1], len(values))).max()
    return len(values) == 1 or bool(error <= min(noise, (values[-1] - values[0]) / len(values) / 1000))


def _spelt(numbers: Sequence[Any]) -> str:
    return " ".join(map(str, numbers))


class _Document:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.root = Element("VTKFile", type=kind, version="1.0", byte_order="LittleEndian", header_type="UInt64")
        self.dataset = SubElement(self.root, kind)
        self.fields = SubElement(self.dataset, "FieldData")
        self.piece = SubElement(self.dataset, "Piece")
        self._arrays: list[_Array] = []

    def add(self, parent: Element, array: _Array) -> None:
        element = SubElement(
            parent,
            "DataArray",
            type=f"{_KINDS[array.dtype.kind]}{8 * array.dtype.itemsize}",
            Name=array.name,
            NumberOfComponents=str(array.components),
            NumberOfTuples=str(array.tuples),
            format="appended",
            offset=str(sum(8 + earlier.nbytes for earlier in self._arrays)),
        )
        if array.units:
            SubElement(element, "InformationKey", name="UNITS_LABEL", location="vtkDataArray").text = array.units
        self._arrays.append(array)

    def write(self, stem: Path) -> Path:
        path = stem.with_name(stem.name + _SUFFIXES[self.kind])
        with path.open("wb") as file:
            file.write(tostring(self.root, "utf-8", xml_declaration=True).removesuffix(b"</VTKFile>"))
            file.write(b'\n<AppendedData encoding="raw">_')
            for array in self._arrays:
                file.write(struct.pack("<Q", array.nbytes))
                file.write(np.ascontiguousarray(array.read(), array.dtype.newbyteorder("<")).data)
            file.write(b"\n</AppendedData></VTKFile>\n")
        return path


def _particles(snapshot: xarray.Dataset, positions: Member) -> _Document:
    document, points = _Document("PolyData"), _saved(snapshot, positions, (3,))
    count = points.tuples
    document.piece.attrib |= {"NumberOfPoints": str(count), "NumberOfVerts": str(count)}
    document.add(SubElement(document.piece, "Points"), points)
    # ParaView draws cells, so each particle is one.
    cells, dtype = SubElement(document.piece, "Verts"), np.dtype(np.int32 if count < 2**31 else np.int64)
    for name, first in (("connectivity", 0), ("offsets", 1)):
        document.add(cells, _Array(name, dtype, count, 1, partial(np.arange, first, first + count, dtype=dtype)))
    return document


def _grid(snapshot: xarray.Dataset, mesh: Mesh) -> _Document:
    dims = dict(zip(mesh.directions, mesh.dims, strict=True))
    axes = [coordinates(snapshot, dims[k]) if k in dims else np.zeros(1) for k in range(3)]
    is_even = all(_is_even(axes[k], snapshot[dim].dtype) for k, dim in dims.items())
    document = _Document("ImageData" if is_even else "RectilinearGrid")
    extent = _spelt([end for axis in axes for end in (0, len(axis) - 1)])
    document.dataset.set("WholeExtent", extent)
    document.piece.set("Extent", extent)
    if is_even:
        document.dataset.set("Origin", _spelt([axis[0] for axis in axes]))
        steps = [(axis[-1] - axis[0]) / (len(axis) - 1) if len(axis) > 1 else 1.0 for axis in axes]
        document.dataset.set("Spacing", _spelt(steps))
    else:
        listed = SubElement(document.piece, "Coordinates")
        for k, axis in enumerate(axes):
            document.add(listed, _given(dims.get(k, "xyz"[k]), axis))
    return document


def _rising(snapshot: xarray.Dataset, mesh: Mesh) -> xarray.Dataset:
    """VTK's filters take a grid's coordinates to rise, and latitudes often fall."""
    for k, dim in enumerate(mesh.dims):
        if (np.diff(values := coordinates(snapshot, dim)) < 0).any():
            order = np.argsort(values, kind="stable")
            snapshot = snapshot.isel({own: order for own in {dim, *(member.space[k] for member in mesh.members)}})
    return snapshot


def write_mesh(snapshot: xarray.Dataset, mesh: Mesh, numbers: Sequence[Member], time: float, stem: Path) -> Path:
    """Gives the file, whose suffix depends on the kind of mesh."""
    snapshot = snapshot if mesh.positions else _rising(snapshot, mesh)
    document = _particles(snapshot, mesh.positions) if mesh.positions else _grid(snapshot, mesh)
    document.add(document.fields, _given("TimeValue", np.array([time], np.float64)))
    if "step" in snapshot.coords:
        document.add(document.fields, _given("step", snapshot.step.values.reshape(1)))
    for member in numbers:
        document.add(document.fields, _saved(snapshot, member))
    on_points, slowest_first = SubElement(document.piece, "PointData"), np.argsort(mesh.directions)[::-1]
    for member in mesh.members:
        space = tuple(member.space[k] for k in slowest_first)
        array = _saved(snapshot, Member(member.name, space, member.components))
        document.add(on_points, array)
        role = {1: "Scalars", 3: "Vectors"}.get(array.components)
        if role and role not in on_points.attrib and member != mesh.positions:
            on_points.set(role, member.name)  # What ParaView shows at first.
    return document.write(stem)
