"""Jobs as Prefect deployments, for `serve` or for the workers of a pool."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from ti_flows.job import Job
from ti_flows.job.describe import describe
from ti_flows.markdown import literal
from ti_flows.messages import JobError
from ti_flows.orchestration import internals, merging, server
from ti_flows.orchestration.deployed import JOB_KEY, described_job

ENTRYPOINT = "ti_flows.orchestration.deployed.deployed"
PAUSED_KEY = "x-ti-flows-paused-by-serve"
Form = dict[str, Any]
log = logging.getLogger("ti_flows")


def register(client: SyncPrefectClient, job: Job, form: Form, pool: str | None) -> UUID:
    """The job rides in the form's schema, which no run can change, and not among its values."""
    schema = form | {JOB_KEY: json.dumps(describe(job)), PAUSED_KEY: False}
    with server.refusals(f"the deployment of {job.name}"):
        try:
            old = client.read_deployment_by_name(f"{job.name}/{job.name}")
        except ObjectNotFound:
            deployment_id = _create(client, job, schema, pool)
        else:
            deployment_id = _update(client, old, job, schema, pool)
    print(f"{job.name}: {get_current_settings().ui_url}/deployments/deployment/{deployment_id}", flush=True)
    return deployment_id


def _description(schema: Mapping[str, Any]) -> str:
    job = described_job(schema)
    going_on = job.get("schedule", {}).get("mode") == "continue"
    destination = "Each run adds its steps to" if going_on else "Each run writes a new store under"
    return f"{schema.get('description', '')} {destination} {literal(job['output'])}".lstrip()


def _create(client: SyncPrefectClient, job: Job, schema: Form, pool: str | None) -> UUID:
    timing = merging.timing_of(describe(job))
    return client.create_deployment(
        flow_id=client.create_flow_from_name(job.name),
        name=job.name,
        entrypoint=ENTRYPOINT,
        description=_description(schema),
        parameters=merging.defaults_of(schema),
        parameter_openapi_schema=schema,
        enforce_parameter_schema=True,
        schedules=[DeploymentScheduleCreate(schedule=timing, slug=merging.SLUG)] if timing else [],
        tags=[server.TAG],
        work_pool_name=pool,
        pull_steps=[],
    )


def _update(client: SyncPrefectClient, old: DeploymentResponse, job: Job, schema: Form, pool: str | None) -> UUID:
    """What is not named here, such as job variables, the queue and the concurrency limit, stays as it is."""

    def say(text: str) -> None:
        log.info("%s: %s", job.name, text)

    old_schema = old.parameter_openapi_schema or {}
    if JOB_KEY not in old_schema:
        raise job.where("name").error(f"the server has a deployment '{job.name}' that ti-flows did not make.")
    changes: dict[str, Any] = {
        "parameter_openapi_schema": schema,
        "parameters": merging.merged_defaults(old, job, schema, say),
        "tags": sorted({*old.tags, server.TAG}),
    }
    if old.description in (None, "", _description(old_schema)):
        changes["description"] = _description(schema)
    if old.work_pool_name != pool:
        changes |= {"work_pool_name": pool, "work_queue_name": None}
        say(f"moved from {old.work_pool_name or '`serve`'} to {pool or '`serve`'}.")
    if old_schema.get(PAUSED_KEY, old.work_pool_name is None):  # An older `serve` left no mark.
        changes["paused"] = False
    elif old.paused:
        say("it stays paused, as set in the UI.")
    client.update_deployment(old.id, DeploymentUpdate(**changes))
    then, now = (merging.timing_of(described_job(each)) for each in (old_schema, schema))
    merging.merge_schedules(client, old, then, now, say)
    return old.id


def pause_until_served(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """Runs would pile up otherwise. The mark tells this pause, which serving again lifts, from a person's."""
    try:
        deployment = client.read_deployment(deployment_id)
        if not (deployment.paused or deployment.work_pool_name):
            schema = (deployment.parameter_openapi_schema or {}) | {PAUSED_KEY: True}
            client.update_deployment(deployment_id, DeploymentUpdate(parameter_openapi_schema=schema))
            client.pause_deployment(deployment_id)
    except ObjectNotFound:
        pass
    except httpx.HTTPError as error:
        log.warning("The schedules were not paused: the Prefect server did not take it (%s).", type(error).__name__)


def deploy(jobs: Sequence[tuple[Job, Form]], pool: str) -> None:
    if not get_current_settings().api.url:
        raise JobError("Workers need a lasting Prefect server: name it in PREFECT_API_URL, or use `ti-flows serve`.")
    with server.connected(), get_client(sync_client=True) as client:
        with server.refusals(f"the work pool {pool}"):
            try:
                client.read_work_pool(pool)
            except ObjectNotFound:
                template = internals.process_pool_template()
                client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
                log.info("Made the process work pool %s.", pool)
        for job, form in jobs:
            register(client, job, form, pool)
    print(f"Runs wait for a worker: prefect worker start --pool '{pool}'")
