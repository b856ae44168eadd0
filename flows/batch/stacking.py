"""One array of every point of a sweep, as one. It is NaN where a point has no such snapshot, or has a smaller array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.batch.points import Point
from xarray.backends import BackendArray
from xarray.core import indexing

ROUNDING = 1e-12
"""Clocks that land on the same stop by different steps may differ by this part of their value."""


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
    pairs = {(id(row), id(where)): (row, where) for row, where in zip(rows, places, strict=True)}
    dtype = np.result_type(*{row.dtype for row in rows if len(row)} or [rows[0].dtype])
    common, is_known = np.zeros(size, dtype), np.zeros(size, bool)
    for row, where in pairs.values():
        seen, tolerance = is_known[where], ROUNDING * (dtype.kind == "f")
        if not np.allclose(common[where[seen]], row[seen], rtol=tolerance, atol=0, equal_nan=True):
            return None
        common[where[~seen]], is_known[where] = row[~seen], True
    return common if is_known.all() else None


@dataclass(frozen=True)
class _Cut:
    """What a read takes of a point's array, as Zarr and as NumPy index it, and where that goes."""

    selection: tuple[Any, ...]
    mesh: tuple[Any, ...]
    into: tuple[Any, ...]

    @classmethod
    def of(cls, indices: list[NDArray[Any]], shape: tuple[int, ...], places: NDArray[Any] | None) -> "_Cut | None":
        present = [index < size for index, size in zip(indices, shape, strict=True)]
        if places is not None:
            present[0] = np.isin(indices[0], places)
            indices = [np.searchsorted(places, indices[0]), *indices[1:]]
        if not all(mask.any() for mask in present):
            return None
        taken = [index[mask] for index, mask in zip(indices, present, strict=True)]
        return cls(tuple(map(compact, taken)), np.ix_(*taken), np.ix_(*present))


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
        outer, inner = wanted[: len(self.grid)], wanted[len(self.grid) :]
        numbers = np.ravel_multi_index(np.ix_(*outer), self.grid).ravel().tolist()
        values = np.full([len(numbers), *map(len, inner)], np.nan if self.dtype.kind == "f" else 0, self.dtype)
        cuts: dict[object, _Cut | None] = {}
        for row, number in enumerate(numbers):
            point, places = self.points[number], self.places[number] if self.places else None
            if self.name not in point.arrays:
                continue
            shape = point.arrays[self.name].shape
            if (kind := (shape, id(places))) not in cuts:
                cuts[kind] = _Cut.of(inner, shape, places)
            if cut := cuts[kind]:
                values[row, *cut.into] = self._read_point(point, cut)
        lengths = [len(indices) for indices, index in zip(wanted, key, strict=True) if not np.isscalar(index)]
        return values.reshape(lengths)

    def _read_point(self, point: Point, cut: _Cut) -> Any:
        if self.name in point.values:
            return point.values[self.name][cut.mesh]
        array = store.open_series_array(point.output, self.name, point.series)
        return array.oindex[cut.selection] if cut.selection else array[...]


def compact(indices: NDArray[Any]) -> slice | NDArray[Any]:
    """Zarr reads a slice much faster than a list."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices
