import os
import re
import shutil
import signal
import time

import numpy as np
import psutil
import pytest
import ti_flows
from ti_flows import store
from ti_flows.cli import main

from tests.flows.helpers import (
    assert_counter,
    counter_after,
    eventually,
    have_ended,
    heat_after,
    wait_for_checkpoint,
    with_time_to_step,
)


def sweep(job, text, *overrides, **options):
    return ti_flows.run(job, [f"sweep={text}", *overrides], local=True, **options)


def statuses(result):
    return [point.status for point in result.points]


def test_a_failed_point_is_named_the_rest_run_and_running_again_does_only_what_is_missing(folder, capsys):
    assert main(["run", "heat.yaml", "sweep.alpha=[0.1,1e30,0.2]", "--local"]) == 1
    summary = capsys.readouterr().out
    assert "3 points: 2 completed, 1 failed" in summary
    assert "heat alpha=1e+30 failed: " in summary
    results = ti_flows.open("runs/heat")
    assert results.status.values.tolist() == ["finished", "failed", "finished"]
    assert results.u.sel(alpha=1e30, step=4).isnull().all()

    assert statuses(sweep("heat.yaml", "{alpha: [0.05, 0.1, 0.2]}")) == ["completed", "unchanged", "unchanged"]
    results = ti_flows.open("runs/heat")
    assert (results.u.dims, results.u.units) == (("alpha", "step", "y", "x"), "K")
    for alpha in (0.05, 0.1, 0.2):
        np.testing.assert_allclose(results.u.sel(alpha=alpha, step=4), heat_after(4, 16, alpha), atol=1e-4)

    # A new axis keeps the points that are already there.
    assert statuses(sweep("heat.yaml", "{seeds: 2, alpha: [0.1]}")) == ["unchanged", "completed"]


def test_zipped_points_of_unequal_shapes_open_lazily_as_one_dataset(folder):
    sweep("heat.yaml", "{zip: {n: [16, 8], alpha: [0.1, 0.2]}, seeds: 2}", "save.every=2", workers=2)
    results = ti_flows.open("runs/heat")
    assert dict(results.u.sizes) == {"point": 2, "seed": 2, "step": 3, "y": 16, "x": 16}
    shutil.rmtree("runs/heat/alpha=0.1,n=16,seed=0")  # Reading the other points must not touch this one.
    small = results.u.sel(n=8, seed=1, step=2).squeeze()
    np.testing.assert_allclose(small[:8, :8], heat_after(2, 8), atol=1e-4)
    assert small[8:].isnull().all()
    picked = results.u.isel(point=0, seed=1, step=[2, 0], y=slice(None, None, -3), x=7)
    np.testing.assert_allclose(picked, [heat_after(step, 16, 0.1)[::-3, 7] for step in (4, 0)], atol=1e-4)
    assert ti_flows.open("runs/heat").status.values.tolist() == [["pending", "finished"], ["finished"] * 2]


def test_a_point_equals_the_same_job_run_alone_and_points_share_the_loaded_kernels(folder):
    folder.edit("counter.py", "1664525 + add", "1664525 + add + ti.random(ti.u32) + total[None]\n    total[None] += 1")
    folder.edit("counter.py", "@ti", "total = ti.field(ti.u32, ())\nopen('loads', 'a').write('.')\n\n@ti")
    sweep("counter.yaml", "{seeds: 3, add: [1, 2]}")
    assert (folder.path / "loads").read_text() == "..."  # To check the job, and in the worker with two seeds.
    ti_flows.run("counter.yaml", ["seed=2", "params.add=2", "output=alone"], local=True)
    x, alone = ti_flows.open("out").x, ti_flows.open("alone")
    assert (x.sel(seed=2, add=2) == alone.x).all()
    assert (x.sel(seed=1, add=2, step=10) != alone.x[-1]).any()
    assert (x.dtype, alone.status.item()) == (np.uint32, "finished")


def test_a_different_job_cannot_add_points_to_a_sweep_until_it_is_overwritten(folder):
    sweep("counter.yaml", "{add: [1, 2]}")
    folder.write("out/notes.txt", "mine")
    with pytest.raises(ti_flows.JobError, match="seed: 0 in the store, 5 in this job"):
        sweep("counter.yaml", "{add: [3]}", "seed=5")
    with pytest.raises(ti_flows.JobError, match="holds a sweep"):
        ti_flows.run("counter.yaml", local=True)
    ti_flows.run("counter.yaml", local=True, overwrite=True)
    with pytest.raises(ti_flows.JobError, match="holds a single run"):
        sweep("counter.yaml", "{add: [3]}")
    sweep("counter.yaml", "{add: [3]}", "seed=5", overwrite=True)
    assert [path.parts[-3] for path in folder.path.glob("out/**/series.zarr/zarr.json")] == ["add=3"]
    assert (folder.path / "out/notes.txt").read_text() == "mine"


def test_a_bad_value_at_any_point_is_refused_before_the_first_runs(folder):
    with pytest.raises(ti_flows.JobError, match="-1, which uint32 cannot hold"):
        sweep("counter.yaml", "{add: [1, -1]}")
    assert not (folder.path / "out").exists()


def test_several_jobs_run_from_one_command_even_if_one_kills_its_process(folder, capsys):
    source = (folder.path / "counter.py").read_text()
    dying = f"{source}\nimport os\nif os.getpid() != {os.getpid()}:\n    os._exit(9)\n"
    for name, text in {"dying": dying, "wild": source.replace("x[i] = x", "x[i] = x[i + ti.i64(1 << 50)] + x")}.items():
        folder.write(f"{name}.py", text)
        folder.write(f"{name}.yaml", (folder.path / "counter.yaml").read_text().replace("counter", name))
        folder.edit(f"{name}.yaml", "output: out", f"output: {name}")
    assert main(["run", "dying.yaml", "wild.yaml", "counter.yaml", "heat.yaml", "steps=6", "arch=cpu", "--local"]) == 1
    printed = capsys.readouterr().out
    assert "dying failed: Its process died" in printed
    assert re.search("wild failed: .*Illegal memory access in", printed)
    assert_counter("out", 6)
    np.testing.assert_allclose(ti_flows.open("runs/heat").u[-1], heat_after(6, 16), atol=1e-4)


@pytest.mark.parametrize(("how", "code"), [("Ctrl-C", 130), (signal.SIGKILL, -9), (signal.SIGUSR1, 75)])
def test_workers_checkpoint_and_end_when_their_parent_is_stopped(folder, how, code):
    process = folder.start("ti_flows", "run", "counter.yaml", "sweep.add=[1,2]", "steps=1e15", "--local")
    wait_for_checkpoint("out/add=1")
    with pytest.raises(ti_flows.JobError, match="process"):
        sweep("counter.yaml", "{add: [5]}")
    children = psutil.Process(process.pid).children()
    if how == "Ctrl-C":
        process.press_ctrl_c()
    else:
        process.popen.send_signal(how)
    assert process.wait() == code
    eventually(lambda: have_ended(children), "the workers to end", 60)
    assert "Traceback" not in process.text
    assert ti_flows.open("out").status.values.tolist() == ["stopped", "pending"]


def test_a_sweep_stops_at_its_time_limit_and_starts_no_more_points(folder, capsys):
    def run(seconds):
        assert main(["run", "counter.yaml", "sweep.add=[1,2]", "steps=1e15", "--local", f"--max-time={seconds}"]) == 75
        return capsys.readouterr().err

    assert "after 0 of 2 points" in with_time_to_step(run, 6)
    assert ti_flows.open("out").status.values.tolist() == ["stopped", "pending"]


def test_a_second_ctrl_c_ends_the_workers_of_a_step_that_never_ends(folder):
    endless = "    while add > 0:\n        x[0] = ti.u32(9 * ti.sin(ti.f32(x[0])) + 9)\n    for i in x:"
    folder.edit("counter.py", "    for i in x:", endless)
    process = folder.start("ti_flows", "run", "counter.yaml", "sweep.add=[1,2]", "--local")
    eventually(lambda: (head := store.read_head(str(folder.path / "out/add=1"))) and head.series.count, "step 0")
    children = psutil.Process(process.pid).children()

    def has_given_up():
        process.press_ctrl_c()
        time.sleep(1.5)
        return process.popen.poll() is not None

    eventually(has_given_up, "the command to end")
    assert process.wait() == 130
    assert "Traceback" not in process.text
    eventually(lambda: have_ended(children), "the workers to end", 10)


def test_where_there_is_a_gpu_only_other_processes_load_a_sweeps_kernels(folder):
    """Loading them is what starts CUDA. The list of GPUs comes from a script that answers as nvidia-smi does."""
    (folder.path / folder.write("bin/nvidia-smi", "#!/bin/sh\necho GPU-a\n")).chmod(0o755)
    note = "print(os.getpid(), os.environ['CUDA_VISIBLE_DEVICES'], file=open('loads', 'a'), flush=True)"
    folder.edit("counter.py", "@ti", f"import os\n{note}\n\n@ti")
    env = {"PATH": f"{folder.path}/bin:{os.environ['PATH']}", "TI_FLOWS_LOCK_DIR": str(folder.path)}
    env["CUDA_VISIBLE_DEVICES"] = None
    command = ["ti_flows", "run", "counter.yaml", "arch=auto", "--local"]
    refused = folder.start(*command, "sweep.add=[1,-1]", env=env)
    assert (refused.wait(), "which uint32 cannot hold" in refused.text) == (2, True)
    process = folder.start(*command, "sweep.add=[1,2]", env=env)
    assert process.wait() == 0
    assert_counter("out/add=2", 10, add=2)
    loads = dict(map(str.split, (folder.path / "loads").read_text().splitlines()))
    assert {str(refused.pid), str(process.pid)}.isdisjoint(loads)
    assert set(loads.values()) == {"GPU-a"}


def test_a_sweep_runs_and_opens_on_s3(folder, s3):
    sweep("counter.yaml", "{add: [1, 2], seeds: 1}", f"output={s3}")
    assert sweep("counter.yaml", "{add: [1, 2], seeds: 1}", f"output={s3}").status == "unchanged"
    assert (ti_flows.open(s3).x.sel(add=2, step=10) == counter_after(10, 2)).all()
    assert store.read_head(f"{s3}/add=1,seed=0").finished
