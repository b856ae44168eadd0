"""Lays out the figure: a band for each array, with snapshots through time, or the points of a sweep, side by side."""

import math
from collections.abc import Sequence

import matplotlib
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from ti_flows.plot.panels import Panel, Update, draw_scalars, draw_snapshots
from ti_flows.plot.selection import Selection, spread
from ti_flows.plot.snapshots import Kind, Snapshots

_MOMENTS = 4
_LINES_HEIGHT = 2.4  # inches


def _panels(selection: Selection, one_step: bool) -> list[Panel]:
    steps, points = selection.steps, selection.points
    if one_step or len(points) > 1:
        return [Panel(point, len(steps) - 1, point.label) for point in points]
    return [Panel(points[0], row, f"step {steps[row]:,}") for row in spread(len(steps), _MOMENTS)]


def _settle(figure: Figure) -> None:
    """Lays the figure out for good. Square panels are let loose meanwhile, or their labels get cut off."""
    square = [axes for axes in figure.axes if axes.get_aspect() == 1]
    for axes in square:
        axes.set_aspect("auto")
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    for axes in square:
        axes.set_aspect("equal")


@matplotlib.rc_context({"text.parse_math": False, "font.size": 9})  # units are text, even with dollar signs in them
def draw(selection: Selection, one_step: bool, frames: Sequence[int] = ()) -> tuple[Figure, Update]:
    """The figure, and for an animation of `frames` what moves it from one to another."""
    arrays = [Snapshots(name, array) for name, array in selection.arrays.items()]
    arrays.sort(key=lambda array: array.kind is Kind.SCALARS)
    panels = _panels(selection, one_step or bool(frames))
    columns = selection.columns or (len(panels) if len(panels) <= 5 else math.ceil(math.sqrt(len(panels))))
    side = 4.4 if len(panels) == 1 else 2.6 if columns <= 5 else 2.0
    tall = side * math.ceil(len(panels) / columns) + 0.5
    heights = [_LINES_HEIGHT + 0.6 * bool(panels[0].point.params) if a.kind is Kind.SCALARS else tall for a in arrays]
    width = max(side * columns + 1.2, 9.0 if len(selection.points) > 1 else 6.0)
    figure = Figure((width, sum(heights) + 0.4), dpi=80 if frames else 110, layout="constrained")
    parts = figure.subfigures(len(arrays), 1, squeeze=False, height_ratios=heights)[:, 0]
    updates = [
        draw_scalars(part, array, selection, bool(frames))
        if array.kind is Kind.SCALARS
        else draw_snapshots(part, array, panels, columns, frames)
        for part, array in zip(parts, arrays, strict=True)
    ]

    def heading(row: int) -> str:
        return ", ".join(filter(None, [selection.title, f"step {selection.steps[row]:,}"]))

    title = figure.suptitle(heading(-1) if len({panel.row for panel in panels}) == 1 else selection.title)
    _settle(figure)

    def update(row: int) -> list[Artist]:
        title.set_text(heading(row))
        return [title, *(artist for each in updates for artist in each(row))]

    return figure, update
