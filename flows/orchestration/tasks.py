"""One Prefect task for each stage."""

import logging
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import httpx
from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from ti_flows import stages, stepping, store
from ti_flows.errors import RunError
from ti_flows.job import Job, in_memory, load
from ti_flows.job.overrides import Overrides
from ti_flows.job.parse import JobSource
from ti_flows.messages import in_bytes, without_credentials
from ti_flows.orchestration import internals
from ti_flows.orchestration.ending import stopped_state
from ti_flows.orchestration.report import run_report
from ti_flows.orchestration.server import TAG
from ti_flows.orchestration.watch import Watch
from ti_flows.results import Built, Compiled, Result
from ti_flows.stepping.stop import reason_of

# A cached stage would be skipped although the store that it writes has changed.
UNCACHED: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}
RETRY_SECONDS: list[float] = [2, 10]


@dataclass
class OwnRun:
    """What one of this package's flows shares with its tasks, which end as Cancelled when they are stopped."""

    options: stages.Options
    stopped: stepping.Stopped | None = None


own_run: ContextVar[OwnRun | None] = ContextVar("own_run", default=None)


def _without_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, (*stages.FAILURES, RunError)):
        record.msg, record.args, record.exc_info = without_credentials(str(error)), (), None
    return True


def _without_traceback_of_outage(record: logging.LogRecord) -> bool:
    run = internals.current_flow_run()
    if record.exc_info and isinstance(record.exc_info[1], httpx.TransportError) and run and TAG in run.tags:
        record.exc_info = None
    return _without_traceback(record)


internals.filter_engine_logs(tasks=_without_traceback, flows=_without_traceback_of_outage)


def _as_given(job: Job) -> AbstractContextManager[None]:
    return in_memory.naming_originals(job, logging.getLogger("prefect.task_runs"), stages.FAILURES)


@task(**UNCACHED)
def build(job: JobSource, overrides: Overrides = ()) -> Built:
    """Load the job's kernels, and check them, their arguments and the inputs."""
    with _as_given(loaded := load(job, overrides)):
        built = stages.build(loaded)
    lines = "".join(f"\n{line.phase}: {'  ' * line.depth}{line}" for line in built.dispatches[:100])
    get_run_logger().info("%s needs %s on %s.%s", built.job.title, in_bytes(built.memory), built.device, lines)
    for warning in built.warnings:
        get_run_logger().warning("%s", in_memory.as_given(warning, loaded))
    return built


@task(**UNCACHED)
def compile(built: Built) -> Compiled:
    """Compile the graphs to native code, or find them in the cache."""
    with _as_given(built.job):
        compiled = stages.compile(built)
    get_run_logger().info("Compiled in %.3f s.\n%s", compiled.compile_seconds, compiled.explanation[:20_000].rstrip())
    return compiled


def _may_pass(_task: object, _run: object, state: State[Any]) -> bool:
    """Only an unreachable or full store can mend itself. A job that is refused or gives NaN would do so again."""
    return isinstance(state.data, store.StoreUnavailable)


@task(**UNCACHED, retries=len(RETRY_SECONDS), retry_delay_seconds=RETRY_SECONDS, retry_condition_fn=_may_pass)
def run(compiled: Compiled, *, overwrite: bool = False) -> Result:
    """Step the job into its store. A retry resumes from the last checkpoint."""
    logger, own = get_run_logger(), own_run.get()
    options = own.options if own else stages.Options(overwrite=overwrite)
    options = replace(options, run_id=options.run_id or flow_run.id)
    patient = not compiled.job.label  # A sweep has other points to get on with.
    with Watch(options, compiled.job.name, "step") as watch:
        try:
            with _as_given(compiled.job):
                result = stages.run(compiled, watch.options, logger.log)
        except stages.FAILURES as error:
            watch.publish("report", run_report(compiled, Result.failure(compiled.job, str(error))), patient=patient)
            raise
        except stepping.Stopped as stop:
            logger.info("%s", stop)
            watch.publish(
                "report", run_report(compiled, Result.failure(compiled.job, str(stop), "stopped")), patient=False
            )
            if own is None:
                raise
            own.stopped, reason = stop, reason_of(options.stop) if options.stop else None
            return stopped_state(reason, str(stop))  # type: ignore[return-value]
        finally:
            if own is None:  # The points of a sweep share a session, but a flow of the user's own has done with it.
                stages.end_session()
        logger.info("%s", result)
        watch.is_finished = True
        watch.publish("report", run_report(compiled, result), patient=patient)
    return result
