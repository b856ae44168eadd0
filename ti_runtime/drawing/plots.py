"""Turns fields into what can be drawn: colours, and arrows."""

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.drawing.raster import Raster


def contour(raster: Raster, values: HostArray, colour_map: str, normalize: bool) -> None:
    """The map spans the values from 0 to 1, or with `normalize` those that there are."""
    from matplotlib import colormaps  # slow to import

    values = values.astype(np.float32)
    if normalize and (finite := values[np.isfinite(values)]).size:
        values = (values - finite.min()) / (np.ptp(finite) or 1)
    raster.image(values)
    raster.image(colormaps[colour_map](raster.pixels[..., 0])[..., :3])


def arrows(origins: HostArray, directions: HostArray, tip_scale: float, angle: float) -> tuple[HostArray, HostArray]:
    """Where the lines begin and end: all shafts, then all left barbs, then all right ones."""
    tips, cos, sin = origins + directions, np.cos(np.radians(angle)), np.sin(np.radians(angle))
    barbs = [tips - tip_scale * directions @ np.array([[cos, side], [-side, cos]]) for side in (sin, -sin)]
    return np.concatenate([origins, *barbs]), np.tile(tips, (3, 1))


def sampled(vectors: HostArray, spacing: int, longest: float) -> tuple[HostArray, HostArray]:
    """The origins and directions of arrows for some cells. The field's longest vector gets the length `longest`."""
    origins = np.moveaxis(np.indices(vectors.shape[:2]), 0, 2) / vectors.shape[:2]
    lengths = np.hypot(vectors[..., 0], vectors[..., 1], dtype=float)
    scale = longest / (lengths[np.isfinite(lengths)].max(initial=0) or 1)
    return origins[::spacing, ::spacing].reshape(-1, 2), vectors[::spacing, ::spacing, :2].reshape(-1, 2) * scale


def grid(shape: tuple[int, ...], bound: float) -> HostArray:
    """Points that are evenly spread, `bound` cells away from the edges."""
    axes = [np.linspace(bound / count, 1 - bound / count, count) for count in shape[:2]]
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
