"""Jobs from the cells of a real Jupyter kernel, which all of these tests share."""

import os
import re
import textwrap
from contextlib import contextmanager

import numpy as np
import pytest
import ti_flows
from jupyter_client import KernelManager

from tests.flows.helpers import PATIENCE, assert_counter, wait_for_checkpoint

pytestmark = pytest.mark.xdist_group("prefect")

SETUP = """
import numpy as np, ti_flows, ti_runtime as ti
ti.init(ti.cpu)
mine = ti.ndarray(ti.u32, 4)
FACTOR = 1664525

@ti.func
def mixed(x, add):
    return x * FACTOR + add
"""
KERNEL = """
@ti.kernel
def advance(x: ti.types.ndarray(dtype=ti.u32), add: ti.u32):
    for i in x:
        x[i] = mixed(x[i], add)

job = {
    "name": "counter", "arch": "cpu", "kernels": globals(), "params": {"add": 1}, "steps": 10, "save": {},
    "arrays": {"x": {"from": np.full(2048, 7, "u4")}}, "step": ["advance(x, add)"], "checkpoint": {"every": "0.2s"},
}
"""


class Notebook:
    def __init__(self, manager, client, path):
        self.manager, self.client, self.path = manager, client, path

    def send(self, code):
        return self.client.execute(textwrap.dedent(code).strip(), stop_on_error=False)

    def outputs(self, sent):
        """The contents of the cell's messages, by their type."""
        found = {}
        while found.get("status", [{}])[-1].get("execution_state") != "idle":
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") == sent:
                found.setdefault(message["msg_type"], []).append(message["content"])
        return found

    def run(self, code):
        found = self.outputs(self.send(code))
        assert "error" not in found, "\n".join(found["error"][0]["traceback"])
        return found

    def shown(self, code):
        return self.run(code)["execute_result"][0]["data"]


@contextmanager
def started(path, url=""):
    manager = KernelManager(ip="127.0.0.1", connection_file=str(path / "kernel.json"))
    own = {"IPYTHONDIR": str(path / "ipython"), "TMPDIR": str(path), "PREFECT_API_URL": url}
    manager.start_kernel(cwd=path, env=os.environ | own)
    client = manager.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        yield Notebook(manager, client, path)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory, shared_server):
    with started(tmp_path_factory.mktemp("notebook"), shared_server.url) as made:
        made.run(SETUP)
        made.run(KERNEL)
        yield made


def test_a_run_shows_a_bar_and_a_table_and_leaves_the_notebooks_arrays(notebook):
    notebook.run("advance(mine, 5)")
    found = notebook.run("ti_flows.run(job, {'output': 'plain'}, local=True, progress=True)")
    assert_counter(notebook.path / "plain", 10)
    [bar], shown = found["display_data"], found["execute_result"][0]["data"]
    last = [bar, *found.get("update_display_data", [])][-1]
    assert last["transient"] == bar["transient"] and '<progress value="1.0000">' in last["data"]["text/html"]
    assert "stream" not in found
    assert shown["text/plain"] == f"<Result counter: completed at step 10, in {notebook.path / 'plain'}>"
    assert "0 to 10" in shown["text/html"]
    assert notebook.shown("advance(mine, 1); int(mine[0])")["text/plain"] == str(5 * 1664525 + 1)


def test_an_interrupt_checkpoints_and_a_new_kernel_resumes(notebook, tmp_path):
    output = notebook.path / "long"
    sent = notebook.send("ti_flows.run(job, {'output': 'long', 'steps': 10**12}, local=True)")
    wait_for_checkpoint(output)
    notebook.manager.interrupt_kernel()
    found = notebook.outputs(sent)
    assert found["error"][0]["ename"] == "KeyboardInterrupt"
    said = "".join(each["text"] for each in found["stream"])
    step = int(re.search(r"step ([\d,]+)", said)[1].replace(",", ""))
    assert notebook.shown("mine.fill(3); int(mine[0])")["text/plain"] == "3"
    with started(tmp_path) as other:
        for cell in ("x = add = 'unrelated'", SETUP + KERNEL):
            other.run(cell)
        code = f"ti_flows.run(job, {{'output': {str(output)!r}, 'steps': {step + 5}}}, local=True).first_step"
        assert other.shown(code)["text/plain"] == str(step)
    assert_counter(output, step + 5)


def test_a_run_under_prefect_works_within_the_kernels_event_loop(notebook, server):
    notebook.run("import asyncio; asyncio.get_running_loop()\nti_flows.run(job, {'name': 'from-a-cell'})")
    assert_counter(notebook.path / "runs/from-a-cell", 10)
    [run] = server.call("POST", "/flow_runs/filter", flows={"name": {"any_": ["from-a-cell"]}})
    assert run["state_type"] == "COMPLETED"


def test_a_sweep_of_cells_runs_in_other_processes(notebook):
    code = "ti_flows.run(job, {'output': 'swept', 'sweep.add': [2, 3]}, local=True, workers=2, progress=True)"
    found = notebook.run(code)
    assert "2 completed" in found["execute_result"][0]["data"]["text/plain"]
    assert "point 2 of 2" in [*found["display_data"], *found.get("update_display_data", [])][-1]["data"]["text/plain"]
    expected = np.array([7, 7], "u4")
    for _ in range(10):
        expected = expected * 1664525 + np.array([2, 3], "u4")
    np.testing.assert_array_equal(ti_flows.open(notebook.path / "swept").x[:, -1, 0], expected)


def test_an_error_names_the_cell_and_its_line(notebook):
    number = notebook.run("pass\n@ti.kernel\ndef wrong():\n    absent()")["execute_input"][0]["execution_count"]
    [error] = notebook.outputs(notebook.send("ti_flows.check(job, {'step': ['wrong()']})"))["error"]
    assert error["ename"] == "JobError" and f'File "Cell In[{number}]", line 4, in wrong' in error["evalue"]
