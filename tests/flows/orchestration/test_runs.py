import contextlib
import os
import re
import signal
import socket
import threading

import numpy as np
import pytest
import ti_flows
from prefect import flow
from prefect.settings import PREFECT_API_URL, temporary_settings
from ti_flows import store, tasks

from tests.flows.helpers import (
    VALLEY,
    VALLEY_JOB,
    assert_counter,
    assert_names_checkpoint,
    eventually,
    heat_after,
    wait_for_checkpoint,
)

pytestmark = pytest.mark.xdist_group("prefect")


def test_a_run_shows_its_three_tasks_with_logs_progress_and_a_report(folder, server):
    result = ti_flows.run("heat.yaml", ["name=shown"])
    np.testing.assert_allclose(ti_flows.open(result.output).u[-1], heat_after(4, 16), atol=1e-4)
    [run] = server.runs("shown")
    assert (run["name"], run["state_type"]) == ("shown", "COMPLETED")
    assert run["parameters"]["params"] == {"n": 16, "alpha": 0.2}
    assert store.read_head(result.output).attempt.writer.flow_run_id == run["id"]
    states = {name: task["state_type"] for name, task in server.tasks(run, 3).items()}
    assert states == {"build": "COMPLETED", "compile": "COMPLETED", "run": "COMPLETED"}
    eventually(lambda: "ran steps 0 to 4" in server.logs(run), "the logs", 60)
    assert "step: diffuse(u: f32[16, 16]" in server.logs(run)
    artifacts = server.artifacts(run)
    assert artifacts["progress"] == 100
    assert all(part in artifacts["markdown"] for part in ("diffuse", "steps/s", "s, compile ", "runs/heat"))
    assert "base64," in artifacts["markdown"]


def test_a_failure_is_the_runs_state_message_and_is_not_retried(folder, server):
    with pytest.raises(ti_flows.RunError) as caught:
        ti_flows.run("heat.yaml", ["name=blown", "params.alpha=1e30"])
    [run] = server.runs("blown")
    assert (run["state_type"], run["state"]["message"]) == ("FAILED", str(caught.value))
    assert server.tasks(run, 3)["run"]["run_count"] == 1
    assert "Traceback" not in server.logs(run)


def test_the_tasks_serve_in_a_flow_of_the_users_own(folder, server):

    @flow(name="own")
    def own():
        # The second build ends the first one's program, and the run is on another thread.
        heat, counter = tasks.compile(tasks.build("heat.yaml")), tasks.compile(tasks.build("counter.yaml"))
        return tasks.run.submit(heat).result(), tasks.run(counter), tasks.simulate("counter.yaml", {"steps": 12})

    assert [(result.first_step, result.step) for result in own()] == [(0, 4), (0, 10), (10, 12)]
    np.testing.assert_allclose(ti_flows.open("runs/heat").u[-1], heat_after(4, 16), atol=1e-4)
    assert_counter("out", 12)


def test_a_task_names_the_users_own_line_for_code_that_was_given_as_an_object(folder, server):
    def broken():
        return 1 / 0

    @flow(name="objects")
    def own():
        return tasks.build({"name": "broken", "kernels": broken, "model": "broken()", "step": "broken()", "steps": 1})

    with pytest.raises(ti_flows.JobError, match=rf"test_runs.py:{broken.__code__.co_firstlineno + 1}: ZeroDivision"):
        own()


def test_a_task_retry_resumes_and_does_not_overwrite_again(folder, server, steps_per_second):
    def break_the_store_once():
        step = wait_for_checkpoint("out").step
        # A file where the next checkpoints should go.
        os.rename("out/checkpoints", "aside")
        with open("out/checkpoints", "w"):
            eventually(lambda: store.status(str(folder.path / "out")).state != "running", "the failure")
        os.remove("out/checkpoints")
        os.rename("aside", "out/checkpoints")
        steps.append(step)

    steps, total = [], 3 * steps_per_second
    vandal = threading.Thread(target=break_the_store_once)
    vandal.start()
    result = ti_flows.run("counter.yaml", {"name": "retried", "steps": total}, overwrite=True)
    vandal.join()
    assert result.first_step >= steps[0] > 0
    assert_counter("out", total)
    assert server.tasks(server.runs("retried")[0], 3)["run"]["run_count"] == 2


@pytest.mark.parametrize(
    ("how", "code", "state"), [("Ctrl-C", 130, "CANCELLED"), ("SIGTERM", 143, "CRASHED"), ("SIGUSR1", 75, "CANCELLED")]
)
def test_a_signal_ends_in_a_checkpoint_and_the_right_state(folder, server, how, code, state):
    process = folder.start("ti_flows", "run", "counter.yaml", "steps=1e15", f"name={how}")
    wait_for_checkpoint("out")
    if how == "Ctrl-C":
        process.press_ctrl_c()
    else:
        process.popen.send_signal(signal.Signals[how])
    assert process.wait() == code
    assert "Traceback" not in process.text
    [run] = server.runs(how)
    assert run["state_type"] == server.tasks(run, 3)["run"]["state_type"] == state
    assert_names_checkpoint(run["state"]["message"], folder.path / "out")


def test_the_command_in_its_log_cancels_a_run_that_no_worker_started(folder, server):
    def cancel():
        wait_for_checkpoint("out")
        advice = eventually(lambda: re.search("To stop it: (.*)", server.logs(server.runs("cancelled")[0])), "the log")
        folder.start(*advice[1].split())

    threading.Thread(target=cancel).start()
    with pytest.raises(ti_flows.RunError, match="is kept, and running again resumes"):
        ti_flows.run("counter.yaml", ["steps=1e15", "name=cancelled"])
    assert server.runs("cancelled")[0]["state_type"] == "CANCELLED"


def test_a_run_that_an_automation_fails_stops_and_one_that_is_deleted_goes_on(folder, server, steps_per_second):
    def meanwhile(name, action):
        threading.Thread(target=lambda: wait_for_checkpoint(name) and action(server.runs(name)[0])).start()
        return {"name": name, "output": name}

    job = meanwhile("ended", lambda run: server.set_state(run, "FAILED"))
    with pytest.raises(ti_flows.RunError, match="Stopped by the change of its state to Failed at step"):
        ti_flows.run("counter.yaml", job | {"steps": 10**15})
    assert server.history(server.runs("ended")[0])[-2:] == ["Running", "Failed"]

    job = meanwhile("deleted", lambda run: server.call("DELETE", f"/flow_runs/{run['id']}"))
    ti_flows.run("counter.yaml", job | {"steps": 3 * steps_per_second})
    assert_counter("deleted", 3 * steps_per_second)


class Relay:
    """A port that forwards to the server until it is cut."""

    def __init__(self, port):
        self.sockets = [socket.create_server(("127.0.0.1", 0))]
        self.url = f"http://127.0.0.1:{self.sockets[0].getsockname()[1]}/api"
        threading.Thread(target=self.accept, args=(port,), daemon=True).start()

    def accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                pair = [self.sockets[0].accept()[0], socket.create_connection(("127.0.0.1", port))]
                self.sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def cut(self):
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


def test_an_outage_of_the_server_costs_no_work_and_no_point(folder, server, steps_per_second):
    relay, steps = Relay(server.http.base_url.port), 2 * steps_per_second
    env = {"PREFECT_API_URL": relay.url, "PREFECT_CLIENT_MAX_RETRIES": "1"}
    process = folder.start("ti_flows", "run", "counter.yaml", f"steps={steps}", "sweep.add=[1,2]", env=env)
    wait_for_checkpoint("out/add=1")
    relay.cut()
    assert process.wait() == 0
    assert "was not told how counter add=1 ended" in process.text
    assert "counter add=2 runs without a flow run" in process.text
    assert "Traceback" not in process.text
    assert_counter("out/add=1", steps)
    assert_counter("out/add=2", steps, add=2)

    with temporary_settings({PREFECT_API_URL: relay.url}), pytest.raises(ti_flows.RunError, match="does not answer"):
        ti_flows.run("heat.yaml")


def test_each_point_is_a_run_named_for_its_values_and_the_sweep_has_a_table(folder, server):
    with pytest.raises(ti_flows.RunError) as caught:
        ti_flows.run("heat.yaml", ["name=swept", "sweep.alpha=[0.1, 1e30]"])
    assert [point.status for point in caught.value.result.points] == ["completed", "failed"]
    parent, *points = server.runs("swept")
    assert [(run["name"], run["state_type"]) for run in (parent, *points)] == [
        ("swept", "FAILED"),
        ("swept alpha=0.1", "COMPLETED"),
        ("swept alpha=1e+30", "FAILED"),
    ]
    assert all(run["parent_task_run_id"] for run in points)
    assert server.tasks(points[0], 3).keys() == {"build", "compile", "run"}
    assert "steps/s" in server.artifacts(points[0])["markdown"]
    table = server.artifacts(parent)["markdown"]
    assert table.index("| 1e+30 |") < table.index("| 0.1 |")
    assert all(f"/runs/flow-run/{point['id']}" in table for point in points)


def test_credentials_reach_neither_logs_nor_artifacts(folder, server, s3, capfd):
    ti_flows.run("heat.yaml", ["name=bucketed", f"output={s3}"])
    [run] = server.runs("bucketed")
    eventually(lambda: "ran steps" in server.logs(run), "the logs", 60)
    seen = server.everything(run) + "".join(capfd.readouterr())
    assert s3 in seen
    assert "base64" in seen
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in seen


def test_a_fit_reports_its_curve_and_the_fitted_values(folder, server):
    folder.write("valley.py", VALLEY)
    result = ti_flows.run(folder.write("valley.yaml", VALLEY_JOB), {"fit.iterations": 3})
    [run] = server.runs("valley")
    report = server.artifacts(run)["markdown"]
    assert f"height fell from 11 to {result.open('fit').loss[3].values:.6g} in 3 iterations" in report
    assert "pair = " in report and report.count("base64,") == 2
