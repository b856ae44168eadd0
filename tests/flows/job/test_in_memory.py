"""Arrays in memory as an array's `from`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ti_flows
import xarray
from ti_flows.job import in_memory

import ti_runtime as ti

pytestmark = pytest.mark.usefixtures("folder")
VALUES = np.arange(6, dtype="u4")


class OnlyDLPack:
    def __dlpack__(self, **options):
        return VALUES.__dlpack__(**options)

    def __dlpack_device__(self):
        return VALUES.__dlpack_device__()


def ours(make):
    ti.init(ti.cpu)
    array = make(ti.u32, 6)
    array.from_numpy(VALUES)
    return array


def run(source, **more):
    return ti_flows.run("counter.yaml", {"arrays.x": {"from": source, "dtype": "u32"}, "steps": 1, **more}, local=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: VALUES.repeat(2)[::2],
        lambda: pd.Series(VALUES),
        lambda: np.ma.array(VALUES),
        lambda: xarray.Dataset({"x": ("cell", VALUES), "y": ("cell", VALUES + 1)}),
        OnlyDLPack,
        lambda: ours(ti.ndarray),
        lambda: ours(ti.field),
    ],
)
def test_an_array_of_any_library_gives_the_starting_values(make):
    np.testing.assert_array_equal(run(make()).open().x, [VALUES, VALUES * 1664525 + 1])


def test_xarray_gives_its_dims_and_coordinates(folder):
    folder.write("k.py", "import ti_runtime as ti\n@ti.kernel\ndef keep(h: ti.types.ndarray()):\n    pass")
    coords = {"x": ("x", [0.5, 1.5, 2.5], {"units": "km"}), "y": [10, 20], "member": 3}
    depth = xarray.DataArray(VALUES.reshape(3, 2) / 2, coords, ["x", "y"], attrs={"units": "m", "odd": {"a": None}})
    depth.encoding = {"dtype": "i1", "scale_factor": 10.0}
    job = {"kernels": "k.py", "arch": "cpu", "step": ["keep(h)"], "steps": 1, "save": {}}
    saved = ti_flows.run(job, {"arrays.h.from": depth, "arrays.h.dims": ["y", "x"]}, local=True).open()
    np.testing.assert_array_equal(saved.h[0], depth.T)
    assert (saved.x.values.tolist(), saved.x.units, saved.y.values.tolist()) == ([0.5, 1.5, 2.5], "km", [10, 20])


def test_a_coordinate_may_be_an_array_in_memory():
    saved = run(VALUES, **{"arrays.x.dims": ["cell"], "coords.cell.from": VALUES / 4}).open()
    np.testing.assert_array_equal(saved.cell, VALUES / 4)


def test_the_same_values_resume_and_others_are_refused():
    run(VALUES)
    assert run(VALUES.copy(), steps=2).first_step == 1
    with pytest.raises(ti_flows.JobError, match="different job"):
        run(VALUES + 1, steps=3)
    record = Path("out/job.yaml").read_text()
    assert "arrays.x.from was an array in memory" in record and "ti-flows-memory" not in record


def test_a_loaded_job_keeps_the_values_of_that_moment_and_a_run_leaves_no_files_of_its_own():
    values = VALUES.copy()
    job = ti_flows.load("counter.yaml", {"arrays.x.shape": [6], "arrays.x.from": values, "steps": 0})
    values[:] = 0
    files = set(Path(in_memory._top_folder().name).rglob("*"))
    for output in ("first", "second"):
        np.testing.assert_array_equal(ti_flows.run(job, {"output": output}, local=True).open().x, [VALUES])
    run(VALUES)
    assert set(Path(in_memory._top_folder().name).rglob("*")) == files


def test_an_array_without_axes_is_still_a_number():
    assert ti_flows.load("counter.yaml", {"arrays.x.from": np.array(3)}).arrays["x"].source == 3


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.array(["a"]), "arrays.x.from holds str32 values"),
        (np.array([1, -1]), r"the array given as arrays.x.from holds -1 at \[1\]"),
        (np.ma.array([1, 2], mask=[0, 1]), "holds a missing value"),
        (xarray.Dataset({"a": ("i", [1]), "b": ("i", [1])}), "the Dataset has no 'x'. Give one of its variables: a, b"),
    ],
)
def test_values_that_do_not_fit_are_refused_by_their_key(source, cause):
    with pytest.raises(ti_flows.JobError, match=cause):
        run(source)
