"""What `ti.ui.Window` draws, against geometry."""

import numpy as np
import pytest

import ti_runtime as ti

WIDTH, HEIGHT = 80, 60
X, Y = np.indices((WIDTH, HEIGHT)) + 0.5
# With a view of 90 degrees down the z axis, the ray of a pixel is (U, V, -1).
U, V = (X - WIDTH / 2) / (HEIGHT / 2), (Y - HEIGHT / 2) / (HEIGHT / 2)
SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], np.float32)
HALVES = np.array([0, 1, 2, 0, 2, 3])
LEVEL = 0.6 / 255


@pytest.fixture
def window():
    return ti.ui.Window("test", (WIDTH, HEIGHT), show_window=False)


@pytest.fixture
def scene(window):
    camera, scene = ti.ui.Camera(), window.get_scene()
    camera.position(0, 0, 3)
    camera.lookat(0, 0, 0)
    camera.fov(90)
    scene.set_camera(camera)
    scene.ambient_light((1, 1, 1))
    return scene


def picture(window):
    window.get_canvas().scene(window.get_scene())
    return window.get_image_buffer_as_numpy()[..., :3]


def field_of(values, dtype=ti.f32):
    values = np.asarray(values)
    field = ti.Vector.field(values.shape[1], dtype, len(values)) if values.ndim == 2 else ti.field(dtype, len(values))
    field.from_numpy(values)
    return field


def test_circles_lines_and_triangles_of_fields(arch, window):
    canvas = window.get_canvas()
    canvas.circles(field_of([[0.25, 0.75], [0.75, 0.75]]), 0, (1, 0, 0), per_vertex_radius=field_of([0.1, 0.2]))
    canvas.lines(field_of([[0.9, 0.1], [0, 0], [0.1, 0.1]]), 0.1, field_of([0, 2], ti.i32), (0, 1, 0))
    canvas.set_background_color((0, 0, 1))
    image = picture(window)
    discs = (np.hypot(X - 20, Y - 45) < 6) | (np.hypot(X - 60, Y - 45) < 12)
    band = (abs(X - 40) < 32) & (abs(Y - 6) < 3)
    assert np.array_equal(image, np.dstack([discs, band, ~(discs | band)]))
    canvas.triangles(field_of([[0, 0], [2, 0], [0, 2]]), per_vertex_color=field_of(np.eye(3)))
    assert np.allclose(picture(window), np.dstack([1 - X / 160 - Y / 120, X / 160, Y / 120]), atol=LEVEL)


def test_an_image_or_a_texture_is_stretched_over_the_window(arch, window):
    values = np.array([[[0, 0, 0, 1]], [[1, 0.2, 0, 1]]], np.float32)
    texture = ti.Texture(ti.Format.rgba32f, (2, 1))
    texture.from_numpy(values)
    for image in (values, texture):
        window.get_canvas().set_image(image)
        assert np.allclose(picture(window), np.clip(X / 40 - 0.5, 0, 1)[..., None] * [1, 0.2, 0], atol=LEVEL)


def test_a_mesh_is_lit_by_lamberts_law_on_the_side_that_it_faces(window, scene):
    inside, light = (abs(U) < 1 / 3) & (abs(V) < 1 / 3), np.array([1, 0.5, 2])
    cosine = light[2] / np.linalg.norm(light - np.dstack([3 * U, 3 * V, 0 * U]), axis=2)
    scene.ambient_light((0.2, 0.2, 0.2))
    for order, two_sided, lit in [(HALVES, False, 1), (HALVES[::-1], False, 0), (HALVES[::-1], True, 1)]:
        scene.point_light(light, (0.7, 0.7, 0.7))
        scene.mesh(SQUARE, order, color=(1, 0.5, 0), two_sided=two_sided)
        assert np.allclose(picture(window), (inside * (0.2 + 0.7 * lit * cosine))[..., None] * [1, 0.5, 0], atol=LEVEL)


def test_a_floor_that_passes_under_the_camera_is_cut_and_coloured_in_perspective(window, scene):
    floor = np.array([[-50, -1, 23], [50, -1, 23], [50, -1, -17], [-50, -1, -17]], np.float32)
    scene.mesh(floor, HALVES, per_vertex_color=np.array([[0, 0, 1], [0, 0, 1], [1, 0, 1], [1, 0, 1]]))
    distance = -1 / V
    seen = (distance > 0) & (distance < 19)
    image = picture(window)
    assert np.allclose(image[seen, 0], (distance[seen] + 20) / 40, atol=LEVEL) and not image[V > 0].any()
    assert np.allclose(window.get_depth_buffer_as_numpy()[seen], 0.1 * (1000 / distance[seen] - 1) / 999.9, rtol=1e-3)


@pytest.mark.parametrize("order", [1, -1])
def test_the_nearer_thing_hides_the_farther_whichever_is_drawn_first(window, scene, order):
    draws = [
        lambda: scene.particles(np.array([[0, 0, -0.6], [0, 0, 9]]), 1, (1, 0, 0)),  # The second is behind the camera.
        lambda: scene.mesh(SQUARE * 9, HALVES, color=(0, 1, 0)),
        lambda: scene.lines(np.array([[-9, 0, -1], [9, 0, -1]]), 4, color=(0, 0, 1)),
    ]
    for draw in draws[::order]:
        draw()
    cap = np.hypot(U, V) * 3.6 < 0.8 * WIDTH / HEIGHT  # the part of the ball that pokes through the wall
    assert np.array_equal(picture(window), np.dstack([cap, ~cap, 0 * cap]))


def test_a_particle_is_shaded_as_a_sphere(window, scene):
    scene.ambient_light((0, 0, 0))
    scene.point_light((1e6, 0, 0), (1, 1, 1))
    scene.particles(np.array([[5, 5, 0], [0, 0, 0], [1, 1, 0]]), 2, (1, 1, 1), index_offset=1, index_count=1)
    size = 2 / 3 * WIDTH / HEIGHT
    assert np.allclose(picture(window)[..., 0], (np.hypot(U, V) < size) * np.maximum(U / size, 0), atol=LEVEL)


@pytest.mark.parametrize("kind", ["mesh", "particles"])
def test_a_fourth_number_of_a_colour_lets_what_was_drawn_before_show_through(window, scene, kind):
    window.get_canvas().set_background_color((0, 0, 1))
    scene.mesh(SQUARE - (0, 0, 1), HALVES, per_vertex_color=[(0, 1, 0, 0.5)] * 4)
    if kind == "mesh":
        scene.mesh(SQUARE, HALVES, per_vertex_color=[(1, 0, 0, 0.25)] * 4)
    else:
        scene.particles([(0, 0, 0)], 0.5, per_vertex_color=[(1, 0, 0, 0.25)])
    scene.mesh(SQUARE - (0, 0, 0.5), HALVES, color=(1, 1, 1))
    assert picture(window)[WIDTH // 2 + 2, HEIGHT // 2] == pytest.approx([0.25, 0.375, 0.375], abs=LEVEL)


def test_points_of_two_numbers_lie_where_z_is_zero(window, scene):
    def drawn(points):
        scene.mesh(points / 2, HALVES), scene.particles(points, 0.2), scene.lines(points, 2)
        return picture(window)

    assert np.array_equal(flat := drawn(SQUARE[:, :2]), drawn(SQUARE)) and flat.any()


@pytest.mark.parametrize("node", ["dynamic", "bitmasked", "pointer"])
def test_the_inactive_cells_of_a_sparse_field_are_no_particles(arch, window, scene, node):
    getattr(ti.root, node)(ti.i, 16).place(centres := ti.Vector.field(3, ti.f32))
    centres[0] = [2, 0, 0]
    scene.particles(centres, 0.3)
    centres[1] = [-2, 0, 0]  # too late
    found = picture(window)
    scene.particles([(2, 0, 0)], 0.3)
    assert np.array_equal(found, picture(window)) and found.any()


def test_instances_parts_and_wireframes(window, scene):
    moves = np.array([np.diag([0.5, 0.5, 0.5, 1])] * 3)
    moves[:, 0, 3] = -2, 0, 2
    scene.mesh_instance(SQUARE, HALVES, color=(1, 1, 1), transforms=moves, instance_offset=1)
    assert np.array_equal(picture(window)[..., 0], (abs(Y - 30) < 5) & ((abs(X - 40) < 5) | (abs(X - 60) < 5)))
    scene.mesh(np.vstack([SQUARE * 2, SQUARE]), HALVES, color=(1, 1, 1), vertex_offset=4, index_count=3)
    image = picture(window)[..., 0]
    assert (image[47, 23], image[33, 37], image[55, 15]) == (1, 0, 0)
    scene.mesh(SQUARE * 1.05, HALVES, color=(1, 1, 1), show_wireframe=True)
    assert np.flatnonzero(picture(window)[45, :, 0]).tolist() == [19, 35, 40]


def test_an_orthogonal_camera_keeps_sizes(window, scene):
    camera = ti.ui.Camera()
    camera.projection_mode(ti.ui.ProjectionMode.Orthogonal)
    camera.position(0, 0, 7)
    camera.lookat(0, 0, 0)
    for side, place in [(camera.left, -4), (camera.right, 4), (camera.top, -3), (camera.bottom, 3)]:
        side(place)
    scene.set_camera(camera)
    camera.position(9, 9, 9)
    scene.particles(np.array([[-2, 1, 0], [2, -1, -50]]), 1, (1, 1, 1))
    assert np.array_equal(picture(window)[..., 0], (np.hypot(X - 20, Y - 40) < 10) | (np.hypot(X - 60, Y - 20) < 10))


def test_looks_agree_until_the_next_drawing_begins_a_frame(cpu, window, scene, tmp_path):
    scene.particles(np.zeros((1, 3)), 1)
    image = picture(window)
    window.save_image(tmp_path / "frame.png")
    window.get_depth_buffer(depths := ti.field(ti.f32, (WIDTH, HEIGHT)))
    assert np.allclose(ti.tools.imread(tmp_path / "frame.png") / 255, image)
    assert np.array_equal(depths.to_numpy() > 0, image[..., 0] > 0) and image.any()
    assert not picture(window).any() and not window.get_depth_buffer_as_numpy().any()


def test_widgets_keep_their_values_and_are_in_the_picture():
    window, pictures = ti.ui.Window("test", (300, 300), show_window=False), []
    for _ in range(2):
        with window.get_gui().sub_window("Panel", 0.1, 0.2, 0.8, 0.1) as panel:
            values = panel.slider_float("a", 0.25, 0, 1), panel.slider_int("b", 3, 0, 9), panel.checkbox("c", True)
            assert (*values, panel.button("d"), panel.color_edit_3("e", (1, 0, 0))) == (0.25, 3, True, False, (1, 0, 0))
            panel.text("green", (0, 1, 0))
        pictures.append(window.get_image_buffer_as_numpy()[:, ::-1, :3])
    assert np.array_equal(*pictures)
    across, down = np.nonzero(pictures[0].any(2))
    assert (across.min(), across.max(), down.min()) == (30, 269, 60) and down.max() > 60 + 6 * 20
    assert (pictures[0] == [1, 0, 0]).all(2).sum() > 100 and (pictures[0][..., 1] - pictures[0][..., 2] > 0.8).any()


def test_a_scene_that_has_blown_up_harms_nothing(window, scene):
    wild = np.random.default_rng(2).choice([np.nan, np.inf, -np.inf, 1e38, -1e30, 3, 2.9, 0.5, 0], (600, 3))
    scene.mesh(wild)
    scene.mesh(wild, show_wireframe=True)
    scene.lines(wild, 1e9)
    scene.particles(wild, 1, per_vertex_radius=wild[::-1, 0])
    assert set(np.unique(np.round(picture(window) * 255))) <= {0, 127, 128}
    assert 0 <= window.get_depth_buffer_as_numpy().min() <= window.get_depth_buffer_as_numpy().max() <= 1


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda w: w.get_scene().mesh(SQUARE, [0, 1, 4]), "from 0 to 4, but there are 4 vertices"),
        (lambda w: w.get_canvas().lines(SQUARE, 0.1, [-1, 1]), "from -1 to 1, but there are 4 vertices"),
        (lambda w: w.get_scene().mesh(SQUARE, [0.0, 1, 2]), "indices must be integers"),
        (lambda w: w.get_scene().mesh(SQUARE[:, :1]), "vertices must be vectors of 2 or 3"),
        (lambda w: w.get_scene().mesh(SQUARE, normals=SQUARE[:2]), "normals has 2 entries for 4"),
        (lambda w: w.get_scene().mesh_instance(SQUARE, transforms=np.eye(3)), "4 by 4"),
        (lambda w: w.get_scene().particles(SQUARE, 1, index_offset=-1), "cannot be negative"),
        (lambda w: w.get_scene().particles(SQUARE, 1, per_vertex_radius=[1]), "1 entries for 4"),
        (lambda w: w.get_canvas().circles(SQUARE, 0.1, 0xFF0000), "color must be 3 numbers"),
        (lambda w: w.get_canvas().set_image(ti.Struct.field({"a": float}, shape=(2, 2))), "not structs"),
        (lambda w: w.get_canvas().contour(X, "plasm"), "plasm"),
        (lambda w: w.get_canvas().scene(None), "takes a ti.ui.Scene"),
        (lambda w: w.get_gui().end(), "no panel open"),
        (lambda w: w.get_events("Click"), "must be ti.ui.PRESS"),
    ],
)
def test_a_mistake_is_named(cpu, window, misuse, words):
    with pytest.raises(Exception, match=words):
        misuse(window)
        picture(window)
