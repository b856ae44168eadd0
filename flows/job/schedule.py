"""The `schedule` key. A plain run does not use it, so what only Prefect cannot follow is refused apart."""

import re
import zoneinfo
from collections.abc import Iterator, Sequence
from datetime import datetime

from cronsim import CronSim, CronSimError
from ti_flows.job import values
from ti_flows.job.document import Node
from ti_flows.job.model import Job, Schedule
from ti_flows.messages import suggest

_CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_NAMED = {name: k + 1 for k, name in enumerate(_MONTHS)} | {name: k for k, name in enumerate(_WEEKDAYS)}


def parse_schedule(node: Node) -> Schedule:
    keys = node.record("schedule", ["cron", "interval", "timezone", "mode"])
    if "cron" in keys and "interval" in keys:
        raise node.where.error("a schedule has either 'cron' or 'interval', not both.")
    if not keys.keys() & {"cron", "interval", "mode"}:
        raise node.where.error("a schedule needs 'cron' or 'interval'.")
    return Schedule(
        cron=_cron(keys["cron"]) if "cron" in keys else None,
        interval=_interval(keys["interval"]) if "interval" in keys else None,
        timezone=_timezone(keys["timezone"]) if "timezone" in keys else "UTC",
        mode=keys["mode"].choice("mode", ["fresh", "continue"]) if "mode" in keys else "fresh",
    )


def check_schedule(job: Job) -> None:
    """Refuse a schedule that Prefect would refuse or misread."""
    if (schedule := job.schedule) is None:
        return
    if schedule.cron and (cause := next(_beyond_prefect(schedule.cron.upper().split()), None)):
        raise job.where("schedule.cron").error(f"Prefect cannot follow the cron schedule '{schedule.cron}': {cause}.")
    if schedule.interval and schedule.interval < 1e-6:
        raise job.where("schedule.interval").error("Prefect cannot follow an interval of less than a microsecond.")
    if schedule.timezone != "UTC" and schedule.timezone not in _zones():
        raise job.where("schedule.timezone").error(_unknown_zone(schedule.timezone))


def _cron(node: Node) -> str:
    text = " ".join(node.text("schedule.cron").split())
    text = _CRON_WORDS.get(text.lower(), text)
    if len(text.split()) != 5:
        raise node.expected("schedule.cron", "five fields: minute, hour, day of month, month and day of week")
    try:
        next(CronSim(text, datetime.now()))
    except (CronSimError, StopIteration) as error:
        raise node.where.error(f"'{text}' is not a cron schedule: {str(error) or 'it never fires'}.") from None
    return text


def _beyond_prefect(fields: Sequence[str]) -> Iterator[str]:
    """Forms of other crons that Prefect refuses or reads otherwise. A job is checked without importing Prefect."""
    _, _, days, _, weekdays = fields
    if "W" in days or "L/" in days:
        yield "it takes L for the last day of the month, but not with W or a step"
    if "L" in days and re.search("29|3[01]", days):
        yield "it fails on L beside a day that some months lack"
    if "L" in weekdays:
        yield "it takes no L after a day of the week"
    if "#" in weekdays and not all("#" in term for term in weekdays.split(",")):
        yield "either all days of the week have a # or none has"
    if "#" in weekdays and days != "*":
        yield "with a # in the day of the week, the day of the month must be *"
    if not _fires(" ".join([*fields[:4], "*"])):
        yield "the day of the month must exist in one of the months, whatever the day of the week"
    for field, last in zip(fields, (59, 23, 31, 12, 6), strict=True):
        for term in field.split(","):
            span, step, _ = term.partition("/")
            ends = [int(end) if end.isdigit() else _NAMED.get(end, end) for end in span.split("-")]
            if (step or len(ends) > 1) and ends[0] == [*ends, last][1]:
                yield f"it reads {term}, a range of one value, as the whole range. Write {span.split('-')[0]}"


def _fires(cron: str) -> bool:
    try:
        return next(CronSim(cron, datetime.now()), None) is not None
    except CronSimError:
        return False


def _interval(node: Node) -> float:
    if node.maybe_number() is None:
        return values.duration(node, "schedule.interval", "a number of seconds")
    if not 0 < (seconds := node.number("schedule.interval")) < 1e9:
        raise node.expected("schedule.interval", "a positive number of seconds")
    return seconds


def _timezone(node: Node) -> str:
    name = node.text("schedule.timezone")
    try:
        if name != "UTC":
            zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise node.where.error(_unknown_zone(name)) from None
    return name


def _zones() -> set[str]:
    """Those that Prefect takes. `ZoneInfo` opens more, such as posix/UTC."""
    return zoneinfo.available_timezones() - {"localtime", "Factory"}


def _unknown_zone(name: str) -> str:
    return f"unknown timezone '{name}'.{suggest(name, sorted(_zones()))}"
