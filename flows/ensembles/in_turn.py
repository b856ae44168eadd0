"""A group of one member at a time, which runs as a single job does."""

import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.ensembles.roster import Aims, Floats, Mask, Position, State
from ti_flows.stepping.caps import Caps
from ti_flows.stepping.driver import Aim, Reached
from ti_flows.stepping.plan import Plan, RunFailed
from ti_flows.stepping.preparing import driver_for
from ti_flows.stepping.simulation import BoundGraph, Simulation, Warn
from ti_flows.stepping.values import on_host, reached
from ti_flows.store.format.checkpoints import PythonState

from ti_runtime import tooling


class InTurn:
    """`simulation_of` may end the program of the member before."""

    capacity = 1

    def __init__(self, plan: Plan, simulation_of: Callable[[int], Simulation], why: str) -> None:
        # Without an `every`, no driver gathers snapshots for itself.
        self._plan = replace(plan, series=tuple(replace(each, every=None) for each in plan.series))
        self._simulation_of, self.in_turn = simulation_of, why
        self._running = contextlib.ExitStack()

    def _begin(self, members: range) -> Simulation:
        self.close()
        simulation = self._simulation = self._simulation_of(members.start)
        if simulation.python:
            self._running.enter_context(simulation.python.running())
        self._caps = Caps(simulation, lambda *_: None)
        return simulation

    def _drive_from(self, step: int) -> None:
        simulation, self._at = self._simulation, reached(self._simulation, step, has_stepped=step > 0)
        action = simulation.step if isinstance(simulation.step, BoundGraph) else simulation.step()
        self._driver = driver_for(action, self._plan, simulation)
        self._driver.begin(self._at)

    def start(self, members: range, next_stops: Floats) -> None:
        simulation = self._begin(members)
        simulation.reset()
        tooling.set_random_state(simulation.random_state)
        if simulation.init:
            simulation.init(0, float(next_stops[0]))
        self._drive_from(0)

    def restore(self, members: range, state: State, warn: Warn) -> None:
        if len(members) > 1:
            raise RunFailed(f"its checkpoint holds {len(members):,} members at once, and now {self.in_turn}")
        simulation = self._begin(members)
        for name, array in simulation.arrays.items():
            if (values := state.get(f"array {name}")) is not None:
                array.from_numpy(values[0])
        if simulation.python and "python" in state:
            simulation.python.restore(PythonState.unpacked(state["python"]), warn)
        tooling.set_random_state(int(state["random state"][0, 1]))
        self._drive_from(int(state["steps"][0]))

    def capture(self, warn: Warn) -> State:
        simulation = self._simulation
        state = {f"array {name}": array.to_numpy()[np.newaxis] for name, array in simulation.arrays.items()}
        state |= {"python": simulation.python.capture(warn).packed()} if simulation.python else {}
        random_state = np.array([[tooling.arch_and_seed()[1], tooling.random_state()]], np.uint64)
        return state | {"steps": self.position.steps, "random state": random_state}

    @property
    def position(self) -> Position:
        at = self._at
        return Position(np.array([at.step]), np.array([at.time or 0.0]), np.array([at.flag]), np.array([at.is_stalled]))

    def advance(self, aims: Aims, going: Mask) -> None:
        aim = Aim(int(aims.steps[0]), float(aims.next_stops[0]), float(aims.thresholds[0]))
        at: Reached = self._driver.advance(aim, lambda: None)
        if at.error:
            raise at.error
        self._at = at

    def read(self, name: str) -> NDArray[Any]:
        return on_host(self._simulation, name)[np.newaxis]

    def capped(self) -> Counter[str]:
        return Counter(self._caps.update(now=True))

    def close(self) -> None:
        self._running.close()
