"""`ti.GUI`: a window for pictures in two dimensions."""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.base.colours import hex_to_rgb, rgb_to_hex
from ti_runtime.drawing import arguments, events, plots
from ti_runtime.drawing.arguments import Rows, each, leading, number
from ti_runtime.drawing.events import EventType
from ti_runtime.drawing.frames import Frames, switch
from ti_runtime.drawing.held import Held
from ti_runtime.drawing.raster import Raster, require_within
from ti_runtime.drawing.widgets import ROW
from ti_runtime.ui.base import BaseWindow

__all__ = ["GUI", "hex_to_rgb", "rgb_to_hex"]

_WHITE = 0xFFFFFF
_PANEL_PIXELS = 220


def _colour(color: Any) -> tuple[float, ...]:
    try:
        return hex_to_rgb(int(color))
    except (TypeError, ValueError):
        raise ValueError(f"A colour must be a number such as 0x956333, not {color!r}. See ti.rgb_to_hex.") from None


def _rgb(colours: HostArray) -> HostArray:
    return np.stack(hex_to_rgb(colours.astype(np.int64).ravel()), -1)


def _points(**sources: Any) -> list[Rows]:
    found = [Rows(source, name, (2,)) for name, source in sources.items()]
    if len({rows.count for rows in found}) > 1:
        counts = " and ".join(str(rows.count) for rows in found)
        raise ValueError(f"{' and '.join(sources)} must have equally many points, not {counts}")
    return found


def _one(point: Any, what: str) -> list[tuple[float, ...]]:
    return [leading(point, 2, what)]


@dataclass
class WidgetValue:
    """What a slider or a label shows."""

    value: float


class GUI(BaseWindow):
    """Points run from (0, 0) at the bottom left to (1, 1). Radii are in pixels, and colours are 0xRRGGBB.

    Wherever many things are drawn, the radius and the colour are one number or an array with one for each.
    """

    SHIFT, ALT, CTRL, CAPSLOCK = events.SHIFT, events.ALT, events.CTRL, events.CAPSLOCK
    ESCAPE, RETURN, TAB, BACKSPACE, SPACE = events.ESCAPE, events.RETURN, events.TAB, events.BACKSPACE, events.SPACE
    UP, DOWN, LEFT, RIGHT = events.UP, events.DOWN, events.LEFT, events.RIGHT
    LMB, MMB, RMB, MOVE, WHEEL, EXIT = events.LMB, events.MMB, events.RMB, events.MOVE, events.WHEEL, events.EXIT
    MOTION, PRESS, RELEASE = EventType.MOTION, EventType.PRESS, EventType.RELEASE
    Event, WidgetValue = events.Event, WidgetValue
    _path = "GUI"

    def __init__(
        self,
        name: str = "Taichi",
        res: Any = 512,
        background_color: int = 0,
        show_gui: bool = True,
        fullscreen: bool = False,
        fast_gui: bool = False,
    ) -> None:
        self.name, self.res, self.fast_gui = name, arguments.resolution(res), fast_gui
        self.background_color = background_color
        self.event: events.Event | None = None
        colour = _colour(background_color)
        self._frames = Frames(name, self.res, show_gui, fullscreen=switch("TI_GUI_FULLSCREEN", fullscreen))
        self._frames.background = colour
        self._image: Held | None = None  # of this frame
        self._widgets: list[tuple[str, Any, tuple[float, ...]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._frames.close()

    @property
    def frame(self) -> int:
        """How many have been shown."""
        return self._frames.count

    @frame.setter
    def frame(self, count: int) -> None:
        self._frames.count = count

    @property
    def fps_limit(self) -> float | None:
        """It holds only on a display."""
        return self._frames.fps_limit

    @fps_limit.setter
    def fps_limit(self, limit: float | None) -> None:
        self._frames.fps_limit = None if limit is None else number(limit, "fps_limit")

    @property
    def key_pressed(self) -> set[str]:
        return self._frames.poll().pressed

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"background_color": self.background_color}

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore(state)
        self.background_color = state["background_color"]

    def clear(self, color: int | None = None) -> None:
        self._frames.background = _colour(self.background_color if color is None else color)
        self._frames.discard()
        self._image = None

    def set_image(self, img: Any) -> None:
        """Of the window's size, with 1 to 4 channels. Floats run from 0 to 1, unsigned integers over their range."""
        held = arguments.colour_image(img)
        if held.shape[:2] != self.res:
            raise _ResolutionError(f"Image resolution does not match GUI resolution: {held.shape[:2]} for {self.res}")
        self._cover_with(held)

    def _cover_with(self, held: Held) -> None:
        self._frames.discard()
        self._image = held
        self._frames.draw(lambda raster: raster.image(held.read()), held.size)

    def get_image(self) -> HostArray:
        """What has been drawn since the last `show`, as floats with the axes width, height and RGBA."""
        return self._frames.look().pixels.copy()

    def contour(self, scalar_field: Any, normalize: bool = False) -> None:
        held = arguments.image(scalar_field, [1])
        self._frames.discard()
        self._frames.draw(lambda raster: plots.contour(raster, held.read(), "plasma", normalize), held.size)

    def _stroke(self, begin: tuple[float, ...], end: tuple[float, ...], radius: Any, color: Any) -> None:
        size, colour = number(radius, "radius"), _colour(color)
        self._frames.draw(lambda raster: raster.strokes(np.array([begin]), np.array([end]), size, colour))

    def circle(self, pos: Any, color: int = _WHITE, radius: float = 1) -> None:
        x, y = leading(pos, 2, "pos")
        centre = x + 0.5 / self.res[0], y + 0.5 / self.res[1]  # as in Taichi, where it is on a pixel and not a corner
        self._stroke(centre, centre, radius, color)

    def circles(
        self, pos: Any, radius: Any = 1, color: Any = _WHITE, palette: Any = None, palette_indices: Any = None
    ) -> None:
        (points,) = _points(pos=pos)
        radii, choices = each(radius, "radius", points.count), None
        if palette is None:
            colours = each(color, "color", points.count)
        elif palette_indices is None:
            raise ValueError("palette must be used together with palette_indices")
        else:
            colours, choices = Held(palette, "palette"), each(palette_indices, "palette_indices", points.count)

        def step(raster: Raster) -> None:
            centres, rgb = points.rows() + np.divide(0.5, raster.size), _rgb(colours.read())
            if choices:
                chosen = choices.read().ravel().astype(np.intp)
                require_within(chosen, len(rgb), "colours in the palette")
                rgb = rgb[chosen]
            raster.strokes(centres, centres, radii.read().ravel(), rgb)

        self._frames.draw(step, points.size)

    def line(self, begin: Any, end: Any, radius: float = 1, color: int = _WHITE) -> None:
        self._stroke(leading(begin, 2, "begin"), leading(end, 2, "end"), radius, color)

    def lines(self, begin: Any, end: Any, radius: Any = 1, color: Any = _WHITE) -> None:
        a, b = _points(begin=begin, end=end)
        radii, colours = each(radius, "radius", a.count), each(color, "color", a.count)
        self._frames.draw(
            lambda raster: raster.strokes(a.rows(), b.rows(), radii.read().ravel(), _rgb(colours.read())), 2 * a.size
        )

    def rect(self, topleft: Any, bottomright: Any, radius: float = 1, color: int = _WHITE) -> None:
        (left, top), (right, bottom) = leading(topleft, 2, "topleft"), leading(bottomright, 2, "bottomright")
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        for k in range(4):
            self._stroke(corners[k - 1], corners[k], radius, color)

    def triangle(self, a: Any, b: Any, c: Any, color: int = _WHITE) -> None:
        self.triangles(_one(a, "a"), _one(b, "b"), _one(c, "c"), color)

    def triangles(self, a: Any, b: Any, c: Any, color: Any = _WHITE) -> None:
        corners = _points(a=a, b=b, c=c)
        colours = each(color, "color", count := corners[0].count)

        def step(raster: Raster) -> None:
            points = np.concatenate([corner.rows() for corner in corners])
            rgb = np.tile(np.broadcast_to(_rgb(colours.read()), (count, 3)), (3, 1))
            raster.faces(points, np.arange(3 * count).reshape(3, count).T, rgb)

        self._frames.draw(step, 6 * count)

    def arrow(self, orig: Any, direction: Any, radius: float = 1, color: int = _WHITE, **shape: float) -> None:
        self.arrows(_one(orig, "orig"), _one(direction, "direction"), radius, color, **shape)

    def arrows(
        self, orig: Any, direction: Any, radius: Any = 1, color: Any = _WHITE, tip_scale: float = 0.2, angle: float = 45
    ) -> None:
        """The barbs are `tip_scale` as long as the shaft, at `angle` degrees to it."""
        origins, directions = _points(orig=orig, direction=direction)
        radii, colours = each(radius, "radius", origins.count), each(color, "color", origins.count)
        head = number(tip_scale, "tip_scale"), number(angle, "angle")

        def step(raster: Raster) -> None:
            begin, end = plots.arrows(origins.rows(), directions.rows(), *head)
            sizes, numbers = (np.tile(held.first(origins.count), 3) for held in (radii, colours))
            raster.strokes(begin, end, sizes, _rgb(numbers))

        self._frames.draw(step, 2 * origins.size)

    def point_field(self, radius: Any, color: Any = _WHITE, bound: float = 0.5) -> None:
        """A circle for each element of a table of radii."""
        self.circles(plots.grid(arguments.image(radius, [1]).shape, bound), radius, color)

    def arrow_field(
        self, direction: Any, radius: Any = 1, color: Any = _WHITE, bound: float = 0.5, **shape: float
    ) -> None:
        """An arrow for each element of a table of vectors."""
        self.arrows(plots.grid(arguments.image(direction, [2]).shape, bound), direction, radius, color, **shape)

    def vector_field(self, vector_field: Any, arrow_spacing: int = 5, color: int = _WHITE) -> None:
        """An arrow for one cell in `arrow_spacing` along each axis. The longest vector spans a tenth of the window."""
        held, colour, spacing = arguments.image(vector_field, (2, 3)), _colour(color), arguments.spacing(arrow_spacing)
        self._frames.draw(
            lambda raster: raster.strokes(*plots.arrows(*plots.sampled(held.read(), spacing, 0.1), 0.2, 45), 1, colour),
            held.size,
        )

    def text(self, content: Any, pos: Any, font_size: float = 15, color: int = _WHITE) -> None:
        """`pos` is its top left corner."""
        settings = str(content), leading(pos, 2, "pos"), number(font_size, "font_size"), _colour(color)
        self._frames.draw(lambda raster: raster.text(*settings))

    def slider(self, text: str, minimum: float, maximum: float, step: float = 1) -> Any:
        """Gives an object whose `value` follows the mouse. As in Taichi, it moves smoothly, whatever the `step`."""
        limits = number(minimum, "minimum"), number(maximum, "maximum")
        self._widgets.append((text, widget := WidgetValue(limits[0]), limits))
        return widget

    def label(self, text: str) -> Any:
        """Gives an object whose `value` is shown beside the text."""
        self._widgets.append((text, widget := WidgetValue(0.0), ()))
        return widget

    def button(self, text: str, event_name: str | None = None) -> str:
        """Gives the key of the event that a click sends."""
        self._widgets.append((text, key := event_name or f"WidgetButton_{text}", ()))
        return key

    def _run_widgets(self) -> None:
        panel, width = self._frames.widgets, min(_PANEL_PIXELS / self.res[0], 1)
        panel.begin("Controls", 1 - width, 0, width, ROW / self.res[1])
        for text, widget, limits in self._widgets:
            if limits:
                widget.value = panel.slider(text, widget.value, *limits)
            elif isinstance(widget, WidgetValue):
                panel.text(f"{text}: {widget.value:.6g}")
            elif panel.button(text):
                self._frames.input.events.append(events.Event(self.PRESS, widget, self._frames.input.cursor))
        panel.end()

    def show(self, file: str | os.PathLike[str] | None = None) -> None:
        """Ends the frame, and saves it without the widgets if a `file` is named.

        The next frame begins blank or, under `fast_gui`, with the last image.
        """
        self._frames.require_a_next_frame()
        if file:
            self._frames.picture(with_widgets=False).save(file)
        if self._widgets:
            self._run_widgets()
        self._frames.present()
        self._frames.begin_next()
        image = self._image
        self.clear()
        if image and self.fast_gui:
            image.let_go()  # or the next kernel would have every frame read
            self._cover_with(image)

    def get_events(self, *e_filter: Any) -> Iterator[events.Event]:
        """Takes the events that wait. With a filter, it gives those whose type, key or pair of both is in it."""
        wanted = [tuple(each) if isinstance(each, list) else each for each in e_filter]
        while event := self._frames.next_event():
            if not wanted or any(each in wanted for each in (event.type, event.key, (event.type, event.key))):
                if event.key == self.EXIT and self.EXIT in wanted:
                    self._frames.note_the_end_is_known()
                yield event

    def get_event(self, *e_filter: Any) -> bool:
        """Whether there was one, which is then in `event`."""
        if found := next(self.get_events(*e_filter), None):
            self.event = found
        return found is not None

    def has_key_event(self) -> bool:
        return bool(self._frames.poll().events)

    def get_key_event(self) -> events.Event:
        """Waits for the next event. Off screen none can come, so it gives `EXIT`."""
        while not (event := self._frames.next_event()):
            if not self._frames.screen or self._frames.screen.was_closed:
                return events.Event(self.PRESS, self.EXIT)
            time.sleep(0.005)
        return event

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of them is down."""
        return not self.key_pressed.isdisjoint(keys)


class _ResolutionError(ValueError, AssertionError):
    """Taichi asserts here."""


def imshow(img: Any, title: str = "imshow") -> None:
    """Shows an image until Escape is pressed or the window is closed. Off screen it is one frame."""
    pixels = arguments.colour_image(img).read()
    with GUI(title, pixels.shape[:2]) as gui:
        while gui.running and not gui.get_event(GUI.ESCAPE):
            gui.set_image(pixels)
            gui.show()
            gui.running = gui._frames.screen is not None
