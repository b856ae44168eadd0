"""Which snapshots are due, where the steps must pause next, and when the run has ended."""

import math
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ti_flows.stepping.plan import Plan
from ti_flows.stepping.simulation import Clock
from ti_flows.store.format.head import Reason

_DRIFT = 1e-12
"""How far rounding may take a sum of steps from its exact value, as a share of that."""
_NEGLIGIBLE = 1e-4
"""The most of a period or of a run that may pass for rounding. It matters to a clock that starts far from 0."""


def next_multiple(step: int, every: int) -> int:
    return (step // every + 1) * every


@dataclass(frozen=True)
class Ends:
    """The step to reach, and where earlier runs ended."""

    target: int
    owed: tuple[int, ...] = ()
    owed_times: tuple[float, ...] = ()


class Timetable:
    """`last_steps` has that of each series' last snapshot."""

    def __init__(
        self, plan: Plan, clock: Clock | None, ends: Ends, until: float | None, last_steps: Mapping[str, int | None]
    ) -> None:
        self._series = {
            each.name: each
            for each in plan.series
            if each.arrays or each.saves_clock or (clock and (each.every or each.period))
        }
        self._target, self._until = ends.target, until
        self._owed, self._owed_times = ends.owed, ends.owed_times
        self._periods = [each.period for each in self._series.values() if each.period]
        self._precision = max(sys.float_info.epsilon, clock.precision if clock else 0)
        self._drift = 0.0 if clock and clock.is_whole else _DRIFT
        self._start = 0.0
        self.highest: float | None = None
        """Of the clock's values at pauses. A solver may go back in time, and a stop that it has passed stays passed."""
        self._next_times: dict[str, float] = {}
        self.last_steps = {name: last_steps[name] for name in self._series}

    def begin(self, start: float, highest: float) -> None:
        """`start` is the clock at step 0."""
        self._start, self.highest = start, highest

    def _slack(self, time: float) -> float:
        drift = self._drift * max(abs(time), abs(self._start))
        negligible = _NEGLIGIBLE * min([abs(time - self._start), *self._periods])
        return max(2 * self._precision * abs(time), min(drift, negligible))

    def threshold(self, stop: float) -> float:
        """The least time that counts as having reached `stop`. Ten steps of 0.1 add up to a little less than 1."""
        return stop - self._slack(stop) if math.isfinite(stop) else stop

    def ending(self, step: int, time: float | None, flag: bool) -> Reason | None:
        if flag:
            return "flag"
        if time is not None and self._until is not None and time >= self.threshold(self._until):
            return "time"
        return "steps" if step >= self._target else None

    def take_due(self, step: int, time: float | None, is_end: bool) -> list[str]:
        """The series that have a snapshot at this step, and have not had it."""
        due = []
        if time is not None and self.highest is not None:
            time = self.highest = max(time, self.highest)
        for name, series in self._series.items():
            is_due = is_end or step in self._owed or self.last_steps[name] is None
            is_due |= bool(series.every and step % series.every == 0)
            if series.period and time is not None:
                has_reached = name in self._next_times and time >= self.threshold(self._next_times[name])
                if has_reached or name not in self._next_times:
                    self._next_times[name] = next(self._multiples_after(time, series.period))
                is_due |= has_reached
            if is_due and step != self.last_steps[name]:
                due.append(name)
                self.last_steps[name] = step
        return due

    def _multiples_after(self, time: float, period: float) -> Iterator[float]:
        count = math.floor((time + self._slack(time)) / period)
        for more in range(3):
            multiple = float((count + more) * period)
            # The rounding makes 3 x 0.1 the 0.3 that people will look for.
            if abs((rounded := float(f"{multiple:.15g}")) - multiple) <= 2 * math.ulp(multiple):
                multiple = multiple if multiple.is_integer() else rounded
            if self.threshold(multiple) > time:
                yield multiple
        # The clock cannot tell such multiples apart.
        yield math.nextafter(time + 2 * self._slack(time), math.inf)

    def next_time(self, time: float | None) -> float:
        """The clock's value at the next timed snapshot or the end, or else infinity."""
        if time is None:
            return math.inf
        passed = time if self.highest is None else self.highest
        ends = [each for each in self._owed_times if self.threshold(each) > passed]
        ends += [self._until] if self._until is not None and self.threshold(self._until) > time else []
        return min([*self._next_times.values(), *ends], default=math.inf)

    def stop_for_init(self) -> float:
        """`next_time` for `init`, which takes the clock to start at 0."""
        return min([self.next_time(0.0), *self._periods])

    def next_step(self, step: int, gathered: Collection[str]) -> int:
        """The next at which the host is needed, whatever the clock says."""
        rates = [each.every for name, each in self._series.items() if each.every and name not in gathered]
        owed = [each for each in self._owed if each > step]
        return min([self._target, *owed, *(next_multiple(step, every) for every in rates)])
