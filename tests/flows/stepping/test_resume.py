import contextlib
import itertools
import logging
from dataclasses import replace

import numpy as np
import pytest
import xarray
from ti_flows import stepping, store
from ti_flows.stepping import supervisor
from ti_flows.store.reading.verification import verify

from tests.flows.stepping.model import RATE, bare_walk, expected_u, needs_gpu, plan, simulation
from tests.flows.store.driver import Faulty, files, flip_a_bit, plain_xarray


def checkpoint_steps(output):
    return [checkpoint.step for checkpoint in store.read_head(output).checkpoints]


def test_snapshots_are_at_step_0_each_multiple_and_the_last_step(disk, arch):
    seen = []
    outcome = stepping.run(plan(disk, 25, save_every=10, every=8), simulation(arch), progress=seen.append)
    assert (outcome.action, outcome.first_step, outcome.step, outcome.snapshots) == ("start", 0, 25, 4)
    assert (seen[-1].step, seen[-1].target, seen[-1].seconds_left) == (25, 25, 0)
    series = plain_xarray(disk)
    assert series.step.values.tolist() == [0, 10, 20, 25]
    assert (series.u.dims, series.u.units, series.walk.dims) == (("step", "x"), "K", ("step", "x", "walk_1"))
    np.testing.assert_array_equal(series.u, expected_u([0, 10, 20, 25]))
    np.testing.assert_array_equal(series.walk[-1], bare_walk(25, arch))
    assert checkpoint_steps(disk) == [24, 25]


def test_a_run_of_no_steps_saves_its_starting_state(disk):
    stepping.run(plan(disk, 0), simulation())
    np.testing.assert_array_equal(plain_xarray(disk).u, expected_u([0]))
    assert checkpoint_steps(disk) == [0]


def test_a_finished_run_does_nothing_and_says_so(disk, caplog):
    stepping.run(plan(disk, 5), simulation())
    model = simulation()
    with caplog.at_level(logging.INFO):
        assert stepping.run(plan(disk, 5), model).action == "nothing"
    assert "already finished at step 5" in caplog.text
    assert not model.arrays["u"].to_numpy().any()


def test_an_extended_run_is_bit_identical_to_an_uninterrupted_one(output, tmp_path):
    stepping.run(plan(str(tmp_path / "whole"), 30, save_every=10), simulation())
    stepping.run(plan(output, 15, save_every=10), simulation())
    outcome = stepping.run(plan(output, 30, save_every=10), simulation())
    assert (outcome.action, outcome.first_step) == ("extend", 15)
    series = plain_xarray(output)
    assert series.step.values.tolist() == [0, 10, 15, 20, 30]
    xarray.testing.assert_equal(series.drop_sel(step=15), plain_xarray(tmp_path / "whole"))
    assert [key for key in files(output) if "rate/c" in key] == ["constants.zarr/rate/c.0"]
    np.testing.assert_array_equal(store.open_input(output, "rate").read(), RATE)


def test_more_adds_its_steps_each_time(disk):
    assert [stepping.run(plan(disk, 4, more=True), simulation()).step for _ in range(3)] == [4, 8, 12]
    np.testing.assert_array_equal(plain_xarray(disk).u, expected_u([0, 4, 8, 12]))


@needs_gpu
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_a_checkpoint_resumes_on_either_arch(disk, first, then):
    stepping.run(plan(disk, 10), simulation(first))
    assert stepping.run(plan(disk, 20), simulation(then)).first_step == 10
    series = plain_xarray(disk)
    np.testing.assert_array_equal(series.u, expected_u([0, 10, 20]))
    np.testing.assert_allclose(series.walk[-1], bare_walk(20, then), atol=0 if first == then else 1e-5, rtol=0)


def test_damaged_checkpoints_are_passed_over_and_the_result_is_the_same(disk):
    model = simulation()
    stepping.run(plan(disk, 10, every=5), model)
    for checkpoint in store.read_head(disk).checkpoints:
        flip_a_bit(f"{disk}/{checkpoint.arrays['walk'].path}/c.0.0")
    outcome = stepping.run(plan(disk, 12), model)
    assert outcome.first_step == 0 and len(outcome.warnings) == 2
    np.testing.assert_array_equal(plain_xarray(disk).walk[-1], bare_walk(12))


def test_with_checkpoints_off_none_is_written_and_a_longer_run_starts_again(disk):
    stepping.run(plan(disk, 4, every=2, keep=0), simulation())
    assert stepping.run(plan(disk, 6, keep=0), simulation()).first_step == 0
    assert not any(key.startswith(("checkpoints", "constants")) for key in files(disk))
    np.testing.assert_array_equal(plain_xarray(disk).u, expected_u([0, 4, 6]))  # The old last step is there again.


def test_a_run_that_saves_nothing_still_has_its_final_state(disk):
    stepping.run(plan(disk, 7, saved=()), simulation())
    assert plain_xarray(disk).sizes == {"step": 0}
    np.testing.assert_array_equal(store.open_input(disk, "u").read(), expected_u(7))
    assert verify(disk).problems == []


def test_refused_arguments_leave_no_store(disk):
    model = simulation()
    wrong = replace(model, step=stepping.BoundGraph(model.step.graph, {**model.step.args, "u": model.arrays["walk"]}))
    with pytest.raises(stepping.RunFailed, match="advance"):
        stepping.run(plan(disk, 5), wrong)
    assert files(disk) == set()


def test_after_a_failure_at_each_write_a_retry_in_the_same_process_ends_bit_identical(disk, monkeypatch):
    expected, model = bare_walk(4), simulation()
    for at in itertools.count():
        job = plan(f"{disk}/{at}", 4, save_every=2, every=2, keep=1)
        backend = Faulty(job.output, at, "fail")
        with monkeypatch.context() as patch, contextlib.suppress(store.StoreUnavailable):
            patch.setattr(supervisor, "open_backend", lambda _, backend=backend: backend)
            stepping.run(job, model)
            assert not backend.struck, "a failed write went unreported"
        if not backend.struck:
            break
        stepping.run(job, model)
        series = plain_xarray(job.output)
        np.testing.assert_array_equal(series.u, expected_u([0, 2, 4]))
        np.testing.assert_array_equal(series.walk[-1], expected)
        assert verify(job.output).problems == []
    assert at > 20
