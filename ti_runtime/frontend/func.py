"""`@ti.func`: a function that is inlined where a kernel calls it."""

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from ti_runtime.errors import TaichiSyntaxError
from ti_runtime.frontend.expressions import widened
from ti_runtime.frontend.frame import Frame, KernelTrace
from ti_runtime.frontend.source import Source
from ti_runtime.frontend.statements import run_function
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import scoped
from ti_runtime.lang import trace, variables
from ti_runtime.lang.annotations import NdarrayType, Template
from ti_runtime.lang.conversion import convert, value_type
from ti_runtime.lang.expr import dtype_of

_DEEPEST_INLINING = 32  # of one func within itself


class _TooNarrow(BaseException):
    """A `return` gave a wider type than those before it, so the func is traced again with `model` for its result."""

    def __init__(self, owner: object, model: Any) -> None:
        self.owner, self.model = owner, model


class _Returns:
    """Gathers the values of early returns into one set of variables."""

    def __init__(self, state: KernelTrace, annotation: Any, model: Any) -> None:
        self._state, self._annotation, self._model = state, annotation, model
        self.label = ir.Label()
        self.declarations: list[ir.Statement] = []
        self.result: Any = None
        self.used = False

    def typed(self, value: Any) -> Any:
        return convert(value, self._annotation) if value_type(self._annotation) else value

    def store(self, value: Any) -> None:
        value = self.typed(value)
        if self.used and (value is None) != (self.result is None):
            raise TaichiSyntaxError("Either every `return` of a func gives a value, or none does")
        if value is not None:
            model = widened(value if self._model is None else self._model, value)
            if not self.used:
                with self._state.collect() as self.declarations:
                    self.result = variables.declare_like(model)
            elif [*map(dtype_of, variables.scalars(model))] != [*map(dtype_of, variables.scalars(self.result))]:
                raise _TooNarrow(self, model)
            self._model = model
            variables.assign(self.result, value)
        self.used = True

    def early(self, frame: Frame, value: Any) -> None:
        if any(loop.kind == "parallel" for loop in frame.loops):
            raise TaichiSyntaxError("Cannot return from inside a parallel loop")
        if not self.used:  # what follows runs only on some paths, so its loops are serial
            self._state.depth += 1
            frame.depth += 1
            frame.loops[:] = [loop.deepened() for loop in frame.loops]
        self.store(value)
        self._state.emit(ir.Exit(self.label))


class Func:
    takes_places = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Source(function)
        functools.update_wrapper(self, function)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self.source.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TaichiSyntaxError(f"{self.source.name}(): {error}") from None
        bound.apply_defaults()
        return {
            name: self._pass(self.source.signature.parameters[name], value) for name, value in bound.arguments.items()
        }

    def _pass(self, parameter: inspect.Parameter, value: Any) -> Any:
        annotation = parameter.annotation
        if isinstance(annotation, Template | NdarrayType) or annotation is Template:
            return value
        return variables.variable(convert(value, annotation) if value_type(annotation) else value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        state = trace.active.trace
        if not isinstance(state, KernelTrace):
            raise TaichiSyntaxError(
                f"Taichi functions cannot be called from Python-scope: {self.source.name} is a @ti.func"
            )
        if sum(frame.source is self.source for frame in state.frames) >= _DEEPEST_INLINING:
            raise TaichiSyntaxError(
                f"{self.source.name} keeps calling itself, and a @ti.func is inlined: use @ti.real_func"
            )
        model, depth, in_parallel = None, state.depth, state.in_parallel
        while True:
            returns = _Returns(state, self.source.signature.return_annotation, model)
            try:
                with state.collect() as body:
                    result = self._inline(state, returns, self._arguments(args, kwargs))
                break
            except _TooNarrow as narrow:
                if narrow.owner is not returns:
                    raise
                model = narrow.model
            finally:
                state.depth, state.in_parallel = depth, in_parallel
        if not returns.used:
            state.emit(*body)
            return result
        # Parallel loops before the first early return stay at the top level.
        first = next(k for k, statement in enumerate(body) if scoped(returns.label, [statement])[0] is not statement)
        state.emit(*body[:first], *returns.declarations, ir.Scope(returns.label, tuple(body[first:])))
        return variables.read(returns.result)

    def _inline(self, state: KernelTrace, returns: _Returns, arguments: dict[str, Any]) -> Any:
        frame = Frame(state, self.source, returns.early)
        for name, value in arguments.items():
            frame.bind(name, value, "Template argument")
        if (end := run_function(frame)) is None:
            if value_type(self.source.signature.return_annotation) and not returns.used:
                raise TaichiSyntaxError(
                    f"Function {self.source.name} has a return type but does not have a return statement"
                )
            return None
        value, node = end.value
        return frame.visit(lambda *_: returns.store(value) if returns.used else returns.typed(value), node)


def func(function: Callable[..., Any]) -> Func:
    """Makes a function that kernels, and other funcs, can call. Arguments go by value, templates by reference."""
    return Func(function)
