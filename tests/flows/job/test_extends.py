from dataclasses import replace

import pytest
import ti_flows
from ti_flows.job import limits
from ti_flows.job.describe import describe

BASE = """kernels: k.py
files: [tables/*.csv]
params:
  n: 8  # cells a side
  dt: 0.1  # seconds
  spare: 1
arrays:
  u: {dtype: f32, shape: [n, n], units: K, from: u.npy}
  v: {from: v.npy}
init: start(u)
step: [a(u), b(u)]
steps: 100  # one week
checkpoint: {every: 7, keep: 5}
sweep: {table: tables/points.csv}
"""
CHILD = """extends: lab/base.yaml
params:
  n: 16
  spare:
arrays:
  u: {shape: [n], units: }
  v: {from: own.npy}
init:
step: [c(u)]
steps: 5
checkpoint: {keep: null}
"""


@pytest.fixture
def jobs(folder):
    folder.write("lab/tables/points.csv", "dt\n1\n2\n")
    folder.write("lab/base.yaml", BASE)
    folder.write("child.yaml", CHILD)
    return folder


def refusal(*arguments):
    with pytest.raises(ti_flows.JobError) as caught:
        ti_flows.load(*arguments)
    return str(caught.value)


def test_mappings_merge_the_rest_replaces_and_paths_stay_with_their_file(jobs):
    written_out = {
        "name": "child",
        "kernels": "lab/k.py",
        "files": "lab/tables/points.csv",
        "params": {"n": 16, "dt": 0.1},
        "arrays": {"u": {"dtype": "f32", "shape": ["n"], "from": "lab/u.npy"}, "v": {"from": "own.npy"}},
        "step": "c(u)",
        "steps": 5,
        "checkpoint": {"every": 7},
        "sweep": {"dt": [1, 2]},
    }
    job = ti_flows.load("child.yaml")
    assert job == ti_flows.load(written_out) and job.output == str(jobs.path / "runs/child")
    assert job.comments == {"params.n": "cells a side", "params.dt": "seconds"} and not job.overridden
    (jobs.path / "lab/base.yaml").unlink()
    assert ti_flows.load(describe(job)) == job


def test_a_chain_may_start_from_a_mapping_and_takes_overrides_last(jobs):
    job = ti_flows.load({"extends": jobs.path / "child.yaml", "name": "child", "seed": 4}, ["params.n=2", "steps=9"])
    assert job == replace(ti_flows.load("child.yaml"), seed=4, steps=9, params={"n": 2, "dt": 0.1})
    assert job.overridden == {"n": 16}


def test_a_given_name_and_output_are_inherited_unless_emptied(folder):
    assert ti_flows.load(folder.write("a.yaml", "extends: heat.yaml")) == ti_flows.load("heat.yaml")
    job = ti_flows.load(folder.write("a.yaml", "extends: heat.yaml\nname:\noutput:"))
    assert (job.name, job.output) == ("a", str(folder.path / "runs/a"))


def test_an_override_may_choose_the_base(jobs):
    jobs.write("lab/other.yaml", "extends: base.yaml\nparams: {gain: 1}")
    job = ti_flows.load("child.yaml", ["params.gain=2", "extends=lab/other.yaml"])
    assert job.params == {"n": 16, "dt": 0.1, "gain": 2}


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("lab/base.yaml", "dt: 0.1", "dt: 0,1", "lab/base.yaml:5: params.dt must be a finite number"),
        ("lab/base.yaml", "units: K", "unit: K", "lab/base.yaml:8: unknown key 'unit' in arrays.u"),
        ("lab/base.yaml", "init: ", "init: [", "lab/base.yaml:11: not valid YAML"),
        ("child.yaml", "[n]", "[n / 3]", "child.yaml:6: with dt=1, n / 3 is 5.33"),
        ("child.yaml", "init:", "inti:", "child.yaml:8: unknown key 'inti'"),
        ("child.yaml", "base.yaml", "bsae.yaml", "does not exist. Did you mean 'base.yaml'?"),
        ("child.yaml", "lab/base.yaml", "[a.yaml, b.yaml]", "child.yaml:1: extends must be the path of one job file"),
        ("child.yaml", "lab/base.yaml", "heat.py", "child.yaml:1: heat.py is Python"),
        ("child.yaml", "lab/base.yaml", "./child.yaml", "child.yaml:1: extends has a cycle: child.yaml extends child"),
        (
            "lab/base.yaml",
            "init:",
            "extends: ../child.yaml\ninit:",
            "lab/base.yaml:10: extends has a cycle: child.yaml extends lab/base.yaml extends child.yaml.",
        ),
    ],
)
def test_a_fault_is_named_in_the_file_that_has_it(jobs, name, old, new, message):
    jobs.edit(name, old, new)
    assert message in refusal("child.yaml")


def test_a_chain_has_a_limit(folder):
    names = ["heat.yaml"]
    for k in range(limits.BASES + 1):
        names.append(folder.write(f"{k}.yaml", f"extends: {names[-1]}"))
    assert ti_flows.load(names[-2]) == ti_flows.load("heat.yaml")
    assert refusal(names[-1]) == "0.yaml:1: the chain of extends is longer than the limit of 8 base jobs."
