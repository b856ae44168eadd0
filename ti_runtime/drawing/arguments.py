"""Checks what a program asks to draw. It reads no array, so mistakes show even when nobody looks."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.drawing.held import Held
from ti_runtime.runtime import transfer
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.view import View

GREY = (0.5, 0.5, 0.5)
_LONGEST_SIDE = 1 << 15


def resolution(res: Any) -> tuple[int, int]:
    try:
        width, height = (int(res),) * 2 if np.ndim(res) == 0 else map(int, res)
    except (TypeError, ValueError):
        raise ValueError(f"res must be a number of pixels, or a width and a height, not {res!r}") from None
    if not (0 < width <= _LONGEST_SIDE and 0 < height <= _LONGEST_SIDE):
        raise ValueError(f"A window's sides must be from 1 to {_LONGEST_SIDE} pixels, not {width} and {height}")
    return width, height


def number(value: Any, what: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be a number, not {value!r}") from None


def leading(value: Any, count: int, what: str) -> tuple[float, ...]:
    """The first numbers of a point or a colour."""
    try:
        return tuple([float(value[k]) for k in range(count)])
    except (TypeError, ValueError, IndexError):
        raise ValueError(f"{what} must be {count} numbers, not {value!r}") from None


class Rows(Held):
    """Points, colours or normals: rows of one of the `widths`."""

    def __init__(self, source: Any, what: str, widths: tuple[int, ...], fewest: int = 0) -> None:
        super().__init__(source, what)
        if self.shape != (0,) and (len(self.shape) < 2 or self.shape[-1] not in widths):
            wanted = " or ".join(map(str, widths))
            raise ValueError(f"{what} must be vectors of {wanted} numbers, but it has the shape {self.shape}")
        self._width, self.count = max(widths), self.size and math.prod(self.shape[:-1])
        if self.count < fewest:
            raise ValueError(f"{what} has {self.count} entries for {fewest} vertices")

    def rows(self) -> HostArray:
        values = self.read().reshape(self.count, self.shape[-1] or self._width)
        return values[:, : self._width].astype(np.float32, copy=False)


def each(source: Any, what: str, count: int) -> Held:
    """One number for all, or one for each of `count`."""
    held = Held(source, what)
    if held.shape and held.size != count:
        raise ValueError(f"{what} must be one number, or one for each of the {count}, but has the shape {held.shape}")
    return held


def radii(radius: Any, per_vertex_radius: Any, count: int) -> Held:
    if per_vertex_radius is None:
        return Held(number(radius, "radius"), "radius")
    if (held := Held(per_vertex_radius, "per_vertex_radius")).size < count:
        raise ValueError(f"per_vertex_radius has {held.size} entries for {count} vertices")
    return held


def spacing(arrow_spacing: Any) -> int:
    if not number(arrow_spacing, "arrow_spacing") >= 1:
        raise ValueError(f"arrow_spacing must be at least 1, not {arrow_spacing}")
    return int(arrow_spacing)


def indices(source: Any) -> Held:
    if (held := Held(source, "indices")).dtype.kind not in "iu":
        raise ValueError(f"indices must be integers, not {held.dtype}")
    return held


def image(source: Any, channels: Collection[int] = (1, 2, 3, 4)) -> Held:
    held = Held(source, "The image")
    if held.shape[3:] == (1,):  # matrices of one column
        held = Held(held.read()[..., 0], held.what)
    if not held.size or len(held.shape) not in (2, 3) or (*held.shape, 1)[2] not in channels:
        wanted = f"{min(channels)} to {max(channels)} channels" if len(channels) > 1 else f"{min(channels)} channel(s)"
        raise ValueError(f"The image needs a width, a height and {wanted}, not the shape {held.shape}")
    return held


def colour_image(source: Any) -> Held:
    if (held := image(source)).dtype.kind not in "uf":
        raise ValueError(f"Data type {held.dtype} not supported in set_image: use floats or unsigned integers")
    return held


class _Points(Rows):
    """They have `dimensions` coordinates. Those of a sparse field's inactive cells are NaN, and so are not drawn."""

    def __init__(self, source: Any, what: str, dimensions: int) -> None:
        super().__init__(source, what, (2, 3))
        self._width = dimensions

    def _fetch(self) -> HostArray:
        view = self._source._view
        if not (isinstance(view, MemberView) and view.dtype.is_float):
            return super()._fetch()
        dense = View.allocate(view.program, view.dtype, view.shape, view.element_shape)
        transfer.fill(dense, [math.nan] * view.components)
        view.copy_active_to(dense)
        return transfer.to_numpy(dense)

    def rows(self) -> HostArray:
        given = super().rows()
        return given if given.shape[1] == self._width else np.pad(given, [(0, 0), (0, 1)])


class Vertices:
    """Points with their colours, which may have an opacity."""

    def __init__(self, points: Any, what: str, dimensions: int, color: Any, per_vertex_color: Any) -> None:
        self.points = _Points(points, what, dimensions)
        self.count = self.points.count
        self._colours: Rows | tuple[float, ...] = (
            leading(color, 3, "color")
            if per_vertex_color is None
            else Rows(per_vertex_color, "per_vertex_color", (3, 4), self.count)
        )

    def colours(self) -> HostArray:
        if isinstance(self._colours, Rows):
            return self._colours.rows()[: self.count]
        return np.broadcast_to(np.array(self._colours, np.float32), (self.count, 3))


def part(offset: Any, count: Any, name: str) -> slice:
    if int(offset) < 0 or (count is not None and int(count) < 0):
        raise ValueError(f"{name}_offset and {name}_count cannot be negative, but they are {offset} and {count}")
    return slice(int(offset), None if count is None else int(offset) + int(count))


def groups(order: HostArray, size: int) -> HostArray:
    """The lines or the triangles. Indices that are left over are dropped."""
    return order.ravel()[: order.size // size * size].reshape(-1, size)
