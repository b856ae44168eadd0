import json

import pytest
import ti_flows
from ti_flows import store
from ti_flows.batch.manifest import new_manifest, read_manifest
from ti_flows.job.describe import describe, for_kernels, to_yaml

from tests.flows.job.jobs import job_with, refusal

PARAMS = "params: {n: 8, dt: 0.5, wrap: yes, edges: cold, g: [0, -9.8]}\nmodel: M(n, loud=true)\n"
AWKWARD = ["cold", "Cold", "COLD", "off", "1", "1.0", "2d", "null", "nan", "pi", "n/2", "../up", "a b", "a_b", "a=b, c",
           " #x", "\xe9", "e\u0301", "", "???", "x" * 999, "x" * 1000]  # fmt: skip


def for_python(job):
    return repr([job.for_python(name) for name in job.params])


def test_python_gets_the_type_of_the_files_own_value(folder):
    job = job_with(folder, PARAMS)
    assert for_python(job) == "[8, 0.5, True, 'cold', [0.0, -9.8]]"
    assert str(job.model) == "M(n, loud=True)"
    changed = job_with(folder, PARAMS, "params.n=4.0", "params.dt=1", "params.wrap=0", "params.edges=off")
    point = job.with_values({"n": 4, "dt": 1, "wrap": 0, "edges": "off"})
    deployed = ti_flows.load(json.loads(json.dumps(describe(changed))))
    stored = ti_flows.load(folder.write("stored.yaml", to_yaml(changed)))
    for each in (changed, point, deployed, stored):
        assert for_python(each) == "[4, 1.0, False, 'off', [0.0, -9.8]]"


def test_a_job_of_the_first_release_keeps_its_spelling(folder):
    text = 'params: {wrap: true, dt: 0.5, n: "8", g: [0, -9.8], todo: TODO}\nstep: [f(true,1e-4, [1,on], k = dt)]'
    written = to_yaml(for_kernels(job_with(folder, text, "params.dt=1", "params.todo=2")))
    assert "params:\n  wrap: 1\n  dt: 1\n  n: 8\n  g: [0, -9.8]\n  todo: 2\n" in written
    assert "step: ['f(1, 0.0001, [1, 1], k=dt)']\nsteps: 1\nsave:\n  arrays: []\n  check_finite: true\n" in written


@pytest.mark.parametrize(
    ("written", "value"),
    [("D2Q9", "D2Q9"), ('"2d"', "2d"), ("{text: 007}", "007"), ("{text: off}", "off"), ("a/b-c.txt", "a/b-c.txt")],
)
def test_text_is_kept_as_written(folder, written, value):
    assert job_with(folder, f"params:\n  label: {written}").params == {"label": value}


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_any_text_survives_an_override_and_a_description(folder, text):
    job = ti_flows.load(job_with(folder, PARAMS), {"params.edges": text})
    assert job.params["edges"] == text
    assert ti_flows.load(describe(job)) == ti_flows.load(folder.write("stored.yaml", to_yaml(job))) == job


@pytest.mark.parametrize(
    ("written", "message"),
    [
        *((typo, "must be a finite number") for typo in ("0,5", "1e-3x", "nan", "-inf", "1 000", "1e999", "(0, 1)")),
        ("2d", "If it is text, put it in quotes."),
        *((formula, "Put arithmetic under `derived`") for formula in ("1/3", "n / 2", "pi", "sqrt(2)")),
        ("???", "has no value yet"),
        ("[1, x]", "an element of params.x must be a finite number"),
        ('"a\\nb"', "must be one line of text"),
        ("x" * 1001, "longer than the limit of 1,000 characters"),
        ("(" + " " * 100_000 + "x", "longer than the limit of 1,000 characters"),
    ],
    ids=lambda text: text[:12],
)
def test_a_mistyped_number_does_not_pass_for_text(folder, written, message):
    said = refusal(folder, f"params:\n  n: 8\n  x: {written}")
    assert said.startswith("job.yaml:3: ") and message in said


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.dt=0.1x", "override params.dt: params.dt must be a finite number"),
        ("params.dt='fast'", "override params.dt: params.dt must be a finite number"),
        ("params.dt={text: 1}", "override params.dt: params.dt must be a finite number"),
        ("params.wrap=cold", "params.wrap must be true or false, but it is 'cold'."),
        ("sweep.dt=[1, fast]", "a value of sweep.dt must be a finite number"),
        ("sweep.edges={from: 0, to: 1, count: 2}", "edges is text, so sweep.edges must list its values."),
        ("sweep.edges=[a, a]", "the sweep has edges=a twice"),
        ("steps=edges", "edges is the text 'cold', but as steps it must be a whole number"),
    ],
)
def test_text_and_numbers_do_not_change_places(folder, override, message):
    assert message in refusal(folder, PARAMS, override)


def test_text_is_swept_from_lists_zips_and_tables(folder):
    folder.write("points.csv", 'edges;dt;Remarks\n"a; b";1,250;x\n1.5;0,5;\noff;2;\n')
    for sweep in ["{zip: {edges: [a; b, 1.5, off], dt: [1.25, 0.5, 2]}}", "{table: points.csv}"]:
        job = job_with(folder, f"{PARAMS}sweep: {sweep}")
        assert [tuple(point.values()) for point in job.sweep.points()] == [("a; b", 1.25), ("1.5", 0.5), ("off", 2)]
        assert ti_flows.load(folder.write("stored.yaml", to_yaml(job))) == job
    assert job.with_values({"edges": "n=1"}).swept == ("edges",)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("dt,egdes\n1,cold\n", "points.csv:1: the column 'egdes' is no param. Did you mean 'edges'?"),
        ("edges,dt\nred,1\n#ff0000,2\n", "points.csv:3: '#ff0000' could be text or a comment."),
        ("dt,edges\n1,\n", "points.csv:2: edges must be one line of text, but it is empty."),
    ],
)
def test_text_in_a_table_is_never_dropped_silently(folder, table, message):
    folder.write("points.csv", table)
    assert message in refusal(folder, PARAMS + "sweep: {table: points.csv}")


def test_each_text_has_a_plain_folder_of_its_own_on_any_disk(folder):
    job = ti_flows.load(job_with(folder, PARAMS), {"sweep.edges": AWKWARD})
    manifest = new_manifest(job, job.sweep, None)
    assert manifest.folders[0] == "edges=cold"
    assert len(set(map(store.folded, manifest.folders))) == len(AWKWARD)
    assert all(name.isascii() and len(name) <= 120 and not set(name) & set(' /\\:*?"<>|#') for name in manifest.folders)
    manifest.write("out")
    assert read_manifest("out") == manifest and manifest.format == 2


def test_a_sweep_of_numbers_keeps_its_folders_and_its_format(folder):
    job = job_with(folder, "params: {g: [0, 1], wrap: true}\nsweep: {wrap: [no], g: [[1.0, -2.5]], seeds: 1}")
    manifest = new_manifest(job, job.sweep, None)
    assert (manifest.folders, manifest.format) == (("g=1_-2.5,seed=0,wrap=0",), 1)
