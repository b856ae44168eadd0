"""`ti.ui`: windows with a canvas, a lit scene and widgets. `ti.GUI` is in `gui.py`."""

from ti_runtime.ui.camera import Camera, ProjectionMode, make_camera
from ti_runtime.ui.canvas import Canvas
from ti_runtime.ui.constants import *  # noqa: F403
from ti_runtime.ui.gui import GUI
from ti_runtime.ui.imgui import Gui
from ti_runtime.ui.scene import Scene
from ti_runtime.ui.window import Window, check_ggui_availability

__all__ = [  # noqa: F405
    "ALT", "BACKSPACE", "CAPSLOCK", "CTRL", "DOWN", "ESCAPE", "GUI", "LEFT", "LMB", "MMB", "PRESS", "RELEASE", "RETURN",
    "RIGHT", "RMB", "SHIFT", "SPACE", "TAB", "UP", "Camera", "Canvas", "Gui", "ProjectionMode", "Scene", "Window",
    "check_ggui_availability", "make_camera",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
