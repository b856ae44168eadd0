"""The frames of one window. Drawing only makes a list of steps, which are taken if somebody looks at the frame."""

import os
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.drawing import events
from ti_runtime.drawing.events import Event, EventType, Input
from ti_runtime.drawing.loading import is_loading
from ti_runtime.drawing.raster import Colour, Raster
from ti_runtime.drawing.recording import Recording
from ti_runtime.drawing.screen import NoScreen, Screen
from ti_runtime.drawing.widgets import Widgets
from ti_runtime.runtime.aside import JOBS
from ti_runtime.runtime.logs import LOGGER

Step = Callable[[Raster], None]

_MOST_NUMBERS = 1 << 27  # that steps may hold, in a program that draws on and on without showing
_STEP_NUMBERS = 256  # what a step itself counts as
_GRACE = 5  # frames in which a program can wind up after its window has ended


def switch(name: str, default: bool) -> bool:
    if (text := os.environ.get(name, "")) not in ("", "0", "1"):
        raise ValueError(f"{name} must be 0 or 1, not {text!r}")
    return text == "1" if text else bool(default)


def _most_frames() -> int | None:
    text = os.environ.get("TI_MAX_FRAMES", "").strip()
    if text and not (text.isdecimal() and int(text)):
        raise ValueError(f"TI_MAX_FRAMES must be a positive whole number, not {text!r}")
    return int(text) if text else None


@cache
def _say_once(reason: str) -> None:
    LOGGER.warning(
        "%s, so windows run off screen. TI_FRAMES=FOLDER or TI_FRAMES=FILE.mp4 saves their frames, "
        "and TI_MAX_FRAMES=N ends them.",
        reason,
    )


class Frames:
    def __init__(
        self,
        title: str,
        size: tuple[int, int],
        wants_screen: bool,
        position: tuple[int, int] | None = None,
        fullscreen: bool = False,
        rounds: bool = False,
    ) -> None:
        self.title, self.size, self._rounds = str(title), size, rounds
        self.count = 0
        self.background: Colour = (0.0, 0.0, 0.0)
        self.fps_limit: float | None = 60
        self.is_stopped = False  # by the program
        self.input = Input()
        self.widgets = Widgets(size, self.input)
        self._steps: list[Step] = []
        self._numbers, self._is_blank = 0, True
        self._most, self._late_shows, self._knows_the_end, self._told_of_exit = _most_frames(), 0, False, False
        self._saves_to = Path(os.path.abspath(target)) if (target := os.environ.get("TI_FRAMES")) else None
        self._recording: Recording | None = None
        self._is_closed = False
        self.screen: Screen | None = None
        if switch("TI_GUI_SHOW", wants_screen) and not JOBS.is_visiting:
            try:
                self.screen = Screen(self.title, size, position, fullscreen, self.input)
            except NoScreen as reason:
                _say_once(str(reason))

    @cached_property
    def _raster(self) -> Raster:
        return Raster(self.size)

    def draw(self, step: Step, numbers: int = 0) -> None:
        """The step holds that many `numbers`."""
        if self._numbers > _MOST_NUMBERS:
            self.look()
        self._steps.append(step)
        self._numbers += numbers + _STEP_NUMBERS

    def discard(self) -> None:
        """Forgets all that has been drawn."""
        self._steps, self._numbers, self._is_blank = [], 0, True

    def look(self) -> Raster:
        raster, steps, self._steps, self._numbers = self._raster, self._steps, [], 0
        if self._is_blank:
            raster.clear(self.background)
            raster.depths.fill(0)
            self._is_blank = False
        with np.errstate(all="ignore"):  # A simulation that has blown up is drawn without what is not finite.
            for step in steps:
                step(raster)
        return raster

    def picture(self, with_widgets: bool = True) -> Image.Image:
        picture = self.look().picture(self._rounds)
        if with_widgets:
            self.widgets.paint(picture)
        return picture

    @property
    def _has_ended(self) -> bool:
        """From outside the program."""
        is_over = self._most is not None and self.count >= self._most
        return is_over or is_loading.get() or bool(self.screen and self.screen.was_closed)

    @property
    def running(self) -> bool:
        self.note_the_end_is_known()
        return not (self._has_ended or self.is_stopped or self._is_closed)

    def note_the_end_is_known(self) -> None:
        """The program has asked, so if the window has ended it can be trusted to leave its loop."""
        self._knows_the_end |= self._has_ended and not is_loading.get()

    def poll(self) -> Input:
        if self.screen:
            self.screen.poll()
        return self.input

    def next_event(self) -> Event | None:
        """A window that has ended says so once in each frame."""
        if self.input.events or self.poll().events:
            return self.input.events.popleft()
        if self._has_ended and not self._told_of_exit:
            self._told_of_exit = True
            return Event(EventType.PRESS, events.EXIT, self.input.cursor)
        return None

    def require_a_next_frame(self) -> None:
        """Ends a program whose loop goes on after its window has ended. A job ends by its own rules."""
        if not self._has_ended:
            return
        self._late_shows += 1
        if is_loading.get():
            if self._late_shows > _GRACE:
                raise TaichiRuntimeError(
                    "This file shows frame after frame while the job loads it. "
                    'Put that loop under `if __name__ == "__main__":`, and name what it calls in `step`.'
                )
            return
        may_wind_up = self._knows_the_end or (self.screen and self.screen.was_closed)
        if not JOBS.is_visiting and (self._late_shows > _GRACE or not may_wind_up):
            self.close()
            raise SystemExit(0)

    def present(self) -> None:
        """Counts the frame, and gives it to the screen and the recording."""
        if (self.screen or self._saves_to) and not (self._has_ended or self._is_closed):
            picture = self.picture()
            if self._saves_to:
                self._recording = self._recording or Recording(self._saves_to, self.size)
                self._recording.add(self.count, picture)
            if self.screen:
                self.screen.present(picture, self.fps_limit)
        self.count += 1
        self._told_of_exit = False
        if self._recording and self._has_ended:
            self._recording.close()

    def begin_next(self) -> None:
        self.poll()
        self.discard()
        self.widgets.next_frame()

    def close(self) -> None:
        self._is_closed = True
        if self.screen:
            self.screen.close()
            self.screen = None
        if self._recording:
            self._recording.close()
