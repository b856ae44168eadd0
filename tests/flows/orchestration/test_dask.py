import os
import shutil
import signal

import numpy as np
import pytest
import ti_flows
from ti_flows import store

from tests.flows.helpers import assert_counter, eventually, free_port, heat_after, wait_for_checkpoint

pytestmark = pytest.mark.xdist_group("prefect")


def test_a_point_whose_worker_is_killed_resumes_on_the_other_without_the_jobs_files(folder, server, steps_per_second):
    port, steps = free_port(), 3 * steps_per_second
    address, loopback = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    loopback += ["--dashboard-address", "127.0.0.1:0"]
    folder.start("dask", "scheduler", "--port", port, *loopback)
    env = {"PREFECT_API_URL": None}
    workers = [folder.start("dask", "worker", address, "--no-nanny", "--nthreads", 1, *loopback, env=env) for _ in "ab"]

    (folder.path / "job").mkdir()
    folder.edit("counter.py", "1664525", "FACTOR")
    folder.edit("counter.py", "@ti", "from constants import FACTOR\n\n@ti")
    folder.write("job/constants.py", "FACTOR = 1664525")
    np.save("job/x.npy", np.full(2048, 7))
    folder.edit("counter.yaml", "from: 7", "from: x.npy")
    for name in ("counter.py", "counter.yaml"):
        shutil.move(name, "job")
    for worker in workers:
        worker.wait_for("Registered to")

    # Stopped workers cannot begin until the job's files are gone.
    for worker in workers:
        worker.popen.send_signal(signal.SIGSTOP)
    overrides = ["name=clustered", f"steps={steps}", "sweep.add=[1, 2]"]
    driver = folder.start("ti_flows", "run", "job/counter.yaml", *overrides, "--dask", address)
    driver.wait_for("Sending")
    shutil.rmtree("job")
    for worker in workers:
        worker.popen.send_signal(signal.SIGCONT)

    first = wait_for_checkpoint("out/add=1")
    assert first.attempt.writer.pid in [worker.pid for worker in workers]
    os.kill(first.attempt.writer.pid, signal.SIGKILL)
    assert driver.wait() == 0

    second = store.read_head(str(folder.path / "out/add=1")).attempt
    assert {first.attempt.writer.pid, second.writer.pid} == {worker.pid for worker in workers}
    assert second.first_step >= first.step > 0
    assert_counter("out/add=1", steps)
    assert_counter("out/add=2", steps, add=2)
    assert ti_flows.open("out").status.values.tolist() == ["finished", "finished"]

    def states():
        return sorted((run["name"], run["state_type"]) for run in server.runs("clustered"))

    eventually(lambda: "RUNNING" not in dict(states()).values(), "the runs to end", 30)
    assert states() == [
        ("clustered", "COMPLETED"),
        ("clustered add=1", "COMPLETED"),
        ("clustered add=1", "CRASHED"),
        ("clustered add=2", "COMPLETED"),
    ]

    result = ti_flows.run("heat.yaml", local=True, dask=address)
    assert store.read_head(result.output).attempt.writer.pid == second.writer.pid

    members = ti_flows.run("heat.yaml", ["ensemble.alpha=[0.1, 0.2]", "output=members"], local=True, dask=address)
    assert store.read_head(members.output).attempt.writer.pid == second.writer.pid
    np.testing.assert_allclose(members.open().u.sel(step=4), [heat_after(4, 16, a) for a in (0.1, 0.2)], atol=1e-4)

    # Each point of a pipeline's sweep is sent its own input, of which one is made on the cluster.
    np.save("flat.npy", np.zeros((16, 16)))
    overrides = ["name=spread", "output=spread", "init=null", "needs.warm=heat.yaml", "needs.warm.steps=6"]
    result = ti_flows.run("heat.yaml", [*overrides, "sweep.arrays.u.from=[warm, flat.npy]"], dask=address)
    assert store.read_head(result.stages[0].output).attempt.writer.pid == second.writer.pid
    np.testing.assert_allclose(result.open().u.sel(step=4), [heat_after(10, 16), np.zeros((16, 16))], atol=1e-4)
