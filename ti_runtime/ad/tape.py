"""`ti.ad.Tape`: notes the calls within it, and at its end runs their adjoints from the last to the first."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from ti_runtime.ad.calls import Call, call_of, derivatives_of
from ti_runtime.ad.checking import GradientCheck
from ti_runtime.ad.companions import clear_all_gradients, gradient_of
from ti_runtime.ad.history import History
from ti_runtime.ad.taping import Taping
from ti_runtime.arrays.field import Field, NumberField
from ti_runtime.arrays.ndarray import Ndarray
from ti_runtime.base.dtypes import u1
from ti_runtime.base.errors import TaichiAssertionError, TaichiRuntimeError
from ti_runtime.base.modes import AutodiffMode
from ti_runtime.runtime import foreign, program
from ti_runtime.runtime.recording.calls import Results
from ti_runtime.runtime.view import View
from ti_runtime.values.trace import settings

_NO_GRADIENT = "Gradients of loss are not allocated, please {} for all {} that are required by autodiff."


class Tape(Taping):
    """At its end, each `.grad` has gained the derivative of `loss` by the value that its array had at the start.

    `loss` is set to zero first, and with `clear_gradients` so is the `.grad` of every field. Under `debug=True`,
    `validation` makes it an error to overwrite what has been read. `grad_check` lists fields to check by differences.
    """

    _kind = "grad"

    def __init__(
        self,
        loss: Any = None,
        clear_gradients: bool = True,
        validation: bool = False,
        grad_check: Sequence[Any] | None = None,
    ) -> None:
        super().__init__()
        self.loss, self.clear_gradients, self.validation = loss, clear_gradients, validation
        self.calls: list[tuple[Any, tuple[Any, ...]]] = []
        self.mode = AutodiffMode.VALIDATION if validation else AutodiffMode.NONE
        self.entered = self.gradient_evaluated = False
        self._check = GradientCheck(loss, grad_check) if grad_check else None
        self._marks: dict[View, View] = {}
        self._again: list[Callable[[], object]] = []  # the calls, for the check
        if validation and not settings().debug:
            warnings.warn(
                "Debug mode is disabled, autodiff valid check will not work. "
                "Please specify `ti.init(debug=True)` to enable the check.",
                stacklevel=2,
            )

    @property
    def modes(self) -> list[AutodiffMode]:
        """As in Taichi: for each of `calls`, the mode that its kernel has again afterwards."""
        return [AutodiffMode.NONE] * len(self.calls)

    def _require_loss(self) -> None:
        loss = self.loss
        if isinstance(loss, Field):
            if not isinstance(loss, NumberField) or loss.shape != ():
                raise TaichiRuntimeError("The loss of `Tape` must be a 0-D field, i.e. scalar")
            if self._companion(loss) is None:
                raise TaichiRuntimeError(_NO_GRADIENT.format("use ti.field(..., needs_grad=True)", "fields"))
        elif isinstance(loss, Ndarray):
            if math.prod(loss.shape) != 1:
                raise TaichiRuntimeError("The loss of `Tape` must be an ndarray with only one element")
            if loss.grad is None:
                raise TaichiRuntimeError(_NO_GRADIENT.format("set needs_grad=True", "ndarrays"))
        elif not hasattr(loss, "requires_grad"):
            raise TaichiRuntimeError(f"The loss of `Tape` must be a field, an ndarray or a tensor, not {loss!r:.60}")
        elif loss.numel() != 1:
            raise TaichiRuntimeError("The loss of `Tape` must be a tensor only contains one element")
        elif not loss.requires_grad:
            raise TaichiRuntimeError(_NO_GRADIENT.format("set requires_grad=True", "tensors"))

    def __enter__(self) -> Self:
        if self.entered:
            raise TaichiAssertionError("Tape can be entered only once.")
        self._require_loss()
        self._open()
        self.entered = True
        try:
            if self.clear_gradients:
                clear_all_gradients()
            with self._paused():
                self.loss.fill(0) if isinstance(self.loss, NumberField | Ndarray) else self.loss.detach().zero_()
            if self._check:
                self._check.begin()
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._close()
        if kind is None and not self.gradient_evaluated:
            self.grad()

    def grad(self) -> None:
        """Runs the adjoints, which the end of the `with` block does."""
        if not self.entered:
            raise TaichiAssertionError("Before evaluating gradients tape must be entered.")
        if self.gradient_evaluated:
            raise TaichiAssertionError("Gradients of grad can be evaluated only once.")
        self.gradient_evaluated = True
        if (owner := program.current()).watcher is self:
            self._close()
        if isinstance(self.loss, Field | Ndarray):
            self.loss.grad.fill(1)  # type: ignore[union-attr]
        else:
            view = foreign.borrow(owner, self.loss, 0)
            assert view
            gradient_of(self.loss, view)
            self.loss.grad.fill_(1)
        self._history.run_backwards()
        self._history, self._marks = History(), {}
        if self._check:
            self._check.finish(self._call_again)

    def _call_again(self) -> None:
        for call in self._again:
            call()

    def launch(self, kernel: Any, args: tuple[Any, ...], instance: Any, values: Any) -> Results:
        if self._is_paused:
            call = Call(derivatives_of(instance), values)
        else:
            call = call_of(instance, values, "grad")
            self._require_no_deactivation(kernel, call)
            self.calls.append((kernel, args))
            if self._check:
                self._again.append(partial(kernel, *args))
        for view in values if self._check else ():
            if isinstance(view, View):
                self._check.include(view)  # type: ignore[union-attr]
        if not call.varies:
            return self._pass(call)
        watched = call.fields if self.validation and settings().debug else ()
        return self._record(call, [(each, self._marks_of(call.given[each])) for each in watched])

    def _marks_of(self, view: View) -> View:
        if view not in self._marks:
            self._marks[view] = View.allocate(view.program, u1, view.shape, view.element_shape)
        return self._marks[view]

    def call_replaced(self, function: Any, run: Callable[[], Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        if self._is_paused:
            return run()
        if function.grad is None:
            raise TaichiRuntimeError(
                f"{function.__name__} has ti.ad.grad_replaced, but no ti.ad.grad_for gives its rule"
            )
        with self._paused():
            result = run()
        self.calls.append((function, args))
        self._again.append(run)
        self._history.append(partial(function.grad, *args, **kwargs))
        return result
