"""Lays out the figure: a band for each array, with snapshots through time, or the points of a sweep, side by side."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from ti_flows.plot.curves import draw_scalars
from ti_flows.plot.panels import Panel, Update, draw_snapshots
from ti_flows.plot.selection import Point, Selection, spread
from ti_flows.plot.snapshots import Kind, Numbers, Snapshots

_MOMENTS = 4
_MOST_COLUMNS_IN_PAGE = 5


def _moments(array: Snapshots, points: Sequence[Point]) -> Numbers:
    """Those of the point that went furthest."""
    return max((array.timeline.of(point.index)[1] for point in points), key=lambda each: each.max(initial=-math.inf))


def _leading(arrays: Sequence[Snapshots]) -> Snapshots:
    """The array whose snapshots set the moments of the title and of an animation."""
    return min(arrays, key=lambda array: (array.is_fixed, array.kind is Kind.SCALARS))


def frames_of(selection: Selection, most: int) -> list[float]:
    moments = _moments(_leading([Snapshots(*each) for each in selection.arrays.items()]), selection.points)
    return [float(moments[k]) for k in spread(len(moments), most)]


def _panels(array: Snapshots, points: Sequence[Point], end: float, one_step: bool, animated: bool) -> list[Panel]:
    """`end` is the moment that the title gives. If any panel shows another one, each says which it shows."""
    moments, spelt = _moments(array, points), array.timeline.spelt
    if len(points) == 1 and not (one_step or animated or array.is_fixed):
        return [Panel(points[0], moments[k], spelt(moments[k])) for k in spread(len(moments), _MOMENTS)]
    last = moments[-1] if moments.size else end
    shown = [None if animated else array.moment_of(point, last) for point in points]
    whens = ["" if own is None else spelt(own) for own in shown]
    if set(whens) <= {"", spelt(end)}:
        return [Panel(point, last, point.label) for point in points]
    return [
        Panel(point, last, ", ".join(filter(None, [point.label, t]))) for point, t in zip(points, whens, strict=True)
    ]


def _stacked(title: str) -> str:
    """With a line for each param."""
    return re.sub(r", (?=\w+=|t = |step \d)| (?=\()", "\n", title)


def _settle(figure: Figure) -> None:
    """Lays the figure out for good. Square panels are let loose meanwhile, or their labels get cut off."""
    square = [axes for axes in figure.axes if axes.get_aspect() == 1]
    for axes in square:
        axes.set_aspect("auto")
    ConstrainedLayoutEngine(w_pad=0.07, h_pad=0.05).execute(figure)
    figure.set_layout_engine(None)
    for axes in square:
        axes.set_aspect("equal")


def _align(stacked: Sequence[Axes]) -> None:
    """Puts equal moments above one another."""
    boxes = [axes.get_position() for axes in stacked]
    for axes, box in zip(stacked, boxes, strict=True):
        left, right = max(each.x0 for each in boxes), min(each.x1 for each in boxes)
        axes.set_position((left, box.y0, right - left, box.height))


@matplotlib.rc_context({"text.parse_math": False, "font.size": 9})  # units are text, even with dollar signs in them
def draw(
    selection: Selection, one_step: bool, frames: Sequence[float] = (), *, page_width: float | None = None
) -> tuple[Figure, Update]:
    """The figure, and for an animation of `frames` what moves it from one to another.

    With `page_width`, in inches, it is to stand in a page that has its own heading.
    """
    arrays = [Snapshots(name, array) for name, array in selection.arrays.items()]
    is_sweep = len(selection.points) > 1
    leading = _leading(arrays)
    end = float(_moments(leading, selection.points)[-1])
    arrays.sort(key=lambda array: ((array.kind is Kind.SCALARS) != bool(page_width and is_sweep), array.is_fixed))
    bands = {array: _panels(array, selection.points, end, one_step, bool(frames)) for array in arrays}
    panels = max((bands[array] for array in arrays if array.kind is not Kind.SCALARS), key=len, default=bands[leading])
    columns = selection.columns or (len(panels) if len(panels) <= 5 else math.ceil(math.sqrt(len(panels))))
    side = 4.4 if len(panels) == 1 else 2.6 if columns <= 5 else 2.0
    width, caption = max(side * columns + 1.2, 9.0 if is_sweep else 6.0), 0.0
    if page_width:
        if not 3 <= columns <= _MOST_COLUMNS_IN_PAGE:
            columns = min(len(panels), 3 if len(panels) in (6, 9) else 4 if len(panels) <= 16 else 5)
        width, side = page_width, min(side, (page_width - 1.3) / columns)
        bands = {array: [replace(each, title=_stacked(each.title)) for each in bands[array]] for array in arrays}
        caption = 0.15 * max(_stacked(panel.title).count("\n") + is_sweep for panel in panels)
    if not is_sweep and selection.points[0].status == "failed":
        caption += 0.7  # Each moment may have a colour bar.
    tall = (side + caption) * math.ceil(len(panels) / columns) + 0.5
    lines = 1.7 if page_width and not is_sweep else 2.4
    scalars = [array for array in arrays if array.kind is Kind.SCALARS]
    heights = [lines + 0.7 * (is_sweep and array is scalars[-1]) if array in scalars else tall for array in arrays]
    figure = Figure(
        (width, sum(heights) + (0.1 if page_width else 0.4)), dpi=80 if frames else 110, layout="constrained"
    )
    parts = figure.subfigures(len(arrays), 1, squeeze=False, height_ratios=heights)[:, 0]
    updates = [
        draw_scalars(part, array, selection, bool(frames), has_legend=array is scalars[-1])
        if array.kind is Kind.SCALARS
        else draw_snapshots(part, array, bands[array], min(columns, len(bands[array])), frames)
        for part, array in zip(parts, arrays, strict=True)
    ]

    def heading(moment: float) -> str:
        return ", ".join(filter(None, [selection.title, "" if leading.is_fixed else leading.timeline.spelt(moment)]))

    title = figure.suptitle(heading(end) if len({panel.moment for panel in bands[leading]}) == 1 else selection.title)
    if page_width:
        title.set(visible=False, in_layout=False)
    _settle(figure)
    if not is_sweep:
        _align([part.axes[0] for part, array in zip(parts, arrays, strict=True) if array in scalars])

    def update(moment: float) -> list[Artist]:
        title.set_text(heading(moment))
        return [title, *(artist for each in updates for artist in each(moment))]

    return figure, update
