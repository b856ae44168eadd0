"""The members of one group, from their start to their end: their rounds, their snapshots and their fates."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.ensembles.calendar import Calendar, Round
from ti_flows.ensembles.roster import Group, Mask, Position, Roster, State
from ti_flows.ensembles.series import EnsembleSeries
from ti_flows.stepping.driver import Reached
from ti_flows.stepping.failures import check_clock
from ti_flows.stepping.output import check_finite
from ti_flows.stepping.plan import Plan, RunFailed
from ti_flows.stepping.simulation import Simulation, Warn
from ti_flows.store.format.ensemble import Fate


class Cohort:
    def __init__(
        self,
        plan: Plan,
        simulation: Simulation,
        roster: Roster,
        members: range,
        group: Group,
        series: Sequence[EnsembleSeries],
        ends: tuple[int, ...],
    ) -> None:
        self.members, self._roster, self._group, self._series = members, roster, group, series
        self._clock, self._calendar = simulation.clock, Calendar(plan, simulation, roster, members, ends)
        self._checked = {each.name for each in plan.series if each.check_finite}
        self._numbers = np.arange(members.start, members.stop)
        self.fates = np.full(len(members), Fate.PENDING, np.uint8)
        self._saved = {each.name: np.zeros(len(members), np.int64) for each in series}
        self.first_failure = ""

    @property
    def failed(self) -> int:
        return int(np.count_nonzero(self.fates == Fate.FAILED))

    @property
    def _live(self) -> Mask:
        return np.asarray(self.fates == Fate.PENDING)

    @property
    def progress(self) -> float:
        """In members."""
        roster, now = self._roster, self._group.position
        cases = roster.cases_of(self.members)
        parts = now.steps / np.maximum(roster.targets[cases], 1)
        if roster.untils is not None:
            start = self._calendar.start_times
            parts = np.fmax(parts, (now.times - start) / np.maximum(roster.untils[cases] - start, 1e-300))
        return float(np.where(self._live, np.clip(parts, 0, 1), 1).sum())

    def start(self) -> None:
        self._group.start(self.members, self._calendar.stops_for_init())
        self._calendar.begin(self._group.position)
        read = functools.cache(self._group.read)
        for series in self._series:
            self._check_finite(series, series.plan.once, self._live, read)
        for series in self._series if (live := self._live).any() else ():
            series.add_once(self._numbers[live], lambda name: read(name)[live])

    def capture(self, warn: Warn) -> dict[str, State]:
        own: State = {"fates": self.fates, **{f"saved {name}": counts for name, counts in self._saved.items()}}
        return {"members": own, "calendar": self._calendar.capture(), "state": self._group.capture(warn)}

    def restore(self, parts: dict[str, State], first_failure: str, warn: Warn) -> None:
        """Those that had finished are asked again, as the job may have more steps now."""
        self._group.restore(self.members, parts["state"], warn)
        self._calendar.restore(parts["calendar"])
        self.fates[parts["members"]["fates"] == Fate.FAILED] = Fate.FAILED
        self._saved = {name: np.array(parts["members"][f"saved {name}"]) for name in self._saved}
        self.first_failure = first_failure

    def note_members(self) -> None:
        for series in self._series:
            series.note_members(self._numbers, self.fates, self._calendar.at.steps, self._saved[series.name])

    def slices(self) -> Iterator[bool]:
        """Takes the members to their ends. Before each slice of steps it yields whether a checkpoint is due."""
        calendar, is_first = self._calendar, True
        while True:
            self._check_clocks(self._live, is_end=False)
            this = calendar.round(self._live)
            self._check_clocks(this.at_last_step, is_end=True)
            self._take_snapshots(this)
            self.fates[this.ended & self._live] = Fate.FINISHED
            if not (live := self._live).any():
                return
            is_due, is_first = not is_first and calendar.is_at_checkpoint(live), False
            while (going := live & ~calendar.have_arrived(self._group.position, this.aims)).any():
                yield is_due
                is_due = False
                self._group.advance(this.aims, going)
            calendar.at = self._group.position

    def _fail(self, bad: Mask, complain: Callable[[int], None]) -> None:
        """`complain` raises what the run of that member alone would."""
        if bad.any() and not self.first_failure:
            try:
                complain(member := int(bad.argmax()))
            except RunFailed as error:
                label = self._roster.label(self.members[member])
                self.first_failure = f"The first, with {label}: {str(error).rstrip('.')}."
        self.fates[bad] = Fate.FAILED

    def _check_clocks(self, which: Mask, *, is_end: bool) -> None:
        if not (clock := self._clock):
            return
        at, start = self._calendar.at, self._calendar.start_times

        def complain(k: int) -> None:
            now = Reached(int(at.steps[k]), float(at.times[k]), is_stalled=bool(at.is_stalled[k]))
            check_clock(clock, Reached(0, float(start[k])), now, is_end=is_end)

        has_never_advanced = is_end & (at.steps >= clock.period) & (at.times <= start)
        self._fail(which & (~np.isfinite(at.times) | at.is_stalled | has_never_advanced), complain)

    def _check_finite(
        self, series: EnsembleSeries, names: Iterable[str], which: Mask, read: Callable[[str], NDArray[Any]]
    ) -> None:
        for name in names if series.name in self._checked else ():
            spec = {**series.plan.frames, **series.plan.fixed}[name]
            if np.dtype(spec.dtype).kind == "f":

                def complain(k: int, name: str = name, spec: Any = spec) -> None:
                    check_finite(name, int(self._calendar.at.steps[k]), spec, read(name)[k, ...])

                is_finite = np.isfinite(read(name)).reshape(len(which), -1).all(axis=1)
                self._fail(which & self._live & ~is_finite, complain)

    def _take_snapshots(self, this: Round) -> None:
        """A member that fails has none from that step on."""
        read = functools.cache(self._group.read)
        wanted = [series for series in self._series if this.due[series.name].any()]
        for series in wanted:
            self._check_finite(series, series.plan.frames, this.due[series.name], read)
        for series in wanted:
            if (due := this.due[series.name] & self._live).any():
                chosen = slice(None) if due.all() else due
                at = Position(*(column[chosen] for column in vars(self._calendar.at).values()))
                slots = self._saved[series.name][chosen]
                series.add_snapshots(self._numbers[chosen], slots, at, lambda name, chosen=chosen: read(name)[chosen])  # type: ignore[misc]
                self._saved[series.name][chosen] += 1
