"""Stops, kills, damage, more seeds and more steps. `TI_FUZZ_SEEDS=20` kills twenty ensembles of each kind."""

import os
import random
import signal
import threading
import time
from pathlib import Path

import pytest
import ti_flows
from ti_flows import stages, stepping, store
from ti_flows.cli import main
from ti_flows.ensembles import batched, runner

from tests.flows.ensembles.walkers import run
from tests.flows.helpers import eventually

RAGGED = {"clock": "t", "until": {"time": 9, "flag": "far"}, "save.every": {"time": 2}, "params.limit": 500}
REDUCED = {"save.reduce": ["mean", "std", "max"], "ensemble.seeds": 5}
IN_TURN = {"step.3": "pause()", "ensemble.seeds": 2}


def assert_same(output, other):
    assert ti_flows.open(output).load().equals(ti_flows.open(other).load())
    assert main(["verify", output]) == 0


def stopped_after(changes, slices, monkeypatch):
    """Whether it had to stop."""
    stop, report, left = threading.Event(), runner.EnsembleRunner._report, iter(range(slices))

    def counting(self):
        if next(left, None) is None:
            stop.set()
        return report(self)

    with monkeypatch.context() as patch:
        patch.setattr(runner.EnsembleRunner, "_report", counting)
        job = ti_flows.load("walk.yaml", changes)
        try:
            stages.run(stages.compile(stages.build(job)), stages.Options(stop=stop), lambda *_: None)
        except stepping.Stopped:
            return True
        finally:
            stages.end_call()
    return False


@pytest.mark.parametrize(
    "changes", [{}, RAGGED, RAGGED | REDUCED, IN_TURN], ids=["plain", "ragged", "reduced", "in turn"]
)
def test_stopping_again_and_again_ends_with_the_bits_of_an_unbroken_run(changes, small_groups, monkeypatch):
    whole, stops = run(changes | {"output": "whole"}), 0
    while stopped_after(changes, 3, monkeypatch):
        stops += 1
        data = ti_flows.open("runs/walk")
        assert set(data.status.values.flat) <= {"finished", "stopped", "pending"} and "stopped" in data.status
        if "x" in data and not changes.get("clock"):
            expected = whole.open().visits.isel(step=slice(data.sizes["step"]))
            assert ((data.visits == expected) | data.visits.isnull()).all()
    assert stops > 1
    assert_same("runs/walk", "whole")
    assert store.read_head("runs/walk").capped == store.read_head("whole").capped


def test_a_stop_on_a_gpu_or_on_s3_resumes(arch, output, monkeypatch):
    changes = RAGGED | {"arch": arch, "output": output}
    run(changes | {"output": "whole"})
    assert stopped_after(changes, 3, monkeypatch)
    run(changes)
    assert_same(output, "whole")


@pytest.mark.parametrize("seed", range(int(os.environ.get("TI_FUZZ_SEEDS", "1").rpartition(":")[2])))
@pytest.mark.parametrize("words", [["steps=9000", "save.every=70"], ["step.3=pause()", "steps=40", "save.reduce=std"]])
def test_kills_at_random_lose_nothing(folder, seed, words):
    words, moments = [*words, "checkpoint.every=9"], random.Random(seed)
    ti_flows.run("walk.yaml", [*words, "output=whole", "checkpoint.every=1h"], local=True)
    for epoch in (1, 2):
        process = folder.start("ti_flows", "run", "walk.yaml", *words, "--local", env={"PAUSES": "1"})
        eventually(lambda epoch=epoch: (head := store.read_head("runs/walk")) and head.epoch == epoch, "the claim")
        time.sleep(moments.uniform(0, 0.4))
        assert (process.end(), store.status("runs/walk").state) == (-signal.SIGKILL, "interrupted")
        assert main(["verify", "runs/walk"]) == 0
        assert set(ti_flows.open("runs/walk").load().status.values.flat) <= {"finished", "interrupted", "pending"}
    ti_flows.run("walk.yaml", [*words, "checkpoint.every=1h"], local=True)
    assert_same("runs/walk", "whole")


@pytest.mark.parametrize("changes", [{}, RAGGED | REDUCED, {"checkpoint": False}])
def test_seeds_are_added_to_a_finished_ensemble_and_only_those_run(changes, output, capsys, folder):
    folder.edit(
        "walk.py",
        "    for i in x:\n        x[i] = ti.random()",
        "    print('new')\n    for i in x:\n        x[i] = ti.random()",
    )
    run(changes | {"ensemble.seeds": 2, "output": output})
    capsys.readouterr()
    assert run(changes | {"ensemble.seeds": 70, "output": output}).members == 140
    assert capsys.readouterr().out.count("new") == 136
    whole = run(changes | {"ensemble.seeds": 70, "output": "whole"}).open()
    if "save.reduce" not in changes:
        assert_same(output, "whole")
    for name, values in whole.items():
        assert ti_flows.open(output)[name].values == pytest.approx(values.values, rel=1e-12, nan_ok=True)


def test_more_steps_go_on_from_the_members_state_and_later_seeds_have_the_same_snapshots():
    run({"steps": 6})
    result = run({"steps": 9})
    assert (result.first_step, result.open().step.values.tolist()) == (6, [0, 4, 6, 8, 9])
    data = run({"steps": 9, "ensemble.seeds": 4}).open()
    every = run({"steps": 9, "ensemble.seeds": 4, "save.every": 1, "output": "all"}).open()
    assert data.x.values.tobytes() == every.x.values[:, :, [0, 4, 6, 8, 9]].tobytes()
    with pytest.raises(ti_flows.JobError, match="has not kept the state of every member"):
        run({"steps": 12, "ensemble.seeds": 4})


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"ensemble.seeds": 2}, "ensemble.seeds: this job's do not begin with the store's 3"),
        ({"ensemble.seeds": [0, 2, 1, 3]}, "ensemble.seeds: this job's do not begin"),
        ({"ensemble.rate": [0.5, 3]}, r"ensemble.rate: \[0.5, 2.0\] in the store, \[0.5, 3.0\] in this job"),
        ({"derived.half": "rate * rate"}, "derived.half"),
        ({"params.limit": 7}, "params.limit: 400 in the store"),
        ({"save.reduce": "mean"}, "save.reduce: absent in the store"),
        ({"ensemble": None}, "ensemble: rate, seed in the store, absent in this job"),
        ({"steps": 5}, "holds an ensemble with steps: 11, and not 5"),
    ],
)
def test_another_job_is_refused_and_overwrite_replaces_the_store(changes, said):
    before = run().open().load()
    for accept in (False, True):
        with pytest.raises(ti_flows.JobError, match=said):
            run(changes, accept_changes=accept)
    assert ti_flows.open("runs/walk").equals(before)
    run(changes, overwrite=True), run(changes | {"output": "new"})
    assert_same("runs/walk", "new")
    assert len(list(Path("runs/walk").rglob("*"))) == len(list(Path("new").rglob("*")))


def test_a_formula_that_agrees_for_the_first_member_alone_is_another_job():
    changes = {"ensemble.rate": [0, 1], "derived": {"half": "rate * share", "share": "1 / 2"}}
    run(changes)
    with pytest.raises(ti_flows.JobError, match=r"derived\.share"):
        run(changes | {"derived.share": "1 / 3"})


def test_a_run_goes_on_with_a_new_print_and_with_more_memory(folder, monkeypatch):
    run(RAGGED | {"output": "whole"})
    with monkeypatch.context() as patch:
        patch.setattr(batched, "GROUP_BYTES", {"cpu": 1})
        assert stopped_after(RAGGED, 2, monkeypatch) and "too large" in store.read_head("runs/walk").ensemble.in_turn
    folder.edit("walk.py", "    busy[None] = 1", "    busy[None] = 1\n    print(other[0])")
    folder.edit("walk.py", "visits.fill(3)", "visits.fill(3)\nother = ti.field(ti.i32, 1)")
    run(RAGGED)
    assert_same("runs/walk", "whole")


def test_an_edit_to_what_only_another_member_compiles_is_another_job(folder):
    folder.edit("walk.py", "x[1] += size", "if ti.static(size > 1):\n        x[1] += 5")
    run(changes := {"step.3": "jump(x, rate)", "ensemble.seeds": 1})
    folder.edit("walk.py", "+= 5", "+= 6")
    with pytest.raises(ti_flows.JobError, match="the Python code has changed"):
        run(changes)


def test_verify_finds_damage_and_a_damaged_checkpoint_is_passed_over(monkeypatch, capsys):
    run({"output": "whole"})
    assert stopped_after({"checkpoint.every": 2}, 5, monkeypatch)
    newest = store.read_head("runs/walk").checkpoints[-1].python.path
    Path(f"runs/walk/{newest}/c.0").write_bytes(b"junk")
    assert main(["verify", "runs/walk"]) == 1
    assert "The one before it is used" in str(run())
    assert_same("runs/walk", "whole")
    chunk = next(Path("runs/walk/series.zarr/x").glob("c.*"))
    run({"output": "other", "params.push": [1, 0]})
    for spoil in (lambda: chunk.write_bytes(Path("other", *chunk.parts[2:]).read_bytes()), chunk.unlink):
        spoil()
        assert main(["verify", "runs/walk"]) == 1 and "series.zarr/x" in capsys.readouterr().out
    assert "All members start again" in str(run({"ensemble.seeds": 4}))
    run({"ensemble.seeds": 4, "output": "whole"})
    assert_same("runs/walk", "whole")
