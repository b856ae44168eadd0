"""What VTK's own readers make of an export."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import ti_flows
import xarray
from ti_flows.export import meshes, paraview

io = pytest.importorskip("vtkmodules.vtkIOXML")
from vtkmodules.util.numpy_support import vtk_to_numpy  # noqa: E402

READERS = {".vti": io.vtkXMLImageDataReader, ".vtr": io.vtkXMLRectilinearGridReader, ".vtp": io.vtkXMLPolyDataReader}
EVEN = {"x": np.arange(5) * 0.1 + 3, "y": np.arange(6, dtype="f4") / 3 - 1, "z": np.array([10, 20])}
UNEVEN = {"x": np.array([0, 1, 3, 7, 8.0]), "y": np.arange(6.0)[::-1], "z": np.array([10, 20])}


def read(file):
    """For each entry of a .pvd, its time and its mesh."""
    entries = []
    for entry in ElementTree.parse(file).iter("DataSet"):
        path = Path(file).parent / entry.get("file")
        reader = READERS[path.suffix]()
        reader.SetFileName(str(path))
        reader.Update()
        entries.append((float(entry.get("timestep")), reader.GetOutput()))
    return entries


def points(mesh):
    return np.array([mesh.GetPoint(k) for k in range(mesh.GetNumberOfPoints())])


def values(mesh, name):
    return vtk_to_numpy(mesh.GetPointData().GetArray(name))


@pytest.fixture
def exported(tmp_path):
    def call(variables, coords=(), arrays=(), positions=()):
        data = xarray.Dataset(variables, {"step": [0, 5], **dict(coords)})
        scene = meshes.arrange(data, arrays or list(variables), positions)
        paraview.write(data, scene, tmp_path / "a <&> é.pvd", "mark")
        return read(tmp_path / "a <&> é.pvd")

    return call


@pytest.mark.parametrize("dims", ["x", "yx", "xy", "zx", "zyx", "yzx"])
@pytest.mark.parametrize(("axes", "kind"), [(EVEN, "vtkImageData"), (UNEVEN, "vtkRectilinearGrid")])
def test_each_value_is_at_its_coordinates(exported, dims, axes, kind):
    weights = {"x": 1, "y": 100, "z": 10_000}
    u = sum(weights[dim] * xarray.DataArray(axes[dim].astype(float), dims=dim) for dim in dims)
    variables = {"u": (("step", *dims), [u, 2 * u], {"units": "m < s"}), "flipped": u.T}
    entries = exported(variables, {dim: axes[dim] for dim in dims} | {"time": ("step", [0, 0.1 + 0.2])})
    assert [(time, mesh.GetClassName()) for time, mesh in entries] == [(0, kind), (0.1 + 0.2, kind)]
    mesh = entries[1][1]
    expected = points(mesh) @ list(weights.values())
    assert len(expected) == u.size and (np.diff(points(mesh)[:5, 0]) > 0).all()
    np.testing.assert_allclose(values(mesh, "u"), 2 * expected, atol=1e-4)
    np.testing.assert_allclose(values(mesh, "flipped"), expected, atol=1e-4)
    saved = mesh.GetPointData().GetArray("u")
    assert saved.GetInformation().Get(saved.UNITS_LABEL()) == "m < s"


def test_vectors_and_matrices_get_three_dimensions_and_numbers_go_along(exported):
    i, j = np.mgrid[:5, :6]
    both = np.stack([np.stack([i, j], -1)] * 2).astype("f2")
    variables = {
        "v": (("step", "v_0", "v_1", "v_2"), both),
        "m": (("m_0", "m_1", "m_2", "m_3"), np.broadcast_to([[1, 2], [3, 4]], (5, 6, 2, 2))),
        "wall": (("wall_0", "wall_1"), i > j),
        "energy": ("step", [7.0, 8.0]),
    }
    _, (time, mesh) = exported(variables)
    assert time == 5 and mesh.GetPointData().GetVectors().GetName() == "v"
    assert (values(mesh, "v") == points(mesh)).all()
    assert (values(mesh, "m") == [1, 2, 0, 3, 4, 0, 0, 0, 0]).all()
    assert (values(mesh, "wall") == (points(mesh)[:, 0] > points(mesh)[:, 1])).all()
    assert mesh.GetFieldData().GetArray("energy").GetValue(0) == 8


def test_an_axis_that_dims_leaves_unnamed_is_the_elements(exported):
    _, (_, mesh) = exported({"f": (("step", "row", "column", "f_2"), np.ones((2, 5, 6, 9)))})
    assert mesh.GetDimensions() == (5, 6, 1) and values(mesh, "f").shape == (30, 9)


def particles():
    at = np.random.default_rng(0).random((2, 7, 2), "f4")
    return at, {
        "velocity": (("step", "velocity_0", "velocity_1"), -at),
        "position": (("step", "particle", "axis"), at),
        "kind": ("particle", np.arange(7, dtype="u1")),
        "density": (("step", "y", "x"), np.ones((2, 2, 3))),
    }


def test_particles_are_vertices_with_their_attributes_beside_a_grid(exported):
    at, variables = particles()
    *_, (_, cloud), (_, grid) = exported(variables, arrays=["velocity", "kind", "density"])
    assert (points(cloud) == np.pad(at[1], [(0, 0), (0, 1)])).all() and cloud.GetNumberOfVerts() == 7
    assert [cloud.GetCell(k).GetPointId(0) for k in range(7)] == values(cloud, "kind").tolist() == list(range(7))
    assert (values(cloud, "velocity") == -points(cloud)).all()
    assert grid.GetDimensions() == (3, 2, 1)


def test_positions_that_are_in_doubt_must_be_named(exported):
    at, variables = particles()
    variables = {"a": variables["position"], "b": (("step", "particle", "axis"), 2 * at)}
    with pytest.raises(ti_flows.JobError, match=r"could be a or b\. Name one with --positions"):
        exported(variables)
    assert (points(exported(variables, positions=["b"])[1][1])[:, :2] == 2 * at[1]).all()
