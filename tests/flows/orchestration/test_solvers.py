"""Python solvers and simulated time, wherever a job can run. Each is compared with the same job run here, unbroken."""

from pathlib import Path

import pytest
import ti_flows
import xarray
from ti_flows.cli import main

from tests.flows.helpers import execute, free_port

pytestmark = pytest.mark.xdist_group("prefect")


@pytest.fixture(autouse=True)
def examples(folder):
    assert main(["new", "plate"]) == main(["new", "basin"]) == 0


def run_here(job, *overrides):
    return ti_flows.run(job, ["output=here", *overrides], local=True, overwrite=True).output


def assert_same(output, expected, name="series", **at):
    found, wanted = (ti_flows.open(each, name).sel(at).drop_attrs(deep=False) for each in (output, expected))
    xarray.testing.assert_identical(found, wanted)


def test_a_python_step_is_retried_and_schedules_go_on_in_steps_and_in_time(folder, server):
    # The store cannot be written in step 30, once.
    folder.write(
        "flaky.py",
        "import os\nfrom plate import Plate\nfrom ti_flows.store import StoreUnavailable\n"
        "def fail():\n    if os.path.exists('fault'):\n"
        "        os.remove('fault')\n        raise StoreUnavailable('down')",
    )
    flaky = ["kernels=flaky.py", "step=[model.step(), {every: 31, do: fail()}]", "checkpoint.every=9", "name=flaky"]
    folder.write("fault", "")
    result = ti_flows.run("plate.yaml", flaky)
    assert 0 < result.first_step < 31 and server.tasks(server.runs("flaky")[0], 3)["run"]["run_count"] == 2
    assert_same(result.output, run_here("plate.yaml"))

    nightly = "schedule={cron: 0 2 * * *, mode: continue}"
    for name, each, both in [("plate", "steps=25", "steps=50"), ("basin", "until.time=300", "until.time=600")]:
        assert main(["deploy", f"{name}.yaml", each, nightly, f"output=nightly/{name}", "--pool", name]) == 0
        try:
            assert all(execute(server.trigger(name)).is_completed() for _ in range(2))
        finally:
            server.call("DELETE", f"/deployments/{server.deployment(name)['id']}")
        assert_same(f"nightly/{name}", run_here(f"{name}.yaml", both))
    assert_same("nightly/basin", "here", "gauges")


def test_a_dask_worker_gets_late_imports_data_and_coordinates_and_continues_on_s3(folder, s3):
    port = free_port()
    address, loopback = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    loopback += ["--dashboard-address", "127.0.0.1:0"]
    folder.start("dask", "scheduler", "--port", port, *loopback)
    Path("elsewhere").mkdir()
    folder.start("dask", "worker", address, "--no-nanny", "--nthreads", 1, *loopback, cwd="elsewhere")

    folder.write("heated.py", "from plate import Plate\ndef heat(m):\n    from lamp import power\n    power.shine(m)")
    folder.write("lamp/power.py", "def shine(m):\n    m.sprinkle(m.now, float(open('tables/watts.txt').read()))")
    folder.write("tables/watts.txt", "0.25")
    heated = ["kernels=heated.py", "files=[tables/*.txt]", "step=[model.step(), heat(model)]"]
    for job, first, changes, name in [
        ("plate.yaml", [*heated, "steps=25"], [*heated, "sweep.conductivity=[0.5, 2]"], "series"),
        ("basin.yaml", ["until.time=300"], ["sweep.drag=[1e-4, 1e-2]"], "gauges"),
    ]:
        parent = ti_flows.run(job, [*first, f"output={s3}/{name}/first"], local=True, dask=address).output
        assert_same(parent, run_here(job, *first))
        then = [*changes, f"continue_from={parent}"]
        output = ti_flows.run(job, [*then, f"output={s3}/{name}/then"], local=True, dask=address).output
        assert_same(output, run_here(job, *then), name)
