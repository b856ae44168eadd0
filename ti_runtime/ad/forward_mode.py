"""`ti.ad.FwdMode`: kernels compute tangents beside their values."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ti_runtime.ad import slices
from ti_runtime.ad.calls import call_of
from ti_runtime.ad.companions import clear_all_gradients
from ti_runtime.ad.watching import Watcher
from ti_runtime.arrays.field import Field, NumberField
from ti_runtime.base.errors import TaichiAssertionError, TaichiRuntimeError
from ti_runtime.base.modes import AutodiffMode, SNodeGradType
from ti_runtime.compiler.transform.regions import Box
from ti_runtime.runtime import transfer
from ti_runtime.runtime.recording.calls import Results
from ti_runtime.runtime.view import View


class FwdMode(Watcher):
    """Within it, each field's `.dual` becomes its derivative along `seed`, which has a number for each of `param`'s.

    `loss` is a field or a list of fields. A `param` of one number needs no seed.
    """

    _kind, mode = "dual", AutodiffMode.FORWARD

    def __init__(self, loss: Any, param: Any, seed: Any = None, clear_gradients: bool = True) -> None:
        super().__init__()
        self.loss, self.param = loss if isinstance(loss, list) else [loss], param
        self.seed, self.clear_gradients, self.entered = seed, clear_gradients, False

    def _seed(self) -> np.ndarray[Any, Any]:
        if not isinstance(self.param, NumberField) or not all(isinstance(each, Field) for each in self.loss):
            raise TaichiAssertionError("FwdMode takes one field of numbers as its param, and fields as its loss")
        if self._companion(self.param) is None:
            raise TaichiRuntimeError("The param of FwdMode has no .dual: declare it with needs_dual=True")
        shape = self.param.shape + self.param.element_shape
        if self.seed is None and math.prod(shape) > 1:
            raise TaichiRuntimeError(
                f"`seed` is not set for non 0-D field. The param has the shape {shape}: give the direction of the "
                "derivative, with a number for each of its own."
            )
        seed = np.asarray(1.0 if self.seed is None else self.seed, float)
        if seed.size != math.prod(shape):
            raise TaichiAssertionError(f"The seed has {seed.size} numbers, and the param has the shape {shape}")
        return seed.reshape(shape)

    def __enter__(self) -> Self:
        if self.entered:
            raise TaichiAssertionError("Forward mode manager can be entered only once.")
        seed = self._seed()
        self._open()
        self.entered = True
        if self.clear_gradients:
            clear_all_gradients(SNodeGradType.DUAL)
        self.param.dual.from_numpy(seed)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._close()
        if self._program and self._program.alive:
            self.param.dual.fill(0)

    def launch(self, kernel: Any, args: tuple[Any, ...], instance: Any, values: Any) -> Results:
        call = call_of(instance, values, "dual")
        if self._is_paused:
            return call.run_plainly()
        for buffer in call.companions:
            self._touched.add(call.given[buffer], (None,) * buffer.ndim)
        return call.run_with_tangents()

    def _overwrite(
        self, view: View, box: Box, component: int | None, changes: View | None, origin: View | None
    ) -> None:
        if changes and origin:
            transfer.copy(changes, origin)
        elif changes:
            slices.clear(changes, box, component)

    def call_replaced(self, function: Any, run: Callable[[], Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        """What `grad_for` gives is a rule for reverse mode alone."""
        if not function.is_constant:
            return run()
        with self._paused():
            return run()
