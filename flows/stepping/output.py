"""The background writer: takes arrays off the device and into the store while the steps go on.

The step loop waits only when the copies in flight would pass two snapshots' worth of memory.
"""

import queue
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.stepping.plan import NotFinite, Plan
from ti_flows.stepping.state import DeviceState
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.writing.checkpoints import CheckpointDraft
from ti_flows.store.writing.writer import StoreWriter

from ti_runtime import tooling

LEAST_BUDGET_BYTES = 128 << 20
# A longer backlog of small arrays would make stopping slow on a distant store.
BACKLOG_ARRAYS = 64
# Snapshots that come faster than this share a commit.
PUBLISH_SECONDS = 0.5
SLOW_DISK_BYTES_A_SECOND = 50e6


@dataclass(frozen=True)
class _Capture:
    """Follows its pieces through the queue."""

    step: int
    is_snapshot: bool
    is_checkpoint: bool
    random_state: int
    capped: Mapping[str, int]
    began: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class _Piece:
    capture: _Capture
    name: str
    download: Any


def _check_finite(name: str, step: int, spec: ArraySpec, values: NDArray[Any]) -> None:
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
    def __init__(self, store: StoreWriter, state: DeviceState, plan: Plan) -> None:
        self.stalled_seconds = 0.0
        self._longest_checkpoint: float | None = None
        self._store, self._state, self._plan = store, state, plan
        self._budget = max(2 * sum(state.specs[name].nbytes for name in state.saved), LEAST_BUDGET_BYTES)
        self._backlog = max(2 * len(state.saved), BACKLOG_ARRAYS)
        self._stored_once = set(store.constants)
        self._queue: queue.SimpleQueue[_Piece | _Capture | None] = queue.SimpleQueue()
        self._room = threading.Condition()
        self._bytes_held = self._arrays_held = 0
        self._draft: CheckpointDraft | None = None
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._work, name="ti-flows-output", daemon=True)
        self._thread.start()

    @property
    def checkpoint_seconds(self) -> float:
        """The longest that one has taken, or until then, what a slow disk would need."""
        size = sum(spec.nbytes for spec in self._state.specs.values())
        return self._longest_checkpoint or size / SLOW_DISK_BYTES_A_SECOND

    def capture(self, step: int, capped: Mapping[str, int], *, snapshot: bool, checkpoint: bool) -> None:
        """Start copying the arrays as they are at this point of the stream."""
        capture = _Capture(step, snapshot, checkpoint, tooling.random_state() if checkpoint else 0, capped)
        names = [name for name in self._state.saved if snapshot or name not in self._stored_once]
        if checkpoint:
            names += [name for name in self._state.arrays if name not in names and name not in self._stored_once]
            self._stored_once |= set(self._state.contents.constant)
        for name in names:
            self._reserve(self._state.specs[name].nbytes)
            self._queue.put(_Piece(capture, name, tooling.start_download(self._state.arrays[name])))
        self._queue.put(capture)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def drain(self) -> None:
        """Return when all that was captured has been handed to the store, or has failed."""
        self._queue.put(None)
        self._thread.join()

    def _reserve(self, size: int) -> None:
        began = time.perf_counter()
        with self._room:
            # An array larger than the whole budget goes through alone.
            while self._arrays_held and (self._bytes_held + size > self._budget or self._arrays_held >= self._backlog):
                self._room.wait()
            self._bytes_held += size
            self._arrays_held += 1
        self.stalled_seconds += time.perf_counter() - began
        self.check()

    def _release(self, piece: _Piece) -> None:
        try:
            piece.download.release()
        except Exception as error:
            self._failure = self._failure or error
        with self._room:
            self._bytes_held -= self._state.specs[piece.name].nbytes
            self._arrays_held -= 1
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
                if not self._failure:
                    self._handle(item)
                    if is_due:
                        self._store.publish()
            except BaseException as error:  # The step loop raises it, and the queue is still emptied to free buffers.
                self._failure = error
            if is_due:
                publish_at = time.monotonic() + PUBLISH_SECONDS
            if isinstance(item, _Piece):
                self._release(item)

    def _handle(self, item: _Piece | _Capture) -> None:
        if isinstance(item, _Piece):
            self._write(item.capture, item.name, item.download.result())
            return
        if item.is_snapshot:
            self._store.series["series"].end_snapshot(item.step)
        if item.is_checkpoint:
            self._store.end_checkpoint(
                self._draft_for(item), item.random_state, item.capped, self._plan.checkpoints.keep
            )
            self._draft = None
            self._longest_checkpoint = max(self._longest_checkpoint or 0.0, time.monotonic() - item.began)

    def _write(self, capture: _Capture, name: str, values: NDArray[Any]) -> None:
        if name in self._state.saved:
            if self._plan.check_finite:
                _check_finite(name, capture.step, self._state.specs[name], values)
            if capture.is_snapshot:
                self._store.series["series"].append(name, values)
        if capture.is_checkpoint and name not in self._store.constants:
            self._draft_for(capture).add(name, values)

    def _draft_for(self, capture: _Capture) -> CheckpointDraft:
        self._draft = self._draft or self._store.begin_checkpoint(capture.step)
        return self._draft


_IDLE = _Capture(0, is_snapshot=False, is_checkpoint=False, random_state=0, capped={})
