"""The widgets of a `ti.ui.Window`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from ti_runtime.drawing.arguments import leading, number
from ti_runtime.drawing.widgets import Widgets

__all__ = ["Gui"]


class Gui:
    """What `Window.get_gui` gives. Call for each widget in every frame, with its old value, to get the new one."""

    def __init__(self, widgets: Widgets) -> None:
        self._widgets = widgets

    @contextmanager
    def sub_window(self, name: str, x: float, y: float, width: float, height: float) -> Iterator[Self]:
        """A panel for the widgets within the block, in shares of the window from its top left."""
        self.begin(name, x, y, width, height)
        try:
            yield self
        finally:
            self.end()

    def begin(self, name: str, x: float, y: float, width: float, height: float) -> None:
        self._widgets.begin(str(name), *leading((x, y, width, height), 4, "A panel's place and size"))

    def end(self) -> None:
        self._widgets.end()

    def text(self, text: Any, color: Any = None) -> None:
        self._widgets.text(str(text), (1, 1, 1) if color is None else leading(color, 3, "color"))

    def checkbox(self, text: str, old_value: bool) -> bool:
        return self._widgets.checkbox(text, bool(old_value))

    def slider_int(self, text: str, old_value: int, minimum: int, maximum: int) -> int:
        return int(self._widgets.slider(text, int(old_value), int(minimum), int(maximum), 1))

    def slider_float(self, text: str, old_value: float, minimum: float, maximum: float) -> float:
        limits = number(minimum, "minimum"), number(maximum, "maximum")
        return self._widgets.slider(text, number(old_value, "old_value"), *limits)

    def color_edit_3(self, text: str, old_value: Any) -> tuple[float, ...]:
        return self._widgets.colour(text, leading(old_value, 3, "old_value"))

    def button(self, text: str) -> bool:
        """Whether it has been clicked."""
        return self._widgets.button(text)
