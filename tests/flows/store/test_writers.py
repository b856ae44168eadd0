import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from ti_flows import store
from ti_flows.store.backends import s3 as s3_backend
from ti_flows.store.reading.verification import verify

from tests.flows.store.driver import Run, complete, contents, identity, shown_steps

HOLD = """
import os, sys, time
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.process import new_holder
open_backend(sys.argv[1]).acquire(new_holder(None))
if not os.fork():
    print("forked", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def elsewhere(monkeypatch):
    """Writers cannot see each other's processes, as on different machines, and leases are short."""
    monkeypatch.setattr(s3_backend, "is_alive", lambda holder: None)
    monkeypatch.setattr(s3_backend, "LEASE_SECONDS", 2.0)


def test_a_second_writer_is_refused_and_told_who_holds_the_store(output):
    with Run(output, 2, flow_run_id="1234-abcd") as run:
        holder = rf"process {os.getpid()} of \S+ on \S+ \(since .*, flow run 1234-abcd\)"
        with pytest.raises(store.StoreBusy, match=holder):
            complete(output, 2, overwrite=True)
        with pytest.raises(store.StoreBusy, match=holder):
            store.dry_run(output, identity(), 2)
        with pytest.raises(store.StoreBusy, match=holder):
            store.remove(output)
        assert store.status(output).state == "running"
        run.advance(2)
        run.finish()
    assert shown_steps(output) == [0, 1, 2]


def test_a_killed_writers_forked_child_does_not_keep_the_lock(disk):
    with subprocess.Popen([sys.executable, "-c", HOLD, disk], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"forked\n"
        with pytest.raises(store.StoreBusy, match=f"process {holder.pid}"):
            complete(disk, 1)
        holder.send_signal(signal.SIGKILL)
        holder.wait()
        complete(disk, 1)
    assert shown_steps(disk) == [0, 1]


def test_a_writer_whose_folder_was_removed_leaves_the_next_run_alone(disk):
    with Run(disk, 5) as run:
        run.advance(1)
        run.finish()
        shutil.rmtree(disk)
        complete(disk, 3, alpha=2.0)
        with pytest.raises(store.StoreUnavailable, match="moved or removed"):
            run.advance(3)
    assert shown_steps(disk, 2.0) == [0, 1, 2, 3]


def test_a_writer_on_another_machine_keeps_the_store_by_renewing_its_lease(s3, elsewhere):
    with Run(s3, 2):
        time.sleep(s3_backend.LEASE_SECONDS + 0.2)
        with pytest.raises(store.StoreBusy, match=f"process {os.getpid()}"):
            complete(s3, 2)


def test_the_lease_of_a_dead_writer_on_another_machine_is_waited_out(s3, elsewhere):
    with Run(s3, 4) as run:
        run.advance(2)
    last_renewed = store.read_head(s3).updated
    with Run(s3, 4) as successor:
        assert time.time() - last_renewed >= s3_backend.LEASE_SECONDS
        assert successor.resumed.step == 2


@pytest.mark.parametrize("next_write", ["snapshot", "shared chunk", "checkpoint", "commit"])
def test_a_superseded_writer_cannot_touch_committed_data(s3, monkeypatch, next_write):
    with Run(s3, 9, saved=("total",) if next_write == "shared chunk" else ("u",)) as stale:
        stale.advance(1)
        stale.finish()  # Leaves the store open to a rival while this writer goes on believing in its claim.
        complete(s3, 3, alpha=2.0, saved=stale.saved, overwrite=True)
        before = contents(s3)
        with pytest.raises(store.Superseded, match="taken over by process"):
            if next_write == "checkpoint":
                stale.checkpoint(1)
            elif next_write == "commit":
                stale.finish()
            else:
                stale.advance(3, checkpoint_every=9)
        stale.writer.abandon("failed", "superseded")
    after = contents(s3)
    assert {key: after[key] for key in before} == before
    assert shown_steps(s3, 2.0) == [0, 1, 2, 3]
    assert verify(s3).problems == []


def test_of_two_writers_that_claim_at_once_one_is_refused(s3, monkeypatch):
    acquire = s3_backend.S3.acquire

    def overtaken(backend, writer):
        head = acquire(backend, writer)
        monkeypatch.setattr(s3_backend.S3, "acquire", acquire)
        complete(s3, 1, alpha=2.0)
        return head

    monkeypatch.setattr(s3_backend.S3, "acquire", overtaken)
    with pytest.raises(store.StoreBusy):
        complete(s3, 1)
    assert shown_steps(s3, 2.0) == [0, 1]
