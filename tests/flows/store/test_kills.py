"""A kill at each write, for the parts of the protocol that named series, coordinates and changes add."""

import contextlib
import itertools
import shutil

import numpy as np
from ti_flows import store
from ti_flows.store.reading.verification import verify

from tests.flows.store.driver import Faulty, Killed, files, plain_xarray
from tests.flows.store.test_protocol import tidy_names
from tests.flows.store.tide import Tide, level_at


class KilledAtAStage(Faulty):
    """Counts only the writes that change what a reader of a series is shown, and the first chunk after each."""

    _is_next_counted = True

    def put(self, key, data):
        is_shown = key.count("/") == 1 and key.endswith(".zarr/zarr.json")
        is_counted, self._is_next_counted = is_shown or self._is_next_counted or self.struck, is_shown
        (super().__getattr__("put") if is_counted else self._backend.put)(key, data)

    def commit(self, root):
        self._is_next_counted = True
        super().__getattr__("commit")(root)


def each_kill(base, run, start=None):
    for at in itertools.count():
        output = f"{base}/{at}"
        if start:
            shutil.copytree(start, output)
        backend = KilledAtAStage(output, at, "kill")
        with contextlib.suppress(Killed):
            run(backend)
        if not backend.struck:
            assert at > 8
            return
        yield output


def shown_gauges(output):
    """None until it has metadata. What it shows is whole, and no more than the head counts."""
    if "gauges.zarr/zarr.json" not in files(output):
        return None
    gauges = plain_xarray(output, "gauges.zarr")
    np.testing.assert_array_equal(gauges.time, gauges.step / 2)
    assert gauges.sizes["step"] <= store.read_head(output).groups["gauges"].mark.count
    assert output.startswith("s3://") or verify(output).problems == []
    return gauges


def test_a_named_series_shows_only_whole_snapshots(output):
    tide, seen = Tide(saved={"series": (), "gauges": ("gauge",)}, once=(), dx=None), set()
    for killed in each_kill(output, lambda backend: tide.run(backend, 1)):
        if (gauges := shown_gauges(killed)) is not None:
            np.testing.assert_array_equal(gauges.gauge, gauges.step)
            seen.add(gauges.sizes["step"])
    assert seen == {0, 1, 2}


def test_a_coordinate_that_is_being_replaced_is_the_old_one_the_new_one_or_absent(disk):
    small = {"saved": {"series": (), "gauges": ("gauge",)}, "keep": 1}
    Tide(**small).run(start := f"{disk}/start", 9, killed_after=4)
    seen = set()
    for killed in each_kill(disk, lambda backend: Tide(dx=2.0, **small).run(backend, 4), start):
        gauges = shown_gauges(killed)
        np.testing.assert_array_equal(gauges.gauge, gauges.step)
        assert gauges.depth.values.tolist() == [1, 1, 1]
        seen.add(tuple(gauges.x.values) if "x" in gauges.coords else None)
    assert seen == {(0, 10, 20), None, (0, 2, 4)}


def test_after_a_kill_during_a_change_either_the_old_job_or_the_same_command_goes_on(disk):
    def change(output):
        return Tide(rise=10.0, saved={"series": (), "gauges": ("gauge", "count")}).run(output, 4, accept_changes=True)

    old = Tide(saved={"series": (), "gauges": ("gauge",)})
    old.run(start := f"{disk}/start", 9, killed_after=4)
    change(shutil.copytree(start, f"{disk}/reference"))
    seen = set()
    for killed in each_kill(disk, change, start):
        gauges, is_old = shown_gauges(killed), store.read_head(killed).identity == old.identity
        np.testing.assert_array_equal(gauges.gauge, level_at(gauges.step, 3, 1 if is_old else 10))
        assert "count" not in gauges or gauges["count"][:4].isnull().all()
        seen.add(is_old)
        if is_old:
            assert old.run(copy := shutil.copytree(killed, f"{killed}-old"), 4).level == 4
            assert verify(copy).problems == [] and not any("attempts/" in key and "job" in key for key in files(copy))
        tide = change(killed)
        assert tide.source.is_inherited == (tide.depth[0] == 1)
        assert store.open_series_array(killed, "count", "gauges")[-1] == 13
        assert [link.step for link in store.read_head(killed).lineage] == [3]
        assert tidy_names(killed) == tidy_names(f"{disk}/reference")
    assert seen == {True, False}


def test_a_child_that_is_killed_as_it_begins_starts_from_one_checkpoint_of_its_parent(disk):
    small = {"saved": {"series": ("gauge",)}, "once": (), "dx": None, "every": 1}
    Tide(**small).run(early := f"{disk}/early/parent", 2)
    Tide(**small, keep=1).run(late := shutil.copytree(early, f"{disk}/late/parent"), 3)
    seen = set()
    for killed in each_kill(disk, lambda backend: Tide(10.0, **small).run(backend, 3, parent=early)):
        Tide(10.0, **small).run(killed, 4, parent=late)
        seen.add(first := store.read_head(killed).first_step)
        assert store.open_series_array(killed, "gauge")[:].tolist() == level_at(range(first, 5), first, 10).tolist()
    assert seen == {2, 3}
