"""The flows: one for a run, and one for a batch, whose points are its subflows."""

import contextlib
import functools
import logging
import signal
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow, flow, get_run_logger, tags
from prefect.client.schemas.objects import State
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings
from prefect.states import Cancelled, Crashed
from ti_flows import stages, stepping
from ti_flows.batch.checked import Checked
from ti_flows.batch.placement import Placement
from ti_flows.batch.processes import Slots
from ti_flows.batch.running import Executor, Stages, Tally, run_batch, run_here
from ti_flows.job import Job
from ti_flows.job.describe import plain
from ti_flows.job.model import step_limit
from ti_flows.job.overrides import Overrides
from ti_flows.orchestration import internals, server, tasks, unfinished
from ti_flows.orchestration.ending import Ending
from ti_flows.orchestration.report import points_table
from ti_flows.orchestration.watch import Watch
from ti_flows.results import Result
from ti_flows.stepping.stop import StopRequest

log = logging.getLogger("ti_flows")


@flow(persist_result=False)
def simulate(job: str, overrides: dict[str, Any] | None = None, overwrite: bool = False) -> Result:
    """Build, compile and run a job file."""
    changes: Overrides = overrides or {}
    return tasks.run(tasks.compile(tasks.build(job, changes)), overwrite=overwrite)


def run_stages(job: Job, options: stages.Options) -> list[Result]:
    """The body of a run's flow."""
    own = tasks.OwnRun(options)
    token = tasks.own_run.set(own)
    try:
        result = tasks.run(tasks.compile(tasks.build(job)))
    except internals.Suspension:  # The engine raises it in place of the task's own last word.
        if not own.stopped:
            raise
    finally:
        tasks.own_run.reset(token)
    if own.stopped:
        raise own.stopped
    return [result]


def run_tasks(job: Job, options: stages.Options) -> Result:
    """A run as tasks of the flow run that sent it here."""
    return run_stages(job, options)[0]


def run_points(
    batch: Sequence[Checked], options: stages.Options, placement: Placement, slots: Slots | None = None
) -> list[Result]:
    """The body of a batch's flow."""
    with Watch(options, _batch_name(batch), "point") as watch:
        tally = Tally(batch, watch.options, get_run_logger().log)
        try:
            return run_batch(tally, executor(placement, _point_flow, slots))
        finally:
            ended: State[Any] = Cancelled(message="Its sweep was stopped.")
            unfinished.end_unfinished_points(ended if tally.stop.is_set() else Crashed(message="Its process died."))
            table = points_table(batch, list(tally.results.values()), _links())
            watch.publish("points", table, patient=not tally.stop.is_set())


def link_to(flow_run: UUID) -> str:
    """The embedded server has no UI, but a later `serve` shows its runs, so there a link has no host."""
    return f"{get_current_settings().ui_url or ''}/runs/flow-run/{flow_run}"


def _links() -> dict[str, str]:
    return {str(run.parameters.get("output")): link_to(run.id) for run in unfinished.points()}


# The flow's parameters are only for the UI to show. The job itself can exceed their limit of 512 KiB.
_body: ContextVar[Callable[[], State[Any]]] = ContextVar("body")
_title: ContextVar[str] = ContextVar("title")


def _flow_body(params: Any = None, steps: Any = None, seed: Any = None, output: Any = None) -> State[Any]:
    return _body.get()()


def _run_name() -> str:
    return _title.get()


@functools.cache
def _flow(name: str) -> Flow[..., Any]:
    return Flow(
        _flow_body, name, flow_run_name=_run_name, persist_result=False, validate_parameters=False, description=""
    )


def in_flow(
    name: str, job: Job | None, ending: Ending, *, title: str = "", wait_for: Sequence[internals.Dependency] = ()
) -> list[Result]:
    stack = contextlib.ExitStack()

    def impatient_body() -> State[Any]:
        get_run_logger().info("To stop it: prefect flow-run cancel %s", internals.current_ids()[1])
        try:
            # A task with a tag asks the server for a concurrency slot before it starts.
            with internals.without_tag(server.TAG):
                return ending.state()
        finally:
            if not server.answers():  # The engine would go on trying for five minutes, and hold the GPU.
                stack.enter_context(temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}))

    _body.set(impatient_body)
    _title.set(title or (job.title if job else name))
    shown: dict[str, Any] = {}
    if job:
        params = {name: plain(value) for name, value in job.params.items() if name not in job.varied}
        shown = {"params": params, "steps": step_limit(job), "seed": job.seed, "output": job.output}
    try:
        with stack, tags(server.TAG):
            state = _flow(name)(**shown, return_state=True, wait_for=list(wait_for) or None)
    except internals.Suspension:  # Someone else has given the run its state, or has deleted it.
        if not (ending.results or ending.error or ending.interruption):
            raise stepping.Stopped("Stopped by Suspend before the run began.") from None
    except (httpx.HTTPError, RuntimeError) as error:
        if not (ending.results or ending.error or ending.interruption):
            raise server.Unreachable(f"The Prefect server failed before the run began: {error}") from None
        log.warning("The Prefect server was not told how %s ended (%s).", _title.get(), type(error).__name__)
    if isinstance(ending.interruption, internals.Termination):
        signal.raise_signal(signal.SIGTERM)  # For the handler that the engine's stood in for.
    elif ending.interruption:
        raise ending.interruption
    if ending.error:
        raise ending.error
    if not ending.results:
        raise stepping.RunFailed(state.message or f"The flow run ended as {state.name}.")
    return ending.results


def launch_under_prefect(
    batch: Sequence[Checked], options: stages.Options, placement: Placement, stop: StopRequest
) -> list[Result]:
    job = batch[0].job if len(batch) == 1 else None
    with server.connected():
        if job and placement.is_single([job]):
            return in_flow(job.name, job, Ending(lambda: run_stages(job, options), stop))
        return in_flow(_batch_name(batch), job, Ending(lambda: run_points(batch, options, placement), stop))


def _batch_name(batch: Sequence[Checked]) -> str:
    return batch[0].job.name if len(batch) == 1 else "batch"


def _point_flow(job: Job, options: stages.Options) -> Result:
    """A point as a subflow. While the server is away it runs without one."""
    if server.answers():
        with contextlib.suppress(server.Unreachable):
            assert isinstance(options.stop, StopRequest)
            return in_flow(job.name, job, Ending(lambda: run_stages(job, options), options.stop, is_point=True))[0]
    log.warning("The Prefect server does not answer, so %s runs without a flow run.", job.title)
    return run_here(job, options)


class _PointInProcess:
    """Carries the parent's flow run to a worker process, which enters it once."""

    def __init__(self, run: Stages) -> None:
        self.run, self.context = run, internals.packed_context()
        self.entered: contextlib.ExitStack | None = None

    def __call__(self, job: Job, options: stages.Options) -> Result:
        if self.entered is None:
            self.entered = contextlib.ExitStack()
            self.entered.enter_context(internals.unpacked_context(self.context))
            logging.getLogger().handlers = [_own_messages()]  # The parent reports each point's end.
        return self.run(job, options)


def _own_messages() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter("ti_flows"))
    return handler


def executor(placement: Placement, run: Stages, slots: Slots | None) -> Executor:
    if not placement.dask:
        return placement.executor(_PointInProcess(run), slots)
    from prefect import task
    from ti_flows.batch.cluster import Cluster, run_on_worker

    entry = task(name="point", task_run_name="{job.title}", **tasks.UNCACHED)(run_on_worker)
    return Cluster(run, placement.dask, internals.dask_client(), entry)
