"""Writing a checkpoint's Zarr group, and checking one."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import xxhash
from numpy.typing import NDArray
from ti_flows.store.backend import Backend
from ti_flows.store.chunks import Uploads
from ti_flows.store.errors import Damaged
from ti_flows.store.head import CHECKPOINTS, CONSTANTS, Checkpoint, SeriesMark, StoredArray
from ti_flows.store.layout import ArraySpec, group_metadata


def member_name(name: str) -> str:
    """A name that Zarr and xarray accept. Fields that kernels capture may have any name."""
    if name.isidentifier() and not name.startswith("__"):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')[:60]}_{xxhash.xxh32_hexdigest(name.encode())}"


def _attributes(checkpoint: Checkpoint) -> dict[str, object]:
    return {"step": checkpoint.step, "random_state": checkpoint.random_state}


def _members(arrays: Mapping[str, StoredArray], group: str) -> dict[str, ArraySpec]:
    paths = {array.path.rpartition("/"): array.spec for array in arrays.values()}
    return {name: spec for (parent, _, name), spec in paths.items() if parent == group}


def read_json(backend: Backend, key: str) -> dict[str, Any]:
    data = backend.read(key)
    if data is None:
        raise Damaged(f"{key} is missing")
    try:
        return dict(json.loads(data))
    except (ValueError, TypeError):
        raise Damaged(f"{key} is not a JSON object") from None


def check_metadata(backend: Backend, path: str, spec: ArraySpec) -> None:
    found, expected = read_json(backend, f"{path}/zarr.json"), spec.metadata()
    if any(found.get(key) != expected[key] for key in ("shape", "data_type", "chunk_grid", "chunk_key_encoding")):
        raise Damaged(f"{path}/zarr.json does not describe the array that was written")


def check_group(backend: Backend, checkpoint: Checkpoint) -> None:
    """The step and the random state have no hash, so their two copies must agree."""
    attributes = read_json(backend, f"{checkpoint.path}/zarr.json").get("attributes")
    if not isinstance(attributes, dict) or any(attributes.get(k) != v for k, v in _attributes(checkpoint).items()):
        raise Damaged(f"{checkpoint.path}/zarr.json does not match the store's head")


def constants_of(checkpoint: Checkpoint, names: Collection[str]) -> dict[str, StoredArray]:
    """Those of `names` that a later checkpoint can share with this one."""
    return {name: array for name, array in checkpoint.arrays.items() if name in names and array.is_constant}


class CheckpointDraft:
    """A checkpoint on its way to the store, under a name that no other has had."""

    def __init__(self, step: int, epoch: int, shared: Mapping[str, StoredArray], uploads: Uploads) -> None:
        self._step, self._uploads = step, uploads
        self.path = f"{CHECKPOINTS}/step-{step:010d}-e{epoch}"
        self._arrays = dict(shared)
        self._has_new_constants = False

    def add(self, name: str, spec: ArraySpec, values: NDArray[Any], *, constant: bool) -> None:
        path = f"{CONSTANTS if constant else self.path}/{member_name(name)}"
        self._uploads.put_json(f"{path}/zarr.json", spec.metadata())
        self._arrays[name] = StoredArray(path, spec, self._uploads.put_array(path, spec, values))
        self._has_new_constants |= constant

    def end(self, random_state: int, series: SeriesMark) -> Checkpoint:
        checkpoint = Checkpoint(self.path, self._step, random_state, self._arrays, series)
        group = group_metadata(_attributes(checkpoint), _members(self._arrays, self.path))
        self._uploads.put_json(f"{self.path}/zarr.json", group)
        if self._has_new_constants:
            self._uploads.put_json(f"{CONSTANTS}/zarr.json", group_metadata({}, _members(self._arrays, CONSTANTS)))
        return checkpoint
