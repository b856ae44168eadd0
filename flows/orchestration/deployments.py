"""Jobs as Prefect deployments, served from this process or by the workers of a pool."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.workers.process import ProcessWorker
from ti_flows.errors import JobError
from ti_flows.job import Job
from ti_flows.job.describe import describe
from ti_flows.markdown import literal
from ti_flows.orchestration import server
from ti_flows.orchestration.deployed import JOB_KEY

ENTRYPOINT = "ti_flows.orchestration.deployed.deployed"
Form = dict[str, Any]
log = logging.getLogger("ti_flows")


def _register(client: SyncPrefectClient, job: Job, form: Form, pool: str | None) -> UUID:
    """The job rides in the form's schema, which no run can change, and not among its values."""
    fields = form["properties"]
    defaults = {name: field["default"] for name, field in fields.items()}
    going_on = job.schedule and job.schedule.mode == "continue"
    destination = "Each run adds its steps to" if going_on else "Each run writes a new store under"
    return client.create_deployment(
        flow_id=client.create_flow_from_name(job.name),
        name=job.name,
        entrypoint=ENTRYPOINT,
        description=f"{destination} {literal(job.output)}",
        parameters=defaults,
        parameter_openapi_schema=form | {JOB_KEY: describe(job)},
        enforce_parameter_schema=True,
        schedules=_schedules(job),
        tags=[server.TAG],
        paused=False,
        work_pool_name=pool,
        pull_steps=[],
    )


def _schedules(job: Job) -> list[DeploymentScheduleCreate]:
    timing: CronSchedule | IntervalSchedule
    if job.schedule and job.schedule.cron:
        timing = CronSchedule(cron=job.schedule.cron, timezone=job.schedule.timezone)
    elif job.schedule and job.schedule.interval:
        timing = IntervalSchedule(interval=timedelta(seconds=job.schedule.interval), timezone=job.schedule.timezone)
    else:
        return []
    return [DeploymentScheduleCreate(schedule=timing, active=True)]


def _announce(job: Job, deployment_id: UUID) -> None:
    print(f"{job.name}: {get_current_settings().ui_url}/deployments/deployment/{deployment_id}", flush=True)


def deploy(jobs: Sequence[tuple[Job, Form]], pool: str) -> None:
    if not get_current_settings().api.url:
        raise JobError("Workers need a lasting Prefect server: name it in PREFECT_API_URL, or use `ti-flows serve`.")
    with server.connected(), get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            template = ProcessWorker.get_default_base_job_template()
            client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
            log.info("Made the process work pool %s.", pool)
        for job, form in jobs:
            _announce(job, _register(client, job, form, pool))
    print(f"Runs wait for a worker: prefect worker start --pool '{pool}'")


class _Registered(RunnerDeployment):
    """A deployment that the server already has, for a runner to watch."""

    id: UUID

    async def aapply(self, *_: Any, **__: Any) -> UUID:
        return self.id


def serve(jobs: Sequence[tuple[Job, Form]], port: int) -> None:
    with server.connected(ui_port=port):
        poll = None if "PREFECT_RUNNER_POLL_FREQUENCY" in os.environ else 2
        runner = Runner(name="ti-flows", query_seconds=poll)
        with get_client(sync_client=True) as client:
            for job, form in jobs:
                deployment_id = _register(client, job, form, None)
                runner.add_deployment(_Registered(name=job.name, flow_name=job.name, id=deployment_id))
                _announce(job, deployment_id)
        print(f"Serving at {get_current_settings().ui_url}. Ctrl-C stops it and pauses the schedules.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(runner.start())
