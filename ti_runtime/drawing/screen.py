"""A window on the display, through pygame."""

import os
import sys
import weakref
from functools import cache
from typing import Any

from PIL import Image

from ti_runtime.drawing import events
from ti_runtime.drawing.events import EventType, Input

_KEYS = {
    "shift": events.SHIFT, "alt": events.ALT, "ctrl": events.CTRL, "caps lock": events.CAPSLOCK,
    "escape": events.ESCAPE, "return": events.RETURN, "enter": events.RETURN, "tab": events.TAB,
    "backspace": events.BACKSPACE, "space": events.SPACE,
}  # fmt: skip
_BUTTONS = {1: events.LMB, 2: events.MMB, 3: events.RMB}
_NOTCH = 120

# The process has one queue of events, for all its windows.
_screens: weakref.WeakValueDictionary[int, "Screen"] = weakref.WeakValueDictionary()


class NoScreen(Exception):
    """Its text is the reason."""


@cache
def _pygame() -> Any:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise NoScreen("There is no display")
    for name in ("PYGAME_HIDE_SUPPORT_PROMPT", "SDL_NO_SIGNAL_HANDLERS", "SDL_MOUSE_FOCUS_CLICKTHROUGH"):
        os.environ.setdefault(name, "1")
    try:
        import pygame
    except ImportError:
        pygame = None  # type: ignore[assignment]
    if not hasattr(pygame, "Window"):
        raise NoScreen("A window on the display needs pygame-ce, which the extra `gui` installs")
    try:
        pygame.display.init()
    except pygame.error as error:
        raise NoScreen(f"The display cannot be opened ({error})") from None
    if pygame.display.get_driver() in ("dummy", "offscreen"):
        pygame.display.quit()
        raise NoScreen("The display cannot be opened")
    return pygame


def _key_name(name: str) -> str:
    """Taichi's, for pygame's."""
    name = name.removeprefix("left ").removeprefix("right ")
    return _KEYS.get(name) or (name if len(name) == 1 else name.title().replace(" ", "_"))


class Screen:
    def __init__(
        self, title: str, size: tuple[int, int], position: tuple[int, int] | None, fullscreen: bool, received: Input
    ) -> None:
        self._pygame = pygame = _pygame()
        try:
            place = position or pygame.WINDOWPOS_CENTERED
            self._window = pygame.Window(title, size, place, fullscreen_desktop=fullscreen)
        except pygame.error as error:
            raise NoScreen(f"A window cannot be opened ({error})") from None
        self._title, self._input, self._clock, self._titled_at = title, received, pygame.time.Clock(), 0
        self.was_closed = False  # by the user
        _screens[self._window.id] = self

    def present(self, picture: Image.Image, fps_limit: float | None) -> None:
        pygame, surface = self._pygame, self._window.get_surface()
        frame = pygame.image.frombuffer(picture.tobytes(), picture.size, "RGB")
        is_scaled = picture.size != surface.get_size()
        surface.blit(pygame.transform.smoothscale(frame, surface.get_size()) if is_scaled else frame, (0, 0))
        self._window.flip()
        self._clock.tick(fps_limit or 0)
        if (fps := self._clock.get_fps()) and (second := pygame.time.get_ticks() // 1000) != self._titled_at:
            self._window.title, self._titled_at = f"{self._title} ({fps:.1f} FPS)", second

    def poll(self) -> None:
        for event in self._pygame.event.get():
            window = getattr(event, "window", None)
            for screen in list(_screens.values()):
                if screen._window is window:
                    screen._receive(event)

    def _receive(self, event: Any) -> None:
        pygame, received = self._pygame, self._input
        if event.type in (pygame.MOUSEMOTION, pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP):
            (x, y), (width, height) = event.pos, self._window.size
            received.cursor = x / width, 1 - y / height
        kind = EventType.PRESS if event.type in (pygame.KEYDOWN, pygame.MOUSEBUTTONDOWN) else EventType.RELEASE
        if event.type in (pygame.KEYDOWN, pygame.KEYUP):
            received.add(kind, _key_name(pygame.key.name(event.key)))
        elif event.type in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP) and event.button in _BUTTONS:
            received.add(kind, _BUTTONS[event.button])
        elif event.type == pygame.MOUSEMOTION:
            received.add(EventType.MOTION, events.MOVE)
        elif event.type == pygame.MOUSEWHEEL:
            received.add(EventType.MOTION, events.WHEEL, (event.x * _NOTCH, event.y * _NOTCH))
        elif event.type == pygame.WINDOWCLOSE:
            self.was_closed = True

    def close(self) -> None:
        del _screens[self._window.id]
        self._window.destroy()
