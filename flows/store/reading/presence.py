"""Whether the chunks that a series counts are there, without reading them."""

import itertools
from collections.abc import Collection

from ti_flows.store.backends.locations import join, open_backend
from ti_flows.store.format.arrays import chunk_name
from ti_flows.store.reading.series import zarr_store


def missing_chunk(output: str, series: str, arrays: Collection[str]) -> str | None:
    """The key of the first that is not. A series or an array that the store does not have lacks nothing."""
    import zarr

    backend, folder = open_backend(output), f"{series}.zarr"
    if backend.read(f"{folder}/zarr.json") is None:
        return None
    for name, array in zarr.open_group(zarr_store(join(output, folder)), mode="r", zarr_format=3).arrays():
        if name in arrays:
            present = set(backend.keys(f"{folder}/{name}"))
            for index in itertools.product(*map(range, array.cdata_shape)) if array.ndim else [()]:
                if (key := f"{folder}/{name}/{chunk_name(index)}") not in present:
                    return key
    return None
