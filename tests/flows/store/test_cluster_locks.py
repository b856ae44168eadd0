"""File systems whose locks are local to each node, or missing. They are imitated by replacing `flock`."""

import errno
import fcntl
import os
import socket
import time

import pytest
from ti_flows import store
from ti_flows.store.backends import disk as disk_backend
from ti_flows.store.reading.verification import verify

from tests.flows.store.driver import Run, complete, contents, files, shown_steps


@pytest.fixture
def local_locks(monkeypatch):
    """Every writer gets the lock. They have one host name, so that not even the lease keeps them apart."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)


@pytest.fixture
def move_to_another_node(local_locks, monkeypatch):
    monkeypatch.setattr(disk_backend, "LEASE_SECONDS", 2.0)
    monkeypatch.setattr(disk_backend.Disk, "renew_seconds", 0.1)
    monkeypatch.setattr(disk_backend, "is_alive", lambda writer: None)
    return lambda: monkeypatch.setattr(socket, "gethostname", lambda: "another-node")


def assert_untouched(output, before):
    assert {key: data for key, data in contents(output).items() if key in before} == before
    assert shown_steps(output, 2.0) == [0, 1, 2, 3]
    assert verify(output).problems == []


def hold_up_once(monkeypatch, function, meanwhile):
    original = getattr(os, function)

    def held_up(*args):
        monkeypatch.setattr(os, function, original)
        meanwhile()
        return original(*args)

    monkeypatch.setattr(os, function, held_up)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_locks_a_job_runs_and_a_second_writer_is_refused(disk, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    with Run(disk, 4) as run:
        run.advance(2)
        assert store.status(disk).state == "running"
        with pytest.raises(store.StoreBusy, match=f"process {os.getpid()}"):
            complete(disk, 4)
    assert complete(disk, 4).resumed.step == 2
    assert shown_steps(disk) == [0, 1, 2, 3, 4]
    store.remove(disk)
    assert files(disk) == set()


def test_a_writer_on_another_node_keeps_the_store_by_renewing_its_lease(disk, move_to_another_node):
    with Run(disk, 2) as run:
        move_to_another_node()
        assert store.status(disk).state == "running"
        for intrusion in (lambda: complete(disk, 2), lambda: store.remove(disk)):
            with pytest.raises(store.StoreBusy, match=f"process {os.getpid()}"):
                intrusion()
        run.advance(2)
        run.finish()
    assert shown_steps(disk) == [0, 1, 2]


def test_the_lease_of_a_dead_writer_on_another_node_is_waited_out(disk, move_to_another_node):
    with Run(disk, 4) as run:
        run.advance(2)
    last_renewed = store.read_head(disk).updated
    move_to_another_node()
    assert complete(disk, 4).resumed.step == 2
    assert time.time() - last_renewed >= disk_backend.LEASE_SECONDS


@pytest.mark.parametrize("action", ["snapshots", "checkpoint", "commit", "delete"])
def test_a_superseded_writer_changes_nothing(disk, local_locks, action):
    with Run(disk, 9) as stale:
        stale.advance(1)
        complete(disk, 3, alpha=2.0, overwrite=True)
        before = contents(disk)
        actions = {
            "snapshots": lambda: stale.advance(3, checkpoint_every=9),
            "checkpoint": lambda: stale.checkpoint(1),
            "commit": stale.finish,
            "delete": lambda: stale.writer.backend.delete(list(before)),
        }
        with pytest.raises(store.Superseded, match="taken over by process"):
            actions[action]()
        stale.writer.abandon("failed", "superseded")
    assert files(disk) == {*before, disk_backend.LOCK}
    assert_untouched(disk, before)


@pytest.mark.parametrize("held_up_at", ["fsync", "replace"])
@pytest.mark.parametrize("key", ["series.zarr/u/c.2.0.0", "series.zarr/zarr.json"])
def test_a_write_that_is_held_up_during_a_takeover_never_lands(disk, local_locks, monkeypatch, key, held_up_at):
    before = {}

    def take_over():
        complete(disk, 3, alpha=2.0, overwrite=True)
        before.update(contents(disk))

    with Run(disk, 9) as stale:
        stale.advance(1)
        stale.finish()
        backend, root = stale.writer.backend, store.read_file(f"{disk}/series.zarr/zarr.json")
        hold_up_once(monkeypatch, held_up_at, take_over)
        with pytest.raises(store.Superseded, match="taken over by process"):
            backend.commit(root) if key.endswith(".json") else backend.put(key, b"stale")
    assert_untouched(disk, before)


def test_of_two_writers_that_claim_at_once_one_is_refused(disk, local_locks, monkeypatch):
    hold_up_once(monkeypatch, "replace", lambda: complete(disk, 1, alpha=2.0))
    with pytest.raises(store.StoreBusy):
        complete(disk, 1)
    assert shown_steps(disk, 2.0) == [0, 1]
