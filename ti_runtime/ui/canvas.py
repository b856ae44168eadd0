"""What a `ti.ui.Window` draws on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ti_runtime.arrays.texture import Texture
from ti_runtime.drawing import arguments, plots
from ti_runtime.drawing.arguments import GREY, Vertices, groups, leading, number
from ti_runtime.drawing.frames import Frames
from ti_runtime.drawing.raster import Raster, levels
from ti_runtime.ui.scene import Scene

__all__ = ["Canvas"]


class Canvas:
    """Points run from (0, 0) at the bottom left to (1, 1). Radii and widths are shares of the window's height.

    Colours are three numbers from 0 to 1. `Window.get_canvas` gives the canvas.
    """

    def __init__(self, frames: Frames, before_drawing: Callable[[], None]) -> None:
        self._frames, self._before_drawing = frames, before_drawing

    def _draw(self, step: Callable[[Raster], None], numbers: int) -> None:
        self._before_drawing()
        self._frames.draw(step, numbers)

    def set_background_color(self, color: Any) -> None:
        """It stays, and lies behind all else whenever it is set."""
        colour = leading(color, 3, "color")
        self._before_drawing()
        self._frames.background = colour

    def set_image(self, img: Any) -> None:
        """A field, an array or a texture of any size, which is stretched over the window."""
        held = arguments.colour_image(img)
        truncates = held.dtype.kind == "f" and not isinstance(img, Texture)  # as Taichi does
        self._draw(lambda raster: raster.image(levels(held.read()) if truncates else held.read()), held.size)

    def contour(self, scalar_field: Any, cmap_name: str = "plasma", normalize: bool = False) -> None:
        """In one of Matplotlib's colour maps."""
        held = arguments.image(scalar_field, [1])
        self._draw(lambda raster: plots.contour(raster, held.read(), cmap_name, normalize), held.size)

    def _join(self, vertices: Vertices, indices: Any, size: int, width: float) -> None:
        order = None if indices is None else arguments.indices(indices)

        def step(raster: Raster) -> None:
            faces = groups(order.read() if order else np.arange(vertices.count), size)
            raster.faces(vertices.points.rows(), faces, vertices.colours(), width * raster.size[1])

        self._draw(step, vertices.points.size)

    def triangles(self, vertices: Any, color: Any = GREY, indices: Any = None, per_vertex_color: Any = None) -> None:
        self._join(Vertices(vertices, "vertices", 2, color, per_vertex_color), indices, 3, 0)

    def lines(
        self, vertices: Any, width: float, indices: Any = None, color: Any = GREY, per_vertex_color: Any = None
    ) -> None:
        self._join(Vertices(vertices, "vertices", 2, color, per_vertex_color), indices, 2, number(width, "width"))

    def circles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
    ) -> None:
        discs = Vertices(centers, "centers", 2, color, per_vertex_color)
        radii = arguments.radii(radius, per_vertex_radius, discs.count)

        def step(raster: Raster) -> None:
            raster.discs(discs.points.rows(), radii.first(discs.count) * raster.size[1], discs.colours())

        self._draw(step, discs.points.size)

    def vector_field(
        self,
        vector_field: Any,
        arrow_spacing: int = 5,
        scale: float = 0.1,
        width: float = 0.002,
        color: Any = (0, 0, 0),
    ) -> None:
        """An arrow for one cell in `arrow_spacing` along each axis. The longest vector gets the length `scale`."""
        held, spacing = arguments.image(vector_field, (2, 3)), arguments.spacing(arrow_spacing)
        longest, share, colour = number(scale, "scale"), number(width, "width"), leading(color, 3, "color")

        def step(raster: Raster) -> None:
            ends = np.hstack(plots.arrows(*plots.sampled(held.read(), spacing, longest), 0.2, 30)).reshape(-1, 2)
            raster.faces(ends, groups(np.arange(len(ends)), 2), colour, share * raster.size[1])

        self._draw(step, held.size)

    def scene(self, scene: Scene) -> None:
        """Draws what the scene has gathered, and empties it."""
        if not isinstance(scene, Scene):
            raise TypeError(f"scene takes a ti.ui.Scene, such as that of Window.get_scene(), not {scene!r}")
        self._draw(*scene._take())
