"""Which arrays, points and steps of an output are drawn."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows.messages import JobError, suggest

MOST_POINTS = 48
MOST_ARRAYS = 12


def spread(count: int, most: int) -> list[int]:
    """At most `most` evenly spaced positions among `count`, with the first and the last."""
    return sorted({round(position) for position in np.linspace(0, count - 1, min(count, most))})


@dataclass(frozen=True)
class Point:
    index: dict[str, int]
    params: dict[str, Any]
    status: str

    @property
    def label(self) -> str:
        params = ", ".join(f"{name}={value}" for name, value in self.params.items())
        return params if self.status == "finished" or not params else f"{params} ({self.status})"


End = tuple[Point, NDArray[np.float64]]
"""A point's last values of an array of scalars."""


@dataclass(frozen=True)
class Selection:
    title: str
    arrays: dict[str, xarray.DataArray]
    steps: list[int]
    points: list[Point]
    """A single run is one point with no params."""
    columns: int | None
    """Where the points form a table, its width."""
    ends: Mapping[str, Sequence[End]] = field(default_factory=dict)
    """By array, what to draw against a param, if that is more than the ends of `points`."""


def _matches(label: Any, text: str) -> bool:
    try:
        return bool(label == float(text))
    except ValueError:
        return str(label).replace(" ", "") == text.replace(" ", "")


def _swept(data: xarray.Dataset) -> list[str]:
    names = (str(name) for name, coordinate in data.coords.items() if set(coordinate.dims) & set(data.status.dims))
    return [name for name in names if name != "status"]


def _narrowed(data: xarray.Dataset, word: str) -> xarray.Dataset:
    name, equals, text = word.partition("=")
    if not equals:
        raise JobError(f"'{word}' is not of the form PARAM=VALUE. To choose an array, write --array {word}.")
    if name not in _swept(data):
        raise JobError(f"'{name}' is not a swept param of this output.{suggest(name, _swept(data))}")
    labels = data[name].values.tolist()
    if not (found := [k for k, label in enumerate(labels) if _matches(label, text)]):
        raise JobError(
            f"No point has {word}. Its values are {', '.join(map(str, labels[:20]))}{', ...' * (len(labels) > 20)}."
        )
    return data.isel({data[name].dims[0]: found})


def _points(data: xarray.Dataset) -> list[Point]:
    dims = [str(dim) for dim in data.status.dims]
    varying = [name for name in _swept(data) if data[name].size > 1]
    indices = list(itertools.product(*map(range, data.status.shape)))
    points = []
    for position in spread(len(indices), MOST_POINTS):
        index = dict(zip(dims, indices[position], strict=True))
        params = {name: data[name].values[index[str(data[name].dims[0])]].item() for name in varying}
        points.append(Point(index, params, str(data.status.values[indices[position]])))
    return points


def select(data: xarray.Dataset, arrays: Sequence[str], step: int | None, words: Sequence[str]) -> Selection:
    """The steps end at `step`."""
    saved = [str(name) for name, array in data.data_vars.items() if array.size]
    if not saved:
        raise JobError("There are no snapshots to draw. A job keeps them with `save`.")
    for name in arrays:
        if name not in saved:
            raise JobError(f"No array named '{name}' was saved.{suggest(name, saved)}")
    steps: list[int] = data.step.values.tolist()
    if step is not None and step not in steps:
        nearest = min(steps, key=lambda each: abs(each - step))
        raise JobError(f"There is no snapshot of step {step}. The nearest is of step {nearest}.")
    for word in words:
        data = _narrowed(data, word)
    points, names, notes = _points(data), arrays or saved[:MOST_ARRAYS], list(words)
    if len(points) < data.status.size:
        notes.append(f"{len(points)} of {data.status.size:,} points")
    if not arrays and len(names) < len(saved):
        notes.append(f"{len(names)} of {len(saved)} arrays")
    if len(points) == 1 and points[0].status != "finished":
        notes.append(points[0].status)
    extents = [extent for extent in data.status.shape if extent > 1]
    is_table = len(extents) > 1 and extents[-1] <= 10 and len(points) == data.status.size
    return Selection(
        title=", ".join(filter(None, [data.attrs.get("title"), *notes])),
        arrays={name: data[name] for name in names},
        steps=steps if step is None else steps[: steps.index(step) + 1],
        points=points,
        columns=extents[-1] if is_table else None,
    )
