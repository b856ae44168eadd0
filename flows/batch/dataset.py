"""A run's or a sweep's results as one lazy xarray Dataset."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.batch.ensembles import open_ensemble, stack_ensembles, with_common_labels
from ti_flows.batch.manifest import Manifest, read_manifest
from ti_flows.batch.points import Point
from ti_flows.batch.stacking import Stacked, common_to, padded
from ti_flows.batch.summary import read_points, result_stamp
from ti_flows.job.fit import ITERATION
from ti_flows.job.model import SweepAxis, spell
from ti_flows.store.format.after import AFTER
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.ensemble import OWN_NAMES, SNAPSHOT
from ti_flows.store.format.series import MAIN, STEP
from ti_flows.store.reading.after import open_after
from ti_flows.store.reading.series import no_such_series
from xarray.backends import BackendEntrypoint
from xarray.core import indexing


def fit_of(output: str) -> str:
    if not store.read_head(fit := store.join(location := store.absolute(output), store.FIT)):
        raise store.NotAStore(f"{location} has no fit. Run a job with that key.")
    return fit


def open_output(
    output: str | os.PathLike[str], name: str = MAIN, *, by_step: bool = False, **options: Any
) -> xarray.Dataset:
    """With `by_step`, a sweep is along every step that some point has, even if its snapshots are timed.

    Each point then has its own `time`, which is NaN at the steps of which it has no snapshot.
    """
    location = store.absolute(output)
    if name == AFTER:
        return _indexed(open_after(location, result_stamp(location), **options))
    if name == store.FIT:
        return open_output(fit_of(location), **options).rename({STEP: ITERATION})
    if (manifest := read_manifest(location)) is None:
        status = store.status(location)
        if status.head.ensemble:
            return _indexed(with_common_labels(open_ensemble(status, name)))
        return store.open_series(location, name, **options).assign_coords(status=status.state)
    return xarray.open_dataset(location, engine=_SweepBackend, sweep=(manifest, name, by_step), cache=False)


def _indexed(data: xarray.Dataset) -> xarray.Dataset:
    """So that `.sel` works on zipped params, as it did in the Dataset that `after` was given."""
    for name, label in list(data.coords.items()):
        if label.dims == ("point",) and name not in OWN_NAMES and name not in data.xindexes:
            data = data.set_xindex([name])
    return data


class _SweepBackend(BackendEntrypoint):
    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None, **options: Any) -> xarray.Dataset:
        manifest, name, by_step = options["sweep"]
        return open_sweep(filename_or_obj, manifest, name, by_step=by_step)

    open_dataset_parameters = ("filename_or_obj", "drop_variables", "sweep")


def open_sweep(location: str, manifest: Manifest, name: str = MAIN, *, by_step: bool = False) -> xarray.Dataset:
    points = read_points(location, manifest, name)
    if (names := {each: None for point in points for each in point.series_names}) and name not in names:
        raise no_such_series(location, name, names)
    axes = manifest.sweep.axes
    arrays = {key: spec for point in points for key, spec in point.arrays.items()}
    taken = {*arrays, *(dim for spec in arrays.values() for dim in spec.dims), SNAPSHOT}
    labels = {key: f"{key}_param" if key in taken else key for axis in axes for key in axis.names}
    grid = {labels[axis.names[0]] if len(axis.names) == 1 else "point": len(axis.rows) for axis in axes}
    if are_ensembles := any(point.is_ensemble for point in points):
        variables, coords = stack_ensembles(points, name, grid)
    else:
        variables, coords = _variables(points, arrays, grid, by_step)
        coords["status"] = (tuple(grid), np.reshape([point.status for point in points], tuple(grid.values())))
    for dim, axis in zip(grid, axes, strict=True):
        coords |= {labels[key]: (dim, _coordinate(axis, key)) for key in axis.names}
    dataset = xarray.Dataset(variables, coords, {"title": manifest.name})
    if are_ensembles:
        return _indexed(with_common_labels(dataset))
    for axis in axes:
        for key in axis.names if len(axis.names) > 1 else ():
            dataset = dataset.set_xindex(labels[key])
    return dataset


def _variables(
    points: Sequence[Point], arrays: Mapping[str, ArraySpec], grid: Mapping[str, int], by_step: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The saved arrays and their coordinates."""
    along, places, steps = _line_up(points, grid, by_step)
    sizes = {along: steps.sizes[along]}
    for name, spec in ((name, spec) for point in points for name, spec in point.arrays.items()):
        for dim, size in zip(arrays[name].dims, spec.shape, strict=True):
            if dim != STEP:
                sizes[dim] = max(sizes.get(dim, 0), size)
    variables, coords = {}, {STEP: steps}
    for name, spec in arrays.items():
        dims = tuple(along if dim == STEP else dim for dim in spec.dims)
        shape, attributes = tuple(sizes[dim] for dim in dims), _attributes(points, name)
        if any(name in point.labels for point in points):
            rows = places if along in dims else None
            may_share = not (by_step and rows)
            coords[name] = _label(points, name, rows, grid, dims[0], shape[0], attributes, may_share=may_share)
        else:
            stacked = Stacked(name, points, places if along in dims else None, tuple(grid.values()), shape)
            variables[name] = xarray.Variable((*grid, *dims), indexing.LazilyIndexedArray(stacked), attributes)
    return variables, coords


def _line_up(
    points: Sequence[Point], grid: Mapping[str, int], by_step: bool
) -> tuple[str, list[NDArray[np.int64]], xarray.Variable]:
    """The dimension of the snapshots, where each point's lie along it, and their steps."""
    distinct = {id(point.steps): point.steps for point in points}  # The summary has one array for all that are equal.
    longest = max(distinct.values(), key=len)
    are_in_step = all(np.array_equal(each, longest[: len(each)]) for each in distinct.values())
    if by_step or are_in_step or not any(point.is_timed for point in points):
        steps = np.unique(np.concatenate(list(distinct.values())))
        found = {key: np.searchsorted(steps, each) for key, each in distinct.items()}
        return STEP, [found[id(point.steps)] for point in points], xarray.Variable(STEP, steps)
    places = [np.arange(len(point.steps)) for point in points]
    table = padded([point.steps for point in points], places, len(longest))
    return SNAPSHOT, places, xarray.Variable((*grid, SNAPSHOT), table.reshape(*grid.values(), -1))


def _label(
    points: Sequence[Point],
    name: str,
    places: Sequence[NDArray[np.int64]] | None,
    grid: Mapping[str, int],
    dim: str,
    size: int,
    attributes: Mapping[str, str],
    *,
    may_share: bool,
) -> xarray.Variable:
    """A coordinate. It has the sweep's dimensions too, unless it is true of every value that some point has."""
    values = [point.labels.get(name, np.empty(0)) for point in points]
    counting = {length: np.arange(length) for length in set(map(len, values))}
    where = [places[k] if places and len(each) else counting[len(each)] for k, each in enumerate(values)]
    is_everywhere = all(name in point.labels for point in points if len(point.steps))
    if may_share and is_everywhere and (common := common_to(values, where, size)) is not None:
        return xarray.Variable(dim, common, attributes)
    return xarray.Variable((*grid, dim), padded(values, where, size).reshape(*grid.values(), size), attributes)


def _attributes(points: Sequence[Point], name: str) -> dict[str, str]:
    """Points that were run at different times may have been given different units."""
    by_units = {point.arrays[name].units: point.arrays[name] for point in points if name in point.arrays}
    return dict(by_units.popitem()[1].metadata()["attributes"]) if len(by_units) == 1 else {}


def _coordinate(axis: SweepAxis, name: str) -> list[Any]:
    """A vector or a matrix is labelled with its text, because a label must be a scalar."""
    values = [row[axis.names.index(name)] for row in axis.rows]
    return [spell(value) if isinstance(value, tuple) else value for value in values]
