"""Arrays that are written piecemeal and in any order, as those of an ensemble are.

A chunk is replaced in one step, by one that still has every committed value. So a kill loses nothing, and whatever else
a chunk holds was computed by the same job.
"""

import itertools
import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.format.arrays import ArraySpec, chunk_name
from ti_flows.store.format.head import stamp_of
from ti_flows.store.format.identity import digest
from ti_flows.store.reading.arrays import read_chunk
from ti_flows.store.writing.uploads import Uploads

CACHE_BYTES = 256 << 20
Index = tuple[int, ...]


@dataclass
class _Block:
    """One chunk along the leading axes, and whole along the others."""

    values: NDArray[Any]
    missing: int
    """How many entries must still be written before it is known to be complete."""


class Blocks:
    """Those that have changed since they were last written out."""

    def __init__(self, backend: Backend, uploads: Uploads) -> None:
        self.backend, self.uploads = backend, uploads
        self._open: OrderedDict[tuple[BlockArray, Index], _Block] = OrderedDict()
        self._bytes = 0

    def open(self, array: "BlockArray", index: Index) -> _Block:
        if (key := (array, index)) not in self._open:
            while self._open and self._bytes > CACHE_BYTES:
                self.close(*next(iter(self._open)))
            self._open[key] = array.load(index)
            self._bytes += self._open[key].values.nbytes
        self._open.move_to_end(key)
        return self._open[key]

    def close(self, array: "BlockArray", index: Index) -> None:
        block = self._open.pop((array, index))
        self._bytes -= block.values.nbytes
        array.store(index, block.values)

    def flush(self) -> None:
        for key in list(self._open):
            self.close(*key)


class BlockArray:
    """`leading` axes of `spec` tell its entries apart. One of length 0 grows with what is written."""

    def __init__(self, blocks: Blocks, path: str, spec: ArraySpec, leading: int) -> None:
        self._blocks, self._path, self._leading = blocks, path, leading
        self.spec = spec
        self.digests: dict[str, str] = {}
        """Of each chunk that has been written."""
        self._inner = replace(spec, shape=spec.shape[leading:], chunks=spec.chunks[leading:])
        self._padded = tuple(
            -(-n // size) * size for n, size in zip(self._inner.shape, self._inner.chunks, strict=True)
        )

    @property
    def hash(self) -> str:
        return stamp_of(self.digests)

    def write(self, index: Sequence[NDArray[np.int64]], values: NDArray[Any]) -> None:
        """Entry k goes to `index[0][k]`, `index[1][k]` and so on. No place may come twice."""
        if not values.size:
            return
        outer, inner = np.divmod(np.stack(index), np.array(self.spec.chunks[: self._leading])[:, np.newaxis])
        numbers = np.ravel_multi_index(tuple(outer), outer.max(axis=1) + 1)
        order = np.argsort(numbers, kind="stable")
        for entries in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            block = self._blocks.open(self, where := tuple(outer[:, entries[0]].tolist()))
            is_run = entries[-1] - entries[0] == len(entries) - 1
            chosen = slice(entries[0], entries[-1] + 1) if is_run else entries
            block.values[*inner[:, chosen], *map(slice, self._inner.shape)] = values[chosen]
            block.missing -= len(entries)
            if block.missing <= 0:
                self._blocks.close(self, where)

    def _chunks(self, index: Index) -> Iterator[tuple[Index, tuple[Any, ...]]]:
        """Those of a block, each with its place in that."""
        for rest in self._inner.grid():
            axes = zip(rest, self._inner.chunks, strict=True)
            yield (*index, *rest), (..., *(slice(k * size, (k + 1) * size) for k, size in axes))

    def load(self, index: Index) -> _Block:
        spec = self.spec
        values = np.full((*spec.chunks[: self._leading], *self._padded), spec.fill, spec.dtype)
        for chunk, place in self._chunks(index):
            if chunk_name(chunk) in self.digests:
                self._blocks.uploads.wait()
                values[place] = read_chunk(self._blocks.backend, self._path, spec, chunk)
        axes = zip(index, spec.chunks, spec.shape, strict=False)
        return _Block(values, math.prod(min(size, n - k * size) if n else size for k, size, n in axes))

    def store(self, index: Index, values: NDArray[Any]) -> None:
        for chunk, place in self._chunks(index):
            name, piece = chunk_name(chunk), np.ascontiguousarray(values[place])
            self.digests[name] = digest(piece)
            self._blocks.uploads.put_chunk(f"{self._path}/{name}", self.spec, piece)

    def complete(self, shape: tuple[int, ...]) -> None:
        """Writes the chunks that have no entry, so that a missing one means damage. No block may be open."""
        axes = zip(shape[: self._leading], self.spec.chunks, strict=False)
        for index in itertools.product(*(range(-(-n // size)) for n, size in axes)):
            if any(chunk_name(chunk) not in self.digests for chunk, _ in self._chunks(index)):
                self.store(index, self.load(index).values)
