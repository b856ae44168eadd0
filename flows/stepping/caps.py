"""Counting the loops that end at their `max`, over all of a run's attempts."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping

from ti_flows.stepping.simulation import Simulation
from ti_flows.stepping.watching import PRIVATE
from ti_flows.store.format.head import cap_warning

LOOK_SECONDS = 5.0


class Caps:
    def __init__(self, simulation: Simulation, log: Callable[[int, str], None]) -> None:
        self._simulation, self._log = simulation, log
        self._of_other_runs = self._so_far()  # The points of a sweep share their graphs.
        self._looked = time.monotonic()
        self.restored: Mapping[str, int] = {}
        """The counts of the checkpoint that this attempt went on from."""
        self.counts: dict[str, int] = {}

    def _so_far(self) -> Counter[str]:
        forms = (form for graph in self._simulation.graphs for form in graph.forms.values())
        counts = sum((Counter(form.capped_loops()) for form in forms), Counter(self._simulation.capped))
        return Counter({flag: count for flag, count in counts.items() if not flag.startswith(PRIVATE)})

    def update(self, *, now: bool) -> dict[str, int]:
        """Reading the counts waits for the device, so unless they are needed `now` they may be a few seconds old."""
        if now or time.monotonic() - self._looked > LOOK_SECONDS:
            counts = dict(self._so_far() - self._of_other_runs + Counter(self.restored))
            for flag in sorted(counts.keys() - self.counts.keys()):
                self._log(logging.WARNING, cap_warning(flag, counts[flag]))
            self.counts, self._looked = counts, time.monotonic()
        return self.counts
