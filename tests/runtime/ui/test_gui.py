"""What `ti.GUI` draws."""

import numpy as np
import pytest
from matplotlib import colormaps

import ti_runtime as ti

SIZE = (60, 40)
X, Y = np.indices(SIZE) + 0.5


@pytest.fixture
def gui():
    with ti.GUI("test", SIZE, show_gui=False) as gui:
        yield gui


def cover(begin, end, radius):
    """How much of each pixel a line with round ends takes."""
    a, b, pixels = complex(*np.multiply(begin, SIZE)), complex(*np.multiply(end, SIZE)), X + 1j * Y
    along = np.clip(((pixels - a) / (b - a)).real, 0, 1) if a != b else 0
    return np.clip(radius - abs(pixels - a - along * (b - a)), 0, 1)


def test_lines_cover_the_pixels_within_their_radius(gui):
    random = np.random.default_rng(0)
    cases = [(*random.uniform(-0.3, 1.3, (2, 2)), random.uniform(0.5, 6)) for _ in range(30)]
    for begin, end, radius in [*cases, ((0.5, 0.1), (0.5, 0.9), 2), ((0.9, 0.5), (0.1, 0.5), 2)]:
        gui.line(begin, end, radius)
        assert np.allclose(gui.get_image()[..., 0], cover(begin, end, radius), atol=1e-4)
        gui.clear()


def test_circles_have_their_own_radii_and_colours_and_later_ones_cover_earlier(gui):
    centres = np.array([[0.25, 0.5], [0.35, 0.5]])
    first, second = (cover(*[centre + np.divide(0.5, SIZE)] * 2, r) for centre, r in zip(centres, (8, 4), strict=True))
    wanted = np.dstack([first * (1 - second), 0 * X, second])
    gui.circles(centres, np.array([8, 4]), np.array([0xFF0000, 0x0000FF]))
    assert np.allclose(gui.get_image()[..., :3], wanted, atol=1e-4)
    gui.clear()
    gui.circles(centres, [8, 4], palette=[0x0000FF, 0xFF0000], palette_indices=[1, 0])
    assert np.allclose(gui.get_image()[..., :3], wanted, atol=1e-4)
    gui.clear()
    gui.circle(ti.Vector([0.25, 0.5]), 0xFF0000, 8)
    assert np.allclose(gui.get_image()[..., 0], first, atol=1e-4)


def test_triangles_that_share_an_edge_leave_no_gap(gui):
    gui.triangle((0.1, 0.1), (0.9, 0.1), (0.9, 0.8), 0xFF0000)
    gui.triangles([(0.1, 0.1)], [(0.1, 0.8)], [(0.9, 0.8)], np.array([0x00FF00]))
    image, inside = gui.get_image(), (abs(X - 30) < 24) & (abs(Y - 18) < 14)
    assert np.array_equal(image[..., 0] + image[..., 1], inside)
    assert np.array_equal(image[..., 0], inside & ((Y - 4) / 28 < (X - 6) / 48))


def test_an_arrow_is_a_shaft_and_two_barbs_and_a_rectangle_is_four_lines(gui):
    def drawn(lines):
        return 1 - np.prod([1 - cover(*line, 1.5) for line in lines], 0)

    gui.arrow((0.2, 0.5), (0.5, 0), 1.5, tip_scale=0.4, angle=90)
    tip = (0.7, 0.5)
    assert np.allclose(
        gui.get_image()[..., 0], drawn([(at, tip) for at in [(0.2, 0.5), (0.7, 0.3), (0.7, 0.7)]]), atol=1e-4
    )
    gui.clear()
    gui.rect((0.1, 0.9), (0.6, 0.2), 1.5)
    corners = [(0.1, 0.9), (0.6, 0.9), (0.6, 0.2), (0.1, 0.2)]
    assert np.allclose(gui.get_image()[..., 0], drawn((corners[k - 1], corners[k]) for k in range(4)), atol=1e-4)


def test_fields_of_points_and_arrows_lie_on_a_grid(gui):
    gui.point_field(np.ones((3, 2)))
    assert np.argwhere(gui.get_image()[..., 0] > 0.9).tolist() == [[x, y] for x in (10, 30, 50) for y in (10, 30)]
    gui.clear()
    gui.arrow_field(np.full((1, 1, 2), [0.25, 0]), 2)
    assert np.ptp(X[gui.get_image()[..., 0] == 1]) == pytest.approx(15 + 2, abs=1)
    gui.clear()
    vectors = np.zeros((4, 4, 2))
    vectors[2, 2] = 0, 7
    gui.vector_field(vectors, 2)
    column = gui.get_image()[30, :, 0]
    assert column[20:24].min() >= 0.5 and column[25:].max() == 0


def test_text_hangs_from_its_corner_and_is_cut_at_the_edges(gui):
    gui.text("Hg", (0.5, 0.75), 20, 0x00FF00)
    image = gui.get_image()
    inked = image[..., 1] > 0
    assert 30 < X[inked].min() < 34 and 24 < Y[inked].max() < 30 and 10 < Y[inked].min() < 14
    assert image[..., 1].max() == 1 and not image[..., 0].any()
    gui.clear()
    for corner in [(-0.1, 0.375), (5, 5), (-5, -5), (np.nan, 0)]:
        gui.text("Hg", corner, 20, 0x00FF00)
    assert np.array_equal(gui.get_image()[:24, :25], image[36:, 15:])


@pytest.mark.parametrize(("dtype", "full"), [("u8", 255), ("u16", 65535), ("f32", 1), ("f64", 1)])
def test_a_field_is_saved_with_its_levels(arch, gui, tmp_path, dtype, full):
    levels = np.arange(60 * 40 * 3).reshape(60, 40, 3) % 256
    field = ti.Vector.field(3, getattr(ti, dtype), SIZE)
    field.from_numpy(levels * (full / 255))
    gui.set_image(field)
    gui.show(tmp_path / "frame.png")
    assert np.array_equal(ti.tools.imread(tmp_path / "frame.png"), levels)


def test_images_of_other_channels_and_contours(gui):
    ramp = X / 60
    for image, rgb in [(ramp, [ramp] * 3), (ramp[..., None], [ramp] * 3), (np.dstack([ramp, Y]), [ramp, Y, 0 * Y])]:
        gui.set_image(image)
        assert np.allclose(gui.get_image()[..., :3], np.dstack(rgb))
    gui.contour(X * 3 - 20, normalize=True)
    assert np.allclose(gui.get_image(), colormaps["plasma"]((X - 0.5) / 59), atol=0.02)


def test_a_frame_begins_with_the_background():
    gui = ti.GUI("test", 4, 0x3366FF, show_gui=False)
    gui.clear(0xFF0000)
    assert gui.get_image()[1, 2].tolist() == [1, 0, 0, 1]
    gui.circle((0.5, 0.5), radius=9)
    gui.show()
    assert np.allclose(gui.get_image(), [0.2, 0.4, 1, 1]) and gui.frame == 1


def test_under_fast_gui_the_image_stays_for_the_next_frames(cpu):
    gui, image = ti.GUI("test", 4, show_gui=False, fast_gui=True), ti.field(ti.f32, (4, 4))
    image.fill(0.5)
    gui.set_image(image)
    for _ in range(2):
        gui.show()
        assert (gui.get_image()[..., :3] == 0.5).all()
        image.fill(1)


def test_what_is_not_finite_or_far_away_harms_nothing(gui):
    wild = np.random.default_rng(1).choice([np.nan, np.inf, -np.inf, 1e38, -1e38, 1e9, 0.5, 0], (3, 500, 2))
    gui.lines(wild[0], wild[1], wild[2, :, 0])
    gui.circles(wild[0], wild[1, :, 0])
    gui.triangles(*wild)
    gui.arrows(wild[0], wild[1])
    assert 0 <= gui.get_image().min() <= gui.get_image().max() <= 1
    gui.clear()
    gui.circles(np.array([[np.nan, 0.5], [0.5, 0.5], [np.inf, 0]]))
    gui.circles(np.zeros((0, 2)))
    gui.lines([], [])
    assert np.argwhere(gui.get_image()[..., 0]).tolist() == [[30, 20]]


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda gui: gui.set_image(np.zeros((4, 4))), r"does not match GUI resolution: \(4, 4\) for \(60, 40\)"),
        (lambda gui: gui.set_image(np.zeros(SIZE, np.int32)), "int32 not supported"),
        (lambda gui: gui.set_image(np.zeros((*SIZE, 5))), "1 to 4 channels"),
        (lambda gui: gui.circles(np.zeros((3, 3))), "pos must be vectors of 2"),
        (lambda gui: gui.circles(np.zeros((3, 2)), np.ones(2)), "radius must be one number, or one for each of the 3"),
        (lambda gui: gui.circles(np.zeros((3, 2)), color="red"), "color must hold real numbers"),
        (lambda gui: gui.circles(np.zeros((3, 2)), palette=[1]), "together with palette_indices"),
        (lambda gui: gui.circle((0, 0), (1, 0, 0)), "A colour must be a number"),
        (lambda gui: gui.line(0, (1, 1)), "begin must be 2 numbers"),
        (lambda gui: gui.lines(np.zeros((3, 2)), np.zeros((2, 2))), "equally many points, not 3 and 2"),
        (lambda gui: gui.vector_field(np.zeros((3, 3, 2)), 0), "arrow_spacing must be at least 1"),
        (lambda gui: ti.GUI("test", (0, 4)), "sides must be from 1"),
        (lambda gui: ti.GUI("test", (4, 4, 4)), "a width and a height"),
    ],
)
def test_a_mistake_is_named_at_its_call(gui, misuse, words):
    with pytest.raises(ValueError, match=words):
        misuse(gui)


def test_an_index_beyond_the_palette_is_refused(gui):
    gui.circles(np.zeros((2, 2)), palette=[1, 2], palette_indices=[0, 2])
    with pytest.raises(IndexError, match="from 0 to 2, but there are 2 colours"):
        gui.get_image()
