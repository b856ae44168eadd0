"""`ti-flows plot` on real stores: what the figure holds, and the files that it becomes."""

import shutil

import numpy as np
import pytest
import ti_flows
import xarray
from PIL import Image
from ti_flows.cli import main
from ti_flows.plot import selection, sheet

KERNELS = """
import ti_runtime as ti

@ti.kernel
def grow(plate: ti.types.ndarray(), dots: ti.types.ndarray(), total: ti.types.ndarray(), a: ti.f32, b: ti.f32):
    for x, y in plate:
        plate[x, y] += a * x + b * y
    for p in dots:
        dots[p] += ti.Vector([p, -2 * p])
    total[None] += a + b
"""
ARRAYS = {
    "plate": {"dtype": "f32", "shape": [6, 5], "dims": ["x", "y"], "units": r"$\nonsense$"},
    "dots": {"dtype": "f32", "shape": [7], "element": [2]},
    "total": {"dtype": "f32", "shape": []},
    "wind": {"dtype": "f32", "shape": [1200, 8], "element": [4], "from": -3},
    "block": {"dtype": "i32", "shape": [5, 6, 7], "dims": ["z", "row", "column"], "from": 2},
    "rod": {"dtype": "f32", "shape": [9], "from": 1},
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    (folder / "grow.py").write_text(KERNELS)
    job = {"name": "grow", "kernels": str(folder / "grow.py"), "params": {"a": 1.0, "b": 10.0}, "arrays": ARRAYS}
    job |= {"step": ["grow(plate, dots, total, a, b)"], "steps": 6, "save": {"every": 2}}
    ti_flows.run(job, {"output": folder / "one"}, local=True)
    ti_flows.run(job, {"output": folder / "unsaved", "save": None}, local=True)
    ti_flows.run(job, {"output": folder / "sweep", "sweep": {"a": [1, 2], "b": [10, 20, 30]}}, local=True)
    return folder


def drawn(output, array, step=None, words=()):
    chosen = selection.select({"series": ti_flows.open(output)}, [array], step, words)
    return sheet.draw(chosen, step is not None)[0]


def images(figure):
    return {axes.get_title(): axes.images[0] for axes in figure.axes if axes.images}


def test_a_grid_is_images_through_time_with_x_across_and_one_scale(outputs):
    shown = images(drawn(outputs / "one", "plate"))
    assert list(shown) == ["step 0", "step 2", "step 4", "step 6"]
    y, x = np.mgrid[:5, :6]
    assert np.array_equal(shown["step 4"].get_array(), 4 * (x + 10 * y))
    assert {image.get_clim() for image in shown.values()} == {(0, 6 * 45)}


def test_vectors_show_their_length_and_a_block_its_middle(outputs):
    (wind,) = images(drawn(outputs / "one", "wind", step=2)).values()
    assert np.allclose(wind.get_array(), 6) and wind.get_array().shape == (400, 8)
    figure = drawn(outputs / "one", "block", step=2)
    assert images(figure)[""].get_array().shape == (5, 6)
    assert figure.axes[-1].get_ylabel() == "block, column=3"


def test_particles_are_points_and_scalars_are_lines(outputs):
    figure = drawn(outputs / "one", "dots")
    figure.draw_without_rendering()
    assert all(figure.bbox.contains(*corner) for axes in figure.axes for corner in axes.get_tightbbox().corners())
    (line,) = drawn(outputs / "one", "dots", step=4).axes[0].lines
    assert line.get_linestyle() == "None"
    assert line.get_xydata().tolist() == [[4 * p, -8 * p] for p in range(7)]
    assert drawn(outputs / "one", "total").axes[0].lines[0].get_xydata().tolist() == [[n, 11 * n] for n in (0, 2, 4, 6)]
    assert drawn(outputs / "one", "rod").axes[0].lines[0].get_xydata().tolist() == [[n, 1] for n in range(9)]


def test_a_sweep_is_a_table_of_small_multiples(outputs, monkeypatch):
    shown = images(drawn(outputs / "sweep", "plate"))
    assert {title: image.get_array()[1, 1] for title, image in shown.items()} == {
        f"a={a}, b={b}": 6 * (a + b) for a in (1, 2) for b in (10, 20, 30)
    }
    assert shown["a=2, b=10"].axes.get_subplotspec().get_geometry() == (2, 3, 3, 3)
    assert list(images(drawn(outputs / "sweep", "plate", words=["b=2e1"]))) == ["a=1", "a=2"]
    against_a = drawn(outputs / "sweep", "total").axes[1]
    assert [line.get_xydata().tolist() for line in against_a.lines] == [
        [[a, 6 * (a + b)] for a in (1, 2)] for b in (10, 20, 30)
    ]
    monkeypatch.setattr(selection, "MOST_POINTS", 4)
    assert drawn(outputs / "sweep", "plate").get_suptitle() == "grow, 4 of 6 points, step 6"


def test_a_point_that_has_not_run_is_marked(outputs, tmp_path):
    shutil.copytree(outputs / "sweep", tmp_path / "sweep", ignore=shutil.ignore_patterns("a=2*b=30*"))
    assert images(drawn(tmp_path / "sweep", "plate"))["a=2, b=30 (pending)"].get_array().mask.all()
    assert main(["plot", str(tmp_path / "sweep"), "-o", str(tmp_path / "a.png"), "--array=dots", "--array=total"]) == 0


def test_the_command_writes_a_picture_or_an_animation(outputs, folder):
    assert main(["plot", f"{outputs}/one/"]) == 0
    with Image.open("one.png") as picture:
        assert len(picture.convert("RGB").getcolors(1 << 24)) > 300
    assert main(["plot", str(outputs / "sweep"), "-o", "films/a.gif", "a=1", "--array", "plate", "--step", "4"]) == 0
    with Image.open("films/a.gif") as film:
        greens = []
        for frame in range(film.n_frames):
            film.seek(frame)
            greens.append(np.asarray(film.convert("RGB"))[..., 1].mean())
    assert len(greens) == 3 and greens == sorted(set(greens))


def test_a_film_needs_no_program_on_the_path(outputs, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert main(["plot", str(outputs / "one"), "-o", str(tmp_path / "a.mp4"), "--array", "dots"]) == 0
    assert (tmp_path / "a.mp4").read_bytes()[4:8] == b"ftyp"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent", "no store"),
        ("unsaved", "no snapshots"),
        ("one --array plat", "Did you mean 'plate'?"),
        ("one --step 5", "The nearest is of step 4"),
        ("one plate", "write --array plate"),
        ("one a=1", "not a swept param"),
        ("sweep b=15", "Its values are 10, 20, 30"),
        ("one -o picture.bmp", "must end with one of .png"),
    ],
)
def test_bad_input_is_refused(outputs, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(outputs)
    before = set(outputs.iterdir())
    assert main(["plot", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err
    assert set(outputs.iterdir()) == before


def test_a_damaged_snapshot_leaves_the_old_picture(outputs, tmp_path, capsys):
    shutil.copytree(outputs / "one", tmp_path / "one")
    next((tmp_path / "one/series.zarr/plate").glob("c.*")).write_bytes(b"rubbish" * 9)
    (tmp_path / "a.png").write_text("old")
    assert main(["plot", str(tmp_path / "one"), "-o", str(tmp_path / "a.png")]) == 1
    assert "ti-flows verify" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "one"]
    assert (tmp_path / "a.png").read_text() == "old"


def curves(values, **swept):
    """The figure of one scalar, whose last axis is the step."""
    values = np.asarray(values, float)
    coords = {"step": np.arange(values.shape[-1]), **swept}
    status = np.where(np.isnan(values[..., -1]), "failed", "finished")
    data = xarray.Dataset({"mass": ((*swept, "step"), values)}, coords | {"status": (tuple(swept), status)})
    return sheet.draw(selection.select({"series": data}), False)[0]


def test_a_conserved_quantity_is_level_and_a_small_drift_is_not():
    axes = curves(0.18 * (1 + 1e-9 * (-1) ** np.arange(50))).axes[0]
    assert np.ptp(axes.lines[0].get_ydata()) < 1e-6 * np.ptp(axes.get_ylim())
    assert [text.get_text() for text in axes.texts] == ["constant to 2e-9 of its value"]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("step", "mass")
    assert np.ptp(curves(np.linspace(280, 280.2, 50)).axes[0].get_ylim()) < 0.25


def test_a_point_that_blew_up_does_not_set_the_scale():
    figure = curves([[0, 1, 2], [0, 2, 4], [0, 1e30, np.nan]], dt=[1e-4, 1e-3, 1e-2])
    assert 4 < figure.axes[0].get_ylim()[1] < 5 and figure.axes[1].get_xscale() == "log"
    assert [text.get_text() for text in figure.subfigs[0].legends[0].texts][1:] == ["dt=0.001", "dt=0.01 (failed)"]


def test_too_many_curves_for_a_legend_get_a_colour_bar():
    figure = curves(np.arange(80).reshape(5, 8, 2), a=np.arange(5), b=np.arange(8))
    assert [axes.get_ylabel() for axes in figure.axes[2:]] == ["a", "b"]
    dots = figure.axes[1].collections[0].get_offsets()
    assert dots.tolist() == [[a, 16 * a + 2 * b + 1] for a in range(5) for b in range(8)]
