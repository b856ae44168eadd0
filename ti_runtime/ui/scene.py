"""Lit particles, meshes and lines in three dimensions."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.drawing import arguments
from ti_runtime.drawing.arguments import GREY, Rows, Vertices, groups, leading, number, part
from ti_runtime.drawing.frames import Step
from ti_runtime.drawing.held import Held
from ti_runtime.drawing.raster import Colour, Raster, View, require_within, transform
from ti_runtime.ui.camera import Camera

__all__ = ["Scene"]


def _normals(points: HostArray, triangles: HostArray) -> HostArray:
    """At each vertex, the sum of those of its triangles."""
    a, b, c = points[triangles.T]
    faces = np.cross(b - a, c - a)
    faces = np.nan_to_num(faces / np.linalg.norm(faces, axis=1, keepdims=True))
    sums = np.stack([np.bincount(triangles.ravel(), np.repeat(axis, 3), len(points)) for axis in faces.T], 1)
    return np.asarray(sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-30))


class _Order:
    """Which vertices to join. With indices, `vertex_offset` is added to each, and `vertex_count` has no effect."""

    def __init__(self, count: int, indices: Any, vertices: slice, chosen: slice) -> None:
        self._count, self._vertices, self._chosen = count, vertices, chosen
        self._indices = None if indices is None else arguments.indices(indices)

    def groups(self, size: int) -> HostArray:
        if self._indices is None:
            return groups(np.arange(self._count)[self._vertices], size)
        found = groups(self._indices.read().ravel()[self._chosen].astype(np.int64) + self._vertices.start, size)
        require_within(found, self._count)
        return found


class Scene:
    """It gathers objects and point lights until `Canvas.scene` draws them. The camera and the ambient light stay."""

    def __init__(self) -> None:
        self._camera = Camera()
        self._ambient: Colour = (0.0, 0.0, 0.0)
        self._lights: list[Colour] = []
        self._objects: list[Callable[[Raster, View], None]] = []
        self._numbers = 0

    def set_camera(self, camera: Camera) -> None:
        """As it is now."""
        if not isinstance(camera, Camera):
            raise TypeError(f"set_camera takes a ti.ui.Camera, not {camera!r}")
        self._camera = copy.copy(camera)
        self._camera._lens = dict(camera._lens)

    def ambient_light(self, color: Any) -> None:
        self._ambient = leading(color, 3, "color")

    def point_light(self, pos: Any, color: Any) -> None:
        self._lights.append(leading(pos, 3, "pos") + leading(color, 3, "color"))

    def _add(self, vertices: Vertices, draw: Callable[[Raster, View], None]) -> None:
        self._objects.append(draw)
        self._numbers += vertices.points.size

    def particles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        balls, chosen = (
            Vertices(centers, "centers", 3, color, per_vertex_color),
            part(index_offset, index_count, "index"),
        )
        radii = arguments.radii(radius, per_vertex_radius, balls.count)

        def draw(raster: Raster, view: View) -> None:
            sizes = radii.first(balls.count)
            raster.spheres(view, balls.points.rows()[chosen], sizes[chosen], balls.colours()[chosen])

        self._add(balls, draw)

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """They are `width` pixels wide, and not lit."""
        ends, pixels = Vertices(vertices, "vertices", 3, color, per_vertex_color), number(width, "width")
        parts = part(vertex_offset, vertex_count, "vertex"), part(index_offset, index_count, "index")
        order = _Order(ends.count, indices, *parts)
        self._add(
            ends, lambda raster, view: raster.faces(ends.points.rows(), order.groups(2), ends.colours(), pixels, view)
        )

    def mesh(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """Without `normals`, a triangle faces the side from which its corners run anticlockwise."""
        looks = indices, normals, color, per_vertex_color, two_sided
        parts = vertex_offset, vertex_count, index_offset, index_count
        self.mesh_instance(vertices, *looks, None, 0, None, *parts, show_wireframe)

    def mesh_instance(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        transforms: Any = None,
        instance_offset: int = 0,
        instance_count: int | None = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """A copy of the mesh for each of the `transforms`, which are 4 by 4 and multiply columns."""
        corners = Vertices(vertices, "vertices", 3, color, per_vertex_color)
        parts = part(vertex_offset, vertex_count, "vertex"), part(index_offset, index_count, "index")
        order, chosen = _Order(corners.count, indices, *parts), part(instance_offset, instance_count, "instance")
        given = None if normals is None else Rows(normals, "normals", (3,), corners.count)
        matrices = Held(np.eye(4) if transforms is None else transforms, "transforms")
        if matrices.shape[-2:] != (4, 4):
            raise ValueError(f"transforms must be matrices of 4 by 4, but they have the shape {matrices.shape}")

        def draw(raster: Raster, view: View) -> None:
            points, faces, colours = corners.points.rows(), order.groups(3), corners.colours()
            facing = given.rows()[: corners.count] if given else _normals(points, faces)
            if show_wireframe:
                faces = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
            for matrix in matrices.read().reshape(-1, 4, 4)[chosen]:
                linear = matrix[:3, :3]
                # The cofactors turn normals, even where the matrix flattens the mesh.
                cofactors = np.cross(linear[[1, 2, 0]], linear[[2, 0, 1]]) * np.copysign(1, np.linalg.det(linear))
                moved, turned = transform(points, linear.T, matrix[:3, 3]), transform(facing, cofactors.T)
                raster.faces(moved, faces, colours, 1, view, turned, two_sided)

        self._add(corners, draw)

    def _take(self) -> tuple[Step, int]:
        """The step that draws what has been gathered, and how many numbers it holds."""
        camera, ambient, lights, objects, numbers = (
            self._camera,
            self._ambient,
            self._lights,
            self._objects,
            self._numbers,
        )
        self._lights, self._objects, self._numbers = [], [], 0

        def step(raster: Raster) -> None:
            projection = camera.get_projection_matrix(raster.size[0] / raster.size[1])
            view = View(camera.get_view_matrix(), projection, np.reshape(lights, (-1, 6)), ambient)
            for draw in objects:
                draw(raster, view)

        return step, numbers
