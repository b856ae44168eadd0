import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from ti_flows import store
from ti_flows.store.format import arrays
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.chunks import encode
from ti_flows.store.format.series import SeriesPlan, empty_series
from ti_flows.store.reading.verification import verify

from tests.flows.store.driver import complete, files, plain_xarray, shown_steps, values_at

VERSION_1 = Path(__file__).parent / "fixtures" / "version-1"
DTYPES = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]


@pytest.mark.parametrize("shape", [(), (1,), (1001,), (37, 5, 3), (3, 700), (2, 3, 301), (0, 4)])
def test_zarr_reads_back_every_dtype_and_uneven_chunks(disk, monkeypatch, shape):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(arrays, "SHARED_CHUNK_BYTES", 64)

    def model(step, _):
        noise = np.random.default_rng(step).uniform(0, 100, shape[::-1]).T  # Not in C order, as on a device.
        return {dtype: np.asarray(noise > 50 if dtype == "bool" else noise).astype(dtype) for dtype in DTYPES}

    complete(disk, 1, saved=DTYPES, model=model)
    assert complete(disk, 2, saved=DTYPES, model=model).resumed.step == 1
    series = plain_xarray(disk)
    checkpoint = zarr.open_group(f"{disk}/{store.read_head(disk).checkpoints[-1].path}", mode="r")
    for dtype in DTYPES:
        expected = np.stack([model(step, 1)[dtype] for step in range(3)])
        np.testing.assert_array_equal(series[dtype].values, expected, strict=True)
        np.testing.assert_array_equal(checkpoint[dtype][...], expected[-1], strict=True)
    assert verify(disk).problems == []


def test_compression_is_skipped_where_it_does_not_pay():
    spec = ArraySpec.whole((1 << 20,), "uint8", ("i",))
    noise = np.random.default_rng(0).integers(0, 256, spec.shape, np.uint8)
    assert len(encode(spec, noise)) == noise.nbytes + 20
    assert len(encode(spec, np.zeros_like(noise))) < noise.nbytes / 20


def test_a_missing_chunk_reads_as_nan_never_as_zeros(disk):
    complete(disk, 1)
    Path(disk, "series.zarr/u/c.1.0.0").unlink()
    assert np.isnan(plain_xarray(disk).u[1]).all()


def test_a_checkpoint_is_a_plain_zarr_group_and_constants_are_stored_once(output):
    complete(output, 4)
    complete(output, 6)
    paths = [checkpoint.path for checkpoint in store.read_head(output).checkpoints]
    assert paths == ["checkpoints/step-0000000004-e1", "checkpoints/step-0000000006-e2"]
    assert {key.split("/")[1] for key in files(output) if key.startswith("checkpoints/")} == {p[12:] for p in paths}
    checkpoint = plain_xarray(output, paths[-1])
    assert checkpoint.attrs == {"step": 6, "random_state": 60}
    np.testing.assert_array_equal(checkpoint.u, values_at(6)["u"])
    assert [key for key in files(output) if "wall/c" in key] == ["constants.zarr/wall/c.0"]
    np.testing.assert_array_equal(plain_xarray(output, "constants.zarr").wall, np.arange(7))


def test_the_series_has_only_attributes_that_netcdf_can_hold(disk):
    complete(disk, 1)
    assert {type(value) for value in plain_xarray(disk).attrs.values()} == {str}


def test_units_that_xarray_would_take_for_dates_are_kept_under_another_name():
    assert ArraySpec.whole((), "float32", (), "K").metadata()["attributes"] == {"units": "K"}
    assert ArraySpec.whole((), "float32", (), "s since onset").metadata()["attributes"] == {"unit": "s since onset"}


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"step": ((), ())}, "other than `step`"),
        ({"a/b": ((), ())}, "must be an identifier"),
        ({"u": ((2, 2), ("x", "x"))}, "2 different dims"),
        ({"u": ((2,), ("x",)), "v": ((3,), ("x",))}, "`x` has size 3 in `v` and 2"),
    ],
)
def test_a_series_that_xarray_could_not_open_is_refused(saved, message):
    with pytest.raises(store.Refused, match=message):
        frames = {name: ArraySpec.whole(shape, "float32", dims) for name, (shape, dims) in saved.items()}
        empty_series({"series": SeriesPlan(frames)})


def test_the_version_1_fixture_opens_verifies_and_extends(disk):
    shutil.copytree(VERSION_1, disk)
    assert shown_steps(disk) == [0, 1, 2, 3]
    assert store.status(disk).line() == "finished, step 3 of 3"
    assert [attempt.last_step for attempt in store.status(disk).earlier] == [2]
    assert verify(disk).problems == []
    np.testing.assert_array_equal(store.open_input(disk, "wall").read(), np.arange(7))
    assert complete(disk, 5).resumed.step == 3
    assert shown_steps(disk) == list(range(6))


def test_a_newer_format_is_refused_even_with_overwrite(disk):
    complete(disk, 1)
    path = Path(disk, "series.zarr/zarr.json")
    root = json.loads(path.read_text())
    root["attributes"]["ti_flows"] = json.dumps({"format": 3})
    path.write_text(json.dumps(root))
    with pytest.raises(store.NotAStore, match=r"format 3.*Upgrade"):
        complete(disk, 1, overwrite=True)


def test_open_series_gives_what_plain_xarray_does(output):
    point = f"{output}/alpha=1e+05,n=-0.5_b"
    complete(point, 2)
    xarray.testing.assert_identical(store.open_series(point).load(), plain_xarray(point))
    np.testing.assert_array_equal(store.open_series_array(point, "total")[...], [0.5, 1.5, 2.5])
    with pytest.raises(store.NotAStore, match="no store at"):
        store.open_series(f"{output}/typo")
