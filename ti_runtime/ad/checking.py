"""A Tape's `grad_check`: its gradient against central differences of the same calls."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ti_runtime.arrays.field import NumberField
from ti_runtime.base.dtypes import f64
from ti_runtime.base.errors import TaichiAssertionError
from ti_runtime.runtime import program, transfer
from ti_runtime.runtime.view import View

_STEPS = [10.0**-k for k in range(3, 9)]  # one of them must agree: the best depends on the program
_TOLERANCE = 1e-5


class _State:
    def __init__(self) -> None:
        self._program = program.current()
        self._launch_number = self._program.launch_number
        self._arrays: dict[View, np.ndarray[Any, Any]] = {}
        for storage in list(self._program.fields.storages):
            if all(storage.leaves) and not storage.obstacle:
                self.include(storage.view())

    def include(self, view: View) -> None:
        if view not in self._arrays:
            self._arrays[view] = transfer.to_numpy(view)

    def restore(self) -> None:
        self._program.launch_number = self._launch_number
        for view, array in self._arrays.items():
            transfer.from_numpy(view, array)


class GradientCheck:
    def __init__(self, loss: Any, fields: Sequence[Any]) -> None:
        if not all(isinstance(each, NumberField) and each.grad is not None for each in (loss, *fields)):
            raise TaichiAssertionError("grad_check takes a list of float fields, and needs a field as the loss")
        if any(each.dtype is not f64 for each in (loss, *fields)):
            raise TaichiAssertionError("Only f64 is supported when checking grad.")
        self._loss, self._fields = loss, fields

    def begin(self) -> None:
        self._start = _State()
        self._before = [field.grad.to_numpy() for field in self._fields]

    def include(self, view: View) -> None:
        """An array argument, before its first use."""
        self._start.include(view)

    def _loss_at(self, field: Any, shift: np.ndarray[Any, Any], run: Callable[[], None]) -> float:
        self._start.restore()
        field.from_numpy(field.to_numpy() + shift)
        run()
        return float(self._loss.to_numpy().sum())

    def finish(self, run: Callable[[], None]) -> None:
        """`run` makes the Tape's calls again."""
        end = _State()
        for view in self._start._arrays:
            end.include(view)
        gradients = [field.grad.to_numpy() - before for field, before in zip(self._fields, self._before, strict=True)]
        try:
            for position, (field, gradient) in enumerate(zip(self._fields, gradients, strict=True)):
                direction = np.random.default_rng(position).standard_normal(gradient.shape)
                slope = float((gradient * direction).sum())
                estimates = [
                    (self._loss_at(field, h * direction, run) - self._loss_at(field, -h * direction, run)) / (2 * h)
                    for h in _STEPS
                ]
                nearest = min(estimates, key=lambda estimate: abs(estimate - slope))
                if not abs(nearest - slope) <= _TOLERANCE * max(abs(slope), abs(nearest)) + 1e-10:
                    raise TaichiAssertionError(
                        f"Grad check failed for field {position} of grad_check, {field._storage}: along a random "
                        f"direction the gradient gives {slope:.9g}, and central differences give {nearest:.9g}"
                    )
        finally:
            end.restore()
