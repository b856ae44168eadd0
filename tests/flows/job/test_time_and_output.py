"""The keys for Python models, simulated time and what is saved."""

import json
from importlib import resources

import jsonschema
import pytest
import ti_flows
from ruamel.yaml import YAML
from ti_flows.job import limits, outputs
from ti_flows.job.describe import describe, to_yaml
from ti_flows.job.model import Array, Coordinate, Save, Until

from tests.flows.job.jobs import job_with, refusal

FULL = """
kernels: k.py
files: [mesh.obj, "tables/*.csv"]
params: {n: 8, length: 4.0, edges: cold, wrap: true, code: {text: 7}}
derived: {dx: length / n, pull: [0, -dx]}
model: Tank(n, dx, edges=edges)
arrays:
  u: {is: "model.levels[1].u", dims: [y, x], from: 0}
  time: {is: model.time, units: s}
  depth: {from: seabed.nc/depth}
  calm: {dtype: i32, shape: []}
coords:
  x: {start: dx / 2, step: dx, units: m}
  y: {from: y.npy}
  z: {units: m}
step:
  - model.step(step, next_stop)
  - {every: 2 * n, do: {graph: smooth, with: {a: depth, k: 2 * dx, g: [0, 1]}}}
clock: model.time
until: {time: 1500, flag: calm}
save:
  - {name: gauges, every: 1, arrays: [calm]}
  - {every: {time: 300}, once: [depth]}
  - {name: bed, once: depth}
continue_from: runs/before
"""
SCHEMA = json.loads(resources.files("ti_flows.job").joinpath("schema.json").read_text())


@pytest.fixture
def job(folder):
    for name in ("mesh.obj", "tables/b.csv", "tables/a.csv", "tables/notes.txt"):
        folder.write(f"lab [1]/{name}", "")
    return ti_flows.load(folder.write("lab [1]/tank.yaml", FULL))


def test_each_key_is_read(folder, job):
    lab = folder.path / "lab [1]"
    assert job.files == tuple(str(lab / name) for name in ("mesh.obj", "tables/a.csv", "tables/b.csv"))
    assert job.arrays["u"] == Array(dims=("y", "x"), path="model.levels[1].u", is_filled=True)
    assert job.arrays["time"] == Array(units="s", path="model.time", is_filled=False)
    assert job.coords == {
        "x": Coordinate("dx / 2", "dx", units="m"),
        "y": Coordinate(source=str(lab / "y.npy")),
        "z": Coordinate(units="m"),
    }
    assert (job.step[1].count, job.step[1].body[0].given) == ("2 * n", (("a", "depth"), ("k", "2 * dx"), ("g", (0, 1))))
    assert (job.clock, job.until, job.steps) == ("model.time", Until(1500, "calm"), limits.STEPS)
    assert job.saves == (
        Save(("u", "time", "calm"), once=("depth",), period=300),
        Save(("calm",), 1, name="gauges"),
        Save(name="bed", once=("depth",)),
    )
    assert job.continue_from == str(lab / "runs/before")
    assert str(job.where(f"{job.save.key}.once")) == "lab [1]/tank.yaml:23"


def test_its_description_is_the_same_job_and_finds_new_files(folder, job):
    assert ti_flows.load(folder.write("elsewhere/job.yaml", to_yaml(job))) == job
    deployed = json.loads(json.dumps(describe(job)))
    assert ti_flows.load(deployed) == job and "steps" not in deployed
    folder.write("lab [1]/tables/c.csv", "")
    assert len(ti_flows.load(deployed).files) == 4


def test_overrides_mean_the_same_for_the_file_and_for_the_loaded_job(job):
    changes = ["save.0.every=2", "save.1.every.time=n", "until.time=3e3", "until.flag=", "steps=9", "coords.x.start=1"]
    changed = ti_flows.load(job, [*changes, "model=Tank(n, 'a, b')", "arrays.u.is=model.u", "step.1.every=3"])
    assert (changed.named_saves[0].every, changed.save.period, changed.until, changed.steps) == (2, "n", Until(3e3), 9)
    assert (str(changed.model), changed.arrays["u"].path, changed.step[1].count) == ("Tank(n, 'a, b')", "model.u", 3)
    assert ti_flows.load("lab [1]/tank.yaml", changes) == ti_flows.load(job, changes)


def test_commas_and_brackets_in_a_flow_mapping_need_no_quotes(folder):
    plain = job_with(folder, "derived: {a: max(1, 2), b: max(1, 2)}\narrays: {u: {is: m.at[1][0].u, units: K (a, b)}}")
    assert (plain.derived, plain.arrays["u"]) == (
        {"a": "max(1, 2)", "b": "max(1, 2)"},
        Array(units="K (a, b)", path="m.at[1][0].u"),
    )
    apart = job_with(folder, "arrays: {u: {units: a (b, is: x}, v: {is: y, units: c)}}  # (\nstep: [f(a,\n  b), g()]")
    assert [array.units for array in apart.arrays.values()] == ["a (b", "c)"]
    assert list(map(str, apart.step)) == ["f(a, b)", "g()"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("until: {time: 5}", "until.time needs a `clock`"),
        ("until: 5", "until must be a mapping such as {time: 60}"),
        ("until: {flag: 1 + 1}", "until.flag must be a name or a path"),
        ("clock: n", "'n' is a param, which never changes"),
        ("clock: model.time()", "clock must be a name or a path"),
        ("save: [{every: {time: 5}}]", "save.0.every.time needs a `clock`"),
        ("save: {every: {time: 0}}\nclock: t", "as save.every.time it must be a number above 0"),
        ("until: {time: 0}\nclock: t\nschedule: {mode: continue}", "as until.time it must be a number above 0"),
        ("save: [{every: 1}, {every: 2}]", "two entries of save have no name"),
        ("save: [{name: a}, {name: a}]", "two entries of save have the name 'a'"),
        ("save: [{name: a}, {name: A}]", "'a' and 'A', which are one folder on some disks"),
        *((f"save: {{name: {name}}}", "the store keeps it") for name in ("series", "Constants", "after", "fit")),
        ("save: {name: ../up}", "'../up' cannot name an entry of save"),
        ("save: [u]", "save.0 must be a mapping"),
        ("save: {arrays: [u], once: [u]}", "'u' is in both arrays and once"),
        ("save: {arrays: [u], once: [U]}", "'U' differs from 'u' only in case"),
        ("save: {arrays: [time]}\nclock: t", "'time' is the clock's coordinate in the results"),
        ("arrays: {u: {is: u, dims: [time]}}\nsave: {}\nclock: t", "cannot name an axis of u too"),
        ("save: {}\narrays: {X: {is: u, dims: [x]}}\ncoords: {x: {step: 1}}", "'X' differs from 'x' only in case"),
        ("arrays: {u: {is: u, texture: r32f}}", "arrays.u names something that exists"),
        ("arrays: {u: {is: x, from: 0}, v: {is: x, from: 1}}", "u and v both fill x"),
        ("coords: {x: {start: 0}}", "coords.x needs the key 'step'"),
        ("coords: {x: {step: 1, from: x.npy}}", "either 'start' and 'step', or 'from', not both"),
        ("coords: {step: {step: 1}}", "For simulated time, give `clock`"),
        ("model: Tank", "Did you mean 'Tank()'?"),
        ("model: [A(), B()]", "model must be one call"),
        ("model: A(u)\narrays: {u: {is: x}}", "model takes params, and 'u' is an array"),
        ("model: A()\nderived: {model: 1}", "'model' names the result of this call"),
        ("init: {every: 2, do: f()}", "`every` counts steps, and init runs once"),
        ("step: {every: 0, do: f()}", "every must be a whole number from 1"),
        ("step: {with: {a: n}}", "a graph entry needs the key 'graph'"),
        ("step: {graph: g, with: {a: }}", "with.a must be an array, a param or a number"),
        ("files: heet.py", "does not exist. Did you mean 'heat.py'?"),
        ("files: ['*.obj']", "no file matches"),
        ("files: .", "is a folder. For the files in it, write ./*."),
        ("continue_from: ./runs/job/", "continue_from names this job's own output"),
    ],
)
def test_what_cannot_work_is_refused_at_its_line(folder, lines, message):
    said = refusal(folder, f"params: {{n: 8}}\n{lines}")
    assert said.startswith("job.yaml:2: ") and message in said


def test_the_schema_takes_these_keys_and_a_job_that_only_extends_another():
    read, validator = YAML(typ="safe", pure=True).load, jsonschema.Draft7Validator(SCHEMA)
    assert tuple(SCHEMA["definitions"]["series"]["properties"]) == outputs.SAVE_KEYS
    assert tuple(SCHEMA["definitions"]["coordinate"]["properties"]) == outputs.COORDINATE_KEYS
    partial = "params: {n: null}\narrays: {u: {units: K}, v: null}\nsweep:\n"
    validator.validate(read(FULL))
    validator.validate(read(f"extends: tank.yaml\n{partial}"))
    assert not validator.is_valid(read(partial))
    for old in ("until: {", "once", "flag", "with", "start", "is: model.time, "):
        assert not validator.is_valid(read(FULL.replace(old, {"until: {": "#", "is: model.time, ": ""}.get(old, "x"))))
