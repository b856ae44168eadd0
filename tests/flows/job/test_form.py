import jsonschema
import pytest
import ti_flows
from ti_flows.job import form

from tests.flows.job.jobs import job_with

JOB = """
# About the whole job.
seed: 1
kernels: k.py
params:
  n: 8  # cells a side
        # (must be even)
  g: [0, -9.8]
  # Seconds. Keep it
  # small.
  # dt: 0.2
  dt: 0.1
  marked: 1  # see <b>www.example.org</b>
step: f()
steps: 4\t# one week
"""


@pytest.fixture
def schema(folder):
    return form.form(ti_flows.load(ti_flows.load(folder.write("job.yaml", JOB), ["params.n=4"]), ["seed=2"]), {"n"})


def defaults(schema):
    return {name: field["default"] for name, field in schema["properties"].items()}


def test_comments_are_the_help(schema):
    fields = schema["properties"]
    assert {name: field.get("description") for name, field in fields["params"]["properties"].items()} == {
        "n": "cells a side (must be even)",
        "g": None,
        "dt": "Seconds. Keep it small.",
        "marked": "see `<b>www.example.org</b>`",
    }
    assert fields["steps"]["description"] == "one week"
    assert "whole job" not in fields["seed"]["description"]


def test_a_sweep_says_so_and_offers_no_swept_value(folder):
    for sweep, field, offered in [("{alpha: [1, 2]}", "params", 3), ("{alpha: 1, n: 8, seeds: 2}", "steps", 1)]:
        fields = form.form(ti_flows.load("heat.yaml", [f"sweep={sweep}"]), ())["properties"]
        assert "This job is a sweep of 2 points over alpha" in fields[field]["description"]
        assert len(fields) == offered


@pytest.mark.parametrize(
    ("change", "is_valid"),
    [
        ({"params": {"dt": 1e-4}}, True),
        ({"steps": 1e3, "seed": 2**31 - 1}, True),
        ({"seed": 2**31}, False),
        ({"steps": 1.5}, False),
        ({"params": {"n": 1.5}}, False),
        ({"params": {"dt": "k.py"}}, False),
        ({"params": {"g": [1]}}, False),
        ({"params": {"dt": 1e-4, form.COMPLETE: True}}, False),
    ],
)
def test_callers_may_name_a_few_params_and_values_keep_their_types(schema, change, is_valid):
    assert jsonschema.Draft202012Validator(schema).is_valid(defaults(schema) | change) == is_valid


def test_a_value_that_is_missing_when_the_run_starts_is_refused_or_named(schema):
    notes, given = [], defaults(schema)
    assert form.overrides(schema, given, notes.append)["params.dt"] == 0.1 and not notes
    with pytest.raises(ti_flows.JobError, match="no value for steps"):
        form.overrides(schema, given | {"steps": None}, notes.append)
    some = given | {"params": {"n": 2, "marked": 0, "g": [0, 1]}}
    assert "params.dt" not in form.overrides(schema, some, notes.append)
    assert "params.dt=0.1" in notes[0]


def test_text_true_and_the_time_to_reach_go_through_the_form(folder):
    job = job_with(
        folder,
        """
        params:
          label: "run #1"  # names the run
          wrap: true
        clock: time
        until:
          time: 60  # seconds
        steps:
        """,
    )
    schema = form.form(job, ())
    fields, given = schema["properties"], defaults(schema)
    assert list(fields) == ["params", "until_time", "seed"]
    assert fields["until_time"]["description"] == "Simulated time to reach. seconds"
    assert fields["params"]["properties"]["label"]["description"] == "names the run"
    assert given["params"]["wrap"] is True
    assert ti_flows.load(job, form.overrides(schema, given, print)) == job

    validator = jsonschema.Draft202012Validator(schema)
    typed = given | {"params": given["params"] | {"label": "007", "wrap": False}, "until_time": 1e-3}
    changed = ti_flows.load(job, form.overrides(schema, typed, print))
    assert (changed.params, changed.until.time) == ({"label": "007", "wrap": 0}, 1e-3)
    assert validator.is_valid(typed) and validator.is_valid(given | {"params": {"wrap": 1}})
    assert not any(map(validator.is_valid, [given | {"params": {"label": 7}}, given | {"until_time": "n"}]))
    with pytest.raises(ti_flows.JobError, match=r"no value for until\.time"):
        form.overrides(schema, given | {"until_time": None}, print)


def test_steps_that_are_arithmetic_follow_the_params_of_the_form(folder):
    job = job_with(folder, "params: {dt: 0.1}\nsteps: 3 / dt")
    schema = form.form(job, ())
    assert list(schema["properties"]) == ["params", "seed"]
    assert ti_flows.load(job, form.overrides(schema, defaults(schema) | {"params": {"dt": 0.5}}, print)).steps == 6
