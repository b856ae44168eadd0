import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from ti_flows import store
from ti_flows.cli import main

from tests.flows.helpers import counter_after, heat_after
from tests.flows.pipelines.studies import assert_peaks, ends


def run(job, *overrides, **options):
    return ti_flows.run(job, overrides, local=True, **options)


def refusal(job, *overrides, **options):
    with pytest.raises(ti_flows.JobError) as caught:
        run(job, *overrides, **options)
    return str(caught.value)


def contents(folder="runs"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_study_runs_once_and_then_only_what_is_missing_or_stale(study, capsys):
    plan = ti_flows.check("study.yaml").plan
    assert "warm (one run): would run" in plan and "study.after (peaks, after study): would run" in plan
    assert not Path("runs").exists()

    assert ends(run("study.yaml")) == dict.fromkeys(["warm", "study", "study.after"], "completed")
    assert_peaks()
    assert main(["status", "runs/study/alpha=0.1", "--json"]) == 0
    warm = store.status("runs/spin_up")
    assert json.loads(capsys.readouterr().out)["needs"] == {"warm": {"output": warm.output, "stamp": warm.head.stamp}}

    before = contents()
    assert run("study.yaml").status == run("study.yaml", overwrite=True).status == "unchanged"
    assert contents() == before

    # A spin-up that is made again has the same bits, so what follows from it stands.
    shutil.rmtree("runs/spin_up")
    assert "study (3 points, after warm): may run" in ti_flows.check("study.yaml").plan
    assert list(ends(run("study.yaml")).values()) == ["completed", "unchanged", "unchanged"]

    study.write("runs/study/notes.txt", "mine")
    study.edit("spin_up.yaml", "steps: 20", "steps: 25")
    before = contents()
    assert "stale: warm will change" in ti_flows.check("study.yaml").plan
    assert refusal("study.yaml").startswith(f"1 stage is stale, so nothing was run:\n  study, in {study.path}")
    assert contents() == before
    run("spin_up.yaml")
    assert "warm has changed" in refusal("study.yaml", accept_changes=True)
    before = contents("runs/spin_up")
    assert list(ends(run("study.yaml", overwrite=True)).values()) == ["unchanged", "completed", "completed"]
    assert_peaks(warm_steps=25)
    assert (contents("runs/spin_up"), Path("runs/study/notes.txt").read_text()) == (before, "mine")

    assert "params.alpha: 0.2 in the store, 0.1 in this job" in refusal(
        "study.yaml", "needs.warm.output=runs/spin_up", "needs.warm.params.alpha=0.1"
    )
    assert "its point alpha=0.05 is already at step 30, and this job has steps: 5\n" in refusal("study.yaml", "steps=5")


def write_counter(folder, name, *lines):
    folder.write(f"{name}.yaml", "\n".join(["extends: counter.yaml", f"name: {name}", f"output: {name}", *lines]))


def test_a_shared_job_runs_once_and_a_failure_stops_only_what_depends_on_it(folder):
    meeting = """
import pathlib, time

def meet(mine, other):
    pathlib.Path(mine).touch()
    deadline = time.monotonic() + 100
    while not pathlib.Path(other).exists():
        assert time.monotonic() < deadline, "it ran alone"
        time.sleep(0.02)
    assert not pathlib.Path(mine + ".fault").exists(), "a planted fault"
"""
    folder.write("meeting.py", Path("counter.py").read_text() + meeting)
    for name, other in (("left", "right"), ("right", "left")):
        meets = f"init: meet('{name}.here', '{other}.here')"
        write_counter(
            folder, name, "kernels: meeting.py", meets, "needs: {base: counter.yaml}", "arrays: {x: {from: base}}"
        )
    write_counter(folder, "top", "needs: {left: left.yaml, right: right.yaml}", "arrays: {x: {from: right}}")
    folder.write("left.here.fault", "")
    with pytest.raises(ti_flows.RunError, match="top skipped: left did not finish") as caught:
        run("top.yaml", workers=2)
    assert ends(caught.value.result) == {"base": "completed", "left": "failed", "right": "completed", "top": "skipped"}
    assert "a planted fault" in caught.value.result.error and not Path("top").exists()

    Path("left.here.fault").unlink()
    assert list(ends(run("top.yaml")).values()) == ["unchanged", "completed", "unchanged", "completed"]
    assert (ti_flows.open("top").x[-1] == counter_after(30)).all()
    assert store.read_head("out").epoch == 1
    # No key says how `left` is used, so the job's own code may have read it.
    assert "top: left will change" in refusal("top.yaml", "needs.left.steps=11")


def test_points_start_from_other_points_on_s3(folder, s3):
    write_counter(
        folder,
        "branches",
        "needs: {grid: {job: counter.yaml, sweep: {add: [1, 2]}}}",
        "sweep: {zip: {add: [1, 2], arrays.x.from: [grid/add=1, grid/add=2]}}",
    )
    places = f"needs.grid.output={s3}/grid", f"output={s3}/branches"
    assert run("branches.yaml", *places).ok
    x = ti_flows.open(f"{s3}/branches").x.isel(step=-1, cell=0)
    assert x.x_from.values.tolist() == ["grid/add=1", "grid/add=2"]
    assert x.values.tolist() == [counter_after(20, 1), counter_after(20, 2)]
    # It reads only those two points, which stay as they are.
    assert (
        "branches (2 points, after grid): may run"
        in ti_flows.check("branches.yaml", [*places, "needs.grid.sweep.add=[1,2,3]"]).plan
    )
    assert "grid/add=2 will change" in refusal("branches.yaml", *places, "needs.grid.steps=12")


def test_a_store_that_named_its_input_by_path_joins_a_pipeline_unless_that_has_gone_on(study):
    run("spin_up.yaml")
    alone = "sweep=null", "after=null"
    run("study.yaml", *alone, "needs=null", "arrays.u.from=runs/spin_up")
    run("spin_up.yaml", "continue_from=runs/spin_up", "output=later", "steps=22")
    later = "needs.warm=spin_up.yaml", "continue_from=warm", "output=later", "steps=22"
    assert run("study.yaml", *alone).status == run("spin_up.yaml", *later).status == "unchanged"
    run("spin_up.yaml", "steps=21")
    assert "warm has changed" in refusal("study.yaml", *alone, "needs.warm.steps=21")
    assert "warm has changed" in refusal("spin_up.yaml", *later, "needs.warm.steps=21")
    assert run("spin_up.yaml", *later, "needs.warm.steps=21", overwrite=True).first_step == 21
    np.testing.assert_allclose(ti_flows.open("later").u[-1], heat_after(22, 32), atol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["needs.warm.params.n=16"], "has the shape [16, 16], but u needs [32, 32]"),
        (["arrays.u.from=warm/checkpoints/latest/uu"], "spin_up has no array 'uu'. Did you mean 'u'?"),
        (["needs.warm.sweep.alpha=[0.1]", "arrays.u.from=warm/alpha=0.2"], "Did you mean 'alpha=0.1'?"),
        (["step.0=difuse(u, scratch, alpha)"], "unknown kernel 'difuse'"),
        (["needs.warm.output=runs/study"], "warm and study are different jobs with the same output"),
        (["needs.warm.output=runs/study/warm"], "overlaps"),
        (["arrays.u.from=warm/after.zarr/u"], "warm has no `after`"),
        (["arrays.scratch.from=runs/study/after.zarr/peak"], "cannot start from what its own `after` makes"),
        (["needs.other=heat.yaml", "needs.other.arrays.u.from=runs/spin_up"], "Name that job under this one's `needs`"),
        (["after=summary.py:peak"], "summary.py has no function 'peak'. Did you mean 'peaks'?"),
        (["after=sumary.py:peaks"], "Did you mean 'summary.py'?"),
        (["after=other.py:compare"], "compare takes 'wram', which names neither a needed job nor a series"),
    ],
)
def test_a_fault_in_a_later_stage_is_refused_before_the_first_runs(study, overrides, message):
    study.write("other.py", "def compare(results, wram): pass")
    assert message in refusal("study.yaml", *overrides, overwrite=True)
    assert not Path("runs").exists()


def test_the_tasks_of_a_job_array_share_the_spin_up_and_the_last_runs_after(study):
    shards = [study.start("ti_flows", "run", "study.yaml", "--local", "--shard", f"{k}/2") for k in (0, 1)]
    assert [shard.wait() for shard in shards] == [0, 0]
    assert store.read_head("runs/spin_up").epoch == 1
    assert_peaks()
