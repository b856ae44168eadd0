"""An ensemble's series, or those of a sweep of ensembles, as the variables of a lazy Dataset."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.batch.points import Point
from ti_flows.batch.stacking import ROUNDING, compact
from ti_flows.store.format.ensemble import COUNTED, SAVED, SNAPSHOT, STATUS, Fate
from ti_flows.store.format.series import STEP, TIME
from xarray.backends import BackendArray
from xarray.core import indexing

_MOST_COMPARED = 1 << 22
Indices = list[NDArray[np.int64]]


class _Computed(BackendArray):
    """`read` takes the indices along each axis."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[Indices], NDArray[Any]]) -> None:
        self.shape, self.dtype, self._read = shape, dtype, read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        def read(key: tuple[Any, ...]) -> NDArray[Any]:
            wanted = [np.atleast_1d(np.arange(size)[index]) for size, index in zip(self.shape, key, strict=True)]
            lengths = [len(indices) for indices, index in zip(wanted, key, strict=True) if not np.isscalar(index)]
            return np.asarray(self._read(wanted), self.dtype).reshape(lengths)

        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, read)


def computed(
    sizes: Mapping[Any, int], dtype: Any, read: Callable[[Indices], NDArray[Any]], attributes: Mapping[Any, Any]
) -> xarray.Variable:
    lazy = indexing.LazilyIndexedArray(_Computed(tuple(sizes.values()), np.dtype(dtype), read))
    return xarray.Variable(tuple(sizes), lazy, dict(attributes))


def part_of(variable: xarray.Variable, wanted: Mapping[Any, NDArray[np.int64]]) -> xarray.Variable:
    return variable.isel({dim: compact(wanted[dim]) for dim in variable.dims if dim in wanted}).compute()


def _masked(variable: xarray.Variable, is_there: Callable[[Mapping[Any, Any]], xarray.Variable]) -> xarray.Variable:
    """With NaN where there is no snapshot. The store has 0 there if the array is of integers."""

    def read(indices: Indices) -> NDArray[Any]:
        wanted = dict(zip(variable.dims, indices, strict=True))
        values = xarray.DataArray(part_of(variable, wanted).astype(dtype))
        return values.where(xarray.DataArray(is_there(wanted))).values

    dtype = variable.dtype if variable.dtype.kind == "f" else np.dtype(np.float64)
    return computed(variable.sizes, dtype, read, variable.attrs)


def _fates(status: store.Status, stored: NDArray[Any]) -> tuple[NDArray[np.str_], NDArray[np.bool_]]:
    """Each member's status, and whether it has begun. The head knows better than chunks that came after it."""
    ensemble = status.head.ensemble
    assert ensemble
    words, begun = np.array(["pending", "finished", "failed", status.state]), np.ones(stored.shape, bool)
    if ensemble.done < ensemble.size:
        stored, under_way = stored.copy(), ensemble.places(np.arange(ensemble.done, ensemble.begun))
        stored[under_way] = np.where(stored[under_way] == Fate.FAILED, Fate.FAILED, len(Fate))
        waiting = ensemble.places(np.arange(ensemble.begun, ensemble.size))
        stored[waiting], begun[waiting] = Fate.PENDING, False
    return words[stored], begun


def open_ensemble(status: store.Status, name: str) -> xarray.Dataset:
    ensemble = status.head.ensemble
    assert ensemble
    data = store.open_series(status.output, name, head=status.head, chunks=None)
    if STATUS not in data.coords:  # Nothing has been committed.
        return data.assign_coords(status=(ensemble.dims, np.full(ensemble.shape, "pending")))
    words, begun = _fates(status, data[STATUS].values)
    saved = xarray.Variable(ensemble.dims, data[SAVED].values * begun)
    along = SNAPSHOT if SNAPSHOT in data.dims else STEP
    if COUNTED in data.coords:
        counted = data[COUNTED].variable.load()
        is_whole, has_any = bool(counted.all()), counted.any(along)

        def has_snapshot(wanted: Mapping[Any, Any]) -> xarray.Variable:
            return part_of(counted, wanted) > 0
    else:
        is_whole, has_any = bool((saved >= data.sizes[along]).all()), xarray.Variable(ensemble.dims, begun)
        has_any = has_any & ((saved > 0) | xarray.Variable(ensemble.dims, words != "failed"))

        def has_snapshot(wanted: Mapping[Any, Any]) -> xarray.Variable:
            return xarray.Variable(along, wanted[along]) < part_of(saved, wanted)

    for key in [*data.data_vars, *{STEP, TIME} & data.coords.keys() - data.sizes.keys()]:
        variable = data.variables[key]
        if along in variable.dims and not is_whole:
            data[key] = _masked(variable, has_snapshot)
        elif along not in variable.dims and not has_any.all() and data.sizes[along]:
            data[key] = _masked(variable, lambda wanted: part_of(has_any, wanted))
    texts = {key: (data[key].dims, np.array(labels)) for key, labels in ensemble.texts.items()}
    data = data.set_coords({STEP, TIME} & data.variables.keys())
    return data.assign_coords({STATUS: (ensemble.dims, words), SAVED: saved, **texts})


def _common(label: xarray.DataArray, along: str) -> NDArray[np.float64] | None:
    """The one row of which those of all members are parts, if there is one."""
    if not 0 < label.size <= _MOST_COMPARED:
        return None
    rows = label.transpose(..., along).values.reshape(-1, label.sizes[along])
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    return np.asarray(high) if np.allclose(low, high, rtol=ROUNDING, atol=0) else None


def with_common_labels(data: xarray.Dataset) -> xarray.Dataset:
    """Where the members agree in their steps or their times, those are one row, as in a single run."""
    steps = _common(data[STEP], SNAPSHOT) if SNAPSHOT in data.dims else None
    if steps is not None and (steps == steps.round()).all():  # Over seeds, they are means.
        data = data.drop_vars(STEP).rename_dims({SNAPSHOT: STEP}).assign_coords({STEP: steps.astype(np.int64)})
    along = SNAPSHOT if SNAPSHOT in data.dims else STEP
    if TIME in data.coords and along in data[TIME].dims and (times := _common(data[TIME], along)) is not None:
        data = data.assign_coords({TIME: (along, times, data[TIME].attrs)})
    return data


def _stacked(
    variables: Sequence[xarray.Variable | None],
    steps: Sequence[NDArray[np.int64]],
    grid: Mapping[str, int],
    length: int,
) -> xarray.Variable:
    """`steps` says where each point's snapshots lie among `length`."""
    present = [each for each in variables if each is not None]
    sizes = {dim: length if dim == STEP else max(each.sizes[dim] for each in present) for dim in present[0].dims}
    dtype = np.result_type(*(each.dtype for each in present))
    is_text = dtype.kind == "U"
    if dtype.kind in "biu" and (len(present) < len(variables) or any(each.sizes != sizes for each in present)):
        dtype = np.dtype(np.float64)

    def read(indices: Indices) -> NDArray[Any]:
        numbers = np.ravel_multi_index(np.ix_(*indices[: len(grid)]), tuple(grid.values())).ravel()
        inner = dict(zip(sizes, indices[len(grid) :], strict=True))
        fill = "pending" if is_text else math.nan if dtype.kind == "f" else 0
        values = np.full([len(numbers), *map(len, inner.values())], fill, dtype)
        for row, number in enumerate(numbers.tolist()):
            if (variable := variables[number]) is not None:
                own = {dim: steps[number] if dim == STEP else np.arange(variable.sizes[dim]) for dim in sizes}
                has = {dim: np.isin(inner[dim], own[dim]) for dim in sizes}
                wanted = {dim: np.searchsorted(own[dim], inner[dim][has[dim]]) for dim in sizes}
                values[row][np.ix_(*has.values())] = part_of(variable, wanted).values
        return values

    return computed({**grid, **sizes}, dtype, read, present[0].attrs)


def stack_ensembles(
    points: Sequence[Point], name: str, grid: Mapping[str, int]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The saved arrays and their coordinates."""
    opened = [open_ensemble(store.status(each.output), name) if each.is_ensemble else None for each in points]
    sets = [data if data is not None and SAVED in data.coords else None for data in opened]
    if not (begun := [data for data in sets if data is not None]):
        return {}, {STATUS: (tuple(grid), np.reshape([point.status for point in points], tuple(grid.values())))}
    if is_ragged := any(SNAPSHOT in data.dims for data in begun):
        sets = [data if data is None or SNAPSHOT in data.dims else _by_snapshot(data) for data in sets]
    rows = [np.empty(0, np.int64) if data is None or is_ragged else data[STEP].values for data in sets]
    steps = np.unique(np.concatenate(rows))
    places = [np.searchsorted(steps, row) for row in rows]
    fullest = max((data for data in sets if data is not None), key=lambda data: data[STATUS].size)
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {} if is_ragged else {STEP: steps}
    for key, own in ((str(key), own) for key, own in fullest.variables.items() if key not in coords):
        found = [None if data is None else data.variables.get(key) for data in sets]
        is_label = key in fullest.coords and key not in (STATUS, SAVED, COUNTED, STEP, TIME) and own.ndim == 1
        if is_label and all(each is None or np.array_equal(each, own[: each.size]) for each in found):
            coords[key] = own
        else:
            (coords if key in fullest.coords else variables)[key] = _stacked(found, places, grid, len(steps))
    return variables, coords


def _by_snapshot(data: xarray.Dataset) -> xarray.Dataset:
    like = data[COUNTED if COUNTED in data.coords else STATUS].variable
    sizes = {**like.sizes, STEP: data.sizes[STEP]}
    steps = np.broadcast_to(data[STEP].values.astype(float), tuple(sizes.values()))
    dims = tuple(SNAPSHOT if dim == STEP else dim for dim in sizes)
    return data.drop_vars(STEP).rename_dims({STEP: SNAPSHOT}).assign_coords({STEP: (dims, steps)})
