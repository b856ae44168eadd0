"""Stores of format 2 open and go on: single runs, solvers, sweeps, ensembles, fits and pipelines."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from ti_flows import store
from ti_flows.store.reading.verification import verify

from tests.flows.helpers import assert_counter, counter_after
from tests.flows.released.make import SIMULATIONS


@pytest.fixture
def lab(folder):
    with tarfile.open(Path(__file__).parent / "4cdac15.tar.xz") as archive:
        archive.extractall(filter="data")
    return folder


def run(name, *overrides):
    return ti_flows.run(f"{name}.yaml", [*overrides, "arch=cpu"], local=True)


@pytest.mark.parametrize("name", [*SIMULATIONS, "fields", "texture"])
def test_a_run_goes_on_and_keeps_what_it_had(lab, name):
    output = f"runs/{name}"
    head, series = store.read_head(output), ti_flows.open(output).load()
    assert (head.format, run(name, f"steps={head.step + 1}").first_step) == (2, head.step)
    assert verify(output).problems == [] and ti_flows.open(output).sel(step=series.step).equals(series)
    run(name, f"steps={head.step + 1}", "output=fresh")
    for array, values in ti_flows.open("fresh").isel(step=-1).items():
        np.testing.assert_allclose(ti_flows.open(output)[array][-1], values, rtol=1e-3, atol=1e-3)


def test_a_solver_goes_on_with_its_list_its_generator_its_clock_and_its_sparse_field(lab):
    assert run("solver", "steps=7").first_step == 4
    fine = ti_flows.open("runs/solver", "fine")
    assert fine.total.values.tolist() == np.arange(8).cumsum().cumsum().tolist()
    assert fine.time.values.tolist() == (np.arange(8) / 2).tolist()
    run("solver", "steps=7", "output=fresh")
    parts = [name for name in store.read_head("fresh").checkpoints[-1].named if "marks" in name]
    assert parts
    for name in parts:
        np.testing.assert_array_equal(*(store.open_input(output, name).read() for output in ("runs/solver", "fresh")))


def test_a_sweep_and_an_ensemble_go_on(lab):
    assert {
        p.first_step for p in run("counter", "output=runs/sweep", "sweep={add: [1, 2], seeds: 2}", "steps=9").points
    } == {4}
    assert run("members", "steps=9").first_step == 4
    for output in ("runs/sweep", "runs/members"):
        for add in (1, 2):
            assert (ti_flows.open(output).x.sel(add=add, step=9) == counter_after(9, add)).all()


def test_a_fit_goes_on_from_its_last_iteration(lab):
    before = ti_flows.open("runs/fit", "fit").load()
    run("fit", "fit.iterations=30")
    after = ti_flows.open("runs/fit", "fit")
    assert len(before.loss) == 3 and after.isel(iteration=slice(3)).equals(before)
    assert after.rate[-1] == pytest.approx(0.2, abs=1e-4)


def test_a_pipeline_is_finished_and_has_its_summary(lab):
    assert ti_flows.open("runs/study", "after")["first"].sel(add=1) == counter_after(8, 1)
    assert run("study").status == "unchanged"


@pytest.mark.parametrize(
    ("name", "kernels"), [("stopped", "kernels.py"), ("killed", "kernels.py"), ("module", "counter.tcm")]
)
def test_unfinished_runs_and_that_of_a_module_go_on(lab, name, kernels):
    step = store.read_head(output := f"runs/{name}").step
    assert run("counter", f"output={output}", f"kernels={kernels}", f"steps={step + 5}").first_step == step > 0
    assert_counter(output, step + 5)
