"""What an array is taken to be, by its shape, and as much of one snapshot as a picture can show."""

import enum
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.batch.choosing import DIRECTIONS, WIDEST_ELEMENT, units_of
from ti_flows.messages import with_units
from ti_flows.plot.selection import Point, Saved
from ti_flows.plot.timeline import nearest

Numbers = NDArray[np.float64]

_MOST_CELLS = 512  # along an axis
_MOST_PARTICLES = 50_000
_MOST_SAMPLES = 4000  # on a line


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


def _direction(dim: str) -> int | None:
    return DIRECTIONS.get(dim.lower())


class Snapshots:
    def __init__(self, name: str, saved: Saved) -> None:
        self._array, self.timeline = saved.array, saved.timeline
        self.spread = None if saved.spread is None else Snapshots(name, Saved(saved.spread, saved.timeline))
        self.is_fixed = "step" not in self._array.dims
        """Whether it was saved once."""
        sizes = self._array.sizes
        own = [str(dim) for dim in sizes if dim != "step" and dim not in self._array.status.dims]
        self._index: dict[str, Any] = {dim: 0 for dim in own if sizes[dim] == 1}
        self.dims = [dim for dim in own if dim not in self._index]
        self._elements: list[str] = []
        self.name = self.label = name
        slices = ""
        if len(self.dims) == 2 and sizes[self.dims[1]] <= 3 and not self._is_space(self.dims[1]):
            self.kind = Kind.PARTICLES
            self._index |= {self.dims[0]: _thinned(sizes[self.dims[0]], _MOST_PARTICLES), self.dims[1]: slice(2)}
        elif len(self.dims) >= 2:
            self.kind = Kind.GRID
            slices = self._take_plane()
        elif self.dims and sizes[self.dims[0]] > WIDEST_ELEMENT:
            self.kind = Kind.PROFILE
            self._index[self.dims[0]] = _thinned(sizes[self.dims[0]], _MOST_SAMPLES)
        else:
            self.kind = Kind.SCALARS
        if units := units_of(self._array):
            self.label += f" ({units})"
        self.label += slices

    def _is_space(self, dim: str) -> bool:
        return _direction(dim) is not None or dim in self._array.coords

    def _take_plane(self) -> str:
        """Leaves two `dims`, the vertical one first. Gives words for where the plane cuts the others."""
        sizes, slices = self._array.sizes, ""
        while len(self.dims) > 2 and sizes[self.dims[-1]] <= WIDEST_ELEMENT and not self._is_space(self.dims[-1]):
            self._elements.append(self.dims.pop())
        if self._elements:
            self.label = f"|{self.label}|"
        level = [dim for dim in self.dims if _direction(dim) in (0, 1)]
        plane = level if len(level) == 2 else self.dims[:2]
        for dim in self.dims:
            self._index[dim] = _thinned(sizes[dim], _MOST_CELLS) if dim in plane else sizes[dim] // 2
            if dim not in plane:
                at = self._array[dim][self._index[dim]] if self._array[dim].ndim == 1 else None
                slices += f", {dim}={f'[{self._index[dim]}]' if at is None else with_units(float(at), units_of(at))}"
        first, second = (0.5 if (direction := _direction(dim)) is None else direction for dim in plane)
        self.dims = plane[::-1] if first < second else plane
        return slices

    def axis_label(self, dim: str) -> str:
        units = units_of(self._array[dim]) if dim in self._array.coords else None
        return f"{dim} ({units})" if units else dim

    def units_along(self, dim: str) -> str | None:
        """None if it has no coordinates."""
        return (units_of(self._array[dim]) or "") if dim in self._array.coords else None

    def coordinates(self, point: Point, dim: str) -> Numbers | None:
        """All of them, before thinning. A point of a sweep that has a smaller array than others has fewer."""
        if dim not in self._array.coords:
            return None
        values = np.asarray(self._array[dim].variable.isel(point.index, missing_dims="ignore").values, np.float64)
        return finite if (finite := values[np.isfinite(values)]).size else None

    def size(self, dim: str) -> int:
        return self._array.sizes[dim]

    def thinning(self, dim: str) -> slice:
        thinned: slice = self._index[dim]
        return thinned

    def moment_of(self, point: Point, moment: float) -> float | None:
        """That of the snapshot that stands for a moment."""
        row = None if self.is_fixed else self._row(point, moment)
        rows, moments = self.timeline.of(point.index)
        return None if row is None else float(moments[np.searchsorted(rows, row)])

    def _row(self, point: Point, moment: float) -> int | None:
        rows, moments = self.timeline.of(point.index)
        if not rows.size or (point.params and point.status != "finished" and moment > moments[-1]):
            return None
        position = nearest(moments, moment)
        if point.params and point.status == "finished" and not self.timeline.has_clock:
            # A point that its flag ended lacks the later steps of the others. Reading those costs nothing.
            while position and np.isnan(self._read(point, int(rows[position]))).all():
                position -= 1
        return int(rows[position])

    def _read(self, point: Point, row: int | slice) -> Numbers:
        chosen = self._array.variable.isel(self._index | point.index | {"step": row}, missing_dims="ignore").compute()
        return np.asarray((chosen.transpose(*self.dims, ...) if self.kind is Kind.GRID else chosen).values, np.float64)

    def at(self, point: Point, moment: float) -> Numbers:
        row = 0 if self.is_fixed else self._row(point, moment)
        values = self._read(point, row or 0) * (math.nan if row is None else 1)
        return np.hypot.reduce(values.reshape(*values.shape[:2], -1), axis=2) if self._elements else values

    def history(self, point: Point) -> tuple[Numbers, Numbers]:
        """Of scalars: the moments, and a column for each number."""
        rows, moments = self.timeline.of(point.index)
        values = self._read(point, slice(rows[-1] + 1 if rows.size else 1))
        values = np.tile(values, (len(self.timeline.steps), 1)) if self.is_fixed else values.reshape(len(values), -1)
        return moments, values[rows]
