"""Pictures, reports and exports of a job with a clock, coordinates and two series."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import ti_flows
import xarray
from ti_flows import stages
from ti_flows.batch.checked import check_job, check_output
from ti_flows.batch.choosing import open_all
from ti_flows.cli import main
from ti_flows.orchestration.report import points_table, run_report
from ti_flows.plot import selection, sheet

KERNELS = """
import ti_runtime as ti

A = ti.types.ndarray()

@ti.kernel
def rise(height: A, gauge: A, time: A, full: A, dt: ti.f64, brim: ti.f64):
    for x, y in height:
        height[x, y] += dt * (x + 10 * y)
    time[None] += dt
    gauge[None] = 2 * time[None]
    full[None] = gauge[None] >= brim

def note(text):
    pass
"""
JOB = """
kernels: tide.py
params: {dt: 0.5, brim: 100, text: a|b}
coords:
  x: {start: 5, step: 10, units: m}
  y: {start: 0, step: -2, units: m}
arrays:
  height: {dtype: f64, shape: [5, 3], dims: [x, y], units: m}
  depth: {dtype: f32, shape: [5, 3], dims: [x, y], from: 9}
  gauge: {dtype: f64, shape: [], units: m}
  time: {dtype: f64, shape: [], units: s}
  full: {dtype: i32, shape: []}
step: rise(height, gauge, time, full, dt, brim)
clock: time
until: {time: 3, flag: full}
save:
  - {every: {time: 1}, arrays: [height], once: [depth]}
  - {name: gauges, every: 1, arrays: [gauge]}
"""
RATE = np.arange(5)[:, None] + 10 * np.arange(3)
RUNS = {
    "one": {},
    "sweep": {"sweep.dt": [0.5, 0.25]},
    "apart": {"sweep.dt": [0.5, 0.2]},
    "dated": {"arrays.time.units": "seconds since 2024-01-01"},
    "flagged": {"sweep.brim": [2, 4], "clock": None, "until.time": None, "save.0.every": 1},
    "driven": {"init": "note(text)"},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tide")
    (folder / "tide.py").write_text(KERNELS)
    (folder / "tide.yaml").write_text(JOB)
    jobs = {name: ti_flows.load(folder / "tide.yaml", {"output": folder / name, **keys}) for name, keys in RUNS.items()}
    return {name: (job, ti_flows.run(job, local=True)) for name, job in jobs.items()}


def drawn(runs, name, array, **end):
    return sheet.draw(selection.select(open_all(runs[name][0].output), [array], **end), bool(end))[0]


def images(figure):
    return {axes.get_title(): axes.images[0] for axes in figure.axes if axes.images}


def test_images_are_in_time_and_at_their_coordinates(runs):
    shown = images(drawn(runs, "one", "height"))
    assert list(shown) == ["t = 0 s", "t = 1 s", "t = 2 s", "t = 3 s"]
    image, first = shown["t = 2 s"], shown["t = 0 s"].axes
    assert (image.get_array() == 2 * RATE.T).all() and image.get_extent() == [0, 50, 1, -5]
    assert (first.get_xlabel(), first.get_ylabel(), first.get_ylim()) == ("x (m)", "y (m)", (-5, 1))
    assert drawn(runs, "one", "height", time=1.2).get_suptitle() == "tide, t = 1 s"
    assert [image.get_array().mean() for image in images(drawn(runs, "one", "depth")).values()] == [9]


def test_uneven_coordinates_give_uneven_cells():
    data = xarray.Dataset({"u": (("step", "x", "z"), [RATE])}, {"step": [0], "z": [0, 1, 5], "status": "finished"})
    [mesh] = sheet.draw(selection.select({"series": data}), False)[0].axes[0].collections
    assert mesh.get_coordinates()[:, 0, 1].tolist() == [-0.5, 0.5, 3, 7] and (mesh.get_array() == RATE.T).all()


def test_each_point_of_a_sweep_has_its_own_clock_and_its_own_end(runs):
    over_time, against_dt = drawn(runs, "sweep", "gauge").axes
    assert over_time.get_xlabel() == "time (s)" and against_dt.lines[0].get_ydata().tolist() == [6, 6]
    for line, dt in zip(over_time.lines, (0.5, 0.25), strict=False):
        assert line.get_xydata().tolist() == [[t, 2 * t] for t in np.arange(0, 3.1, dt)]
    for name, expected in {
        "sweep": {"dt=0.5": 3, "dt=0.25": 3},
        "apart": {"dt=0.5": 3, "dt=0.2": pytest.approx(3)},
        "flagged": {"brim=2, step 2": 1, "brim=4, step 4": 2},
    }.items():
        shown = images(drawn(runs, name, "height"))
        assert {title: image.get_array()[0, 1] for title, image in shown.items()} == expected


def test_a_run_that_was_given_its_clock_later_is_drawn_whole_by_its_steps():
    coords = {"step": [0, 1, 2], "time": ("step", [np.nan, np.nan, 7]), "status": "finished"}
    data = xarray.Dataset({"gauge": ("step", [3, 4, 5])}, coords)
    [axes] = sheet.draw(selection.select({"series": data}), False)[0].axes
    assert axes.get_xlabel() == "step" and axes.lines[0].get_xydata().tolist() == [[0, 3], [1, 4], [2, 5]]


def test_reports_give_the_time_the_gauges_and_the_calls_of_python(runs):
    job, result = runs["driven"]
    report = run_report(ti_flows.check(job), result)
    assert "| At t = 3 s, step 6 | gauge (m) = 6 |" in report and "| Ended by | until.time, at step 6 |" in report
    assert "Saved up to t = 3 s: height (m), gauge (m), depth." in report and "| note (Python) |" in report
    assert "a|b" not in report
    job, result = runs["sweep"]
    report = points_table([check_output(check_job(job), stages.Options())], [result])
    assert "| 0.25 | completed | 12 | 3 s | 6 |" in report and "Saved up to t = 3 s: gauge (m)" in report


def test_exports_have_the_time_the_coordinates_and_what_was_saved_once(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["one a.nc", "one g.nc --series gauges", "one a.pvd", "dated d.nc", "sweep s.nc"]
    for name, *rest in map(str.split, lines):
        assert main(["export", runs[name][0].output, "-o", *rest]) == 0
    one, gauges, dated, sweep = map(xarray.load_dataset, ["a.nc", "g.nc", "d.nc", "s.nc"])
    assert (one.time.values.tolist(), one.time.units, one.x.units) == ([0, 1, 2, 3], "s", "m")
    assert one.y.values.tolist() == [0, -2, -4] and one.depth.dims == ("x", "y") and (one.depth == 9).all()
    assert gauges.gauge.values.tolist() == (2 * gauges.time).values.tolist() == list(range(7))
    assert (dated.height.sel(time="2024-01-01T00:00:02") == 2 * RATE).all()
    assert sweep.step.values.tolist() == [[0, 2, 4, 6], [0, 4, 8, 12]] and (sweep.height[:, 2] == 2 * RATE).all()
    assert [each.get("timestep") for each in ElementTree.parse("a.pvd").iter("DataSet")] == ["0.0", "1.0", "2.0", "3.0"]
    assert main(["export", runs["sweep"][0].output, "-o", "x.nc", "--steps", "4"]) == 2 and not Path("x.nc").exists()
