"""One attempt at a run, from claiming the store to releasing it. It has a thread to itself, which no signal reaches."""

import contextlib
import functools
import importlib.metadata
import logging
import platform
import sys
import time
from collections.abc import Callable

from ti_flows.stepping import failures
from ti_flows.stepping.caps import Caps
from ti_flows.stepping.driver import Aim, Driver, Reached
from ti_flows.stepping.graph_steps import GraphSteps
from ti_flows.stepping.output import BackgroundWriter, check_finite
from ti_flows.stepping.plan import NotFinite, Outcome, Plan, Progress, RunFailed, Stopped
from ti_flows.stepping.python_steps import PythonSteps
from ti_flows.stepping.simulation import Action, BoundGraph, Simulation
from ti_flows.stepping.state import Layouts
from ti_flows.stepping.timetable import Timetable, next_multiple
from ti_flows.stepping.values import number_reader, on_host
from ti_flows.stepping.watching import CONTROL
from ti_flows.store import UNLIMITED
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Damaged, StoreError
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


def _versions() -> dict[str, str]:
    loaded: list[str] = [name for name in ("numpy", "numcodecs", "cupy", "prefect", "obstore") if name in sys.modules]
    libraries = {name: str(getattr(sys.modules[name], "__version__", "unknown")) for name in loaded}
    return {"ti-runtime": _own_version(), "python": platform.python_version(), **libraries}


def request_of(plan: Plan) -> Request:
    run_id = plan.provenance.flow_run_id
    return Request(
        plan.identity, plan.steps, plan.overwrite, plan.more, run_id, plan.until, plan.accept_changes, plan.parent
    )


def _driver(step: Action, plan: Plan, simulation: Simulation) -> Driver:
    if not isinstance(step, BoundGraph):
        return PythonSteps(step, plan, simulation)
    # A step that has an `every` needs the step loop's kernels whatever else it does.
    may_compile = simulation.may_compile or CONTROL.name in tooling.arguments(step.graph.builder)
    is_watched = simulation.clock or simulation.flag
    return (GraphSteps if may_compile or not is_watched else PythonSteps)(step, plan, simulation)


def prepare(plan: Plan, simulation: Simulation) -> str:
    """Compile what is known before the run starts, for these very arrays. Gives what the compiler says of the step."""
    if isinstance(simulation.init, BoundGraph):
        tooling.prepare(simulation.init.graph.once(), simulation.init.args_at(0, 1.0))
    if not isinstance(simulation.step, BoundGraph):
        return ""
    if isinstance(driver := _driver(simulation.step, plan, simulation), GraphSteps):
        graph, args = driver.graph, driver.args(1, 1, Aim(1, 1.0, 1.0))
    else:
        graph, args = simulation.step.graph.once(), simulation.step.args_at(1, 1.0)
    tooling.prepare(graph, args)
    return str(graph.explain(args))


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
    def checkpoint_seconds(self) -> float:
        return self._output.checkpoint_seconds if self._output else 0.0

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
            decision = store.claim(request_of(plan), tooling.device_name(), _versions())
            if (head := decision.head) and decision.action == "nothing":
                step = decision.step
                self._log(logging.INFO, f"{location} is already finished at step {step}: nothing to do.")
                return Outcome(location, "nothing", step, step, head.series.count, 0, 0, decision.warnings, head.time)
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
        plan, simulation = self._plan, self._simulation
        caps = Caps(simulation, self._log)
        source = store.rewind(self._restore, self._warn)
        marks = {name: series.mark for name, series in store.series.items()}
        timetable = Timetable(plan, simulation.clock, store.head, decision.until, marks)
        self._start(source, decision, timetable, store.head.first_step)
        self._write_fixed(store, layouts)
        step = simulation.step
        driver = _driver(step if isinstance(step, BoundGraph) else step(), plan, simulation)
        driver.begin(self._at)
        caps.restored = store.capped or {}
        self._began = time.perf_counter()
        output = self._output = BackgroundWriter(store, simulation, layouts, plan, self._warn)
        try:
            try:
                is_inherited = bool(source and source.is_inherited)
                ending = self._step_to_the_end(decision, store, driver, timetable, caps, checkpoints_now=is_inherited)
            finally:
                output.drain()
                output.check()  # A NaN that the writer has found is the cause of whatever came later.
        except Exception as error:
            if not isinstance(error, StoreError):  # The snapshots before the fault are good.
                with contextlib.suppress(StoreError):
                    store.publish()
            raise
        seconds, at = self._report(decision, store), self._at
        if not ending:
            store.publish()
            kept = failures.what_is_kept(store.committed)
            raise Stopped(f"Stopped by {self._stop_reason()} at step {at.step}. {kept}")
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

    def _restore(self, source: Source) -> None:
        simulation, stored = self._simulation, source.checkpoint.arrays
        if source.is_inherited:
            assert simulation.inherit
            simulation.inherit(source, self._warn)
            return
        # Constants go first, so that where one shares memory with a written array the newer values win.
        for name in sorted(simulation.arrays.keys() & stored.keys(), key=lambda name: not stored[name].is_constant):
            simulation.arrays[name].from_numpy(source.read(name))
        if simulation.python:
            if (state := source.read_python()) is None:
                raise Damaged("it lacks the state of the Python objects")
            simulation.python.restore(state, self._warn)

    def _start(self, source: Source | None, decision: Decision, timetable: Timetable, first_step: int) -> None:
        simulation, step = self._simulation, source.checkpoint.step if source else 0
        if source:
            tooling.set_random_state(source.checkpoint.random_state)
            verb = "Going on" if source.is_inherited else "Extending" if decision.action == "extend" else "Resuming"
            end = "" if decision.target == UNLIMITED else f" to step {decision.target}"
            self._log(logging.INFO, f"{verb} from the checkpoint at step {step}{end}.")
        else:
            if decision.action != "start" and not self._warnings:
                location = self._backend.location
                self._log(logging.INFO, f"{location} has no checkpoint, so the run starts again from step 0.")
            simulation.reset()
            tooling.set_random_state(simulation.random_state)
            if simulation.init:
                simulation.init(0, timetable.first_time())
        clock = number_reader(simulation, simulation.clock.name)() if simulation.clock else None
        # A flag counts only once a step of this job has had its say.
        flag = bool(simulation.flag and step > first_step and number_reader(simulation, simulation.flag)())
        self._first = self._at = Reached(step, clock, flag)

    def _write_fixed(self, store: StoreWriter, layouts: Layouts) -> None:
        for settings in self._plan.series:
            series, planned = store.series[settings.name], layouts.series[settings.name]
            for name in list(series.unwritten):
                if name in planned.once:
                    values = on_host(self._simulation, name)
                    if settings.check_finite:
                        check_finite(name, self._at.step, planned.fixed[name], values)
                    series.fix(name, values)
                else:
                    series.fix(name, self._plan.coordinates[name].values)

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
                output.capture(at, caps.counts, due, checkpoint)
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

    def _report(self, decision: Decision, store: StoreWriter) -> float:
        at, first, clock, seconds = self._at, self._first, self._simulation.clock, time.perf_counter() - self._began
        target, pace = None if decision.target == UNLIMITED else decision.target, (at.step - first.step) / seconds
        units = clock.units if clock else None
        self.progress = Progress(at.step, first.step, target, pace, at.time, decision.until, units, first.time)
        waited = self._output.stalled_seconds if self._output else 0.0
        store.progress, store.time = (at.step, {"run": seconds, "waiting for output": waited}), at.time
        return seconds
