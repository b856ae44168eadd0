"""`@ti.real_func`: a func that may call itself.

It is inlined like any other until a call to itself turns up. Then it is traced again, as an `ir.Recursion`.
"""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

from ti_runtime.base.dtypes import i32, u1
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.frontend.frame import KernelTrace
from ti_runtime.frontend.func import Func
from ti_runtime.ir import nodes as ir
from ti_runtime.values import variables
from ti_runtime.values.conversion import Reference, convert, require_returnable, scalar_types, value_type
from ti_runtime.values.expr import NUMBERS, Expr, Ref

DEEPEST_RECURSION = 8192  # beyond it the launch fails, where a processor's stack would soon overflow


class _CallsItself(BaseException):
    def __init__(self, key: Hashable) -> None:
        self.key = key


def _identity(value: Any) -> Hashable:
    """Calls share their code only if this is the same for all that they pass by reference."""
    if isinstance(value, list | tuple):
        return tuple(map(_identity, value))
    return f"{type(value)} {value!r}" if isinstance(value, (*NUMBERS, str)) else id(value)


@dataclass(frozen=True)
class _Call:
    """`copied` names the arguments that each invocation has its own copy of; `returned`, those also copied back."""

    arguments: dict[str, Any]
    copied: list[str]
    returned: list[str]

    def scalars(self, names: list[str]) -> list[Any]:
        return variables.scalars([self.arguments[name] for name in names])


def _own(value: Any) -> Any:
    """As in a kernel, a scalar argument cannot be assigned to."""
    return value if isinstance(value, Expr) else variables.variable(value)


def _overlap(places: list[Ref]) -> bool:
    pairs = combinations((each.place for each in places), 2)
    return any(
        a.storage is b.storage
        and not (a.component.op == b.component.op == "const" and a.component.attr != b.component.attr)
        for a, b in pairs
    )


class RealFunc(Func):
    _role = "Kernel argument"

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._result = value_type(self.source.signature.return_annotation)

    def _check(self, position: int, parameter: inspect.Parameter) -> None:
        super()._check(position, parameter)
        if parameter.annotation is parameter.empty and not self._by_reference(parameter):
            raise TaichiSyntaxError(
                f"Taichi function `{self.source.name}` parameter `{parameter.name}` must be type annotated"
            )

    def _copied(self, parameter: inspect.Parameter, value: Any) -> Any:
        return _own(convert(value, parameter.annotation))

    def typed_result(self, value: Any) -> Any:
        if value is not None and self._result is None:
            raise TaichiSyntaxError(
                "A function with a return value must be annotated with a return type, e.g. def func() -> ti.f32"
            )
        if value is None or self._result is None:
            return None
        converted = convert(value, self._result)
        require_returnable(value, self._result)
        return converted

    def _classify(self, arguments: dict[str, Any]) -> _Call:
        copied, returned = [], []
        for name, parameter in self.source.signature.parameters.items():
            if isinstance(parameter.annotation, Reference):
                if all(isinstance(each.place.storage, ir.Local) for each in variables.scalars(arguments[name])):
                    copied.append(name)
                    returned.append(name)
            elif not self._by_reference(parameter):
                copied.append(name)
        return _Call(arguments, copied, returned)

    def _trace(self, state: KernelTrace, given: dict[str, Any]) -> Any:
        call = self._classify(self._passed(given))
        key = self, *(_identity(value) for name, value in given.items() if name not in call.copied)
        if key in state.open_calls:
            if (invoke := state.open_calls[key]) is None:
                raise _CallsItself(key)
            return invoke(call)
        state.open_calls[key] = None
        try:
            with state.nest() as body:
                result = self._expand(state, lambda: call.arguments)
        except _CallsItself as signal:
            if signal.key != key:
                raise
            return self._recurse(state, key, call)
        finally:
            del state.open_calls[key]
        state.emit(*body)
        return result

    def _recurse(self, state: KernelTrace, key: Hashable, call: _Call) -> Any:
        """No `Exit` may leave a `Recursion`, so a failed check sets `failed`, which each caller tests."""
        label, done, abort, failed = ir.Label(), ir.Label(), ir.Label(), ir.Place(state.local(u1))
        invoke = state.open_calls[key] = partial(self._invoke, state, label, failed)
        depth, inputs = ir.var(i32), [ir.var(scalar.dtype) for scalar in call.scalars(call.copied)]
        outputs = [Ref(ir.Place(ir.Local(dtype))) for dtype in self._output_types(call)]
        outer = state.abort, state.call_depth
        state.abort, state.call_depth = abort, depth + 1
        try:
            with state.nest() as body:
                text = f"{self.source.name} is more than {DEEPEST_RECURSION} calls deep."
                state.require(depth < DEEPEST_RECURSION, ir.Message((text,)), ())
                given = map(Expr, inputs)
                own = {name: variables.transform(call.arguments[name], lambda _: next(given)) for name in call.copied}
                own = {name: (variables.variable if name in call.returned else _own)(own[name]) for name in own}
                result = self._expand(state, lambda: call.arguments | own)
                if result is None and self._result:  # only early returns without a value get here
                    raise TaichiTypeError(f"Function {self.source.name} has a return type but returns no value")
                variables.assign(outputs, variables.scalars([result, *(own[name] for name in call.returned)]))
                state.emit(ir.Exit(done))
        finally:
            state.abort, state.call_depth = outer
        guarded = ir.Scope(done, (ir.Scope(abort, tuple(body)), ir.Store(failed, ir.const(1, u1))))
        places = tuple(output.place.storage for output in outputs if isinstance(output.place.storage, ir.Local))
        state.emit(ir.Recursion(label, (depth, *inputs), places, (guarded,)))
        return invoke(call)

    def _output_types(self, call: _Call) -> list[Any]:
        return (scalar_types(self._result) if self._result else []) + [x.dtype for x in call.scalars(call.returned)]

    def _invoke(self, state: KernelTrace, label: ir.Label, failed: ir.Place, call: _Call) -> Any:
        if _overlap(call.scalars(call.returned)):
            raise TaichiSyntaxError(
                f"{self.source.name} is recursive, so its ti.ref arguments are copied in and back, and must not overlap"
            )
        results = tuple(map(ir.var, self._output_types(call)))
        args = [scalar.value for scalar in call.scalars(call.copied)]
        state.emit(ir.Invoke(results, label, (state.call_depth, *args)))
        state.emit(ir.If(state.load(failed), (ir.Exit(state.abort),)))
        outcome = map(Expr, results)
        result = self._result._build(outcome) if self._result else None
        variables.assign(call.scalars(call.returned), list(outcome))
        return result


def real_func(function: Callable[..., Any]) -> RealFunc:
    """As `ti.func`, but it may be recursive, its loops are serial, and its parameters and result need types."""
    return RealFunc(function)
