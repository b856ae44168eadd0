"""`TI_FUZZ_SEEDS=20` kills twenty pipelines in place of one."""

import os
import random
import signal
import time
from pathlib import Path

import pytest
import ti_flows
from ti_flows import store
from ti_flows.cli import main

from tests.flows.helpers import PATIENCE, wait_for_checkpoint

# The pauses give a kill the same room to land in on any machine. They are left out of the unbroken run.
PAUSE = """
import os, pathlib, time

def pause(seconds):
    time.sleep(seconds * ("PAUSES" in os.environ))

def total(results):
    pathlib.Path("summing").touch()
    pause(0.5)
    return results.x.astype("u8").sum("cell")
"""
SPIN_UP = """
extends: counter.yaml
step: ["advance(x, add)", "pause(0.02)"]
steps: 40
save: {every: 5}
checkpoint: {every: 3}
output: runs/warm
"""
STUDY = """
extends: warm.yaml
needs: {warm: warm.yaml}
arrays: {x: {from: warm}}
steps: 20
sweep: {seeds: 2}
after: counter.py:total
output: runs/study
"""
STAGES = {
    "runs/warm/series.zarr/zarr.json": lambda: not store.read_head("runs/warm").finished,
    "runs/study/seed=0/series.zarr/zarr.json": lambda: ti_flows.open("runs/study").status[1].item() != "finished",
    "summing": lambda: not Path("runs/study/after.json").exists(),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("TI_FUZZ_SEEDS", "1").rpartition(":")[2])))
def test_a_pipeline_that_is_killed_at_random_in_each_stage_ends_with_the_bits_of_an_unbroken_one(folder, seed):
    folder.edit("counter.py", "1664525 + add", "1664525 + add + ti.random(ti.u32)")
    folder.write("counter.py", Path("counter.py").read_text() + PAUSE)
    folder.write("warm.yaml", SPIN_UP)
    folder.write("study.yaml", STUDY)
    ti_flows.run("study.yaml", local=True)
    Path("runs").rename("unbroken")
    Path("summing").unlink()

    moments = random.Random(seed)
    for sign, is_unfinished in STAGES.items():
        process = folder.start("ti_flows", "run", "study.yaml", "--local", env={"PAUSES": "1"})
        deadline = time.monotonic() + PATIENCE
        while not Path(sign).exists():
            assert process.popen.poll() is None and time.monotonic() < deadline
            time.sleep(0.005)
        time.sleep(moments.uniform(0, 0.45))
        assert (process.end(), is_unfinished()) == (-signal.SIGKILL, True)
        assert main(["verify", "runs"]) == 0

    assert [stage.status for stage in ti_flows.run("study.yaml", local=True).stages] == ["unchanged"] * 2 + [
        "completed"
    ]
    for output, name in (("warm", "series"), ("study", "series"), ("study", "after")):
        assert ti_flows.open(f"runs/{output}", name).equals(ti_flows.open(f"unbroken/{output}", name))
    assert store.read_head("runs/warm").epoch == 2


def test_ctrl_c_checkpoints_the_running_stage_and_begins_no_other(folder):
    folder.write("top.yaml", "extends: heat.yaml\nneeds: {long: {job: counter.yaml, steps: 1e15}}")
    process = folder.start("ti_flows", "run", "top.yaml", "--local")
    wait_for_checkpoint("out")
    assert "long (one run): may run: another command is running it" in ti_flows.check("top.yaml").plan
    process.press_ctrl_c()
    assert (process.wait(), store.read_head("out").state, Path("runs").exists()) == (130, "stopped", False)
