"""One attempt at an ensemble, from claiming its store to releasing it."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from ti_flows.ensembles.calendar import keeps_in_step
from ti_flows.ensembles.cohort import Cohort
from ti_flows.ensembles.layout import Layout
from ti_flows.ensembles.ledger import Ledger, Tally
from ti_flows.ensembles.roster import Group, Roster
from ti_flows.ensembles.series import EnsembleSeries
from ti_flows.stepping import failures
from ti_flows.stepping.plan import NotFinite, Outcome, Plan, Progress, RunFailed, SeriesSettings, Stopped
from ti_flows.stepping.runner import request_of, versions
from ti_flows.stepping.simulation import Simulation
from ti_flows.stepping.state import Layouts
from ti_flows.store import UNLIMITED
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Damaged, StoreError
from ti_flows.store.format.checkpoints import PythonState
from ti_flows.store.format.ensemble import SNAPSHOT
from ti_flows.store.format.series import STEP, empty_series, folder_of
from ti_flows.store.writing.decision import Decision
from ti_flows.store.writing.ensemble import EnsembleWriter

from ti_runtime import tooling

COMMIT_SECONDS = 10.0
"""Groups that end within this time of the last commit share the next."""
_USUAL_SNAPSHOTS = 64


def _snapshots(series: SeriesSettings, plan: Plan) -> int:
    """About how many a member takes."""
    if series.every and plan.steps != UNLIMITED:
        return -(-plan.steps // series.every) + 1
    return _USUAL_SNAPSHOTS if series.every or series.period else 2


class EnsembleRunner:
    """`simulation` is that of any member, and gives the layouts."""

    def __init__(
        self,
        plan: Plan,
        simulation: Simulation,
        roster: Roster,
        group: Group,
        backend: Backend,
        log: Callable[[int, str], None],
        stop_reason: Callable[[], str | None],
    ) -> None:
        self.progress: Progress | None = None
        self.seconds_to_stop = 0.0
        self._plan, self._simulation, self._roster, self._group = plan, simulation, roster, group
        self._backend, self._log, self._stop_reason = backend, log, stop_reason
        self._warnings: list[str] = []
        self._tally, self._capped, self._capacity = Tally(), Counter[str](), group.capacity
        self._cohort: Cohort | None = None
        self._commit_seconds, self._departures = 0.0, tooling.JOBS.departures
        plans = Layouts.of(simulation, plan).series
        empty_series(plans)  # It refuses names that xarray could not open.
        counts = {each.name: _snapshots(each, plan) for each in plan.series}
        saved = sum(counts[name] * spec.nbytes for name, each in plans.items() for spec in each.frames.values())
        along, most = (
            STEP if keeps_in_step(plan, simulation, roster) else SNAPSHOT,
            Layout.members_in_chunk(group.capacity, saved),
        )
        self._series = [
            EnsembleSeries(name, each, Layout(roster, along, counts[name], most), plan.coordinates)
            for name, each in plans.items()
        ]

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            self._log(logging.WARNING, message)

    def run(self) -> Outcome:
        plan, roster, location = self._plan, self._roster, self._backend.location
        stored = replace(roster.stored(), in_turn=self._group.in_turn)
        arrays = {each.name: each.planned() for each in self._series}
        with contextlib.closing(EnsembleWriter(self._backend, plan.provenance, stored, arrays)) as store:
            self._store, self._stored = store, stored
            decision = store.claim(replace(request_of(plan), seeds=roster.seed_axis), tooling.device_name(), versions())
            if decision.action == "nothing":
                self._log(logging.INFO, f"{location} is already finished: nothing to do.")
                step = decision.step
                return Outcome(location, "nothing", step, step, 0, 0, warnings=decision.warnings)
            try:
                with contextlib.closing(self._group):
                    return self._run_claimed(decision)
            except Stopped as stop:
                store.abandon("stopped", str(stop))
                raise
            except BaseException as error:
                failure = self._explained(error)
                store.abandon("failed", str(failure))
                raise failure from (None if failure is error else error)

    def _explained(self, error: BaseException) -> BaseException:
        if isinstance(error, StoreError | NotFinite) or not isinstance(error, Exception | SystemExit):
            return error
        whose = f" with {self._roster.label(self._tally.done)}" if self._group.in_turn else ""
        cause = self._simulation.python and not isinstance(error, RunFailed) and failures.users_traceback(error)
        cause = f"\n{cause}" if cause else f" {str(error).rstrip('.') or type(error).__name__}. "
        return RunFailed(f"The ensemble failed{whose}:{cause}{self._what_is_kept()}")

    def _what_is_kept(self) -> str:
        head = self._store.committed
        if not (head.checkpoints and head.ensemble):
            return "There is no checkpoint, so running again starts from the first member."
        return (
            f"{head.ensemble.done:,} of {self._roster.size:,} members are done, and running again goes on from there."
        )

    def _check_not_abandoned(self) -> None:
        if tooling.JOBS.departures != self._departures:  # Its kernels would now run in the caller's program.
            raise RunFailed("The run was abandoned")

    def _new_cohort(self, count: int) -> Cohort:
        self._check_not_abandoned()
        members = range(self._tally.done, min(self._tally.done + count, self._roster.size))
        ends = self._store.head.ends
        self._cohort = Cohort(self._plan, self._simulation, self._roster, members, self._group, self._series, ends)
        return self._cohort

    def _restore(self, packed: PythonState) -> None:
        ledger = Ledger.unpacked(packed)
        for name, record in ledger.series.items():
            present = set(self._backend.keys(folder := folder_of(name)))
            written = (f"{folder}/{array}/{chunk}" for array, chunks in record["digests"].items() for chunk in chunks)
            if missing := next((key for key in written if key not in present), None):
                raise Damaged(f"{missing} is missing")
        self._tally, self._capped = ledger.tally, Counter(ledger.capped)
        self._capacity = min(ledger.capacity, self._capacity)
        for series in self._series:
            series.restore(ledger.series[series.name], ledger.parts.get(f"series {series.name}", {}))
        if ledger.group:
            self._new_cohort(ledger.group).restore(dict(ledger.parts), ledger.failure, self._warn)

    def _run_claimed(self, decision: Decision) -> Outcome:
        store, size = self._store, self._roster.size
        for series in self._series:
            series.open(store.blocks, store.head.groups[series.name].fixed)
        store.rewind(self._restore, self._warn)
        self._first = self._done()
        self._first_step = int(self._group.position.steps.max()) if self._cohort else 0
        self._began = self._committed_at = time.monotonic()
        how = "in turn" if self._group.in_turn else f"in groups of up to {min(self._capacity, size):,}"
        verb = "Running" if decision.action == "start" else f"Going on from member {int(self._first):,} of"
        self._log(logging.INFO, f"{verb} {size:,} members, {how}.")
        while self._tally.done < size:
            if not (cohort := self._cohort):
                (cohort := self._new_cohort(self._capacity)).start()
            self._run_cohort(cohort)
            if len(cohort.members) == size:  # Its state is kept, so that it may be given more steps.
                break
            self._close(cohort)
            waited = time.monotonic() - self._committed_at
            if self._tally.done < size and waited > max(COMMIT_SECONDS, 20 * self._commit_seconds):
                self._commit()
        return self._finish(decision)

    def _run_cohort(self, cohort: Cohort) -> None:
        policy, looked = self._plan.checkpoints, time.monotonic()
        for is_due in cohort.slices():
            now = time.monotonic()
            self.seconds_to_stop, looked = self._commit_seconds + now - looked, now
            self._report()
            is_due |= bool(policy.every_seconds and now - self._committed_at >= policy.every_seconds)
            if (reason := self._stop_reason()) and not policy.keep:
                raise Stopped(f"Stopped by {reason}. {self._what_is_kept()}")
            if reason or (is_due and policy.keep):
                self._commit()
            if reason:
                raise Stopped(f"Stopped by {reason} at step {self._group.position.steps.max()}. {self._what_is_kept()}")

    def _with_cohort(self) -> Tally:
        """As if the members that are under way were done."""
        tally, cohort = self._tally, self._cohort
        if not cohort:
            return tally
        last_step = max(tally.last_step, int(self._group.position.steps.max()))
        first_failure = tally.first_failure or cohort.first_failure
        return Tally(cohort.members.stop, tally.failed + cohort.failed, first_failure, last_step)

    def _close(self, cohort: Cohort) -> None:
        cohort.note_members()
        self._capped += self._group.capped()
        self._tally, self._cohort = self._with_cohort(), None

    def _commit(self, *, is_last: bool = False) -> None:
        store, cohort, began = self._store, self._cohort, time.monotonic()
        parts = cohort.capture(self._warn) if cohort else {}
        self._check_not_abandoned()
        if cohort:
            cohort.note_members()
        for series in self._series:
            series.write_totals()
        store.blocks.flush()
        arrays = {series.name: series.published(is_finished=is_last) for series in self._series}
        records = {}
        for series in self._series:
            records[series.name], parts[f"series {series.name}"] = series.capture()
        store.capped = capped = dict(self._capped + (self._group.capped() if cohort else Counter()))
        under_way, failure = (len(cohort.members), cohort.first_failure) if cohort else (0, "")
        ledger, all_begun = (
            Ledger(self._tally, under_way, self._capacity, capped, failure, records, parts),
            self._with_cohort(),
        )
        stored = replace(
            self._stored,
            done=all_begun.done if is_last else self._tally.done,
            begun=all_begun.done,
            failed=all_begun.failed,
            first_failure=all_begun.first_failure,
            can_go_on=not self._tally.done,
        )
        store.commit(stored, arrays, ledger.packed(), all_begun.last_step, self._plan.checkpoints.keep)
        self._committed_at = time.monotonic()
        self._commit_seconds = self._committed_at - began

    def _finish(self, decision: Decision) -> Outcome:
        store = self._store
        if self._cohort and not self._plan.checkpoints.keep:
            self._close(self._cohort)
        store.will_end()
        self._commit(is_last=True)
        tally, seconds = self._with_cohort(), self._report()
        if tally.failed == tally.done:
            raise NotFinite(f"Every member failed. {tally.first_failure}")
        store.finish(tally.last_step)
        warnings = (*self._warnings, *store.head.warnings)
        outcome = Outcome(self._backend.location, decision.action, self._first_step, tally.last_step, 0, seconds)
        return replace(outcome, snapshots=self._series[0].length, warnings=warnings)

    def _done(self) -> float:
        return self._tally.done + (self._cohort.progress if self._cohort else 0)

    def _report(self) -> float:
        done, seconds = self._done(), time.monotonic() - self._began
        pace = (done - self._first) / max(seconds, 1e-9)
        self.progress = Progress(int(done), int(self._first), self._roster.size, pace, unit="member", part=done % 1)
        self._store.progress = int(self._group.position.steps.max()) if self._cohort else 0, {"run": seconds}
        return seconds
