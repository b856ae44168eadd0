"""`fit` finds the values that made the data, and survives bad trials and a kill."""

import logging
import shutil

import numpy as np
import pytest
import ti_flows
from ti_flows import store
from ti_flows.progress import position

from tests.flows.helpers import ROOT, VALLEY, VALLEY_JOB, eventually, heat_after

MISFIT = """
from heat import Plate, diffuse, hot_spot

import ti_runtime as ti

@ti.kernel
def compare(u: Plate, observed: Plate, misfit: ti.types.ndarray(ti.f32, ndim=0)):
    misfit[None] = 0
    for i, j in u:
        misfit[None] += (u[i, j] - observed[i, j]) ** 2

def look(u):
    pass
"""
CALIBRATE = """
extends: heat.yaml
name: calibrate
arch: cpu
kernels: misfit.py
params: {n: 32, alpha: 0.05, idle: 1.5}
derived: {square: alpha ** 2}
arrays:
  observed: {from: observed.npy}
  misfit: {dtype: f32, shape: []}
step:
  - diffuse(u, scratch, alpha)
  - diffuse(scratch, u, alpha)
  - compare(u, observed, misfit)
steps: 20
fit: {minimize: misfit, vary: {alpha: {min: 0.01, max: 0.25}}, iterations: 30}
output: out
"""


@pytest.fixture
def job(folder):
    shutil.copy(ROOT / "configs/heat.yaml", folder.path)
    np.save("observed.npy", heat_after(20, 32).astype(np.float32))
    folder.write("misfit.py", MISFIT)
    return folder.write("calibrate.yaml", CALIBRATE)


@pytest.fixture
def valley(folder):
    folder.write("valley.py", VALLEY)
    return folder.write("valley.yaml", VALLEY_JOB)


def test_a_fit_finds_a_param_goes_further_when_asked_and_saves_the_best_run(job):
    ti_flows.run(job, {"fit.iterations": 2}, local=True)
    early = ti_flows.open("out", "fit").load()
    np.testing.assert_allclose(ti_flows.open("out").u[-1], heat_after(20, 32, early.alpha[-1].item()), atol=1e-4)
    result = ti_flows.run(job, local=True)
    fit = result.open("fit").load()
    assert early.iteration.values.tolist() == [0, 1, 2] and (fit.loss[:3] == early.loss).all()
    assert fit.loss[0] == pytest.approx(((heat_after(20, 32, 0.05) - heat_after(20, 32)) ** 2).sum(), rel=1e-5)
    assert (np.diff(fit.loss) <= 0).all() and fit.alpha[-1] == pytest.approx(0.2, abs=1e-5)
    np.testing.assert_allclose(result.open().u[-1], heat_after(20, 32), atol=1e-3)
    assert ti_flows.run(ti_flows.load(job), {"name": "again"}, local=True).status == "unchanged"
    assert ti_flows.run(job, {"save.every": 5}, local=True).open().sizes["step"] == 5
    assert "alpha = 0.2" in str(result)


def test_a_trial_that_gives_nan_is_backed_off_and_a_param_may_be_in_an_expression(job, folder, caplog):
    folder.edit(
        job,
        "diffuse(u, scratch, alpha)\n  - diffuse(scratch, u, alpha)",
        "diffuse(u, scratch, square)\n  - diffuse(scratch, u, alpha * alpha)",
    )
    with caplog.at_level(logging.INFO, "ti_flows"):
        ti_flows.run(job, {"params.alpha": 0.2, "fit.vary.alpha.max": 30}, local=True)
    assert "that gave no finite loss" in caplog.text
    assert ti_flows.open("out", "fit").alpha[-1] == pytest.approx(0.2**0.5, abs=1e-5)
    with pytest.raises(ti_flows.RunError, match="The loss is not finite where the fit starts"):
        overrides = {"params.alpha": 20, "fit.vary.alpha.max": 30}
        ti_flows.run(job, overrides, local=True, overwrite=True)


@pytest.mark.parametrize(
    "step",
    [
        ["diffuse(u, scratch, alpha * (step + 1 - step))", "diffuse(scratch, u, alpha)"],
        [{"every": 2, "do": [{"repeat": 2, "do": ["diffuse(u, scratch, alpha)", "diffuse(scratch, u, alpha)"]}]}],
        ["diffuse(u, scratch, alpha)", "look(u)", "diffuse(scratch, u, alpha)"],
    ],
)
def test_a_job_whose_steps_are_not_one_graph_is_fitted(job, step):
    result = ti_flows.run(job, {"step": [*step, "compare(u, observed, misfit)"]}, local=True)
    assert result.open("fit").alpha[-1] == pytest.approx(0.2, abs=1e-5)
    np.testing.assert_allclose(result.open().u[-1], heat_after(20, 32), atol=1e-3)


def test_a_saved_module_is_fitted_without_a_compiler(job, folder):
    assert folder.start("ti_flows", "compile", job, "-o", "calibrate.tcm").wait() == 0
    np.save("observed.npy", heat_after(30, 32).astype(np.float32))
    without = {"TI_CXX": "no-such-compiler", "TI_OFFLINE_CACHE": "0"}
    process = folder.start("ti_flows", "run", job, "kernels=calibrate.tcm", "steps=30", "--local", env=without)
    assert process.wait() == 0, process.text
    assert ti_flows.open("out", "fit").alpha[-1] == pytest.approx(0.2, abs=1e-5)
    with pytest.raises(ti_flows.JobError, match="the module has no gradient for these calls and this `fit`"):
        ti_flows.run(job, {"kernels": "calibrate.tcm", "fit.vary.u": {}, "output": "other"}, local=True)


def test_a_killed_fit_of_an_array_and_a_vector_goes_on(valley, folder):
    slow = ["steps=10"]
    process = folder.start("ti_flows", "run", valley, *slow, "--local")
    eventually(lambda: (head := store.read_head("out/fit")) and head.checkpoints and head.step >= 3, "three iterations")
    process.end()
    head, before = store.read_head("out/fit"), ti_flows.open("out", "fit").loss.values
    assert not head.finished and store.read_head("out") is None
    result = ti_flows.run(valley, slow, local=True)
    fit = result.open("fit").load()
    assert store.read_head("out/fit").attempt.first_step == head.step and (np.diff(fit.loss) <= 0).all()
    assert (fit.loss[: head.step] == before[: head.step]).all() and fit.x.dims == ("iteration", "cell")
    assert fit.x[-1].values == pytest.approx(1, abs=1e-3) and fit.pair[-1].values == pytest.approx([3, -3], abs=1e-3)
    assert result.open().x[0].values == pytest.approx(1, abs=1e-3)


def test_the_progress_is_the_loss(valley):
    seen = []
    compiled = ti_flows.stages.compile(ti_flows.stages.build(ti_flows.load(valley, {"fit.iterations": 40})))
    ti_flows.stages.run(compiled, ti_flows.stages.Options(progress=seen.append), logging.getLogger().log)
    ti_flows.stages.end_session()
    last = [each for each in seen if each.loss is not None][-1]
    assert position(last, "step") == f"iteration 40 of 40, loss {ti_flows.open('out', 'fit').loss[-1].values:.6g}"


def test_a_fit_replaces_no_other_jobs_results(valley):
    short = {"fit.iterations": 1}
    ti_flows.run(valley, {"fit": None}, local=True)
    with pytest.raises(ti_flows.JobError, match="holds a run without a fit"):
        ti_flows.run(valley, short, local=True)
    ti_flows.run(valley, short, local=True, overwrite=True)
    for overrides, options, text in [
        ({"fit.vary.x.max": 3}, {}, "fit.vary.x: "),
        ({"fit.vary.x.max": 3}, {"accept_changes": True}, "a fit cannot go on after a change"),
        ({"fit": None}, {}, "fitted: "),
    ]:
        with pytest.raises(ti_flows.JobError, match=text):
            ti_flows.run(valley, short | overrides, local=True, **options)
    ti_flows.run(valley, {"fit": None}, local=True, overwrite=True)
    with pytest.raises(ti_flows.JobError, match="has no fit"):
        ti_flows.open("out", "fit")
    ti_flows.run(valley, {"fit": None, "output": "out/fit"}, local=True)
    with pytest.raises(ti_flows.JobError, match="holds a run that is no fit"):
        ti_flows.run(valley, short, local=True, overwrite=True)


@pytest.mark.parametrize(
    ("overrides", "text"),
    [
        ({"fit.minimize": "misfits"}, "'misfits' is no array of the job. Did you mean 'misfit'"),
        ({"fit.minimize": "u"}, "u must be one float"),
        ({"fit.vary.alfa": {}}, "'alfa' is no param or array. Did you mean 'alpha'"),
        ({"fit.vary.n": {}}, "cannot vary n: it gives a shape"),
        ({"fit.vary.alpha.min": 0.3}, "min must be less than its max"),
        ({"fit.vary.alpha.min": 0.1}, "alpha starts outside this range"),
        ({"fit.vary.idle": {}}, "cannot vary idle: no call takes it"),
        ({"sweep.seeds": [1, 2]}, "so it cannot have `sweep`"),
        ({"step": ["look(u)", "compare(u, observed, misfit)"]}, "cannot vary alpha: no call takes it"),
    ],
)
def test_a_fit_that_cannot_work_is_refused_before_anything_is_written(job, folder, overrides, text):
    with pytest.raises(ti_flows.JobError, match=text):
        ti_flows.run(job, overrides, local=True)
    assert not (folder.path / "out").exists()


def test_a_solver_that_uses_a_tape_resumes_with_its_gradients(folder):
    source = """
import ti_runtime as ti

x, energy = ti.field(ti.f32, 3, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
x.fill(1)

@ti.data_oriented
class Spring:
    def __init__(self):
        self.chosen = self.measure

    @ti.kernel
    def measure(self):
        for i in x:
            energy[None] += x[i] ** 2

    @ti.ad.grad_replaced
    def replaced(self):
        self.chosen()

    @ti.ad.grad_for(replaced)
    def rule(self):
        self.chosen.grad()

spring = Spring()

@ti.kernel
def descend():
    for i in x:
        x[i] -= 0.25 * x.grad[i]

def advance():
    descend()
    with ti.ad.Tape(energy):
        spring.replaced()
    spring.chosen = spring.measure
"""
    job = {"kernels": folder.write("spring.py", source), "arch": "cpu", "step": "advance()", "save": {"arrays": ["x"]}}
    for steps in 2, 4:
        result = ti_flows.run(job | {"steps": steps, "output": "out"}, local=True)
    assert result.first_step == 2 and result.open().x[-1].values.tolist() == [0.125] * 3
