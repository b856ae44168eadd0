"""The two simulations that keep time: against the same calls from plain Python, and against theory."""

import functools
import random
import runpy
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import ti_flows
import xarray
from ti_flows import store
from ti_flows.cli import main

import ti_runtime as ti
from tests.flows.helpers import eventually
from tests.flows.stepping.conftest import arch  # noqa: F401


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["new", "plate"]) == main(["new", "basin"]) == 0
    yield
    ti.reset()


def run(name, *overrides):
    return ti_flows.open(ti_flows.run(f"{name}.yaml", list(overrides), local=True).output).load()


def plain_plate(device, steps, every):
    ti.init(arch=getattr(ti, device), enable_fallback=False, random_seed=0)
    plate = runpy.run_path("plate.py")["Plate"](48, 0.5, edges="cold")
    for step in range(steps + 1):
        if step % every == 0 or step == steps:
            yield step, plate.time, plate.now.to_numpy()
        plate.step()


def assert_plate(data, device, steps, every):
    for found, expected in zip(
        (data.step, data.time, data.temperature), zip(*plain_plate(device, steps, every), strict=True), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


def test_the_plate_has_the_bits_of_its_plain_loop(arch):  # noqa: F811
    assert_plate(run("plate", f"arch={arch}"), arch, 75, 25)


def has_checkpointed(attempt):
    head = store.read_head("runs/plate")
    return head and head.epoch == attempt and head.step > head.attempt.first_step


def test_the_plate_has_those_bits_however_it_is_killed(arch):  # noqa: F811
    changes, rng = [f"arch={arch}", "save.every=101", "checkpoint.every=0.02s"], random.Random(0)
    for attempt in range(1, 4):
        process = subprocess.Popen(
            [sys.executable, "-m", "ti_flows", "run", "plate.yaml", *changes, "steps=1e9", "--local"]
        )
        try:
            eventually(functools.partial(has_checkpointed, attempt), "a checkpoint")
            time.sleep(rng.uniform(0, 0.05))
        finally:
            process.kill()
        assert process.wait() == -signal.SIGKILL
    steps = max((head := store.read_head("runs/plate")).step, head.series.last_step) + 50
    assert_plate(run("plate", *changes, f"steps={steps}"), arch, steps, 101)


def test_a_periodic_plate_conserves_what_its_equation_does():
    """The equation u' = k (1 + u) lap u keeps the sum of log(1 + u), as long as no heat is sprinkled."""
    np.save("bump.npy", 1 + np.outer(*[np.sin(2 * np.pi * np.arange(48) / 48)] * 2))
    data = run("plate", "params.edges=periodic", "arrays.temperature.from=bump.npy", "steps=6")
    first, last = data.temperature.values.astype(float)
    assert np.log1p(last).sum() == pytest.approx(np.log1p(first).sum(), rel=1e-5)
    assert last.sum() != pytest.approx(first.sum(), rel=1e-3)
    # The peak, where 1 + u is 3, falls at three times the rate of the linear equation.
    assert 2 - last.max() == pytest.approx(3 * 0.5 * 2 * (2 * np.pi / 48) ** 2 * data.time[-1].item(), rel=0.05)


def test_the_basin_has_the_bits_of_its_plain_loop(arch):  # noqa: F811
    shipped = xarray.load_dataset("seabed.nc")
    runpy.run_path("seabed.py")
    xarray.testing.assert_identical(shipped, xarray.load_dataset("seabed.nc"))
    data, gauges = run("basin", f"arch={arch}"), ti_flows.open("runs/basin", "gauges")
    ti.init(arch=getattr(ti, arch), enable_fallback=False)
    code = runpy.run_path("basin.py")
    depth, height, u, v, gauge = (ti.ndarray(ti.f32, n) for n in [(64, 64), (64, 64), (64, 65), (65, 64), ()])
    now, dt, calm = ti.ndarray(ti.f64, ()), ti.ndarray(ti.f64, ()), ti.ndarray(ti.i32, ())
    depth.from_numpy(shipped.depth.T.values.astype(np.float32))
    code["heave"](height)
    heights, readings = [height.to_numpy()], [(0, 0)]
    for stop in range(300, 1501, 300):
        while now[None] < stop:
            code["tick"](depth, height, now, dt, 0.4 * 1000, stop)
            code["flow"](u, v, height, depth, dt, 1000, 1e-4)
            code["observe"](height, gauge, calm)
            readings.append((now[None], gauge[None]))
        heights.append(height.to_numpy())
    np.testing.assert_array_equal(data.height, heights)
    np.testing.assert_array_equal(np.transpose([gauges.time, gauges.gauge]), readings)
    np.testing.assert_array_equal(data.depth, depth.to_numpy())
    assert data.time.values.tolist() == list(range(0, 1501, 300)) and data.depth.dims == ("y", "x")
    assert (data.x == shipped.x).all() and (data.x.units, data.time.units) == ("m", "s")


def test_a_flat_basin_sloshes_with_merians_period_and_keeps_its_water():
    np.save("tilt.npy", np.tile(0.5 * np.cos(np.pi * (np.arange(64) + 0.5) / 64), (64, 1)))
    flat = ["arrays.depth.from=400", "arrays.depth.shape=[n, n]", "arrays.height.from=tilt.npy", "init=null"]
    data = run("basin", *flat, "params.drag=0", "until={time: 9000}")
    gauges = ti_flows.open("runs/basin", "gauges").isel(step=slice(1, None))
    at, level = gauges.time.values, gauges.gauge.values
    rising = np.flatnonzero((level[:-1] < 0) & (level[1:] >= 0))
    crossings = [np.interp(0, level[k : k + 2], at[k : k + 2]) for k in rising]
    assert len(crossings) == 5 and np.diff(crossings) == pytest.approx(2 * 64e3 / np.sqrt(9.81 * 400), rel=1e-3)
    assert abs(data.height.mean(["x", "y"])).max() < 1e-6
