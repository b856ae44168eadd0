"""The locks are real. The list of GPUs comes from a script that answers as nvidia-smi does."""

import contextlib
import errno
import fcntl
import os
import subprocess
import sys
import threading

import pytest
from ti_flows import gpus
from ti_flows.stepping import RunFailed, Stopped

HOLD = """
import sys, threading
from ti_flows import gpus
for _ in range(2):
    gpus.hold("auto", threading.Event(), sys.exit)
print(gpus.claimed(), flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def two_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a\necho GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setattr(os, "environ", {**os.environ, "TI_FLOWS_LOCK_DIR": str(tmp_path)})
    os.environ.pop(gpus.VISIBLE, None)
    os.environ["PATH"] = str(tmp_path)
    monkeypatch.setattr(gpus, "_claim", gpus._Claim())
    gpus._installed.cache_clear()
    yield
    gpus._installed.cache_clear()


@contextlib.contextmanager
def take(stop, waiting=pytest.fail):
    with gpus.for_child(stop, waiting) as env:
        yield env[gpus.VISIBLE]


def test_each_run_gets_a_gpu_of_its_own_and_a_third_waits():
    stop = threading.Event()
    with take(stop) as first, take(stop) as second:
        assert (first, second) == ("GPU-a", "GPU-b")
        with pytest.raises(Stopped), take(stop, lambda _: stop.set()):
            pass
    with take(threading.Event()) as gpu:
        assert gpu == "GPU-a"


def test_a_gpu_that_is_held_comes_free_only_when_its_process_ends():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], env=os.environ, **pipes) as holder:
        assert holder.stdout.readline() == b"GPU-a\n"
        with take(threading.Event()) as gpu:
            assert gpu == "GPU-b"
    with take(threading.Event()) as gpu:
        assert gpu == "GPU-a"


def test_a_gpu_has_one_lock_whether_it_is_named_by_index_or_by_id():
    stop = threading.Event()
    with take(stop):
        os.environ[gpus.VISIBLE] = "0"
        with pytest.raises(Stopped), gpus.reserved("cuda", stop, lambda _: stop.set()):
            pass


@pytest.mark.parametrize(("setting", "second"), [({}, "GPU-b"), ({gpus.VISIBLE: "1,0"}, 1)])
def test_a_process_keeps_its_environment_and_stays_with_the_gpu_that_it_first_got(setting, second):
    os.environ.update(setting)
    before, stop = dict(os.environ), threading.Event()
    assert gpus.claimed() is None
    with take(stop), gpus.reserved("auto", stop, pytest.fail):
        assert (gpus.claimed(), os.environ) == (second, before)
    with gpus.reserved("auto", stop, pytest.fail):  # The first is free now.
        assert gpus.claimed() == second


@pytest.mark.parametrize(
    ("setting", "expected"), [("1", ["1"]), ("", []), ("-1", []), ("GPU-b,0", ["GPU-b", "0"]), ("1,-1,0", ["1"])]
)
def test_the_users_choice_of_gpus_is_kept(setting, expected):
    os.environ[gpus.VISIBLE] = setting
    assert gpus.visible() == expected


@pytest.fixture
def nfs(monkeypatch):
    """As flock(2) says of NFS: an exclusive lock needs a file that is open for writing."""
    flock = fcntl.flock

    def strict(descriptor, operation):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", strict)


@pytest.fixture
def read_only_lock(tmp_path, monkeypatch):
    """Another user's file. Modes would not show that to a test run as root."""
    (tmp_path / "ti-flows-GPU-a.lock").touch()
    real_open = os.open

    def guarded(path, flags, *mode):
        if flags & os.O_RDWR and not flags & os.O_EXCL:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return real_open(path, flags, *mode)

    monkeypatch.setattr(os, "open", guarded)


def test_on_nfs_runs_take_turns_and_other_users_may_write_the_lock(nfs, tmp_path):
    stop = threading.Event()
    with take(stop), take(stop) as second:
        assert second == "GPU-b"
    assert (tmp_path / "ti-flows-GPU-a.lock").stat().st_mode & 0o777 == 0o666


def test_a_lock_that_may_only_be_read_serves_on_a_local_disk(read_only_lock):
    with take(threading.Event()) as gpu:
        assert gpu == "GPU-a"


def test_a_lock_that_may_only_be_read_is_explained_on_nfs(read_only_lock, nfs):
    with pytest.raises(RunFailed, match=r"this user may write.*TI_FLOWS_LOCK_DIR"), take(threading.Event()):
        pass


def test_a_file_system_without_locks_is_explained(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(RunFailed, match=r"has no locks.*TI_FLOWS_LOCK_DIR"), take(threading.Event()):
        pass
