"""The keys, buttons and kinds of event of a `ti.ui.Window`."""

from ti_runtime.drawing.events import (
    ALT,
    BACKSPACE,
    CTRL,
    DOWN,
    ESCAPE,
    LEFT,
    LMB,
    MMB,
    RETURN,
    RIGHT,
    RMB,
    SHIFT,
    SPACE,
    TAB,
    UP,
)  # fmt: skip

__all__ = [
    "ALT", "BACKSPACE", "CAPSLOCK", "CTRL", "DOWN", "ESCAPE", "LEFT", "LMB", "MMB", "PRESS", "RELEASE", "RETURN",
    "RIGHT", "RMB", "SHIFT", "SPACE", "TAB", "UP",
]  # fmt: skip

CAPSLOCK, PRESS, RELEASE = "CapsLock", "Press", "Release"
