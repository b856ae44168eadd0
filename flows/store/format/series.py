"""The arrays of the series, and the hash that runs along each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import xxhash
from ti_flows.store.errors import Refused
from ti_flows.store.format.arrays import ArraySpec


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


def extend_hash(running: str, frame_digest: str) -> str:
    return xxhash.xxh3_128_hexdigest((running + frame_digest).encode())


def series_variables(saved: Mapping[str, ArraySpec]) -> dict[str, ArraySpec]:
    """The series' arrays for these frames. Refuses what xarray could not open."""
    sizes: dict[str, int] = {}
    for name, spec in saved.items():
        if not name.isidentifier() or name == "step":
            raise Refused(f"`{name}` cannot be saved: the name must be an identifier other than `step`.")
        if "step" in spec.dims or len(set(spec.dims)) != len(spec.shape):
            raise Refused(f"`{name}` needs {len(spec.shape)} different dims other than `step`, not {list(spec.dims)}.")
        for dim, size in zip(spec.dims, spec.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise Refused(f"The dim `{dim}` has size {size} in `{name}` and {sizes[dim]} in another saved array.")
    frames = {"step": ArraySpec.whole((), "int64", ()), **saved}
    return {name: spec.stacked() for name, spec in frames.items()}
