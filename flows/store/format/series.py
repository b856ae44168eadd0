"""The arrays of the series, and the hash that runs along each."""

from collections.abc import Mapping

import xxhash
from ti_flows.store.errors import Refused
from ti_flows.store.format.arrays import ArraySpec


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
