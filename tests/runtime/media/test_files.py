"""Images, videos, meshes and grids, read back by other libraries."""

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOPLY import vtkPLYReader
from vtkmodules.vtkIOXML import vtkXMLRectilinearGridReader

import ti_runtime as ti

RADIANCE = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\nEXPOSURE=1\n\n"


def test_a_png_of_16_bits_gives_its_high_bytes_in_one_channel(tmp_path):
    Image.fromarray(np.array([[0, 1000, 30000, 65535]], np.uint16)).save(path := tmp_path / "heights.png")
    assert ti.tools.imread(path)[:, 0].tolist() == [[0], [3], [117], [255]]
    assert ti.tools.imread(path, 3)[2, 0].tolist() == [117] * 3


def test_a_radiance_picture_is_read_plain_or_packed_with_a_gamma(tmp_path):
    path = tmp_path / "sky.hdr"
    path.write_bytes(RADIANCE + b"-Y 1 +X 2\n" + bytes([128, 64, 0, 129, 128, 128, 128, 127]))
    assert ti.tools.imread(path)[:, 0].tolist() == [[255, 186, 0], [136, 136, 136]]
    ramp = list(range(0, 256, 32))
    rows = [[2, 2, 0, 8, 8, *ramp, 128 + 8, 64, 128 + 5, 0, 3, 9, 9, 9, 128 + 8, exponent] for exponent in (128, 126)]
    path.write_bytes(whole := RADIANCE + b"-Y 2 +X 8\n" + bytes(rows[0] + rows[1]))
    light = np.array([ramp, [64] * 8, [0] * 5 + [9] * 3]).T[:, None] / np.array([[1024], [256]])
    assert np.array_equal(ti.tools.imread(path), np.round(255 * light ** (1 / 2.2)))
    path.write_bytes(whole[:-5])
    with pytest.raises(ValueError, match=r"sky\.hdr is damaged in row 1 of 2"):
        ti.tools.imread(path)


def test_a_video_manager_makes_an_mp4_and_a_gif_of_its_frames(tmp_path):
    manager = ti.tools.VideoManager(tmp_path / "out", "film", post_processor=np.square, framerate=10)
    with pytest.raises(RuntimeError, match="no frames"):
        manager.make_video()
    manager.write_frames(np.full((33, 16, 3), level) for level in (0.2, 0.4, 0.6, 0.8))  # and it builds by itself
    wanted = 255 * np.square([0.2, 0.4, 0.6, 0.8])
    about, *frames = imageio_ffmpeg.read_frames(manager.get_output_filename(".mp4"))
    assert (about["size"], about["fps"]) == ((32, 16), 10) and np.allclose([each[0] for each in frames], wanted, atol=4)
    with Image.open(tmp_path / "out/film.gif") as gif:
        assert np.allclose([each.convert("L").getpixel((0, 0)) for each in ImageSequence.Iterator(gif)], wanted, atol=4)
    (own := tmp_path / "out/frames/notes.png").touch()
    manager.clean_frames()
    assert list(own.parent.iterdir()) == [own]


def test_a_video_that_cannot_be_written_says_why(tmp_path):
    manager = ti.tools.VideoManager(tmp_path)
    manager.write_frame(np.zeros((8, 8)))
    (tmp_path / "video.mp4").mkdir()
    with pytest.raises(RuntimeError, match=r"(?s)Cannot write the video .*video\.mp4.*directory"):
        manager.make_video()


@pytest.mark.parametrize("export", ["export_frame", "export_frame_ascii"])
def test_vtk_reads_a_ply_file(tmp_path, export):
    points, faces = np.random.default_rng(0).random((5, 3), np.float32), [[0, 1, 2, 3], [4, 3, 2, 1]]
    writer = ti.tools.PLYWriter(5, 2, "quad")
    writer.add_vertex_pos(*points.T)
    writer.add_vertex_channel("stress", "double", np.ones((5, 2)))
    writer.add_vertex_normal(*-points.T)
    writer.add_faces(np.array(faces))
    writer.add_face_id()
    with pytest.warns(UserWarning, match="mass is left out: 'f32' is not one of char"):
        writer.add_face_channel("mass", "f32", np.zeros(2))
    getattr(writer, export)(7, tmp_path / "mesh.ply")
    reader = vtkPLYReader(file_name=str(path := tmp_path / "mesh_000007.ply"))
    reader.Update()
    mesh = reader.GetOutput()
    assert np.array_equal(vtk_to_numpy(mesh.GetPoints().GetData()), points)
    assert np.array_equal(vtk_to_numpy(mesh.GetPointData().GetNormals()), -points)
    assert vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()).reshape(2, 4).tolist() == faces
    assert b"property double stress_2\n" in path.read_bytes()


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda writer: writer.add_vertex_alpha(np.zeros(6)), r"Alpha has the shape \(6,\), for a vertex count of 3"),
        (lambda writer: writer.add_faces([0, 1, 3]), "from 0 to 2"),
        (lambda writer: writer.export("never.ply"), "call add_vertex_pos first"),
    ],
)
def test_a_mistake_in_a_mesh_is_named(misuse, words):
    with pytest.raises(ValueError, match=words):
        misuse(ti.tools.PLYWriter(3, 1))


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4)])
def test_vtk_reads_a_field_as_the_cells_of_a_grid(cpu, tmp_path, shape):
    field, values = ti.field(ti.f32, shape), np.random.default_rng(0).random(shape, np.float32)
    field.from_numpy(values)
    ti.tools.write_vtk(field, tmp_path / "heat")
    reader = vtkXMLRectilinearGridReader(file_name=str(tmp_path / "heat.vtr"))
    reader.Update()
    assert reader.GetOutput().GetBounds()[1::2] == (*shape, 1)[:3]
    assert np.array_equal(vtk_to_numpy(reader.GetOutput().GetCellData().GetArray("heat")), values.ravel("F"))
    with pytest.raises(ValueError, match="2D or 3D scalar field"):
        ti.tools.write_vtk(ti.Vector.field(2, ti.f32, (2, 2)), tmp_path / "wind")
