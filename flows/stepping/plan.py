"""What a run is given, what it reports on the way and what it returns."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ti_flows.store import Identity, Provenance


@dataclass(frozen=True)
class BoundGraph:
    """A compiled graph and the arguments to run it with."""

    graph: Any
    args: Mapping[str, Any]


@dataclass(frozen=True)
class Simulation:
    """The live objects of the current program."""

    arrays: Mapping[str, Any]
    """Every ndarray, field and texture that has a part in the values, under the names that the store gives them."""
    reset: Callable[[], None]
    """Gives every array and field its starting value, whatever it holds now. Called only to start from step 0."""
    init: BoundGraph | None
    step: BoundGraph
    """Its graph repeats one step as often as the i32 argument named COUNT says. `args` leaves that one out."""
    random_state: int = 0
    """Before `init`. The kernels' file may have drawn numbers as it loaded."""
    optional: Collection[str] = ()
    """Arrays that no compiled code uses, so that a checkpoint may lack them."""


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
class Plan:
    """What to compute and where it goes. Plain data."""

    output: str
    identity: Identity
    steps: int
    provenance: Provenance
    saved: tuple[Saved, ...] = ()
    save_every: int | None = None
    """None saves only the first and the last step."""
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    check_finite: bool = True
    overwrite: bool = False
    more: bool = False
    """Run `steps` beyond a finished store's last step. An unfinished store is only brought to its own target."""
    unusual: str = ""
    """The values in which this run differs from its job file, as words."""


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

    @property
    def fraction(self) -> float | None:
        """Of the way to whichever end is nearer."""
        parts = [self.step / self.target if self.target else 1.0] if self.target is not None else []
        parts += [self.time / self.until] if self.time is not None and self.until and self.until > 0 else []
        return min(max(*parts, 0.0), 1.0) if parts else None

    @property
    def seconds_left(self) -> float | None:
        steps = [float(self.target - self.step)] if self.target is not None else []
        if None not in (self.time, self.until) and (passed := (self.time or 0) - (self.first_time or 0)) > 0:
            steps.append(max((self.until or 0) - (self.time or 0), 0) / passed * (self.step - self.first_step))
        return min(steps) / self.steps_per_second if steps and self.steps_per_second else None


@dataclass(frozen=True)
class Outcome:
    """A finished run."""

    output: str
    action: Literal["start", "resume", "extend", "nothing", "change"]
    first_step: int
    step: int
    snapshots: int
    seconds: float
    stalled_seconds: float = 0.0
    """How long the step loop waited for the writer."""
    warnings: tuple[str, ...] = ()
    """What went wrong on the way, and what a reader of the results should know."""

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
