"""The background writer: takes arrays off the device and into the store while the steps go on.

The step loop waits only when the copies in flight would pass two snapshots' worth of memory.
"""

import queue
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.stepping.driver import Reached, Rows
from ti_flows.stepping.plan import NotFinite, Plan, RunFailed
from ti_flows.stepping.simulation import Simulation, Warn
from ti_flows.stepping.state import Layouts
from ti_flows.stepping.values import current
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import PythonState
from ti_flows.store.writing.checkpoints import CheckpointDraft
from ti_flows.store.writing.writer import StoreWriter

from ti_runtime import tooling

LEAST_BUDGET_BYTES = 128 << 20
# A longer backlog of small arrays would make stopping slow on a distant store.
BACKLOG_ARRAYS = 64
# Snapshots that come faster than this share a commit.
PUBLISH_SECONDS = 0.5
SLOW_DISK_BYTES_A_SECOND = 50e6
_now = time.monotonic  # A capture has a field of that module's name.


@dataclass(frozen=True)
class _Capture:
    """Follows its pieces through the queue."""

    step: int
    time: float | None = None
    series: Collection[str] = ()
    """Those that get a snapshot."""
    is_checkpoint: bool = False
    highest_time: float | None = None
    random_state: int = 0
    capped: Mapping[str, int] = field(default_factory=dict)
    python: PythonState | None = None
    aliases: Mapping[str, tuple[str, ArraySpec]] = field(default_factory=dict)
    began: float = field(default_factory=_now)


@dataclass(frozen=True)
class _Piece:
    """One array, under each name that it has in the snapshots and the checkpoint."""

    capture: _Capture
    names: Collection[str]
    nbytes: int
    values: Any
    """A NumPy array or a download."""


@dataclass(frozen=True)
class _Gathered:
    series: str
    rows: Rows

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.rows.arrays.values())


def check_finite(name: str, step: int, spec: ArraySpec, values: NDArray[Any]) -> None:
    for region in map(spec.region, spec.grid()) if values.dtype.kind == "f" else ():
        finite = np.isfinite(values[region])
        if not finite.all():
            offsets = np.unravel_index(finite.argmin(), finite.shape)
            index = [part.start + int(offset) for part, offset in zip(region, offsets, strict=True)]
            what = "a NaN" if np.isnan(values[tuple(index)]) else "an infinity"
            raise NotFinite(
                f"Array `{name}` holds {what} at step {step}" + (f", first at {index}." if index else "."), step
            )


class BackgroundWriter:
    def __init__(self, store: StoreWriter, simulation: Simulation, layouts: Layouts, plan: Plan, warn: Warn) -> None:
        self.stalled_seconds = 0.0
        self._longest_checkpoint: float | None = None
        self._store, self._simulation, self._layouts, self._plan, self._warn = store, simulation, layouts, plan, warn
        self._saved = {name: spec for series in layouts.series.values() for name, spec in series.frames.items()}
        self._specs = {**self._saved, **layouts.contents.arrays}
        self._checked = {each.name for series in plan.series if series.check_finite for each in series.arrays}
        self._names_by_view = {tooling.view_of(array): name for name, array in simulation.arrays.items()}
        self._budget = max(2 * sum(spec.nbytes for spec in self._saved.values()), LEAST_BUDGET_BYTES)
        self._backlog = max(2 * len(self._saved), BACKLOG_ARRAYS)
        self._stored_once = set(store.constants)
        self._queue: queue.SimpleQueue[_Piece | _Gathered | _Capture | None] = queue.SimpleQueue()
        self._held: list[_Piece | _Gathered | _Capture] = []
        self._room = threading.Condition()
        self._bytes_held = self._arrays_held = 0
        self._draft: CheckpointDraft | None = None
        self.failure: BaseException | None = None
        self._departures = tooling.JOBS.departures
        self._thread = threading.Thread(target=self._work, name="ti-flows-output", daemon=True)
        self._thread.start()

    @property
    def checkpoint_seconds(self) -> float:
        """The longest that one has taken, or until then, what a slow disk would need."""
        size = sum(spec.nbytes for spec in self._layouts.contents.arrays.values())
        return self._longest_checkpoint or size / SLOW_DISK_BYTES_A_SECOND

    def capture(
        self,
        at: Reached,
        capped: Mapping[str, int],
        series: Collection[str],
        checkpoint: bool,
        highest_time: float | None,
    ) -> None:
        """Start copying the arrays as they are at this point of the stream."""
        simulation, capture = self._simulation, _Capture(at.step, at.time, series, checkpoint, highest_time)
        names = [name for each in series for name in self._layouts.series[each].frames]
        if checkpoint:
            # Every saved array is looked at, so that a checkpoint with a NaN in one is never committed.
            names += [name for name in (*self._saved, *simulation.arrays) if name not in self._stored_once]
            self._stored_once |= set(self._layouts.contents.constant)
            python = simulation.python.capture(self._warn) if simulation.python else None
            state = tooling.random_state()
            capture = replace(capture, random_state=state, capped=capped, python=python, aliases=self._aliases())
        if tooling.JOBS.departures != self._departures:  # Its last kernels may have run in the caller's program.
            raise RunFailed("The run was abandoned.")
        arrays: dict[object, tuple[Any, list[str]]] = {}
        for name in dict.fromkeys(names):
            found = current(simulation, name)
            found = found.to_numpy() if tooling.is_packed(found) else found
            key = name if isinstance(found, np.ndarray) else tooling.view_of(found)
            arrays.setdefault(key, (found, []))[1].append(name)
        for found, its_names in arrays.values():
            self._reserve(size := found.nbytes if isinstance(found, np.ndarray) else self._specs[its_names[0]].nbytes)
            values = found if isinstance(found, np.ndarray) else tooling.start_download(found)
            self._held.append(_Piece(capture, its_names, size, values))
        self._held.append(capture)

    def _aliases(self) -> dict[str, tuple[str, ArraySpec]]:
        """For each name that the job follows, the array of the checkpoint to which it leads now."""
        aliases, specs = {}, self._layouts.contents.arrays
        for name, followed in self._simulation.followed.items():
            found = followed.get() if name.isidentifier() and name not in specs else None
            if tooling.is_one_array(found) and (stored := self._names_by_view.get(tooling.view_of(found))):
                aliases[name] = stored, self._saved.get(name, specs[stored])
        return aliases

    def add_rows(self, series: str, rows: Rows) -> None:
        gathered = _Gathered(series, rows)
        self._reserve(gathered.nbytes, weight=self._backlog // 4)
        self._held.append(gathered)

    def hand_over(self) -> None:
        """Let the thread start on what has been captured. Until then it cannot keep the interpreter from the steps."""
        for item in self._held:
            self._queue.put(item)
        self._held.clear()

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def drain(self) -> None:
        """Return when all that was captured has been handed to the store, or has failed."""
        self.hand_over()
        self._queue.put(None)
        self._thread.join()

    def _reserve(self, size: int, weight: int = 1) -> None:
        began = time.perf_counter()
        with self._room:
            # An array larger than the whole budget goes through alone.
            while self._arrays_held and (self._bytes_held + size > self._budget or self._arrays_held >= self._backlog):
                self.hand_over()
                self._room.wait()
            self._bytes_held += size
            self._arrays_held += weight
        self.stalled_seconds += time.perf_counter() - began
        self.check()

    def _release(self, item: _Piece | _Gathered) -> None:
        try:
            if isinstance(item, _Piece) and not isinstance(item.values, np.ndarray):
                item.values.release()
        except Exception as error:
            self.failure = self.failure or error
        with self._room:
            self._bytes_held -= item.nbytes
            self._arrays_held -= 1 if isinstance(item, _Piece) else self._backlog // 4
            self._room.notify()

    def _work(self) -> None:
        publish_at = time.monotonic() + PUBLISH_SECONDS
        while True:
            try:
                item = self._queue.get(timeout=max(publish_at - time.monotonic(), 0))
            except queue.Empty:
                item = _IDLE
            if item is None:
                return
            is_due = time.monotonic() >= publish_at
            try:
                if not self.failure:
                    self._handle(item)
                    if is_due:
                        self._store.publish()
            except BaseException as error:  # The step loop raises it, and the queue is still emptied to free buffers.
                self.failure = error
            if is_due:
                publish_at = time.monotonic() + PUBLISH_SECONDS
            if not isinstance(item, _Capture):
                self._release(item)

    def _handle(self, item: _Piece | _Gathered | _Capture) -> None:
        if isinstance(item, _Gathered):
            self._write_rows(item.series, item.rows)
        elif isinstance(item, _Piece):
            values = item.values if isinstance(item.values, np.ndarray) else item.values.result()
            for name in item.names:
                self._write(item.capture, name, values)
        else:
            self._end(item)

    def _end(self, capture: _Capture) -> None:
        for series in capture.series:
            self._store.series[series].end_snapshot(capture.step, capture.time)
        if capture.is_checkpoint:
            self._store.end_checkpoint(
                self._draft_for(capture),
                capture.random_state,
                capture.capped,
                self._plan.checkpoints.keep,
                time=capture.time,
                highest_time=capture.highest_time,
                python=capture.python,
                aliases=capture.aliases,
            )
            self._draft = None
            self._longest_checkpoint = max(self._longest_checkpoint or 0.0, time.monotonic() - capture.began)

    def _write(self, capture: _Capture, name: str, values: NDArray[Any]) -> None:
        if name in self._checked:
            check_finite(name, capture.step, self._saved[name], values)
        for series in capture.series:
            if name in self._layouts.series[series].frames:
                self._store.series[series].append(name, values)
        if capture.is_checkpoint and name in self._simulation.arrays and name not in self._store.constants:
            self._draft_for(capture).add(name, values)

    def _write_rows(self, series: str, rows: Rows) -> None:
        """Those before the first with a NaN or an infinity are kept."""
        checked = {name: values for name, values in rows.arrays.items() if name in self._checked}
        finite = np.ones(len(rows.steps), bool)
        for values in checked.values():
            finite &= np.isfinite(values).reshape(len(finite), -1).all(axis=1)
        if good := len(finite) if finite.all() else int(finite.argmin()):
            times = None if rows.times is None else rows.times[:good]
            arrays = {name: values[:good] for name, values in rows.arrays.items()}
            self._store.series[series].extend(rows.steps[:good], times, arrays)
        for name, values in checked.items() if good < len(finite) else ():
            check_finite(name, int(rows.steps[good]), self._saved[name], values[good, ...])

    def _draft_for(self, capture: _Capture) -> CheckpointDraft:
        self._draft = self._draft or self._store.begin_checkpoint(capture.step)
        return self._draft


_IDLE = _Capture(0)
