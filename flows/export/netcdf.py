"""NetCDF-4 that follows the CF conventions."""

import itertools
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray
from ti_flows.batch.choosing import units_of
from ti_flows.export.source import along, has_time_axis
from ti_flows.store.format.arrays import chunks_for

BLOCK_BYTES = 8 << 20
"""Small snapshots are copied this much at a time, and larger ones one by one."""
_CHUNK_BYTES = 1 << 20
_MARK = "ti_flows_export"
_LONG_NAMES = {"time": "simulated time", "step": "step number", "status": "state of the run"}
_DATED = {"standard_name": "time", "axis": "T", "calendar": "standard", "units_metadata": "leap_seconds: none"}
# Other coordinates get no `axis`, since CF's tools would take them for longitudes and latitudes.
_GEOGRAPHIC = {
    "degrees_east": {"standard_name": "longitude", "axis": "X"},
    "degrees_north": {"standard_name": "latitude", "axis": "Y"},
}


def mark_of(file: Path) -> object:
    try:
        with h5py.File(file, "r", locking=False) as opened:
            mark = opened.attrs.get(_MARK)
    except OSError:
        return None
    return mark.decode(errors="replace") if isinstance(mark, bytes) else mark


def write(data: xarray.Dataset, file: Path, mark: str, attributes: Mapping[str, str]) -> None:
    record = along(data)
    if has_time_axis(data) and " since " in (units_of(data["time"]) or ""):
        # CF takes only a time that is counted from a date for a dimension.
        data, record = data.drop_indexes("time", errors="ignore").swap_dims(step="time"), "time"
    if not data.status.dims:
        data = data.drop_vars("status")
    made = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} ti-flows export"
    # With no cache, HDF5 keeps no chunks of the arrays that are done.
    with h5netcdf.File(file, "w", rdcc_nbytes=0) as out:
        described = {"Conventions": "CF-1.11", **attributes, "history": made, _MARK: mark}
        out.attrs.update({key: _text(value) for key, value in described.items()})
        out.dimensions = {**data.sizes, record: None}
        out.resize_dimension(record, data.sizes[record])
        for name in map(str, [*data.coords, *data.data_vars]):
            _copy(data, name, out, record)


def _text(value: str) -> Any:
    """Characters, as in classic NetCDF, which more programs read than strings. They cannot be beyond ASCII here."""
    return np.bytes_(value) if value.isascii() and len(value) < 60_000 else value


def _copy(data: xarray.Dataset, name: str, out: Any, record: str) -> None:
    array = data[name]
    dims = tuple(map(str, array.dims))
    if array.dtype.kind in "UOT":
        # CF wants numbers in a variable that has its dimension's name, but xarray selects by these labels.
        variable = out.create_variable(name, dims, h5py.string_dtype())
        variable[...] = array.values.astype(object)
    else:
        # NetCDF has neither halves nor booleans.
        dtype = np.dtype({"float16": "f4", "bool": "i1"}.get(array.dtype.name, array.dtype))
        may_be_missing = dtype.kind == "f" and dims != (name,)
        variable = out.create_variable(
            name,
            dims,
            dtype,
            fillvalue=dtype.type("nan") if may_be_missing else None,
            chunks=_chunks(array, record, dtype),
        )
        for block in _blocks(array, record):
            variable[block] = np.asarray(array.variable[block].values, dtype)
    for key, value in _attributes(data, name, record).items():
        variable.attrs[key] = _text(value) if isinstance(value, str) else value


def _rows(array: xarray.DataArray, record: str, most_bytes: int) -> tuple[int, int]:
    """The axis of the snapshots, and how many snapshots fit."""
    axis = array.dims.index(record)
    frame = math.prod(array.shape[axis + 1 :]) * array.dtype.itemsize
    return axis, min(max(most_bytes // frame, 1), array.shape[axis])


def _chunks(array: xarray.DataArray, record: str, dtype: np.dtype[Any]) -> tuple[int, ...] | None:
    if record not in array.dims:
        return None
    axis, rows = _rows(array, record, _CHUNK_BYTES)
    pieces = math.ceil(array.shape[axis] / rows)  # HDF5 stores the last chunk whole, so they are made near-equal.
    return (*[1] * axis, math.ceil(array.shape[axis] / pieces), *chunks_for(array.shape[axis + 1 :], dtype.name))


def _blocks(array: xarray.DataArray, record: str) -> Iterator[tuple[Any, ...]]:
    if record not in array.dims:
        points = array.shape[: len(array.status.dims)] if "status" in array.coords else ()
        yield from ((*point, ...) for point in np.ndindex(points))
        return
    axis, rows = _rows(array, record, BLOCK_BYTES)
    for point, start in itertools.product(np.ndindex(array.shape[:axis]), range(0, array.shape[axis], rows)):
        yield (*point, slice(start, min(start + rows, array.shape[axis])))


def _attributes(data: xarray.Dataset, name: str, record: str) -> dict[str, Any]:
    array, is_coordinate = data[name], name in data.coords
    attributes: dict[str, Any] = {"long_name": _LONG_NAMES.get(name, name) if is_coordinate else name}
    if units := units_of(array):
        attributes["units"] = units
    if array.dtype == bool:
        attributes |= {"flag_values": np.array([0, 1], "i1"), "flag_meanings": "false true", "dtype": "bool"}
    if name == record == "time":
        attributes |= _DATED
    if array.dims == (name,):
        attributes |= _GEOGRAPHIC.get(units or "", {})
    if not is_coordinate and (others := [str(each) for each in array.coords if each not in array.dims]):
        attributes["coordinates"] = " ".join(others)
    return attributes
