"""The `ensemble` key among the others: loading, pipelines, pictures, exports and Prefect."""

import re
import time
from pathlib import Path

import numpy as np
import pytest
import ti_flows
import xarray
from PIL import Image
from ti_flows.batch.choosing import open_all
from ti_flows.cli import main
from ti_flows.job.describe import to_yaml
from ti_flows.plot import selection, sheet

from tests.flows.ensembles.walkers import assert_as_single_runs, run
from tests.flows.helpers import execute


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"ensemble.seeds": 1_000_001}, "the ensemble has at least 2,000,002 members, and the limit is 2,000,000"),
        ({"ensemble.rat": [1]}, "the ensemble names 'rat', which is no param. Did you mean 'rate'"),
        ({"ensemble.rate": [1, 1.0]}, "the ensemble has rate=1 twice"),
        ({"arrays.x.shape": ["400 * half"]}, "must agree in the shape of x, which takes rate. Move rate to `sweep`"),
        ({"save.every": "8 * rate"}, "must agree in save.every"),
        ({"sweep.rate": [1, 2]}, "'rate' is in both the sweep and the ensemble"),
        ({"ensemble.seeds": None, "save.reduce": "mean"}, "reduce is over the seeds of an ensemble"),
        ({"save.reduce": "median"}, "mean"),
        ({"continue_from": "other"}, "an ensemble cannot continue from another run"),
        ({"arrays.x.dims": ["snapshot"], "coords": None}, "'snapshot' would name two things"),
        ({"ensemble.turns": [1, -2]}, "turns is -2, but as the count of a loop"),
        ({"ensemble.at": [1, 2.5, 3], "step.3": "divide(x, step, at)"}, "'at' of divide is i32"),
        ({"ensemble.limit": [1, 1e60]}, "'limit' of judge is f32"),
        ({"derived.half": "1 / (2 - rate)"}, "with rate=2, seed=0"),
        ({"params.rate": 1}, "'rate' is swept, so this has no effect. Override the ensemble"),
    ],
)
def test_what_cannot_be_an_ensemble_is_refused_before_anything_is_written(changes, said):
    with pytest.raises(ti_flows.JobError, match=re.escape(said)):
        run(changes)
    assert not Path("runs").exists()


def test_a_million_members_are_written_down_briefly_and_load_again(folder):
    job = ti_flows.load("walk.yaml", {"ensemble": {"rate": {"from": 1, "to": 2, "count": 10}, "seeds": 100_000}})
    assert job.ensemble.size == 10**6 and len(text := to_yaml(job)) < 2000
    assert ti_flows.load(folder.write("again.yaml", text)) == job and "1,000,000 members" in repr(job)


def test_check_status_and_export_speak_of_the_members(capsys):
    assert main(["check", "walk.yaml", "--resume"]) == 0
    said = capsys.readouterr().out
    assert "ensemble: 6 members, of rate, seed" in said and "It resumes exactly" in said
    data = run().open()
    assert main(["status", "runs/walk"]) == 0 and "finished, 6 of 6 members" in capsys.readouterr().out
    assert main(["export", "runs/walk", "-o", "all.nc"]) == 0
    np.testing.assert_array_equal(xarray.open_dataset("all.nc").x, data.x)
    assert "differ" not in capsys.readouterr().out
    assert main(["export", "runs/walk", "rate=2", "seed=1", "-o", "one.pvd", "--array", "x"]) == 0


def test_an_ensemble_branches_from_a_spin_up_and_after_gets_its_dataset(folder):
    folder.write("warm.yaml", "extends: walk.yaml\nname: warm\nensemble:\nseed: 40")
    folder.write("sum.py", "def spread(members):\n    return members.total.isel(step=-1).std('seed')")
    changes = {"needs.warm": "warm.yaml", "arrays.x.from": "warm", "init": None, "after": "sum.py:spread"}
    data = run(changes).open()
    assert (data.x.isel(step=0) == ti_flows.open("runs/warm").x.values[-1]).all()
    np.testing.assert_array_equal(ti_flows.open("runs/walk", "after").total, data.total[..., -1].values.std(1))
    assert [each.status for each in run(changes).stages] == ["unchanged"] * 3
    assert [each.status for each in run(changes | {"ensemble.seeds": 5}).stages] == [
        "unchanged",
        "completed",
        "completed",
    ]
    for key in ("arrays.x.from", "continue_from"):
        with pytest.raises(ti_flows.JobError, match="holds an ensemble"):
            run({"ensemble": None, key: "runs/walk", "output": "next"})


@pytest.mark.parametrize("reduce", [None, ["mean", "std"]])
def test_a_picture_shows_the_mean_and_the_spread_over_seeds(reduce):
    total = run().open().total.astype(float)
    run({"save.reduce": reduce, "output": "drawn"})
    figure, _ = sheet.draw(selection.select(open_all("drawn"), ["total"], words=["rate=2"]), False)
    [curve, _cursor], [band] = figure.axes[0].lines, figure.axes[0].collections
    mean, std = total.sel(rate=2).mean("seed").values, total.sel(rate=2).std("seed").values
    np.testing.assert_allclose(curve.get_ydata(), mean)
    np.testing.assert_allclose(np.unique(band.get_paths()[0].vertices[:, 1]), np.unique([*(mean - std), *(mean + std)]))


def test_members_that_end_apart_and_one_member_alone_can_be_drawn_and_exported():
    data = run({"clock": "t", "until": {"time": 9, "flag": "far"}, "sweep.limit": [300, 500]}).open()
    assert main(["export", "runs/walk", "-o", "all.nc"]) == 0
    assert main(["export", "runs/walk", "seed=1", "rate=2", "limit=300", "-o", "one.nc"]) == 0
    np.testing.assert_array_equal(xarray.open_dataset("all.nc").x, data.x)
    np.testing.assert_array_equal(xarray.open_dataset("one.nc").x, data.x[0, 1, 1].dropna("snapshot"))
    for words in ([], ["seed=1", "rate=2", "limit=300"]):
        assert main(["plot", "runs/walk", *words, "-o", "walk.png"]) == 0 and Image.open("walk.png").height > 300


@pytest.mark.xdist_group("prefect")
def test_under_prefect_it_is_one_flow_run_whose_report_has_the_mean_and_the_spread(server):
    name = f"walk-{time.time_ns()}"
    assert main(["deploy", "walk.yaml", f"name={name}", "output=runs/all", "--pool", name]) == 0
    deployment = server.deployment(name)
    try:
        assert "an ensemble of 6 members" in deployment["parameter_openapi_schema"]["description"]
        assert execute(server.trigger(name, params={"limit": 300})).is_completed()
        [flow_run] = server.runs(name)
    finally:
        server.call("DELETE", f"/deployments/{deployment['id']}")
    [output] = Path("runs/all").iterdir()
    assert_as_single_runs({"params.limit": 300}, str(output))
    total, report = (
        ti_flows.open(output).total.sel(rate=2, step=11).values.astype(float),
        server.artifacts(flow_run)["markdown"],
    )
    assert f"| 3 | 0 | {total.mean():.6g} ± {total.std():.6g} |" in report and "base64" in report
    assert server.cards(flow_run)[0].startswith("member 6 of 6")
