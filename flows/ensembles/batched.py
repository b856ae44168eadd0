"""A group whose members share their launches."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.ensembles.roster import Aims, Floats, Integers, Mask, Position, Roster, State
from ti_flows.stepping import watching
from ti_flows.stepping.driver import Aim, Pace, pauses_by_itself
from ti_flows.stepping.graph_steps import LARGEST_COUNT, GraphSteps
from ti_flows.stepping.plan import Plan
from ti_flows.stepping.simulation import BoundGraph, Simulation, Warn
from ti_flows.stepping.watching import COUNT, PRIVATE, THRESHOLD

import ti_runtime as ti
from ti_runtime import tooling

GROUP_BYTES = {"cpu": 256 << 20, "cuda": 1 << 30}
"""More would make no launch more efficient, and each checkpoint slower."""
_SHARE_OF_MEMORY = 1 / 8
"""Of what is free. A snapshot and a checkpoint each need a copy."""


@dataclass(frozen=True)
class Argument:
    """A number that may differ from member to member."""

    kinds: Integers
    """For each case. Cases of one kind have the same value."""
    value: Callable[[int, int, float], Any]
    """Takes the kind, the step's number and the next stop."""
    changes: bool
    """Whether it depends on the last two."""


@dataclass(frozen=True)
class Phase:
    bound: BoundGraph
    arguments: Mapping[str, Argument] = field(default_factory=dict)


def _distinct(*columns: NDArray[Any]) -> tuple[list[tuple[Any, ...]], Integers]:
    """The distinct rows, and which of them each row is."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in (each for each in columns if (each != each[0]).any()):
        numbers = numbers * len(numbers) + np.unique(column, return_inverse=True)[1]
    _, firsts, chosen = np.unique(numbers, return_index=True, return_inverse=True)
    return list(zip(*(column[firsts].tolist() for column in columns), strict=True)), chosen


class _Launches:
    def __init__(self, graph: Any, args: Mapping[str, Any], phase: Phase) -> None:
        self.graph, self._arguments = tooling.BatchedGraph(graph, args), phase.arguments

    def begin(self, members: tooling.Members, cases: Integers) -> None:
        self.graph.bind(members)
        self._cases, still = cases, np.zeros(len(cases), np.int64)
        self._give(still, still, changing=False)

    def _give(self, steps: Integers, next_stops: NDArray[Any], *, changing: bool) -> None:
        for name, argument in self._arguments.items():
            if argument.changes == changing:
                rows, chosen = _distinct(argument.kinds[self._cases], steps, next_stops)
                self.graph.give(name, [argument.value(*row) for row in rows], chosen)

    def give(self, name: str, numbers: NDArray[Any]) -> None:
        if name in self.graph.names:
            rows, chosen = _distinct(numbers)
            self.graph.give(name, [number for (number,) in rows], chosen)

    def run(self, steps: Integers, next_stops: Floats) -> None:
        self._give(steps, next_stops, changing=True)
        self.graph.run()


class Batched:
    """The simulation's own arrays hold the starting values, and are never stepped."""

    in_turn = ""

    def __init__(self, plan: Plan, simulation: Simulation, roster: Roster, init: Phase | None, step: Phase) -> None:
        self._simulation, self._roster, self._takes_step = simulation, roster, step.bound.takes_step
        self._pauses = pauses_by_itself(plan, simulation)
        self._driver = GraphSteps(step.bound, plan, simulation, gathers=False)
        self._step = _Launches(self._driver.graph, self._driver.args(1, 1, Aim(1, 1.0, 1.0)), step)
        self._init = init and _Launches(init.bound.graph.once(), init.bound.args_at(0, 1.0), init)
        self._launches = [each for each in (self._init, self._step) if each]
        self._views = {
            name: tooling.view_of(simulation.getter(name)()) for name in (*simulation.arrays, *simulation.followed)
        }
        self._control = tooling.view_of(self._driver.control)
        self._members = tooling.members_of(
            [each.graph for each in self._launches], [*self._views.values(), self._control]
        )
        self._kept = {f"array {name}": self._views[name] for name in simulation.arrays}
        self._kept |= {"random state": self._members.random_state}
        room = GROUP_BYTES["cuda" if tooling.arch_and_seed()[0] == ti.cuda else "cpu"]
        room = min(room, int(_SHARE_OF_MEMORY * tooling.free_memory()))
        self.capacity = min(max(room // self._members.bytes_each, 1), tooling.MOST_MEMBERS)
        self._pace, self._is_reset = Pace(), False

    @property
    def memory(self) -> int:
        return min(self.capacity, self._roster.size) * self._members.bytes_each * (self.capacity > 1)

    @property
    def explanation(self) -> str:
        return "\n".join(self._step.graph.plan.build.notes)

    def _begin(self, members: range) -> None:
        self._members.begin(len(members))
        for each in self._launches:
            each.begin(self._members, self._roster.cases_of(members))
        self._earlier_caps = self._all_caps()

    def start(self, members: range, next_stops: Floats) -> None:
        if not self._is_reset:
            self._simulation.reset()
            self._is_reset = True
        self._begin(members)
        seeds, steps = self._roster.seeds_of(members), np.zeros(len(members), np.int64)
        self._members.write(self._members.random_state, np.stack([seeds, steps + self._simulation.random_state], 1))
        if self._init:
            self._init.run(steps, next_stops)
        self._watch_from(steps)

    def _watch_from(self, steps: Integers) -> None:
        control = np.zeros_like(self._members.read(self._control))
        self._locate(steps, control)
        control[:, watching.HIGHEST] = self.position.times.view(np.int64)
        control[:, [watching.DONE, watching.ADVANCED_AT]] = steps[:, np.newaxis]
        self._members.write(self._control, control)

    def restore(self, members: range, state: State, warn: Warn) -> None:
        self._begin(members)
        for name in self._kept.keys() & state.keys():  # It may lack a field that only a new `print` reads.
            self._members.write(self._kept[name], state[name])
        self._watch_from(state["steps"])

    def capture(self, warn: Warn) -> State:
        return {name: self._members.read(view) for name, view in self._kept.items()} | {"steps": self.position.steps}

    def _locate(self, steps: Integers, control: Integers) -> None:
        clock, flag = self._simulation.clock, self._simulation.flag
        times = self.read(clock.name).reshape(-1).astype(np.float64) if clock else np.zeros(len(steps))
        flags = (self.read(flag).reshape(-1) != 0) & (steps > 0) if flag else np.zeros(len(steps), bool)
        self.position = Position(steps, times, flags, control[:, watching.IS_STALLED] != 0)

    def advance(self, aims: Aims, going: Mask) -> None:
        first, began = self.position.steps, time.perf_counter()
        counts = np.where(going, np.minimum(aims.steps - first, min(self._pace.size, LARGEST_COUNT)), 0)
        if self._pauses:
            control = self._members.read(self._control)
            control[:, watching.RUNNING] = going
            self._members.write(self._control, control)
        self._step.give(THRESHOLD.name, aims.thresholds)
        for taken in range(counts.max()) if self._takes_step else [0]:
            self._step.give(COUNT, (counts > taken).astype(np.int64) if self._takes_step else counts)
            self._step.run(first + np.minimum(taken, np.maximum(counts - 1, 0)) + 1, aims.next_stops)
        control = self._members.read(self._control)
        self._locate(control[:, watching.DONE].copy() if self._pauses else first + counts, control)
        self._pace.note(int((self.position.steps - first).max()), time.perf_counter() - began)

    def read(self, name: str) -> NDArray[Any]:
        values = self._members.read(self._views[name])
        return values.astype(self._simulation.layout(name)[1], copy=False)

    def _all_caps(self) -> Counter[str]:
        counts = sum((each.graph.capped_loops() for each in self._launches), Counter[str]())
        return Counter({flag: count for flag, count in counts.items() if not flag.startswith(PRIVATE)})

    def capped(self) -> Counter[str]:
        return self._all_caps() - self._earlier_caps

    def close(self) -> None:
        """Its memory goes with it."""
