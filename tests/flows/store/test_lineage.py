"""Going on after a change: in place, and in a new store."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from ti_flows import store
from ti_flows.store.format import arrays
from ti_flows.store.reading.presence import missing_chunk
from ti_flows.store.reading.verification import verify

from tests.flows.store.driver import Run, complete, contents, files, flip_a_bit, plain_xarray
from tests.flows.store.test_format import VERSION_1
from tests.flows.store.tide import Tide, level_at


def gauge(output):
    return plain_xarray(output, "gauges.zarr").gauge.values.tolist()


def test_a_changed_job_is_refused_with_the_ways_to_go_on(disk):
    Tide().run(disk, 3)
    with pytest.raises(store.DifferentJob, match=r"(?s)rise: 1.0 in the store, 2.0.*--accept-changes.*continue_from"):
        Tide(rise=2.0).decide(disk, 5)
    assert Tide().decide(disk, 5, accept_changes=True) == Tide().decide(disk, 5)


def test_an_accepted_change_goes_on_from_the_checkpoint_and_is_recorded(output):
    Tide().run(output, 9, killed_after=4)
    tide = Tide(rise=10.0).run(output, 5, accept_changes=True)
    assert tide.source.is_inherited and tide.source.facts["params.rise"] == "1.0"
    assert not Tide(rise=10.0).run(output, 6).source.is_inherited
    assert gauge(output) == [0, 1, 2, 3, 13, 23, 33]
    assert store.read_file(f"{output}/attempts/000001/source/tide.py") == b"RISE = 1.0\n"
    assert store.read_file(f"{output}/job.yaml") == b"rise: 10.0\n"
    text = store.status(output).text()
    assert "changed in place at time 1.5 seconds (step 3); the earlier job is attempts/000001/job.yaml" in text
    assert "params.rise: 1.0 in the store, 10.0 in this job" in text
    assert store.open_input(output, "depth").read().tolist() == [10] * 3
    assert len([key for key in files(output) if key.startswith("constants") and key.endswith("c.0")]) == 1
    assert verify(output).problems == []
    flip_a_bit(f"{output}/attempts/000001/job.yaml")
    assert verify(output).problems == ["attempts/000001/job.yaml does not match its hash"]


def test_the_old_jobs_checkpoint_stays_as_inherited_and_is_never_replaced_by_a_new_start(disk):
    Tide().run(disk, 4)
    Tide(rise=10.0).run(disk, 9, accept_changes=True, killed_after=5)
    flip_a_bit(f"{disk}/checkpoints/step-0000000004-e2/gauge/c")
    tide = Tide(rise=10.0).run(disk, 9, killed_after=5)
    assert tide.source.is_inherited and tide.depth.tolist() == [1] * 3
    for checkpoint in store.read_head(disk).checkpoints:
        flip_a_bit(f"{disk}/{checkpoint.path}/gauge/c")
    with pytest.raises(store.Damaged, match="step 0 belongs to another job"):
        Tide(rise=10.0).run(disk, 9)
    assert store.open_series_array(disk, "gauge", "gauges")[:].tolist() == [0, 1, 2, 3, 4, 14]


def test_a_change_that_cannot_restore_leaves_the_store_to_the_old_job(disk):
    Tide(keep=1).run(disk, 3)
    flip_a_bit(python := f"{disk}/checkpoints/step-0000000003-e1/python-state/c.0")
    with pytest.raises(store.Damaged, match="fails its checksum"):
        Tide(rise=2.0).run(disk, 5, accept_changes=True)
    flip_a_bit(python)
    Tide().run(disk, 4)
    assert gauge(disk) == [0, 1, 2, 3, 4] and store.read_head(disk).lineage == ()


@pytest.mark.parametrize("rows", [1, 3, 2048])
def test_an_added_array_is_nan_in_earlier_snapshots_and_an_added_series_begins_at_the_change(disk, monkeypatch, rows):
    monkeypatch.setattr(arrays, "SHARED_CHUNK_ROWS", rows)
    Tide().run(disk, 9, killed_after=4)
    saved = {"series": ("height",), "gauges": ("gauge", "count", "height"), "new": ("long",)}
    Tide(saved=saved).run(disk, 5, accept_changes=True)
    Tide(saved=saved).run(disk, 6)
    gauges, expected = plain_xarray(disk, "gauges.zarr"), [*[np.nan] * 4, 4, 5, 6]
    np.testing.assert_equal([gauges["count"].values, gauges.height.values[:, 0]], [expected, expected])
    np.testing.assert_array_equal(plain_xarray(disk, "new.zarr").long.values, np.arange(3, 7), strict=True)
    assert verify(disk).problems == [] and missing_chunk(disk, "gauges", ["count"]) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"saved": {"series": ("height",)}}, "has the series `gauges`.*continue_from"),
        (
            {"saved": {"series": (), "gauges": ("gauge",)}},
            "holds `height`, which this job does not save.*continue_from",
        ),
        ({"once": ()}, "holds `depth`, which this job does not save"),
        ({"n": 4}, r"holds `height` as float32\[3\], and this job would save it as float32\[4\].*continue_from"),
        ({"saved": {"series": ("height", "long"), "gauges": ("gauge",)}}, "no float holds every int64"),
    ],
)
def test_a_change_that_does_not_fit_the_series_changes_nothing(disk, change, message):
    Tide().run(disk, 1)
    before = contents(disk)
    with pytest.raises(store.DifferentJob, match=message):
        Tide(**change).run(disk, 5, accept_changes=True)
    assert contents(disk) == before


def test_a_change_needs_a_checkpoint_and_steps_to_run(disk):
    Tide(keep=0).run(f"{disk}/none", 2)
    with pytest.raises(store.DifferentJob, match="no checkpoint for --accept-changes"):
        Tide(rise=2.0).decide(f"{disk}/none", 5, accept_changes=True)
    Tide().run(f"{disk}/done", 2)
    decision = Tide(rise=2.0).run(f"{disk}/done", 2, accept_changes=True).decision
    assert decision.action == "nothing" and "nothing for the changed job to do" in decision.warnings[0]
    assert store.read_head(f"{disk}/done").identity == Tide().identity


def test_a_store_of_version_1_takes_a_change_that_adds_an_array(disk):
    shutil.copytree(VERSION_1, disk)
    with Run(disk, 4, saved=("u", "total", "wall"), accept_changes=True) as run:
        run.advance(4)
        run.finish()
    np.testing.assert_array_equal(plain_xarray(disk).wall[:, 2], [*[np.nan] * 4, 2])
    assert verify(disk).problems == []
    assert complete(f"{disk}/child", 5, saved=("u",), parent=str(VERSION_1)).source.is_inherited


def test_a_child_goes_on_whatever_becomes_of_its_parent(disk):
    parent, child = f"{disk}/parent", f"{disk}/child"
    Tide().run(parent, 9, killed_after=4)
    assert Tide(rise=10.0).decide(child, 9, parent=parent).step == 3
    [warning] = Tide(rise=10.0).run(child, 9, parent=parent, killed_after=4).warnings
    assert "is not finished" in warning
    Tide().run(parent, 7)
    Tide(rise=10.0).run(child, 5, parent=parent)
    store.remove(parent)
    Tide(rise=10.0).run(child, 6, parent=parent)
    assert gauge(child) == level_at(np.arange(3, 7), 3, 10).tolist()
    assert f"continued from {parent} at time 1.5 seconds (step 3)" in store.status(child).text()
    assert verify(child).problems == []


def test_a_child_takes_the_newest_sound_checkpoint_and_the_lineage_of_its_parent(disk):
    Tide().run(f"{disk}/a", 1)
    Tide(rise=2.0).run(f"{disk}/a", 4, accept_changes=True)
    flip_a_bit(f"{disk}/a/checkpoints/step-0000000004-e2/gauge/c")
    assert "Trying the one at step 3" in Tide(rise=2.0).run(f"{disk}/b", 4, parent=f"{disk}/a").warnings[0]
    links = store.status(f"{disk}/b").record()["lineage"]
    assert [(link["step"], link["parent"], link["files"]) for link in links] == [(1, None, {}), (3, f"{disk}/a", {})]
    assert gauge(f"{disk}/b") == [5, 7] and verify(f"{disk}/b").problems == []


def test_a_child_without_checkpoints_needs_the_very_one_with_which_it_began(disk):
    parent, child = f"{disk}/parent", f"{disk}/child"
    Tide().run(parent, 2)
    Tide(rise=10.0, keep=0).run(child, 3, parent=parent)
    Tide().run(parent, 3)
    Tide(rise=10.0, keep=0).run(child, 4, parent=parent)
    Tide().run(parent, 4)
    with pytest.raises(store.DifferentJob, match="no longer has the one at step 2"):
        Tide(rise=10.0).decide(child, 5, parent=parent)
    assert gauge(child) == [2, 12, 22]


def test_a_store_knows_its_parent_after_a_move_and_takes_no_other(disk):
    Tide().run(f"{disk}/here/parent", 2)
    Tide().run(f"{disk}/longer", 3)
    Tide().run(f"{disk}/here/child", 4, parent=f"{disk}/here/parent")
    Path(disk, "here").rename(f"{disk}/there")
    child = f"{disk}/there/child"
    assert Tide().decide(child, 5, parent=f"{disk}/there/parent").action == "extend"
    for store_with_another_start in (child, f"{disk}/there/parent"):
        with pytest.raises(store.DifferentJob, match="cannot begin with another run"):
            Tide().decide(store_with_another_start, 5, parent=f"{disk}/longer", accept_changes=True)
    with pytest.raises(store.DifferentJob, match=r"continue_from: .*parent in the store, absent in this job"):
        Tide().decide(child, 5)
    Tide().run(child, 5, accept_changes=True)
    assert Tide().decide(child, 6).action == "extend"


def test_a_parent_that_cannot_serve_is_refused_before_anything_is_written(disk):
    Tide().run(f"{disk}/good", 4)
    Tide(keep=0).run(f"{disk}/bare", 1)
    store.write_file(f"{disk}/sweep/sweep.json", b"{}")
    Path(disk, "link").symlink_to("child")
    for parent, options, message in [
        ("link", {}, "this job's own output"),
        ("typo", {}, "there is no run at"),
        ("bare", {}, "has no checkpoint"),
        ("sweep", {}, "holds a sweep"),
        ("good", {"steps": 3}, r"is at time 2 seconds \(step 4\), and this job has steps: 3"),
        ("good", {"until": 1.5}, "this job has until.time: 1.5 seconds"),
    ]:
        for attempt in (Tide().decide, Tide().run):
            with pytest.raises(store.Refused, match=message):
                attempt(f"{disk}/child", parent=f"{disk}/{parent}", **options)
    assert not Path(disk, "child").exists()


def test_each_new_kind_of_fact_is_named_as_the_job_has_it():
    was = {"python.a.py": "1", "python.b.py": "1", "files.m.obj": "1", "calls.step": "m.step()", "is.u": "m.now"}
    now = {"python.a.py": "2", "files.m.obj": "2", "calls.step": "m.go()", "is.u": "m.next", "clock": "t"}
    assert store.Identity(now).differences(store.Identity(was)) == [
        "step: m.step() in the store, m.go() in this job",
        "clock: absent in the store, t in this job",
        "m.obj: the contents have changed",
        "arrays.u.is: m.now in the store, m.next in this job",
        "a.py: the Python code has changed",
        "b.py: only the stored job uses this file",
    ]
