"""Counting the loops that end at their `max`, over all of a run's attempts."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping

from ti_flows.stepping.plan import Simulation
from ti_flows.store.format.head import cap_warning

LOOK_SECONDS = 5.0


class Caps:
    def __init__(self, simulation: Simulation, log: Callable[[int, str], None]) -> None:
        self._graphs = [call.graph for call in (simulation.init, simulation.step) if call]
        self._log = log
        self._of_other_runs = self._on_device()  # The points of a sweep share their graphs.
        self._looked = time.monotonic()
        self.restored: Mapping[str, int] = {}
        """The counts of the checkpoint that this attempt went on from."""
        self.counts: dict[str, int] = {}

    def _on_device(self) -> Counter[str]:
        return sum((Counter(graph.capped_loops()) for graph in self._graphs), Counter[str]())

    def update(self, *, now: bool) -> dict[str, int]:
        """Reading the counts waits for the device, so unless they are needed `now` they may be a few seconds old."""
        if now or time.monotonic() - self._looked > LOOK_SECONDS:
            counts = dict(self._on_device() - self._of_other_runs + Counter(self.restored))
            for flag in sorted(counts.keys() - self.counts.keys()):
                self._log(logging.WARNING, cap_warning(flag, counts[flag]))
            self.counts, self._looked = counts, time.monotonic()
        return self.counts
