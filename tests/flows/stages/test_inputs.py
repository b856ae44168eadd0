import numpy as np
import pytest
import ti_flows
import zarr

from tests.flows.helpers import heat_after

START = np.pad(np.random.default_rng(0).random((14, 14)), 1)


def npy(values):
    np.save("u.npy", values)
    return "u.npy"


def npz(location, **arrays):
    np.savez_compressed("data.npz", **arrays)
    return location


def zarr_array(**options):
    zarr.create_array("u.zarr", data=START.astype(">f8"), chunks=(5, 7), **options)
    return "u.zarr"


def run_from(location, *overrides):
    ti_flows.run("heat.yaml", [f"arrays.u.from={location}", "init=", *overrides], local=True)
    return ti_flows.open("runs/heat").u


@pytest.mark.parametrize(
    "save",
    [
        lambda: npy(START),
        lambda: npy(np.asfortranarray(START.astype(">f4"))),
        lambda: npz("data.npz", u=START, v=START.T),
        lambda: npz("data.npz", only=START),
        lambda: npz("data.npz/v", u=START.T, v=START),
        lambda: zarr_array(),
        lambda: zarr_array(zarr_format=2, order="F"),
    ],
    ids=["float64", "Fortran big-endian", "npz by name", "npz of one", "npz member", "Zarr 3", "Zarr 2"],
)
def test_every_way_of_saving_the_same_values_is_the_same_job(folder, save):
    u = run_from(save())
    assert (u[0] == START.astype("f4")).all()
    np.testing.assert_allclose(u[-1], heat_after(4, 16, start=START), atol=1e-6)
    again = ti_flows.run("heat.yaml", [f"arrays.u.from={npy(START.astype('f4'))}", "init="], local=True)
    assert again.status == "unchanged"


def test_an_input_gives_dtype_and_shape(folder):
    u = run_from(npy(START.astype(">f4")), "arrays.u.dtype=", "arrays.u.shape=")
    assert (u.dtype, u.shape) == (np.float32, (2, 16, 16))


def test_a_job_goes_on_from_another_runs_checkpoint(folder):
    ti_flows.run("heat.yaml", ["output=first"], local=True)
    np.testing.assert_allclose(run_from("first")[-1], heat_after(8, 16), atol=1e-4)
    with pytest.raises(ti_flows.JobError, match="its own output"):
        ti_flows.run("heat.yaml", ["output=first", "arrays.u.from=first"], local=True, overwrite=True)


def test_changed_input_values_make_a_different_job(folder):
    run_from(npy(START))
    with pytest.raises(ti_flows.JobError, match="starting values have changed"):
        run_from(npy(2 * START))


def cut_short():
    with open(npy(START), "r+b") as file:
        file.truncate(500)
    return "u.npy"


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda: npy(START[:8]), r"has the shape \[8, 16\], but u needs \[16, 16\]"),
        (lambda: npy(START) and "uu.npy", "Did you mean 'u.npy'"),
        (lambda: npy(START * 1e300), r"at \[1, 1\], which float32 cannot hold"),
        (lambda: npy(START * 1j), "holds complex128 values"),
        (lambda: npy(START.astype(object)), "holds object values"),
        (lambda: npz("data.npz", uu=START, v=START), "no array 'u'. Did you mean 'uu'"),
        (cut_short, "cannot read"),
        (lambda: "heat.py", "is not a .npy or .npz file"),
        (lambda: "missing.zarr", "missing.zarr"),
    ],
)
def test_a_bad_input_is_refused_and_nothing_is_made(folder, save, message):
    with pytest.raises(ti_flows.JobError, match=f"override arrays.u.from: .*{message}"):
        run_from(save())
    assert not (folder.path / "runs").exists()
    assert not (folder.path / "missing.zarr").exists()


@pytest.mark.parametrize("value", [0.5, -1, 2**32, np.nan])
def test_values_that_an_integer_array_cannot_hold_are_refused(folder, value):
    with pytest.raises(ti_flows.JobError, match="which uint32 cannot hold"):
        ti_flows.check("counter.yaml", {"arrays.x.from": npy(np.full(2048, value))})
