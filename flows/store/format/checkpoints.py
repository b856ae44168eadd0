"""What a checkpoint's Zarr group holds, and under which names."""

import io
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray
from ti_flows.store.errors import DifferentJob
from ti_flows.store.format.arrays import ArraySpec, folded
from ti_flows.store.format.head import CHECKPOINTS, CONSTANTS, Checkpoint, StoredArray

PYTHON = "python-state"
"""The array that holds a `PythonState`. `member_name` gives no name with a hyphen."""


@dataclass(frozen=True)
class PythonState:
    """What a run keeps outside the device. The store does not look into it."""

    document: bytes
    arrays: Sequence[NDArray[Any]] = ()

    def packed(self) -> NDArray[np.uint8]:
        """The document and then each array, as `.npy` files end to end, so that many small arrays cost one file."""
        stream = io.BytesIO()
        for array in (np.frombuffer(self.document, np.uint8), *self.arrays):
            np.save(stream, array, allow_pickle=False)
        return np.frombuffer(stream.getbuffer(), np.uint8)

    @classmethod
    def unpacked(cls, packed: NDArray[np.uint8]) -> Self:
        stream, arrays = io.BytesIO(packed.data), []
        while stream.tell() < packed.size:
            arrays.append(np.load(stream, allow_pickle=False))
        return cls(arrays[0].tobytes(), arrays[1:])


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
    packed: Collection[str] = ()
    """Those that are bytes, of another length in each checkpoint: the active blocks of sparse fields."""

    def spec_for(self, name: str, shape: tuple[int, ...]) -> ArraySpec:
        """Of an array whose values have this shape."""
        spec = self.arrays[name]
        return ArraySpec.whole(shape, spec.dtype, spec.dims) if name in self.packed else spec

    @cached_property
    def files(self) -> dict[str, str]:
        """The name of each array's folder."""
        counts = Counter(map(folded, self.arrays))
        return {name: member_name(name) if counts[folded(name)] == 1 else _with_hash(name) for name in self.arrays}

    @property
    def members(self) -> set[str]:
        files = {f"{CONSTANTS if name in self.constant else CHECKPOINTS}/{file}" for name, file in self.files.items()}
        return {*files, f"{CHECKPOINTS}/{PYTHON}"}

    def require_in(self, checkpoint: Checkpoint, location: str) -> None:
        """A checkpoint that does not fit is not damaged, and must not be dropped as if it were."""
        for name, spec in self.arrays.items():
            stored = checkpoint.arrays.get(name)
            if (
                (stored.spec.shape, stored.spec.dtype) != (self.spec_for(name, stored.spec.shape).shape, spec.dtype)
                if stored
                else name not in self.optional
            ):
                raise DifferentJob(
                    f"The checkpoint at step {checkpoint.step} of {location} does not fit this job: it has no `{name}` "
                    f"of type {spec.dtype} and shape {list(spec.shape)}. It has {', '.join(checkpoint.arrays)}. "
                    "Nothing was changed. Choose another output, or pass --overwrite to replace the store."
                )


def group_attributes(checkpoint: Checkpoint) -> dict[str, object]:
    return {"step": checkpoint.step, "random_state": checkpoint.random_state}


def constants_of(checkpoint: Checkpoint, names: Collection[str]) -> dict[str, StoredArray]:
    """Those of `names` that a later checkpoint can share with this one."""
    return {name: array for name, array in checkpoint.arrays.items() if name in names and array.is_constant}
