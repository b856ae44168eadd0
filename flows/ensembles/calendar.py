"""For each member of a group: which snapshots are due, where it must pause next, and whether it has ended.

A group goes in rounds. In each, every member steps to its next pause, and only then are the snapshots taken. So the
rounds are the same however the steps were sliced, and wherever a run was resumed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
from ti_flows.ensembles.roster import Aims, Floats, Mask, Position, Roster, State
from ti_flows.stepping.driver import pauses_by_itself
from ti_flows.stepping.plan import Plan
from ti_flows.stepping.simulation import Simulation
from ti_flows.stepping.timetable import Ends, Timetable, next_multiple

_NEVER = -1


def keeps_in_step(plan: Plan, simulation: Simulation, roster: Roster) -> bool:
    """Whether all members take their snapshots at the same steps."""
    return not pauses_by_itself(plan, simulation) and roster.targets.min() == roster.targets.max()


@dataclass(frozen=True)
class Round:
    due: Mapping[str, Mask]
    """By series, the members that have a snapshot now."""
    ended: Mask
    at_last_step: Mask
    """Those that only their count of steps has ended."""
    aims: Aims


class Calendar:
    """Members that keep in step share one timetable."""

    at: Position
    """Where the members were when this round began."""

    def __init__(
        self, plan: Plan, simulation: Simulation, roster: Roster, members: range, ends: tuple[int, ...]
    ) -> None:
        self._count, self._is_shared = len(members), keeps_in_step(plan, simulation, roster)
        self._has_clock = simulation.clock is not None and not self._is_shared
        self._series = [each.name for each in plan.series]
        self._checkpoint_every = plan.checkpoints.every_steps if plan.checkpoints.keep else None
        cases = roster.cases_of(members[:1] if self._is_shared else members)
        untils = [None] * len(cases) if roster.untils is None else roster.untils[cases].tolist()
        self._tables = [
            Timetable(plan, simulation.clock, Ends(target, ends), until, dict.fromkeys(self._series))
            for target, until in zip(roster.targets[cases].tolist(), untils, strict=True)
        ]

    def stops_for_init(self) -> Floats:
        return np.resize([table.stop_for_init() for table in self._tables], self._count)

    def begin(self, at: Position) -> None:
        self.at, self.start_times = at, at.times
        for table, time in zip(self._tables, at.times.tolist(), strict=False):
            table.begin(time, time)

    def capture(self) -> State:
        state = {each.name: getattr(self.at, each.name) for each in fields(self.at)}
        state |= {"start": self.start_times, "highest": np.array([table.highest for table in self._tables], float)}
        for name in self._series:
            lasts = (table.last_steps.get(name) for table in self._tables)
            state[f"last {name}"] = np.array([_NEVER if last is None else last for last in lasts])
        return state

    def restore(self, state: State) -> None:
        self.at, self.start_times = Position(*(state[each.name] for each in fields(Position))), state["start"]
        for k, table in enumerate(self._tables):
            table.begin(float(self.start_times[k]), float(state["highest"][k]))
            lasts = {name: int(state[f"last {name}"][k]) for name in table.last_steps}
            table.last_steps = {name: None if last == _NEVER else last for name, last in lasts.items()}

    def round(self, live: Mask) -> Round:
        """Called again in the same place, it has nothing due."""
        at, count = self.at, self._count
        due = {name: np.zeros(count, bool) for name in self._series}
        ended, at_last_step = np.zeros(count, bool), np.zeros(count, bool)
        aims = Aims(at.steps.copy(), np.full(count, np.inf), np.full(count, np.inf))
        for member in np.flatnonzero(live)[: 1 if self._is_shared else None].tolist():
            table, who = (self._tables[0], live) if self._is_shared else (self._tables[member], member)
            step, time = int(at.steps[member]), float(at.times[member]) if self._has_clock else None
            ending = table.ending(step, time, bool(at.flags[member]))
            for name in table.take_due(step, time, is_end=bool(ending)):
                due[name][who] = True
            ended[who], at_last_step[who] = bool(ending), ending == "steps"
            pause, every = table.next_step(step, ()), self._checkpoint_every
            aims.steps[who] = min(pause, next_multiple(step, every)) if every else pause
            aims.next_stops[who] = stop = table.next_time(time)
            aims.thresholds[who] = table.threshold(stop)
        return Round(due, ended, at_last_step, aims)

    def have_arrived(self, now: Position, aims: Aims) -> Mask:
        has_paused = (now.steps >= aims.steps) | ~(now.times < aims.thresholds) | now.flags | now.is_stalled
        return np.asarray(has_paused & (now.steps > self.at.steps))

    def is_at_checkpoint(self, live: Mask) -> bool:
        steps, every = self.at.steps[live], self._checkpoint_every
        return bool(every and ((steps % every == 0) & (steps > 0)).any())
