import os
import signal
from pathlib import Path

import pytest
from ti_flows import store
from ti_flows.cli import main

from tests.flows.helpers import assert_counter, eventually, wait_for_checkpoint

pytestmark = pytest.mark.xdist_group("prefect")


@pytest.fixture
def deploy(folder, server):
    names = []

    def call(name, *overrides):
        names.append(name)
        assert main(["deploy", "counter.yaml", f"name={name}", *overrides, "--pool", name]) == 0

    yield call
    for name in names:
        server.call("DELETE", f"/deployments/{server.deployment(name)['id']}")


def execute(run):
    """Run a deployment's flow run in this process, as a worker's process would."""
    from prefect.flow_engine import load_flow_and_flow_run, run_flow

    flow_run, flow = load_flow_and_flow_run(run["id"])
    return run_flow(flow, flow_run=flow_run, return_type="state")


def test_a_worker_runs_a_schedule_into_a_new_store_each_time(folder, server, deploy):
    deploy("fresh", "schedule.interval=2s")
    (folder.path / "elsewhere").mkdir()
    env = {"PREFECT_WORKER_QUERY_SECONDS": "0.5", "PREFECT_WORKER_PREFETCH_SECONDS": "0"}
    worker = folder.start("prefect", "worker", "start", "--pool", "fresh", "--limit", 1, cwd="elsewhere", env=env)
    first = eventually(lambda: [run for run in server.runs("fresh") if run["state_type"] == "COMPLETED"], "a run")[0]
    worker.end()
    second = next(run for run in server.runs("fresh") if run["state_type"] == "SCHEDULED")
    assert execute(second).is_completed()
    for run in (first, second):
        assert run["auto_scheduled"]
        [output] = Path("out").glob(f"*-{run['id'][-8:]}")
        assert_counter(output, 10)


def test_a_killed_run_is_crashed_and_resumes_on_retry_and_cancel_checkpoints(folder, server):
    serving = folder.start("ti_flows", "serve", "counter.yaml", "name=killed", "schedule.cron=0 0 1 1 *")
    serving.wait_for("Serving at")
    run = server.trigger("killed", steps=10**15)
    output = eventually(lambda: next(folder.path.glob("out/*"), None), "the store")
    first = wait_for_checkpoint(output)
    os.kill(first.attempt.writer.pid, signal.SIGKILL)
    server.wait_for_state(run, "CRASHED")

    server.set_state(run, "SCHEDULED")
    eventually(lambda: store.read_head(str(output)).attempt.first_step >= first.step, "the retry to resume")
    server.set_state(run, "CANCELLING")
    server.wait_for_state(run, "CANCELLED")
    head = store.read_head(str(output))
    assert (head.state, head.step) == ("stopped", head.attempt.last_step)
    assert list(folder.path.glob("out/*")) == [output]

    serving.press_ctrl_c()
    assert serving.wait() == 0
    assert server.deployment("killed")["paused"]


def test_a_run_whose_machine_is_lost_is_crashed_when_its_heartbeats_stop(folder, server):
    from ti_flows.orchestration import server as our

    with our.connected():
        [automation] = server.call("POST", "/automations/filter")
    original = {key: automation[key] for key in ("name", "trigger", "actions")}
    impatient = original | {"trigger": automation["trigger"] | {"within": 10}}  # The least that Prefect allows.
    server.call("PUT", f"/automations/{automation['id']}", **impatient)
    try:
        process = folder.start("ti_flows", "run", "counter.yaml", "steps=1e15", "name=lost")
        wait_for_checkpoint("out")
        eventually(lambda: server.tasks(server.runs("lost")[0], 2), "the events that follow the first heartbeat")
        process.popen.kill()
        assert "heartbeats stopped" in server.wait_for_state(server.runs("lost")[0], "CRASHED")["message"]
    finally:
        server.call("PUT", f"/automations/{automation['id']}", **original)


def test_continue_adds_steps_for_each_run_but_not_for_a_retry_or_an_overlap(folder, server, deploy):
    deploy("going-on", "schedule={cron: 0 2 * * *, timezone: Europe/Berlin, mode: continue}")
    schedule = server.deployment("going-on")["schedules"][0]["schedule"]
    assert (schedule["cron"], schedule["timezone"]) == ("0 2 * * *", "Europe/Berlin")
    runs = [server.trigger("going-on") for _ in range(3)]
    assert execute(runs[0]).is_completed()
    assert execute(runs[1]).is_completed()
    server.set_state(runs[1], "SCHEDULED")
    assert "nothing to do" in execute(runs[1]).message
    assert_counter("out", 20)

    holder = folder.start("ti_flows", "run", "counter.yaml", "steps=1e15", "--local")
    wait_for_checkpoint("out")
    skipped = execute(runs[2])
    assert (skipped.name, f"process {holder.pid}" in skipped.message) == ("Skipped", True)


def test_a_scheduled_sweep_continues_each_point(folder, server, deploy):
    deploy("sweeping", "schedule.mode=continue", "sweep.add=[1, 2]")
    assert "params" not in server.deployment("sweeping")["parameter_openapi_schema"]["properties"]
    for _ in range(2):
        assert execute(server.trigger("sweeping")).is_completed()
    assert_counter("out/add=1", 20)
    assert_counter("out/add=2", 20, add=2)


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
