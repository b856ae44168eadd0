"""One attempt at a run, from claiming the store to releasing it. It has a thread to itself, which no signal reaches."""

import contextlib
import functools
import importlib.metadata
import logging
import platform
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from ti_flows.stepping import failures, starting
from ti_flows.stepping.caps import Caps
from ti_flows.stepping.driver import Aim, Driver, Reached
from ti_flows.stepping.output import BackgroundWriter
from ti_flows.stepping.plan import NotFinite, Outcome, Plan, Progress, RunFailed, Stopped
from ti_flows.stepping.preparing import driver_for, prepare
from ti_flows.stepping.simulation import BoundGraph, Simulation
from ti_flows.stepping.state import Layouts
from ti_flows.stepping.timetable import Ends, Timetable, next_multiple
from ti_flows.store import UNLIMITED
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import StoreError
from ti_flows.store.format.head import Reason
from ti_flows.store.reading.sources import Source
from ti_flows.store.writing.decision import Decision, Request
from ti_flows.store.writing.writer import StoreWriter

from ti_runtime import tooling


@functools.cache
def _own_version() -> str:
    try:
        return importlib.metadata.version("ti-runtime")
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def versions() -> dict[str, str]:
    loaded: list[str] = [name for name in ("numpy", "numcodecs", "cupy", "prefect", "obstore") if name in sys.modules]
    libraries = {name: str(getattr(sys.modules[name], "__version__", "unknown")) for name in loaded}
    return {"ti-runtime": _own_version(), "python": platform.python_version(), **libraries}


def request_of(plan: Plan) -> Request:
    run_id = plan.provenance.flow_run_id
    return Request(
        plan.identity, plan.steps, plan.overwrite, plan.more, run_id, plan.until, plan.accept_changes, plan.parent
    )


class Runner:
    def __init__(
        self,
        plan: Plan,
        simulation: Simulation,
        backend: Backend,
        log: Callable[[int, str], None],
        stop_reason: Callable[[], str | None],
    ) -> None:
        self.progress: Progress | None = None
        self._plan, self._simulation, self._backend = plan, simulation, backend
        self._log, self._stop_reason = log, stop_reason
        self._warnings: list[str] = []
        self._output: BackgroundWriter | None = None
        self._first = self._at = Reached(0)
        self._began = time.perf_counter()

    @property
    def seconds_to_stop(self) -> float:
        pace = self.progress.steps_per_second if self.progress else 0
        return (self._output.checkpoint_seconds if self._output else 0.0) + (1 / pace if pace else 0)

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            self._log(logging.WARNING, message)

    def run(self) -> Outcome:
        plan, simulation, location = self._plan, self._simulation, self._backend.location
        try:
            prepare(plan, simulation)
        except Exception as error:
            raise RunFailed(str(error)) from error
        layouts = Layouts.of(simulation, plan)
        with contextlib.closing(StoreWriter(self._backend, plan.provenance, layouts.series, layouts.contents)) as store:
            decision = store.claim(request_of(plan), tooling.device_name(), versions())
            if (head := decision.head) and decision.action == "nothing":
                step, count = decision.step, head.series.count
                self._log(logging.INFO, f"{location} is already finished at {head.unit} {step}: nothing to do.")
                return Outcome(location, "nothing", step, step, count, 0, 0, decision.warnings, head.time, head.reason)
            try:
                with simulation.python.running() if simulation.python else contextlib.nullcontext():
                    return self._run_claimed(store, layouts, decision)
            except Stopped as stop:
                store.abandon("stopped", str(stop))
                raise
            except BaseException as error:
                failure = failures.explained(
                    error, self._at.step, store.committed, plan, runs_python=bool(simulation.python)
                )
                store.abandon("failed", str(failure))
                raise failure from (
                    error if isinstance(failure, RunFailed) and not isinstance(error, NotFinite) else None
                )

    def _run_claimed(self, store: StoreWriter, layouts: Layouts, decision: Decision) -> Outcome:
        plan, simulation = replace(self._plan, until=decision.until), self._simulation
        caps = Caps(simulation, self._log)
        source = store.rewind(functools.partial(starting.restore, plan, simulation, self._warn), self._warn)
        last_steps = {name: series.mark.last_step for name, series in store.series.items()}
        ends = Ends(store.head.target, store.head.owed, store.head.owed_times)
        timetable = Timetable(plan, simulation.clock, ends, decision.until, last_steps)
        self._announce(source, decision, store.head.unit)
        self._first = self._at = starting.start(plan, simulation, store, source, timetable)
        starting.write_fixed(plan, simulation, store, layouts, self._at.step)
        if decision.action == "change":
            starting.note_outdated(simulation, store, layouts, self._warn)
        step = simulation.step
        driver = driver_for(step if isinstance(step, BoundGraph) else step(), plan, simulation)
        driver.begin(self._at)
        caps.restored = store.capped or {}
        self._began = time.perf_counter()
        output = self._output = BackgroundWriter(store, simulation, layouts, plan, self._warn)
        try:
            is_inherited = bool(source and source.is_inherited)
            ending = self._step_to_the_end(decision, store, driver, timetable, caps, checkpoints_now=is_inherited)
        except BaseException as error:
            self._finish_writing(store, error)
            raise
        self._finish_writing(store, None)
        seconds, at = self._report(decision, store), self._at
        if not ending:
            store.publish()
            kept = failures.what_is_kept(store.committed)
            raise Stopped(f"Stopped by {self._stop_reason()} at {store.head.unit} {at.step}. {kept}")
        store.finish(at.step, ending, at.time)
        return Outcome(
            output=self._backend.location,
            action=decision.action,
            first_step=self._first.step,
            step=at.step,
            snapshots=store.head.series.count,
            seconds=seconds,
            stalled_seconds=output.stalled_seconds,
            warnings=(*self._warnings, *store.head.warnings),
            time=at.time,
            ended_by=ending,
        )

    def _finish_writing(self, store: StoreWriter, error: BaseException | None) -> None:
        """The writer lags behind the steps, so its failure came first. A NaN is often the cause of `error`."""
        assert self._output
        self._output.drain()
        first = self._output.failure or error
        if first and not isinstance(first, StoreError):  # The snapshots before the fault are good.
            with contextlib.suppress(StoreError):
                store.publish()
        if error and first is not error and self._simulation.python and (text := failures.users_traceback(error)):
            self._log(logging.ERROR, f"The job's Python failed as well.\n{text.rstrip()}")
        self._output.check()

    def _announce(self, source: Source | None, decision: Decision, unit: str) -> None:
        if source:
            verb = "Going on" if source.is_inherited else "Extending" if decision.action == "extend" else "Resuming"
            end = "" if decision.target == UNLIMITED else f" to {unit} {decision.target}"
            self._log(logging.INFO, f"{verb} from the checkpoint at {unit} {source.checkpoint.step}{end}.")
        elif decision.action != "start" and not self._warnings:
            location = self._backend.location
            self._log(logging.INFO, f"{location} has no checkpoint, so the run starts again from {unit} 0.")

    def _step_to_the_end(
        self,
        decision: Decision,
        store: StoreWriter,
        driver: Driver,
        timetable: Timetable,
        caps: Caps,
        *,
        checkpoints_now: bool,
    ) -> Reason | None:
        """Gives what ended the run, or None if it was stopped."""
        assert self._output
        output, policy = self._output, self._plan.checkpoints
        checkpoint_every = policy.every_steps if policy.keep else None
        last_checkpoint = store.head.checkpoints[-1].step if store.head.checkpoints and not checkpoints_now else None
        checkpoint_time = time.monotonic()
        while True:
            at = self._at
            ending = timetable.ending(at.step, at.time, at.flag)
            failures.check_clock(self._simulation.clock, self._first, at, is_end=ending == "steps")
            is_last = bool(ending or self._stop_reason())
            due = timetable.take_due(at.step, at.time, is_end=bool(ending))
            is_due = (
                checkpoints_now
                if at is self._first
                else (
                    bool(checkpoint_every and at.step % checkpoint_every == 0)
                    or bool(policy.every_seconds and time.monotonic() - checkpoint_time >= policy.every_seconds)
                )
            )
            checkpoint = policy.keep > 0 and (is_last or is_due) and bool(due or at.step != last_checkpoint)
            self._report(decision, store)
            store.capped = caps.update(now=checkpoint or is_last)
            if due or checkpoint:
                output.capture(at, caps.counts, due, checkpoint, timetable.highest)
            if checkpoint:
                checkpoint_time = time.monotonic()
            if is_last:
                tooling.marker().wait()  # A fault of the device must surface even if nothing is copied from it.
                return ending
            output.check()
            pause, stop = timetable.next_step(at.step, driver.gathered), timetable.next_time(at.time)
            pause = min(pause, next_multiple(at.step, checkpoint_every)) if checkpoint_every else pause
            self._at = driver.advance(Aim(pause, stop, timetable.threshold(stop)), output.hand_over)
            for name, rows in self._at.rows.items():
                output.add_rows(name, rows)
                timetable.last_steps[name] = int(rows.steps[-1])
            if self._at.error:
                raise self._at.error

    def _report(self, decision: Decision, store: StoreWriter) -> float:
        at, first, clock, seconds = self._at, self._first, self._simulation.clock, time.perf_counter() - self._began
        target, pace = None if decision.target == UNLIMITED else decision.target, (at.step - first.step) / seconds
        units = clock.units if clock else None
        times = at.time, decision.until, units, first.time, store.start_time or 0.0
        self.progress = Progress(at.step, first.step, target, pace, *times)
        waited = self._output.stalled_seconds if self._output else 0.0
        store.progress, store.time = (at.step, {"run": seconds, "waiting for output": waited}), at.time
        return seconds
