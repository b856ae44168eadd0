"""`ti.ui.Window`."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.drawing import arguments, events
from ti_runtime.drawing.events import Event, EventType
from ti_runtime.drawing.frames import Frames
from ti_runtime.ui import constants
from ti_runtime.ui.base import BaseWindow
from ti_runtime.ui.canvas import Canvas
from ti_runtime.ui.imgui import Gui
from ti_runtime.ui.scene import Scene

__all__ = ["Window", "check_ggui_availability"]

_REFRESH_RATE = 60


def check_ggui_availability() -> None:
    """In Taichi it raises without Vulkan. Here windows need nothing."""


def _own_name(key: str) -> str:
    return constants.CAPSLOCK if key == events.CAPSLOCK else key


class Window(BaseWindow):
    """A frame ends with `show`, or with the first drawing after its picture or its depths have been asked for."""

    _path = "ui.Window"

    def __init__(
        self,
        name: str,
        res: Any,
        vsync: bool = False,
        show_window: bool = True,
        fps_limit: float = 1000,
        pos: Any = (100, 100),
    ) -> None:
        (x, y), limit = map(int, arguments.leading(pos, 2, "pos")), arguments.number(fps_limit, "fps_limit")
        self._frames = Frames(name, arguments.resolution(res), show_window, (x, y), rounds=True)
        self._frames.fps_limit = min(limit, _REFRESH_RATE) if vsync else limit
        self._ending = _Ending(self._frames, counts=not show_window)
        self._canvas, self._scene = Canvas(self._frames, self._ending.before_drawing), Scene()
        self.GUI = Gui(self._frames.widgets)
        self.event = Event(constants.PRESS, "")
        """The last that `get_event` found."""

    def get_canvas(self) -> Canvas:
        return self._canvas

    def get_scene(self) -> Scene:
        return self._scene

    def get_gui(self) -> Gui:
        return self.GUI

    def get_window_shape(self) -> tuple[int, int]:
        return self._frames.size

    def _next_event(self, tag: str | EventType | None) -> Event | None:
        if tag not in (None, constants.PRESS, constants.RELEASE, EventType.PRESS, EventType.RELEASE):
            raise ValueError(f"The tag of an event must be ti.ui.PRESS, ti.ui.RELEASE or None, not {tag!r}")
        wanted = [EventType(tag)] if tag else [EventType.PRESS, EventType.RELEASE]
        while event := self._frames.next_event():
            if event.type in wanted and event.key != events.EXIT:
                return replace(event, type=EventType(event.type).value, key=_own_name(event.key))
        return None

    def get_events(self, tag: str | None = None) -> list[Event]:
        """Takes the presses and releases that wait, and gives those of the kind `tag`."""
        return list(iter(lambda: self._next_event(tag), None))

    def get_event(self, tag: str | None = None) -> bool:
        """Whether there was one, which is then in `event`."""
        self.event = (found := self._next_event(tag)) or self.event
        return found is not None

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of them is down."""
        return any(_own_name(key) in keys for key in self._frames.poll().pressed)

    def _completed(self) -> Frames:
        if self._scene._objects:
            self._canvas.scene(self._scene)
        return self._frames

    def _looked_at(self) -> Frames:
        frames = self._completed()
        self._ending.look()
        return frames

    def show(self) -> None:
        self._completed()
        self._ending.show()
        self._scene._take()

    def save_image(self, filename: str | os.PathLike[str]) -> None:
        self._looked_at().picture().save(filename)

    def get_image_buffer_as_numpy(self) -> HostArray:
        """Floats with the axes width, height and RGBA."""
        rows = np.asarray(self._looked_at().picture().convert("RGBA"))
        return np.ascontiguousarray(rows[::-1].swapaxes(0, 1) / np.float32(255))

    def get_depth_buffer_as_numpy(self) -> HostArray:
        """1 at the camera's near plane, and 0 at its far plane and where nothing is."""
        return self._looked_at().look().depths.copy()

    def get_depth_buffer(self, depth: Any) -> None:
        """Fills a field or an ndarray of the window's shape."""
        if not hasattr(depth, "from_numpy"):
            raise TypeError(f"get_depth_buffer fills a field or an ndarray, not a {type(depth).__name__}")
        depth.from_numpy(self.get_depth_buffer_as_numpy())

    def destroy(self) -> None:
        self._frames.close()


class _Ending:
    """Tells when a frame is over. A hidden window of Taichi's cannot `show`, so there a look `counts` as that."""

    def __init__(self, frames: Frames, counts: bool) -> None:
        self._frames, self._counts, self._was_looked_at = frames, counts, False

    def look(self) -> None:
        if self._counts and not self._was_looked_at:
            self._frames.require_a_next_frame()
            self._frames.present()
        self._was_looked_at = self._frames.widgets.were_seen = True

    def before_drawing(self) -> None:
        if self._was_looked_at:
            self._was_looked_at = False
            self._frames.discard()

    def show(self) -> None:
        if not (self._counts and self._was_looked_at):
            self._frames.require_a_next_frame()
            self._frames.present()
        self._was_looked_at = False
        self._frames.begin_next()
