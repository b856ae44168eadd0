"""Windows with no display, and frames that nobody looks at."""

import imageio_ffmpeg
import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.recording.helpers import AT_ONCE, calls_wait, record
from ti_runtime.drawing import frames
from ti_runtime.runtime import transfer


@ti.kernel
def brighten(image: ti.template()):
    for index in ti.grouped(image):
        image[index] += 0.25


def test_an_unseen_frame_reads_nothing_draws_nothing_and_lets_calls_wait(monkeypatch):
    record(monkeypatch, **AT_ONCE)
    image, points = ti.field(ti.f32, (8, 8)), ti.Vector.ndarray(3, ti.f32, 6)
    gui, window = ti.GUI("flat", 8, fast_gui=True), ti.ui.Window("deep", (8, 8))
    brighten(image)
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "to_numpy", None)
        patch.setattr(frames, "Raster", None)
        for _ in range(3):
            brighten(image)
            gui.set_image(image)
            gui.text("unread", (0, 1))
            window.get_canvas().set_image(image)
            window.get_scene().mesh(points)
            window.get_canvas().scene(window.get_scene())
            window.get_gui().slider_float("unmoved", 0, 0, 1)
            gui.show()
            window.show()
            assert calls_wait()
    assert image[0, 0] == 1


@pytest.mark.parametrize(
    "change",
    [
        brighten,
        lambda image: image.fill(1),
        lambda image: image.from_numpy(np.ones((4, 4), np.float32)),
        lambda image: image.__setitem__((1, 1), 1),
        lambda image: ti.reset(),
    ],
)
def test_a_picture_has_the_values_of_the_moment_of_drawing(arch, change):
    image, gui = ti.field(ti.f32, (4, 4)), ti.GUI("test", 4)
    for _ in range(2):
        brighten(image)  # The second call takes the shortcut.
    gui.set_image(image)
    change(image)
    assert (gui.get_image()[..., 0] == 0.5).all()


def test_so_it_has_when_calls_wait_and_when_numpy_writes(monkeypatch):
    record(monkeypatch, **AT_ONCE)
    image, shared, gui = ti.field(ti.f32, (4, 4)), ti.ndarray(ti.f32, (4, 4)), ti.GUI("test", 4)
    for _ in range(3):
        brighten(image)
    gui.set_image(image)
    assert calls_wait()
    brighten(image)
    assert (gui.get_image()[..., 0] == 0.75).all()
    for source, memory in [(plain := np.zeros((4, 4)), plain), (shared, np.from_dlpack(shared))]:
        gui.set_image(source)
        memory += 1
        assert not gui.get_image()[..., 0].any()


def test_drawing_without_ever_showing_holds_a_bounded_amount(monkeypatch):
    monkeypatch.setattr(frames, "_MOST_NUMBERS", 1000)
    gui = ti.GUI("test", (50, 1))
    for k in range(50):
        gui.circle((k / 50, 0))
        assert len(gui._frames._steps) < 6
    assert np.allclose(gui.get_image(), 1, atol=1e-4)


def grey(level):
    return np.full((33, 17), level, np.uint8)


def test_frames_go_to_a_folder_for_each_window_until_the_limit(monkeypatch, tmp_path):
    monkeypatch.setenv("TI_FRAMES", str(tmp_path / "new/frames"))
    monkeypatch.setenv("TI_MAX_FRAMES", "3")
    gui, hidden = ti.GUI("first", (33, 17)), ti.ui.Window("second", (33, 17), show_window=False)
    while gui.running:
        gui.set_image(grey(10 * gui.frame))
        gui.show()
    gui.show(tmp_path / "afterwards.png")
    while hidden.running:  # Taichi's hidden windows are never shown.
        hidden.get_canvas().set_image(grey(7))
        hidden.get_image_buffer_as_numpy()
    found = {str(path.relative_to(tmp_path)): ti.tools.imread(path)[0, 0, 0] for path in tmp_path.rglob("*.png")}
    wanted = {f"new/frames/00000{k}.png": 10 * k for k in range(3)} | {
        f"new/frames-2/00000{k}.png": 7 for k in range(3)
    }
    assert found == wanted | {"afterwards.png": 0}


def test_the_limit_ends_every_kind_of_loop(monkeypatch):
    monkeypatch.setenv("TI_MAX_FRAMES", "2")
    gui = ti.GUI("test", 4)
    while not gui.get_event(ti.GUI.ESCAPE, ti.GUI.EXIT):
        gui.show()
    assert gui.frame == 2
    gui = ti.GUI("test", 4)
    with pytest.raises(SystemExit, match="0"):
        for _ in range(100):
            list(gui.get_events())
            gui.show()
    assert gui.frame == 2
    monkeypatch.setenv("TI_MAX_FRAMES", "many")
    with pytest.raises(ValueError, match="TI_MAX_FRAMES must be a positive whole number, not 'many'"):
        ti.GUI()


def test_a_program_with_no_display_says_so_once_and_leaves_a_whole_video(start, tmp_path):
    source = """
        gui, other = ti.GUI("test", (33, 17)), ti.ui.Window("other", (8, 8))
        for level in range(5):
            gui.clear(0x323232 * level)
            gui.show()
    """
    process = start(source, TI_FRAMES=str(tmp_path / "film.mp4"))
    said = process.communicate(timeout=240)[1]
    assert process.returncode == 0 and said.count("\n") == 1 and "no display, so windows run off screen" in said
    about, *pictures = imageio_ffmpeg.read_frames(str(tmp_path / "film.mp4"))
    assert about["size"] == (34, 18) and np.allclose([each[3 * 40] for each in pictures], 50 * np.arange(5), atol=4)


def test_imshow_returns_after_one_frame(monkeypatch, tmp_path):
    monkeypatch.setenv("TI_FRAMES", str(tmp_path))
    ti.tools.imshow(grey(99))
    (saved,) = tmp_path.glob("*.png")
    assert np.array_equal(ti.tools.imread(saved)[..., 0], grey(99))
