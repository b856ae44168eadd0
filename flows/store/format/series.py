"""A series: its arrays, and the hash that runs along each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import xxhash
from numpy.typing import NDArray
from ti_flows.store.errors import Refused
from ti_flows.store.format.arrays import ArraySpec, folded
from ti_flows.store.format.identity import digest

MAIN = "series"
"""The name of the series that every store has."""
FIT = "fit"
"""The folder, within an output, that has the store of a fit's iterations."""
STEP = "step"
TIME = "time"


@dataclass(frozen=True)
class SeriesPlan:
    """What a job saves in one series."""

    frames: Mapping[str, ArraySpec] = field(default_factory=dict)
    """One snapshot of each saved array."""
    fixed: Mapping[str, ArraySpec] = field(default_factory=dict)
    """The arrays with no step axis: those saved once, and coordinates, which are named as their one dim."""
    clock: ArraySpec | None = None
    """A float64 scalar with its units. It becomes the coordinate `time` along `step`."""
    once: Collection[str] = ()
    """Those of `fixed` that are saved once, even if they are named as their dim."""
    is_timed: bool = False
    """Whether the clock says when snapshots are taken."""


@dataclass(frozen=True)
class SeriesMark:
    """A length of a series, with each array's running hash at that length."""

    count: int = 0
    last_step: int | None = None
    hashes: Mapping[str, str] = field(default_factory=dict)
    last_time: float | None = None


@dataclass(frozen=True)
class Fixed:
    """An array with no step axis."""

    spec: ArraySpec
    is_coordinate: bool
    """Coordinates are labels, which a job may change. The others are results."""
    hash: str | None = None
    """None until it has been written."""


@dataclass(frozen=True)
class StoredSeries:
    variables: Mapping[str, ArraySpec]
    """The arrays along `step`, each with a first axis of length 0."""
    mark: SeriesMark = field(default_factory=SeriesMark)
    fixed: Mapping[str, Fixed] = field(default_factory=dict)
    has_clock: bool = False
    is_timed: bool = False
    starts: Mapping[str, int] = field(default_factory=dict)
    """For each array that a change added, how many snapshots lack it. They read as NaN."""
    hashed_by_row: bool = False
    """Format 1 hashed each snapshot on its own, which is slow where thousands share a chunk."""

    @property
    def frames(self) -> dict[str, ArraySpec]:
        """One snapshot of each saved array."""
        labels = (STEP, TIME) if self.has_clock else (STEP,)
        return {name: spec.frame() for name, spec in self.variables.items() if name not in labels}

    @property
    def published(self) -> dict[str, ArraySpec]:
        """What a reader sees. An added array waits for its first snapshot, as other files may still have its name."""
        count = self.mark.count
        along = {
            name: spec.with_length(count) for name, spec in self.variables.items() if self.starts.get(name) != count
        }
        return along | {name: each.spec for name, each in self.fixed.items() if each.hash}

    @property
    def attributes(self) -> dict[str, str]:
        labels = [TIME] if self.has_clock and TIME in self.published else []
        labels += [
            name for name, each in self.fixed.items() if each.is_coordinate and each.hash and name not in each.spec.dims
        ]
        return {"coordinates": " ".join(labels)} if labels else {}

    def with_hash(self, name: str, value: str | None) -> "StoredSeries":
        return replace(self, fixed={**self.fixed, name: replace(self.fixed[name], hash=value)})

    def is_hashed_by_row(self, name: str) -> bool:
        return self.hashed_by_row or not self.variables[name].frame().nbytes


def folder_of(series: str) -> str:
    return f"{series}.zarr"


def extend_hash(running: str, frame_digest: str) -> str:
    return xxhash.xxh3_128_hexdigest((running + frame_digest).encode())


def with_tail(running: str, tail: NDArray[Any]) -> str:
    """The hash of an array whose last chunk is not full yet, and holds these snapshots."""
    return f"{running}+{digest(tail)}" if len(tail) else running


def empty_series(plans: Mapping[str, SeriesPlan]) -> dict[str, StoredSeries]:
    """Refuses what xarray could not open."""
    taken = {"constants"}
    for name in plans:
        if not name.isidentifier() or folded(name) in taken:
            raise Refused(
                f"A series cannot be called `{name}`. Its name must be an identifier, and differ in more than case "
                "from `constants` and from that of every other series."
            )
        taken.add(folded(name))
    return {name: _empty(plan) for name, plan in plans.items()}


def _empty(plan: SeriesPlan) -> StoredSeries:
    labels = {STEP: ArraySpec.whole((), "int64", ())} | ({TIME: plan.clock} if plan.clock else {})
    reserved = " and ".join(f"`{label}`" for label in labels)
    for name in plan.frames.keys() & plan.fixed.keys():
        raise Refused(f"`{name}` cannot both have snapshots and be a coordinate or be saved once.")
    sizes: dict[str, int] = {}
    for name, spec in {**plan.frames, **plan.fixed}.items():
        if not name.isidentifier() or name in labels:
            raise Refused(f"`{name}` cannot be saved: the name must be an identifier other than {reserved}.")
        if labels.keys() & spec.dims or len(set(spec.dims)) != len(spec.shape):
            raise Refused(
                f"`{name}` needs {len(spec.shape)} different dims other than {reserved}, not {list(spec.dims)}."
            )
        for dim, size in zip(spec.dims, spec.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise Refused(f"The dim `{dim}` has size {size} in `{name}` and {sizes[dim]} in another saved array.")
    variables = {name: spec.stacked() for name, spec in {**labels, **plan.frames}.items()}
    fixed = {name: Fixed(spec, spec.dims == (name,) and name not in plan.once) for name, spec in plan.fixed.items()}
    return StoredSeries(variables, fixed=fixed, has_clock=plan.clock is not None, is_timed=plan.is_timed)
