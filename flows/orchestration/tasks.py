"""One Prefect task for each stage."""

import logging
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import httpx
from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.states import Cancelled
from ti_flows import stages, stepping, store
from ti_flows.errors import RunError, in_bytes, without_credentials
from ti_flows.job import load
from ti_flows.job.overrides import Overrides
from ti_flows.job.parse import JobSource
from ti_flows.orchestration.report import run_report
from ti_flows.orchestration.server import TAG
from ti_flows.orchestration.watch import Watch
from ti_flows.results import Built, Compiled, Result

# A cached stage would be skipped although the store that it writes has changed.
UNCACHED: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}
RETRY_SECONDS: list[float] = [2, 10]

own_flow: ContextVar[stages.Options | None] = ContextVar("own_flow", default=None)
"""Set while one of this package's flows is calling the tasks. Those end as Cancelled when they are stopped."""


def _is_ours() -> bool:
    context = FlowRunContext.get()
    return bool(context and context.flow_run and TAG in context.flow_run.tags)


class _WithoutTraceback(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, (*stages.FAILURES, RunError)):
            record.msg, record.args, record.exc_info = without_credentials(str(error)), (), None
        elif isinstance(error, httpx.TransportError) and record.name == "prefect.flow_runs" and _is_ours():
            record.exc_info = None
        return True


for _logger in ("prefect.task_runs", "prefect.flow_runs"):
    logging.getLogger(_logger).addFilter(_WithoutTraceback())


@task(**UNCACHED)
def build(job: JobSource, overrides: Overrides = ()) -> Built:
    """Load the job's kernels, and check them, their arguments and the inputs."""
    built = stages.build(load(job, overrides))
    lines = "".join(f"\n{line.phase}: {'  ' * line.depth}{line}" for line in built.dispatches[:100])
    get_run_logger().info("%s needs %s on %s.%s", built.job.title, in_bytes(built.memory), built.device, lines)
    return built


@task(**UNCACHED)
def compile(built: Built) -> Compiled:
    """Compile the graphs to native code, or find them in the cache."""
    compiled = stages.compile(built)
    get_run_logger().info("Compiled in %.3f s.\n%s", compiled.compile_seconds, compiled.explanation[:20_000].rstrip())
    return compiled


def _may_pass(_task: object, _run: object, state: State[Any]) -> bool:
    """Only an unreachable or full store can mend itself. A job that is refused or gives NaN would do so again."""
    return isinstance(state.data, store.StoreUnavailable)


@task(**UNCACHED, retries=len(RETRY_SECONDS), retry_delay_seconds=RETRY_SECONDS, retry_condition_fn=_may_pass)
def run(compiled: Compiled, *, overwrite: bool = False) -> Result:
    """Step the job into its store. A retry resumes from the last checkpoint."""
    logger, own = get_run_logger(), own_flow.get()
    options = own or stages.Options(overwrite=overwrite)
    options = replace(options, run_id=options.run_id or flow_run.id)
    patient = not compiled.job.label  # A sweep has other points to get on with.
    with Watch(options, compiled.job.name, "step", cancellable=own is not None) as watch:
        try:
            result = stages.run(compiled, watch.options, logger.log)
        except stages.FAILURES as error:
            watch.publish("report", run_report(compiled, Result.failure(compiled.job, str(error))), patient=patient)
            raise
        except (stepping.Stopped, KeyboardInterrupt) as stop:
            if own is None:
                raise
            return Cancelled(message=str(stop) or "Stopped by Ctrl-C.", data=stop)  # type: ignore[return-value]
        logger.info("%s", result)
        watch.publish("report", run_report(compiled, result), patient=patient)
    return result
