"""The flows: one for a run, and one for a batch, whose points are its subflows."""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import httpx
from prefect import Flow, flow, get_run_logger, tags
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import State
from prefect.context import SyncClientContext, TagsContext, hydrated_context, serialize_context
from prefect.runtime import flow_run
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Cancelled, Completed, Crashed, Failed
from ti_flows import stages, stepping
from ti_flows.batch.checked import Checked
from ti_flows.batch.running import Executor, run_batch, run_here
from ti_flows.errors import without_credentials
from ti_flows.job import Job
from ti_flows.job.describe import plain
from ti_flows.job.overrides import Overrides
from ti_flows.launch import Placement
from ti_flows.orchestration import server, tasks
from ti_flows.orchestration.report import points_table
from ti_flows.orchestration.watch import Watch
from ti_flows.results import Result

log = logging.getLogger("ti_flows")


@flow(persist_result=False)
def simulate(job: str, overrides: dict[str, Any] | None = None, overwrite: bool = False) -> Result:
    """Build, compile and run a job file."""
    changes: Overrides = overrides or {}
    return tasks.run(tasks.compile(tasks.build(job, changes)), overwrite=overwrite)


def run_stages(job: Job, options: stages.Options) -> list[Result]:
    """The body of a run's flow."""
    token = tasks.own_flow.set(options)
    try:
        result: Any = tasks.run(tasks.compile(tasks.build(job)))
    finally:
        tasks.own_flow.reset(token)
    if isinstance(result, State):
        stop = getattr(result.data, "result", result.data)
        raise stop if isinstance(stop, BaseException) else stepping.Stopped(result.message)
    return [result]


def run_points(batch: Sequence[Checked], options: stages.Options, placement: Placement) -> list[Result]:
    """The body of a batch's flow."""
    logger = get_run_logger()
    # A retry of this flow run must not add steps to the points that it has already extended.
    options = replace(options, run_id=flow_run.id if options.more else None)
    with Watch(options, _batch_name(batch), "point", cancellable=True) as watch:
        try:
            results = run_batch(batch, watch.options, _executor(placement), logger.log)
        finally:
            _crash_abandoned_points()
        watch.publish("points", points_table(batch, results))
    return results


@dataclass
class Ending:
    """Runs a flow's body and turns its end into a state. What it keeps is safe from the server's failures."""

    body: Callable[[], list[Result]]
    results: list[Result] = field(default_factory=list)
    error: BaseException | None = None

    def state(self) -> State[Any]:
        try:
            self.results = self.body()
        except stages.FAILURES as error:
            self.error = error
            return Failed(message=without_credentials(str(error)), data=error)
        except (stepping.Stopped, KeyboardInterrupt) as stop:
            self.error = stop
            return Cancelled(message=str(stop) or "Stopped by Ctrl-C.")
        except Exception as error:
            self.error = error
            raise
        finally:
            server.end_heartbeats()
        message = without_credentials("\n".join(map(str, self.results)))
        return Completed(message=message) if all(result.ok for result in self.results) else Failed(message=message)


# The flow's parameters are only for the UI to show. The job itself can exceed their limit of 512 KiB.
_ending: ContextVar[Ending] = ContextVar("ending")
_title: ContextVar[str] = ContextVar("title")


def _flow_body(params: Any = None, steps: Any = None, seed: Any = None, output: Any = None) -> State[Any]:
    return _ending.get().state()


def _run_name() -> str:
    return _title.get()


@functools.cache
def _flow(name: str) -> Flow[..., Any]:
    return Flow(
        _flow_body, name, flow_run_name=_run_name, persist_result=False, validate_parameters=False, description=""
    )


def _in_flow(name: str, job: Job | None, body: Callable[[], list[Result]]) -> list[Result]:
    stack = contextlib.ExitStack()

    def impatient_body() -> list[Result]:
        try:
            # A task with a tag asks the server for a concurrency slot before it starts.
            with TagsContext(current_tags=TagsContext.get().current_tags - {server.TAG}):
                return body()
        finally:
            if not server.answers():  # The engine would go on trying for five minutes, and hold the GPU.
                stack.enter_context(temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}))

    ending = Ending(impatient_body)
    _ending.set(ending)
    _title.set(job.title if job else name)
    shown: dict[str, Any] = {}
    if job:
        swept = job.sweep.names if job.sweep else ()
        params = {name: plain(value) for name, value in job.params.items() if name not in swept}
        shown = {"params": params, "steps": job.steps, "seed": job.seed, "output": job.output}
    try:
        with stack, tags(server.TAG):
            state = _flow(name)(**shown, return_state=True)
    except (httpx.HTTPError, RuntimeError) as error:
        if not (ending.results or ending.error):
            raise server.Unreachable(f"The Prefect server failed before the run began: {error}") from None
        log.warning("The Prefect server was not told how %s ended (%s).", _title.get(), type(error).__name__)
    if ending.error:
        raise ending.error
    if not ending.results:
        raise stepping.RunFailed(state.message or f"The flow run ended as {state.name}.")
    return ending.results


def launch_under_prefect(batch: Sequence[Checked], options: stages.Options, placement: Placement) -> list[Result]:
    job = batch[0].job if len(batch) == 1 else None
    with server.connected():
        if job and placement.is_single([job]):
            return _in_flow(job.name, job, lambda: run_stages(job, options))
        return _in_flow(_batch_name(batch), job, lambda: run_points(batch, options, placement))


def _batch_name(batch: Sequence[Checked]) -> str:
    return batch[0].job.name if len(batch) == 1 else "batch"


def _point_flow(job: Job, options: stages.Options) -> Result:
    """A point as a subflow. While the server is away it runs without one."""
    if server.answers():
        with contextlib.suppress(server.Unreachable):
            return _in_flow(job.name, job, lambda: run_stages(job, options))[0]
    log.warning("The Prefect server does not answer, so %s runs without a flow run.", job.title)
    return run_here(job, options)


class _PointInProcess:
    """Carries the parent's flow run to a worker process, which enters it once."""

    def __init__(self) -> None:
        self.context = serialize_context()
        self.entered: contextlib.ExitStack | None = None

    def __call__(self, job: Job, options: stages.Options) -> Result:
        if self.entered is None:
            self.entered = contextlib.ExitStack()
            self.entered.enter_context(hydrated_context(self.context))
            self.entered.enter_context(SyncClientContext.get_or_create())
            logging.getLogger().handlers = [_own_messages()]  # The parent reports each point's end.
        return _point_flow(job, options)


def _own_messages() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter("ti_flows"))
    return handler


def _executor(placement: Placement) -> Executor:
    if not placement.dask:
        return placement.executor(_PointInProcess())
    from prefect import task
    from prefect_dask.client import PrefectDaskClient
    from ti_flows.batch.cluster import Cluster, run_on_worker

    entry = task(name="point", task_run_name="{job.title}", **tasks.UNCACHED)(run_on_worker)
    return Cluster(_point_flow, placement.dask, PrefectDaskClient, entry)


def _crash_abandoned_points() -> None:
    """A point whose process died could not say so, and would show as Running."""
    client, states = server.run_client(), {"type": {"any_": ["PENDING", "RUNNING"]}}
    unfinished = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [flow_run.id]}, "state": states})
    with contextlib.suppress(httpx.HTTPError):
        for point in client.read_flow_runs(flow_run_filter=unfinished) if server.answers() else ():
            client.set_flow_run_state(point.id, Crashed(message="Its process died."), force=True)
