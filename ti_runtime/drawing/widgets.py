"""Panels of widgets, in immediate mode: each call adds a row to this frame, and gives what the mouse has made of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image, ImageDraw

from ti_runtime.drawing import lettering
from ti_runtime.drawing.events import Drag, Input, Point

ROW, _MARGIN, _LETTERS = 22, 6, 15  # pixels
_TRACK = 0.55  # of a slider's row; its name has the rest
_Rgb = tuple[int, ...]
_PANEL, _TITLE, _IDLE, _LIT, _WHITE = (16, 16, 20, 225), (41, 74, 122), (45, 62, 90), (66, 140, 235), (255, 255, 255)


class _Box(NamedTuple):
    """In pixels from the top left."""

    left: float
    top: float
    right: float
    bottom: float

    def holds(self, point: Point | None) -> bool:
        return point is not None and self.left <= point[0] < self.right and self.top <= point[1] < self.bottom

    def share(self, begin: float, end: float) -> "_Box":
        width = self.right - self.left
        return self._replace(left=self.left + begin * width, right=self.left + end * width)


@dataclass
class _Panel:
    name: str
    box: _Box  # It grows downwards to hold its rows.
    is_folded: bool
    rows: int = 0
    boxes: list[tuple[_Box, _Rgb]] = field(default_factory=list)
    texts: list[tuple[_Box, str, _Rgb]] = field(default_factory=list)

    def next_row(self) -> _Box:
        self.rows += 1
        top = self.box.top + self.rows * ROW + _MARGIN
        return _Box(self.box.left + _MARGIN, top, self.box.right - _MARGIN, top + (0 if self.is_folded else ROW - 3))

    def label(self, box: _Box, text: str, colour: _Rgb = _WHITE) -> None:
        self.texts.append((box, text, colour))


def _shown(name: str) -> str:
    """What follows ## only tells widgets apart."""
    return str(name).partition("##")[0]


class Widgets:
    def __init__(self, size: tuple[int, int], received: Input) -> None:
        self._size, self._input = size, received
        self._panels: dict[str, _Panel] = {}
        self._open: list[_Panel] = []
        self._folded: set[str] = set()
        self.were_seen = False
        """In a frame that has had no `next_frame`. If one of its panels is begun again, that is for a new frame."""
        self._drag, self._was_over = Drag((0, 0), (0, 0), True), True
        self._click: Point | None = None  # where it began, in the one frame that follows
        self._dragged: tuple[str, int, int] | None = None  # the panel, the row and the slider within it

    def _in_pixels(self, point: Point) -> Point:
        return point[0] * self._size[0], (1 - point[1]) * self._size[1]

    def next_frame(self) -> None:
        """A frame sees one click, so that none is lost when frames are slow."""
        self._panels, self._open, self.were_seen, self._click = {}, [], False, None
        if self._was_over:  # and the last frame has seen where it ended
            self._dragged = None
            if self._input.drags:
                self._drag = self._input.drags.popleft()
                self._click = self._in_pixels(self._drag.begin)
        self._was_over = self._drag.is_over

    def _is_clicked(self, box: _Box) -> bool:
        if found := box.holds(self._click):
            self._click = None
        return found

    def begin(self, name: str, x: float, y: float, width: float, height: float) -> None:
        """In shares of the window, from its top left. A click on the title folds the panel."""
        if self.were_seen and name in self._panels and not self._open:
            self._panels, self.were_seen = {}, False
        if name not in self._panels:
            across, down = self._size
            box = _Box(x * across, y * down, (x + max(width, 0)) * across, (y + max(height, 0)) * down)
            if self._is_clicked(box._replace(bottom=box.top + ROW)):
                self._folded ^= {name}
            self._panels[name] = _Panel(name, box, name in self._folded)
        self._open.append(self._panels[name])

    def end(self) -> None:
        if not self._open:
            raise RuntimeError("end() was called with no panel open: call begin() first")
        self._open.pop()

    def _row(self) -> tuple[_Panel, _Box]:
        if self._open:
            panel = self._open[-1]
        else:
            self.begin("Debug", 0.05, 0.05, min(300 / self._size[0], 0.9), 0)
            panel = self._open.pop()
        return panel, panel.next_row()

    def text(self, text: str, colour: tuple[float, ...] = (1, 1, 1)) -> None:
        for line in text.splitlines() or [""]:
            panel, row = self._row()
            panel.label(row, line, _bytes(colour))

    def button(self, name: str) -> bool:
        panel, row = self._row()
        panel.boxes.append((row, _LIT if row.holds(self._in_pixels(self._input.cursor)) else _TITLE))
        panel.label(row, _shown(name))
        return self._is_clicked(row)

    def checkbox(self, name: str, value: bool) -> bool:
        panel, row = self._row()
        value, square = value != self._is_clicked(row), row._replace(right=row.left + ROW - 3)
        panel.boxes.append((square, _IDLE))
        if value:
            panel.boxes.append((_Box(square.left + 4, square.top + 4, square.right - 4, square.bottom - 4), _LIT))
        panel.label(row._replace(left=square.right), _shown(name))
        return value

    def _slide(
        self, panel: _Panel, track: _Box, number: int, value: float, low: float, high: float, step: float
    ) -> float:
        if self._is_clicked(track):
            self._dragged = panel.name, panel.rows, number
        if self._dragged == (panel.name, panel.rows, number):
            share = (self._in_pixels(self._drag.end)[0] - track.left) / (track.right - track.left or 1)
            moved = min(max(share, 0), 1) * (high - low)
            value = min(low + (round(moved / step) * step if step else moved), max(low, high))
        filled = (value - low) / (high - low or 1)
        panel.boxes += [(track, _IDLE), (track.share(0, min(filled, 1) if filled > 0 else 0), _LIT)]
        panel.label(track, f"{value:.0f}" if step == 1 and float(value).is_integer() else f"{value:.4g}")
        return value

    def slider(self, name: str, value: float, low: float, high: float, step: float = 0) -> float:
        panel, row = self._row()
        panel.label(row.share(_TRACK, 1), _shown(name))
        return self._slide(panel, row.share(0, _TRACK), 0, value, low, high, step)

    def colour(self, name: str, value: tuple[float, ...]) -> tuple[float, ...]:
        panel, row = self._row()
        tracks = [row.share(0.2 * k, 0.2 * k + 0.19) for k in range(3)]
        value = tuple(self._slide(panel, tracks[k], k, value[k], 0, 1, 0.01) for k in range(3))
        panel.boxes.append((row.share(0.6, 0.66), _bytes(value)))
        panel.label(row.share(0.66, 1), _shown(name))
        return value

    def paint(self, picture: Image.Image) -> None:
        for panel in self._panels.values():
            pen, font, box = ImageDraw.Draw(picture, "RGBA"), lettering.font(_LETTERS), panel.box
            title = box._replace(bottom=box.top + ROW)
            boxes: list[tuple[_Box, _Rgb]] = [(title, _TITLE)]
            texts: list[tuple[_Box, str, _Rgb]] = [(title, _shown(panel.name), _WHITE)]
            if not panel.is_folded:
                bottom = max(box.bottom, title.bottom + panel.rows * ROW + 2 * _MARGIN)
                boxes, texts = [(box._replace(bottom=bottom), _PANEL), *boxes, *panel.boxes], texts + panel.texts
            for area, colour in boxes:
                if area.right - area.left >= 1:
                    pen.rectangle((area.left, area.top, area.right - 1, area.bottom - 1), colour)
            for area, text, ink in texts:
                pen.text((area.left + 4, (area.top + area.bottom) / 2), text.replace("\n", " "), ink, font, "lm")


def _bytes(colour: tuple[float, ...]) -> _Rgb:
    return tuple(round(min(part, 1) * 255) if part > 0 else 0 for part in colour)
