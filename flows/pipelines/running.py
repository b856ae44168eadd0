"""Running a plan: each stage when those that it waits for have finished, and as many at once as there is room for."""

import contextlib
import graphlib
import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial

from ti_flows import stages, stepping, store
from ti_flows.batch.checked import Checked
from ti_flows.batch.placement import Placement
from ti_flows.batch.processes import Slots
from ti_flows.batch.running import Tally, clear, complete_summary, run_batch, run_here
from ti_flows.batch.summary import result_stamp
from ti_flows.pipelines import after, staleness
from ti_flows.pipelines.graph import Stage
from ti_flows.pipelines.plan import WAY_OUT, Finding, Plan, assess, for_stage
from ti_flows.pipelines.room import room_for
from ti_flows.results import Result, Status
from ti_flows.stepping.stop import OUT_OF_TIME, POLL_SECONDS, StopRequest, on_a_thread
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.writing.after import remove_after

Work = Callable[[StopRequest], Result]
LOOK_SECONDS = 1.0
"""Between two looks at a store that another process is writing."""
log = logging.getLogger("ti_flows")


class Host:
    """What surrounds the stages. This one is for a run without Prefect."""

    def log(self, level: int, text: str) -> None:
        log.log(level, text)

    def stage(self, stage: Stage, work: Work, stop: StopRequest) -> Result:
        return work(stop)

    def run_here(self, checked: Checked, options: stages.Options) -> Result:
        return run_here(checked.job, options)

    def run(self, checked: Checked, options: stages.Options, placement: Placement, slots: Slots | None) -> Result:
        return run_batch(Tally([checked], options, self.log), placement.executor(run_here, slots))[0]


class Pipeline:
    def __init__(self, plan: Plan, options: stages.Options, placement: Placement, host: Host) -> None:
        assert isinstance(options.stop, StopRequest)
        self.plan, self.options, self.placement, self.host, self.stop = plan, options, placement, host, options.stop
        self.room = room_for(plan, placement)
        self.results: dict[str, Result] = {}
        """By stage, as each ends."""
        self._checking = threading.Lock()
        """A process has one session, which two checks would take from each other at every point."""

    def run(self) -> list[Result]:
        """One result for each job of the command."""
        began, stages_ = time.perf_counter(), self.plan.graph.stages
        if self.options.overwrite and not self.plan.stale:
            self.host.log(logging.INFO, "No stage is stale, so there is nothing for --overwrite to replace.")
        order = graphlib.TopologicalSorter({name: stage.waits_for for name, stage in stages_.items()})
        order.prepare()
        running: dict[Future[Result], str] = {}
        ready: list[str] = []
        try:
            while order.is_active():
                ready += order.get_ready()
                while ready and len(running) < self.room.stages:
                    running[on_a_thread(partial(self._stage, stages_[ready[0]]))] = ready[0]
                    del ready[0]
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    name = running.pop(future)
                    self.results[name] = future.result()
                    order.done(name)
        finally:
            wait(running)
        results = [self._gathered(*each, time.perf_counter() - began) for each in self.plan.graph.of_jobs]
        if self.stop.is_set() and any(result.status == "stopped" for result in self.results.values()):
            said = f"Stopped by {self.stop.reason}. Running again resumes."
            raise stepping.Stopped("\n".join([said, *map(str, results)]))
        return results

    def _gathered(self, own: str, names: frozenset[str], seconds: float) -> Result:
        if len(names) == 1:
            return self.results[own]
        ends = tuple(self.results[name] for name in self.plan.graph.stages if name in names)
        status: Status = "unchanged" if all(end.status == "unchanged" for end in ends) else "completed"
        status = status if all(end.ok for end in ends) else "failed"
        error = "\n".join(f"{end.name}: {end.error}" for end in ends if end.error and end.status != "skipped")
        return replace(self.results[own], status=status, error=error, seconds=seconds, stages=ends)

    def _stage(self, stage: Stage) -> Result:
        if self.stop.is_set():
            return Result(stage.name, stage.job.output, "stopped", error="it had not begun.")
        stop = StopRequest(self.stop, self.stop.deadline)
        result = self.host.stage(stage, partial(self._work, stage), stop)
        if stop.reason in OUT_OF_TIME:  # Its runs know how long their checkpoints take, and see that first.
            self.stop.ask(stop.reason)
        return result

    def _work(self, stage: Stage, stop: StopRequest) -> Result:
        output = stage.job.output
        if unfinished := [name for name in stage.waits_for if not self.results[name].ok]:
            return Result(stage.name, output, "skipped", error=f"{' and '.join(unfinished)} did not finish.")
        try:
            result = self._after(stage, stop) if stage.function else self._patiently(stage, stop)
        except stages.FAILURES as error:
            result = Result(stage.name, output, "failed", error=str(error))
        except stepping.Stopped as stopped:
            result = Result(stage.name, output, "stopped", error=str(stopped) or f"Stopped by {stop.reason}.")
        shard = f", shard {self.placement.shard}" * (stage.is_asked and not self.placement.shard.is_whole)
        return replace(result, name=stage.name + ("" if stage.function else shard))

    def _after(self, stage: Stage, stop: StopRequest) -> Result:
        assert stage.function
        job, needs = stage.job, staleness.made_from(stage.inputs)
        is_shard = stage.is_asked and not self.placement.shard.is_whole
        if result_stamp(job.output):
            if not after.why_to_run(job, stage.function, needs):
                return after.unchanged(job)
            self.host.log(logging.INFO, f"Running {stage.name}.")
            with contextlib.suppress(*[store.StoreBusy] * is_shard):
                return after.run_after(job, stage.function, needs, stop)
        if not is_shard:
            raise store.StoreBusy(f"{job.output} was changed by another process. Run the job again.")
        return Result(stage.name, job.output, "unchanged", _note="left to the last shard that finishes.")

    def _patiently(self, stage: Stage, stop: StopRequest) -> Result:
        """Several commands may need one job at the same time, as the shards of a sweep do. One of them runs it."""
        finding, has_waited = self.plan.findings[stage.name], False
        while True:
            try:
                result = self._run(stage, finding, stop)
                if stage.is_asked or not any(each._is_busy for each in (result, *result.points)):
                    return result
            except store.StoreBusy:
                if stage.is_asked:
                    raise
            if not has_waited:
                self.host.log(logging.INFO, f"Another command is running {stage.name}. Waiting for it.")
            finding, has_waited = replace(finding, is_final=False), True
            _wait_until_free(stage.job.output, stop)

    def _run(self, stage: Stage, finding: Finding, stop: StopRequest) -> Result:
        if not finding.is_final:
            plain = replace(self.options, progress=None, stop=None)
            check = partial(assess, stage, finding.checked, plain, self.placement)
            with self._checking:
                finding = self.placement.apart([stage.job], check, stop)
        checked, is_stale = finding.checked, finding.state == "stale"
        assert checked
        if is_stale and stage.name not in self.plan.replaceable:
            raise store.DifferentJob(f"it is stale: {finding.why}. {WAY_OUT}")
        if finding.state == "finished":
            return complete_summary(checked, stop)
        self.host.log(logging.INFO, f"Redoing {stage.name}: {finding.why}." if is_stale else f"Running {stage.name}.")
        if is_stale:
            remove_after(stage.job.output)
        options, placement = for_stage(stage, self.options, self.placement)
        is_here = self.room.is_here and not checked.manifest
        show = options.progress and _Shown(stage, options.progress, is_here)
        options = replace(options, stop=stop, progress=show)
        if not is_here:
            return self.host.run(
                checked, replace(options, overwrite=is_stale), placement, self.room.slots.get(stage.name)
            )
        if is_stale:
            clear(checked)
        try:
            return self.host.run_here(checked, options)
        finally:
            stages.release()


def _wait_until_free(output: str, stop: StopRequest) -> None:
    while True:
        deadline = time.monotonic() + LOOK_SECONDS * random.SystemRandom().uniform(0.5, 1.5)  # Out of step with rivals.
        while time.monotonic() < deadline:
            if stop.is_set():
                raise stepping.Stopped(f"Stopped by {stop.reason} while another command was running it.")
            time.sleep(POLL_SECONDS)
        if not open_backend(output).holder(store.read_head(output), presume=True):
            return


class _Shown:
    """A stage's progress: a sweep's points, or else the steps of its run. Those of a worker are read from the store."""

    def __init__(self, stage: Stage, show: Callable[[stepping.Progress], None], is_here: bool) -> None:
        self.stage, self.show, self.is_here, self.looked = stage, show, is_here, time.monotonic()
        self.earlier = None if stage.job.sweep else store.read_head(stage.job.output)

    def __call__(self, progress: stepping.Progress) -> None:
        if self.is_here or self.stage.job.sweep:
            self.show(replace(progress, stage=(self.stage.name, "step" if self.is_here else "point")))
        elif time.monotonic() - self.looked >= LOOK_SECONDS or progress.fraction == 1:
            self.looked = time.monotonic()
            with contextlib.suppress(store.StoreError):  # The run itself reports that.
                head = store.read_head(self.stage.job.output)
                if head and head != self.earlier and (seconds := head.attempt.timings.get("run")):
                    first, step = head.attempt.first_step, head.attempt.last_step
                    target = None if head.target == store.UNLIMITED else head.target
                    times = head.time, head.until, head.time_units
                    steps = stepping.Progress(step, first, target, (step - first) / seconds, *times)
                    self.show(replace(steps, start_time=head.start_time or 0.0, stage=(self.stage.name, "step")))
