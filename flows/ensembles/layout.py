"""The arrays of an ensemble's series: their dimensions, and chunks that members fill in the order in which they run."""

import math
from dataclasses import dataclass, replace

import numpy as np
from ti_flows.ensembles.roster import Roster
from ti_flows.store.format.arrays import CHUNK_BYTES, ArraySpec
from ti_flows.store.writing.blocks import CACHE_BYTES

_SHARED_BYTES = 1 << 20
"""Small snapshots of a chunk's members share that chunk, up to this size."""
_ROOM_FOR_SEEDS = 64
"""A chunk has room for this many even if there are fewer, because seeds may be added."""
LABELS_IN_CHUNK = 1 << 16


@dataclass(frozen=True)
class Layout:
    roster: Roster
    along: str
    """The dimension of the snapshots."""
    snapshots: int
    """About how many a member takes."""
    most_members: int
    """In one chunk, so that those which a group leaves open fit in memory until later groups have filled them."""

    @staticmethod
    def members_in_chunk(capacity: int, bytes_each: int) -> int:
        """`bytes_each` is all that a member saves."""
        return max(capacity, CACHE_BYTES // 2 // max(bytes_each, 1))

    def spec(self, frame: ArraySpec, *, has_snapshots: bool, over_seeds: bool = False) -> ArraySpec:
        """It has no snapshots yet."""
        axes = {
            axis.dim: axis.size for axis in self.roster.axes if not (over_seeds and axis.dim == self.roster.seed_dim)
        }
        room = max(min(CHUNK_BYTES // max(frame.nbytes, 1), math.inf if over_seeds else self.most_members), 1)
        chunks = {}
        for dim in sorted(reversed(axes), key=lambda dim: dim == self.roster.seed_dim):
            size = max(axes[dim], _ROOM_FOR_SEEDS) if dim == self.roster.seed_dim else axes[dim]
            chunks[dim] = math.ceil(size / math.ceil(size / room))
            room = max(room // size, 1)
        if has_snapshots:
            fitting = _SHARED_BYTES // (max(frame.nbytes, 1) * math.prod(chunks.values()))
            axes[self.along], chunks[self.along] = 0, max(min(fitting, self.snapshots), 1)
        leading = tuple(chunks[dim] for dim in axes)
        return replace(
            frame, shape=(*axes.values(), *frame.shape), chunks=(*leading, *frame.chunks), dims=(*axes, *frame.dims)
        )


def scalar(dtype: type, units: str | None = None) -> ArraySpec:
    return ArraySpec.whole((), np.dtype(dtype).name, (), units)
