"""Small pictures of a store's arrays for the report: the first, the middle and the last snapshot side by side."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from ti_flows import store
from ti_flows.store.layout import ArraySpec

SIDE = 160
GAP = 8
MOST_ARRAYS = 6
MOST_DOTS = 20_000
_BLANK = 255
_STOPS = np.array([(20, 20, 70), (50, 80, 170), (40, 170, 170), (170, 220, 90), (255, 245, 160)])
_RAMP = np.stack([np.interp(np.linspace(0, 4, _BLANK), range(5), channel) for channel in _STOPS.T], axis=1)
_PALETTE = np.vstack([_RAMP, (245, 245, 245)]).astype(np.uint8).tobytes()
_INK = 64


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str


def pictures(output: str) -> list[Picture]:
    head = store.read_head(output)
    if head is None or not head.series.count or "step" not in head.variables:
        return []
    steps = np.asarray(store.open_series_array(output, "step")[:])
    names = [name for name, spec in head.variables.items() if name != "step" and 0 not in spec.shape[1:]]
    return [
        _picture(name, store.open_series_array(output, name), steps, head.variables[name])
        for name in names[:MOST_ARRAYS]
    ]


def _picture(name: str, array: Any, steps: NDArray[Any], spec: ArraySpec) -> Picture:
    shape = [n for n in array.shape[1:] if n > 1]
    if not shape or (len(shape) == 1 and shape[0] <= 4):
        stride = -(-len(steps) // 2000)
        values = np.asarray(array[::stride], float).reshape(len(steps[::stride]), -1)
        frames, when = [_lines(values.T, _span([values]), 3 * SIDE + 2 * GAP)], f"from step 0 to {steps[-1]:,}"
        low, high = _span([values])
    else:
        rows = sorted({0, len(steps) // 2, len(steps) - 1})
        when = f"at step{'s' if len(rows) > 1 else ''} {', '.join(str(steps[row]) for row in rows)}"
        samples = [_sample(array, row) for row in rows]
        low, high = span = _span(samples)
        if len(shape) == 1:
            frames = [_lines(sample[None], span, SIDE) for sample in samples]
        elif _is_particles(shape):
            frames = [_dots(sample, span) for sample in samples]
        else:
            x_first = spec.dims[1:3] == ("x", "y")
            frames = [_grid(np.rot90(sample) if x_first else sample, span) for sample in samples]
    sheet = _canvas(sum(frame.width + GAP for frame in frames) - GAP, frames[0].height)
    for index, frame in enumerate(frames):
        sheet.paste(frame, (index * (frame.width + GAP), 0))
    png = io.BytesIO()
    sheet.save(png, "PNG")
    return Picture(png.getvalue(), f"{name} {when}, between {low:.4g} and {high:.4g} {spec.units or ''}".rstrip())


def _is_particles(shape: list[int]) -> bool:
    return len(shape) == 2 and shape[1] <= 3


def _sample(array: Any, row: int) -> NDArray[np.float64]:
    """Only as much of a snapshot as shows: a grid's middle slice, thinned, with the size of each small element."""
    shape = [n for n in array.shape[1:] if n > 1]
    if _is_particles(shape):
        return np.asarray(array[row, :: -(-array.shape[1] // MOST_DOTS)], float).reshape(-1, shape[1])[:, :2]
    index: list[int | slice] = []
    for extent in array.shape[1:]:
        kept = sum(isinstance(axis, slice) for axis in index)
        if extent == 1 or (kept >= 2 and extent > 9):
            index.append(extent // 2)
        else:
            index.append(slice(None, None, -(-extent // (SIDE if len(shape) > 1 else 4 * SIDE))))
    values = np.asarray(array[(row, *index)], float)
    with np.errstate(over="ignore"):
        return values if values.ndim <= 2 else np.sqrt((values**2).sum(axis=tuple(range(2, values.ndim))))


def _span(samples: list[NDArray[np.float64]]) -> tuple[float, float]:
    finite = np.concatenate([sample[np.isfinite(sample)] for sample in samples])
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _scaled(values: NDArray[np.float64], span: tuple[float, float]) -> NDArray[np.float64]:
    """From 0 to 1, and NaN for what is not finite."""
    with np.errstate(all="ignore"):
        scaled = (values - span[0]) / (span[1] - span[0]) if span[1] > span[0] else values * 0 + 0.5
    return np.where(np.isfinite(scaled), scaled, np.nan)


def _canvas(width: int, height: int) -> Image.Image:
    image = Image.new("P", (width, height), _BLANK)
    image.putpalette(_PALETTE)
    return image


def _grid(values: NDArray[np.float64], span: tuple[float, float]) -> Image.Image:
    levels = np.nan_to_num(_scaled(values, span) * (_BLANK - 1), nan=_BLANK).astype(np.uint8)
    height, width = (max(round(SIDE * n / max(levels.shape)), GAP) for n in levels.shape)
    image = Image.fromarray(levels)
    image.putpalette(_PALETTE)
    return image.resize((width, height), Image.Resampling.NEAREST)


def _dots(positions: NDArray[np.float64], span: tuple[float, float]) -> Image.Image:
    image = _canvas(SIDE, SIDE)
    draw, radius = ImageDraw.Draw(image), 2 if len(positions) < 200 else 0
    for x, y in _scaled(positions[np.isfinite(positions).all(axis=1)], span) * (SIDE - 5) + 2:
        draw.rectangle((x - radius, SIDE - y - radius, x + radius, SIDE - y + radius), _INK)
    return image


def _lines(rows: NDArray[np.float64], span: tuple[float, float], width: int) -> Image.Image:
    image = _canvas(width, SIDE // 2)
    draw = ImageDraw.Draw(image)
    for index, row in enumerate(_scaled(rows, span)):
        across, down = np.linspace(0, width - 1, len(row)), (1 - row) * (image.height - 5) + 2
        points = [(x, y) for x, y in zip(across, down, strict=True) if np.isfinite(y)]
        draw.line(points + points[-1:], (_INK + 45 * index) % 200, 2)
    return image
