"""Appending snapshots beyond the published end of a series, at a cost that does not grow with its length."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Damaged
from ti_flows.store.format.arrays import chunk_name
from ti_flows.store.format.chunks import encode
from ti_flows.store.format.identity import digest
from ti_flows.store.format.records import finite
from ti_flows.store.format.series import STEP, TIME, SeriesMark, StoredSeries, extend_hash, folder_of, with_tail
from ti_flows.store.reading.arrays import read_chunk
from ti_flows.store.writing.uploads import Uploads


class _Variable:
    """One array of a series. Small frames gather in `_tail`, the last chunk, which is rewritten as it fills."""

    def __init__(self, folder: str, name: str, series: StoredSeries, backend: Backend, uploads: Uploads) -> None:
        spec, stored_hash = series.variables[name], series.mark.hashes.get(name, "")
        self.length = series.mark.count
        self._path, self._spec, self._frame, self._uploads = f"{folder}/{name}", spec, spec.frame(), uploads
        self._rows = spec.chunks[0] if self._frame.nbytes else 1
        self._by_row = series.is_hashed_by_row(name)
        self._running = stored_hash.partition("+")[0]
        self._tail = np.full(spec.chunks if self._rows > 1 else 0, spec.fill, spec.dtype)
        self._unwritten = False
        if (kept := self.length % self._rows) and self.length > series.starts.get(name, 0):
            self._tail[:kept] = read_chunk(backend, self._path, spec, self._tail_index())[:kept]
            if self.hash != stored_hash:
                raise Damaged(f"{self._path} does not match its hash")

    @property
    def hash(self) -> str:
        return self._running if self._by_row else with_tail(self._running, self._tail[: self.length % self._rows])

    def _tail_index(self) -> tuple[int, ...]:
        return ((self.length - 1) // self._rows, *(0 for _ in self._frame.shape))

    def extend(self, rows: ArrayLike) -> None:
        values = np.asarray(rows, self._spec.dtype)
        if values.shape[1:] != self._frame.shape:
            raise ValueError(f"{self._path} takes snapshots of shape {self._frame.shape}, not {values.shape[1:]}")
        if self._rows == 1:
            for row in range(len(values)):
                frame_digest = self._uploads.put_array(self._path, self._frame, values[row, ...], (self.length,))
                self._running = extend_hash(self._running, frame_digest)
                self.length += 1
            return
        while len(values):
            room = self._rows - self.length % self._rows
            self._fill(values[:room])
            values = values[room:]

    def _fill(self, values: NDArray[Any]) -> None:
        first = self.length % self._rows
        self._tail[first : first + len(values)] = values
        self.length += len(values)
        self._unwritten = True
        for row in range(len(values)) if self._by_row else ():
            self._running = extend_hash(self._running, digest(values[row, ...]))
        if self.length % self._rows == 0:
            if not self._by_row:
                self._running = extend_hash(self._running, digest(self._tail))
            self.flush()
            self._tail.fill(self._spec.fill)

    def flush(self) -> None:
        if self._unwritten:
            self._uploads.put(f"{self._path}/{chunk_name(self._tail_index())}", encode(self._spec, self._tail))
            self._unwritten = False


class Series:
    """Goes on from `stored`, whose mark moves only when every array of a snapshot has been given.

    `withdraw` takes a fixed array out of every reader's sight, so that its files may be replaced.
    """

    def __init__(
        self, name: str, stored: StoredSeries, backend: Backend, uploads: Uploads, withdraw: Callable[[str, str], None]
    ) -> None:
        self.stored = stored
        self.unwritten = tuple(key for key, each in stored.fixed.items() if each.is_coordinate or not each.hash)
        """The fixed arrays that this attempt must still give."""
        self._name, self._uploads, self._withdraw = name, uploads, withdraw
        self._variables = {key: _Variable(folder_of(name), key, stored, backend, uploads) for key in stored.variables}

    @property
    def mark(self) -> SeriesMark:
        return self.stored.mark

    def append(self, name: str, values: NDArray[Any]) -> None:
        self._variables[name].extend(np.asarray(values)[np.newaxis])

    def end_snapshot(self, step: int, time: float | None = None) -> None:
        self.extend(np.array([step]), None if time is None else np.array([time]), {})

    def extend(self, steps: NDArray[Any], times: NDArray[Any] | None, rows: Mapping[str, NDArray[Any]]) -> None:
        """Many snapshots at once, each array with one row for each step."""
        if not len(steps):
            return
        clock = {TIME: times} if self.stored.has_clock and times is not None else {}
        for name, values in {**rows, STEP: steps, **clock}.items():
            self._variables[name].extend(values)
        count = self.mark.count + len(steps)
        if uneven := [name for name, variable in self._variables.items() if variable.length != count]:
            raise ValueError(f"{', '.join(uneven)} must have one row for each snapshot")
        hashes = {name: variable.hash for name, variable in self._variables.items()}
        mark = SeriesMark(count, int(steps[-1]), hashes, finite(clock[TIME][-1]) if clock else None)
        self.stored = replace(self.stored, mark=mark)

    def fix(self, name: str, values: NDArray[Any]) -> None:
        """Give an array that has no step axis."""
        old = self.stored.fixed[name]
        values = np.asarray(values, old.spec.dtype)
        if values.shape != old.spec.shape:
            raise ValueError(f"{name} has the shape {old.spec.shape}, not {values.shape}")
        if not old.hash or old.hash != digest(values):
            if old.hash:
                self.stored = self.stored.with_hash(name, None)
                self._withdraw(self._name, name)
            written = self._uploads.put_array(f"{folder_of(self._name)}/{name}", old.spec, values)
            self.stored = self.stored.with_hash(name, written)
        self.unwritten = tuple(each for each in self.unwritten if each != name)

    def flush(self) -> None:
        for variable in self._variables.values():
            variable.flush()
