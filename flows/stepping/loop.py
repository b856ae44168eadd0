"""Launching steps in slices: long enough that the host costs nothing, short enough to stop soon."""

import time
from typing import Any

from ti_flows.stepping.plan import BoundGraph

from ti_runtime import tooling

COUNT = "__steps__"
SLICE_SECONDS = 0.1
LARGEST_COUNT = 2**31 - 1


class Slicer:
    """Keeps one slice queued behind the one that the device is running."""

    def __init__(self, call: BoundGraph) -> None:
        self._graph, self._args = call.graph, dict(call.args)
        self._size = 1
        self._recent_steps = self._recent_seconds = 0.0
        self._running: Any = None

    def advance(self, limit: int) -> int:
        """Launch at most `limit` steps, and return how many."""
        count = self._args[COUNT] = min(self._size, limit)
        began = time.perf_counter()
        self._graph.run(self._args)
        previous, self._running = self._running, tooling.marker()
        # Steps that are slow, or of unknown cost, are not queued up: that would only delay a stop.
        (previous if self._size > 1 else self._running).wait()
        self._recent_steps = self._recent_steps / 2 + count
        self._recent_seconds = self._recent_seconds / 2 + time.perf_counter() - began
        fitting = int(SLICE_SECONDS * self._recent_steps / max(self._recent_seconds, 1e-9))
        self._size = max(min(fitting, max(self._size, 2 * count), LARGEST_COUNT), 1)
        return count
