"""What the keys and the mouse have done."""

import enum
from collections import deque
from dataclasses import dataclass, field

SHIFT, ALT, CTRL, CAPSLOCK = "Shift", "Alt", "Control", "Caps_Lock"
ESCAPE, RETURN, TAB, BACKSPACE, SPACE = "Escape", "Return", "Tab", "BackSpace", " "
UP, DOWN, LEFT, RIGHT = "Up", "Down", "Left", "Right"
LMB, MMB, RMB, MOVE, WHEEL, EXIT = "LMB", "MMB", "RMB", "Motion", "Wheel", "WMClose"

Point = tuple[float, float]  # from 0 to 1, to the right and upwards
_MOST_WAITING = 1000  # for a program that never asks


class EventType(enum.Enum):
    MOTION, PRESS, RELEASE = "Motion", "Press", "Release"


@dataclass
class Event:
    type: EventType | str
    key: str
    pos: Point = (0.0, 0.0)
    modifier: list[str] = field(default_factory=list)
    delta: tuple[int, int] = (0, 0)  # of the wheel, 120 for a notch


@dataclass
class Drag:
    """From a press of the left button until its release. A click is a drag that goes nowhere."""

    begin: Point
    end: Point
    is_over: bool = False


class Input:
    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=_MOST_WAITING)
        self.pressed: set[str] = set()
        self.cursor: Point = (0.0, 0.0)
        self.drags: deque[Drag] = deque(maxlen=_MOST_WAITING)  # that widgets have yet to see
        self._drag: Drag | None = None

    def add(self, kind: EventType, key: str, delta: tuple[int, int] = (0, 0)) -> None:
        if kind is EventType.PRESS:
            self.pressed.add(key)
            if key == LMB:
                self._drag = Drag(self.cursor, self.cursor)
                self.drags.append(self._drag)
        elif kind is EventType.RELEASE:
            self.pressed.discard(key)
        if self._drag and not self._drag.is_over:
            self._drag.end, self._drag.is_over = self.cursor, LMB not in self.pressed
        if key == MOVE and self.events and self.events[-1].key == MOVE:
            self.events.pop()
        modifiers = [each for each in (SHIFT, ALT, CTRL) if each in self.pressed]
        self.events.append(Event(kind, key, self.cursor, modifiers, delta))
