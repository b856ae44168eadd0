"""What a Tape must undo, and the states of memory that this needs.

Each step says which slices its reverse will read. When a later one is about to overwrite such a slice, that is saved.
So a program that overwrites nothing costs no copies, and any other gets its true gradient.
"""

from collections.abc import Callable

import numpy as np

from ti_runtime.ad.boxes import BoxSet, is_within
from ti_runtime.ad.slices import Saved, Shelves
from ti_runtime.compiler.transform.regions import Box
from ti_runtime.runtime import transfer
from ti_runtime.runtime.view import View


class History:
    def __init__(self) -> None:
        self._steps: list[Saved | Callable[[], object]] = []
        self._needed, self._shelves = BoxSet(), Shelves()
        self._copies: dict[str, View] = {}  # the latest of each array that others may change

    def before_write(self, view: View, box: Box) -> None:
        if self._needed.meets(view, box) and is_within(view, box):
            self._steps.append(self._shelves.save(view, box))
            self._needed.remove(view, box)

    def will_read(self, view: View, box: Box) -> None:
        self._needed.add(view, box)

    def frozen(self, view: View) -> View:
        """A copy of an array that another library may change unseen."""
        copy = self._copies.get(view.token)
        if not (copy and view.on_host and copy.on_host and np.array_equal(view.host_array, copy.host_array)):
            copy = self._copies[view.token] = View.allocate(view.program, view.dtype, view.shape, view.element_shape)
            transfer.copy(copy, view)
        return copy

    def append(self, undo: Callable[[], object]) -> None:
        self._steps.append(undo)

    def run_backwards(self) -> None:
        """Afterwards memory is as the forward run left it."""
        steps, self._steps, self._shelves = self._steps, [], Shelves()
        latest: dict[tuple[View, Box], Saved] = {}  # These hold what the forward run left.
        try:
            while steps:
                if not isinstance(step := steps.pop(), Saved):
                    step()
                elif (step.view, step.box) in latest:
                    step.restore()
                else:
                    step.exchange()
                    latest[step.view, step.box] = step
        finally:
            for step in reversed(latest.values()):
                step.restore()
