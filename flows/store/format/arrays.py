"""How an array is laid out as Zarr v3: its metadata and its grid of chunks."""

import itertools
import math
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

CHUNK_BYTES = 8 << 20
# Small snapshots share a chunk, which is rewritten as it fills. These limits keep that rewrite cheap.
SHARED_CHUNK_BYTES = 64 << 10
SHARED_CHUNK_ROWS = 2048


def chunks_for(shape: tuple[int, ...], dtype: str) -> tuple[int, ...]:
    """Near-equal chunks of at most CHUNK_BYTES, each a contiguous piece of the array."""
    chunks = [max(extent, 1) for extent in shape]
    for axis, extent in enumerate(chunks):
        slab = math.prod(chunks[axis + 1 :]) * np.dtype(dtype).itemsize
        pieces = math.ceil(extent / max(CHUNK_BYTES // slab, 1))
        chunks[axis] = math.ceil(extent / pieces)
        if slab <= CHUNK_BYTES:
            break
    return tuple(chunks)


def folded(name: str) -> str:
    """Names for which this is equal are one file on some disks."""
    return unicodedata.normalize("NFD", name).casefold()


def chunk_name(index: tuple[int, ...]) -> str:
    return ".".join(["c", *map(str, index)])


@dataclass(frozen=True)
class ArraySpec:
    shape: tuple[int, ...]
    dtype: str
    chunks: tuple[int, ...]
    dims: tuple[str, ...]
    units: str | None = None

    @classmethod
    def whole(cls, shape: tuple[int, ...], dtype: str, dims: tuple[str, ...], units: str | None = None) -> Self:
        return cls(shape, dtype, chunks_for(shape, dtype), dims, units)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def fill(self) -> float:
        # A reader that meets a missing chunk must not take it for zeros.
        return math.nan if np.dtype(self.dtype).kind == "f" else 0

    def stacked(self) -> "ArraySpec":
        """The spec of an empty series of such arrays."""
        rows = min(max(SHARED_CHUNK_BYTES // max(self.nbytes, 1), 1), SHARED_CHUNK_ROWS)
        return replace(self, shape=(0, *self.shape), chunks=(rows, *self.chunks), dims=("step", *self.dims))

    def frame(self) -> "ArraySpec":
        """The spec of one entry of a series."""
        return replace(self, shape=self.shape[1:], chunks=self.chunks[1:], dims=self.dims[1:])

    def with_length(self, length: int) -> "ArraySpec":
        return replace(self, shape=(length, *self.shape[1:]))

    def grid(self) -> Iterator[tuple[int, ...]]:
        """The index of each chunk, in the order of the array's memory."""
        return itertools.product(*(range(-(-n // size)) for n, size in zip(self.shape, self.chunks, strict=True)))

    def region(self, index: tuple[int, ...]) -> tuple[slice, ...]:
        axes = zip(index, self.chunks, self.shape, strict=True)
        return tuple(slice(i * size, min((i + 1) * size, extent)) for i, size, extent in axes)

    def inside(self, index: tuple[int, ...]) -> tuple[slice, ...]:
        """The part of a chunk that lies within the array."""
        return tuple(slice(part.stop - part.start) for part in self.region(index))

    def metadata(self) -> dict[str, Any]:
        dtype = np.dtype(self.dtype)
        blosc = {"typesize": dtype.itemsize, "cname": "lz4", "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
        # xarray would turn the values into dates, or refuse to open the store.
        units_key = "unit" if "since" in (self.units or "") else "units"
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(self.chunks)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": {"f": "NaN", "b": False}.get(dtype.kind, 0),
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "blosc", "configuration": blosc},
                {"name": "crc32c"},
            ],
            "attributes": {units_key: self.units} if self.units else {},
            "dimension_names": list(self.dims),
        }


def group_metadata(attributes: Mapping[str, object], arrays: Mapping[str, ArraySpec]) -> dict[str, Any]:
    members = {name: spec.metadata() for name, spec in arrays.items()}
    consolidated = {"kind": "inline", "must_understand": False, "metadata": members}
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes, "consolidated_metadata": consolidated}
