"""What the reports say, from real stores. `test_pages.py` looks at them in a browser."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
import ti_flows
from PIL import Image
from ti_flows import stages
from ti_flows.batch.checked import check_job, check_output
from ti_flows.orchestration.report import points_table, run_report
from ti_flows.results import Result

KERNELS = """
import ti_runtime as ti

@ti.kernel
def grow(total: ti.types.ndarray(), pair: ti.types.ndarray(), a: ti.f32, b: ti.f32):
    total[None] += a * b
    pair[None] += ti.Vector([a, b])
"""
JOB = """
kernels: grow.py
arch: cpu
params: {a: 1.0, b: 10.0}
arrays:
  total: {dtype: f32, shape: [], units: kg}
  pair: {dtype: f32, shape: [], element: [2]}
step: grow(total, pair, a, b)
steps: 6
save: {every: 1}
"""


@pytest.fixture
def grow(folder):
    folder.write("grow.py", KERNELS)
    return folder.write("grow.yaml", JOB)


def ended(job):
    try:
        return ti_flows.run(job, local=True)
    except ti_flows.RunError as error:
        return error.result or Result.failure(job, str(error))


def checked(job):
    return check_output(check_job(job), stages.Options())


def figures(report):
    return [Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall(r"base64,(.*?)\)", report)]


def rows(report):
    header, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\|.*", report))
    return [dict(zip(header, cells, strict=True)) for cells in body]


def test_a_runs_report_has_its_last_scalars_its_overrides_and_its_warnings(grow):
    job = ti_flows.load(grow, ["params.a=2"])
    report = run_report(ti_flows.check(job), replace(ended(job), warnings=("The loop on `more` hit its max.",)))
    assert report.startswith("# grow: completed")
    assert "| At step 6 | total (kg) = 120<br>pair = [12, 60] |" in report
    assert "| In the job file | a=1.0 |" in report
    assert "Warning.** The loop on `more` hit its max." in report
    assert len(figures(report)) == 1


def test_reports_warn_of_a_loop_at_its_max_and_of_a_param_that_nothing_takes(folder, grow):
    folder.edit(grow, "{a: 1.0,", "{idle: 0, a: 1.0,")
    loop = {"repeat_while": "more", "max": 2, "do": "grow(total, pair, a, b)"}
    capped = {"arrays.more": {"dtype": "i32", "shape": [], "from": 1}, "step": [loop]}
    job = ti_flows.load(grow, capped | {"params.idle": 1})
    sweep = ti_flows.load(grow, capped | {"sweep": {"idle": [1, 2]}, "output": "sweep"})
    for report in run_report(ti_flows.check(job), ended(job)), points_table([checked(sweep)], [ended(sweep)]):
        assert re.search(r"Warning.*`more` ended at its max", report)
        assert re.search(r"Warning\.\*\*.*idle", report)


def test_a_failed_run_says_so_and_shows_only_snapshots_that_it_made(grow):
    job = ti_flows.load(grow, ["params.a=1e37"])
    report = run_report(ti_flows.check(job), ended(job))
    assert report.startswith("# grow: failed") and "infinity at step 4" in report
    assert "At step 3 | total (kg) = 3e+38" in report and figures(report)

    other = ti_flows.load(grow)
    with pytest.raises(ti_flows.JobError) as refusal:
        ti_flows.run(other, local=True)
    report = run_report(ti_flows.check(other), Result.failure(other, str(refusal.value)))
    assert "different job" in report and "At step" not in report and not figures(report)


def test_a_damaged_store_costs_a_report_only_its_figure(folder):
    result = ended(job := ti_flows.load("heat.yaml"))
    next((folder.path / "runs/heat/series.zarr/u").glob("c.*")).write_bytes(b"rubbish" * 9)
    report = run_report(ti_flows.check(job), result)
    assert "No figure could be drawn" in report and "Throughput" in report


def test_noise_does_not_take_a_report_past_a_megabyte(folder):
    noise = {f"noise{k}": np.random.default_rng(k).random((200, 200), np.float32) for k in range(7)}
    np.savez("noise.npz", **noise)
    arrays = {f"arrays.{name}": {"from": "noise.npz"} for name in noise}
    job = ti_flows.load("counter.yaml", arrays | {"save": {"every": 3, "arrays": list(noise)}})
    report = run_report(ti_flows.check(job), ended(job))
    assert len(report.encode()) < 1e6 and "The store has 1 more." in report
    assert figures(report)[0].width > 500


def test_a_sweeps_table_has_each_points_results_and_link_with_failures_and_warnings_first(grow):
    job = ti_flows.load(grow, {"sweep": {"a": [1, 2, 3, 1e37]}})
    first, second, _, blown = ended(job).points
    results = [first, replace(second, warnings=("Look out.",)), blown]
    report = points_table([checked(job)], results, {first.output: "http://127.0.0.1/runs/1"})
    assert [[row[key] for key in ("a", "Outcome", "Step", "total (kg)", "pair", "Run")] for row in rows(report)] == [
        ["1e+37", "failed", "3", "3e+38", "[3e+37, 30]", ""],
        ["2", "completed\N{NO-BREAK SPACE}\N{WARNING SIGN}", "6", "120", "[12, 60]", ""],
        ["1", "completed", "6", "60", "[6, 60]", "[open](http://127.0.0.1/runs/1)"],
        ["3", "not run", "", "", "", ""],
    ]
    assert "4 points: 2 completed, 1 not run, 1 failed, 1 with warnings." in report
    assert "**Failed** at a=1e+37: " in report and "Warning** at a=2: Look out." in report
    assert len(figures(report)) == 1


def test_the_report_of_the_largest_sweep_is_small_and_still_has_good_points(grow):
    ended(ti_flows.load(grow, {"sweep": {"a": [0], "b": [0, 1]}}))
    largest = checked(ti_flows.load(grow, {"sweep": {"a": range(100), "b": range(100)}}))
    results = [
        largest.finished.get(run.output) or Result.failure(run, f"{run.label} went wrong. " * 99)
        for run in largest.runs()
    ]
    report = points_table([largest], results, {end.output: f"http://127.0.0.1/{'x' * 400}" for end in results})
    assert len(report.encode()) < 1e6 and len(figures(report)) == 1
    assert "10,000 points: 2 already finished, 9,998 failed." in report
    assert rows(report)[-1]["Outcome"] == "already finished"
