"""The figures of reports, which `ti_flows.plot` draws."""

import io
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image, ImageOps
from ti_flows.batch.choosing import open_all, series_of, units_of
from ti_flows.batch.dataset import open_sweep
from ti_flows.batch.manifest import Manifest
from ti_flows.batch.spread import NOTE, over_seeds
from ti_flows.job.model import Point, Sweep, SweepAxis, spell
from ti_flows.orchestration.scalars import Last
from ti_flows.plot import selection, sheet

MOST_ARRAYS = 6
MOST_POINTS = 25
_SAMPLE = 12
"""Points that stand for a sweep that has more."""
_INCHES = 7.2
"""Prefect shows a report about 700 pixels wide, and at this width the figure's text is as large as the page's."""
_DOTS_PER_INCH = 140


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str


def run_picture(output: str, most_bytes: int) -> Picture | None:
    # On a Dask worker, chunks would be read by the cluster, which would wait for the very thread that draws this.
    series = {name: over_seeds(data) for name, data in open_all(output, chunks=None).items()}
    if not (saved := selection.saved_in(series)):
        return None
    # A series of gauges must not be crowded out by one of many grids.
    by_series = ([name for name, (of, _) in saved.items() if of == each] for each in series)
    kept = list(filter(None, itertools.chain(*itertools.zip_longest(*by_series))))[:MOST_ARRAYS]
    chosen = selection.select(series, [name for name in saved if name in kept])
    note = next(iter(series.values())).attrs.get(NOTE)
    return Picture(_png(chosen, most_bytes), _caption(chosen, saved) + f" They are {note}." * bool(note))


def sweep_picture(
    output: str, manifest: Manifest, lasts: Sequence[tuple[Point, Last]], most_bytes: int
) -> Picture | None:
    """`lasts` are drawn against a param. Curves and snapshots are of fewer points, because each must be told apart."""
    sample = _sample(manifest)
    series = {name: open_sweep(output, sample, name, by_step=True) for name in series_of(output, sample)}
    if not (saved := selection.saved_in(series)):
        return None
    scalars = {name: None for _, last in lasts for name in last.scalars if name in saved}
    names = [*list(scalars)[: MOST_ARRAYS - 2], *[name for name in saved if name not in scalars][:2]]
    chosen = selection.select(series, names)
    chosen = replace(chosen, ends={name: _ends(manifest.sweep, name, lasts) for name in scalars})
    caption = _caption(chosen, saved)
    if len(chosen.points) < manifest.sweep.size:
        caption += f" The curves and the snapshots are of {len(chosen.points)} of the points."
    return Picture(_png(chosen, most_bytes), caption)


def given_picture(png: bytes, caption: str, most_bytes: int) -> Picture:
    return Picture(_fitted(Image.open(io.BytesIO(png)).convert("RGB"), most_bytes), caption)


def _caption(chosen: selection.Selection, saved: Collection[str]) -> str:
    units = {name: units_of(each.array) for name, each in chosen.arrays.items()}
    names = ", ".join(f"{name} ({unit})" if unit else name for name, unit in units.items())
    more = f" The store has {len(saved) - len(units)} more." if len(saved) > len(units) else ""
    timelines = [each.timeline for each in chosen.arrays.values()]
    end = max(each.of(point.index)[1].max(initial=-np.inf) for each in timelines for point in chosen.points)
    return f"Saved up to {timelines[0].spelt(end)}: {names}.{more}"


def _sample(manifest: Manifest) -> Manifest:
    """Opening a point takes milliseconds, which for a whole large sweep would be a minute."""
    sweep = manifest.sweep
    if sweep.size <= MOST_POINTS:
        return manifest
    points, kept = list(sweep.points()), selection.spread(sweep.size, _SAMPLE)
    axis = SweepAxis(sweep.names, tuple(tuple(points[k].values()) for k in kept))
    return replace(manifest, sweep=Sweep((axis,)), folders=tuple(manifest.folders[k] for k in kept))


def _ends(sweep: Sweep, name: str, lasts: Sequence[tuple[Point, Last]]) -> list[selection.End]:
    varying = [each for axis in sweep.axes if len(axis.rows) > 1 for each in axis.names]
    dims = {axis.names[0] if len(axis.names) == 1 else "point": 0 for axis in sweep.axes}
    # If one value of a param is no number, all are drawn as text.
    texts = {each for each in varying for point, _ in lasts if isinstance(point[each], tuple | str)}
    ends = []
    for point, last in lasts:
        params = {each: spell(point[each]) if each in texts else point[each] for each in varying}
        if name in last.scalars:
            ends.append((selection.Point(dims, params, "finished"), last.scalars[name].astype(np.float64)))
    return ends


def _png(chosen: selection.Selection, most_bytes: int) -> bytes:
    figure, _ = sheet.draw(chosen, False, page_width=_INCHES)
    figure.set_dpi(_DOTS_PER_INCH)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return _fitted(ImageOps.expand(Image.frombuffer("RGBA", size, pixels).convert("RGB"), 12, "white"), most_bytes)


def _fitted(image: Image.Image, most_bytes: int) -> bytes:
    while True:
        png = io.BytesIO()
        image.save(png, "PNG")
        if png.tell() <= most_bytes or image.width < 200:
            return png.getvalue()
        # Noise hardly compresses. Fewer colours cost less to the eye than fewer pixels.
        image = image.quantize() if image.mode == "RGB" else _smaller(image)


def _smaller(image: Image.Image) -> Image.Image:
    return image.convert("RGB").resize((image.width * 3 // 4, image.height * 3 // 4), Image.Resampling.LANCZOS)
