"""What the head records of an ensemble, and the arrays in which its series say how each member fared."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from ti_flows.store.format.identity import digest

FACT = "ensemble"
"""The fact that the identity of an ensemble has, and that of no other job."""
STATUS, LAST_STEP, SAVED, COUNTED = "status", "last_step", "snapshots_saved", "seeds_counted"
SNAPSHOT = "snapshot"
"""The dimension in place of `step` where points or members take their snapshots at different steps."""
OWN_NAMES = (STATUS, LAST_STEP, SAVED, COUNTED, SNAPSHOT, "point")


class Fate(enum.IntEnum):
    """The values of `status`."""

    PENDING = 0
    FINISHED = 1
    FAILED = 2


def seeds_hash(seeds: NDArray[np.int64]) -> str:
    return digest(np.asarray(seeds, np.int64))


@dataclass(frozen=True)
class StoredEnsemble:
    """Members are counted seed by seed, so that further seeds come after all that there are."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    seed_dim: str | None
    seeds_hash: str
    texts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The labels of coordinates that are no numbers. Their arrays hold positions in these."""
    done: int = 0
    """This many have ended."""
    begun: int = 0
    failed: int = 0
    first_failure: str = ""
    can_go_on: bool = True
    """Whether the newest checkpoint has the state of every member that has begun, so that `steps` may be raised."""
    in_turn: str = ""
    """Why the members do not share their launches, if they do not."""

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def seeds(self) -> int:
        return self.shape[self.dims.index(self.seed_dim)] if self.seed_dim else 0

    @property
    def warnings(self) -> tuple[str, ...]:
        failed = f"{self.failed:,} of {self.size:,} members failed, and `status` marks them. {self.first_failure}"
        return (failed,) * bool(self.failed)

    def places(self, members: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
        """The index along each of `dims`."""
        order = sorted(range(len(self.dims)), key=lambda axis: self.dims[axis] != self.seed_dim)
        indices = np.unravel_index(members, [self.shape[axis] for axis in order])
        return tuple(indices[order.index(axis)] for axis in range(len(order)))
