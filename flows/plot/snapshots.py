"""What an array is taken to be, by its shape, and as much of one snapshot as a picture can show."""

import enum
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows.plot.selection import Point

Numbers = NDArray[np.float64]

_MOST_CELLS = 512  # along an axis
_MOST_PARTICLES = 50_000
_MOST_SAMPLES = 4000  # on a line
_WIDEST_ELEMENT = 4


class Kind(enum.Enum):
    SCALARS = enum.auto()
    PROFILE = enum.auto()
    PARTICLES = enum.auto()
    GRID = enum.auto()


def _thinned(extent: int, most: int) -> slice:
    return slice(None, None, math.ceil(extent / most))


def span(samples: Iterable[Numbers]) -> tuple[float, float]:
    """The least and the greatest finite value, moved apart if they are equal."""
    low, high = math.inf, -math.inf
    for sample in samples:
        finite = sample[np.isfinite(sample)]
        low, high = min(low, finite.min(initial=math.inf)), max(high, finite.max(initial=-math.inf))
    if low >= high:
        middle = low if low == high else 0.0
        return middle - max(abs(middle) / 20, 0.5), middle + max(abs(middle) / 20, 0.5)
    return float(low), float(high)


class Snapshots:
    def __init__(self, name: str, array: xarray.DataArray) -> None:
        self._array = array.variable
        own = [str(dim) for dim in array.dims[array.dims.index("step") + 1 :]]
        self._index: dict[str, Any] = {dim: 0 for dim in own if array.sizes[dim] == 1}
        self.dims = [dim for dim in own if dim not in self._index]
        self.extents = [array.sizes[dim] for dim in self.dims]
        self._elements: list[str] = []
        self.name = self.label = name
        if len(self.dims) == 2 and self.extents[1] <= 3:
            self.kind = Kind.PARTICLES
            self._index |= {self.dims[0]: _thinned(self.extents[0], _MOST_PARTICLES), self.dims[1]: slice(2)}
        elif len(self.dims) >= 2:
            self.kind = Kind.GRID
            self._take_plane()
        elif math.prod(self.extents) > _WIDEST_ELEMENT:
            self.kind = Kind.PROFILE
            self._index[self.dims[0]] = _thinned(self.extents[0], _MOST_SAMPLES)
        else:
            self.kind = Kind.SCALARS
        if units := array.attrs.get("units"):
            self.label += f" ({units})"

    def _take_plane(self) -> None:
        """Leaves two `dims`, the vertical one first."""
        sizes = dict(zip(self.dims, self.extents, strict=True))
        while len(self.dims) > 2 and sizes[self.dims[-1]] <= _WIDEST_ELEMENT:
            self._elements.append(self.dims.pop())
        if self._elements:
            self.label = f"|{self.label}|"
        plane = ["y", "x"] if {"x", "y"} <= set(self.dims) else self.dims[:2]
        for dim in self.dims:
            self._index[dim] = _thinned(sizes[dim], _MOST_CELLS) if dim in plane else sizes[dim] // 2
            self.label += "" if dim in plane else f", {dim}={self._index[dim]}"
        self.dims = plane[::-1] if plane[0] == "x" or plane[1] == "y" else plane
        self.extents = [sizes[dim] for dim in self.dims]

    @property
    def positions(self) -> NDArray[np.int64]:
        """Of a profile's numbers."""
        return np.arange(0, self.extents[0], self._index[self.dims[0]].step)

    def at(self, point: Point, row: int) -> Numbers:
        chosen = self._array.isel(self._index | point.index | {"step": row}).load()
        if self.kind is not Kind.GRID:
            return np.asarray(chosen.values, np.float64)
        values = np.asarray(chosen.transpose(*self.dims, ...).values, np.float64)
        return np.hypot.reduce(values.reshape(*values.shape[:2], -1), axis=2) if self._elements else values

    def history(self, point: Point, rows: int) -> Numbers:
        """Of scalars: a column for each, through the first `rows` snapshots."""
        chosen = self._array.isel(self._index | point.index | {"step": slice(rows)})
        return np.asarray(chosen.values, np.float64).reshape(rows, -1)
