"""What both kinds of window have."""

from collections.abc import Mapping
from typing import Any, Self

from ti_runtime.base.stateful import Stateful
from ti_runtime.drawing.frames import Frames


class BaseWindow(Stateful):
    _frames: Frames

    @property
    def running(self) -> bool:
        return self._frames.running

    @running.setter
    def running(self, value: bool) -> None:
        self._frames.is_stopped = not value

    def get_cursor_pos(self) -> tuple[float, float]:
        return self._frames.poll().cursor

    def _about(self) -> list[Any]:
        return [self._frames.title, [*self._frames.size]]

    @classmethod
    def _blank(cls, *about: Any) -> Self:
        return cls(*about)

    def _state(self) -> dict[str, Any]:
        return {"<frame>": self._frames.count, "<background>": self._frames.background}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._frames.count, self._frames.background = state["<frame>"], state["<background>"]
