"""Notices when a number that a kernel captured has changed since."""

import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import CellType
from typing import Any

from ti_runtime.lang.expr import NUMBERS


def _attribute(owner: "weakref.ref[Any]", name: str) -> Any:
    return getattr(owner(), name, None)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


class Captures:
    def __init__(self, kernel: str) -> None:
        self.kernel = kernel
        self.watched: dict[tuple[int, str], tuple[Callable[[], Any], Any]] = {}

    def _watch(self, home: object, name: str, getter: Callable[[], Any], value: Any) -> None:
        if isinstance(value, NUMBERS):
            self.watched[id(home), name] = getter, value

    def note_global(self, namespace: Mapping[str, Any], name: str) -> None:
        self._watch(namespace, name, partial(namespace.get, name), namespace[name])

    def note_cell(self, cell: CellType, name: str) -> None:
        self._watch(cell, name, partial(_contents, cell), cell.cell_contents)

    def note_attribute(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(value, NUMBERS) and name in getattr(owner, "__dict__", ()):
            with suppress(TypeError):  # the owner allows no weak reference
                self._watch(owner, name, partial(_attribute, weakref.ref(owner), name), value)

    def check(self) -> None:
        for getter, value in self.watched.values():
            if getter() is not value:
                return self._warn()

    def _warn(self) -> None:
        watched = {}
        for key, (getter, value) in self.watched.items():
            now = getter()
            if now is value or (isinstance(now, NUMBERS) and now == value):
                watched[key] = getter, now
            elif now is not None:
                warnings.warn(
                    f"{key[1]} is now {now!r}, but kernel {self.kernel} captured {value!r} when it was compiled "
                    "and keeps "
                    "using that. Pass it as an argument if it is to change.",
                    stacklevel=4,
                )
        self.watched = watched
