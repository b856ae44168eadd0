"""Cancel, Suspend, Resume and Retry of runs that a worker or `serve` started, and what the UI then shows."""

import os
import re
import signal
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import ti_flows
from ti_flows import store

from tests.flows.helpers import (
    PATIENCE,
    assert_counter,
    assert_names_checkpoint,
    eventually,
    needs_chromium,
    store_of,
    wait_for_checkpoint,
    wait_for_resumption,
)

pytestmark = pytest.mark.xdist_group("prefect")
ALIVE = ("PENDING", "RUNNING")


def assert_calm(server, run, process):
    for text in (server.logs(run), process.text):
        assert "Crash detected" not in text and "Traceback" not in text


def test_a_pool_run_outlasts_the_crash_automation_and_is_cancelled_calmly(folder, server, deploy):
    deploy("lasting")
    with server.impatient():
        worker, run = folder.start_worker("lasting"), server.trigger("lasting", steps=10**15)
        output = store_of(run, "out")
        wait_for_checkpoint(output)
        # A run that began later and has gone silent shows that the automation has had its chance.
        lost = folder.start("ti_flows", "run", "counter.yaml", "steps=1e15", "name=lost", "output=lost")
        wait_for_checkpoint("lost")
        eventually(lambda: server.tasks(server.runs("lost")[0], 2), "the events that follow the first heartbeat")
        lost.popen.send_signal(signal.SIGSTOP)
        assert "heartbeats stopped" in server.wait_for_state(server.runs("lost")[0], "CRASHED")["message"]
        assert server.history(run)[-1] == "Running" and "Crashed" not in server.history(run)

    lost.popen.send_signal(signal.SIGCONT)
    eventually(lambda: server.state(server.runs("lost")[0])["type"] == "RUNNING", "the run to show that it is alive")
    lost.end()

    server.set_state(run, "CANCELLING")
    server.wait_for_state(run, "CANCELLED")
    assert_names_checkpoint(server.tasks(run, 3)["run"]["state"]["message"], output)
    assert server.task_states(run) == [("build", "COMPLETED"), ("compile", "COMPLETED"), ("run", "CANCELLED")]
    assert "Stopped by Cancel" in server.artifacts(run)["markdown"]
    assert_calm(server, run, worker)


def press(page, run, control):
    page.goto(f"{page.ui}/runs/flow-run/{run['id']}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=control).click()
    dialog = page.get_by_role("alertdialog").or_(page.get_by_role("dialog"))
    with page.expect_response(re.compile("/(set_state|resume)$")):
        dialog.get_by_role("button", name=re.compile("Flow Run|Submit|Retry|Resume")).click()
    page.goto("about:blank")  # It would go on polling the server.


@needs_chromium
@pytest.mark.parametrize("page", ["v2"], indirect=True)
def test_suspend_resume_cancel_and_retry_in_a_browser_lose_no_step(folder, server, deploy, page):
    deploy("pressed")
    worker = folder.start_worker("pressed")
    run = server.trigger("pressed", steps=10**15)
    writer = wait_for_checkpoint(output := store_of(run, "out")).attempt.writer

    press(page, run, "Pause")
    eventually(lambda: not psutil.pid_exists(writer.pid), "the run's process to end")
    state = server.state(run)
    assert (state["name"], state["state_details"]["pause_timeout"]) == ("Suspended", None)
    step = assert_names_checkpoint(state["message"], output)

    press(page, run, "Resume")
    wait_for_resumption(output, step)
    press(page, run, "Cancel")
    server.wait_for_state(run, "CANCELLED")
    eventually(lambda: "Stopped by Cancel" in server.logs(run), "the log")
    step = assert_names_checkpoint(server.logs(run), output)

    press(page, run, "Retry")
    assert wait_for_resumption(output, step).attempt.first_step == step
    assert server.history(run).count("Cancelled") == 1
    assert not {"Failed", "Crashed"} & set(server.history(run))
    assert_calm(server, run, worker)
    worker.end()
    steps = store.read_head(output).step + 1
    ti_flows.run("counter.yaml", {"steps": steps, "output": output}, local=True)
    assert_counter(output, steps)


def test_a_killed_run_is_crashed_and_its_retry_leaves_nothing_of_it_alive(folder, server):
    serving = folder.start("ti_flows", "serve", "counter.yaml", "name=killed")
    serving.wait_for("Serving at")
    run = server.trigger("killed", steps=10**15)
    first = wait_for_checkpoint(output := store_of(run, "out"))
    eventually(lambda: server.cards(run) and ("run", "RUNNING") in server.task_states(run), "its task and card")
    os.kill(first.attempt.writer.pid, signal.SIGKILL)
    server.wait_for_state(run, "CRASHED")

    server.set_state(run, "SCHEDULED")
    second = wait_for_resumption(output, first.step)
    assert ("run", "CRASHED") in server.task_states(run)
    # Resume, before the run can have seen that it was suspended.
    timeout = (datetime.now(UTC) + timedelta(seconds=PATIENCE)).isoformat()
    server.set_state(
        run, "PAUSED", name="Suspended", state_details={"pause_reschedule": True, "pause_timeout": timeout}
    )
    server.call("POST", f"/flow_runs/{run['id']}/resume")
    eventually(lambda: store.read_head(output).epoch > second.epoch, "a third try")
    wait_for_checkpoint(output)

    serving.press_ctrl_c()
    assert serving.wait() == 0
    assert_names_checkpoint(server.wait_for_state(run, "CANCELLED")["message"], output)
    assert server.tasks(run, 9) and not [task for task in server.task_states(run) if task[1] in ALIVE]
    assert [card.startswith("ended at step") for card in server.cards(run)] == [True]
    assert [str(path) for path in folder.path.glob("out/*")] == [output]
    assert_calm(server, run, serving)


def test_a_point_is_cancelled_alone_and_ctrl_c_on_serve_cancels_its_sweep(folder, server):
    command = ["ti_flows", "serve", "counter.yaml", "heat.yaml", "steps=1e15"]
    folder.edit("counter.yaml", "name: counter", "name: served\nsweep: {add: [1, 2, 3]}")
    folder.write("heat.yaml", (folder.path / "heat.yaml").read_text().replace("name: heat", "") + "\nname: held\n")
    serving = folder.start(*command)
    serving.wait_for("Serving at")
    server.call("POST", f"/deployments/{server.deployment('held')['id']}/pause_deployment")
    output = store_of(run := server.trigger("served"), "out")
    wait_for_checkpoint(f"{output}/add=1")
    server.set_state(server.runs("served")[1], "CANCELLING")
    wait_for_checkpoint(f"{output}/add=2")

    serving.press_ctrl_c()
    assert serving.wait() == 0
    parent, *points = server.runs("served")
    assert [each["state_type"] for each in (parent, *points)] == ["CANCELLED"] * 3
    table = server.artifacts(run)["markdown"]
    for add, point in enumerate(points, 1):
        for message in (point["state"]["message"], parent["state"]["message"]):
            assert_names_checkpoint(message, f"{output}/add={add}")
        assert f"/runs/flow-run/{point['id']}" in table
    assert "not run" in table
    assert_calm(server, run, serving)

    assert server.deployment("served")["paused"]
    serving = folder.start(*command)
    serving.wait_for("Serving at")
    assert [server.deployment(name)["paused"] for name in ("served", "held")] == [False, True]

    run = server.trigger("served")
    eventually(lambda: "Submitting" in server.history(run) and psutil.Process(serving.pid).children(), "its process")
    serving.press_ctrl_c()
    assert (serving.wait(), server.state(run)["type"]) == (0, "CANCELLED")
    assert_calm(server, run, serving)
