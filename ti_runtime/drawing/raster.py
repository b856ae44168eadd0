"""A picture and its depths on the host, and what can be drawn into them. The loops are in `raster.cpp`."""

import ctypes
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import resources
from typing import Any

import numpy as np
from PIL import Image

from ti_runtime.backends import devices
from ti_runtime.backends.protocol import HostArray
from ti_runtime.drawing import lettering
from ti_runtime.runtime import program
from ti_runtime.runtime.config import chosen_options, configure

Colour = tuple[float, ...]


class _Target(ctypes.Structure):
    _fields_ = (("pixels", ctypes.c_void_p), ("depths", ctypes.c_void_p), ("size", ctypes.c_int * 2))


class _Shading(ctypes.Structure):
    _fields_ = (
        ("lights", ctypes.c_void_p), ("count", ctypes.c_int), ("two_sided", ctypes.c_int),
        ("ambient", ctypes.c_float * 3),
    )  # fmt: skip


@cache
def _library() -> ctypes.CDLL:
    """A window needs no program."""
    config = running.config if (running := program.peek()) else configure(chosen_options({}))
    source = (resources.files("ti_runtime.drawing") / "raster.cpp").read_text()
    return devices.host_library(source, program.cache_of(config))


def _call(name: str, *arguments: Any) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, ctypes.Structure):
            return ctypes.byref(value)
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return ctypes.c_long(value) if isinstance(value, int) else ctypes.c_float(value)

    getattr(_library(), name)(*map(plain, arguments))


def _table(count: int, *columns: tuple[Any, int]) -> HostArray:
    """Records of floats. Each of the `columns` is values for all records or for each, and their width."""
    table, at = np.empty((count, sum(width for _, width in columns)), np.float32), 0
    for values, width in columns:
        table[:, at if width == 1 else slice(at, at + width)] = values
        at += width
    return table


def _rgba(colours: Any) -> list[tuple[Any, int]]:
    """The columns for colours that may have no opacity of their own."""
    return [(colours, 4)] if np.shape(colours)[-1] == 4 else [(colours, 3), (1, 1)]


def levels(values: HostArray, rounds: bool = False) -> HostArray:
    """Floats from 0 to 1 as bytes. Unless it `rounds`, it truncates."""
    found = np.empty(values.shape, np.uint8)
    _call("pack", np.ascontiguousarray(values, np.float32), found, found.size, rounds)
    return found


def transform(rows: HostArray, matrix: HostArray, shift: Any = 0) -> HostArray:
    """Not by BLAS, whose threads would go on spinning on the cores that kernels need."""
    return np.asarray(np.einsum("kn,kj->jn", np.ascontiguousarray(rows.T), matrix).T + shift)


def require_within(indices: HostArray, count: int, what: str = "vertices") -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise IndexError(f"The indices run from {indices.min()} to {indices.max()}, but there are {count} {what}")


@dataclass(frozen=True)
class View:
    """How a scene is seen. The matrices multiply rows. `lights` has a position and a colour in each row."""

    camera: HostArray
    projection: HostArray
    lights: HostArray = field(default_factory=lambda: np.zeros((0, 6)))
    ambient: Colour = (0, 0, 0)

    def from_camera(self, points: HostArray) -> HostArray:
        return transform(points, self.camera[:3, :3], self.camera[3, :3])

    def clip(self, seen: HostArray) -> HostArray:
        return transform(seen, self.projection[:3], self.projection[3])

    @cached_property
    def _seen_lights(self) -> HostArray:
        return _table(len(self.lights), (self.from_camera(self.lights[:, :3]), 3), (self.lights[:, 3:], 3))

    def shading(self, two_sided: bool = False) -> _Shading:
        return _Shading(self._seen_lights.ctypes.data, len(self.lights), bool(two_sided), self.ambient)


_UNLIT = _Shading(None, -1)


class Raster:
    """Without a `View`, points have two coordinates from 0 to 1, and later things cover earlier ones."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self.pixels = np.empty((*size, 4), np.float32)
        self.depths = np.zeros(size, np.float32)
        self._flat = _Target(self.pixels.ctypes.data, None, size)
        self._deep = _Target(self.pixels.ctypes.data, self.depths.ctypes.data, size)

    def clear(self, colour: Colour) -> None:
        self.pixels[0] = (*colour, 1)
        self.pixels[1:] = self.pixels[0]

    def image(self, values: HostArray) -> None:
        """Of 1 to 4 channels, stretched over all. Floats run from 0 to 1, and unsigned integers over their range."""
        values = np.atleast_3d(values)
        if values.dtype.kind == "u":
            values = values / np.float32(np.iinfo(values.dtype).max)
        if values.shape[:2] != self.size:
            planes = [Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(values, 2, 0)]
            values = np.dstack([np.asarray(each.resize(self.size[::-1], Image.Resampling.BILINEAR)) for each in planes])
        channels = values.shape[2]
        for k in range(4):
            self.pixels[..., k] = values[..., k % channels] if k < channels or (channels == 1 and k < 3) else k // 3

    def strokes(self, begin: HostArray, end: HostArray, radius: Any, colours: Any) -> None:
        """The radius is in pixels."""
        table = _table(len(begin), (begin * self.size, 2), (end * self.size, 2), (radius, 1), (colours, 3))
        _call("strokes", self._flat, table, len(table))

    def discs(self, centres: HostArray, radius: Any, colours: Any) -> None:
        """With sharp edges. The radius is in pixels."""
        table = _table(len(centres), (centres * self.size, 2), (radius, 1), (0, 4), *_rgba(colours))
        _call("balls", self._flat, _UNLIT, table, len(table), np.ones(6, np.float32))

    def spheres(self, view: View, centres: HostArray, radius: Any, colours: Any) -> None:
        clip, lens = view.clip(seen := view.from_camera(centres)), view.projection
        where = (clip[:, :2] / clip[:, 3:] + 1) / 2 * self.size
        if lens[2, 3]:  # In perspective, as large as Taichi draws them. Behind the camera this is negative.
            pixels = radius * lens[1, 1] * self.size[0] / 2 / np.linalg.norm(seen, axis=1) * np.sign(clip[:, 3])
        else:
            pixels = radius * abs(lens[1, 1]) * self.size[1] / 2
        table = _table(len(centres), (where, 2), (pixels, 1), (seen, 3), (radius, 1), *_rgba(colours))
        numbers = np.array([*lens[2:, 2:].T.flat, *np.sign(lens.diagonal()[:2])], np.float32)
        _call("balls", self._deep, view.shading(), table, len(table), numbers)

    def faces(
        self,
        points: HostArray,
        indices: HostArray,
        colours: Any,
        width: float = 1,
        view: View | None = None,
        normals: HostArray | None = None,
        two_sided: bool = False,
    ) -> None:
        """Triangles, or lines that are `width` pixels wide, by the length of a row of `indices`. Normals light them."""
        require_within(indices, len(points))
        shading = _UNLIT
        if view is None:
            table = _table(len(points), (points * 2 - 1, 2), (0, 1), (1, 1), *_rgba(colours), (0, 6))
        else:
            seen, turned = view.from_camera(points), 0 if normals is None else transform(normals, view.camera[:3, :3])
            table = _table(len(points), (view.clip(seen), 4), *_rgba(colours), (seen, 3), (turned, 3))
            shading = _UNLIT if normals is None else view.shading(two_sided)
        arguments = self._deep if view else self._flat, shading, table, np.array(indices, np.int32, order="C")
        if indices.shape[1] == 3:
            _call("triangles", *arguments, len(indices))
        else:
            _call("lines", *arguments, len(indices), float(max(width, 1)))

    def text(self, content: str, corner: tuple[float, ...], size: float, colour: Colour) -> None:
        """Below and to the right of the corner. A line is about `size` pixels high."""
        if not np.isfinite(corner).all():
            return
        cover = lettering.mask(content, size)
        left, bottom = round(corner[0] * self.size[0]), round(corner[1] * self.size[1]) - cover.shape[1]
        area = self.pixels[max(left, 0) : max(left + len(cover), 0), max(bottom, 0) : max(bottom + cover.shape[1], 0)]
        cover = cover[max(-left, 0) :, max(-bottom, 0) :][: area.shape[0], : area.shape[1], np.newaxis]
        if area.size:
            area += cover * ((*colour, 1) - area)

    def picture(self, rounds: bool) -> Image.Image:
        columns = levels(self.pixels, rounds)
        return Image.frombytes("RGB", self.size[::-1], columns.data, "raw", "RGBX").transpose(Image.Transpose.ROTATE_90)
