"""Sweeps over inputs and `steps`, in shards, and opened through their summary."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from ti_flows.cli import main

from tests.flows.helpers import counter_after, heat_after, wait_for_checkpoint


def run(job, *overrides, **options):
    return ti_flows.run(job, overrides, local=True, **options)


def statuses(result):
    return [point.status for point in result.points]


def test_each_point_has_its_own_input_and_steps_and_a_new_file_adds_only_its_points(folder):
    starts = {
        name: np.pad(np.random.default_rng(n).random((n, n), "f4"), 1) for name, n in {"a": 6, "b": 4, "c": 5}.items()
    }
    Path("in").mkdir()
    for name in "ab":
        np.save(f"in/{name}.npy", starts[name])
    sweep = "sweep: {steps: [1, 3], zip: {arrays.u.from: in/*.npy, arrays.scratch.from: in/*}}"
    folder.write("job.yaml", f"extends: heat.yaml\ninit:\narrays: {{u: {{shape: }}, scratch: {{shape: }}}}\n{sweep}")
    assert statuses(run("job.yaml")) == ["completed"] * 4
    np.save("in/c.npy", starts["c"])
    Path("in/a.npy").unlink()
    assert statuses(run("job.yaml")) == ["unchanged", "completed"] * 2
    u = ti_flows.open("runs/heat").u
    assert u.dims == ("steps", "point", "step", "y", "x")
    for name in "bc":
        n = len(starts[name])
        expected = heat_after(3, n, start=starts[name])
        np.testing.assert_allclose(u.sel(u_from=f"{name}.npy", steps=3, step=3).squeeze()[:n, :n], expected, atol=1e-6)
    assert u.sel(steps=1, step=3).isnull().all()

    np.save("in/c.npy", 2 * starts["c"])
    with pytest.raises(ti_flows.JobError, match=r"arrays\.u\.from: the starting values have changed"):
        run("job.yaml")
    with pytest.raises(ti_flows.JobError, match="cannot start from its own output"):
        run(
            "job.yaml",
            f"sweep.zip.arrays.u.from=[in/b.npy, '{next(Path('runs/heat').glob('*=b_npy*steps=1*'))}']",
            overwrite=True,
        )


def test_shards_fill_one_output_at_once_on_s3(folder, s3):
    job = ["counter.yaml", "sweep.add=[1,2,3,4,5]", "arrays.x.shape=[2]", f"output={s3}"]
    shards = [folder.start("ti_flows", "run", *job, "--local", "--shard", f"{k}/3") for k in (0, 1)]
    assert [shard.wait() for shard in shards] == [0, 0]
    assert ti_flows.open(s3).status.values.tolist() == ["finished", "pending", "finished", "finished", "pending"]
    assert statuses(run(*job, shard="2/3")) == ["completed"] * 2
    assert run(*job).status == run(*job, shard="7/8").status == "unchanged"
    assert ti_flows.open(s3).x.sel(step=10, cell=0).values.tolist() == [counter_after(10, k) for k in range(1, 6)]


def test_a_running_shard_keeps_out_the_whole_sweep_and_shards_keep_each_others_errors(folder):
    job = ["counter.yaml", "sweep.steps=[1e14, 1, 2]"]
    folder.start("ti_flows", "run", *job, "--local", "--shard", "1/3")
    wait_for_checkpoint("out/steps=100000000000000")
    with pytest.raises(ti_flows.JobError, match="is being written by"):
        run("counter.yaml", "sweep.steps=[1]")
    folder.write("out/steps=1/job.yaml", "in the way")
    Path("out/sweep.json").unlink()
    with pytest.raises(ti_flows.RunError, match="in the way"):
        run(*job, shard="2/3")
    run(*job, shard="3/3")
    assert ti_flows.open("out").status.values.tolist() == ["running", "failed", "finished"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep.add=[1]", "--shard=3/2"], "A shard is I/N"),
        (["sweep.add=[1]", "--shard=/8"], "A shard is I/N"),
        (["sweep.add=[1]", "--shard=1/2", "--overwrite"], "A shard cannot overwrite"),
        (["--shard=1/2"], "this job has none"),
    ],
)
def test_a_bad_shard_is_refused(folder, capsys, arguments, message):
    assert (main(["run", "counter.yaml", "--local", *arguments]), message in capsys.readouterr().err) == (2, True)


def test_the_summary_gives_what_the_stores_do_without_them_and_never_outlasts_a_change(folder):
    job = ["counter.yaml", "arrays.x.shape=[2]", "save.every=4", "coords.cell.step=0.5"]

    def last():
        return ti_flows.open("out").x.isel(step=-1, cell=0).values.tolist()

    run(*job, "sweep.add=[1,2,3]")
    whole = ti_flows.open("out").load()
    shutil.copytree("out", "visited", ignore=shutil.ignore_patterns("sweep.summary"))
    shutil.copytree("out", "hollow", ignore=shutil.ignore_patterns("series.zarr"))
    assert whole.identical(ti_flows.open("visited")) and whole.identical(ti_flows.open("hollow"))
    picks = {"add": [2, 0], "step": [3, 1], "cell": 1}
    assert ti_flows.open("hollow").x.isel(picks).identical(whole.x.isel(picks))

    run(*job, "sweep.add=[1,2,3]", "steps=12", shard="2/3")
    np.testing.assert_array_equal(last(), [np.nan, counter_after(12, 2), np.nan])
    run(*job, "params.add=2", "steps=16", "output=out/add=2")
    np.testing.assert_array_equal(last(), [np.nan, counter_after(16, 2), np.nan])
    run(*job, "sweep.add=[1,2,3]", "steps=16")
    [part] = Path("out/sweep.summary").iterdir()
    part.write_bytes(part.read_bytes().replace(np.uint32(counter_after(16, 3)).tobytes(), bytes(4)))
    assert last() == [counter_after(16, add) for add in (1, 2, 3)]
