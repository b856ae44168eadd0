"""Which processes hold the GPU, and when."""

import os
import threading
from pathlib import Path

import pytest
import ti_flows
from ti_flows import gpus

from tests.flows.helpers import assert_counter, eventually, store_of, wait_for_checkpoint
from tests.runtime.conftest import needs_gpu

pytestmark = [pytest.mark.xdist_group("prefect"), needs_gpu]


@pytest.fixture
def one_gpu(folder):
    return {gpus.VISIBLE: gpus.visible()[0], "TI_FLOWS_LOCK_DIR": str(folder.path)}


def has_started_cuda(pid):
    """Starting CUDA opens the driver's devices. In a container, nvidia-smi may list no processes."""
    return any(os.path.realpath(link).startswith("/dev/nvidia") for link in Path(f"/proc/{pid}/fd").iterdir())


def test_a_deployed_run_waits_for_the_gpu_that_another_has(folder, server, one_gpu):
    serving = folder.start("ti_flows", "serve", "counter.yaml", "name=queued", "arch=cuda", env=one_gpu)
    serving.wait_for("Serving at")
    first = server.trigger("queued", steps=10**15)
    assert has_started_cuda(wait_for_checkpoint(store_of(first, "out")).attempt.writer.pid)
    second = server.trigger("queued", params={"add": 2})
    eventually(lambda: "Every GPU is in use" in server.logs(second), "the second run to wait")
    assert server.task_states(second) == []
    assert not has_started_cuda(serving.pid)

    server.set_state(first, "CANCELLING")
    ends = [server.wait_for_state(run, kind) for run, kind in ((first, "CANCELLED"), (second, "COMPLETED"))]
    assert ends[0]["timestamp"] < ends[1]["timestamp"]
    assert_counter(store_of(second, "out"), 10, add=2)
    serving.press_ctrl_c()
    assert serving.wait() == 0


@pytest.mark.parametrize("options", [["--local"], ["--workers", 2]], ids=["local", "two workers under Prefect"])
def test_a_sweeps_parent_has_no_cuda_context(folder, server, one_gpu, options):
    words = ["counter.yaml", "name=parent", "arch=cuda", "sweep.add=[1,2]", "steps=1e15", *options]
    parent = folder.start("ti_flows", "run", *words, env=one_gpu)
    assert has_started_cuda(wait_for_checkpoint("out/add=1").attempt.writer.pid)
    assert not has_started_cuda(parent.pid)
    parent.press_ctrl_c()
    assert parent.wait() == 130


def test_a_run_in_this_process_uses_the_gpu_that_it_claimed(folder, monkeypatch):
    """A second GPU, which is listed first and is busy, exists only in the list."""
    if len(gpus._installed()) > 1:
        pytest.skip("it would move the tests that follow to another GPU")
    [ours] = gpus._installed()
    monkeypatch.delenv(gpus.VISIBLE, raising=False)
    monkeypatch.setenv("TI_FLOWS_LOCK_DIR", str(folder.path))
    monkeypatch.setattr(gpus, "_installed", lambda: ("GPU-absent", ours))
    monkeypatch.setattr(gpus, "_claim", gpus._Claim())
    stop = threading.Event()
    with gpus.for_child(stop, pytest.fail), gpus.reserved("cuda", stop, pytest.fail):
        ti_flows.run("counter.yaml", {"arch": "cuda"}, local=True)
    assert_counter("out", 10)
    assert (gpus.claimed(), os.environ.get(gpus.VISIBLE)) == (ours, None)

    gpus._claim.gpu = "GPU-absent"
    with pytest.raises(ti_flows.RunError, match="CUDA does not show GPU-absent"):
        ti_flows.run("counter.yaml", {"arch": "cuda", "output": "other"}, local=True)
