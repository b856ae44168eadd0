"""`fit` on losses whose least value is known, and which mislead a plain difference or a plain descent."""

import logging

import numpy as np
import pytest
import ti_flows
from ti_flows.cli import main

from tests.flows.stages.test_fitting_solvers import at_the_start

KERNELS = """
import math

import numpy as np
import taichi as ti

ti.init(default_fp=ti.f64)
u, misfit = ti.field(float, 64), ti.field(float, ())
EASTINGS = 500_000 + 20.0 * np.arange(64)

@ti.kernel
def inject(cell: float, weight: float):
    u[int(cell)] += 1 - weight
    u[int(cell) + 1] += weight

@ti.kernel
def compare_centre():
    centre = 0.0
    for i in u:
        centre += i * u[i]
    misfit[None] = (centre - 30.4) ** 2

@ti.kernel
def compare(given: float, wanted: float):
    misfit[None] = (given - wanted) ** 2

@ti.kernel
def grow(rate: float):
    u[0] = (u[0] + 1) * (1 + rate)

@ti.kernel
def compare_first(wanted: float):
    misfit[None] = (u[0] - wanted) ** 2

@ti.kernel
def drift(speed: float, dt: float):
    u[0] += speed * dt

def place(x):
    inject(int(x), x - int(x))
    compare_centre()

def write(x):
    u[int(x)], u[int(x) + 1] = 1 - x % 1, x % 1
    compare_centre()

def plume(x):
    u.from_numpy(np.exp(-(((EASTINGS - x) / 50) ** 2)))
    compare_first(0.5)

def until_one(x):
    time = 0.0
    while time < 1:
        dt = min(0.1 / x, 1 - time)
        drift(x, dt)
        time += dt
    compare_first(30.4)

def root(x):
    compare(math.sqrt(x), 0.5)

def ledge(x):
    compare(x + 10 * (x < 28), 0)
"""


@pytest.fixture
def job(folder):
    folder.write("hard.py", KERNELS)
    text = "kernels: hard.py\narch: cpu\nparams: {x: 28.0}\narrays: {misfit: {is: misfit}}\nsteps: 1\noutput: out\n"
    return folder.write("hard.yaml", text + "fit: {minimize: misfit, vary: {x: {}}, iterations: 60}\n")


@pytest.mark.parametrize("start", [28.0, 28.01, 27.99, 28.5])
@pytest.mark.parametrize(
    "step", ["place(x)", "write(x)", "until_one(x)", ["inject(floor(x), x - floor(x))", "compare_centre()"]]
)
def test_a_jump_beside_a_value_is_not_taken_for_a_slope(job, step, start):
    _, loss, gradient = at_the_start(job, {"step": step, "params.x": start})
    assert (loss, gradient["x"]) == pytest.approx(((start - 30.4) ** 2, 2 * (start - 30.4)), 1e-3)


@pytest.mark.parametrize("ends", [{}, {"min": 500_040}, {"min": 500_000, "max": 501_000}])
def test_a_param_with_a_large_offset_has_its_gradient(job, ends):
    _, _, gradient = at_the_start(job, {"step": "plume(x)", "params.x": 500_040.0, "fit.vary.x": ends})
    height = np.exp(-0.64)
    assert gradient["x"] == pytest.approx(2 * (height - 0.5) * height * -2 * 40 / 50**2, 3e-3)


def test_a_loop_to_a_fixed_time_is_fitted(job):
    fit = ti_flows.run(job, {"step": "until_one(x)", "fit.vary.x": {"min": 1, "max": 50}}, local=True).open("fit")
    assert fit.x[-1] == pytest.approx(30.4)


def test_a_fit_goes_on_when_its_loss_is_far_below_the_first(job):
    wanted = sum(1.1**k for k in range(1, 41))
    overrides = {"step": ["grow(x)", f"compare_first({wanted})"], "steps": 40, "params.x": 1.0}
    fit = ti_flows.run(job, overrides | {"fit.vary.x": {"min": 0.01, "max": 2}}, local=True).open("fit")
    assert fit.loss[0] > 1e24 and fit.x[-1] == pytest.approx(0.1)


@pytest.mark.parametrize("step", ["root(x)", "compare(sqrt(x), 0.5)"])
def test_a_trial_that_has_no_value_is_backed_off(job, step, caplog):
    with caplog.at_level(logging.INFO, "ti_flows"):
        fit = ti_flows.run(job, {"step": step, "params.x": 4.0}, local=True).open("fit")
    assert fit.x[-1] == pytest.approx(0.25, 1e-5) and "The trial with x = " in caplog.text


def test_python_that_fails_at_the_start_gives_its_traceback(job):
    with pytest.raises(ti_flows.RunError, match=r'(?s)hard.py", line \d+, in root.*starts from iteration 0'):
        ti_flows.run(job, {"step": "root(x)", "params.x": -1.0}, local=True)


def test_a_fit_that_gains_nothing_or_ends_at_a_bound_says_so(job, caplog):
    ti_flows.run(job, {"step": "ledge(x)", "fit.vary.x": {"min": 20}}, local=True)
    assert "No trial lowered the loss, though its gradient is not zero" in caplog.text
    result = ti_flows.run(job, {"step": "place(x)", "fit.vary.x": {"min": 20, "max": 29.5}}, local=True, overwrite=True)
    assert result.fit.endswith("x = 29.5 (at its max).")


def test_commands_reach_the_iterations_and_refusals_speak_of_them(job, folder, capsys):
    overrides = {"step": "compare(x**3 + x, 8)", "fit.iterations": 4}
    ti_flows.run(job, overrides, local=True)
    assert main(["export", "out", "--series", "fit", "-o", "fit.nc"]) == 0 and (folder.path / "fit.nc").exists()
    assert main(["plot", "out", "--series", "fit", "-o", "fit.png"]) == 0 and (folder.path / "fit.png").exists()
    capsys.readouterr()
    assert main(["status", "out"]) == 0 and "out/fit: finished, iteration 4 of 4" in capsys.readouterr().out
    for changes, text in [
        ({"fit.iterations": 2}, "already at iteration 4, and this job has iterations: 2"),
        ({"params.x": 27.0}, "A fit cannot go on after a change. Choose another output"),
        ({"fit.vary.x.max": 5}, "x starts outside this range, of -inf to 5: it is 28"),
    ]:
        with pytest.raises(ti_flows.JobError, match=text):
            ti_flows.run(job, overrides | changes, local=True)
    with pytest.raises(ti_flows.JobError, match="starts outside this range"):
        ti_flows.check(job, overrides | {"fit.vary.x.max": 5})
    assert main(["verify", "out"]) == 0
    (folder.path / "out/fit/series.zarr/loss/c.0").write_text("?")
    assert main(["verify", "out"]) == 1 and "out/fit: damaged" in capsys.readouterr().out
