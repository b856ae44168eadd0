"""The flow that every deployment runs. It takes its job from the deployment, and only values from the form."""

from dataclasses import replace
from datetime import UTC
from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.states import Cancelled
from ti_flows import gpus, stages, store
from ti_flows.batch.checked import check_job, check_output
from ti_flows.errors import JobError
from ti_flows.job import Job, form, load
from ti_flows.launch import Placement
from ti_flows.orchestration.flows import Ending, run_points, run_stages
from ti_flows.orchestration.server import run_client
from ti_flows.orchestration.watch import Watch
from ti_flows.results import Result

JOB_KEY = "x-ti-flows-job"


@flow(persist_result=False)
def deployed(params: dict[str, Any] | None = None, steps: int | None = None, seed: int | None = None) -> State[Any]:
    ending = Ending(lambda: _run({"params": params, "steps": steps, "seed": seed}))
    state = ending.state()
    if isinstance(ending.error, store.StoreBusy):
        return Cancelled(name="Skipped", message=f"An earlier run is still going. {ending.error}")
    return state


def _run(given: dict[str, Any]) -> list[Result]:
    context = FlowRunContext.get()
    if not (context and context.flow_run and context.flow_run.deployment_id):
        raise JobError("This flow runs only from a deployment that `ti-flows deploy` or `ti-flows serve` made.")
    schema = run_client().read_deployment(context.flow_run.deployment_id).parameter_openapi_schema or {}
    job = load(schema[JOB_KEY], form.overrides(schema, given, get_run_logger().warning))
    options = stages.Options(
        more=bool(job.schedule and job.schedule.mode == "continue"), run_id=str(context.flow_run.id)
    )
    if not options.more:
        job = replace(job, output=_fresh_output(job, context.flow_run))
    get_run_logger().info("The results go to %s.", job.output)
    if job.sweep:
        return run_points([check_output(check_job(job), options)], options, Placement())
    with Watch(options, job.name, "step", cancellable=True) as watch, gpus.reserved(job.arch, watch.stop, _waiting):
        return run_stages(job, options)


def _waiting(message: str) -> None:
    get_run_logger().info(message)


def _fresh_output(job: Job, run: FlowRun) -> str:
    """The same for each try of a flow run, so that a retry resumes, and different for each run."""
    planned = run.expected_start_time or run.created
    assert planned
    return store.join(job.output, f"{planned.astimezone(UTC):%Y%m%dT%H%M%SZ}-{run.id.hex[-8:]}")
