import codecs
import json
import time
from dataclasses import replace
from importlib import resources

import jsonschema
import numpy as np
import pytest
import ti_flows
from ruamel.yaml import YAML
from ti_flows import store
from ti_flows.job import limits, parse
from ti_flows.job.describe import describe, to_yaml

from tests.flows.helpers import ROOT, assert_counter

FULL = """
name: full
arch: cpu
seed: 3
kernels: heat.py
params: {n: 8, dt: 1e-4, g: [0, -9.8], m: [[1, 2], [3, 4]], turns: 2}
arrays:
  u: {dtype: f32, shape: [n, 4], element: [2], dims: [y, x], units: m/s, from: 1.5}
  v: {from: v.npy}
  t: {texture: r32f, shape: [n]}
  more: {dtype: i32, shape: []}
init: {graph: start}
step:
  - a(u, -1e-3, [1, 2], k=dt)
  - repeat: turns
    do:
      - {repeat_while: more, max: 5, do: [b(u, v), c()]}
steps: 1e3
save: {every: 10, arrays: [u], check_finite: false}
checkpoint: {every: 1h30m, keep: 3}
sweep: {dt: {from: 1e-4, to: 1e-2, count: 3, scale: log}, zip: {n: [8, 16], turns: [1, 2]}, seeds: 2}
schedule: {cron: "0 2 * * *", timezone: Europe/Berlin, mode: continue}
"""


def refusal(*arguments):
    with pytest.raises(ti_flows.JobError) as caught:
        ti_flows.load(*arguments)
    return str(caught.value)


def test_every_key_is_read(folder):
    job = ti_flows.load(folder.write("full.yaml", FULL))
    assert job.params == {"n": 8, "dt": 0.0001, "g": (0, -9.8), "m": ((1, 2), (3, 4)), "turns": 2}
    assert (job.steps, job.seed, job.checkpoint.seconds, job.checkpoint.keep) == (1000, 3, 5400, 3)
    assert (job.step[0].args, job.step[0].keywords) == (("u", -0.001, (1, 2)), (("k", "dt"),))
    assert [str(call) for call in job.step[1].body[0].body] == ["b(u, v)", "c()"]
    assert job.output == str(folder.path / "runs/full")
    assert job.sweep.size == 12


def test_inputs_are_relative_to_the_job_and_the_output_to_the_current_folder(folder):
    job = ti_flows.load(folder.write("jobs/full.yaml", FULL))
    assert job.kernels == str(folder.path / "jobs/heat.py")
    assert job.arrays["v"].source == str(folder.path / "jobs/v.npy")
    assert job.output == str(folder.path / "runs/full")


def test_the_resolved_job_loads_as_the_same_job_from_elsewhere(folder, monkeypatch):
    job = ti_flows.load(folder.write("full.yaml", FULL))
    folder.write("elsewhere/job.yaml", to_yaml(job))
    monkeypatch.chdir("elsewhere")
    assert ti_flows.load("job.yaml") == job
    assert ti_flows.load(json.loads(json.dumps(describe(job)))) == job


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"# 20 \N{DEGREE SIGN}C\n{text}".encode("cp1252"),
        lambda text: text.replace("  ", "\N{NO-BREAK SPACE} ").encode(),
        lambda text: f"%YAML 1.1\n---\n{text}...\n".replace("n: 16", "n: 016").encode(),
        lambda text: text.replace("0.2", "2e-1").replace("steps: 4", "steps: 4e0").replace("500", "5_00").encode(),
        lambda text: text.replace("u: {", "u: {<<: &plate {dtype: i8}, ").encode(),
        lambda text: text.replace(": ", ":\t").replace(", ", ",\t").replace("- ", "-\t").encode(),
        lambda text: text.replace("\n", "\t\n\t\n\t# a\tb\n").replace("steps: 4", "steps: 4\t# c").encode(),
        lambda text: json.dumps(YAML(typ="safe").load(text), indent="\t").encode(),
        lambda text: text.replace(": ", ":\N{IDEOGRAPHIC SPACE}").replace(", ", ",\N{THIN SPACE}").encode(),
        lambda text: text.replace("steps", "\f\nsteps").replace("runs/", "\N{LEFT-TO-RIGHT EMBEDDING}runs/").encode(),
    ],
)
def test_files_as_people_save_them_give_the_same_job(folder, save):
    (folder.path / "saved.yaml").write_bytes(save((folder.path / "heat.yaml").read_text()))
    assert ti_flows.load("saved.yaml") == ti_flows.load("heat.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps: 4", "stpes: 4", "heat.yaml:15: unknown key 'stpes' in the job. Did you mean 'steps'?"),
        ("units: K", "unit: K", "heat.yaml:8: unknown key 'unit' in arrays.u. Did you mean 'units'?"),
        ("steps: 4", "steps: 2.5", "heat.yaml:15: steps must be a whole number"),
        ("steps: 4", "steps: -1", "heat.yaml:15: steps must be a whole number"),
        ("steps: 4", "steps: 4\nsteps: 5", "heat.yaml:16: 'steps' is given twice; the first is at heat.yaml:15"),
        ("steps: 4", "", "the job needs the key 'steps' or 'until'"),
        ("name: heat", "arch: cudda", "heat.yaml:2: unknown arch 'cudda'. Did you mean 'cuda'?"),
        ("name: heat", "name: ../up", "heat.yaml:2: name must be"),
        ("0.2", ".nan", "heat.yaml:6: params.alpha must be a finite number"),
        ("0.2", "0,2", "heat.yaml:6: params.alpha must be a finite number"),
        ("0.2", "[[1, 2], [3]]", "heat.yaml:6: params.alpha must be a vector"),
        ("0.2", "!!python/name:os.getcwd ''", "heat.yaml:6: the tag"),
        ("[n, n]", "[n, nn]", "heat.yaml:8: arrays.u.shape names 'nn', which is no param. Did you mean 'n'?"),
        ("[n, n]", "[n, n / 3]", "heat.yaml:8: n / 3 is 5.333333333333333, but as a size of u it must be a whole"),
        ("scratch: {dtype: f32, ", "scratch: {", "heat.yaml:9: arrays.scratch needs the key 'dtype'"),
        ("scratch:", "alpha:", "heat.yaml:9: 'alpha' names both an array and a param"),
        ("arrays: [u]", "arrays: [u, U]", "heat.yaml:16: 'U' differs from 'u' only in case"),
        ("arrays: [u]", "arrays: [u, Step]", "'Step' differs from 'step' only in case"),
        ("runs/heat", "off", "heat.yaml:18: output is where the store goes, and 'off' does not look like a folder"),
        ("  n: 16", "\tn: 16", "YAML takes spaces, not tabs"),
        ("hot_spot(u)", "hot_spot", "heat.yaml:11: 'hot_spot' is not a call"),
        ("hot_spot(u)", "{repeat: 2}", "heat.yaml:11: repeat needs the key 'do'"),
        ("hot_spot(u)", "{repeat_while: uu, max: 2, do: [f()]}", "Did you mean 'u'?"),
        ("every: 500", "every: 5 parsecs", "heat.yaml:17: checkpoint.every must be a number of steps or a duration"),
        ("runs/heat", "gs://bucket/heat", "heat.yaml:18: gs:// locations are not supported"),
        ("name: heat", "schedule: {cron: 61 * * * *}", "heat.yaml:2: '61 * * * *' is not a cron schedule"),
        ("name: heat", "schedule: {interval: 1h, timezone: Europe/Berln}", "Did you mean 'Europe/Berlin'?"),
        ("steps: 4", "steps: 4\n---\nsteps: 5", "a second YAML document starts here"),
    ],
)
def test_a_fault_is_named_with_its_line(folder, old, new, message):
    assert message in refusal(folder.edit("heat.yaml", old, new))


@pytest.mark.parametrize("argument", ["open('made', 'w')", "alpha.real * 2", "u[0]", "(lambda:1)()", "[u]"])
def test_calls_are_never_evaluated(folder, argument):
    assert refusal(folder.edit("heat.yaml", "hot_spot(u)", f"hot_spot({argument})")).startswith("heat.yaml:11: ")
    assert not (folder.path / "made").exists()


def alias_bomb():
    levels = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 30)]
    return "\n".join(["a0: &a0 [1, 1]", *levels])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (limits.FILE_BYTES + 1), "larger than the limit of 128.0 KiB"),
        ("a: [" + "1," * 60_000 + "]", "more than 5,000 values"),
        ("a: " + "[" * 50_000, "nested more than 32 levels"),
        (alias_bomb(), "more than 5,000 values"),
        ("a: &a [*a]", "inside the value that it names"),
        ("kernels: k.py\nsteps: 1\nstep: f(" + "[" * 900 + "1" + "]" * 900 + ")", "nested more than 32 levels"),
        ("kernels: k.py\nsteps: " + "9" * 100_000 + "x\nstep: f()", "steps must be a whole number"),
        ("\0\1\2\0\0", "not a text file"),
    ],
    ids=["size", "values", "depth", "alias bomb", "recursion", "deep argument", "digits", "binary"],
)
def test_jobs_beyond_the_limits_are_refused_quickly(folder, text, message):
    began = time.process_time()
    assert message in refusal(folder.write("big.yaml", text))
    assert time.process_time() - began < 2


def test_a_missing_job_file_suggests_its_neighbour(folder):
    assert "Did you mean 'heat.yaml'?" in refusal("heet.yaml")


def test_overrides_as_text_and_as_values_agree(folder):
    typed = ["params.alpha=1e-1", "steps=1e3", "arrays.u.shape.0=8", "save.arrays=[scratch]", "output=a #1", "init="]
    job = ti_flows.load("heat.yaml", typed)
    assert (job.params["alpha"], job.steps, job.arrays["u"].shape, job.init) == (0.1, 1000, (8, "n"), ())
    assert job.output == str(folder.path / "a #1")
    values = {"params.alpha": np.float64(0.1), "steps": 1000, "arrays.u.shape": (8, "n"), "save.arrays": ["scratch"]}
    assert ti_flows.load("heat.yaml", values | {"output": folder.path / "a #1", "init": None}) == job


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.alhpa=1", "override params.alhpa: the job has no param 'alhpa'. Did you mean 'alpha'?"),
        ("alpha=1", "Did you mean 'params.alpha'?"),
        ("save.evry=1", "override save.evry: unknown key 'evry' in save. Did you mean 'every'?"),
        ("steps=many", "override steps: steps names 'many', which is no param"),
        ("steps=1 000", "override steps: steps must be a whole number"),
        ("output=false", "write ./false"),
        ("output=True", "write ./True"),
        ("output=None", "write ./None"),
        ("output= ", "override output: the value is blank"),
        ("output=[]", "output must be a folder or an s3:// URL"),
        ("step.2=f()", "not an index of a list of 2"),
        ("params.alpha=[1,", "override params.alpha: not valid YAML"),
    ],
)
def test_a_bad_override_is_named(folder, override, message):
    assert message in refusal("heat.yaml", [override])


def test_a_tab_in_quotes_is_kept(folder):
    assert ti_flows.load(folder.edit("heat.yaml", "runs/heat", '"a\tb"\t# c')).output == str(folder.path / "a\tb")


def test_a_folder_may_have_any_name_that_is_plainly_meant(folder):
    assert "./False" in refusal("heat.yaml", {"output": False})
    (folder.path / "off").mkdir()
    meant = {"false": ["output=./false"], "off": ["output=off"], "runs/heat": ["output=null"]}
    numbers = {"0": ["output=0"], "007": ["output=007"], "1e3": ["output=1e3"], "8": {"output": 8}}
    for name, overrides in (meant | numbers).items():
        assert ti_flows.load("heat.yaml", overrides).output == str(folder.path / name)
    assert ti_flows.load(folder.edit("heat.yaml", "runs/heat", "2026")).output == str(folder.path / "2026")


def test_arrays_may_differ_only_in_case_unless_a_new_store_would_save_both(folder):
    job = ti_flows.load("counter.yaml")
    twin = {"arrays.X": describe(job)["arrays"]["x"] | {"from": 3}}
    ti_flows.run("counter.yaml", twin, local=True)
    assert ti_flows.run("counter.yaml", twin | {"steps": 15}, local=True).first_step == 10
    assert_counter("out", 15)
    assert (store.open_input("out", "X").read() == 3).all()
    assert "only in case" in refusal("counter.yaml", twin | {"save.arrays": ["x", "X"], "output": "other"})


def test_a_store_that_saves_two_such_arrays_still_resumes(folder):
    job = ti_flows.load("counter.yaml")
    both = replace(job, arrays={**job.arrays, "X": job.arrays["x"]}, save=replace(job.save, arrays=("x", "X")))
    ti_flows.run(both, local=True)
    assert ti_flows.run(describe(both), {"steps": 15}, local=True).first_step == 10


def test_a_path_in_an_override_may_be_from_the_current_folder_unless_that_is_ambiguous(folder):
    folder.write("jobs/full.yaml", FULL)
    assert ti_flows.load("jobs/full.yaml", ["kernels=counter.py"]).kernels == str(folder.path / "counter.py")
    folder.write("jobs/counter.py", "")
    assert "could mean" in refusal("jobs/full.yaml", ["kernels=counter.py"])


def test_credentials_in_a_url_are_refused_without_being_repeated(folder):
    for key in ("output", "steps"):
        assert "hunter2" not in refusal("heat.yaml", [f"{key}=s3://me:hunter2@bucket/x"])


SCHEMA = json.loads(resources.files("ti_flows.job").joinpath("schema.json").read_text())


def test_the_schema_has_the_keys_that_the_parser_has():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert tuple(SCHEMA["properties"]) == parse.KEYS
    assert tuple(SCHEMA["definitions"]["array"]["properties"]) == parse.ARRAY_KEYS


def test_the_schema_accepts_good_jobs_and_refuses_misspelt_ones():
    read = YAML(typ="safe", pure=True).load
    for text in [FULL, *(path.read_text() for path in (ROOT / "configs").glob("*.yaml"))]:
        jsonschema.validate(read(text), SCHEMA)
    for old, new in [("steps:", "stpes:"), ("max:", "most:"), ("units", "unit"), ("cpu", "tpu"), ("count", "cnt")]:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(read(FULL.replace(old, new)), SCHEMA)


def test_a_job_remembers_what_its_file_gave_for_overridden_params(folder):
    job = ti_flows.load("heat.yaml", ["params.alpha=0.3", "params.n=16.0", "steps=9"])
    assert job.overridden == job.with_values({"n": 8}).overridden == {"alpha": 0.2}
    assert ti_flows.load(job, ["params.alpha=0.4", "params.n=8"]).overridden == {"alpha": 0.2, "n": 16}
    assert ti_flows.load(job, ["params.alpha=0.2"]).overridden == {}
    assert ti_flows.load("heat.yaml", ["params={n: 16, alpha: 0.2, extra: 1}"]).overridden == {"extra": None}
