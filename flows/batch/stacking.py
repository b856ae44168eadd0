"""One array of every point of a sweep, as one. It is NaN where a point has no such snapshot, or has a smaller array."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.series import MAIN, STEP, TIME
from xarray.backends import BackendArray
from xarray.core import indexing

ROUNDING = 1e-12
"""Clocks that land on the same stop by different steps may differ by this part of their value."""


@dataclass(frozen=True)
class Point:
    """One series of a point's store."""

    output: str
    status: str
    series: str = MAIN
    series_names: Sequence[str] = ()
    steps: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    arrays: Mapping[str, ArraySpec] = field(default_factory=dict)
    """All but `step`."""
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The values of those that are coordinates."""
    is_timed: bool = False


def read_point(output: str, name: str, *, failed: bool) -> Point:
    try:
        status = store.status(output)
    except store.NotAStore:
        return Point(output, "failed" if failed else "pending")
    except store.Damaged:
        return Point(output, "damaged")
    state, names = "failed" if failed and status.state != "finished" else status.state, store.series_names(status.head)
    if (series := status.head.groups.get(name)) is None or STEP not in series.variables:
        return Point(output, state, name, names if status.head.identity.facts else ())
    arrays = series.published

    def read(array: str) -> NDArray[Any]:
        (length,), dtype = arrays[array].shape, arrays[array].dtype
        return np.asarray(store.open_series_array(output, array, name)[:length]) if length else np.empty(0, dtype)

    coordinates = [key for key, each in series.fixed.items() if each.is_coordinate] + [TIME] * series.has_clock
    labels, steps = {key: read(key) for key in coordinates if key in arrays}, read(STEP)
    del arrays[STEP]
    return Point(output, state, name, names, steps, arrays, labels, series.is_timed)


def padded(rows: Sequence[NDArray[Any]], places: Sequence[NDArray[np.int64]], size: int) -> NDArray[Any]:
    """A table with each row's values at its places."""
    if all(len(row) == size for row in rows):
        return np.stack(rows)
    table = np.full((len(rows), size), np.nan)
    for line, row, where in zip(table, rows, places, strict=True):
        line[where] = row
    return table


def common_to(rows: Sequence[NDArray[Any]], places: Sequence[NDArray[np.int64]], size: int) -> NDArray[Any] | None:
    """The one row of which all these are parts, if there is one."""
    dtype = np.result_type(*[row for row in rows if len(row)] or rows)
    common, is_known = np.zeros(size, dtype), np.zeros(size, bool)
    for row, where in zip(rows, places, strict=True):
        seen, tolerance = is_known[where], ROUNDING * (dtype.kind == "f")
        if not np.allclose(common[where[seen]], row[seen], rtol=tolerance, atol=0, equal_nan=True):
            return None
        common[where[~seen]], is_known[where] = row[~seen], True
    return common if is_known.all() else None


class Stacked(BackendArray):
    """`places` says where each point's snapshots lie along the first axis of `shape`. An array saved once has none."""

    def __init__(
        self,
        name: str,
        points: Sequence[Point],
        places: Sequence[NDArray[np.int64]] | None,
        grid: tuple[int, ...],
        shape: tuple[int, ...],
    ) -> None:
        self.name, self.points, self.places, self.grid = name, points, places, grid
        self.shape = (*grid, *shape)
        specs = [point.arrays[name] for point in points if name in point.arrays]
        self.dtype = np.result_type(*{spec.dtype for spec in specs})
        if self.dtype.kind != "f" and (len(specs) < len(points) or any(spec.shape != shape for spec in specs)):
            self.dtype = np.dtype(np.float64)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        wanted = [np.atleast_1d(np.arange(size)[index]) for size, index in zip(self.shape, key, strict=True)]
        values = np.full([len(indices) for indices in wanted], np.nan if self.dtype.kind == "f" else 0, self.dtype)
        outer, inner = wanted[: len(self.grid)], wanted[len(self.grid) :]
        for at in itertools.product(*(range(len(indices)) for indices in outer)):
            index = [indices[i] for indices, i in zip(outer, at, strict=True)]
            of_point: Any = (*at, ...)  # A view, even of a scalar.
            self._read_point(int(np.ravel_multi_index(index, self.grid)), inner, values[of_point])
        return values.reshape([n for n, index in zip(values.shape, key, strict=True) if not np.isscalar(index)])

    def _read_point(self, number: int, indices: list[NDArray[Any]], into: NDArray[Any]) -> None:
        point = self.points[number]
        if self.name not in point.arrays:
            return
        present = [index < size for index, size in zip(indices, point.arrays[self.name].shape, strict=True)]
        if self.places:
            present[0] = np.isin(indices[0], self.places[number])
            indices = [np.searchsorted(self.places[number], indices[0]), *indices[1:]]
        selection = tuple(compact(index[mask]) for index, mask in zip(indices, present, strict=True))
        if all(mask.any() for mask in present):
            array = store.open_series_array(point.output, self.name, point.series)
            into[np.ix_(*present)] = array.oindex[selection] if selection else array[...]


def compact(indices: NDArray[Any]) -> slice | NDArray[Any]:
    """Zarr reads a slice much faster than a list."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices
