"""Named series, the clock, arrays without a step axis, and Python's state."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from ti_flows import store
from ti_flows.store.format import arrays
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import PythonState
from ti_flows.store.format.series import SeriesPlan, empty_series
from ti_flows.store.reading.verification import verify
from ti_flows.store.writing.decision import Request

from tests.flows.store.driver import Faulty, files, flip_a_bit, plain_xarray
from tests.flows.store.tide import CLOCK, Tide


def test_plain_xarray_shows_each_series_with_its_time_and_coordinates(output):
    Tide().run(output, 5)
    main, gauges = plain_xarray(output), plain_xarray(output, "gauges.zarr")
    assert set(main.coords) == {"step", "time", "x"} and set(main.data_vars) == {"height", "depth"}
    assert main.step.values.tolist() == [0, 2, 4, 5]
    np.testing.assert_array_equal(main.time.values, [0, 1, 2, 2.5], strict=True)
    assert (main.time.dims, main.time.units, main.x.units, main.depth.dims) == (("step",), "seconds", "m", ("x",))
    assert main.height.sel(step=4, x=20.0) == 6
    assert gauges.gauge.values.tolist() == gauges.step.values.tolist() == [0, 1, 2, 3, 4, 5]
    assert verify(output).problems == []


def test_open_selects_by_time_or_by_step(disk):
    Tide().run(disk, 5)
    gauges = ti_flows.open(disk, "gauges")
    assert gauges.gauge.sel(time=1.5) == gauges.gauge.sel(step=3) == gauges.gauge.sel(time=1.6, method="nearest") == 3
    assert gauges.sel(time=slice(0.4, 1.1)).step.values.tolist() == [1, 2]
    assert (gauges.gauge.diff("step") / gauges.time.diff("step") == 2).all()
    assert pickle.loads(pickle.dumps(gauges)).swap_dims(step="time").gauge.differentiate("time")[2] == 2
    with pytest.raises(ti_flows.JobError, match=r"has no series `gauge`\. It has: series, gauges"):
        ti_flows.open(disk, "gauge")


def test_open_shows_what_is_committed_even_if_a_kill_kept_it_from_the_series_own_metadata(disk):
    Tide().run(disk, 9, killed_after=4)
    Path(disk, "gauges.zarr/zarr.json").unlink()
    assert ti_flows.open(disk, "gauges").gauge.values.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("batch", [1, 5, 8, 100])
def test_rows_given_at_once_are_stored_as_if_given_one_by_one(disk, monkeypatch, batch):
    monkeypatch.setattr(arrays, "SHARED_CHUNK_ROWS", 8)
    tide, steps = Tide(saved={"series": ("gauge", "height")}, once=(), dx=None), np.arange(21)
    writer = tide.writer(Faulty(disk, -1, "fail"))
    writer.claim(Request(tide.identity, 20), "", {})
    writer.rewind(print, print)
    height = np.random.default_rng(0).random((3, 21), np.float32).T
    for part in (slice(first, first + batch) for first in range(0, 21, batch)):
        writer.series["series"].extend(steps[part], steps[part] / 4, {"gauge": -steps[part], "height": height[part]})
    with pytest.raises(ValueError, match="height must have one row for each snapshot"):
        writer.series["series"].extend(np.array([21]), np.array([9.0]), {"gauge": np.zeros(1)})
    writer.finish(20, "steps", 5.0)
    writer.close()
    series = plain_xarray(disk)
    np.testing.assert_equal(
        [series.gauge.values, series.time.values, series.height.values], [-steps, steps / 4, height]
    )
    assert verify(disk).problems == []


def test_a_resumed_job_may_change_drop_and_add_coordinates_and_keeps_what_was_saved_once(disk):
    Tide().run(disk, 1)
    written = Path(disk, "gauges.zarr/depth/c.0").stat().st_ino
    for steps, dx in enumerate([2.0, None, 7.0], 2):
        Tide(dx=dx).run(disk, steps)
        for shown in (plain_xarray(disk), plain_xarray(disk, "gauges.zarr", consolidated=False)):
            assert shown.x.values.tolist() == [0, dx, 2 * dx] if dx else "x" not in shown.coords
        assert verify(disk).problems == []
    assert Path(disk, "gauges.zarr/depth/c.0").stat().st_ino == written


def test_an_array_saved_once_is_written_again_if_the_run_starts_again(disk):
    Tide(keep=0).run(disk, 1)
    flip_a_bit(f"{disk}/series.zarr/depth/c.0")
    Tide(keep=0).run(disk, 2)
    assert verify(disk).problems == []


def test_verify_notices_a_flipped_bit_in_each_new_kind_of_file(disk):
    Tide(keep=1).run(disk, 1)
    [python] = (key for key in files(disk) if key.endswith("python-state/c.0"))
    for key in ("gauges.zarr/gauge/c.0", "gauges.zarr/time/c.0", "gauges.zarr/x/c.0", "series.zarr/depth/c.0", python):
        flip_a_bit(f"{disk}/{key}")
        assert verify(disk).problems == [f"{key} fails its checksum"]
        flip_a_bit(f"{disk}/{key}")
    Path(disk, "gauges.zarr/time/c.0").write_bytes(Path(disk, "gauges.zarr/gauge/c.0").read_bytes())
    Path(disk, "gauges.zarr/zarr.json").unlink()
    assert [line.split()[0] for line in verify(disk).problems] == ["gauges.zarr/time", "gauges.zarr/zarr.json"]


def test_damaged_python_state_falls_back_to_the_older_checkpoint(disk):
    Tide().run(disk, 5)
    flip_a_bit(f"{disk}/checkpoints/step-0000000005-e1/python-state/c.0")
    tide = Tide().run(disk, 6)
    assert tide.source.checkpoint.step == 3 and "python-state/c.0 fails its checksum" in tide.warnings[0]
    assert plain_xarray(disk).step.values.tolist() == [0, 2, 4, 5, 6]


def test_python_state_holds_arrays_of_any_plain_layout():
    given = [
        np.array(3, ">i2"),
        np.zeros((0, 2)),
        np.arange(6.0).reshape(2, 3).T,
        np.array([(1, b"a")], "i4,S1"),
        np.array(["2020-01-01"], "M8[D]"),
        np.array([1j]),
    ]
    state = PythonState.unpacked(PythonState(b"\0{}", given).packed())
    assert state.document == b"\0{}"
    for found, expected in zip(state.arrays, given, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    with pytest.raises(ValueError, match="allow_pickle"):
        PythonState(b"", [np.array([None])]).packed()


def test_an_alias_is_an_input_with_its_own_labels_and_no_files(disk):
    Tide(rise=4.0).run(disk, until=1.0)
    bed = store.open_input(disk, "bed")
    assert (bed.read().tolist(), bed.dims, bed.units, bed.unfinished) == ([4, 4, 4], ("along",), "m", False)
    assert not any("bed" in key for key in files(disk))


@pytest.mark.parametrize("replace", ["overwrite", "remove"])
def test_replacing_a_store_deletes_its_named_series_and_nothing_else(disk, replace):
    Tide().run(disk, 1)
    Tide(rise=2.0).run(disk, 2, accept_changes=True)
    mine = {"gauges.zarr/notes.txt", "gauges.zarr/mean/zarr.json", "mine.zarr/zarr.json", "mine.zarr/gauge/c.0"}
    for key in mine:
        store.write_file(f"{disk}/{key}", b"{}")
    assert store.contains(disk, f"{disk}/gauges.zarr/gauge") and not store.contains(disk, f"{disk}/mine.zarr")
    if replace == "remove":
        store.remove(disk)
        assert files(disk) == mine
    else:
        Tide(saved={"series": ()}).run(disk, 1, overwrite=True)
        assert {key for key in files(disk) if key.startswith(("gauges", "mine", "attempts"))} == mine


@pytest.mark.parametrize("key", ["gauges.zarr/zarr.json", "gauges.zarr/.zgroup", "gauges.zarr"])
@pytest.mark.parametrize("is_new", [True, False])
def test_a_series_never_takes_the_place_of_someone_elses(disk, key, is_new):
    if not is_new:
        Tide(saved={"series": ("height",)}).run(disk, 1)
    store.write_file(f"{disk}/{key}", b"mine")
    with pytest.raises(store.NotAStore, match=r"gauges\.zarr was not written by the store"):
        Tide().run(disk, 2, overwrite=True)
    assert store.read_file(f"{disk}/{key}") == b"mine"


@pytest.mark.parametrize(
    ("plans", "message"),
    [
        ({"Constants": SeriesPlan()}, "cannot be called `Constants`"),
        ({"series": SeriesPlan(), "Series": SeriesPlan()}, "cannot be called `Series`"),
        ({"../up": SeriesPlan()}, "must be an identifier"),
        ({"series": SeriesPlan({"time": CLOCK}, clock=CLOCK)}, "other than `step` and `time`"),
        ({"series": SeriesPlan({"u": ArraySpec.whole((2,), "int8", ("time",))}, clock=CLOCK)}, "dims other than"),
        ({"series": SeriesPlan({"u": CLOCK}, {"u": CLOCK})}, "cannot both have snapshots"),
    ],
)
def test_series_that_would_clash_are_refused(plans, message):
    with pytest.raises(store.Refused, match=message):
        empty_series(plans)


def test_status_speaks_of_time_and_of_each_series_and_never_of_a_cap_that_nobody_set(disk):
    Tide().run(disk, until=10.0, killed_after=4)
    status = store.status(disk)
    assert status.line() == "interrupted, time 1.5 seconds of 10 seconds, step 3"
    assert "gauges: 5 of gauge float64[], up to time 2 seconds (step 4)" in status.text()
    assert str(store.UNLIMITED) not in status.text() + json.dumps(status.record())
    Tide(calm_at=7).run(disk, 50, until=10.0)
    record = store.status(disk).record()
    assert store.status(disk).line() == "finished, time 3.5 seconds of 10 seconds, step 7 of 50, ended by its flag"
    assert [record[key] for key in ("step", "time", "until", "ended_by")] == [7, 3.5, 10, "flag"]
    assert record["series"]["gauges"] == {
        **{"snapshots": 8, "last_step": 7, "last_time": 3.5},
        **{"arrays": ["gauge"], "once": ["depth"], "coords": ["x"]},
    }


def test_a_clock_that_is_not_a_number_does_not_keep_the_head_from_being_written(disk):
    Tide(dt=np.nan).run(disk, 3)
    assert store.status(disk).line() == "finished, step 3 of 3"
