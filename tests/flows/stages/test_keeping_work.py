"""Branching from another run, replacing an output, and what a run says of its loops."""

import json
import shutil

import pytest
import ti_flows
from ti_flows import store
from ti_flows.cli import main

from tests.flows.helpers import assert_counter, counter_after, eventually, wait_for_checkpoint
from tests.flows.store.driver import files


def run(*overrides, **options):
    return ti_flows.run("counter.yaml", overrides, local=True, **options)


def test_a_branch_is_extended_after_its_parent_has_gone_on_or_gone(folder):
    branch = "arrays.x.from=out", "output=branch"
    run()
    run(*branch, "steps=2")
    for steps in (20, 30):
        run(f"steps={steps}")
    assert "started from step 10" in ti_flows.check("counter.yaml", branch).warnings[0]
    assert run(*branch, "steps=3").first_step == 2
    assert store.status("branch").record()["from"] == {"x": f"{folder.path}/out/checkpoints/step-10/x"}
    shutil.move("out", "elsewhere")
    assert run(*branch, "steps=4").first_step == 3
    assert (ti_flows.open("branch").x[-1] == counter_after(14)).all()
    shutil.move("elsewhere", "out")
    run(*branch, "steps=4", overwrite=True)
    assert (ti_flows.open("branch").x[-1] == counter_after(34)).all()


def test_starting_from_an_unfinished_run_draws_a_warning(folder):
    process = folder.start("ti_flows", "run", "counter.yaml", "steps=1e15", "--local")
    wait_for_checkpoint("out")
    process.end()
    [warning] = ti_flows.check("counter.yaml", ["arrays.x.from=out", "output=branch"]).warnings
    assert (
        f"is unfinished, or kept no last checkpoint, so x starts from its step {store.read_head('out').step:,}"
        in warning
    )


def test_overwrite_deletes_nothing_until_every_point_has_been_checked(folder):
    run("sweep.add=[1, 2]")
    (folder.path / "link").symlink_to("out/add=2")
    before = files("out")
    for overrides, message in {
        ("sweep.add=[1, 2]", "arrays.x.from=out/add=2"): "its own output",
        ("sweep.add=[3]", "arrays.x.from=link/checkpoints/latest/x"): "its own output",
        ("arrays.x.from=out/add=1/../add=2",): "its own output",
        ("sweep.add=[1, 2]", "arrays.x.from=missing.npy"): "missing.npy",
        ("sweep.add=[1, -1]",): "uint32 cannot hold",
    }.items():
        with pytest.raises(ti_flows.JobError, match=message):
            run(*overrides, overwrite=True)
        assert files("out") == before


def test_overwrite_spares_an_output_that_another_job_of_the_command_reads(folder, capsys):
    run()
    text = (folder.path / "counter.yaml").read_text()
    folder.write("later.yaml", text.replace("from: 7", "from: out").replace("output: out", "output: later"))
    assert main(["run", "counter.yaml", "later.yaml", "--overwrite", "--local"]) == 2
    assert "an output that this command replaces" in capsys.readouterr().err
    assert_counter("out", 10)


def test_snapshots_beyond_the_last_checkpoint_are_not_dropped_for_fewer_steps(folder):
    overrides = "save.every=10", "checkpoint.every=1h"
    process = folder.start("ti_flows", "run", "counter.yaml", *overrides, "steps=1e15", "--local")
    eventually(lambda: (head := store.read_head("out")) and head.series.count > 2, "snapshots")
    process.end()
    before = store.read_head("out")
    with pytest.raises(ti_flows.JobError, match=f"already at step {before.series.last_step}"):
        run(*overrides)
    assert store.read_head("out") == before


def test_loops_that_end_at_their_max_are_counted_across_attempts_and_reported(folder, capsys, caplog):
    kernels = """
import ti_runtime as ti

@ti.kernel
def improve(x: ti.types.ndarray(), unsettled: ti.types.ndarray(), goal: ti.i32):
    x[None] += 1
    unsettled[None] = x[None] < goal
"""
    job = {
        "kernels": folder.write("k.py", kernels),
        "params": {"goal": 35},
        "arrays": {"x": {"dtype": "i32", "shape": []}, "unsettled": {"dtype": "i32", "shape": [], "from": 1}},
        "step": [{"repeat_while": "unsettled", "max": 8, "do": ["improve(x, unsettled, goal)"]}],
        "output": "out",
    }
    for steps, count in [(3, 3), (9, 35 // 8), (9, 35 // 8)]:
        [warning] = ti_flows.run(job | {"steps": steps}, local=True).warnings
        assert f"`unsettled` ended at its max with the flag still set, {count} times" in warning
    assert "`unsettled` ended at its max" in caplog.text
    assert main(["status", "out"]) == 0
    assert warning in capsys.readouterr().out
    assert main(["status", "out", "--json"]) == 0
    assert '"capped": {"unsettled": 4}' in json.dumps(json.loads(capsys.readouterr().out))
    points = ti_flows.run(job | {"steps": 9, "output": "sweep", "sweep": {"goal": [20, 8]}}, local=True).points
    assert ["2 times" in "".join(points[0].warnings), points[1].warnings] == [True, ()]
