"""Draws an array's snapshots into its part of the figure. All panels of an array share their scales."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import SubFigure
from ti_flows.plot.selection import Point
from ti_flows.plot.snapshots import Kind, Numbers, Snapshots, span

Update = Callable[[float], list[Artist]]  # shows the snapshot of this time or step, and gives what changed

Drawn = Sequence[tuple[Axes, Point]]


@dataclass(frozen=True)
class Panel:
    point: Point
    moment: float
    title: str


def padded(low: float, high: float) -> tuple[float, float]:
    return low - (high - low) / 25, high + (high - low) / 25


def _colour_scale(samples: Sequence[Numbers]) -> tuple[Colormap, Normalize]:
    low, high = span(samples)
    is_signed = min(-low, high) > 0.2 * max(-low, high)
    norm = Normalize(-max(-low, high), max(-low, high)) if is_signed else Normalize(low, high)
    return colormaps["coolwarm" if is_signed else "viridis"].with_extremes(bad="0.8"), norm


def _edges(array: Snapshots, point: Point, dim: str) -> Numbers:
    """Of the cells that are drawn. Coordinates are their centres, and are used if they run one way."""
    centres = array.coordinates(point, dim)
    if centres is None or len(centres) < 2 or not ((np.diff(centres) > 0).all() or (np.diff(centres) < 0).all()):
        edges = np.arange(array.size(dim) + 1.0)
    else:
        padded = np.pad(centres, 1, "reflect", reflect_type="odd")
        edges = (padded[1:] + padded[:-1]) / 2
    return np.append(edges[:-1][array.thinning(dim)], edges[-1])


def _is_even(edges: Numbers) -> bool:
    """To within a pixel. The last cell of a thinned grid may be narrower."""
    return bool(np.abs(edges - np.linspace(edges[0], edges[-1], len(edges))).max() <= np.ptp(edges) / 250)


def _grids(part: SubFigure, drawn: Drawn, array: Snapshots, samples: Sequence[Numbers]) -> list[Any]:
    (colours, norm), axes = _colour_scale(samples), [each for each, _ in drawn]
    cells = [[_edges(array, point, dim) for dim in array.dims] for _, point in drawn]
    ylim, xlim = (span(edges[k] for edges in cells) for k in (0, 1))
    sides = sorted(high - low for low, high in (xlim, ylim))
    is_to_scale = sides[1] <= 5 * sides[0] and len({array.units_along(dim) for dim in array.dims}) == 1
    images: list[Any] = []
    for each, (up, across) in zip(axes, cells, strict=True):
        blank = np.full((len(up) - 1, len(across) - 1), np.nan)
        if _is_even(up) and _is_even(across):
            extent = (across[0], across[-1], up[0], up[-1])
            images.append(each.imshow(blank, colours, norm, origin="lower", extent=extent))
        else:
            images.append(each.pcolormesh(across, up, blank, cmap=colours, norm=norm, rasterized=True))
        each.set(xlim=xlim, ylim=ylim, aspect="equal" if is_to_scale else "auto")
        each.set(xlabel=array.axis_label(array.dims[1]), ylabel=array.axis_label(array.dims[0]))
    if len(axes) == 1 and len(part.axes) > 1:  # It is one of several, and has a scale of its own.
        bar = part.colorbar(images[0], ax=axes[0], location="bottom", label=array.label, aspect=12)
        bar.ax.ticklabel_format(axis="x", scilimits=(-2, 3))
    else:
        part.colorbar(images[0], ax=list(axes), label=array.label, shrink=0.85, aspect=25)
    return [partial(_show, image) for image in images]


def _show(image: Any, values: Numbers) -> None:
    """A point of a sweep has no cells where only others have values."""
    height, width = image.get_array().shape
    image.set_array(values[:height, :width])


def _particles(part: SubFigure, drawn: Drawn, array: Snapshots, samples: Sequence[Numbers]) -> list[Any]:
    axes = [each for each, _ in drawn]
    across, up = (span(sample[:, axis] for sample in samples) for axis in (0, 1))
    side = max(across[1] - across[0], up[1] - up[0])
    xlim, ylim = (padded((sum(ends) - side) / 2, (sum(ends) + side) / 2) for ends in (across, up))
    size = float(np.clip(80 / math.sqrt(len(samples[0])), 0.8, 7))
    lines = [each.plot([], [], "o", markersize=size, markeredgewidth=0, rasterized=True)[0] for each in axes]
    for each in axes:
        each.set(xlim=xlim, ylim=ylim, aspect="equal", xlabel=f"{array.label} [0]", ylabel=f"{array.label} [1]")
    return [lambda values, line=line: line.set_data(*values.T) for line in lines]


def _profiles(part: SubFigure, drawn: Drawn, array: Snapshots, samples: Sequence[Numbers]) -> list[Any]:
    dim, ylim, lines = array.dims[0], padded(*span(samples)), []
    found = [array.coordinates(point, dim) for _, point in drawn]
    positions = [np.arange(float(array.size(dim))) if each is None else each for each in found]
    for (each, _), across in zip(drawn, positions, strict=True):
        each.set(xlim=span(positions), ylim=ylim, xlabel=array.axis_label(dim), ylabel=array.label)
        lines.append(each.plot(thinned := across[array.thinning(dim)], np.full(len(thinned), np.nan))[0])
    return [lambda values, line=line: line.set_ydata(values[: len(line.get_xdata())]) for line in lines]


def draw_snapshots(
    part: SubFigure, array: Snapshots, panels: Sequence[Panel], columns: int, frames: Sequence[float]
) -> Update:
    """`frames` are the moments that an animation will show: the scales must hold them too."""
    frames = () if array.is_fixed else frames
    table = part.subplots(math.ceil(len(panels) / columns), columns, squeeze=False)
    axes = list(table.flat)[: len(panels)]
    for unused in list(table.flat)[len(panels) :]:
        unused.remove()
    shown = [array.at(panel.point, panel.moment) for panel in panels]
    extremes = [_extremes(array, array.at(panel.point, moment)) for moment in frames for panel in panels]
    drawn = [(each, panel.point) for each, panel in zip(axes, panels, strict=True)]
    draw = {Kind.GRID: _grids, Kind.PARTICLES: _particles, Kind.PROFILE: _profiles}[array.kind]
    if array.kind is Kind.GRID and not frames and _blew_up(panels, shown):
        setters = [draw(part, [each], array, [values])[0] for each, values in zip(drawn, shown, strict=True)]
    else:
        setters = draw(part, drawn, array, [*shown, *extremes])
    for each, panel, setter, values in zip(axes, panels, setters, shown, strict=True):
        setter(values)
        each.set_title(panel.title, fontsize="medium" if columns <= 3 else "small")
        each.label_outer()

    def update(moment: float) -> list[Artist]:
        if array.is_fixed:
            return []
        for panel, setter in zip(panels, setters, strict=True):
            setter(array.at(panel.point, moment))
        return [artist for each in axes for artist in (*each.images, *each.collections, *each.lines)]

    return update


def _blew_up(panels: Sequence[Panel], shown: Sequence[Numbers]) -> bool:
    """Whether these are moments of a failed run, whose last would leave the others blank on a shared scale."""
    sizes = [np.abs(values[np.isfinite(values)]).max(initial=0) for values in shown]
    is_failed_run = all(panel.point == panels[0].point for panel in panels) and panels[0].point.status == "failed"
    return is_failed_run and any(0 < size < sizes[-1] / 100 for size in sizes)


def _extremes(array: Snapshots, values: Numbers) -> Numbers:
    """Stands for the values in the choice of scales, so that an animation's frames need not all be in memory."""
    columns = np.where(np.isfinite(values), values, np.nan).reshape(-1, 2 if array.kind is Kind.PARTICLES else 1)
    return np.stack([np.fmin.reduce(columns), np.fmax.reduce(columns)])
