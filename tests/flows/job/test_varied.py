"""Sweeps over samples, `steps` and inputs, as they load."""

import json

import jsonschema
import numpy as np
import pytest
import ti_flows
from scipy.stats import qmc
from ti_flows.job.describe import describe
from ti_flows.job.form import form

from tests.flows.helpers import ROOT
from tests.flows.job.jobs import job_with, refusal

JOB = "params: {a: 1.0, b: 2.0, n: 8, edges: cold}\narrays: {u: {dtype: f32, shape: [n]}}\n"
SCHEMA = json.loads((ROOT / "flows/job/schema.json").read_text())


def sampled(folder, entries, *overrides):
    job = job_with(folder, f"{JOB}sweep: {{sample: {{{entries}}}}}", *overrides)
    jsonschema.validate(describe(job), SCHEMA)
    assert ti_flows.load(describe(job)) == job
    return np.array([[point[name] for name in sorted(point)] for point in job.sweep.points()])


@pytest.mark.parametrize("method", ["lhs", "sobol", "random"])
def test_a_sample_fills_its_box_and_follows_its_seed(folder, method):
    a, b, head = "a: {from: -1, to: 3}", "b: {from: 1e-4, to: 1, scale: log}", f"method: {method}, count: 64"
    points = sampled(folder, f"{head}, {a}, {b}")
    unit = np.stack([(points[:, 0] + 1) / 4, 1 + np.log10(points[:, 1]) / 4], axis=1)
    is_stratified = (np.arange(64) == np.sort((unit * 64).astype(int), axis=0).T).all()
    assert is_stratified == (method != "random")
    assert qmc.discrepancy(unit) < {"lhs": 2e-3, "sobol": 3e-4, "random": 3e-2}[method]
    assert (sampled(folder, f"{head}, {b}, {a}") == points).all()
    assert (sampled(folder, f"{head}, {a}, {b}", "seed=1") != points).all()
    assert (sampled(folder, f"{head}, seed: 0, {a}, {b}", "seed=1") == points).all()
    assert (sampled(folder, f"{head}, {a}, {b}", "sweep.sample.count=70")[:64] == points).all() == (method != "lhs")


def test_a_sample_of_whole_numbers_has_both_ends_and_no_point_twice(folder):
    assert sorted(sampled(folder, "method: lhs, count: 8, n: {from: 3, to: 6, whole: true}")[:, 0]) == [3, 4, 5, 6]


def test_params_that_have_the_new_names_are_still_swept(folder):
    job = job_with(
        folder, "params: {steps: 1, sample: 1}\nsteps: 9\nsweep: {steps: [2], sample: {from: 1, to: 1, count: 1}}"
    )
    single = job.with_values(next(job.sweep.points()))
    assert (single.params, single.steps) == ({"steps": 2, "sample": 1}, 9)


def test_swept_steps_need_no_steps_of_the_jobs_and_leave_the_form(folder):
    job = ti_flows.load("heat.yaml", ["extends=null", "sweep.steps=[3, 1e3]"])
    assert [job.with_values(point).steps for point in job.sweep.points()] == [3, 1000]
    assert "steps" not in form(job, ())["properties"]
    assert ti_flows.load({"kernels": "k.py", "step": "f()", "sweep": {"zip": {"steps": [5]}}}).steps == 5


def test_inputs_are_labelled_by_the_least_of_their_paths_and_a_glob_is_read_anew(folder):
    for name in ("in/b.npy", "in/a.npy", "old/a.npy"):
        folder.write(name, "")
    job = job_with(folder, "arrays: {u: {}}\nsweep:\n  arrays.u.from: [in/*.npy, old/a.npy, sea.nc/depth]")
    assert [point["u_from"] for point in job.sweep.points()] == ["in/a.npy", "b.npy", "old/a.npy", "sea.nc/depth"]
    assert job.with_values({"u_from": "b.npy"}).arrays["u"].source == str(folder.path / "in/b.npy")
    jsonschema.validate(describe(job), SCHEMA)
    folder.write("in/c.npy", "")
    assert ti_flows.load(describe(job)).sweep.size == 5
    assert ti_flows.load(job, ["sweep.arrays.u.from=old/*"]).sweep.axes[0].rows == (("a.npy",),)


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("sample: {method: halton, count: 4, a: {from: 0, to: 1}}", "unknown method 'halton'"),
        ("sample: {method: lhs, a: {from: 0, to: 1}}", "needs the key 'count'"),
        ("sample: {method: lhs, count: 1e9, a: {from: 0, to: 1}}", "from 1 to 10,000"),
        ("sample: {method: lhs, count: 4}", "names no param"),
        ("sample: {method: lhs, cuont: 4, a: {from: 0, to: 1}}", "Did you mean 'count'?"),
        ("sample: {method: lhs, count: 4, a: [0, 1]}", "must be a range such as"),
        ("sample: {method: lhs, count: 4, a: {from: 0, to: 1, scale: log}}", "must be above 0"),
        ("sample: {method: lhs, count: 4, edges: {from: 0, to: 1}}", "a sample gives numbers"),
        ("sample: {method: lhs, count: 4, steps: {from: 1, to: 9}}", "add `whole: true`"),
        ("sample: {method: lhs, count: 4, n: {from: 1, to: 9}}", "add `whole: true`"),
        ("steps: [-1]", "steps must be a whole number from 0"),
        ("arrays.v.from: [a.npy]", "'v', which is no array"),
        ("u: [a.npy]", "write `arrays.u.from: [...]`"),
        ("arrays.u.from: [0, 1]", "lists files"),
        ("arrays.u.from: '*.npy'", "no file matches"),
        ("arrays.u.from: [a.npy, ./a.npy]", "has u_from=a.npy twice"),
        ("arrays.u.from: 's3://lab/*.npy'", "List these inputs"),
    ],
)
def test_a_fault_is_named(folder, sweep, message):
    assert message in refusal(folder, f"{JOB}sweep:\n  {sweep}")
