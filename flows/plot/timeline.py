"""When a series' snapshots were taken: in simulated time if the job has a clock, and else in steps."""

from collections.abc import Mapping

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows.batch.choosing import units_of
from ti_flows.messages import with_units


class Timeline:
    """A moment is a time or a step. The snapshots end at `step`, or at the one nearest to `time`."""

    def __init__(self, data: xarray.Dataset, step: int | None = None, time: float | None = None) -> None:
        self.steps: NDArray[np.int64] = data.step.values
        self._last_step, self._last_time = step, time
        self.has_clock = "time" in data.coords and "step" in data["time"].dims
        if self.has_clock and time is None and not data.status.dims:  # A change may have brought the clock.
            self.has_clock = bool(np.isfinite(data["time"].values).all())
        self._times = data["time"].variable if self.has_clock else data.step.variable
        self._units = units_of(data["time"]) if self.has_clock else None
        self._known: dict[tuple[int, ...], tuple[NDArray[np.int64], NDArray[np.float64]]] = {}

    @property
    def label(self) -> str:
        return "step" if not self.has_clock else f"time ({self._units})" if self._units else "time"

    def spelt(self, moment: float) -> str:
        return f"t = {with_units(moment, self._units)}" if self.has_clock else f"step {int(moment):,}"

    def of(self, index: Mapping[str, int]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """A point's positions along `step`, and their moments. Each point of a sweep has its own clock."""
        if (key := tuple(index.values())) not in self._known:
            moments = np.asarray(self._times.isel(index, missing_dims="ignore").values, np.float64)
            is_kept = np.isfinite(moments)
            if self._last_step is not None:
                is_kept &= self.steps <= self._last_step
            rows = np.flatnonzero(is_kept)
            if self._last_time is not None and rows.size:
                rows = rows[: nearest(moments[rows], self._last_time) + 1]
            self._known[key] = rows, moments[rows]
        return self._known[key]


def nearest(moments: NDArray[np.float64], moment: float) -> int:
    """The last, if several are as near."""
    return len(moments) - 1 - int(np.abs(moments - moment)[::-1].argmin())
