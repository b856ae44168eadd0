"""Draws an array of a few numbers: over time or the steps, and for a sweep also against a swept param."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from ti_flows.plot.panels import Update, padded
from ti_flows.plot.selection import End, Point, Selection, spread
from ti_flows.plot.snapshots import Numbers, Snapshots, span

_MOST_IN_LEGEND = 12
_CONSERVED = 1e-4
"""A quantity that varies by less than this part of its size is drawn level, so that its rounding fills no axis."""
_LETTERS_AN_INCH = 15
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")
_LEGEND: dict[str, Any] = {"fontsize": "small", "frameon": False}


def _colours(count: int) -> list[Any]:
    return list(colormaps["viridis"](np.linspace(0, 0.9, count))) if count > 1 else ["C0"]


def _colours_by_param(part: SubFigure, axes: Axes, name: str, points: Sequence[Point]) -> list[Any]:
    """A colour for each point, with a bar as their key. The values are spaced by rank, which suits any scale."""
    values = sorted({point.params[name] for point in points})
    colours, ticks = _colours(len(values)), spread(len(values), 5)
    bar = part.colorbar(
        ScalarMappable(Normalize(-0.5, len(values) - 0.5), ListedColormap(colours)), ax=axes, label=name
    )
    bar.set_ticks(ticks, labels=[f"{v:.4g}" if isinstance(v := values[k], float) else str(v) for k in ticks])
    by_value = dict(zip(values, colours, strict=True))
    return [by_value[point.params[name]] for point in points]


def _scale(axes: Axes, series: Sequence[tuple[Point, Numbers]]) -> None:
    """The last numbers of a point that failed are often huge, so the others set the scale."""
    sound = [values for point, values in series if point.status != "failed"] or [values for _, values in series]
    finite = np.concatenate([values[np.isfinite(values)] for values in sound])
    size, change = np.abs(finite).max(initial=0), np.ptp(finite) if finite.size else 0
    if finite.size > 1 and change < _CONSERVED * size:
        axes.set_ylim(finite[0] - size / 10, finite[0] + size / 10)
        note = f"constant to {change / size:.0e} of its value".replace("e-0", "e-") if change else "constant"
        axes.text(0.98, 0.95, note, transform=axes.transAxes, ha="right", va="top", color="0.35")
    else:
        axes.set_ylim(*padded(*span(sound)))
    axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-3, 5))
    axes.grid(color="0.92")
    axes.set_axisbelow(True)


def _with_bounds(means: Sequence[End], spreads: Sequence[End]) -> Sequence[End]:
    pairs = zip(means, spreads, strict=False)
    return [(point, mean + side * apart) for (point, mean), (_, apart) in pairs for side in (-1, 1)] or means


def _by_interest(point: Point) -> list[str]:
    """The swept params, with the seed last."""
    return sorted(point.params, key=lambda name: name == "seed")


def _is_geometric(values: Sequence[Any]) -> bool:
    """Whether these are more evenly spread on a log scale, by a clear margin."""
    distinct = sorted(set(values))
    if len(distinct) < 3 or isinstance(distinct[0], str) or not 0 < 30 * distinct[0] < distinct[-1]:
        return False
    return bool(np.median(distinct) < distinct[-1] / 4)


def _against_param(part: SubFigure, axes: Axes, ends: Sequence[End], spreads: Sequence[End] = ()) -> None:
    """One swept param runs across. Each combination of the others is a line, or if there are many, a colour."""
    name, *others = _by_interest(ends[0][0])
    crossed = [other for other in others if _dim(ends[0][0], other) != _dim(ends[0][0], name)]
    lines: dict[str, list[End]] = {}
    for point, last in sorted(ends, key=lambda end: end[0].params[name]):
        lines.setdefault(", ".join(f"{other}={point.params[other]}" for other in crossed), []).append((point, last))
    across = [point.params[name] for point, _ in ends]
    if len(lines) <= _MOST_IN_LEGEND // 2:
        for k, (label, members) in enumerate(lines.items()):
            drawn = axes.plot(
                [point.params[name] for point, _ in members], [last for _, last in members], marker="o",
                markersize=4 if len(members) <= 50 else 1.5, linewidth=1, color=f"C{k}" if crossed else "0.3",
            )  # fmt: skip
            drawn[0].set_label(label)
            own = {id(point): last for point, last in members}
            for point, spread_there in (each for each in spreads if id(each[0]) in own):
                places = [point.params[name]] * len(spread_there)
                axes.errorbar(places, own[id(point)], spread_there, fmt="none", color=drawn[0].get_color(), linewidth=1)
            for line, dashes in zip(drawn, _DASHES, strict=False):
                line.set_linestyle(dashes)
        if len(lines) > 1:
            axes.legend(**_LEGEND)
    else:
        colours = _colours_by_param(part, axes, crossed[0], [point for point, _ in ends])
        for column, marker in zip(np.transpose([last for _, last in ends]), "o^sD", strict=False):
            axes.scatter(across, column, 16 if len(ends) <= 200 else 6, colours, marker=marker, linewidths=0)
    if _is_geometric(across):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")  # The default is mathematical text, which is switched off.
        axes.tick_params(which="minor", labelbottom=False)
    axes.set_xlabel(name)
    _scale(axes, _with_bounds(ends, spreads))


def _dim(point: Point, name: str) -> str:
    """The params of a zip or a table share one."""
    return name if name in point.index else "point"


def _over_time(
    part: SubFigure, axes: Axes, moments: Sequence[Numbers], series: Sequence[End], spreads: Sequence[End]
) -> None:
    """`spreads` are drawn as bands about the curves."""
    points, width = [point for point, _ in series], series[0][1].shape[1]
    is_listed = len(points) <= _MOST_IN_LEGEND
    colours = _colours(len(points)) if is_listed else _colours_by_param(part, axes, _by_interest(points[0])[0], points)
    for (_, history), (_, apart), own, colour in zip(series, spreads, moments, colours, strict=False):
        for k, (low, high) in enumerate(zip((history - apart).T, (history + apart).T, strict=True)):
            axes.fill_between(own, low, high, color=colour if len(points) > 1 else f"C{k}", alpha=0.2, linewidth=0)
    for (point, history), own, colour in zip(series, moments, colours, strict=True):
        saved = np.isfinite(history).any(axis=1)  # Points of a sweep may have been saved at different steps.
        for k, column in enumerate(history[saved].T if len(points) > 1 else history.T):
            style: dict[str, Any] = {"label": f"[{k}]"}
            if len(points) > 1:
                style = {"label": None if k else point.label, "color": colour, "linestyle": _DASHES[k], "linewidth": 1}
            across = own[saved] if len(points) > 1 else own
            axes.plot(across, column, marker="." if len(own) <= 30 else "", **style)
    if width > 1 and len(points) > 1:
        keys = [Line2D([], [], color="0.3", linestyle=dashes, label=f"[{k}]") for k, dashes in enumerate(_DASHES)]
        axes.legend(handles=keys[:width], **_LEGEND)
    elif width > 1:
        axes.legend(ncols=width, **_LEGEND)
    _scale(axes, _with_bounds(series, spreads))


def _last(point: Point, history: Numbers) -> Numbers:
    """A finished point's own last values. One that has not got that far has none."""
    saved = history[~np.isnan(history).all(axis=1)]
    return saved[-1] if len(saved) and point.status == "finished" else np.full(history.shape[1], np.nan)


def draw_scalars(
    part: SubFigure, array: Snapshots, selection: Selection, animated: bool, *, has_legend: bool
) -> Update:
    """The points have the same colours in every array's part, so one legend of them is enough."""
    points, timeline = selection.points, array.timeline
    over_time, *beside = part.subplots(1, 1 + (len(points) > 1), squeeze=False)[0]
    moments, histories = zip(*map(array.history, points), strict=True)
    series = list(zip(points, histories, strict=True))
    spreads = [(point, array.spread.history(point)[1]) for point in points] if array.spread else []
    _over_time(part, over_time, moments, series, spreads)
    over_time.set(xlabel=timeline.label, ylabel=array.label + " \N{PLUS-MINUS SIGN} std" * bool(spreads))
    if not timeline.has_clock:
        over_time.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if has_legend and 1 < len(points) <= _MOST_IN_LEGEND:
        letters = max(len(point.label) for point in points) + 8
        columns = max(int(_LETTERS_AN_INCH * part.bbox.width / part.dpi / letters), 1)
        part.legend(*over_time.get_legend_handles_labels(), loc="outside lower center", ncols=columns, **_LEGEND)
    if beside:
        ends = selection.ends.get(array.name)
        lasts, last_spreads = (
            [(point, _last(point, history)) for point, history in each] for each in (series, spreads)
        )
        _against_param(part, beside[0], ends or lasts, last_spreads)
        beside[0].set_ylabel(f"last {array.label}")
    cursor = over_time.axvline(np.mean(over_time.get_xlim()), color="0.5", linewidth=1, visible=animated)

    def update(moment: float) -> list[Artist]:
        cursor.set_xdata([moment])
        return [cursor]

    return update
