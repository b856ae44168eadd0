"""The head: all that a store has committed, kept in the attributes of `series.zarr/zarr.json`."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.ensemble import StoredEnsemble
from ti_flows.store.format.identity import Identity
from ti_flows.store.format.series import MAIN, TIME, SeriesMark, StoredSeries, folder_of

FORMAT = 2
SERIES = "series.zarr"
ROOT = f"{SERIES}/zarr.json"
CHECKPOINTS = "checkpoints"
CONSTANTS = "constants.zarr"
ATTEMPTS = "attempts"
SOURCE = "source"
JOB = "job.yaml"
SWEEP = "sweep.json"
MINIMIZE = "fit.minimize"  # a fact of the store whose steps are the iterations of a fit
UNLIMITED = 2**53
"""The `steps` of a run that only `until` ends."""

State = Literal["running", "finished", "stopped", "failed"]
Reason = Literal["steps", "time", "flag"]


@dataclass(frozen=True)
class Branch:
    """An array of another run's checkpoint, from which an array of this run started."""

    source: str
    """As the job named it."""
    output: str
    origin: str
    """That of the other run's head."""
    step: int
    array: str
    spec: ArraySpec
    is_newest: bool
    """Whether the job asked for whichever checkpoint was the newest."""

    @property
    def location(self) -> str:
        return f"{self.output}/{CHECKPOINTS}/step-{self.step}"


@dataclass(frozen=True)
class Need:
    """The finished result of another job, from which something was made."""

    output: str
    stamp: str
    """A hash of its values."""


@dataclass(frozen=True)
class Provenance:
    """Where a run came from, as far as its caller knows."""

    name: str
    job: str
    """The resolved job, as YAML."""
    sources: Mapping[str, bytes] = field(default_factory=dict)
    """The kernels' files by relative path. They are kept under `source/`."""
    flow_run_id: str | None = None
    timings: Mapping[str, float] = field(default_factory=dict)
    """Seconds that earlier stages took, such as "build" and "compile"."""
    branches: Mapping[str, Branch] = field(default_factory=dict)
    needs: Mapping[str, Need] = field(default_factory=dict)


@dataclass(frozen=True)
class Holder:
    """The process that claimed a store."""

    id: str
    user: str
    host: str
    pid: int
    pid_space: str
    """Equal for two processes only if a pid means the same to both."""
    since: str
    flow_run_id: str | None

    def __str__(self) -> str:
        flow_run = f", flow run {self.flow_run_id}" if self.flow_run_id else ""
        return f"process {self.pid} of {self.user} on {self.host} (since {self.since}{flow_run})"


@dataclass(frozen=True)
class Attempt:
    """One writer's spell with the store."""

    writer: Holder
    device: str
    versions: Mapping[str, str]
    first_step: int
    last_step: int
    timings: Mapping[str, float]
    state: State = "running"
    message: str = ""


@dataclass(frozen=True)
class StoredArray:
    path: str
    """Of the Zarr array, relative to the output."""
    spec: ArraySpec
    hash: str

    @property
    def is_constant(self) -> bool:
        return self.path.startswith(f"{CONSTANTS}/")

    @property
    def member(self) -> str:
        """As `Head.members` lists it."""
        return self.path if self.is_constant else f"{CHECKPOINTS}/{self.path.rpartition('/')[2]}"


@dataclass(frozen=True)
class Checkpoint:
    path: str
    step: int
    random_state: int
    arrays: Mapping[str, StoredArray]
    marks: Mapping[str, SeriesMark]
    """Of each series."""
    capped: Mapping[str, int] = field(default_factory=dict)
    time: float | None = None
    python: StoredArray | None = None
    aliases: Mapping[str, StoredArray] = field(default_factory=dict)
    """Second names for some of `arrays`, with dims and units of their own."""
    facts: Mapping[str, str] | None = None
    """Those of the job that wrote it, if that was not the head's."""
    highest_time: float | None = None
    """The stops up to this have been passed, even if the clock has gone back since."""

    @property
    def is_inherited(self) -> bool:
        return self.facts is not None

    @property
    def named(self) -> dict[str, StoredArray]:
        """What another job may start from."""
        return {**self.arrays, **self.aliases}

    @property
    def stored(self) -> list[StoredArray]:
        return [*self.arrays.values(), *([self.python] if self.python else [])]


@dataclass(frozen=True)
class Parent:
    """The checkpoint of another store with which this one began."""

    output: str
    origin: str = ""
    checkpoint: str = ""
    """Its path. Both are empty until it has been read."""


@dataclass(frozen=True)
class Link:
    """A point at which a run went on from a checkpoint of another job."""

    step: int
    time: float | None
    parent: str | None
    """The store that it continued from, or None for a change in place."""
    identity: str
    """The hash of the other job's."""
    differences: tuple[str, ...]
    files: Mapping[str, str] = field(default_factory=dict)
    """Hashes of the copies that this store keeps of the other job and its sources."""


@dataclass(frozen=True)
class Head:
    name: str
    identity: Identity
    epoch: int
    target: int
    attempt: Attempt
    groups: Mapping[str, StoredSeries]
    """Each series, by its name."""
    checkpoints: tuple[Checkpoint, ...]
    """Oldest first."""
    files: Mapping[str, str | None] = field(default_factory=dict)
    """Hashes of the job and its sources; None while one is being written."""
    retired: tuple[str, ...] = ()
    """Files and arrays that an earlier head owned, until they have been deleted."""
    first_epoch: int = 1
    """The epoch in which this job first had the store."""
    origin: str = ""
    """The hash of the identity with which the store started. Neither a new scheme nor a change alters it."""
    members: tuple[str, ...] = ()
    """The arrays that its checkpoints have had or are to have: `constants.zarr/NAME` and `checkpoints/NAME`."""
    branches: Mapping[str, Branch] = field(default_factory=dict)
    """By the name of the array that started from each."""
    needs: Mapping[str, Need] = field(default_factory=dict)
    """By their names in the job."""
    capped: Mapping[str, int] = field(default_factory=dict)
    """By flag, how often a `repeat_while` has ended at its `max`."""
    time: float | None = None
    """The clock at the attempt's last step."""
    start_time: float | None = None
    """The clock at step 0, or where the job first had this clock."""
    until: float | None = None
    """The time to reach."""
    reason: Reason = "steps"
    """What ended the run, if it is finished."""
    ends: tuple[int, ...] = ()
    """The steps at which runs have finished."""
    end_times: tuple[float, ...] = ()
    """The `until` of those that it ended."""
    parent: Parent | None = None
    lineage: tuple[Link, ...] = ()
    """Oldest first, beginning with that of the parent."""
    ensemble: StoredEnsemble | None = None
    updated: float = 0.0
    format: int = FORMAT

    @property
    def state(self) -> State:
        """As last committed: a killed run stays "running"."""
        return self.attempt.state

    @property
    def finished(self) -> bool:
        return self.state == "finished"

    @property
    def stamp(self) -> str:
        """A hash of the values that it holds. A run that is made again and gives the same bits has the same."""
        last = [each for each in self.checkpoints if each.step == self.step and not self.ensemble]
        state = [
            [
                {name: array.hash for name, array in each.named.items()},
                each.python and each.python.hash,
                each.random_state,
            ]
            for each in last
        ]
        series = {
            name: [each.mark.hashes, {array: fixed.hash for array, fixed in each.fixed.items()}]
            for name, each in self.groups.items()
        }
        return stamp_of([self.step, series, state])

    @property
    def series(self) -> SeriesMark:
        """Of the main series."""
        return self.groups[MAIN].mark

    @property
    def variables(self) -> Mapping[str, ArraySpec]:
        """Of the main series."""
        return self.groups[MAIN].variables

    @property
    def first_step(self) -> int:
        """Where the present job took over."""
        return self.lineage[-1].step if self.lineage else 0

    @property
    def step(self) -> int:
        """The step that a further run would go on from."""
        if self.finished:
            return self.target if self.reason == "steps" else self.attempt.last_step
        return self.checkpoints[-1].step if self.checkpoints else self.first_step

    @property
    def step_time(self) -> float | None:
        """The clock at `step`."""
        if self.finished:
            return self.time
        return self.checkpoints[-1].time if self.checkpoints else self.lineage[-1].time if self.lineage else None

    @property
    def time_units(self) -> str | None:
        return next((series.variables[TIME].units for series in self.groups.values() if series.has_clock), None)

    @property
    def owed(self) -> tuple[int, ...]:
        """Steps at which earlier runs ended, and whose snapshots were dropped to be computed again."""
        return tuple(step for step in self.ends if step > self.step)

    @property
    def owed_times(self) -> tuple[float, ...]:
        """The times at which those runs were to end, and for which a solver may have shortened a step."""
        now = self.step_time
        return tuple(time for time in self.end_times if now is None or time > now)

    @property
    def has_results(self) -> bool:
        """Whether it holds anything from after the step at which the present job took over."""
        steps = [self.step, *self.ends, *(series.mark.last_step or 0 for series in self.groups.values())]
        return max(steps) > self.first_step or bool(self.ensemble and self.ensemble.done)

    @property
    def kept_files(self) -> dict[str, str | None]:
        """With those of the jobs before each change."""
        return {**self.files, **{key: value for link in self.lineage for key, value in link.files.items()}}

    @property
    def owned(self) -> set[str]:
        """The files and arrays whose names do not show by themselves that they are the store's."""
        owned = {*self.retired, *self.kept_files, *self.members}
        for name, series in self.groups.items():
            owned |= {f"{folder_of(name)}/{array}" for array in (*series.variables, *series.fixed)}
        return owned | {folder_of(name) for name in self.groups if name != MAIN}

    @property
    def warnings(self) -> tuple[str, ...]:
        caps = (cap_warning(flag, count) for flag, count in self.capped.items())
        return (*(self.ensemble.warnings if self.ensemble else ()), *caps)

    def spell(self, time: float) -> str:
        return f"{time:.10g} {self.time_units or ''}".rstrip()

    @property
    def is_fit(self) -> bool:
        return MINIMIZE in self.identity.facts

    @property
    def unit(self) -> str:
        """What its steps are to the user."""
        return "iteration" if self.is_fit else "step"

    def moment(self, step: int, time: float | None) -> str:
        return f"step {step}" if time is None else f"time {self.spell(time)} (step {step})"


def stamp_of(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


def cap_warning(flag: str, count: int) -> str:
    return (
        f"The repeat_while on `{flag}` ended at its max with the flag still set, {count:,} time{'s' * (count != 1)}. "
        "What it solves may not have converged."
    )


def attempt_key(epoch: int) -> str:
    """Where an attempt is kept once another has followed it."""
    return f"{ATTEMPTS}/{epoch:06d}.json"
