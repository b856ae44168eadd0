"""Times frames of 1024 by 1024 pixels off screen, when nobody looks at them and when their picture is asked for."""

import timeit
from functools import partial

import numpy as np
from workloads import ti

SIDE, POINTS = 1024, 100_000


def main() -> None:
    ti.init(arch=ti.cpu)
    random = np.random.default_rng(0)
    image, points = ti.Vector.field(3, ti.f32, (SIDE, SIDE)), ti.Vector.field(3, ti.f32, POINTS)
    image.from_numpy(random.random((SIDE, SIDE, 3), np.float32))
    points.from_numpy(random.random((POINTS, 3), np.float32))
    gui = ti.GUI("flat", SIDE, show_gui=False)
    cases = {
        "set_image": (partial(gui.set_image, image), gui.get_image, gui.show),
        "circles": (partial(gui.circles, points.to_numpy()[:, :2].copy(), 1.5), gui.get_image, gui.show),
    }
    if ti.__name__ == "ti_runtime":  # Taichi's needs Vulkan.
        window, camera = ti.ui.Window("deep", (SIDE, SIDE), show_window=False), ti.ui.Camera()
        camera.position(0.5, 0.5, -1.5)
        camera.lookat(0.5, 0.5, 0)
        (scene := window.get_scene()).set_camera(camera)

        def particles() -> None:
            scene.point_light((1, 1, -2), (1, 1, 1))
            scene.particles(points, 0.003)
            window.get_canvas().scene(scene)

        cases["particles"] = particles, window.get_image_buffer_as_numpy, window.show
    for name, (draw, look, show) in cases.items():
        for way, calls in ("unseen", [draw, show]), ("seen", [draw, look, show]):
            seconds = timeit.repeat(lambda calls=calls: [call() for call in calls], number=1, repeat=31)
            print(f"{name} {way}: {1e3 * np.median(seconds):.3f} ms")


if __name__ == "__main__":
    main()
