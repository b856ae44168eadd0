import json

import jsonschema
import pytest
import ti_flows
from ruamel.yaml import YAML
from ti_flows.job import limits
from ti_flows.job.describe import describe

from tests.flows.helpers import ROOT
from tests.flows.job.jobs import job_with, refusal
from tests.flows.pipelines.studies import STUDY, write_study

SCHEMA = json.loads((ROOT / "flows/job/schema.json").read_text())


def test_a_needed_job_has_an_output_for_its_params_and_its_name_stands_for_that(folder):
    job = job_with(
        folder,
        """
        needs:
          same: {job: heat.yaml, params: {n: 16}}
          fine: {job: heat.yaml, params: {n: 64, alpha: 0.1}, seed: 3, steps: 7}
          own: {job: heat.yaml, params: {n: 8}, output: mine}
        arrays: {u: {from: fine}, v: {from: own/checkpoints/latest/u}, w: {from: ./same}}
        coords: {x: {from: same/series.zarr/x}}
        continue_from: same
        """,
    )
    here = str(folder.path)
    assert [location.removeprefix(here) for _, location in job.locations()] == [
        "/runs/heat-alpha=0.1,n=64,seed=3",
        "/mine/checkpoints/latest/u",
        "/same",
        "/runs/heat/series.zarr/x",
        "/runs/heat",
    ]
    assert (job.needs["fine"].params, job.needs["fine"].steps) == ({"n": 64, "alpha": 0.1}, 7)


def test_the_keys_work_in_overrides_bases_and_the_schema_and_outlast_the_files(folder, monkeypatch):
    write_study(folder)
    text = "extends: ../study.yaml\nneeds: {warm: {params: {alpha: 0.1}}, cold: {job: ../heat.yaml, kernels: own.py}}"
    job = ti_flows.load(folder.write("more/job.yaml", text), ["needs.warm.steps=5", "arch=cpu"])
    warm, cold = job.needs.values()
    assert (warm.steps, warm.params["alpha"], warm.arch, job.arrays["u"].source) == (5, 0.1, "cpu", warm.output)
    assert (cold.kernels, job.after.file) == (str(folder.path / "more/own.py"), str(folder.path / "summary.py"))
    assert not ti_flows.load("study.yaml", ["needs.warm=null", "after=null"]).is_pipeline
    for data in (describe(job), YAML(typ="safe").load(STUDY), YAML(typ="safe").load(text)):
        jsonschema.validate(data, SCHEMA)
    for wrong in ({"needs": {"warm": {"jbo": "a.yaml"}}}, {"after": "summary.py"}, {"needs": ["a.yaml"]}):
        assert not jsonschema.Draft7Validator(SCHEMA).is_valid(describe(job) | wrong)
    assert SCHEMA["properties"]["needs"]["additionalProperties"]["propertyNames"]["enum"][1:] == list(
        SCHEMA["properties"]
    )
    monkeypatch.chdir("more")
    assert ti_flows.load(describe(job)) == job
    assert ti_flows.load(job, ["needs.warm.output=s3://lab/warm"]).arrays["u"].source == "s3://lab/warm"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("needs: {a: a.yaml}", "job.yaml:1: needs has a cycle: job.yaml needs a.yaml needs b.yaml needs job.yaml."),
        ("needs: {me: job.yaml}", "needs has a cycle: job.yaml needs job.yaml."),
        ("needs: [heat.yaml]", "needs must be a mapping that names each job"),
        ("needs: heat.yaml", "needs must be a mapping that names each job"),
        ("needs: {a: haet.yaml}", "Did you mean 'heat.yaml'?"),
        ("needs: {a: {file: heat.yaml}}", "needs.a needs the key 'job'"),
        (
            "needs: {a: {job: heat.yaml, parms: {n: 8}}}",
            "job.yaml:1: unknown key 'parms' in the job. Did you mean 'params'?",
        ),
        ("needs: {a: {job: heat.yaml, params: {m: 8}}}", "job.yaml:1: the job has no param 'm'."),
        ("needs: {spin-up: heat.yaml}", "'spin-up' cannot name a needed job"),
        (
            "needs: {warm: heat.yaml}\narrays: {u: {from: wram}}",
            "neither a file nor a needed job. Did you mean 'warm'?",
        ),
        ("needs: {a: {job: heat.yaml, sweep: {n: [8]}}}\ncontinue_from: a", "Name one of its points, as in a/n=8."),
        ("needs: {a: {job: heat.yaml, checkpoint: false}}\narrays: {u: {from: a}}", "leaves no state to start from"),
        ("after: summary.py", "after must be a Python file and one of its functions"),
    ],
)
def test_a_fault_is_named(folder, text, message):
    folder.write("a.yaml", "extends: heat.yaml\nneeds: {b: b.yaml}")
    folder.write("b.yaml", "extends: heat.yaml\nneeds: {back: job.yaml}")
    assert message in refusal(folder, text)


def test_a_job_may_need_its_own_file_without_those_needs(folder):
    job = job_with(folder, "params: {n: 4}\nneeds: {small: {job: job.yaml, params: {n: 2}, needs: null}}")
    assert [each.params["n"] for each in job.family()] == [4, 2]


def test_the_deepest_pipeline_can_be_deployed_and_one_past_a_limit_is_refused(folder):
    for k in range(limits.NEEDS_DEPTH + 1):
        folder.write(f"{k}.yaml", f"kernels: k.py\nstep: f()\nsteps: 1\nneeds: {{a: {k + 1}.yaml}}")
    folder.write(f"{limits.NEEDS_DEPTH + 1}.yaml", "extends: heat.yaml")
    assert ti_flows.load(describe(job := ti_flows.load("1.yaml"))) == job
    assert "longer than the limit of 16 jobs" in refusal(folder, "extends: 0.yaml")
    assert "more than the limit of 100 entries" in refusal(folder, f"needs: { {f'a{k}': '8.yaml' for k in range(11)} }")
