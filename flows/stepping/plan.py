"""What a run is given, what it reports on the way and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray
from ti_flows.store import MAIN, Identity, Provenance
from ti_flows.store.format.head import Reason
from ti_flows.store.writing.decision import Action


@dataclass(frozen=True)
class Saved:
    """An array that has snapshots. Axes beyond those in `dims` get names of their own."""

    name: str
    dims: tuple[str, ...] = ()
    units: str | None = None


@dataclass(frozen=True)
class Checkpoints:
    """When to checkpoint, besides on stopping and at the end. `keep=0` writes none at all."""

    every_steps: int | None = None
    every_seconds: float | None = 300.0
    keep: int = 2


@dataclass(frozen=True)
class SeriesSettings:
    """With neither `every` nor `period`, it has snapshots of the first and the last step."""

    arrays: tuple[Saved, ...] = ()
    every: int | None = None
    period: float | None = None
    """In the clock's time."""
    once: tuple[Saved, ...] = ()
    check_finite: bool = True
    name: str = MAIN
    saves_clock: bool = False
    """Whether it asks for the clock, which is a coordinate and so is not among `arrays`."""


class Labels(Protocol):
    """The coordinates along one dimension."""

    @property
    def values(self) -> NDArray[Any]: ...

    @property
    def units(self) -> str | None: ...


@dataclass(frozen=True)
class Plan:
    """What to compute and where it goes. Plain data."""

    output: str
    identity: Identity
    steps: int
    provenance: Provenance
    series: tuple[SeriesSettings, ...] = (SeriesSettings(),)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    until: float | None = None
    """The clock's value at which the run ends."""
    coordinates: Mapping[str, Labels] = field(default_factory=dict)
    overwrite: bool = False
    more: bool = False
    """Run `steps` beyond a finished store's last step. An unfinished store is only brought to its own target."""
    accept_changes: bool = False
    parent: str | None = None
    """The store from whose checkpoint a new one starts."""
    unusual: str = ""
    """The values in which this run differs from its job file, as words."""
    init_params: tuple[str, ...] = ()
    """Those that only `init` takes."""


@dataclass(frozen=True)
class Progress:
    step: int
    first_step: int
    target: int | None
    """None if only the clock or a flag ends the run."""
    steps_per_second: float
    time: float | None = None
    until: float | None = None
    time_units: str | None = None
    first_time: float | None = None
    """The clock at `first_step`."""
    start_time: float = 0.0
    """The clock at step 0."""
    stage: tuple[str, str] | None = None
    """In a pipeline: the stage's name, and whether it counts by the "step" or the "point"."""
    unit: str | None = field(default=None, kw_only=True)
    """What `step` counts, if that is not what the kind of job says: "member" or "iteration"."""
    part: float = field(default=0.0, kw_only=True)
    """How much of a further one is done."""
    loss: float | None = field(default=None, kw_only=True)
    """Of a fit."""

    @property
    def fraction(self) -> float | None:
        """Of the way to whichever end is nearer."""
        parts = [(self.step + self.part) / self.target if self.target else 1.0] if self.target is not None else []
        if self.time is not None and self.until is not None:
            span = self.until - self.start_time
            parts.append((self.time - self.start_time) / span if span > 0 else 1.0)
        return min(max(*parts, 0.0), 1.0) if parts else None

    @property
    def seconds_left(self) -> float | None:
        steps = [self.target - self.step - self.part] if self.target is not None else []
        if None not in (self.time, self.until) and (passed := (self.time or 0) - (self.first_time or 0)) > 0:
            steps.append(max((self.until or 0) - (self.time or 0), 0) / passed * (self.step - self.first_step))
        return min(steps) / self.steps_per_second if steps and self.steps_per_second else None


@dataclass(frozen=True)
class Outcome:
    """A finished run."""

    output: str
    action: Action
    first_step: int
    step: int
    snapshots: int
    seconds: float
    stalled_seconds: float = 0.0
    """How long the step loop waited for the writer."""
    warnings: tuple[str, ...] = ()
    """What went wrong on the way, and what a reader of the results should know."""
    time: float | None = None
    ended_by: Reason | None = None

    @property
    def steps_per_second(self) -> float:
        return (self.step - self.first_step) / self.seconds if self.seconds else 0.0


class RunFailed(Exception):
    """The computation failed. The message names the cause and says what the store still holds."""


class NotFinite(RunFailed):
    """A saved array holds a NaN or an infinity. Another try would end the same way."""

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step


class Stopped(BaseException):
    """The run was told to stop, by a signal or its `stop` event, and has written its checkpoint."""
