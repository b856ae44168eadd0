"""Steps that Python takes, one at a time."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from ti_flows.stepping.driver import SLICE_SECONDS, Aim, Reached, Rows, pauses_by_itself, worth_gathering
from ti_flows.stepping.plan import Plan
from ti_flows.stepping.simulation import Action, Simulation
from ti_flows.stepping.values import number_reader, on_host


class PythonSteps:
    def __init__(self, action: Action, plan: Plan, simulation: Simulation) -> None:
        self._action, self._simulation = action, simulation
        self.gathered = worth_gathering(plan, simulation)
        clock = simulation.clock
        self._time = number_reader(simulation, clock.name) if clock else None
        self._flag = number_reader(simulation, simulation.flag) if simulation.flag else None
        self._patience = clock.patience if clock else 0
        # Reading a clock on the device waits for the device, so it is read only as often as something depends on it.
        self._look_every = 1 if pauses_by_itself(plan, simulation) else self._patience
        self._step = self._advanced_at = 0
        self._highest = 0.0

    def begin(self, start: Reached) -> None:
        self._step = self._advanced_at = start.step
        self._highest = start.time or 0.0

    def advance(self, aim: Aim, meanwhile: Callable[[], None]) -> Reached:
        meanwhile()
        action, look_every, gathered, now = self._action, self._look_every, self.gathered, time.perf_counter
        deadline, next_stop, step = now() + SLICE_SECONDS, aim.next_stop, self._step
        taken: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        while step < aim.step:
            step += 1
            try:
                action(step, next_stop)
                if gathered:
                    self._gather(step, taken)
            except BaseException as error:
                error.add_note(f"This was in step {step}.")
                return Reached(step - 1, rows=self._rows(taken), error=error)
            if (look_every and step % look_every == 0 and self._must_pause(step, aim.threshold)) or now() > deadline:
                break
        self._step = step
        clock = self._time() if self._time else None
        self._must_pause(step, aim.threshold)
        return Reached(step, clock, bool(self._flag and self._flag()), self._is_stalled(step), self._rows(taken))

    def _must_pause(self, step: int, threshold: float) -> bool:
        if self._time:
            clock = self._time()
            if clock > self._highest:
                self._highest, self._advanced_at = clock, step
            elif self._is_stalled(step):
                return True
            if not clock < threshold:
                return True
        return bool(self._flag and self._flag())

    def _is_stalled(self, step: int) -> bool:
        return bool(self._time) and step - self._advanced_at >= self._patience

    def _gather(self, step: int, taken: dict[str, list[tuple[Any, ...]]]) -> None:
        for name, series in self.gathered.items():
            if series.every and step % series.every == 0:
                values = [on_host(self._simulation, each.name) for each in series.arrays]
                taken[name].append((step, self._time() if self._time else 0.0, *values))

    def _rows(self, taken: dict[str, list[tuple[Any, ...]]]) -> dict[str, Rows]:
        return {name: self._stacked(name, snapshots) for name, snapshots in taken.items() if snapshots}

    def _stacked(self, name: str, snapshots: list[tuple[Any, ...]]) -> Rows:
        steps, times, *columns = map(np.array, zip(*snapshots, strict=True))
        arrays = {each.name: column for each, column in zip(self.gathered[name].arrays, columns, strict=True)}
        return Rows(steps, times if self._time else None, arrays)
