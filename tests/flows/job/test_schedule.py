"""What `check` lets through is compared with Prefect's own scheduler."""

import asyncio
import itertools
import random
from datetime import UTC, datetime

import pytest
import ti_flows
from cronsim import CronSim
from prefect.client.schemas import schedules as client
from prefect.server.schemas import schedules as server
from ti_flows.cli import main
from ti_flows.job.schedule import check_schedule

from tests.flows.helpers import assert_counter

ATOMS = [
    ["*", "0", "5", "05", "59"],
    ["*", "0", "2", "23"],
    ["*", "1", "15", "30", "31", "L", "LW"],
    ["*", "1", "2", "feb", "12"],
    ["*", "0", "1", "6", "7", "MON", "sat", "sun", "5L", "1#2", "FRI#1"],
]


def schedule(**keys):
    job = ti_flows.load({"kernels": "k.py", "step": "f()", "steps": 1, "schedule": keys})
    check_schedule(job)
    return job.schedule


def forms(atoms):
    spans = [*atoms, *map("-".join, itertools.product(atoms, atoms))]
    return [*spans, *(f"{span}/2" for span in spans), *map(",".join, itertools.product(atoms, atoms))]


def test_prefect_can_follow_every_cron_that_is_taken():
    rng, start, taken = random.Random(0), datetime(2026, 1, 1, 0, 0, 1, tzinfo=UTC), 0
    alone = [[*"00***"[:k], form, *"00***"[k + 1 :]] for k, atoms in enumerate(ATOMS) for form in forms(atoms)]
    for fields in alone + [[rng.choice(atoms) for atoms in ATOMS] for _ in range(150)]:
        try:
            cron = schedule(cron=" ".join(fields)).cron
        except ti_flows.JobError:
            continue
        client.CronSchedule(cron=cron)
        assert asyncio.run(server.CronSchedule(cron=cron).get_dates(1, start)), cron
        taken += 1
    assert taken > 300


@pytest.mark.parametrize("cron", ["*/15 9-17 * * mon-fri", "0 0 L * *", "0 2 * * 1#2,5#1", "5/20 0 1,15 jan-jun/2 *"])
def test_everyday_crons_are_taken_and_fire_when_cron_would(cron):
    start = datetime(2026, 1, 1, 0, 0, 1, tzinfo=UTC)
    dates = asyncio.run(server.CronSchedule(cron=schedule(cron=cron).cron).get_dates(8, start))
    assert dates == list(itertools.islice(CronSim(cron, start), 8))


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 0 LW * *", "not with W"),
        ("0 0 * * 5L", "no L after a day of the week"),
        ("0 0 * * 1#2,5", "all days of the week have a #"),
        ("0 9-9 * * *", "reads 9-9, a range of one value, as the whole range. Write 9"),
        ("0 23/2 * * *", "Write 23"),
        ("0 0 31 * 1#2", "the day of the month must be"),
        ("0 0 30,L 2 *", "some months lack"),
        ("0 0 31 2 1", "must exist in one of the months"),
    ],
)
def test_a_cron_that_prefect_refuses_or_misreads_is_refused_with_the_cause(cron, cause):
    with pytest.raises(ti_flows.JobError, match=cause):
        schedule(cron=cron)


@pytest.mark.parametrize("zone", ["localtime", "Factory", "posix/UTC", "right/Europe/Paris", "posixrules"])
def test_a_file_that_is_no_timezone_is_refused(zone):
    with pytest.raises(ti_flows.JobError, match="unknown timezone"):
        schedule(cron="@daily", timezone=zone)


@pytest.mark.parametrize("change", ["cron=0 0 LW * *", "cron=0 9-9 * * *", "interval=1e-9"])
def test_a_schedule_that_prefect_cannot_follow_hinders_only_the_commands_that_use_it(folder, capsys, change):
    words = ["counter.yaml", f"schedule.{change}"]
    for command in (["check"], ["serve"], ["deploy", "--pool", "unused"]):
        assert main([*command, *words]) == 2
        assert f"override schedule.{change.partition('=')[0]}: Prefect cannot follow" in capsys.readouterr().err
    assert main(["run", *words, "--local"]) == 0
    assert_counter("out", 10)
