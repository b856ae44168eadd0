"""Deploying again keeps what people have set in the UI, unless the job file has since changed that very thing."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from ti_flows.job import Job, load
from ti_flows.job.form import key_of
from ti_flows.messages import JobError, counted

SLUG = "job-file"
"""Marks the schedule that the job file gives, whatever people then do to it."""
Say = Callable[[str], None]
Timing = CronSchedule | IntervalSchedule


def defaults_of(form: Mapping[str, Any]) -> dict[str, Any]:
    return {name: field["default"] for name, field in form["properties"].items()}


def _flat(parameters: Mapping[str, Any]) -> dict[str, Any]:
    params = {f"params.{name}": value for name, value in (parameters.get("params") or {}).items()}
    return params | {name: value for name, value in parameters.items() if name != "params"}


def _same(first: Any, second: Any) -> bool:
    """PostgreSQL gives 1e30 back as an integer, which Python holds to be another number."""
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, int | float) and isinstance(second, int | float) and type(first) is not type(second):
        return float(first) == float(second)
    return bool(first == second)


def merged_defaults(old: DeploymentResponse, job: Job, form: Mapping[str, Any], say: Say) -> dict[str, Any]:
    merged = defaults_of(form)
    then, now = _flat(defaults_of(old.parameter_openapi_schema or {})), _flat(merged)
    for key, value in _flat(old.parameters).items():
        if value is None or _same(value, then.get(key)) or _same(value, now.get(key)):
            continue
        name = key.removeprefix("params.")
        if key not in now or not _fits(job, form, key, value):
            say(f"dropped {name}={value}, set in the UI, which the job no longer takes.")
        elif not _same(then.get(key), now[key]):
            say(f"the job file's {name}={now[key]} overrode {value}, set in the UI.")
        else:
            say(f"kept {name}={value}, set in the UI. The job file has {now[key]}.")
            merged |= {"params": merged["params"] | {name: value}} if name != key else {key: value}
    return merged


def _fits(job: Job, form: Mapping[str, Any], key: str, value: Any) -> bool:
    try:
        load(job, {key_of(key): value})
    except JobError:
        return False
    field = form["properties"].get("params", {}).get("properties", {}).get(key.removeprefix("params."), {})
    if isinstance(value, str) != (field.get("type") == "string"):
        return False
    return "integer" not in field.get("then", {}).get("type", "") or (
        isinstance(value, int | float) and value == int(value)
    )


def timing_of(described: Mapping[str, Any]) -> Timing | None:
    schedule = described.get("schedule") or {}
    if "cron" in schedule:
        return CronSchedule(cron=schedule["cron"], timezone=schedule["timezone"])
    if "interval" in schedule:
        return IntervalSchedule(interval=timedelta(seconds=schedule["interval"]), timezone=schedule["timezone"])
    return None


def _spelled(timing: object) -> str:
    if isinstance(timing, CronSchedule):
        return f"'{timing.cron}' ({timing.timezone})"
    if isinstance(timing, IntervalSchedule):
        return f"every {timing.interval} ({timing.timezone})"
    return str(getattr(timing, "rrule", "no schedule"))


def merge_schedules(
    client: SyncPrefectClient, old: DeploymentResponse, then: Timing | None, now: Timing | None, say: Say
) -> None:
    """`then` and `now` are the job file's."""
    own = _own_schedule(old, then)
    is_edited = _spelled(own and own.schedule) != _spelled(then)
    if _spelled(then) == _spelled(now):
        if is_edited:
            say(f"kept {_spelled(own and own.schedule)}, set in the UI. The job file has {_spelled(now)}.")
    else:
        if is_edited:
            say(f"the job file's {_spelled(now)} overrode {_spelled(own and own.schedule)}, set in the UI.")
        if own and now:
            client.update_deployment_schedule(old.id, own.id, schedule=now)
        elif own:
            client.delete_deployment_schedule(old.id, own.id)
        elif now:
            client.create_deployment_schedules(old.id, [DeploymentScheduleCreate(schedule=now, slug=SLUG)])
    if own and now and not own.active:
        say("its schedule stays off, as set in the UI.")
    if others := [schedule for schedule in old.schedules if schedule is not own]:
        say(f"kept {counted(len(others), 'schedule')} added in the UI.")


def _own_schedule(old: DeploymentResponse, then: Timing | None) -> DeploymentSchedule | None:
    """Older deployments gave it no slug."""
    marked = [schedule for schedule in old.schedules if schedule.slug == SLUG]
    alike = [schedule for schedule in old.schedules if _spelled(schedule.schedule) == _spelled(then)]
    return next(iter(marked + alike), None)
