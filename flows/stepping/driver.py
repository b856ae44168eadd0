"""What takes a run's steps, and what it is to watch while it does."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from ti_flows.stepping.plan import Plan, SeriesSettings
from ti_flows.stepping.simulation import Simulation

SLICE_SECONDS = 0.1
"""Of steps between two visits of the host: long enough that it costs nothing, and short enough to stop soon."""
_SMALL_BYTES = 16 << 10
_FREQUENT_STEPS = 16


@dataclass(frozen=True)
class Aim:
    """A slice ends at this step, or after the first step whose clock reaches the threshold."""

    step: int
    next_stop: float
    threshold: float


@dataclass(frozen=True)
class Rows:
    """Several snapshots of one series."""

    steps: NDArray[np.int64]
    times: NDArray[np.float64] | None
    arrays: Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Reached:
    """Where the steps have got to."""

    step: int
    time: float | None = None
    flag: bool = False
    is_stalled: bool = False
    """Whether the clock has stopped advancing."""
    rows: Mapping[str, Rows] = field(default_factory=dict)
    """By series, the snapshots that were gathered on the way."""
    error: BaseException | None = None
    """What the next step raised. Only `step` and `rows` are known then."""


class Driver(Protocol):
    @property
    def gathered(self) -> Mapping[str, SeriesSettings]:
        """The series whose snapshots at multiples of their `every` it takes by itself."""

    def begin(self, start: Reached) -> None: ...

    def advance(self, aim: Aim, meanwhile: Callable[[], None]) -> Reached:
        """Take at least one step, and about `SLICE_SECONDS` of them at most.

        `meanwhile` is called as soon as that cannot delay them.
        """


class Pace:
    """How many steps make a slice. It starts at one, and at most doubles."""

    def __init__(self) -> None:
        self.size = 1
        self._recent_steps = self._recent_seconds = 0.0

    def note(self, count: int, seconds: float) -> None:
        self._recent_steps = self._recent_steps / 2 + count
        self._recent_seconds = self._recent_seconds / 2 + seconds
        fitting = int(SLICE_SECONDS * self._recent_steps / max(self._recent_seconds, 1e-9))
        self.size = max(min(fitting, max(self.size, 2 * count)), 1)


def pauses_by_itself(plan: Plan, simulation: Simulation) -> bool:
    """Whether the clock or the flag must be tested after every step."""
    return bool(simulation.flag or plan.until is not None or any(series.period for series in plan.series))


def worth_gathering(plan: Plan, simulation: Simulation) -> dict[str, SeriesSettings]:
    """The series whose snapshots are so small and so frequent that a pause for each would cost more than the steps."""

    def size(series: SeriesSettings) -> int:
        layouts = (simulation.layout(each.name) for each in series.arrays)
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts)

    frequent = (series for series in plan.series if series.every and series.every <= _FREQUENT_STEPS)
    return {series.name: series for series in frequent if 0 < size(series) <= _SMALL_BYTES}
