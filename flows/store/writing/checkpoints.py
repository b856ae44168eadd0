"""Writing a checkpoint's Zarr group."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray
from ti_flows.store.format.arrays import ArraySpec, folded, group_metadata
from ti_flows.store.format.checkpoints import PYTHON, Contents, PythonState, group_attributes
from ti_flows.store.format.head import CHECKPOINTS, CONSTANTS, Checkpoint, Head, StoredArray
from ti_flows.store.format.series import SeriesMark
from ti_flows.store.writing.uploads import Uploads


def _members(arrays: Iterable[StoredArray], group: str) -> dict[str, ArraySpec]:
    paths = {array.path.rpartition("/"): array.spec for array in arrays}
    return {name: spec for (parent, _, name), spec in paths.items() if parent == group}


def _labelled(array: StoredArray, labels: ArraySpec) -> StoredArray:
    return replace(array, spec=replace(array.spec, dims=labels.dims, units=labels.units))


def constant_paths(contents: Contents, head: Head) -> dict[str, str]:
    """Where each constant is to be written. After a change, the old job's checkpoint still needs its own."""
    taken = {folded(array.path) for each in head.checkpoints if each.is_inherited for array in each.arrays.values()}
    paths = {name: f"{CONSTANTS}/{file}" for name, file in contents.files.items() if name in contents.constant}
    return {name: f"{path}-e{head.epoch}" if folded(path) in taken else path for name, path in paths.items()}


class CheckpointDraft:
    """A checkpoint on its way to the store, under a name that no other has had."""

    def __init__(
        self, step: int, head: Head, contents: Contents, shared: Mapping[str, StoredArray], uploads: Uploads
    ) -> None:
        self._step, self._contents, self._uploads = step, contents, uploads
        self.path = f"{CHECKPOINTS}/step-{step:010d}-e{head.epoch}"
        self._constant_paths = constant_paths(contents, head)
        self._arrays = dict(shared)
        self._has_new_constants = False

    def add(self, name: str, values: NDArray[Any]) -> None:
        spec, constant = self._contents.spec_for(name, values.shape), name in self._contents.constant
        path = self._constant_paths[name] if constant else f"{self.path}/{self._contents.files[name]}"
        self._arrays[name] = self._put(path, spec, values)
        self._has_new_constants |= constant

    def _put(self, path: str, spec: ArraySpec, values: NDArray[Any]) -> StoredArray:
        self._uploads.put_json(f"{path}/zarr.json", spec.metadata())
        return StoredArray(path, spec, self._uploads.put_array(path, spec, values))

    def end(
        self,
        random_state: int,
        marks: Mapping[str, SeriesMark],
        capped: Mapping[str, int],
        time: float | None,
        python: PythonState | None,
        aliases: Mapping[str, tuple[str, ArraySpec]],
    ) -> Checkpoint:
        stored, packed = list(self._arrays.values()), None
        if python:
            values = python.packed()
            packed = self._put(
                f"{self.path}/{PYTHON}", ArraySpec.whole(values.shape, "uint8", ("python-byte",)), values
            )
            stored.append(packed)
        named = {alias: _labelled(self._arrays[name], spec) for alias, (name, spec) in aliases.items()}
        checkpoint = Checkpoint(self.path, self._step, random_state, self._arrays, marks, capped, time, packed, named)
        group = group_metadata(group_attributes(checkpoint), _members(stored, self.path))
        self._uploads.put_json(f"{self.path}/zarr.json", group)
        if self._has_new_constants:
            self._uploads.put_json(f"{CONSTANTS}/zarr.json", group_metadata({}, _members(stored, CONSTANTS)))
        return checkpoint
