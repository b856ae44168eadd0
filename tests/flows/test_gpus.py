"""The locks are real. The list of GPUs comes from a script that answers as nvidia-smi does."""

import os
import threading

import pytest
from ti_flows import gpus
from ti_flows.stepping import Stopped


@pytest.fixture(autouse=True)
def two_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a\necho GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setattr(os, "environ", {**os.environ, "TI_FLOWS_LOCK_DIR": str(tmp_path)})
    os.environ.pop(gpus.VISIBLE, None)
    os.environ["PATH"] = str(tmp_path)
    gpus._installed.cache_clear()
    yield
    gpus._installed.cache_clear()


def take(stop, waiting=pytest.fail):
    os.environ.pop(gpus.VISIBLE, None)  # As in a new process.
    return gpus.reserved("auto", stop, waiting)


def test_each_run_gets_a_gpu_of_its_own_and_a_third_waits():
    stop = threading.Event()
    with take(stop):
        assert gpus.visible() == ["GPU-a"]
        with take(stop):
            assert gpus.visible() == ["GPU-b"]
            with pytest.raises(Stopped), take(stop, lambda _: stop.set()):
                pass
    with take(threading.Event()):
        assert gpus.visible() == ["GPU-a"]


def test_a_gpu_has_one_lock_whether_it_is_named_by_index_or_by_id():
    stop = threading.Event()
    with take(stop):
        os.environ[gpus.VISIBLE] = "0"
        with pytest.raises(Stopped), gpus.reserved("cuda", stop, lambda _: stop.set()):
            pass


@pytest.mark.parametrize(("setting", "expected"), [("1", ["1"]), ("", []), ("-1", []), ("GPU-b,0", ["GPU-b", "0"])])
def test_the_users_choice_of_gpus_is_kept(setting, expected):
    os.environ[gpus.VISIBLE] = setting
    assert gpus.visible() == expected
