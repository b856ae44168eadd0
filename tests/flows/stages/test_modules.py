"""A job from a saved module runs the code that it would run from source, with no compiler."""

import logging

import pytest
import ti_flows
import xarray
from ti_flows import stages

from ti_runtime import tooling

KERNELS = """
import ti_runtime as ti

Line = ti.types.ndarray(ti.f32, 1)
time = ti.field(ti.f64, ())

@ti.kernel
def seed(x: Line):
    for i in x:
        x[i] = ti.random()

@ti.kernel
def spread(x: Line, y: Line):
    for i in x:
        y[i] = 0.45 * (x[i] + x[(i + 1) % x.shape[0]])

@ti.kernel
def weigh(x: Line, y: Line, total: ti.types.ndarray(ti.f32, 0), done: ti.types.ndarray(ti.i32, 0)):
    total[None] = 0
    for i in y:
        total[None] += y[i]
        x[i] = y[i]
    done[None] = total[None] < 100
    time[None] += 0.5

@ti.kernel
def halve(big: ti.types.ndarray(ti.f32, 2)):
    for i, j in big:
        big[i, j] /= 2
"""
JOB = """
kernels: line.py
params: {n: 5000, often: 4}
arrays:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n]}
  total: {dtype: f32, shape: []}
  done: {dtype: i32, shape: []}
init: seed(x)
step:
  - spread(x, y)
  - weigh(x, y, total, done)
clock: time
until: {time: 100, flag: done}
save:
  - {every: {time: 5}, arrays: [x]}
  - {name: totals, every: 1, arrays: [total]}
"""
STEP = ["spread(x, y)", "weigh(x, y, total, done)"]
OPTIMISED, GENERAL = "The module has optimised code", "The module's general code"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    (folder / "line.py").write_text(KERNELS)
    (folder / "line.yaml").write_text(JOB)
    return folder


def job_in(home, changes):
    return ti_flows.load(home / "line.yaml", {"arch": "cuda" if tooling.cuda_available() else "cpu", **changes})


def saved(home, name, changes):
    stages.save_module(job_in(home, changes), home / name)
    return {"kernels": str(home / name)}


@pytest.fixture(scope="module")
def module(home):
    return saved(home, "line.tcm", {})


@pytest.fixture
def compare(home, tmp_path, monkeypatch):
    """Gives what the compiler says of the job from source and from a module, which must have the same results."""

    def run(name, changes):
        compiled = stages.compile(stages.build(job_in(home, {**changes, "output": str(tmp_path / name)})))
        return compiled.explanation, stages.run(compiled, stages.Options(), logging.getLogger("test").log)

    def compare(module, changes):
        from_source, expected = run("source", changes)
        monkeypatch.setenv("TI_CXX", "no-such-compiler")
        from_module, result = run("module", changes | module)
        assert (result.step, result.ended_by) == (expected.step, expected.ended_by) and result.step > 5
        for series in ((), ("totals",)):
            xarray.testing.assert_equal(*(ti_flows.open(each.output, *series) for each in (result, expected)))
        return from_source, from_module

    return compare


@pytest.mark.parametrize("changes", [{}, {"until.time": 7, "save.1.every": 20, "seed": 3}])
def test_the_whole_step_loop_is_the_one_from_source(module, compare, changes):
    from_source, from_module = compare(module, changes)
    assert "weigh + " in from_source and "test_clock" in from_source
    assert ("gather" in from_source) == (not changes)
    assert OPTIMISED in from_module and from_module.endswith("\n  ".join(from_source.splitlines()))


def test_other_shapes_run_the_same_loop_in_general_code(module, compare):
    _, from_module = compare(module, {"params.n": 7001})
    assert (
        f"{GENERAL} runs spread, weigh, gather_few, count_step, test_clock, test_flag: x has the shape" in from_module
    )


def test_a_job_that_repeats_the_step_and_adds_an_every_still_has_the_optimised_step(module, compare):
    plain = {"clock": None, "until": None, "steps": 9, "save.0.every": 3}
    _, from_module = compare(module, plain | {"step": [{"repeat": 2, "do": STEP}, {"every": 4, "do": "seed(x)"}]})
    assert from_module.startswith("repeat __steps__ times:\n  repeat 2 times:\n    optimised code 1")


def test_the_device_tests_until_after_another_step_too(module, compare):
    _, from_module = compare(module, {"step": [{"repeat": 2, "do": STEP}]})
    assert from_module.startswith("repeat __steps__ times while __control__:\n  repeat 2 times:\n    optimised code 1")


def test_the_host_tests_an_until_that_the_module_was_not_saved_for(module, compare):
    assert compare(module, {"until.flag": None, "until.time": 7})[1].startswith("optimised code 1")


def test_a_step_with_an_every_is_optimised_as_a_whole(home, compare):
    changes = {"step": [*STEP, {"every": "often", "do": ["seed(x)"]}], "until.time": 10, "save.1.every": 20}
    assert GENERAL not in compare(saved(home, "every.tcm", changes), changes | {"params.often": 3})[1]


def test_a_job_too_large_for_this_machine_is_saved(home):
    changes = {"init": None, "save": None, "arrays.big": {"dtype": "f32", "shape": ["n", "n"]}, "step": "halve(big)"}
    module = saved(home, "large.tcm", changes | {"params.n": 1 << 24})
    job = job_in(home, changes | module | {"params.n": 8})
    assert "optimised code is for (16777216, 16777216)" in stages.compile(stages.build(job)).explanation
