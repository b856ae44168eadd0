"""Which arrays, points and steps of an output are drawn."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows.batch.choosing import check_saved, narrowed, saved_arrays, swept
from ti_flows.batch.spread import NOTE, is_band, over_seeds, spread_of, statistics_of
from ti_flows.messages import JobError
from ti_flows.plot.timeline import Timeline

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
class Saved:
    array: xarray.DataArray
    """It has no `step` if it was saved once."""
    timeline: Timeline
    spread: xarray.DataArray | None = None
    """Of a mean over seeds that is drawn as a curve: the standard deviation."""


@dataclass(frozen=True)
class Selection:
    title: str
    arrays: dict[str, Saved]
    points: list[Point]
    """A single run is one point with no params."""
    columns: int | None
    """Where the points form a table, its width."""
    ends: Mapping[str, Sequence[End]] = field(default_factory=dict)
    """By array, what to draw against a param, if that is more than the ends of `points`."""


def saved_in(series: Mapping[str, xarray.Dataset]) -> dict[str, tuple[str, str]]:
    """The series and the array that each name stands for. Those that were saved once come last."""
    found = [(of, name) for of, data in series.items() if data.sizes.get("step") for name in saved_arrays(data)]
    found = [(of, name) for of, name in found if not is_band(series[of], name)]
    names: dict[str, tuple[str, str]] = {}
    for of, name in sorted(found, key=lambda each: "step" not in series[each[0]][each[1]].dims):
        names[f"{of}/{name}" if name in names else name] = of, name
    return names


def _points(data: xarray.Dataset) -> list[Point]:
    dims = [str(dim) for dim in data.status.dims]
    varying = [name for name in swept(data) if data[name].size > 1]
    indices = list(itertools.product(*map(range, data.status.shape)))
    points = []
    for position in spread(len(indices), MOST_POINTS):
        index = dict(zip(dims, indices[position], strict=True))
        params = {name: data[name].values[index[str(data[name].dims[0])]].item() for name in varying}
        points.append(Point(index, params, str(data.status.values[indices[position]])))
    return points


def _check_end(chosen: Sequence[Saved], step: int | None, time: float | None) -> None:
    steps = np.concatenate([each.timeline.steps for each in chosen])
    if step is not None and step not in steps:
        nearest = min(steps.tolist(), key=lambda each: abs(each - step))
        raise JobError(f"There is no snapshot of step {step}. The nearest is of step {nearest}.")
    if time is not None and not chosen[0].timeline.has_clock:
        raise JobError("This job has no `clock`, so its snapshots have no time. Choose one with --step.")
    if time is not None and not np.isfinite(time):
        raise JobError(f"The time must be a finite number, not {time}.")


def select(
    series: Mapping[str, xarray.Dataset],
    arrays: Sequence[str] = (),
    step: int | None = None,
    words: Sequence[str] = (),
    time: float | None = None,
) -> Selection:
    """`series` are those of one output, by name. The snapshots end at `step`, or at the one nearest to `time`."""
    series = {of: narrowed(data, words) for of, data in series.items() if saved_arrays(data)}
    series = {of: over_seeds(data) for of, data in series.items()}
    if not (saved := saved_in(series)):
        raise JobError("There are no snapshots to draw. A job keeps them with `save`.")
    arrays = [each for name in arrays for each in statistics_of(name, saved)]
    check_saved(arrays, saved)
    series = {of: series[of] for of in dict.fromkeys(of for of, _ in saved.values())}
    timelines = {of: Timeline(data, step, time) for of, data in series.items()}
    names, data = arrays or list(saved)[:MOST_ARRAYS], next(iter(series.values()))
    chosen = {
        name: Saved(series[of][own], timelines[of], spread_of(series[of], own))
        for name in names
        for of, own in [saved[name]]
    }
    _check_end(list(chosen.values()), step, time)
    points, notes = _points(data), [*words, *filter(None, [data.attrs.get(NOTE)])]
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
        arrays=chosen,
        points=points,
        columns=extents[-1] if is_table else None,
    )
