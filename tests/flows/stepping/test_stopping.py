import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ti_flows import stepping, store
from ti_flows.stepping.graph_steps import GraphSteps
from ti_flows.store.reading.verification import verify

from tests.flows.stepping import model as model_module
from tests.flows.stepping.model import FOR_EVER, RATE, bare_walk, expected_u, plan, simulation
from tests.flows.store.driver import plain_xarray


class Cancelled(BaseException):
    """As Prefect's TerminationSignal is."""


def assert_resumes_exactly(output, arch="cpu"):
    step = store.read_head(output).step
    assert step > 0
    assert stepping.run(plan(output, step + 3), simulation(arch)).first_step == step
    series = plain_xarray(output)
    np.testing.assert_array_equal(series.u, expected_u([0, step + 3]))
    np.testing.assert_array_equal(series.walk[-1], bare_walk(step + 3, arch))


@pytest.mark.parametrize(
    ("number", "state", "raised"),
    [(signal.SIGTERM, "stopped", "Stopped"), (signal.SIGINT, "stopped", "KeyboardInterrupt"), (9, "interrupted", "")],
)
def test_a_run_resumes_exactly_after_a_signal(disk, arch, number, state, raised):
    with subprocess.Popen(
        [sys.executable, model_module.__file__, disk, arch],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits SIG_IGN.
    ) as process:
        try:
            for line in process.stdout:
                if store.read_head(disk).checkpoints:
                    reported = int(line)
                    break
            else:
                pytest.fail(process.stderr.read())
            process.send_signal(number)
            _, errors = process.communicate(timeout=20)
        finally:
            process.kill()
    assert store.status(disk).state == state, errors
    if raised:
        assert errors.splitlines()[-1] == raised
        assert store.read_head(disk).step == store.read_head(disk).attempt.last_step >= reported
    assert_resumes_exactly(disk, arch)


def test_an_exception_from_a_signal_handler_is_raised_again_after_a_checkpoint(disk, arch):
    def cancel(*_):
        raise Cancelled

    def signal_once_stepping(progress):
        if progress.step:
            threading.Timer(0.03, os.kill, (os.getpid(), signal.SIGTERM)).start()

    messages, before = [], signal.signal(signal.SIGTERM, cancel)
    try:
        with pytest.raises(Cancelled):
            log = lambda level, text: messages.append(text)  # noqa: E731
            stepping.run(plan(disk, FOR_EVER), simulation(arch), progress=signal_once_stepping, log=log)
        assert signal.getsignal(signal.SIGTERM) is cancel
    finally:
        signal.signal(signal.SIGTERM, before)
    assert f"Stopped by Cancelled at step {store.read_head(disk).step}." in messages[-1]
    assert_resumes_exactly(disk, arch)


def test_a_closed_terminal_stops_the_run_with_a_checkpoint(disk):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)

    def hang_up(progress):
        assert signal.getsignal(signal.SIGHUP) != signal.SIG_DFL
        if progress.step:
            os.kill(os.getpid(), signal.SIGHUP)

    try:
        with pytest.raises(stepping.Stopped, match="Stopped by SIGHUP"):
            stepping.run(plan(disk, FOR_EVER), simulation(), progress=hang_up)
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGHUP, before)
    assert_resumes_exactly(disk)


def test_an_error_in_the_progress_callback_costs_no_work(output):
    def progress(seen):
        if seen.step:
            raise ConnectionError("the server is down")

    with pytest.raises(ConnectionError):
        stepping.run(plan(output, FOR_EVER), simulation(), progress=progress)
    assert_resumes_exactly(output)


def test_steps_and_checkpoints_go_on_while_the_progress_callback_blocks(disk):
    stop, steps = threading.Event(), []

    def blocked(_):
        deadline = time.monotonic() + 30
        while len(set(steps)) < 3 and time.monotonic() < deadline:
            steps.append(store.read_head(disk).step)
            time.sleep(0.01)
        stop.set()

    with ThreadPoolExecutor(1) as pool, pytest.raises(stepping.Stopped, match="running again resumes"):
        job = plan(disk, FOR_EVER, seconds=0.05)
        pool.submit(stepping.run, job, simulation(), progress=blocked, stop=stop).result()
    assert len(set(steps)) == 3


@pytest.mark.parametrize(("poison", "named"), [(np.nan, "a NaN"), (-np.inf, "an infinity")])
def test_a_value_that_is_not_finite_fails_the_run_and_keeps_the_last_good_checkpoint(disk, arch, poison, named):
    model = simulation(arch, limit=1 + 22 * RATE[-1], poison=poison)
    with pytest.raises(
        stepping.NotFinite, match=rf"`u` holds {named} at step 23, first at \[45\].*at step 22, is kept"
    ):
        stepping.run(plan(disk, 100, save_every=10, every=1), model)
    np.testing.assert_array_equal(plain_xarray(disk).u, expected_u([0, 10, 20]))
    np.testing.assert_array_equal(store.open_input(disk, "u").read(), expected_u(22))
    assert "state      failed" in store.status(disk).text() and named in store.status(disk).text()

    assert stepping.run(plan(disk, 30, save_every=10, check_finite=False), model).first_step == 22
    np.testing.assert_array_equal(plain_xarray(disk).u[-1, -1], poison)


def test_good_snapshots_before_a_nan_are_kept_without_a_checkpoint(disk):
    with pytest.raises(stepping.NotFinite, match="at step 30"):
        stepping.run(plan(disk, 100, save_every=10), simulation(limit=1 + 22 * RATE[-1]))
    np.testing.assert_array_equal(plain_xarray(disk).u, expected_u([0, 10, 20]))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_a_clear_error_and_loses_nothing(disk):
    model = simulation()

    def reset_and_fill_the_disk():
        model.reset()
        doomed = Path(disk, "checkpoints/step-0000000010-e1/u/c.0.partial")
        doomed.parent.mkdir(parents=True)
        doomed.symlink_to("/dev/full")

    with pytest.raises(store.StoreUnavailable, match=r"the disk is full.*checkpoint at step 5 is kept"):
        stepping.run(plan(disk, 20, every=5), replace(model, reset=reset_and_fill_the_disk))
    assert os.listdir(f"{disk}/checkpoints") == ["step-0000000005-e1"]
    assert store.status(disk).state == "failed" and verify(disk).problems == []
    assert_resumes_exactly(disk)


def test_a_lost_device_is_a_clear_error_and_its_state_is_not_checkpointed(disk, monkeypatch):
    advance = GraphSteps.advance

    def advance_until_lost(*args):
        if (reached := advance(*args)).step > 5:
            raise RuntimeError("CUDA_ERROR_LAUNCH_FAILED")
        return reached

    with monkeypatch.context() as patch, pytest.raises(stepping.RunFailed, match=r"LAUNCH_FAILED.*step 5 is kept"):
        patch.setattr(GraphSteps, "advance", advance_until_lost)
        stepping.run(plan(disk, 20, every=5), simulation())
    assert_resumes_exactly(disk)
