"""Appending snapshots beyond the published end of the series, at a cost that does not grow with its length."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Damaged
from ti_flows.store.format.arrays import ArraySpec, chunk_name
from ti_flows.store.format.chunks import encode
from ti_flows.store.format.head import SERIES, Head, SeriesMark
from ti_flows.store.format.identity import digest
from ti_flows.store.format.series import extend_hash
from ti_flows.store.reading.arrays import read_chunk
from ti_flows.store.writing.uploads import Uploads


def steps_from(backend: Backend, head: Head, first: int) -> Iterator[int]:
    """The steps of the committed snapshots from number `first` on, as far as they can still be read."""
    spec, count = head.variables["step"], head.series.count
    rows = spec.chunks[0]
    for start in range(first // rows * rows, count if first < count else 0, rows):
        with contextlib.suppress(Damaged):
            chunk = read_chunk(backend, f"{SERIES}/step", spec, (start // rows,))
            yield from chunk[max(first - start, 0) : count - start].tolist()


class _Variable:
    """One array of the series. Small frames gather in `_tail`, the last chunk, which is rewritten as it fills."""

    def __init__(self, name: str, spec: ArraySpec, length: int, backend: Backend, uploads: Uploads) -> None:
        self._path, self._spec, self._length, self._uploads = f"{SERIES}/{name}", spec, length, uploads
        self._frame = spec.frame()
        self._rows = spec.chunks[0] if spec.frame().nbytes else 1
        self._tail = np.full(spec.chunks if self._rows > 1 else 0, spec.fill, spec.dtype)
        self._unwritten = False
        if kept := length % self._rows:
            self._tail[:kept] = read_chunk(backend, self._path, spec, self._tail_index())[:kept]

    def _tail_index(self) -> tuple[int, ...]:
        return ((self._length - 1) // self._rows, *(0 for _ in self._frame.shape))

    def append(self, values: NDArray[Any]) -> str:
        self._length += 1
        if self._rows == 1:
            return self._uploads.put_array(self._path, self._frame, values, (self._length - 1,))
        self._tail[(self._length - 1) % self._rows] = values
        self._unwritten = True
        if self._length % self._rows == 0:
            self.flush()
            self._tail.fill(self._spec.fill)
        return digest(values)

    def flush(self) -> None:
        if self._unwritten:
            self._uploads.put(f"{self._path}/{chunk_name(self._tail_index())}", encode(self._spec, self._tail))
            self._unwritten = False


class Series:
    """Goes on from `mark`, which moves only when every array of a snapshot has been given."""

    def __init__(self, variables: Mapping[str, ArraySpec], mark: SeriesMark, backend: Backend, uploads: Uploads):
        self.mark = mark
        self._variables = {
            name: _Variable(name, spec, mark.count, backend, uploads) for name, spec in variables.items()
        }
        self._hashes: dict[str, str] = {}

    def append(self, name: str, values: NDArray[Any]) -> None:
        self._hashes[name] = extend_hash(self.mark.hashes.get(name, ""), self._variables[name].append(values))

    unwritten: tuple[str, ...] = ()

    def fix(self, name: str, values: NDArray[Any]) -> None:
        raise NotImplementedError

    def extend(self, steps: NDArray[Any], times: NDArray[Any] | None, rows: Mapping[str, NDArray[Any]]) -> None:
        for row, step in enumerate(steps):
            for name, values in rows.items():
                self.append(name, values[row, ...])
            self.end_snapshot(int(step))

    def end_snapshot(self, step: int, time: float | None = None) -> None:
        self.append("step", np.array(step, np.int64))
        self.mark = SeriesMark(self.mark.count + 1, step, {name: self._hashes.pop(name) for name in self._variables})

    def flush(self) -> None:
        for variable in self._variables.values():
            variable.flush()
