"""The arrays of NetCDF and HDF5 files. No file stays open, so that its owner can write it again."""

import functools
import io
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from ti_flows.store.reading.labelled import Labelled, quietly

# How NetCDF-4 marks a dimension that has no coordinates, and a variable that has a dimension's name.
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_RENAMED = "_nc4_non_coord_"
_MEANINGFUL = (
    *("scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value", "dtype", "units"),
    *("coordinates", "bounds", "grid_mapping", "NAME"),
)


def arrays(content: Path | bytes) -> dict[str, Labelled]:
    """By their paths within the file."""
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        magic = file.read(4)
    if magic == b"CDF\x05":
        raise ValueError("it is in NetCDF's format CDF-5. Convert it with `nccopy -k nc4`.")
    if magic == b"\x0e\x03\x13\x01":
        raise ValueError("it is HDF4. Convert it with `h4toh5`.")
    return _classic_arrays(content) if magic.startswith(b"CDF") else _hdf5_arrays(content)


def data_in(found: Mapping[str, Labelled], group: str) -> list[str]:
    """The arrays in and below a group, without those that only describe others."""
    within = [path for path in found if not group or path.startswith(f"{group}/")]
    labels = {dim for array in found.values() for dim in array.dims}
    for key in ("coordinates", "bounds", "grid_mapping"):
        labels |= {name for array in found.values() for name in str(array.attributes.get(key, "")).split()}
    return [path for path in within if posixpath.basename(path) not in labels] or within


def axes_of(found: Mapping[str, Labelled], path: str) -> dict[str, Labelled]:
    """A dimension's coordinates have its name, and are in the array's group or the nearest one above it."""
    groups = path.split("/")[:-1]
    paths = [(dim, "/".join([*groups[:depth], dim])) for depth in range(len(groups) + 1) for dim in found[path].dims]
    return {dim: found[each] for dim, each in paths if each in found}


def _classic(content: Path | bytes) -> xarray.Dataset:
    source = content if isinstance(content, Path) else io.BytesIO(content)
    with quietly():
        return xarray.open_dataset(source, engine="scipy", decode_cf=False)


def _classic_arrays(content: Path | bytes) -> dict[str, Labelled]:
    def fetch(name: str) -> Any:
        with _classic(content) as dataset:
            return dataset.variables[name].values

    with _classic(content) as dataset:
        return {
            str(name): Labelled(
                each.shape, each.dtype, tuple(map(str, each.dims)), each.attrs, functools.partial(fetch, str(name))
            )
            for name, each in dataset.variables.items()
        }


def _hdf5(content: Path | bytes) -> Any:
    import h5py

    return h5py.File(content if isinstance(content, Path) else io.BytesIO(content), "r")


def _hdf5_arrays(content: Path | bytes) -> dict[str, Labelled]:
    """xarray's engines refuse a whole group if one array of it is not as NetCDF would have written it."""
    import h5py

    found: dict[str, Labelled] = {}

    def fetch(path: str) -> Any:
        with _hdf5(content) as file:
            return file[path][()]

    def add(path: str, _link: object) -> None:
        node = file.get(path)
        if not isinstance(node, h5py.Dataset) or node.shape is None:
            return
        attributes = {key: _plain(node.attrs[key]) for key in _MEANINGFUL if key in node.attrs}
        if not str(attributes.pop("NAME", "")).startswith(_BARE_DIMENSION):
            array = Labelled(node.shape, node.dtype, _dims(node), attributes, functools.partial(fetch, path))
            found[path.replace(_RENAMED, "")] = array

    with _hdf5(content) as file:
        file.visititems_links(add)
    return found


def _dims(node: Any) -> tuple[str, ...]:
    """An axis is named by its dimension scale, or else by its label."""
    if node.is_scale and node.ndim == 1:
        return (posixpath.basename(node.name),)
    names = [posixpath.basename(axis[0].name) if len(axis) else axis.label for axis in node.dims]
    return tuple(name or f"axis_{k}" for k, name in enumerate(names)) if any(names) else ()


def _plain(value: Any) -> Any:
    """NetCDF-4 keeps a number as an array of one, and text as bytes."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
