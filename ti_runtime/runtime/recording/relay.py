"""Decides whether a frame is launched in two legs, so that a GPU works on the first while the calls of the second come.

A frame that is one graph starts only at its last call. If its calls take the host about as long as its work takes the
device, each then idles half of the time. A second launch costs a little, and nothing fuses across it, so this is
decided by timing a few frames.
"""

import math
from dataclasses import dataclass, field
from time import perf_counter

from ti_runtime.backends.protocol import Backend

_TRIALS = 5
_LONGEST_WORK = 16  # times that of the host; beyond it the gain is slight
_MOST_FAILURES = 4  # in a row


@dataclass
class Relay:
    """Of the stretches that one graph takes whole."""

    patience: float  # the seconds until the trials, by which the stretch has paid for two more graphs
    since: float = field(default_factory=perf_counter)
    host: float = math.inf
    device: float = math.inf
    """The least seconds that the calls have taken to come, and to run."""
    trials: int = 0
    compilations: int = 0
    head: int = 0
    """The calls of the first leg, once both legs have graphs."""
    failures: int = 0
    is_given_up: bool = False
    _launched: float = 0.0

    @property
    def is_timed(self) -> bool:
        return self.trials >= _TRIALS

    @property
    def is_on_trial(self) -> bool:
        return perf_counter() >= self.since + self.patience

    def try_later(self) -> None:
        """Another program may have had the device, or this one's work may change."""
        self.patience = 2 * (perf_counter() - self.since)
        self.trials, self.host, self.device = 0, math.inf, math.inf

    def before_launch(self, opened: float) -> None:
        self._launched = perf_counter()
        self.host = min(self.host, self._launched - opened)

    def after_launch(self, backend: Backend) -> None:
        marker, deadline = backend.marker(), self._launched + _LONGEST_WORK * self.host
        while not (is_reached := marker.is_reached()) and perf_counter() < deadline:
            pass
        self.device = min(self.device, perf_counter() - self._launched if is_reached else math.inf)
        self.trials += 1

    def share(self, least_seconds: float) -> float:
        """Of the calls, for the first leg, or 0. It has few values, so that the graphs come from the disk cache."""
        if self.device == math.inf or min(self.host, self.device) < least_seconds:
            return 0
        return 0.25 if self.device > 2.5 * self.host else 0.5

    def note(self, has_fitted: bool) -> None:
        """Whether a frame was like the one that the legs were made for."""
        self.failures = 0 if has_fitted else self.failures + 1
        if self.failures >= _MOST_FAILURES:
            self.head, self.is_given_up = 0, True
