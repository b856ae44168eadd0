"""NetCDF, HDF5 and CSV files as starting values, and the coordinates that they bring."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
import ti_flows
import xarray
from ti_flows import store
from ti_flows.messages import Where
from ti_flows.stages import coordinates
from ti_flows.stages.files import open_input
from ti_flows.stages.inputs import Inputs

X, Y = np.arange(4) * 10.0 + 5, np.array([3.0, 2.0, 1.0], "f4")
DEPTH = 400 + X - Y[:, None].astype(float) / 10
HOLED = np.where(DEPTH[1, 2] == DEPTH, np.nan, DEPTH)
PACKING = {"dtype": "i2", "scale_factor": 0.1, "add_offset": 400.0, "_FillValue": -32768}
SIZES = {"y": 3, "x": 4}


def survey(engine="h5netcdf", **options):
    """Packed, with x first, and with a time axis of one entry."""
    coords = {"x": ("x", X, {"units": "m"}), "y": Y, "time": [0.0]}
    dataset = xarray.Dataset({"z": (("time", "x", "y"), HOLED.T[None], {"units": "m"})}, coords)
    dataset.to_netcdf("survey.nc", engine=engine, encoding={"z": PACKING}, **options)
    return "survey.nc"


def job(location=None, coords=None, **keys):
    depth = {"dtype": "f64", "dims": ["y", "x"], **({"from": location} if location else {"shape": [3, 4]}), **keys}
    arrays = {"state": {"dtype": "u32", "shape": [1]}, "depth": depth}
    keys = {"kernels": "counter.py", "arrays": arrays, "step": "advance(state, 1)", "steps": 1, "coords": coords}
    return ti_flows.load(keys)


def read(location, name="depth"):
    found = open_input(store.absolute(location), name, Where("job.yaml", 7))
    return found.read(found.dtype)


def column(content, member=""):
    Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(f"table.csv/{member}")


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize("member", ["", "/z"])
def test_netcdf_is_unpacked_put_in_order_and_brings_its_coordinates(folder, engine, member):
    loaded = job(survey(engine, unlimited_dims=["time"]) + member)
    inputs = Inputs(loaded)
    np.testing.assert_allclose(inputs.values("depth", np.dtype("f8")), HOLED, rtol=1e-12)
    labels = coordinates.resolve(loaded, inputs, SIZES)
    assert {dim: (list(each.values), each.units) for dim, each in labels.items()} == {
        "y": (list(Y), None),
        "x": (list(X), "m"),
    }
    assert labels["x"].values.dtype.isnative
    [warning] = inputs.warnings(job("survey.nc", units="ft"))
    assert "is in 'm', and depth in 'ft'" in warning


def test_a_plain_hdf5_file_is_read_by_path_by_name_or_as_its_only_array(folder):
    with h5py.File("data.h5", "w", userblock_size=512) as file:
        file["run/depth"], file["run/other"], file["lone/u"] = DEPTH.astype(">f8"), -DEPTH, DEPTH > 410
        file["note"], file["alias"], file["dangling"] = "text", h5py.SoftLink("/run/other"), h5py.SoftLink("/no")
        file["run/x"] = X
        file["run/depth"].dims[1].attach_scale(file["run/x"])
    for member, expected in {"run/depth": DEPTH, "run": DEPTH, "lone": DEPTH > 410, "alias": -DEPTH}.items():
        np.testing.assert_array_equal(read(f"data.h5/{member}"), expected)
    loaded = job("data.h5/run")
    assert list(coordinates.resolve(loaded, Inputs(loaded), SIZES)["x"].values) == list(X)
    for member, message in {"run/depht": "Did you mean `run/depth`", "note": "holds object values"}.items():
        with pytest.raises(ti_flows.JobError, match=f"job.yaml:7: .*{message}"):
            read(f"data.h5/{member}")


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_a_cut_or_missing_netcdf_file_is_named(folder, engine):
    path = Path(survey(engine))
    with pytest.raises(ti_flows.JobError, match=r"surveys.nc does not exist. Did you mean 'survey.nc'"):
        read("surveys.nc/z")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ti_flows.JobError, match=r"Cannot read .*survey.nc"):
        read("survey.nc/z")


def test_files_on_s3_are_inputs(folder, s3):
    np.save("one.npy", DEPTH)
    np.savez("two.npz", depth=DEPTH, v=-DEPTH)
    Path("table.csv").write_text("x,depth\n1,2.5\n")
    for name in ("one.npy", "two.npz", "table.csv", survey()):
        store.write_file(f"{s3}/{name}", Path(name).read_bytes())
    expected = {"one.npy": DEPTH, "two.npz": DEPTH, "two.npz/v": -DEPTH, "table.csv": [2.5], "survey.nc/x": X}
    for location, values in expected.items():
        np.testing.assert_array_equal(read(f"{s3}/{location}"), values)
    with pytest.raises(ti_flows.JobError, match=r"typo\.nc does not exist"):
        read(f"{s3}/typo.nc/x")


@pytest.mark.parametrize("options", [{}, {"index": False}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
@pytest.mark.parametrize("others", [{}, {"id": 2**62 + 1, "place": "a, b"}])
def test_what_pandas_writes_comes_back_bit_for_bit(folder, options, others):
    values = np.random.default_rng(0).integers(0, 2**64, 200, np.uint64).view(float).copy()
    values[:5] = np.nan, -0.0, np.inf, 5e-324, 1.25
    values[np.isnan(values)] = np.nan
    pandas.DataFrame({"depth": values, **others}).to_csv("table.csv", **options)
    assert read("table.csv").tobytes() == values.tobytes()
    if others:
        assert set(read("table.csv/id").tolist()) == {2**62 + 1}


@pytest.mark.parametrize(
    "content",
    [
        "depth\n1.5\n-2000\n",
        "1.5\n-2000\n\n",
        "z\r\n1,5\r\n-2000\r\n",
        "# x depth\n0 1.5\n1 -2e3\n",
        "Depth\nmeasured in May\n\nx; Depth (m);\n0;1,5;\n\n1;-2.000;\n;;\n".encode("utf-16"),
        'x,depth,note\n0,1.5,"two\nlines"\n# checked\n1,"-2,000"\n',
    ],
)
def test_a_column_is_read_as_people_save_it(folder, content):
    assert column(content).tolist() == [1.5, -2000]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;depth\n0;1,250\n", "csv:2: depth is '1,250', which could be a fraction or thousands"),
        ("x,depth\n0,1,5\n", "csv:2: this row has 3 cells"),
        ("x,depth\n0,1\n1\n", "csv:3: this row ends before"),
        ("depth\n1\n\n2\n", "csv:3: this row is empty"),
        ("x,depth\n0,1\n,\n2,3\n", "csv:3: this row is empty"),
        ("x,depth\n0,1\nTotal,1\n", "csv:3: the row 'Total' sums up"),
        ("x,depth\n0,deep\n", "csv:2: depth must be a number"),
        ("x,depth\n0,1e999\n", "csv:2: depth must be a number"),
        ("depth,depth\n0,1\n", "csv:1: 2 columns are headed"),
        ("x,depht\n0,1\n", "no column 'depth'. Did you mean 'depht'"),
        ("0,1\n2,3\n", "no row of headings"),
        ("0\n1.5\n", "csv:1: this 0 could be a value"),
        ("x,depth\n", "no rows below"),
    ],
)
def test_a_doubtful_table_is_refused_at_its_line(folder, content, message):
    with pytest.raises(ti_flows.JobError, match=message):
        column(content)


def test_coords_come_from_arithmetic_or_a_file_and_win_over_an_inputs(folder):
    Path("grid.csv").write_text("y (km)\n3\n2\n1\n")
    agreeing = job(survey(), {"x": {"start": "10 / 2", "step": 10}, "y": {"from": "grid.csv"}})
    labels = coordinates.resolve(agreeing, Inputs(agreeing), SIZES)
    assert (list(labels["x"].values), list(labels["y"].values), labels["y"].units) == (list(X), [3, 2, 1], "km")
    assert list(coordinates.warnings(agreeing, Inputs(agreeing), SIZES)) == []
    shifted = job("survey.nc", {"x": {"start": 0, "step": 10, "units": "m"}})
    [warning] = coordinates.warnings(shifted, Inputs(shifted), SIZES)
    assert "x runs from 0 to 30 m, but in the input of depth from 5 to 35 m" in warning


@pytest.mark.parametrize(
    ("coords", "message"),
    [
        ({"xx": {"start": 0, "step": 1}}, "no array has the dimension 'xx'. Did you mean 'x'"),
        ({"y": {"from": "survey.nc/x"}}, r"has the shape \[4\], but the dimension 'y' has 3 entries"),
        ({"y": {"start": 0, "step": 1e308}}, r"the coordinate y is inf at \[2\]"),
    ],
)
def test_coords_that_do_not_fit_are_refused(folder, coords, message):
    survey()
    with pytest.raises(ti_flows.JobError, match=message):
        loaded = job(None, coords)
        coordinates.resolve(loaded, Inputs(loaded), SIZES)


def test_a_workers_copy_has_the_values_and_the_coordinates(folder):
    loaded = job(survey(), {"y": {"from": "survey.nc/y"}})
    here = Inputs(loaded)
    Path("a.npz").write_bytes(here.opened["depth"].pack())
    Path("b.npz").write_bytes(here.axes["y"].pack())
    Path("survey.nc").unlink()
    there = Inputs(replace(loaded, copies={"arrays.depth.from": "a.npz", "coords.y.from": "b.npz"}))
    np.testing.assert_allclose(there.values("depth", np.dtype("f8")), HOLED, rtol=1e-12)
    labels = coordinates.resolve(loaded, there, SIZES)
    assert (list(labels["x"].values), labels["x"].units, list(labels["y"].values)) == (list(X), "m", list(Y))
