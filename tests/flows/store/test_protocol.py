import contextlib
import itertools
import os
import re
from pathlib import Path

import numpy as np
import pytest
from ti_flows import store
from ti_flows.store.format import arrays
from ti_flows.store.reading.verification import verify

from tests.flows.store.driver import Faulty, Killed, Run, complete, files, plain_xarray, shown_steps, values_at


def tidy_names(output):
    """The files of a store, less what tells how many attempts it took."""
    return {re.sub(r"-e\d+", "", key) for key in files(output) if not key.startswith("attempts/")}


def each_write_going_wrong(base, fault, prepare, steps, **options):
    """Yield a store, and its head as it was before, for each write of a run."""
    for at in itertools.count():
        output = f"{base}/{at}"
        prepare(output)
        before = store.read_head(output)
        backend = Faulty(output, at, fault)
        with contextlib.suppress(Killed, store.StoreUnavailable):
            complete(backend, steps, **options)
            assert not backend.struck, "a failed write went unreported"
        if not backend.struck:
            assert at > 10
            return
        yield output, before


def left_unfinished(output):
    with Run(output, 5) as run:
        run.advance(3)


def assert_ends_as(reference, output, steps, **options):
    run = complete(output, steps, **options)
    assert run.warnings == []
    assert shown_steps(output, options.get("alpha", 1.0), consolidated=False) == list(range(steps + 1))
    assert verify(output).problems == []
    assert tidy_names(output) == tidy_names(reference)


@pytest.mark.parametrize("fault", ["kill", "lose reply"])
def test_a_fault_at_each_write_of_a_new_run_loses_nothing(disk, fault):
    complete(f"{disk}/reference", 3, keep=1)
    for output, _ in each_write_going_wrong(disk, fault, lambda output: None, 3, keep=1):
        if head := store.read_head(output):
            assert len(shown_steps(output)) == head.series.count
            assert verify(output).problems == []
        assert_ends_as(f"{disk}/reference", output, 3, keep=1)


def test_a_kill_at_each_write_of_a_resumed_run_loses_nothing(disk):
    complete(f"{disk}/reference", 5)
    for output, before in each_write_going_wrong(disk, "kill", left_unfinished, 5):
        assert store.read_head(output).step >= before.step == 2
        assert len(shown_steps(output)) >= 3
        assert verify(output).problems == []
        assert_ends_as(f"{disk}/reference", output, 5)


def test_a_kill_at_each_write_of_an_overwrite_shows_one_job_or_the_other(disk):
    other = {"alpha": 2.0, "saved": ("u",), "provenance": store.Provenance("new", "", {"other.py": b""})}
    complete(f"{disk}/reference", 1, **other)
    for output, before in each_write_going_wrong(disk, "kill", lambda o: complete(o, 2), 1, overwrite=True, **other):
        is_old = store.read_head(output).identity == before.identity
        shown_steps(output, 1.0 if is_old else 2.0)
        assert_ends_as(f"{disk}/reference", output, 1, overwrite=is_old, **other)


def test_a_kill_at_each_write_on_s3_loses_nothing(s3):
    small = {"saved": ("u",), "keep": 1, "checkpoint_every": 1, "model": lambda *at: {"u": values_at(*at)["u"]}}
    complete(f"{s3}/reference", 2, **small)
    for output, _ in each_write_going_wrong(s3, "kill", lambda output: None, 2, **small):
        if head := store.read_head(output):
            assert len(shown_steps(output)) == head.series.count
        assert_ends_as(f"{s3}/reference", output, 2, **small)


def test_everything_that_a_commit_counts_on_is_synced_before_it(disk, monkeypatch):
    events = []
    fsync, replace = os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), events.append(os.fstat(fd).st_ino)))
    monkeypatch.setattr(os, "replace", lambda a, b: (events.append((os.stat(a).st_ino, Path(b))), replace(a, b)))
    complete(disk, 2)

    root, synced, unsynced_folders, commits = Path(disk, "series.zarr/zarr.json"), set(), set(), 0
    for event in events:
        if isinstance(event, int):
            synced.add(event)
            unsynced_folders.discard(event)
            continue
        inode, path = event
        synced.remove(inode)
        if path == root:
            assert not unsynced_folders
            commits += 1
        unsynced_folders.add(path.parent.stat().st_ino)
    assert commits >= 4
    assert not unsynced_folders


def test_snapshots_are_invisible_until_they_are_committed(output):
    with Run(output, 9) as run:
        assert shown_steps(output) == []
        run.advance(1)
        run.snapshot(2)
        assert shown_steps(output) == [0, 1]
        run.writer.publish()
        assert shown_steps(output) == [0, 1, 2]


def test_resuming_rolls_the_series_back_to_the_checkpoint_and_sweeps_orphans(output):
    left_unfinished(output)
    for orphan in ("series.zarr/u/c.9.0.0", "series.zarr/u/c.1.0.0.partial", "checkpoints/step-0000000004-e1/u/c.0.0"):
        store.write_file(f"{output}/{orphan}", b"torn")
    with Run(output, 5):
        assert shown_steps(output) == shown_steps(output, consolidated=False) == [0, 1, 2]
        left = files(output)
    assert {key for key in left if key.startswith("series.zarr/u/c")} == {f"series.zarr/u/c.{i}.0.0" for i in range(3)}
    assert not any("step-0000000004" in key for key in left)


def test_small_snapshots_share_chunks_across_resumes(disk, monkeypatch):
    monkeypatch.setattr(arrays, "SHARED_CHUNK_ROWS", 4)
    for steps in (2, 3, 4, 9):
        complete(disk, steps)
        assert shown_steps(disk) == list(range(steps + 1))
    assert len([key for key in files(disk) if key.startswith("series.zarr/total/c")]) == 3
    assert verify(disk).problems == []


def test_a_late_snapshot_writes_no_more_than_an_early_one(disk):
    backend = Faulty(disk, -1, "fail")

    def cost_of(step):
        before = backend.writes
        run.snapshot(step)
        run.writer.publish()
        run.finish()
        return backend.writes - before, os.path.getsize(f"{disk}/series.zarr/zarr.json")

    with Run(backend, 10_000, saved=("total",), model=lambda step, _: {"total": np.array(step / 2)}) as run:
        early = [cost_of(step) for step in range(10)][-1]
        for step in range(10, 9_999):
            run.snapshot(step)
        cost_of(9_999)
        late = cost_of(10_000)
    assert late[0] == early[0]
    assert late[1] < early[1] + 100
    np.testing.assert_array_equal(plain_xarray(disk).total, np.arange(10_001) / 2)
