"""Writing a checkpoint's Zarr group."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray
from ti_flows.store.format.arrays import ArraySpec, group_metadata
from ti_flows.store.format.checkpoints import Contents, group_attributes
from ti_flows.store.format.head import CHECKPOINTS, CONSTANTS, Checkpoint, SeriesMark, StoredArray
from ti_flows.store.writing.uploads import Uploads


def _members(arrays: Mapping[str, StoredArray], group: str) -> dict[str, ArraySpec]:
    paths = {array.path.rpartition("/"): array.spec for array in arrays.values()}
    return {name: spec for (parent, _, name), spec in paths.items() if parent == group}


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
        group = group_metadata(group_attributes(checkpoint), _members(self._arrays, self.path))
        self._uploads.put_json(f"{self.path}/zarr.json", group)
        if self._has_new_constants:
            self._uploads.put_json(f"{CONSTANTS}/zarr.json", group_metadata({}, _members(self._arrays, CONSTANTS)))
        return checkpoint
