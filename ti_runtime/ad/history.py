"""What a Tape must undo, and the states of memory that this needs.

Each step says which slices its reverse will read. When a later one is about to overwrite such a slice, that is saved.
So a program that overwrites nothing costs no copies, and any other gets its true gradient.
"""

from collections.abc import Callable

import numpy as np

from ti_runtime.ad.boxes import BoxSet, Saved, is_within
from ti_runtime.compiler.transform.regions import Box
from ti_runtime.runtime import transfer
from ti_runtime.runtime.view import View


class History:
    def __init__(self) -> None:
        self._steps: list[Saved | Callable[[], object]] = []
        self._needed = BoxSet()
        self._copies: dict[str, View] = {}  # the latest of each array that others may change

    def before_write(self, view: View, box: Box) -> None:
        if self._needed.meets(view, box) and is_within(view, box):
            self._steps.append(Saved(view, box))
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
        steps, self._steps, exchanged = self._steps, [], []
        try:
            while steps:
                if isinstance(step := steps.pop(), Saved):
                    step.exchange()
                    exchanged.append(step)
                else:
                    step()
        finally:
            for step in reversed(exchanged):
                step.exchange()
