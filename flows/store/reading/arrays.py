"""Reading arrays and their metadata, checked against the head."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.store.backends.protocol import THREADS, Backend
from ti_flows.store.errors import Damaged
from ti_flows.store.format import records
from ti_flows.store.format.arrays import ArraySpec, chunk_name
from ti_flows.store.format.checkpoints import group_attributes
from ti_flows.store.format.chunks import decode
from ti_flows.store.format.head import Checkpoint, StoredArray
from ti_flows.store.format.identity import digest


def _required(backend: Backend, key: str) -> bytes:
    if (data := backend.read(key)) is None:
        raise Damaged(f"{key} is missing")
    return data


def read_chunk(backend: Backend, path: str, spec: ArraySpec, index: tuple[int, ...]) -> NDArray[Any]:
    key = f"{path}/{chunk_name(index)}"
    return decode(spec, _required(backend, key), key)


def read_array(backend: Backend, stored: StoredArray) -> NDArray[Any]:
    """The whole array, checked against its hash."""
    spec = stored.spec
    values = np.empty(spec.shape, spec.dtype)

    def fetch(index: tuple[int, ...]) -> None:
        values[spec.region(index)] = read_chunk(backend, stored.path, spec, index)[spec.inside(index)]

    with ThreadPoolExecutor(THREADS) as pool:
        deque(pool.map(fetch, spec.grid()), maxlen=0)
    if digest(values) != stored.hash:
        raise Damaged(f"{stored.path} does not match its hash")
    return values


def read_small(backend: Backend, path: str, spec: ArraySpec, first_row: int = 0) -> NDArray[Any]:
    """An array of a series, on this thread. Rows before `first_row` may have no chunks."""
    values = np.full(spec.shape, spec.fill, spec.dtype)
    for index in spec.grid():
        if not first_row or index[0] >= first_row // spec.chunks[0]:
            values[spec.region(index)] = read_chunk(backend, path, spec, index)[spec.inside(index)]
    return values


def read_json(backend: Backend, key: str) -> dict[str, Any]:
    try:
        return records.loads(dict[str, Any], _required(backend, key))
    except records.Malformed:
        raise Damaged(f"{key} is not a JSON object") from None


def check_metadata(backend: Backend, path: str, spec: ArraySpec) -> None:
    found, expected = read_json(backend, f"{path}/zarr.json"), spec.metadata()
    if any(found.get(key) != expected[key] for key in ("shape", "data_type", "chunk_grid", "chunk_key_encoding")):
        raise Damaged(f"{path}/zarr.json does not describe the array that was written")


def check_group(backend: Backend, checkpoint: Checkpoint) -> None:
    """The step and the random state have no hash, so their two copies must agree."""
    attributes = read_json(backend, f"{checkpoint.path}/zarr.json").get("attributes")
    if not isinstance(attributes, dict) or any(attributes.get(k) != v for k, v in group_attributes(checkpoint).items()):
        raise Damaged(f"{checkpoint.path}/zarr.json does not match the store's head")
