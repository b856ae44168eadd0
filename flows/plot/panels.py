"""Draws one array into its part of the figure. All panels of an array share their scales."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import SubFigure
from ti_flows.plot.selection import Point, Selection
from ti_flows.plot.snapshots import Kind, Numbers, Snapshots, span

Update = Callable[[int], list[Artist]]  # shows the snapshot at this position among the steps, and gives what changed

_MOST_IN_LEGEND = 12


@dataclass(frozen=True)
class Panel:
    point: Point
    row: int
    title: str


def _colours(count: int) -> list[Any]:
    return list(colormaps["viridis"](np.linspace(0, 0.9, count))) if count > 1 else ["C0"]


def _padded(low: float, high: float) -> tuple[float, float]:
    return low - (high - low) / 25, high + (high - low) / 25


def _grids(part: SubFigure, axes: Sequence[Axes], array: Snapshots, samples: Sequence[Numbers]) -> list[Any]:
    (low, high), (height, width) = span(samples), array.extents
    is_signed = min(-low, high) > 0.2 * max(-low, high)
    norm = Normalize(-max(-low, high), max(-low, high)) if is_signed else Normalize(low, high)
    colours = colormaps["coolwarm" if is_signed else "viridis"].with_extremes(bad="0.8")
    images = [
        each.imshow(
            [[np.nan]], colours, norm, origin="lower", extent=(0, width, 0, height),
            aspect="equal" if max(width, height) <= 5 * min(width, height) else "auto",
        )
        for each in axes
    ]  # fmt: skip
    for each in axes:
        each.set(xlabel=array.dims[1], ylabel=array.dims[0])
    part.colorbar(images[0], ax=list(axes), label=array.label, shrink=0.85, aspect=30)
    return [image.set_data for image in images]


def _particles(part: SubFigure, axes: Sequence[Axes], array: Snapshots, samples: Sequence[Numbers]) -> list[Any]:
    across, up = (span(sample[:, axis] for sample in samples) for axis in (0, 1))
    side = max(across[1] - across[0], up[1] - up[0])
    xlim, ylim = (_padded((sum(ends) - side) / 2, (sum(ends) + side) / 2) for ends in (across, up))
    size = float(np.clip(80 / math.sqrt(len(samples[0])), 0.8, 7))
    lines = [each.plot([], [], "o", markersize=size, markeredgewidth=0, rasterized=True)[0] for each in axes]
    for each in axes:
        each.set(xlim=xlim, ylim=ylim, aspect="equal", xlabel=f"{array.label} [0]", ylabel=f"{array.label} [1]")
    return [lambda values, line=line: line.set_data(*values.T) for line in lines]


def _profiles(part: SubFigure, axes: Sequence[Axes], array: Snapshots, samples: Sequence[Numbers]) -> list[Any]:
    ylim = _padded(*span(samples))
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
    setters = draw(part, axes, array, [*shown, *extremes])
    for each, panel, setter, values in zip(axes, panels, setters, shown, strict=True):
        setter(values)
        each.set_title(panel.title, fontsize="medium")
        each.label_outer()

    def update(row: int) -> list[Artist]:
        for panel, setter in zip(panels, setters, strict=True):
            setter(array.at(panel.point, row))
        return [artist for each in axes for artist in (*each.images, *each.lines)]

    return update


def _extremes(array: Snapshots, values: Numbers) -> Numbers:
    """Stands for the values in the choice of scales, so that an animation's frames need not all be in memory."""
    columns = np.where(np.isfinite(values), values, np.nan).reshape(-1, 2 if array.kind is Kind.PARTICLES else 1)
    return np.stack([np.fmin.reduce(columns), np.fmax.reduce(columns)])


def _against_param(axes: Axes, points: Sequence[Point], finals: Sequence[Numbers]) -> None:
    """The first swept param runs across, and each combination of the others is a line."""
    name = next(iter(points[0].params))
    lines: dict[tuple[Any, ...], list[int]] = {}
    for k, point in enumerate(points):
        others = tuple(list(point.index.values())[1:]) if len(point.index) > 1 else ()
        lines.setdefault(others, []).append(k)
    for members in lines.values():
        members.sort(key=lambda k: points[k].params[name])
        axes.plot(
            [points[k].params[name] for k in members], [finals[k] for k in members], "o-", color="0.4", markersize=4
        )
    axes.set_xlabel(name)


def draw_scalars(part: SubFigure, array: Snapshots, selection: Selection, animated: bool) -> Update:
    points, steps = selection.points, selection.steps
    over_time, *beside = part.subplots(1, 1 + (len(points) > 1), squeeze=False)[0]
    histories = [array.history(point, len(steps)) for point in points]
    for point, colour, history in zip(points, _colours(len(points)), histories, strict=True):
        for k, column in enumerate(history.T):
            style: dict[str, Any] = {"label": f"[{k}]"}
            if len(points) > 1:
                style = {"label": None if k else point.label, "color": colour, "linestyle": ("-", "--", ":", "-.")[k]}
            over_time.plot(steps, column, marker="." if len(steps) <= 30 else "", **style)
    over_time.set(xlabel="step", ylabel=array.label)
    over_time.ticklabel_format(axis="y", useOffset=False)
    if 1 < (len(points) if beside else histories[0].shape[1]) <= _MOST_IN_LEGEND:
        over_time.legend(fontsize="x-small", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    if beside:
        _against_param(beside[0], points, [history[-1] for history in histories])
        beside[0].set_ylabel(f"{array.label} at step {steps[-1]:,}")
    cursor = over_time.axvline(steps[0], color="0.5", linewidth=1, visible=animated)

    def update(row: int) -> list[Artist]:
        cursor.set_xdata([steps[row]])
        return [cursor]

    return update
