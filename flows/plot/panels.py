"""Draws an array's snapshots into its part of the figure. All panels of an array share their scales."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import SubFigure
from ti_flows.plot.selection import Point
from ti_flows.plot.snapshots import Kind, Numbers, Snapshots, span

Update = Callable[[int], list[Artist]]  # shows the snapshot at this position among the steps, and gives what changed


@dataclass(frozen=True)
class Panel:
    point: Point
    row: int
    title: str


def padded(low: float, high: float) -> tuple[float, float]:
    return low - (high - low) / 25, high + (high - low) / 25


def _colour_scale(samples: Sequence[Numbers]) -> tuple[Colormap, Normalize]:
    low, high = span(samples)
    is_signed = min(-low, high) > 0.2 * max(-low, high)
    norm = Normalize(-max(-low, high), max(-low, high)) if is_signed else Normalize(low, high)
    return colormaps["coolwarm" if is_signed else "viridis"].with_extremes(bad="0.8"), norm


def _grids(part: SubFigure, axes: Sequence[Axes], array: Snapshots, samples: Sequence[Numbers]) -> list[Any]:
    (colours, norm), (height, width) = _colour_scale(samples), array.extents
    images = [
        each.imshow(
            [[np.nan]], colours, norm, origin="lower", extent=(0, width, 0, height),
            aspect="equal" if max(width, height) <= 5 * min(width, height) else "auto",
        )
        for each in axes
    ]  # fmt: skip
    for each in axes:
        each.set(xlabel=array.dims[1], ylabel=array.dims[0])
    if len(axes) == 1 and len(part.axes) > 1:  # It is one of several, and has a scale of its own.
        bar = part.colorbar(images[0], ax=axes[0], location="bottom", label=array.label, aspect=12)
        bar.ax.ticklabel_format(axis="x", scilimits=(-2, 3))
    else:
        part.colorbar(images[0], ax=list(axes), label=array.label, shrink=0.85, aspect=25)
    return [image.set_data for image in images]


def _particles(part: SubFigure, axes: Sequence[Axes], array: Snapshots, samples: Sequence[Numbers]) -> list[Any]:
    across, up = (span(sample[:, axis] for sample in samples) for axis in (0, 1))
    side = max(across[1] - across[0], up[1] - up[0])
    xlim, ylim = (padded((sum(ends) - side) / 2, (sum(ends) + side) / 2) for ends in (across, up))
    size = float(np.clip(80 / math.sqrt(len(samples[0])), 0.8, 7))
    lines = [each.plot([], [], "o", markersize=size, markeredgewidth=0, rasterized=True)[0] for each in axes]
    for each in axes:
        each.set(xlim=xlim, ylim=ylim, aspect="equal", xlabel=f"{array.label} [0]", ylabel=f"{array.label} [1]")
    return [lambda values, line=line: line.set_data(*values.T) for line in lines]


def _profiles(part: SubFigure, axes: Sequence[Axes], array: Snapshots, samples: Sequence[Numbers]) -> list[Any]:
    ylim = padded(*span(samples))
    for each in axes:
        each.set(xlim=(0, array.extents[0] - 1), ylim=ylim, xlabel=array.dims[0], ylabel=array.label)
    return [each.plot(array.positions, np.full(len(array.positions), np.nan))[0].set_ydata for each in axes]


def draw_snapshots(
    part: SubFigure, array: Snapshots, panels: Sequence[Panel], columns: int, rows: Sequence[int]
) -> Update:
    """`rows` are those that an animation will show: the scales must hold them too."""
    table = part.subplots(math.ceil(len(panels) / columns), columns, squeeze=False)
    axes = list(table.flat)[: len(panels)]
    for unused in list(table.flat)[len(panels) :]:
        unused.remove()
    shown = [array.at(panel.point, panel.row) for panel in panels]
    extremes = [_extremes(array, array.at(panel.point, row)) for row in rows for panel in panels]
    draw = {Kind.GRID: _grids, Kind.PARTICLES: _particles, Kind.PROFILE: _profiles}[array.kind]
    if array.kind is Kind.GRID and not rows and _blew_up(panels, shown):
        setters = [draw(part, [each], array, [values])[0] for each, values in zip(axes, shown, strict=True)]
    else:
        setters = draw(part, axes, array, [*shown, *extremes])
    for each, panel, setter, values in zip(axes, panels, setters, shown, strict=True):
        setter(values)
        each.set_title(panel.title, fontsize="medium" if columns <= 3 else "small")
        each.label_outer()

    def update(row: int) -> list[Artist]:
        for panel, setter in zip(panels, setters, strict=True):
            setter(array.at(panel.point, row))
        return [artist for each in axes for artist in (*each.images, *each.lines)]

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
