"""What a reader of a whole sweep needs of one point's store."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.format.series import MAIN, STEP, TIME, folder_of
from ti_flows.store.reading.arrays import read_small
from ti_flows.store.reading.heads import head_of

SMALL = 16
"""An array with at most this many numbers in a snapshot goes into the sweep's summary."""


@dataclass(frozen=True)
class Point:
    """One series of a point's store."""

    output: str
    status: str
    series: str = MAIN
    series_names: Sequence[str] = ()
    steps: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    arrays: Mapping[str, store.ArraySpec] = field(default_factory=dict)
    """All but `step`."""
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The values of those that are coordinates."""
    is_timed: bool = False
    values: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Those of the other arrays that have been read already."""
    stamp: str = ""
    """Of the whole store, if it is finished."""
    is_ensemble: bool = False
    """If so, nothing of its arrays is known here."""


def read_point(output: str, name: str, *, failed: bool) -> Point:
    try:
        status = store.status(output)
        state = "failed" if failed and status.state != "finished" else status.state
        return _series(open_backend(output), status.head, name, state, room=0)
    except store.NotAStore:
        return Point(output, "failed" if failed else "pending")
    except store.Damaged:
        return Point(output, "damaged")


def read_finished(output: str, room: int) -> dict[str, Point] | None:
    """Each series, with small arrays of up to `room` bytes in all."""
    backend = open_backend(output)
    if (head := head_of(backend)) is None or not head.finished:
        return None
    names = store.series_names(head)
    return {name: _series(backend, head, name, "finished", room // len(names)) for name in names}


def _series(backend: Backend, head: store.Head, name: str, state: str, room: int) -> Point:
    names, stamp = store.series_names(head), head.stamp if head.finished else ""
    if head.ensemble:
        return Point(backend.location, state, name, names, stamp=stamp, is_ensemble=True)
    if (series := head.groups.get(name)) is None or STEP not in series.variables:
        return Point(backend.location, state, name, names if head.identity.facts else ())
    arrays = series.published

    def read(array: str) -> NDArray[Any]:
        return read_small(backend, f"{folder_of(name)}/{array}", arrays[array], series.starts.get(array, 0))

    coordinates = [key for key, each in series.fixed.items() if each.is_coordinate] + [TIME] * series.has_clock
    labels, steps = {key: read(key) for key in coordinates if key in arrays}, read(STEP)
    del arrays[STEP]
    values = {}
    for key, spec in sorted(arrays.items(), key=lambda entry: entry[1].nbytes):
        is_small = math.prod(spec.shape[key in series.variables :]) <= SMALL
        if is_small and key not in labels and 0 < spec.nbytes <= room:
            values[key], room = read(key), room - spec.nbytes
    return Point(backend.location, state, name, names, steps, arrays, labels, series.is_timed, values, stamp)
