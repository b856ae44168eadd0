"""The flow that every deployment runs. It takes its job from the deployment, and only values from the form."""

import contextlib
import json
import logging
import re
import signal
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC
from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Crashed
from ti_flows import gpus, stages, stepping, store
from ti_flows.batch.checked import Checked
from ti_flows.batch.placement import Placement, check_batch
from ti_flows.job import Job, form, load
from ti_flows.job.describe import describe
from ti_flows.messages import JobError
from ti_flows.orchestration import continuing, internals
from ti_flows.orchestration.ending import Ending, Skipped
from ti_flows.orchestration.flows import run_points, run_stages
from ti_flows.orchestration.pipelines import run_pipeline
from ti_flows.orchestration.unfinished import end_unfinished
from ti_flows.pipelines.plan import planned
from ti_flows.results import Result
from ti_flows.stepping.stop import POLL_SECONDS, WARNING_SIGNALS, StopRequest, on_signals
from ti_flows.store.backends.locations import open_backend

JOB_KEY = "x-ti-flows-job"
_WAY_OUT = (
    "To go on with those results, deploy the job and the default values that made them. "
    "To start anew, move them away or deploy with another `output`."
)
log = logging.getLogger("ti_flows")


def described_job(schema: Mapping[str, Any]) -> dict[str, Any]:
    """It is kept as text, because PostgreSQL reorders keys and respells numbers. Older deployments have a mapping."""
    kept = schema[JOB_KEY]
    return dict(json.loads(kept) if isinstance(kept, str) else kept)


@flow(persist_result=False)
def deployed(
    params: dict[str, Any] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    until_time: float | None = None,
) -> State[Any]:
    given = {"params": params, "steps": steps, "seed": seed, form.UNTIL_TIME: until_time}
    stop = StopRequest()
    internals.hide_echoes_of_states()
    with _messages_in_the_runs_log(), on_signals((signal.SIGHUP, *WARNING_SIGNALS), stop.ask):
        return Ending(lambda: _run(given, stop), stop).state()


class _Relay(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.target = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self.target.log(record.levelno, record.getMessage(), exc_info=record.exc_info)


@contextlib.contextmanager
def _messages_in_the_runs_log() -> Iterator[None]:
    """Nobody reads a worker's terminal."""
    handlers, propagate, level = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [_Relay()], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate = handlers, propagate
        log.setLevel(level)


def _run(given: dict[str, Any], stop: StopRequest) -> list[Result]:
    run = internals.current_flow_run()
    if not (run and run.deployment_id):
        raise JobError("This flow runs only from a deployment that `ti-flows deploy` or `ti-flows serve` made.")
    client = internals.run_client()
    if is_later_try := sum(state.is_running() for state in client.read_flow_run_states(run.id)) > 1:
        end_unfinished(Crashed(message="The try that this belonged to is over."))
    deployment = client.read_deployment(run.deployment_id)
    schema = deployment.parameter_openapi_schema or {}
    job = load(described_job(schema), form.overrides(schema, given, log.warning))
    more = bool(job.schedule and job.schedule.mode == "continue")
    if more:
        usual = load(described_job(schema), form.overrides(schema, deployment.parameters, log.debug))
        if (output := continuing.output_for(job, usual)) != job.output:
            log.warning("These are not the deployment's values, so they have a store of their own.")
    else:
        output = store.join(job.output, _mark(run))
    job, options = replace(job, output=output), stages.Options(more=more, run_id=str(run.id), stop=stop)
    log.info("The results go to %s.", job.output)
    try:
        if job.is_pipeline:
            return _run_pipeline(job, options, stop, run, is_later_try=is_later_try)
        return _run_job(job, options, stop, is_later_try=is_later_try)
    except store.StoreBusy as error:
        raise Skipped(f"An earlier run is still going. {error}") from None
    except store.DifferentJob as error:
        raise store.DifferentJob(
            re.sub(
                r"(To go on from (its|each)|To redo these stages|Choose another output, or pass --overwrite).*",
                _WAY_OUT,
                str(error),
            )
        ) from None


def _run_job(job: Job, options: stages.Options, stop: StopRequest, *, is_later_try: bool) -> list[Result]:
    run_id = str(options.run_id)
    is_repeated = is_later_try and options.more
    _wait_for_earlier_try(job.output, run_id, stop)
    if job.sweep:
        checked, options = _checked(job, options)
        checked = continuing.without_points_finished_by(run_id, checked) if is_repeated else checked
        return run_points([checked], options, Placement())
    if is_repeated and (result := continuing.finished_by(run_id, job)):
        return [result]
    gpus.hold(job.arch, stop, log.info)
    checked, options = _checked(job, options)
    return run_stages(checked.job, options)


def _run_pipeline(
    job: Job, options: stages.Options, stop: StopRequest, run: FlowRun, *, is_later_try: bool
) -> list[Result]:
    """A deployment replaces no result. In `fresh` mode, a needed stage that is stale gets a new store instead."""
    _wait_for_earlier_try(job.output, str(run.id), stop)
    plan = planned([job], options, Placement())
    if not options.more and (stale := {stage.job.output for stage in plan.stale if not stage.is_asked}):
        moved = {output: f"{output}-{_mark(run)}" for output in sorted(stale)}
        for old, new in moved.items():
            log.warning(
                "%s is stale, so this run makes %s. To keep the new result for later runs, move the old away.", old, new
            )
        job = replace(load(_moved(describe(job), moved)), overridden=job.overridden)
        plan = planned([job], options, Placement())
    empty = frozenset(stage.name for stage in plan.stale if continuing.holds_no_results(stage.job.output))
    (plan := replace(plan, replaceable=empty)).check_not_stale()
    return run_pipeline(plan, options, Placement(), is_later_try=is_later_try)


def _moved(job: Mapping[str, Any], outputs: Mapping[str, str]) -> dict[str, Any]:
    needs = {name: _moved(need, outputs) for name, need in job.get("needs", {}).items()}
    return {**job, "output": outputs.get(job["output"], job["output"]), "needs": needs}


def _wait_for_earlier_try(output: str, run_id: str, stop: StopRequest) -> None:
    """Resume can be pressed while the checkpoint is being written. Another run's store is not waited for."""
    backend = open_backend(output)
    while run_id in (backend.holder(store.read_head(output), presume=True) or ""):
        if stop.is_set():
            raise stepping.Stopped(f"Stopped by {stop.reason} while an earlier try still had the store.")
        time.sleep(POLL_SECONDS)
    if holder := backend.holder(store.read_head(output)):
        raise store.StoreBusy.by(output, holder)


def _checked(job: Job, options: stages.Options) -> tuple[Checked, stages.Options]:
    try:
        return check_batch([job], options, Placement())[0], options
    except store.DifferentJob:
        is_same_kind = bool(job.sweep) == (store.read_head(job.output) is None)
        if not (is_same_kind and continuing.holds_no_results(job.output)):
            raise
    log.warning("%s holds another job that saved no results, so this one replaces it.", job.output)
    options = replace(options, overwrite=True)
    return check_batch([job], options, Placement())[0], options


def _mark(run: FlowRun) -> str:
    """The same for each try of a flow run, so that a retry resumes, and different for each run."""
    start = run.expected_start_time or run.created
    assert start
    return f"{start.astimezone(UTC):%Y%m%dT%H%M%SZ}-{run.id.hex[-8:]}"
