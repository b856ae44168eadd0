"""Jobs with known answers, and real processes to run them in."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import psutil
import pytest
import xarray
from ti_flows import store

ROOT = Path(__file__).parents[2]
PATIENCE = 120
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed")

COUNTER_KERNELS = """
import ti_runtime as ti

@ti.kernel
def advance(x: ti.types.ndarray(dtype=ti.u32, ndim=1), add: ti.u32):
    for i in x:
        x[i] = x[i] * 1664525 + add
"""
COUNTER_JOB = """
name: counter
arch: cpu
kernels: counter.py
params: {add: 1}
arrays:
  x: {dtype: u32, shape: [2048], dims: [cell], from: 7}
step:
  - advance(x, add)
steps: 10
save: {arrays: [x]}
checkpoint: {every: 0.2s}
output: out
"""
VALLEY = """
import ti_runtime as ti

@ti.kernel
def measure(x: ti.types.ndarray(), pair: ti.types.vector(2, ti.f64), height: ti.types.ndarray()):
    height[None] = (pair.x - 3) ** 2 + (pair.y + pair.x) ** 2
    for i in range(x.shape[0] - 1):
        height[None] += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
"""
VALLEY_JOB = """
kernels: valley.py
arch: cpu
params: {pair: [1, 1], n: 4}
arrays:
  x: {dtype: f64, shape: [n], dims: [cell], from: 0}
  height: {dtype: f64, shape: []}
step: measure(x, pair, height)
steps: 1
save: {arrays: [x]}
fit: {minimize: height, vary: {x: {min: -2, max: 2}, pair: {}}, iterations: 200}
output: out
"""


def counter_after(steps, add=1):
    """The counter's exact value, which no other number of steps gives."""
    a, m = 1664525, 2**32
    return (7 * pow(a, steps, m) + add * (pow(a, steps, m * (a - 1)) - 1) // (a - 1)) % m


def assert_counter(output, steps, add=1):
    series = xarray.open_zarr(f"{output}/series.zarr")
    assert series.step[-1] == steps
    assert (series.x[-1] == counter_after(steps, add)).all()


def heat_after(steps, n, alpha=0.2, start=None):
    if start is None:
        i, j = np.meshgrid(np.arange(n), np.arange(n), indexing="ij")
        start = np.pad((100 * np.exp(-200 * ((i / n - 0.5) ** 2 + (j / n - 0.5) ** 2)))[1:-1, 1:-1], 1)
    u = np.array(start, float)
    for _ in range(2 * steps):
        u[1:-1, 1:-1] += alpha * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return u


def eventually(condition, what, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return value


def wait_for_checkpoint(output):
    def head():
        found = store.read_head(str(output))
        return found if found and found.checkpoints and found.state == "running" else None

    return eventually(head, f"a checkpoint in {output}")


def store_of(run, folder):
    """That of a deployed run in `fresh` mode."""
    return str(eventually(lambda: next(Path(folder).absolute().glob(f"*-{run['id'][-8:]}"), None), "the store"))


def wait_for_resumption(output, step):
    eventually(lambda: store.read_head(output).attempt.first_step >= step, "the run to resume")
    return wait_for_checkpoint(output)


def assert_names_checkpoint(message, output):
    head = store.read_head(str(output))
    assert (head.state, head.step) == ("stopped", head.attempt.last_step)
    assert f"The checkpoint at step {head.step} is kept" in message
    return head.step


def with_time_to_step(run, seconds=2):
    """What `run(seconds)` says once its time limit is long enough for this machine to get past the start."""
    while not re.search("Stopped by the time limit at step [1-9]", said := run(seconds)):
        assert "Stopped by the time limit" in said and seconds < PATIENCE
        seconds *= 2
    return said


def execute(run):
    """Run a deployment's flow run in this process, as a worker's process would."""
    from prefect.flow_engine import load_flow_and_flow_run, run_flow

    flow_run, flow = load_flow_and_flow_run(run["id"])
    with mock.patch("ti_flows.gpus.hold"):  # It keeps a GPU until the process ends, which this one does not.
        return run_flow(flow, flow_run=flow_run, return_type="state")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def have_ended(processes):
    """A process looks like a zombie once its first thread has ended, but holds its locks until the last has."""

    def has_ended(process):
        try:
            return not process.is_running() or (process.status(), process.num_threads()) == (psutil.STATUS_ZOMBIE, 1)
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


class Process:
    """A process in a group of its own, with all that it prints in a file."""

    def __init__(self, command, log, cwd, env=None):
        self.log = Path(log)
        with self.log.open("wb") as file:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", *map(str, command)],
                cwd=cwd,
                env={name: value for name, value in (os.environ | (env or {})).items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.pid = self.popen.pid

    @property
    def text(self):
        return self.log.read_text()

    def wait(self):
        return self.popen.wait(PATIENCE)

    def wait_for(self, text):
        eventually(lambda: text in self.text or self.popen.poll() is not None, repr(text))
        assert text in self.text

    def press_ctrl_c(self):
        os.killpg(self.pid, signal.SIGINT)

    def end(self):
        """Kill it and all that it started, and give its exit code once their locks and ports are free."""
        if self.popen.poll() is None:
            family = [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            eventually(lambda: have_ended(family), "the killed processes to end")
        return self.popen.wait()


class Folder:
    def __init__(self, path):
        self.path, self.processes = path, []
        shutil.copy(ROOT / "configs/heat.py", path)
        heat = (ROOT / "configs/heat.yaml").read_text()
        self.write("heat.yaml", heat.replace("n: 256", "n: 16").replace("steps: 1000", "steps: 4"))
        self.write("counter.py", COUNTER_KERNELS)
        self.write("counter.yaml", COUNTER_JOB)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)
        return name

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        return self.write(name, text.replace(old, new, 1))

    def start(self, *command, cwd=None, env=None):
        log = self.path / f"process-{len(self.processes)}.log"
        self.processes.append(Process(command, log, cwd or self.path, env))
        return self.processes[-1]

    def start_worker(self, pool, limit=1):
        (self.path / "elsewhere").mkdir(exist_ok=True)
        env = {"PREFECT_WORKER_QUERY_SECONDS": "0.5", "PREFECT_WORKER_PREFETCH_SECONDS": "0"}
        return self.start("prefect", "worker", "start", "--pool", pool, "--limit", limit, cwd="elsewhere", env=env)

    def end_processes(self):
        for process in self.processes:
            process.end()
            print(f"{' '.join(process.popen.args[2:])}:\n{process.text}")


def is_healthy(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextlib.contextmanager
def prefect_server(home, port):
    url = f"http://127.0.0.1:{port}/api"
    env = {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": None,
        "PREFECT_SERVER_UI_API_URL": url,
        "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
        "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT10S",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_EVENTS_PROACTIVE_GRANULARITY": "PT1S",
    }
    process = Process(["prefect", "server", "start", "--host", "127.0.0.1", "--port", port], home / "log", home, env)
    try:
        eventually(lambda: is_healthy(url) or process.popen.poll() is not None, "the Prefect server")
        assert is_healthy(url), process.text
        yield url
    finally:
        process.end()


class Server:
    """What the Prefect UI would show, through the REST API that it uses."""

    def __init__(self, url):
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=60, trust_env=False)

    def call(self, method, path, **body):
        def answer():  # The server says 503 while its SQLite database is locked.
            response = self.http.request(method, path, json=body or None)
            return response.status_code != 503 and [response]

        [response] = eventually(answer, path)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def runs(self, flow):
        return self.call("POST", "/flow_runs/filter", flows={"name": {"any_": [flow]}}, sort="EXPECTED_START_TIME_ASC")

    def state(self, run):
        return self.call("GET", f"/flow_runs/{run['id']}")["state"]

    def wait_for_state(self, run, kind):
        def ended():
            state = self.state(run)
            return state if state["type"] in (kind, "COMPLETED", "FAILED", "CRASHED", "CANCELLED") else None

        state = eventually(ended, kind)
        assert state["type"] == kind, state["message"]
        return state

    def set_state(self, run, kind, **more):
        """As the UI does, with force."""
        self.call("POST", f"/flow_runs/{run['id']}/set_state", state={"type": kind, **more}, force=True)

    def history(self, run):
        states = self.call("GET", f"/flow_run_states/?flow_run_id={run['id']}")
        return [state["name"] for state in sorted(states, key=lambda state: state["timestamp"])]

    def task_states(self, run):
        found = self.call("POST", "/task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
        return sorted((task["name"].partition("-")[0], task["state_type"]) for task in found)

    def cards(self, run):
        wanted = {"flow_run_id": {"any_": [run["id"]]}, "type": {"any_": ["progress"]}}
        return [card["description"] for card in self.call("POST", "/artifacts/filter", artifacts=wanted)]

    @contextlib.contextmanager
    def impatient(self):
        """Shorten the silence that the crash automation allows to 10 s, the least that Prefect takes."""
        [automation] = self.call("POST", "/automations/filter")
        original = {key: automation[key] for key in ("name", "trigger", "actions")}
        path = f"/automations/{automation['id']}"
        self.call("PUT", path, **original | {"trigger": automation["trigger"] | {"within": 10}})
        try:
            yield
        finally:
            self.call("PUT", path, **original)

    def tasks(self, run, count):
        """Task runs reach the server later than their flow run, so this waits for `count` of them to end."""

        def ended():
            found = self.call("POST", "/task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
            done = [task for task in found if task["state_type"] not in ("PENDING", "RUNNING", "SCHEDULED")]
            return {task["name"].partition("-")[0]: task for task in done} if len(done) >= count else None

        return eventually(ended, "the task runs", 60)

    def logs(self, run):
        found = self.call("POST", "/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        return "\n".join(log["message"] for log in found)

    def artifacts(self, run):
        found = self.call("POST", "/artifacts/filter", artifacts={"flow_run_id": {"any_": [run["id"]]}})
        return {artifact["type"]: artifact["data"] for artifact in found}

    def everything(self, run):
        return json.dumps([self.call("GET", f"/flow_runs/{run['id']}"), self.logs(run), self.artifacts(run)])

    def deployment(self, name):
        return self.call("GET", f"/deployments/name/{name}/{name}")

    def trigger(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.call("POST", path, parameters=parameters, state={"type": "SCHEDULED"})
