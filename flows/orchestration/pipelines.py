"""A pipeline as one flow. Each stage is a subflow, which waits for those of the stages that it needs."""

import logging
from uuid import UUID

from prefect import get_run_logger
from prefect.states import Crashed
from ti_flows import stages, stepping
from ti_flows.batch.checked import Checked
from ti_flows.batch.placement import Placement
from ti_flows.batch.processes import DIED, Slots
from ti_flows.batch.running import Tally, run_batch
from ti_flows.orchestration import continuing, internals, server, unfinished
from ti_flows.orchestration.ending import Ending
from ti_flows.orchestration.flows import executor, in_flow, link_to, run_points, run_tasks
from ti_flows.orchestration.pipeline_report import after_report, pipeline_report
from ti_flows.orchestration.watch import Watch
from ti_flows.pipelines.graph import Stage
from ti_flows.pipelines.plan import Plan
from ti_flows.pipelines.running import Host, Pipeline, Work
from ti_flows.results import Result
from ti_flows.stepping.stop import StopRequest

log = logging.getLogger("ti_flows")


class _UnderPrefect(Host):
    def __init__(self, is_later_try: bool) -> None:
        self.is_later_try = is_later_try
        self.runs: dict[str, UUID] = {}

    def log(self, level: int, text: str) -> None:
        get_run_logger().log(level, text)

    def stage(self, stage: Stage, work: Work, stop: StopRequest) -> Result:
        """While the server is away, a stage runs without a flow run of its own."""

        def body() -> list[Result]:
            if run := internals.current_flow_run():
                self.runs[stage.name] = run.id
            result = work(stop)
            if stage.function and result.ok:
                Watch(stages.Options(), stage.name, "").publish("result", after_report(stage))
            return [result]

        if server.answers():
            before = [internals.Dependency(self.runs[name]) for name in stage.waits_for if name in self.runs]
            ending = Ending(body, stop, is_point=True, is_stage=True)
            try:
                with internals.with_new_subflows():
                    return in_flow(stage.job.name, stage.job, ending, title=stage.name, wait_for=before)[0]
            except stepping.Stopped as stopped:
                return Result(stage.name, stage.job.output, "stopped", error=str(stopped))
            except server.Unreachable:
                pass
            except stepping.RunFailed as error:
                return Result(stage.name, stage.job.output, "failed", error=str(error))
        log.warning("The Prefect server does not answer, so %s runs without a flow run.", stage.name)
        return work(stop)

    def _without_retried(self, checked: Checked, options: stages.Options) -> Checked:
        """A retry must not add its steps again."""
        is_repeated = self.is_later_try and options.more
        return continuing.without_points_finished_by(str(options.run_id), checked) if is_repeated else checked

    def run_here(self, checked: Checked, options: stages.Options) -> Result:
        if done := self._without_retried(checked, options).finished.get(checked.job.output):
            return done
        return run_tasks(checked.job, options) if server.answers() else super().run_here(checked, options)

    def run(self, checked: Checked, options: stages.Options, placement: Placement, slots: Slots | None) -> Result:
        checked = self._without_retried(checked, options)
        if not server.answers():
            return super().run(checked, options, placement, slots)
        if checked.manifest:
            return run_points([checked], options, placement, slots)[0]
        # The tasks of a single run belong to the stage's own flow run.
        [result] = run_batch(Tally([checked], options, self.log), executor(placement, run_tasks, slots))
        if result.error == DIED:
            unfinished.end_unfinished(Crashed(message="Its process died."))
        return result


def _name(plan: Plan) -> str:
    jobs = plan.graph.of_jobs
    return plan.graph.stages[jobs[0][0]].job.name if len(jobs) == 1 else "batch"


def run_pipeline(
    plan: Plan, options: stages.Options, placement: Placement, *, is_later_try: bool = False
) -> list[Result]:
    """The body of a pipeline's flow."""
    host = _UnderPrefect(is_later_try)
    host.log(logging.INFO, str(plan))
    pipeline = Pipeline(plan, options, placement, host)
    try:
        return pipeline.run()
    finally:
        links = {name: link_to(run) for name, run in host.runs.items()}
        report = pipeline_report(_name(plan), plan.graph, pipeline.results, links)
        Watch(options, _name(plan), "").publish("stages", report, patient=not pipeline.stop.is_set())


def launch_pipeline(plan: Plan, options: stages.Options, placement: Placement, stop: StopRequest) -> list[Result]:
    jobs, name = plan.graph.of_jobs, _name(plan)
    job = plan.graph.stages[jobs[0][0]].job if len(jobs) == 1 else None
    with server.connected():
        ending = Ending(lambda: run_pipeline(plan, options, placement), stop)
        return in_flow(name, job, ending, title=f"{name} pipeline")
