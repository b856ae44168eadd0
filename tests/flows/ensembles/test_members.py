"""A member has the bits of the single run with its params and seed, however the ensemble runs."""

import logging
import re

import numpy as np
import pytest
import ti_flows
import xarray
from ti_flows import store
from ti_flows.store.writing import blocks

from tests.flows.ensembles.walkers import assert_as_single_runs, run

TIMED = [
    {"every": {"time": 2}, "arrays": ["x", "visits"], "once": ["far"]},
    {"name": "fine", "every": 3, "arrays": ["total"]},
]


def capped(results):
    return sum(int(count) for each in results for count in re.findall(r"(\d+) times?", " ".join(each.warnings)))


def test_members_equal_single_runs_and_share_one_store(arch):
    result = run({"arch": arch})
    data = result.open()
    assert (result.members, store.read_head(result.output).ensemble.in_turn) == (6, "")
    assert (data.x.dims, data.step.values.tolist()) == (("rate", "seed", "step", "walker"), [0, 4, 8, 11])
    assert (data.visits.dtype, data.x.units, data.walker[-1]) == (np.int32, "m", 599)
    assert capped([result]) == capped(assert_as_single_runs({"arch": arch})) > 0
    np.testing.assert_array_equal(xarray.open_zarr("runs/walk/series.zarr").x.sel(rate=2, seed=1), data.x[1, 1])


def test_each_member_ends_for_itself_by_its_flag_its_time_or_its_steps(arch, small_groups):
    changes = {"arch": arch, "clock": "t", "until": {"time": 9, "flag": "far"}, "steps": 14, "save": TIMED}
    changes["ensemble"] = {"seeds": [7, 2], "zip": {"rate": [0.1, 1, 2], "limit": [900, 900, 230]}}
    changes["step.0.do"] = "walk(x, total, t, rate, step)"
    data = run(changes).open()
    assert (data.x.dims, data.time.dims) == (("seed", "point", "snapshot", "walker"), ("seed", "point", "snapshot"))
    assert data.sel(limit=230).rate.item() == 2
    singles = assert_as_single_runs(changes, names=("series", "fine"))
    assert {each.ended_by for each in singles} == {"steps", "time", "flag"}


@pytest.mark.parametrize(
    "entries",
    [
        {"turns": [0, 3], "push": [[1, 0], [0, 2.5]]},
        {"zip": {"seed": [5, 9, 5], "steps": [0, 3, 9]}},
        {"sample": {"method": "sobol", "count": 2, "rate": {"from": 1, "to": 2}, "limit": {"from": 1, "to": 9}}},
    ],
    ids=["counts and vectors", "seeds and steps in a zip", "a sample"],
)
def test_it_takes_the_entries_of_a_sweep(entries):
    run({"ensemble": entries})
    assert_as_single_runs({"ensemble": entries})


def test_members_that_land_on_the_same_stops_have_one_row_of_steps_and_times(folder):
    tick = "@ti.kernel\ndef tick(t: Array, stop: ti.f64):\n    t[None] = ti.min(t[None] + 0.4, stop)\n"
    folder.edit("walk.py", "def pause", f"{tick}\ndef pause")
    changes = {"step": ["scatter(x, push)", "tick(t, next_stop)"], "clock": "t", "until.time": 2, "ensemble.rate": None}
    data = run(changes := changes | {"save.every": {"time": 1}, "save.arrays": ["x"]}).open()
    assert (data.step.values.tolist(), data.time.values.tolist()) == ([0, 3, 6], [0, 1, 2])
    assert_as_single_runs(changes)


@pytest.mark.parametrize(
    ("changes", "edit", "why"),
    [
        ({"step.3": "pause()"}, "", "its `init` or `step` runs Python"),
        ({"step.3": "jump(x, rate)"}, "", "rate is built into its kernels"),
        ({}, "import numpy\nvisits.from_numpy(numpy.random.randint(0, 99, 6))", "its kernels' file uses the seed"),
        ({"arrays.counts": {"is": "visits", "dims": ["bin"]}, "save.arrays": ["x", "counts"]}, "", ""),
    ],
)
def test_a_job_that_cannot_be_batched_runs_its_members_in_turn_and_says_so(folder, caplog, changes, edit, why):
    folder.edit("walk.py", "visits.fill(3)", f"visits.fill(3)\n{edit}")
    with caplog.at_level(logging.WARNING):
        run(changes := changes | {"ensemble.seeds": 2})
    assert (f"the members cannot share their launches, because {why}" in caplog.text) == bool(why)
    assert store.read_head("runs/walk").ensemble.in_turn.startswith(why)
    assert_as_single_runs(changes)


def test_a_member_that_goes_to_nan_is_marked_and_stops_no_other(arch):
    changes = {"arch": arch, "step.3": "divide(x, step, at)", "ensemble": {"at": [6, -1, 11], "seeds": 2}}
    result = run(changes)
    data = result.open()
    assert data.status.values.tolist() == [["failed"] * 2, ["finished"] * 2, ["failed"] * 2]
    assert (data.last_step[:, 0].values.tolist(), data.snapshots_saved[:, 0].values.tolist()) == (
        [8, 11, 11],
        [2, 4, 3],
    )
    assert "4 of 6 members failed" in str(result) and "with at=6, seed=0: Array `x` holds an infinity at step 8" in str(
        result
    )
    sound = data.sel(at=-1)
    for at, kept in (6, 2), (11, 3):
        for name in ("x", "visits"):
            np.testing.assert_array_equal(data[name].sel(at=at)[:, :kept], sound[name][:, :kept])
            assert data[name].sel(at=at)[:, kept:].isnull().all()
    assert "4 of 6 members failed" in str(run(changes)) and run(changes).status == "unchanged"


def test_a_clock_that_stops_fails_its_member_and_if_all_fail_the_run_does():
    changes = {"clock": "t", "until.time": 3, "steps": None, "ensemble": {"rate": [0, 1]}}
    result = run(changes)
    assert result.open().status.values.tolist() == ["failed", "finished"] and "stopped advancing" in str(result)
    with pytest.raises(ti_flows.RunError, match=r"Every member failed\. The first, with seed=0: the clock"):
        run(changes | {"ensemble": {"seeds": 2}, "params.rate": 0, "output": "still"})
    assert store.status("still").state == "failed"


def test_an_error_in_a_members_python_names_the_member_and_the_line(folder):
    folder.edit("walk.py", "def pause():", "def pause(rate):\n    assert rate < 1, 'too fast'")
    with pytest.raises(ti_flows.RunError, match=r"(?s)failed with rate=2, seed=0:.*walk\.py.*too fast"):
        run({"step.3": "pause(rate)"})


@pytest.mark.parametrize("ragged", [False, True])
def test_reduce_gives_what_numpy_gives_over_the_seeds(small_groups, ragged):
    changes = {"ensemble": {"seeds": 9, "rate": [1, 2]}, "save.once": ["far"]}
    changes |= {"clock": "t", "until.flag": "far", "params.limit": 420} if ragged else {}
    whole = run(changes).open()
    data = run(changes | {"save.reduce": ["mean", "std", "min", "max"], "output": "reduced"}).open()
    assert "x" not in data and data.x_mean.dims == ("rate", "snapshot" if ragged else "step", "walker")
    assert (data.status == "finished").all() and data.status.dims == ("seed", "rate")
    np.testing.assert_array_equal(data.seeds_counted, whole.total.count("seed"))
    assert len(np.unique(data.seeds_counted)) > 1 or not ragged
    for name in ("x", "total", "visits", "far"):
        for statistic in ("mean", "std", "min", "max"):
            expected = getattr(whole[name].astype(float), statistic)("seed")
            np.testing.assert_allclose(data[f"{name}_{statistic}"], expected, rtol=1e-12, atol=1e-14)


def test_values_are_the_same_in_any_chunks_and_however_little_is_cached(monkeypatch, small_groups):
    changes = {"clock": "t", "until.time": 6, "save": TIMED, "ensemble": {"rate": [0.5, 1, 2], "seeds": 5}}
    expected = run(changes)
    for module in ("ti_flows.store.format.arrays", "ti_flows.ensembles.layout"):
        monkeypatch.setattr(f"{module}.CHUNK_BYTES", 500)
    monkeypatch.setattr(blocks, "CACHE_BYTES", 0)
    found = run(changes | {"output": "small"})
    assert store.read_head("small").groups["series"].published["x"].chunks[::3] == (1, 100)
    assert all(found.open(name).equals(expected.open(name)) for name in ("series", "fine"))


def test_a_sweep_of_ensembles_opens_as_one_dataset():
    changes = {"sweep": {"steps": [4, 6]}, "ensemble.seeds": 2}
    data = run(changes).open()
    assert (data.x.dims, data.step.values.tolist()) == (("steps", "rate", "seed", "step", "walker"), [0, 4, 6])
    assert_as_single_runs(changes)
    assert run(changes).status == "unchanged"


def test_text_is_a_label_and_a_job_that_saves_nothing_still_has_a_status(folder):
    folder.edit("walk.py", "+= size", "+= ti.static(len(str(size)))")
    folder.edit("walk.yaml", "at: -1", "at: -1, word: a")
    changes = {"step.3": "jump(x, word)", "ensemble": {"word": ["<b>", "two words"]}}
    data = run(changes).open()
    assert (data.x[:, -1, 1].sel(word="two words") - data.x[:, -1, 1].sel(word="<b>")) == pytest.approx(6 * 11)
    assert run({"save": False, "output": "bare"}).open().status.values.tolist() == [["finished"] * 3] * 2
