"""The head: all that a store has committed, kept in the attributes of `series.zarr/zarr.json`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ti_flows.store.errors import Damaged, NotAStore
from ti_flows.store.format import records
from ti_flows.store.format.arrays import ArraySpec, group_metadata
from ti_flows.store.format.identity import Identity

FORMAT = 2
SERIES = "series.zarr"
ROOT = f"{SERIES}/zarr.json"
CHECKPOINTS = "checkpoints"
CONSTANTS = "constants.zarr"
ATTEMPTS = "attempts"
SOURCE = "source"
JOB = "job.yaml"
ATTRIBUTE = "ti_flows"
MAIN = "series"
"""The name of the series that every store has."""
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
class SeriesMark:
    """A length of the series, with each array's running hash at that length."""

    count: int = 0
    last_step: int | None = None
    hashes: Mapping[str, str] = field(default_factory=dict)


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
    series: SeriesMark
    capped: Mapping[str, int] = field(default_factory=dict)
    time: float | None = None
    python: StoredArray | None = None
    aliases: Mapping[str, StoredArray] = field(default_factory=dict)
    """Second names for some of `arrays`, with dims and units of their own."""


@dataclass(frozen=True)
class Link:
    """A point at which a run went on from a checkpoint of another job."""

    step: int
    time: float | None
    parent: str | None
    """The store that it continued from, or None for a change in place."""
    differences: tuple[str, ...]


@dataclass(frozen=True)
class Head:
    name: str
    identity: Identity
    epoch: int
    target: int
    attempt: Attempt
    variables: Mapping[str, ArraySpec]
    """The arrays of the series, each with a first axis of length 0."""
    series: SeriesMark
    checkpoints: tuple[Checkpoint, ...]
    """Oldest first."""
    files: Mapping[str, str | None] = field(default_factory=dict)
    """Hashes of the job and its sources; None while one is being written."""
    retired: tuple[str, ...] = ()
    """Files and arrays that an earlier head owned, until they have been deleted."""
    first_epoch: int = 1
    """The epoch in which this job first had the store."""
    origin: str = ""
    """The hash of the identity with which the job started. A new scheme does not change it."""
    members: tuple[str, ...] = ()
    """The arrays that its checkpoints have had or are to have: `constants.zarr/NAME` and `checkpoints/NAME`."""
    branches: Mapping[str, Branch] = field(default_factory=dict)
    """By the name of the array that started from each."""
    capped: Mapping[str, int] = field(default_factory=dict)
    """By flag, how often a `repeat_while` has ended at its `max`."""
    owed: tuple[int, ...] = ()
    """Steps at which earlier runs ended, and whose snapshots were dropped to be computed again."""
    time: float | None = None
    until: float | None = None
    lineage: tuple[Link, ...] = ()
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
    def step(self) -> int:
        """The step that a further run would go on from."""
        if self.finished:
            return self.target
        return self.checkpoints[-1].step if self.checkpoints else 0

    @property
    def first_step(self) -> int:
        """Where the present job took over."""
        return self.lineage[-1].step if self.lineage else 0

    @property
    def time_units(self) -> str | None:
        return None

    @property
    def owned(self) -> set[str]:
        """The files and arrays whose names do not show by themselves that they are the store's."""
        return {*self.retired, *self.files, *self.members, *(f"{SERIES}/{name}" for name in self.variables)}

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(cap_warning(flag, count) for flag, count in self.capped.items())

    @property
    def published(self) -> dict[str, ArraySpec]:
        return {name: spec.with_length(self.series.count) for name, spec in self.variables.items()}


def cap_warning(flag: str, count: int) -> str:
    return (
        f"The repeat_while on `{flag}` ended at its max with the flag still set, {count:,} time{'s' * (count != 1)}. "
        "What it solves may not have converged."
    )


def attempt_key(epoch: int) -> str:
    """Where an attempt is kept once another has followed it."""
    return f"{ATTEMPTS}/{epoch:06d}.json"


def encode_root(head: Head) -> bytes:
    # The head is one string because netCDF, which people export to, cannot hold nested attributes.
    attributes = {"title": head.name, ATTRIBUTE: records.dumps(head)}
    return json.dumps(group_metadata(attributes, head.published)).encode()


def _from_format_1(head: Head) -> Head:
    """It listed no members. Until its first checkpoint was committed, any of the job's arrays may be half written."""
    names = [key.removeprefix("arrays.") for key in head.identity.facts if key.startswith("arrays.")]
    members = {array.member for checkpoint in head.checkpoints for array in checkpoint.arrays.values()}
    members = members or {f"{folder}/{name}" for folder in (CHECKPOINTS, CONSTANTS) for name in names}
    return replace(head, origin=head.identity.hash, members=tuple(sorted(members)))


def decode_root(data: bytes, location: str) -> Head:
    try:
        attributes = records.loads(dict[str, Any], data).get("attributes", {})
        if isinstance(attributes, dict) and ATTRIBUTE not in attributes:
            raise NotAStore(f"{location}/{SERIES} was not written by ti-flows. Choose another output.")
        head = records.loads(Head, attributes[ATTRIBUTE], newest_format=FORMAT)
    except records.TooNew as error:
        raise NotAStore(
            f"{location} is a store of format {error.format}, and this release reads up to {FORMAT}. "
            "Upgrade ti-runtime."
        ) from None
    except (records.Malformed, TypeError) as error:
        raise Damaged(
            f"{location}/{ROOT} is damaged ({error}), so it is not known which files are the store's. "
            "Restore that file, remove the folder or choose another output."
        ) from None
    return _from_format_1(head) if head.format == 1 else head
