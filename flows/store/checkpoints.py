"""Writing a checkpoint's Zarr group, and checking one."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xxhash
from numpy.typing import NDArray
from ti_flows.store.backend import Backend
from ti_flows.store.chunks import Uploads
from ti_flows.store.errors import Damaged, DifferentJob
from ti_flows.store.head import CHECKPOINTS, CONSTANTS, Checkpoint, SeriesMark, StoredArray
from ti_flows.store.layout import ArraySpec, folded, group_metadata


def member_name(name: str) -> str:
    """A name that Zarr and xarray accept. A field's path may hold any text."""
    return name if name.isidentifier() and not name.startswith("__") else _with_hash(name)


def _with_hash(name: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')[:60]}_{xxhash.xxh32_hexdigest(name.encode())}"


@dataclass(frozen=True)
class Contents:
    """The arrays of each checkpoint of a run."""

    arrays: Mapping[str, ArraySpec]
    constant: Collection[str] = ()
    """Those that no step can change."""
    optional: Collection[str] = ()
    """Those that no compiled code uses, so that a checkpoint may lack them."""

    @cached_property
    def files(self) -> dict[str, str]:
        """The name of each array's folder."""
        counts = Counter(map(folded, self.arrays))
        return {name: member_name(name) if counts[folded(name)] == 1 else _with_hash(name) for name in self.arrays}

    @property
    def members(self) -> set[str]:
        return {f"{CONSTANTS if name in self.constant else CHECKPOINTS}/{file}" for name, file in self.files.items()}

    def require_in(self, checkpoint: Checkpoint, location: str) -> None:
        """A checkpoint that does not fit is not damaged, and must not be dropped as if it were."""
        for name, spec in self.arrays.items():
            stored = checkpoint.arrays.get(name)
            if (
                (stored.spec.shape, stored.spec.dtype) != (spec.shape, spec.dtype)
                if stored
                else name not in self.optional
            ):
                raise DifferentJob(
                    f"The checkpoint at step {checkpoint.step} of {location} does not fit this job: it has no `{name}` "
                    f"of type {spec.dtype} and shape {list(spec.shape)}. It has {', '.join(checkpoint.arrays)}. "
                    "Nothing was changed. Choose another output, or pass --overwrite to replace the store."
                )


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

    def __init__(
        self, step: int, epoch: int, contents: Contents, shared: Mapping[str, StoredArray], uploads: Uploads
    ) -> None:
        self._step, self._contents, self._uploads = step, contents, uploads
        self.path = f"{CHECKPOINTS}/step-{step:010d}-e{epoch}"
        self._arrays = dict(shared)
        self._has_new_constants = False

    def add(self, name: str, values: NDArray[Any]) -> None:
        spec, constant = self._contents.arrays[name], name in self._contents.constant
        path = f"{CONSTANTS if constant else self.path}/{self._contents.files[name]}"
        self._uploads.put_json(f"{path}/zarr.json", spec.metadata())
        self._arrays[name] = StoredArray(path, spec, self._uploads.put_array(path, spec, values))
        self._has_new_constants |= constant

    def end(self, random_state: int, series: SeriesMark, capped: Mapping[str, int]) -> Checkpoint:
        checkpoint = Checkpoint(self.path, self._step, random_state, self._arrays, series, capped)
        group = group_metadata(_attributes(checkpoint), _members(self._arrays, self.path))
        self._uploads.put_json(f"{self.path}/zarr.json", group)
        if self._has_new_constants:
            self._uploads.put_json(f"{CONSTANTS}/zarr.json", group_metadata({}, _members(self._arrays, CONSTANTS)))
        return checkpoint
