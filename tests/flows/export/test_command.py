"""`ti-flows export` on real stores."""

import shutil
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import ti_flows
import xarray
from ti_flows import store
from ti_flows.cli import main
from ti_flows.export import netcdf

from tests.flows.store.driver import contents

KERNELS = """
import ti_runtime as ti

@ti.kernel
def grow(u: ti.types.ndarray(), total: ti.types.ndarray(), a: ti.f32):
    for y, x in u:
        u[y, x] += a * (x + 10 * y)
    total[None] += 1
"""
ARRAYS = {
    "u": {"dtype": "f32", "shape": [5, 6], "dims": ["y", "x"], "units": "°C"},
    "total": {"dtype": "u64", "shape": [], "from": 2**60},
    "wind": {"dtype": "f16", "shape": [5, 6], "element": [2], "dims": ["y", "x"], "from": 0.5},
    "wall": {"dtype": "u1", "shape": [5, 6], "dims": ["y", "x"], "from": 1},
}
RAMP = np.arange(6) + 10 * np.arange(5)[:, None]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grow")
    (folder / "grow.py").write_text(KERNELS)
    job = {"name": "grow", "kernels": str(folder / "grow.py"), "params": {"a": 1.0}, "arrays": ARRAYS}
    return job | {"step": "grow(u, total, a)", "steps": 6, "save": {"every": 2}}


@pytest.fixture(scope="module")
def outputs(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    ti_flows.run(job, {"output": folder / "one"}, local=True)
    ti_flows.run(job, {"output": folder / "sweep", "sweep": {"a": [1, 2]}}, local=True)
    return folder


@pytest.fixture(autouse=True)
def here(outputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(outputs, tmp_path / "here"))


def export(line):
    return main(["export", *line.split()])


def listed(file):
    return {float(each.get("timestep")): each.get("file") for each in ElementTree.parse(file).iter("DataSet")}


def test_netcdf_has_every_value_with_its_units():
    assert export("one -o out/a.nc") == 0
    data = xarray.load_dataset("out/a.nc")
    assert (data.u == [step * RAMP for step in (0, 2, 4, 6)]).all() and data.u.dims == ("step", "y", "x")
    assert data.total.values.tolist() == [2**60 + step for step in data.step.values.tolist()]
    assert data.wall.dtype == bool and data.wall.all() and (data.wind == 0.5).all()
    assert (data.u.units, data.Conventions, data.title) == ("°C", "CF-1.11", "grow")
    assert "grow(u, total, a)" in data.job


@pytest.mark.parametrize(("steps", "kept"), [("4", [4]), ("last", [6]), ("1:4", [2, 4]), ("2::4", [2, 6])])
def test_steps_and_arrays_can_be_chosen(steps, kept):
    assert export(f"one -o a.nc --array u --steps {steps}") == 0
    data = xarray.load_dataset("a.nc")
    assert list(data) == ["u"] and data.u[:, 0, 1].values.tolist() == data.step.values.tolist() == kept


def test_a_sweep_is_one_netcdf_file_and_a_point_is_a_run(capsys):
    shutil.rmtree(next(Path("sweep").glob("a=1*")))
    assert export("sweep -o all.nc") == export("sweep a=2 -o two.nc") == export("sweep a=2 -o two.pvd") == 0
    assert "1 of the points did not finish" in capsys.readouterr().out
    data = xarray.load_dataset("all.nc")
    assert data.status.values.tolist() == ["pending", "finished"] and data.u.sel(a=1).isnull().all()
    assert (data.u.sel(a=2, step=6) == 12 * RAMP).all()
    assert xarray.load_dataset("two.nc").total.values[-1] == np.uint64(2**60 + 6)
    assert list(listed("two.pvd")) == [0, 2, 4, 6]


def test_a_store_on_s3_is_exported(s3):
    for key, data in contents("one").items():
        store.write_file(f"{s3}/{key}", data)
    assert export(f"{s3} -o a.nc --array u") == 0
    assert (xarray.load_dataset("a.nc").u[-1] == 6 * RAMP).all()


@pytest.mark.parametrize("name", ["a.nc", "a.pvd"])
def test_only_its_own_export_is_replaced_unasked(name, capsys):
    assert export(f"one -o {name}") == export(f"one -o {name} --steps 2") == 0
    before = Path(name).read_bytes()
    assert export(f"sweep a=1 -o {name}") == 2 and "--overwrite" in capsys.readouterr().err
    assert Path(name).read_bytes() == before
    Path(name).write_text("mine")
    assert export(f"one -o {name}") == 2 and Path(name).read_text() == "mine"
    assert export(f"one -o {name} --overwrite") == export(f"one -o {name}") == 0


def test_a_new_series_for_paraview_drops_its_old_files_and_no_others():
    assert export("one -o a.pvd") == 0
    Path("a_vtk/notes.txt").write_text("mine")
    assert export("one -o a.pvd --steps 2") == 0
    assert {str(path) for path in Path("a_vtk").iterdir()} == {listed("a.pvd")[2], "a_vtk/notes.txt"}


@pytest.mark.parametrize("name", ["a.nc", "a.pvd"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"rubbish" * 9)])
def test_a_damaged_store_leaves_the_old_export(name, harm, capsys):
    assert export(f"one -o {name}") == 0
    harm(next(Path("one/series.zarr/u").glob("c.*")))
    before = contents(".")
    assert export(f"one -o {name}") == 1 and "ti-flows verify" in capsys.readouterr().err
    assert contents(".") == before


def test_a_run_that_is_replaced_meanwhile_is_not_exported(job, monkeypatch, capsys):
    def write(*arguments, write=netcdf.write):
        ti_flows.run(job, {"output": "one", "params.a": 5}, local=True, overwrite=True)
        write(*arguments)

    monkeypatch.setattr(netcdf, "write", write)
    assert export("one -o a.nc") == 1 and "started again" in capsys.readouterr().err
    assert not Path("a.nc").exists()


@pytest.mark.parametrize("name", ["a.nc", "a.pvd"])
def test_memory_does_not_grow_with_the_series(job, name, monkeypatch):
    monkeypatch.setattr(netcdf, "BLOCK_BYTES", 1)
    large = {"arrays.u": {"dtype": "f32", "shape": [512, 512]}, "steps": 24, "save": {"every": 1, "arrays": ["u"]}}
    ti_flows.run(job, {"output": "large", **large}, local=True)
    tracemalloc.start()
    assert export(f"large -o {name}") == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1 < peak / (512 * 512 * 4) < 8


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent -o a.nc", "no store"),
        ("one -o a.vtk", "must end with .nc"),
        ("one -o s3://bucket/a.nc", "local file"),
        ("one -o a.nc --array uu", "Did you mean 'u'?"),
        ("one -o a.nc --steps 5", "The nearest is of step 4"),
        ("one -o a.nc --steps ::0", "FIRST:LAST:EVERY"),
        ("one -o a.pvd --array total", "Export them to a .nc"),
        ("one -o a.pvd --positions u", "positions have [n, 1]"),
        ("one a=1 -o a.nc", "not a swept param"),
        ("sweep -o a.pvd", "Choose one, as with `a=1`"),
    ],
)
def test_bad_input_is_refused(capsys, line, cause):
    assert export(line) == 2 and cause in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["one", "sweep"]
