"""A run's or a sweep's results as one lazy xarray Dataset."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.batch.manifest import Manifest, read_manifest
from ti_flows.job.model import SweepAxis, spell
from ti_flows.store.format.arrays import ArraySpec
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing


@dataclass(frozen=True)
class _Point:
    output: str
    status: str
    variables: dict[str, ArraySpec]
    steps: NDArray[np.int64]


def open_output(output: str | os.PathLike[str], name: str = "series", **options: Any) -> xarray.Dataset:
    location = store.absolute(output)
    if (manifest := read_manifest(location)) is None:
        return store.open_series(location, name, **options).assign_coords(status=store.status(location).state)
    return xarray.open_dataset(location, engine=_SweepBackend, manifest=manifest, cache=False)


class _SweepBackend(BackendEntrypoint):
    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None, **options: Any) -> xarray.Dataset:
        return open_sweep(filename_or_obj, options["manifest"])

    open_dataset_parameters = ("filename_or_obj", "drop_variables", "manifest")


def _point(output: str, failed: bool) -> _Point:
    steps = np.empty(0, np.int64)
    try:
        status = store.status(output)
        if status.head.series.count and "step" in status.head.variables:
            steps = np.asarray(store.open_series_array(output, "step")[:])
    except store.NotAStore:
        return _Point(output, "failed" if failed else "pending", {}, steps)
    except store.Damaged:
        return _Point(output, "damaged", {}, steps)
    state = "failed" if failed and status.state != "finished" else status.state
    return _Point(output, state, {name: spec for name, spec in status.head.variables.items() if name != "step"}, steps)


def open_sweep(location: str, manifest: Manifest) -> xarray.Dataset:
    with ThreadPoolExecutor(16 if "://" in location else 1) as pool:
        found = pool.map(lambda name: _point(store.join(location, name), name in manifest.errors), manifest.folders)
        points = list(found)
    axes = manifest.sweep.axes
    dims = tuple(axis.names[0] if len(axis.names) == 1 else "point" for axis in axes)
    grid = tuple(len(axis.rows) for axis in axes)
    steps = np.unique(np.concatenate([point.steps for point in points]))
    variables = {}
    for name, spec in {name: spec for point in points for name, spec in point.variables.items()}.items():
        values = indexing.LazilyIndexedArray(_Stacked(name, points, grid, steps))
        variables[name] = xarray.Variable((*dims, *spec.dims), values, spec.metadata()["attributes"])
    coords: dict[str, Any] = {"step": steps, "status": (dims, np.reshape([point.status for point in points], grid))}
    for dim, axis in zip(dims, axes, strict=True):
        coords |= {name: (dim, _coordinate(axis, name)) for name in axis.names}
    dataset = xarray.Dataset(variables, coords, {"title": manifest.name})
    for axis in axes:
        for name in axis.names if len(axis.names) > 1 else ():
            dataset = dataset.set_xindex(name)
    return dataset


def _coordinate(axis: SweepAxis, name: str) -> list[Any]:
    """A vector or a matrix is labelled with its text, because a label must be a scalar."""
    values = [row[axis.names.index(name)] for row in axis.rows]
    return [spell(value) if isinstance(value, tuple) else value for value in values]


class _Stacked(BackendArray):
    """One array over all points. It is NaN where a point has no such step, or has a smaller array."""

    def __init__(self, name: str, points: list[_Point], grid: tuple[int, ...], steps: NDArray[np.int64]) -> None:
        self.name, self.points, self.grid, self.steps = name, points, grid, steps
        specs = [point.variables[name] for point in points if name in point.variables]
        shapes = {spec.shape[1:] for spec in specs}
        self.shape = (*grid, len(steps), *map(max, zip(*shapes, strict=True)))
        self.dtype = np.dtype(specs[0].dtype)
        is_whole = len(shapes) == 1 and all(len(point.steps) == len(steps) for point in points)
        if self.dtype.kind != "f" and not is_whole:
            self.dtype = np.dtype(np.float64)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        wanted = [np.atleast_1d(np.arange(size)[index]) for size, index in zip(self.shape, key, strict=True)]
        values = np.full([len(indices) for indices in wanted], np.nan if self.dtype.kind == "f" else 0, self.dtype)
        outer, steps, inner = wanted[: len(self.grid)], self.steps[wanted[len(self.grid)]], wanted[len(self.grid) + 1 :]
        for at in itertools.product(*(range(len(indices)) for indices in outer)):
            index = [indices[i] for indices, i in zip(outer, at, strict=True)]
            self._read_point(self.points[np.ravel_multi_index(index, self.grid)], steps, inner, values[at])
        return values.reshape([n for n, index in zip(values.shape, key, strict=True) if not np.isscalar(index)])

    def _read_point(self, point: _Point, steps: NDArray[Any], inner: list[NDArray[Any]], into: NDArray[Any]) -> None:
        if self.name not in point.variables:
            return
        spec = point.variables[self.name]
        present = [np.isin(steps, point.steps), *(i < size for i, size in zip(inner, spec.shape[1:], strict=True))]
        indices = [np.searchsorted(point.steps, steps), *inner]
        selection = tuple(_compact(index[mask]) for index, mask in zip(indices, present, strict=True))
        if all(mask.any() for mask in present):
            into[np.ix_(*present)] = store.open_series_array(point.output, self.name).oindex[selection]


def _compact(indices: NDArray[Any]) -> slice | NDArray[Any]:
    """Zarr reads a slice much faster than a list."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices
