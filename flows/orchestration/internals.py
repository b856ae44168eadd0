"""Every use of a part of Prefect that its makers do not promise to keep. Check this file against each new version.

It imports nothing of ours, because the server's process loads it too.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any
from uuid import UUID

from prefect._internal.control_listener import get_intent
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun, State, StateDetails
from prefect.context import (
    FlowRunContext,
    SyncClientContext,
    TagsContext,
    get_run_context,
    hydrated_context,
    serialize_context,
)
from prefect.exceptions import CancelledRun, CrashedRun, FailedRun, Pause, TerminationSignal
from prefect.runner import Runner
from prefect.states import Completed
from prefect.utilities.context import get_task_and_flow_run_ids
from prefect.utilities.engine import link_state_to_flow_run_result

Suspension = Pause
"""The engine raises it between tasks once a run is suspended, and proposes no state after it."""
Termination = TerminationSignal
"""What the engine's handler of SIGTERM raises."""


def leave_as_it_is(state: State[Any]) -> BaseException:
    """To raise from a flow whose next state is not this process's to give."""
    return Pause(state=state)


def termination_intent() -> str | None:
    """Why a worker sent SIGTERM: "cancel", or another word if it will give the run its next state itself."""
    return get_intent()


def current_flow_run() -> FlowRun | None:
    """As it was when it began running."""
    context = FlowRunContext.get()
    return context.flow_run if context else None


def current_ids() -> tuple[UUID | None, UUID | None]:
    """Of the task run and of the flow run."""
    return get_task_and_flow_run_ids()


def run_client() -> SyncPrefectClient:
    """That of the current flow or task. A new one would cost a connection and a TLS context."""
    client = get_run_context().client
    return client if isinstance(client, SyncPrefectClient) else get_client(sync_client=True)


def without_tag(tag: str) -> contextlib.AbstractContextManager[object]:
    return TagsContext(current_tags=TagsContext.get().current_tags - {tag})


def with_new_subflows() -> contextlib.AbstractContextManager[object]:
    """Otherwise a retry knows a subflow by the order in which it was begun, and may take it for another."""
    context = FlowRunContext.get()
    assert context
    return context.model_copy(update={"detached": True})


class Dependency:
    """For `wait_for`, which then draws an edge from another subflow of the current run, however that has ended."""

    def __init__(self, subflow: UUID) -> None:
        link_state_to_flow_run_result(Completed(state_details=StateDetails(flow_run_id=subflow)), self)


def packed_context() -> dict[str, Any]:
    """The current flow run and settings, for another process."""
    return serialize_context()


@contextlib.contextmanager
def unpacked_context(packed: dict[str, Any]) -> Iterator[None]:
    with hydrated_context(packed), SyncClientContext.get_or_create():
        yield


def filter_engine_logs(tasks: Callable[[logging.LogRecord], bool], flows: Callable[[logging.LogRecord], bool]) -> None:
    logging.getLogger("prefect.task_runs").addFilter(tasks)
    logging.getLogger("prefect.flow_runs").addFilter(flows)


def hide_echoes_of_states() -> None:
    """In a worker's process, the engine raises any state but Completed, and then logs that as unexpected."""
    logging.getLogger("prefect.flow_runs").addFilter(_is_no_echo)


def _is_no_echo(record: logging.LogRecord) -> bool:
    is_state = record.exc_info and isinstance(record.exc_info[1], CancelledRun | CrashedRun | FailedRun)
    return not (is_state and record.msg == "Engine execution exited with unexpected exception")


def process_pool_template() -> dict[str, Any]:
    from prefect.workers.process import ProcessWorker

    return ProcessWorker.get_default_base_job_template()


def dask_client() -> Callable[..., Any]:
    """A client of Dask that runs Prefect's tasks in the caller's flow run."""
    from prefect_dask.client import PrefectDaskClient

    return PrefectDaskClient


def server_app(*, with_ui: bool) -> Any:
    from prefect.server.api.server import create_app

    return create_app(ephemeral=not with_ui, final=True)


class HookedRunner(Runner):
    """A runner of deployments that the server already has, which lets a subclass decide how a run is cancelled."""

    def watch(self, deployment_id: UUID, name: str) -> None:
        self._deployment_registry.register_deployment(deployment_id, name)

    def take_no_more_runs(self) -> None:
        self._scheduled_run_poller.stopping = True

    @property
    def runs(self) -> set[UUID]:
        """From when each is taken until its process has ended."""
        return set(self._scheduled_run_poller._submitting_flow_run_ids)

    async def terminate(self, flow_run_id: UUID) -> None:
        """SIGTERM to the run's process, SIGKILL 30 s later, and then Cancelled with a message of Prefect's."""
        await super()._cancel_run(flow_run_id)

    async def cancel(self, flow_run_id: UUID) -> None:
        await self.terminate(flow_run_id)

    async def _cancel_run(self, flow_run: FlowRun | UUID, state_msg: str | None = None) -> None:
        await self.cancel(flow_run if isinstance(flow_run, UUID) else flow_run.id)
