"""Whether the chunks that a series counts are there, without reading them."""

from collections.abc import Collection

from ti_flows.store.backends.locations import open_backend
from ti_flows.store.format.arrays import chunk_name
from ti_flows.store.format.series import folder_of
from ti_flows.store.reading.heads import head_of


def missing_chunk(output: str, series: str, arrays: Collection[str]) -> str | None:
    """The key of the first that is not. A series or an array that the store does not have lacks nothing."""
    backend = open_backend(output)
    if (head := head_of(backend)) is None or (stored := head.groups.get(series)) is None:
        return None
    if head.ensemble and not head.finished:  # Its members have not yet reached every chunk.
        return None
    for name, spec in stored.published.items():
        if name in arrays:
            path = f"{folder_of(series)}/{name}"
            present = set(backend.keys(path))
            for index in spec.grid():
                is_before_it = name in stored.starts and index[0] < stored.starts[name] // spec.chunks[0]
                if not is_before_it and (key := f"{path}/{chunk_name(index)}") not in present:
                    return key
    return None
