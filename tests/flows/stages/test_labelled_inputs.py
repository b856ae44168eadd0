"""Inputs that xarray wrote start a job with the values that xarray shows."""

import shutil

import numpy as np
import pytest
import ti_flows
import xarray
import zarr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KELVIN = 280 + np.arange(9.0).reshape(3, 3) / 4
HOLED = np.where(KELVIN == 281, np.nan, KELVIN)
PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -32768}
formats = pytest.mark.parametrize("version", [2, 3])


def job(location, **keys):
    arrays = {"x": {"dtype": "u32", "shape": [1]}, "u": {"dtype": "f32", "from": location, **keys}}
    save = {"arrays": ["u"], "check_finite": False}
    return {"kernels": "counter.py", "arrays": arrays, "step": "advance(x, 1)", "steps": 1, "save": save, "output": "o"}


def start(location, **keys):
    ti_flows.run(job(location, **keys), local=True, overwrite=True)
    return ti_flows.open("o").u[0].load()


def saved(values, version=3, dims=("y", "x"), encoding=None, name="in.zarr", **attributes):
    coords = {dim: np.arange(size) * 0.5 for dim, size in zip(dims, values.shape, strict=True)}
    dataset = xarray.Dataset({"temperature": (dims, values, attributes)}, coords)
    dataset.to_zarr(name, mode="w", zarr_format=version, encoding={"temperature": encoding or {}})
    return name


@formats
@pytest.mark.parametrize("encoding", [PACKING, {"_FillValue": -9999.0}, {"missing_value": -1.0, "_FillValue": None}])
def test_packed_and_missing_values_are_decoded(folder, version, encoding):
    location = saved(HOLED, version, encoding=encoding)
    for source in (location, f"{location}/temperature"):
        np.testing.assert_allclose(start(source), HOLED, atol=0.006)


@formats
def test_integers_keep_every_bit_and_their_missing_values_are_refused(folder, version):
    levels = np.array([[1, 128, 255]], np.uint8)
    assert (start(saved(levels.view(np.int8), version, _Unsigned="true"), dtype="u8") == levels).all()
    large = np.array([[2**62 + 1, 0, 3]])
    assert (start(saved(large, version, encoding={"_FillValue": -1}), dtype="i64") == large).all()
    with pytest.raises(ti_flows.JobError, match=r"a missing value \(NaN\) at \[0, 2\], which int64 cannot hold"):
        start(saved(large, version, encoding={"_FillValue": 3}), dtype="i64")


@formats
def test_axes_are_matched_by_name(folder, version):
    assert (start(saved(KELVIN.T, version, ("x", "y")), dims=["y", "x"]) == KELVIN).all()
    assert (start(saved(KELVIN.T[None], version, ("time", "X", "Y")), dims=["y", "x"]) == KELVIN).all()


@formats
def test_a_zipped_store_is_read_however_it_was_zipped(folder, version):
    saved(HOLED, version, encoding=PACKING)
    shutil.make_archive("inside", "zip", "in.zarr")
    shutil.make_archive("with_folder", "zip", ".", "in.zarr")
    for source in ("inside.zip", "inside.zip/temperature", "with_folder.zip", "with_folder.zip/temperature"):
        np.testing.assert_allclose(start(source), HOLED, atol=0.006)


def test_other_units_and_other_coordinates_draw_warnings(folder):
    assert ti_flows.check(job(saved(KELVIN, units="K"), units="K")).warnings == ()
    [warning] = ti_flows.check(job("in.zarr", units="degC")).warnings
    assert "is in 'K', and u in 'degC'" in warning
    xarray.open_zarr("in.zarr").isel(y=slice(None, None, -1)).to_zarr("flipped.zarr")
    [warning] = ti_flows.check(job("in.zarr"), {"arrays.v.from": "flipped.zarr"}).warnings
    assert "different coordinates along 'y'" in warning


@pytest.mark.parametrize("name", ["start#2", "start?v=2", "start%202", "start::2"])
def test_a_path_is_never_taken_for_a_url(folder, name):
    for path, values in {"start": KELVIN, "start 2": KELVIN, name: 2 * KELVIN}.items():
        zarr.create_array(folder.path / path, data=values)
    assert (start(name) == 2 * KELVIN).all()
    ti_flows.run(job(name) | {"output": f"out{name}"}, local=True)
    assert (ti_flows.open(f"out{name}").u[0] == 2 * KELVIN).all()


def test_any_byte_but_zero_is_true(folder):
    np.save("mask.npy", np.array([0, 1, 2, 255], np.uint8).view(bool))
    for dtype in ("u1", "i32"):
        assert start("mask.npy", dtype=dtype).values.view(np.uint8)[:: 1 + 3 * (dtype == "i32")].tolist() == [
            0,
            1,
            1,
            1,
        ]
