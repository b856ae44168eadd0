"""A process that dies cannot say so. This ends what it left looking alive: tasks, points and progress cards."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import ObjectNotFound
from ti_flows.orchestration import internals, server

_UNFINISHED = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "CANCELLING"]}}
T = TypeVar("T")


def _all(read: Callable[..., Sequence[T]]) -> list[T]:
    """The server gives at most a page at a time."""
    found: list[T] = []
    while page := read(offset=len(found)):
        found += page
    return found


def points(of: UUID | None = None, **conditions: Any) -> list[FlowRun]:
    """The subflows of a flow run, by default the current one, over all its tries and oldest first.

    There are none while the server is away.
    """
    parent = {"parent_flow_run_id": {"any_": [of or internals.current_ids()[1]]}}
    wanted = FlowRunFilter.model_validate(parent | conditions)
    with contextlib.suppress(httpx.HTTPError):
        found = _all(partial(internals.run_client().read_flow_runs, flow_run_filter=wanted)) if server.answers() else []
        return sorted(found, key=lambda run: str(run.created))
    return []


def end_unfinished_points(state: State[Any], of: UUID | None = None) -> None:
    client = internals.run_client()
    with contextlib.suppress(httpx.HTTPError, ObjectNotFound):
        for point in points(of, state=_UNFINISHED):
            end_unfinished_points(state, point.id)  # A stage of a pipeline has points of its own.
            _end_parts(client, point.id, state)
            client.set_flow_run_state(point.id, state, force=True)


def end_unfinished(state: State[Any]) -> None:
    """All that belongs to the current flow run. For when none of it can be running."""
    end_unfinished_points(state)
    run_id = internals.current_ids()[1]
    with contextlib.suppress(httpx.HTTPError, ObjectNotFound):
        if run_id and server.answers():
            _end_parts(internals.run_client(), run_id, state)


def _end_parts(client: SyncPrefectClient, run_id: UUID, state: State[Any]) -> None:
    of_run = {"flow_run_id": {"any_": [run_id]}}
    tasks = TaskRunFilter.model_validate(of_run | {"state": _UNFINISHED})
    for task in _all(partial(client.read_task_runs, task_run_filter=tasks)):
        client.set_task_run_state(task.id, state, force=True)
    cards = ArtifactFilter.model_validate(of_run | {"type": {"any_": ["progress"]}})
    for card in client.read_artifacts(artifact_filter=cards):
        client.delete_artifact(card.id)
