"""Python functions whose gradient the user gives."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.base.methods import BoundMethod
from ti_runtime.runtime import program


def _nothing(*args: Any, **kwargs: Any) -> None:
    """The gradient of what has none."""


class Replaced:
    def __init__(self, function: Callable[..., Any], grad: Callable[..., Any] | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self.grad = function, grad

    @property
    def is_constant(self) -> bool:
        return self.grad is _nothing

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else BoundMethod(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        owner = program.peek()
        if not (owner and owner.watcher):
            return self._function(*args, **kwargs)
        return owner.watcher.call_replaced(self, lambda: self._function(*args, **kwargs), args, kwargs)


def grad_replaced(func: Callable[..., Any]) -> Replaced:
    """A Tape does not differentiate the kernels that this function calls. It calls what `grad_for` gives instead."""
    return Replaced(func, None)


def no_grad(func: Callable[..., Any]) -> Replaced:
    """The kernels that this function calls are left out of every derivative."""
    return Replaced(func, _nothing)


def grad_for(primal: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a function the gradient of `primal`, which has `grad_replaced`. It is given the same arguments."""

    def decorator(func: Callable[..., Any]) -> Callable[..., Any]:
        target = primal.__func__ if isinstance(primal, MethodType) else primal
        if isinstance(target, Replaced):
            target.grad = func
            return func
        if hasattr(target, "grad"):
            raise TaichiRuntimeError(
                "Primal function must be a **python** function instead of a taichi kernel. Call the kernel from a "
                "function that has @ti.ad.grad_replaced."
            )
        name = getattr(target, "__name__", target)
        raise TaichiRuntimeError(f"Primal function `{name}` must be decorated by ti.ad.grad_replaced")

    return decorator
