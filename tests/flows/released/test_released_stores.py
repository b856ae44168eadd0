"""Stores that a release wrote from real jobs go on with today's code, whatever has become of the optimiser."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from ti_flows import stages, store
from ti_flows.store.reading.verification import verify

from tests.flows.helpers import assert_counter, counter_after, heat_after
from ti_runtime.compiler.optimize.algebra import Algebra

# If one of these changes, the runs that today's code starts cannot be resumed. See `ti_runtime/ir/meaning.py`.
SCHEME_2 = {
    "cavity": "e46d2cfd376916c4dcacd9e601043f5c",
    "dam_break": "d52aafd18972fe1d471a54328054e4ad",
    "gray_scott": "e422ef114ca3783f1a0b37890eaae505",
    "heat": "92a729358e0c407d0a36c0cec346fa35",
    "ising": "32c6eba268ec79d3140e48bb635293ad",
    "nbody": "c00b6e5e2ce56f406176b2def7ae42e2",
    "taylor_green": "a5cde7610736748e77cc8a5863218a44",
    "fields": "9dc2dad249596d9a62e1b062880f91b8",
    "texture": "6fdf64ca013699bd7534859ea92b9d87",
}


@pytest.fixture
def lab(folder):
    """The current folder, with the release's job files and its stores."""
    with tarfile.open(Path(__file__).parent / "4755062.tar.xz") as archive:
        archive.extractall(filter="data")
    return folder


@pytest.fixture
def fewer_rules(monkeypatch):
    monkeypatch.setattr(Algebra, "_float_rule", lambda *_: None)
    monkeypatch.setattr(Algebra, "_constant_rule", lambda *_: None)


def extended(name, steps, *overrides):
    output = f"runs/{name}"
    before, series = store.read_head(output), ti_flows.open(output).load()
    assert (before.format, before.identity.scheme) == (1, 1)
    result = ti_flows.run(f"{name}.yaml", [f"steps={steps}", *overrides], local=True)
    assert (result.first_step, result.step) == (before.step, steps)
    assert store.read_head(output).identity.scheme == 2
    assert verify(output).problems == []
    assert ti_flows.open(output).sel(step=series.step).equals(series)
    return ti_flows.open(output).sel(step=steps)


@pytest.mark.parametrize("name", list(SCHEME_2)[:7])
def test_each_simulation_goes_on_although_algebra_rules_are_gone(lab, fewer_rules, name):
    last = extended(name, 2)
    ti_flows.run(f"{name}.yaml", ["steps=2", "output=fresh"], local=True)
    for array, values in ti_flows.open("fresh").sel(step=2).items():
        np.testing.assert_allclose(last[array], values, rtol=1e-3, atol=1e-3)
    if name == "heat":
        np.testing.assert_allclose(last.u, heat_after(2, 16), atol=1e-4)


@pytest.mark.parametrize("rules", ["all", "fewer"])
def test_identities_are_those_of_scheme_2(lab, request, rules):
    if rules == "fewer":
        request.getfixturevalue("fewer_rules")
    assert {name: stages.identity(stages.stamped(ti_flows.load(f"{name}.yaml"))).hash for name in SCHEME_2} == SCHEME_2


def test_fields_go_on_under_their_paths_and_then_survive_edits(lab):
    def total_after(steps):
        fibonacci = [1, 1, 2, 3, 5, 8, 13, 21][:steps]
        return 3 * sum(fibonacci) * np.arange(4) + sum(range(steps + 1))

    lab.edit("fields.py", "import numpy", "# A comment.\n\nimport numpy")
    last = extended("fields", 6)
    assert (last.total == total_after(6)).all()
    assert last.depth.values.tolist() == [0, 0.5, 1, 1.5]
    assert store.open_input("runs/fields", "model.history[1]").read().tolist() == [0, 13, 26, 39]

    lab.edit("fields.py", "debug=True", "")
    lab.edit("fields.py", "unused =", "another = ti.field(ti.i32, 4)\nunused =")
    assert ti_flows.run("fields.yaml", ["steps=8"], local=True).first_step == 6
    ti_flows.run("fields.yaml", ["steps=8", "output=fresh"], local=True)
    assert (ti_flows.open("runs/fields").total[-1] == total_after(8)).all()
    assert ti_flows.open("runs/fields").noise.equals(ti_flows.open("fresh").noise)


def test_a_texture_goes_on(lab):
    assert extended("texture", 7).image.values.tolist() == [[1 + 7 * by] * 4 for by in (1, 2, 5)]


def test_a_sweep_is_finished_and_can_be_extended_and_widened(lab):
    def sweep(*overrides):
        return ti_flows.run("counter.yaml", ["output=runs/sweep", *overrides], local=True)

    assert sweep("sweep={add: [1, 2], seeds: 2}").status == "unchanged"
    assert [point.first_step for point in sweep("sweep={add: [1, 2, 3], seeds: 2}", "steps=9").points].count(4) == 4
    for add in (1, 2, 3):
        assert (ti_flows.open("runs/sweep").x.sel(add=add, step=9) == counter_after(9, add)).all()


@pytest.mark.parametrize(
    ("name", "kernels"), [("stopped", "kernels.py"), ("killed", "kernels.py"), ("module", "counter.tcm")]
)
def test_unfinished_runs_and_that_of_a_module_go_on(lab, name, kernels):
    output, step = f"runs/{name}", store.read_head(f"runs/{name}").step
    overrides = {"output": output, "kernels": kernels, "steps": step + 5, "arch": "cpu"}
    assert ti_flows.run("counter.yaml", overrides, local=True).first_step == step > 0
    assert_counter(output, step + 5)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("fields.py", "age += 1", "age += 2", "source/fields.py: the code differs"),
        ("rates.py", "3", "4", "source/rates.py: the code differs"),
        ("fields.yaml", "step: model.advance()", "step: [model.advance(), model.advance()]", "step: the calls differ"),
        ("fields.yaml", "seed: 3", "seed: 4", "seed: 3 in the store, 4 in this job"),
        (
            "runs/fields/source/rates.py",
            "3",
            "3\nopen('ran', 'w')",
            "source/rates.py: it is missing or has been edited",
        ),
    ],
)
def test_a_changed_job_is_refused_and_stored_code_is_never_run(lab, file, old, new, message):
    lab.edit(file, old, new)
    before = store.read_head("runs/fields")
    with pytest.raises(ti_flows.JobError, match=message):
        ti_flows.run("fields.yaml", ["steps=6"], local=True)
    assert store.read_head("runs/fields") == before
    assert not (lab.path / "ran").exists()


@pytest.mark.parametrize("way", ["in place", "in a new store"])
def test_fields_go_on_after_a_change_to_a_kernel(lab, way):
    lab.edit("fields.py", "age += 1", "age += 100")
    overrides = ["steps=5", *(["continue_from=runs/fields", "output=next"] if way == "in a new store" else [])]
    result = ti_flows.run("fields.yaml", overrides, local=True, accept_changes=way == "in place")
    after_4 = 3 * (1 + 1 + 2 + 3) * np.arange(4) + 10
    assert (ti_flows.open(result.output).total.sel(step=5) == after_4 + 3 * 5 * np.arange(4) + 104).all()
    assert verify(result.output).problems == []


def test_a_store_takes_one_more_series_and_no_unchanged_kernel_is_called_changed(lab):
    save = "save=[{every: 100, arrays: [u]}, {name: fine, every: 1, arrays: [u]}]"
    result = ti_flows.run("heat.yaml", ["steps=3", save], local=True, accept_changes=True)
    assert result.open("fine").step.values.tolist() == [1, 2, 3] and not result.warnings


def test_a_change_that_may_have_reordered_the_fields_is_refused(lab):
    lab.edit("fields.py", "unused =", "another = ti.field(ti.i32, 4)\nunused =")
    before = store.read_head("runs/fields")
    with pytest.raises(ti_flows.JobError, match="knew fields only by the order in which they were made"):
        ti_flows.run("fields.yaml", ["steps=5"], local=True, accept_changes=True)
    assert store.read_head("runs/fields") == before
