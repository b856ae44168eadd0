"""One attempt at a run, from claiming the store to releasing it. It has a thread to itself, which no signal reaches."""

import contextlib
import functools
import importlib.metadata
import logging
import platform
import sys
import time
from collections.abc import Callable

from ti_flows.stepping.caps import Caps
from ti_flows.stepping.loop import COUNT, Slicer
from ti_flows.stepping.output import BackgroundWriter
from ti_flows.stepping.plan import NotFinite, Outcome, Plan, Progress, RunFailed, Simulation, Stopped
from ti_flows.stepping.state import DeviceState
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import StoreError, StoreUnavailable
from ti_flows.store.format.series import SeriesPlan
from ti_flows.store.reading.sources import Source
from ti_flows.store.writing.decision import Decision, Request
from ti_flows.store.writing.writer import StoreWriter

from ti_runtime import tooling

_NOT_FINITE_AT_START = (
    "No step has run, so it comes from the starting values: look for missing values in an input, "
    "or a division by zero in `init`."
)
_NOT_FINITE_LATER = (
    "The steps are probably unstable: try a smaller time step or rate, or look for a division by zero "
    "or a root or logarithm of a negative number."
)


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


def _next_multiple(step: int, every: int | None, otherwise: int) -> int:
    return min((step // every + 1) * every, otherwise) if every else otherwise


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
        self._step = self._first_step = 0
        self._began = time.perf_counter()

    @property
    def checkpoint_seconds(self) -> float:
        return self._output.checkpoint_seconds if self._output else 0.0

    def run(self) -> Outcome:
        plan, simulation = self._plan, self._simulation
        try:
            if simulation.init:
                tooling.prepare(simulation.init.graph, dict(simulation.init.args))
            tooling.prepare(simulation.step.graph, {**simulation.step.args, COUNT: 1})
        except Exception as error:
            raise RunFailed(str(error)) from error
        state = DeviceState.of(simulation, plan.saved)
        saved = {"series": SeriesPlan({name: state.specs[name] for name in state.saved})}
        with contextlib.closing(StoreWriter(self._backend, plan.provenance, saved, state.contents)) as store:
            request = Request(plan.identity, plan.steps, plan.overwrite, plan.more, plan.provenance.flow_run_id)
            decision = store.claim(request, tooling.device_name(), _versions())
            if decision.head and decision.action == "nothing":
                self._log(
                    logging.INFO,
                    f"{self._backend.location} is already finished at step {decision.step}: nothing to do.",
                )
                step, count = decision.step, decision.head.series.count
                return Outcome(self._backend.location, "nothing", step, step, count, 0.0, 0.0, decision.head.warnings)
            try:
                return self._run_claimed(store, state, decision)
            except Stopped as stop:
                store.abandon("stopped", str(stop))
                raise
            except BaseException as error:
                failure = self._explained(error, store)
                store.abandon("failed", str(failure))
                raise failure from (
                    error if isinstance(failure, RunFailed) and not isinstance(error, NotFinite) else None
                )

    def _run_claimed(self, store: StoreWriter, state: DeviceState, decision: Decision) -> Outcome:
        caps = Caps(self._simulation, self._log)
        self._start(store, state, decision)
        caps.restored = store.capped or {}
        self._began = time.perf_counter()
        output = self._output = BackgroundWriter(store, state, self._plan)
        try:
            try:
                self._step_until(decision.target, store, output, caps)
            finally:
                output.drain()
            output.check()
        except Exception as error:
            if not isinstance(error, StoreError):  # The snapshots before the fault are good.
                with contextlib.suppress(StoreError):
                    store.publish()
            raise
        seconds = self._report(decision.target, store, output)
        if self._step < decision.target:
            store.publish()
            raise Stopped(f"Stopped by {self._stop_reason()} at step {self._step}. {self._what_is_kept(store)}")
        store.finish(self._step, "steps")
        return Outcome(
            output=self._backend.location,
            action=decision.action,
            first_step=self._first_step,
            step=self._step,
            snapshots=store.head.series.count,
            seconds=seconds,
            stalled_seconds=output.stalled_seconds,
            warnings=(*self._warnings, *store.head.warnings),
        )

    def _start(self, store: StoreWriter, state: DeviceState, decision: Decision) -> None:
        def warn(message: str) -> None:
            self._warnings.append(message)
            self._log(logging.WARNING, message)

        def restore(source: Source) -> None:
            stored = source.checkpoint.arrays
            # Constants go first, so that where one shares memory with a written array the newer values win.
            for name in sorted(
                (name for name in state.arrays if name in stored), key=lambda name: not stored[name].is_constant
            ):
                state.arrays[name].from_numpy(source.read(name))

        if source := store.rewind(restore, warn):
            checkpoint = source.checkpoint
            self._step = self._first_step = checkpoint.step
            tooling.set_random_state(checkpoint.random_state)
            verb = "Extending" if decision.action == "extend" else "Resuming"
            self._log(logging.INFO, f"{verb} from the checkpoint at step {checkpoint.step} to step {decision.target}.")
            return
        if decision.action != "start" and not self._warnings:
            self._log(logging.INFO, f"{self._backend.location} has no checkpoint, so the run starts again from step 0.")
        self._simulation.reset()
        tooling.set_random_state(self._simulation.random_state)
        if init := self._simulation.init:
            init.graph.run(dict(init.args))

    def _step_until(self, target: int, store: StoreWriter, output: BackgroundWriter, caps: Caps) -> None:
        plan, policy = self._plan, self._plan.checkpoints
        save_every = plan.save_every if plan.saved else None
        checkpoint_every = policy.every_steps if policy.keep else None
        last_snapshot = store.series["series"].mark.last_step
        last_checkpoint = store.head.checkpoints[-1].step if store.head.checkpoints else None
        checkpoint_time = time.monotonic()
        owed = store.head.owed
        slicer = Slicer(self._simulation.step)
        while True:
            step = self._step
            is_last = step == target or self._stop_reason() is not None
            is_snapshot_step = step in (0, target, *owed) or bool(save_every and step % save_every == 0)
            snapshot = bool(plan.saved) and is_snapshot_step and step != last_snapshot
            is_due = step > self._first_step and (
                bool(checkpoint_every and step % checkpoint_every == 0)
                or bool(policy.every_seconds and time.monotonic() - checkpoint_time >= policy.every_seconds)
            )
            checkpoint = policy.keep > 0 and (is_last or is_due) and (snapshot or step != last_checkpoint)
            self._report(target, store, output)
            store.capped = caps.update(now=checkpoint or is_last)
            if snapshot or checkpoint:
                output.capture(step, caps.counts, snapshot=snapshot, checkpoint=checkpoint)
            if checkpoint:
                checkpoint_time = time.monotonic()
            if is_last:
                tooling.marker().wait()  # A fault of the device must surface even if nothing is copied from it.
                return
            output.check()
            next_stop = min([target, *(each for each in owed if each > step)])
            next_event = _next_multiple(step, save_every, _next_multiple(step, checkpoint_every, next_stop))
            self._step += slicer.advance(next_event - step)

    def _report(self, target: int, store: StoreWriter, output: BackgroundWriter) -> float:
        seconds = time.perf_counter() - self._began
        self.progress = Progress(self._step, self._first_step, target, (self._step - self._first_step) / seconds)
        store.progress = self._step, {"run": seconds, "waiting for output": output.stalled_seconds}
        return seconds

    @staticmethod
    def _what_is_kept(store: StoreWriter) -> str:
        if not store.committed.checkpoints:
            return "There is no checkpoint, so running again starts from step 0."
        return (
            f"The checkpoint at step {store.committed.checkpoints[-1].step} is kept, and running again resumes from it."
        )

    def _explained(self, error: BaseException, store: StoreWriter) -> BaseException:
        if isinstance(error, NotFinite):
            kept = store.committed.checkpoints
            good = f"The last good checkpoint, at step {kept[-1].step}, is kept." if kept else "No checkpoint is older."
            unusual = f" This run has {self._plan.unusual}." if self._plan.unusual else ""
            cause = _NOT_FINITE_AT_START if error.step == 0 else _NOT_FINITE_LATER
            allow = "If such values are meant, set `check_finite: false` under `save`."
            return NotFinite(f"{error}{unusual} {cause} {good} {allow}", error.step)
        if isinstance(error, StoreUnavailable):
            return StoreUnavailable(f"{error} Nothing committed is lost. {self._what_is_kept(store)}")
        if isinstance(error, StoreError) or not isinstance(error, Exception):
            return error
        cause = str(error).rstrip(".") or type(error).__name__
        return RunFailed(f"The run failed near step {self._step}: {cause}. {self._what_is_kept(store)}")
