"""A checkpoint that a run goes on from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.format.checkpoints import PythonState
from ti_flows.store.format.head import Checkpoint
from ti_flows.store.reading.arrays import read_array


@dataclass(frozen=True)
class Source:
    """Each read is checked against its hash, and raises `Damaged`."""

    backend: Backend
    checkpoint: Checkpoint
    facts: Mapping[str, str]
    """Of the identity under which it was written."""
    is_inherited: bool
    """Whether another job wrote it: a parent, or this store's job before an accepted change."""

    def read(self, name: str) -> NDArray[Any]:
        return read_array(self.backend, self.checkpoint.arrays[name])

    def read_python(self) -> PythonState | None:
        packed = self.checkpoint.python
        return PythonState.unpacked(read_array(self.backend, packed)) if packed else None
