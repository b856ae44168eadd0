import json
from pathlib import Path

import pytest
import ti_flows
from ti_flows import store
from ti_flows.cli import main
from ti_flows.job.describe import describe

from tests.flows.helpers import (
    assert_counter,
    counter_after,
    eventually,
    execute,
    heat_after,
    store_of,
    wait_for_checkpoint,
)

pytestmark = pytest.mark.xdist_group("prefect")
JOB_KEY = "x-ti-flows-job"


def change(server, deployment, **fields):
    server.call("PATCH", f"/deployments/{deployment['id']}", **fields)


def test_a_worker_runs_a_schedule_into_a_new_store_each_time(folder, server, deploy):
    deploy("fresh", "schedule.interval=2s")
    worker = folder.start_worker("fresh")
    first = eventually(lambda: [run for run in server.runs("fresh") if run["state_type"] == "COMPLETED"], "a run")[0]
    worker.end()
    second = next(run for run in server.runs("fresh") if run["state_type"] == "SCHEDULED")
    assert execute(second).is_completed()
    for run in (first, second):
        assert run["auto_scheduled"]
        [output] = Path("out").glob(f"*-{run['id'][-8:]}")
        assert_counter(output, 10)


def test_a_deployed_run_writes_to_s3_and_a_retry_finds_it_there(folder, server, deploy, s3):
    deploy("to-s3", f"output={s3}")
    run = server.trigger("to-s3", params={"add": 3})
    output = execute(run).message.rpartition(" ")[2]
    assert output.startswith(f"{s3}/") and output.endswith(run["id"][-8:])
    assert (ti_flows.open(output).x.sel(step=10) == counter_after(10, 3)).all()
    assert "base64" in server.artifacts(run)["markdown"]
    server.set_state(run, "SCHEDULED")
    assert "nothing to do" in execute(run).message


def test_continue_adds_steps_for_each_run_but_not_for_a_retry_or_an_overlap(folder, server, deploy):
    deploy("going-on", "schedule={cron: 0 2 * * *, timezone: Europe/Berlin, mode: continue}")
    schedule = server.deployment("going-on")["schedules"][0]["schedule"]
    assert (schedule["cron"], schedule["timezone"]) == ("0 2 * * *", "Europe/Berlin")
    runs = [server.trigger("going-on") for _ in range(3)]
    assert execute(runs[0]).is_completed()
    assert execute(runs[1]).is_completed()
    for retried in runs[:2]:
        server.set_state(retried, "SCHEDULED")
        assert "nothing to do" in execute(retried).message
    assert_counter("out", 20)

    holder = folder.start("ti_flows", "run", "counter.yaml", "steps=1e15", "--local")
    wait_for_checkpoint("out")
    skipped = execute(runs[2])
    assert (skipped.name, f"process {holder.pid}" in skipped.message) == ("Skipped", True)


def test_a_scheduled_sweep_continues_each_point(folder, server, deploy):
    deploy("sweeping", "schedule.mode=continue", "sweep.add=[1, 2]")
    assert "params" not in server.deployment("sweeping")["parameter_openapi_schema"]["properties"]
    runs = [server.trigger("sweeping") for _ in range(2)]
    assert all(execute(run).is_completed() for run in runs)
    server.set_state(runs[0], "SCHEDULED")
    assert "2 already finished" in execute(runs[0]).message
    assert_counter("out/add=1", 20)
    assert_counter("out/add=2", 20, add=2)


def test_runs_with_other_values_never_block_a_continue_schedule(folder, server, deploy):
    folder.write("counter.yaml", (folder.path / "heat.yaml").read_text())
    deployment = deploy("trials", "schedule.mode=continue", "output=out")
    assert execute(server.trigger("trials", params={"alpha": 1e30})).is_failed()
    for _ in range(2):
        trial = execute(server.trigger("trials", params={"alpha": 0.1})).message.rpartition(" ")[2]
    assert ti_flows.open(trial).u[-1].values == pytest.approx(heat_after(8, 16, 0.1), abs=1e-4)

    def run_with_default(alpha):
        change(server, deployment, parameters=deployment["parameters"] | {"params": {"n": 16, "alpha": alpha}})
        return execute(server.trigger("trials"))

    assert run_with_default(1e30).is_failed()
    assert run_with_default(0.2).is_completed()
    refusal = run_with_default(0.15).message
    assert "params.alpha: 0.2 in the store" in refusal and "move them away" in refusal and "--overwrite" not in refusal
    assert execute(server.trigger("trials", params={"alpha": 0.2})).is_completed()
    assert ti_flows.open("out").u[-1].values == pytest.approx(heat_after(8, 16), abs=1e-4)
    assert store.read_head(trial).step == 8
    assert main(["verify", "out"]) == 0


def as_jsonb(value):
    """PostgreSQL keeps an object's keys by length, then by their bytes."""
    if not isinstance(value, dict):
        return value
    return {key: as_jsonb(value[key]) for key in sorted(value, key=lambda key: (len(key), key))}


def test_a_sweeps_axes_keep_their_order_in_a_database_that_sorts_keys(folder, server, deploy):
    deployment = deploy("ordered", "sweep={seeds: 1, add: [1]}")
    change(server, deployment, parameter_openapi_schema=as_jsonb(deployment["parameter_openapi_schema"]))
    run = server.trigger("ordered")
    assert execute(run).is_completed()
    assert ti_flows.open(store_of(run, "out")).x.dims[:2] == ("seed", "add")


def test_a_deployment_in_the_first_releases_form_runs_and_can_be_deployed_again(folder, server, deploy):
    job = ti_flows.load("counter.yaml", ["name=older", "schedule.cron=0 2 * * *"])
    add = {"add": {"type": "integer", "default": 1}}
    fields = {"params": {"type": "object", "properties": add, "default": {"add": 1}}}
    fields |= {"steps": {"type": "integer", "default": 10}, "seed": {"type": "integer", "default": 0}}
    server.call(
        "POST",
        "/deployments/",
        name="older",
        flow_id=server.call("POST", "/flows/", name="older")["id"],
        entrypoint="ti_flows.orchestration.deployed.deployed",
        parameters={"params": {"add": 2}, "steps": 10, "seed": 0},
        parameter_openapi_schema={"type": "object", "properties": fields, JOB_KEY: describe(job)},
        schedules=[{"schedule": {"cron": "0 2 * * *", "timezone": "UTC"}, "active": False}],
        pull_steps=[],
    )
    run = server.trigger("older")
    assert execute(run).is_completed()
    assert_counter(store_of(run, "out"), 10, add=2)
    again = deploy("older", "schedule.cron=0 3 * * *")
    assert again["parameters"]["params"]["add"] == 2
    assert [(each["schedule"]["cron"], each["active"]) for each in again["schedules"]] == [("0 3 * * *", False)]


def test_deploying_again_keeps_what_people_set_and_says_what_the_file_overrode(folder, server, deploy, capsys):
    def schedules(deployment):
        return sorted((each["schedule"]["cron"], each["active"]) for each in deployment["schedules"])

    first = deploy("kept", "schedule.cron=0 2 * * *")
    theirs = {"job_variables": {"env": {"A": "b"}}, "description": "Ours", "work_queue_name": "urgent", "paused": True}
    parameters = first["parameters"] | {"params": first["parameters"]["params"] | {"add": 5}, "steps": 7}
    change(server, first, **theirs, work_pool_name="kept", tags=["lab"], concurrency_limit=1, parameters=parameters)
    path = f"/deployments/{first['id']}/schedules"
    server.call("PATCH", f"{path}/{first['schedules'][0]['id']}", active=False, schedule={"cron": "0 4 * * *"})
    assert server.http.post(path, json=[{"schedule": {"cron": "0 9 * * 1"}}]).is_success

    again = deploy("kept", "schedule.cron=0 2 * * *")
    assert again.items() >= (theirs | {"tags": ["lab", "ti-flows"], "parameters": parameters}).items()
    assert again["global_concurrency_limit"]["limit"] == 1
    assert schedules(again) == [("0 4 * * *", False), ("0 9 * * 1", True)]
    assert "overrode" not in capsys.readouterr().err

    changed = deploy("kept", "schedule.cron=0 3 * * *", "steps=20")
    assert changed["parameters"] == parameters | {"steps": 20}
    assert json.loads(changed["parameter_openapi_schema"][JOB_KEY])["steps"] == 20
    assert schedules(changed) == [("0 3 * * *", False), ("0 9 * * 1", True)]
    said = capsys.readouterr().err
    assert "steps=20 overrode 7" in said and "'0 3 * * *' (UTC) overrode '0 4 * * *'" in said and "kept add=5" in said

    for typed, kept in ((1e5, 100_000), (2.5, 1)):
        fields = parameters | {"params": parameters["params"] | {"add": typed}, "steps": 20}
        change(server, first, parameters=fields, enforce_parameter_schema=False)
        assert deploy("kept", "schedule.cron=0 3 * * *", "steps=20")["parameters"]["params"]["add"] == kept
    change(server, first, parameters=parameters | {"steps": 20})

    swept = deploy("kept", "sweep.add=[1, 2]", "steps=20")
    assert "dropped add=5" in capsys.readouterr().err
    assert schedules(swept) == [("0 9 * * 1", True)]


def test_the_form_has_typed_values_and_cannot_choose_code(folder, server, deploy):
    deploy("formed")
    deployment = server.deployment("formed")
    fields = deployment["parameter_openapi_schema"]["properties"]
    assert fields.keys() == {"params", "steps", "seed"}
    assert fields["params"]["properties"]["add"].items() >= {"default": 1, "title": "add"}.items()

    path = f"/deployments/{deployment['id']}/create_flow_run"
    for parameters in ({"kernels": "heat.py"}, {"params": {"add": "heat.py"}}):
        assert server.http.post(path, json={"parameters": parameters}).is_client_error
    unchecked = server.call("POST", path, parameters={"params": {"kernels": "x.py"}}, enforce_parameter_schema=False)
    assert "the job has no param 'kernels'" in execute(unchecked).message

    state = execute(server.trigger("formed", params={"add": -1}))
    assert state.is_failed()
    assert "'add' of advance is u32" in state.message
    assert not (folder.path / "out").exists()


def test_deploying_needs_a_lasting_server(folder, capsys):
    assert main(["deploy", "counter.yaml", "--pool", "any"]) == 2
    assert "PREFECT_API_URL" in capsys.readouterr().err


WORDS = """
import ti_runtime as ti

@ti.kernel
def count(total: ti.types.ndarray(), word: ti.template()):
    total[None] += ti.static(len(word))
"""
WORDS_JOB = """
kernels: words.py
params: {word: one, turns: 1}
arrays: {total: {dtype: f64, shape: []}}
step: count(total, word)
steps: 2 * turns
clock: total
until: {time: 1000}
save: {}
"""


def test_text_arithmetic_and_until_reach_a_deployed_run_and_a_deployed_sweep(folder, server, deploy):
    folder.write("words.py", WORDS)
    folder.write("counter.yaml", WORDS_JOB)
    deployment = deploy("words")
    run = server.trigger("words", params={"word": "007", "turns": 4}, until_time=500)
    output = execute(run).message.rpartition(" ")[2]
    assert ti_flows.open(output).total.sel(step=8) == 3 * 8
    assert ti_flows.load(f"{output}/job.yaml").until.time == 500

    change(server, deployment, parameters=deployment["parameters"] | {"until_time": 2000})
    assert deploy("words", "sweep.word=[off, '../A {b} 5%']")["parameters"]["until_time"] == 2000
    run = server.trigger("words", params={"turns": 3})
    assert execute(run).is_completed()
    [output] = Path("runs/words").glob(f"*-{run['id'][-8:]}")
    totals = ti_flows.open(output).total.sel(step=6)
    assert (totals.sel(word="off"), totals.sel(word="../A {b} 5%")) == (3 * 6, 11 * 6)
