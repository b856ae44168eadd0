"""`@ti.func`: a function that is inlined where a kernel calls it."""

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from ti_runtime.arrays.annotations import NdarrayType, Template, TextureType
from ti_runtime.arrays.argpack import ArgPackType
from ti_runtime.arrays.triplets import sparse_matrix_builder
from ti_runtime.base.errors import TaichiSyntaxError
from ti_runtime.frontend import signature
from ti_runtime.frontend.choices import widened
from ti_runtime.frontend.frame import Frame, KernelTrace
from ti_runtime.frontend.pickling import PickledAsFunction
from ti_runtime.frontend.source import Source
from ti_runtime.frontend.statements import run_function
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import scoped
from ti_runtime.values import trace, variables
from ti_runtime.values.conversion import Reference, cast_loosely, value_type
from ti_runtime.values.expr import dtype_of
from ti_runtime.values.matrix import Matrix
from ti_runtime.values.matrix_type import MatrixType


class _TooNarrow(BaseException):
    """A `return` gave a wider type than those before it, so the func is traced again with `model` for its result."""

    def __init__(self, owner: object, model: Any) -> None:
        self.owner, self.model = owner, model


class _Returns:
    """Gathers the values of early returns into one set of variables."""

    def __init__(self, state: KernelTrace, typed: Callable[[Any], Any], model: Any) -> None:
        self._state, self.typed, self._model = state, typed, model
        self.label = ir.Label()
        self.declarations: list[ir.Statement] = []
        self.result: Any = None
        self.used = False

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
            raise TaichiSyntaxError("Return inside non-static if/for is not supported in a parallel loop")
        if not self.used:  # what follows runs only on some paths, so its loops are serial
            self._state.depth += 1
            frame.depth += 1
            frame.loops[:] = [loop.deepened() for loop in frame.loops]
        self.store(value)
        self._state.emit(ir.Exit(self.label))


def _require_shape(name: str, wanted: MatrixType, value: Any) -> None:
    start = f"Argument {name} of type {wanted} is expected to be a Matrix"
    if not isinstance(value, Matrix):
        raise TaichiSyntaxError(f"{start}, but got {variables.describe(value)}.")
    for what in ("ndim", "n", "m"):
        if getattr(wanted, what) not in (None, getattr(value, what)):
            raise TaichiSyntaxError(f"{start} with {what} {getattr(wanted, what)}, but got {getattr(value, what)}.")


class Func(PickledAsFunction):
    _role = "Template argument"  # what messages call an argument that cannot be assigned to

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Source(function)
        for position, parameter in enumerate(self.source.signature.parameters.values()):
            self._check(position, parameter)
        signature.require_valid_result(self.source.signature.return_annotation)
        functools.update_wrapper(self, function)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _check(self, position: int, parameter: inspect.Parameter) -> None:
        signature.require_positional("function", self.source.name, parameter)
        annotation = parameter.annotation
        if not (annotation is parameter.empty or self._by_reference(parameter) or value_type(annotation)):
            raise TaichiSyntaxError(
                f"Invalid type annotation (argument {position}) of Taichi function: {annotation}, in {self.source.name}"
            )

    def _by_reference(self, parameter: inspect.Parameter) -> bool:
        annotation = parameter.annotation
        if annotation is parameter.empty:
            return parameter.name == self.source.receiver
        is_class = annotation is Template or annotation is NdarrayType
        kinds = Template | NdarrayType | TextureType | ArgPackType | Reference | sparse_matrix_builder
        return is_class or isinstance(annotation, kinds)

    def takes_place(self, key: int | str) -> bool:
        """Whether the argument at that position, or of that name, goes by reference."""
        parameters = enumerate(self.source.signature.parameters.values())
        return any(key in (position, each.name) and self._by_reference(each) for position, each in parameters)

    def _copied(self, parameter: inspect.Parameter, value: Any) -> Any:
        if isinstance(wanted := parameter.annotation, MatrixType):
            _require_shape(parameter.name, wanted, value)
        return variables.variable(cast_loosely(value, wanted))

    def typed_result(self, value: Any) -> Any:
        return cast_loosely(value, self.source.signature.return_annotation)

    def _passed(self, given: dict[str, Any]) -> dict[str, Any]:
        """What the body sees of each argument."""
        passed = {}
        for name, value in given.items():
            parameter = self.source.signature.parameters[name]
            if not self._by_reference(parameter):
                value = self._copied(parameter, value)
            elif hasattr(parameter.annotation, "check_argument") and not isinstance(parameter.annotation, type):
                parameter.annotation.check_argument(value, name)
            passed[name] = value
        return passed

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        state, source = trace.active.trace, self.source
        if not isinstance(state, KernelTrace):
            raise TaichiSyntaxError(
                f"Taichi functions cannot be called from Python-scope. To call {source.name} there, use @ti.pyfunc."
            )
        values = signature.positional(source.name, source.signature, args, kwargs)
        try:
            return self._trace(state, dict(zip(source.signature.parameters, values, strict=True)))
        except RecursionError:
            if len(state.frames) > 1:  # the kernel's own call reports it, where there is stack to spare
                raise
            raise TaichiSyntaxError(
                f"The calls within {source.name} are inlined, and go deeper than Python's recursion limit. Recursion "
                "at run time needs @ti.real_func, with the same templates and arrays in every call."
            ) from None

    def _trace(self, state: KernelTrace, given: dict[str, Any]) -> Any:
        return self._expand(state, lambda: self._passed(given))

    def _expand(self, state: KernelTrace, arguments: Callable[[], dict[str, Any]]) -> Any:
        """Traces the body where the call stands, again if its returns turn out to need a wider type."""
        model, depth, in_parallel = None, state.depth, state.in_parallel
        while True:
            returns = _Returns(state, self.typed_result, model)
            try:
                with state.collect() as body:
                    result = self._inline(state, returns, arguments())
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
            frame.bind(name, value, self._role)
        value, node = end.value if (end := run_function(frame)) else (None, None)
        if value is None and value_type(self.source.signature.return_annotation) and not returns.used:
            raise TaichiSyntaxError(
                f"Function has a return type but does not have a return statement: {self.source.name}"
            )
        if node is None:
            return None
        return frame.visit(lambda *_: returns.store(value) if returns.used else returns.typed(value), node)


class PyFunc(Func):
    def _check(self, position: int, parameter: inspect.Parameter) -> None:
        """Its annotations may be meant for Python."""
        signature.require_positional("function", self.source.name, parameter)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (super().__call__ if trace.active.trace else self.source.function)(*args, **kwargs)


def pyfunc(function: Callable[..., Any]) -> PyFunc:
    """Makes a function that is a `ti.func` in kernels, and stays an ordinary one in Python."""
    return PyFunc(function)


def func(function: Callable[..., Any]) -> Func:
    """Makes a function that kernels, and other funcs, can call. Arguments go by value, templates by reference."""
    return Func(function)
