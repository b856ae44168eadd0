"""Who an ensemble's members are, and what steps a group of them.

A case is one combination of all that the ensemble varies but its seeds. Member k has the case `k % cases` and the seed
in place `k // cases`.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from ti_flows.stepping.simulation import Warn
from ti_flows.store.format.ensemble import StoredEnsemble, seeds_hash

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
State = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Axis:
    dim: str
    labels: Mapping[str, NDArray[Any]]
    """The values of each name that varies along it. They are numbers or text."""

    @property
    def size(self) -> int:
        return len(next(iter(self.labels.values())))


@dataclass(frozen=True)
class Roster:
    axes: tuple[Axis, ...]
    seed_dim: str | None
    seeds: Integers
    """A column along `seed_dim` if there is one, and else a row with the seed of each case."""
    targets: Integers
    """The most steps of each case."""
    untils: Floats | None
    """The time at which each case ends."""
    reductions: Mapping[str, tuple[str, ...]]
    """By series."""
    label: Callable[[int], str]
    """Of a member, as people read it."""

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def cases(self) -> int:
        return len(self.targets)

    @property
    def seed_axis(self) -> Integers | None:
        return self.seeds[:, 0] if self.seed_dim else None

    def cases_of(self, members: range) -> Integers:
        return np.arange(members.start, members.stop) % self.cases

    def seeds_of(self, members: range) -> Integers:
        table = np.broadcast_to(self.seeds, (self.size // self.cases, self.cases))
        return np.asarray(table[np.divmod(np.arange(members.start, members.stop), self.cases)])

    def stored(self) -> StoredEnsemble:
        labels = {name: values for axis in self.axes for name, values in axis.labels.items()}
        return StoredEnsemble(
            dims=tuple(axis.dim for axis in self.axes),
            shape=tuple(axis.size for axis in self.axes),
            seed_dim=self.seed_dim,
            seeds_hash=seeds_hash(np.empty(0, np.int64) if self.seed_axis is None else self.seed_axis),
            texts={name: tuple(values.tolist()) for name, values in labels.items() if values.dtype.kind == "U"},
        )


@dataclass(frozen=True)
class Position:
    """Where each member of a group has got to."""

    steps: Integers
    times: Floats
    """Zero without a clock."""
    flags: Mask
    is_stalled: Mask


@dataclass(frozen=True)
class Aims:
    """A member pauses at its step, or after the first step whose clock reaches its threshold."""

    steps: Integers
    next_stops: Floats
    thresholds: Floats


class Group(Protocol):
    """Holds some consecutive members at a time. Arrays have a first axis for them."""

    @property
    def capacity(self) -> int: ...

    @property
    def in_turn(self) -> str:
        """Why it takes only one member at a time, if it does."""

    @property
    def position(self) -> Position: ...

    def start(self, members: range, next_stops: Floats) -> None:
        """Gives them their starting values, and runs `init`."""

    def restore(self, members: range, state: State, warn: Warn) -> None: ...

    def capture(self, warn: Warn) -> State: ...

    def advance(self, aims: Aims, going: Mask) -> None:
        """Those that are `going` take at least one step, and about a slice of time at most."""

    def read(self, name: str) -> NDArray[Any]: ...

    def capped(self) -> Counter[str]:
        """By flag, how often a loop has ended at its `max` since the members began or were restored."""

    def close(self) -> None: ...
