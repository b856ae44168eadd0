"""`@ti.kernel`: a function that is compiled for the device when it is first called."""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from types import MethodType
from typing import Any, NoReturn, TypeVar

from ti_runtime.arrays.storage import require_all_placed
from ti_runtime.base.errors import (
    TaichiCompilationError,
    TaichiSyntaxError,
    TaichiTypeError,
    within_recursion_limit,
)
from ti_runtime.base.methods import BoundMethod
from ti_runtime.base.modes import AutodiffMode
from ti_runtime.compiler.pipeline import prepare_kernel
from ti_runtime.frontend import signature
from ti_runtime.frontend.captures import Captures
from ti_runtime.frontend.cooperating import compiled_alone
from ti_runtime.frontend.frame import Frame, KernelTrace
from ti_runtime.frontend.parameter_kinds import kind_of, parameter_for
from ti_runtime.frontend.parameters import Identity, Parameter, ScalarParameter, TemplateParameter, Values
from ti_runtime.frontend.pickling import PickledAsFunction
from ti_runtime.frontend.source import Source
from ti_runtime.frontend.statements import run_function
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import External, Schedule, fields_of
from ti_runtime.runtime import program
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.recording.calls import Results
from ti_runtime.runtime.shortcuts import MISSED, Shortcuts
from ti_runtime.values import trace
from ti_runtime.values.conversion import convert, require_returnable, value_type
from ti_runtime.values.matrix import Matrix, is_sequence
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.struct import StructType
from ti_runtime.values.variables import CompoundType, variable

Key = tuple[Hashable, ...]
Class = TypeVar("Class", bound=type)


class Instance:
    """A kernel for one set of argument types and template values."""

    gradient_sources: tuple[int, ...] = ()  # the positions of the arrays whose `.grad` are its last parameters
    derivatives: Any = None  # what `ti.ad` has made of it

    def __init__(
        self, owner: program.Program, code: ir.Kernel | External, environment: Environment, captures: Captures
    ) -> None:
        self.code, self.environment, self.captures = code, environment, captures
        self.launcher = Launcher(owner, f"kernel {code.name}", Schedule.of_call(code), environment, as_kernel=True)


class _Compiled:
    """What a kernel has for one program."""

    def __init__(self, owner: program.Program, parameters: list[Parameter]) -> None:
        self.program, self.parameters, self.arity = owner, parameters, len(parameters)
        self.instances: dict[Key, Instance] = {}
        self.shortcuts = Shortcuts(owner, [p.dtype if isinstance(p, ScalarParameter) else None for p in parameters])
        self.launch = self.shortcuts.launch
        owner.resources.add(self)
        owner.kernel_shortcuts.add(self.shortcuts)

    def _release(self) -> None:
        self.instances.clear()

    def _forget_fields(self, views: set[object]) -> None:
        """Any instance may have captured the shape of a destroyed field, even if it never touches its memory."""
        self.instances.clear()


def _identities(key: Hashable) -> Iterator[Identity]:
    if isinstance(key, Identity):
        yield key
    elif isinstance(key, tuple):
        yield from chain.from_iterable(map(_identities, key))


def _forget(compiled: "weakref.ref[_Compiled]", key: Key) -> None:
    if alive := compiled():
        alive.instances.pop(key, None)


def _refuse_early_return(frame: Frame, value: Any) -> None:
    raise TaichiSyntaxError("Return inside non-static if/for is not supported in a kernel")


def _mismatch(wanted: CompoundType, value: Any) -> str:
    if not isinstance(wanted, MatrixType):
        return "value cannot be converted into required type"
    shape = Matrix(value).get_shape() if is_sequence(value) else ()
    if len(shape) != wanted.ndim:
        return f"matrix ndim mismatch, expecting={wanted.ndim}, got={len(shape)}"
    return f"matrix shape mismatch, expecting={wanted.shape}, got={shape}"


def _refuse_plain_class(instance: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise TaichiSyntaxError(f"Please decorate class {type(instance).__name__} with @ti.data_oriented")


class Kernel(PickledAsFunction):
    _compiled: _Compiled | None = None
    _set_aside: tuple[_Compiled, ...] = ()  # for programs that live, but are not the current one
    _exports: tuple[tuple[str, Mapping[str, Any]], ...] = ()  # the names and types that `ti.aot.export_as` gave it

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Source(function)
        self.name, self.signature = self.source.name, self.source.signature
        declared = enumerate(self.signature.parameters.values())
        self.annotations = {each.name: kind_of(self.source, position, each) for position, each in declared}
        self.result: CompoundType | None = None
        if (returned := self.signature.return_annotation) not in (None, self.signature.empty):
            signature.require_valid_result(returned)
            self.result = value_type(returned)
            if self.result is None:
                raise TaichiSyntaxError(f"Invalid return type annotation of Taichi kernel {self.name}: {returned!r}")
        functools.update_wrapper(self, function)

    @functools.cached_property
    def _arrangers(self) -> dict[tuple[object, ...], signature.Arranger]:
        """For each way in which it has been called: the count of positional arguments, and the keywords."""
        return {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if not (isinstance(instance, type) or hasattr(type(instance), "_data_oriented")):
            return MethodType(_refuse_plain_class, instance)
        return BoundMethod(self, instance)

    def _for_program(self) -> _Compiled:
        compiled = self._compiled
        if compiled is None or not compiled.program.is_current:
            owner = program.current()
            with owner.lock:
                if (compiled := self._compiled) is None or compiled.program is not owner:
                    kept = {each.program: each for each in (*self._set_aside, compiled) if each and each.program.alive}
                    compiled = kept.pop(owner, None) or _Compiled(owner, self._parameters_for(owner))
                    self._compiled, self._set_aside = compiled, tuple(kept.values())
        return compiled

    def _parameters_for(self, owner: program.Program) -> list[Parameter]:
        parameters = [
            parameter_for(owner, name, f"Argument {name} of kernel {self.name}", annotation)
            for name, annotation in self.annotations.items()
        ]
        for position, parameter in enumerate(parameters, -bool(self.source.receiver)):
            parameter.position = position
        return parameters

    @property
    def parameters(self) -> list[Parameter]:
        return self._for_program().parameters

    def instance(self, key: Key, args: Sequence[Any]) -> Instance:
        """`key` has an entry for each parameter, as its `flatten` gives. Of `args`, only templates are used."""
        if (found := self._instance(key, args)).gradient_sources:
            raise TaichiCompilationError(
                f"Kernel {self.name} uses the .grad of an ndarray argument, which a graph or a module cannot pass. "
                "Make that an argument of its own."
            )
        return found

    def _instance(self, key: Key, args: Sequence[Any]) -> Instance:
        compiled = self._for_program()
        with compiled.program.lock:
            if key not in compiled.instances:
                try:
                    with within_recursion_limit(f"Kernel {self.name}"):
                        compiled.instances[key] = self._instantiate(compiled.program, key, args)
                except TaichiCompilationError as error:
                    if compiled.program.config.print_full_traceback:
                        raise
                    # The message shows the user's lines. The compiler's own frames would bury them.
                    cause = None if isinstance(error.__cause__, TaichiCompilationError) else error.__cause__
                    raise error.with_traceback(None) from cause
                for identity in _identities(key):  # so that a field passed as a template is freed when dropped
                    if isinstance(identity.target, weakref.ref):
                        weakref.finalize(identity.target(), _forget, weakref.ref(compiled), key).atexit = False
            return compiled.instances[key]

    def _instantiate(self, owner: program.Program, key: Key, args: Sequence[Any]) -> Instance:
        require_all_placed(owner)
        state = KernelTrace(owner.config)
        params: list[ir.Param] = []
        with trace.tracing(state):
            frame = Frame(state, self.source, _refuse_early_return)
            for parameter, known, value in zip(self.parameters, key, args, strict=True):
                seen = parameter.declare(known, value, params)
                if isinstance(parameter, TemplateParameter):
                    state.reads.template(parameter.name, seen)
                is_struct = isinstance(self.annotations[parameter.name], StructType)  # a kernel may change its copy
                frame.bind(parameter.name, variable(seen) if is_struct else seen, "Kernel argument")
            end = run_function(frame)
            value, node = end.value if end else (None, self.source.tree)
            results = frame.visit(lambda *_: self._store_results(state, value), node)
        if not all(array in params for array in state.gradients):
            raise TaichiCompilationError(f"Kernel {self.name} uses the .grad of a .grad, which has none")
        traced = ir.Kernel(self.name, (*params, *state.gradients.values()), results, state.finish(), (*state.messages,))
        code = prepare_kernel(replace(traced, factorisations=tuple(state.factorisations), stopped=state.stopped()))
        used = set(fields_of(code.traced or code))  # A field that only gave its shape is not kept alive.
        environment = Environment({view.slot: view for view in state.fields if view.slot in used})
        captures = Captures(self.name, state.reads.finish())
        if walk.cooperates(code.body):
            instance = Instance(owner, *compiled_alone(owner, code, environment), captures)
        else:
            instance = Instance(owner, code, environment, captures)
        instance.gradient_sources = tuple(map(params.index, state.gradients))
        return instance

    def _store_results(self, state: KernelTrace, value: Any) -> tuple[ir.Buffer, ...]:
        if self.result is None:
            if value is not None:
                raise TaichiSyntaxError(
                    "A kernel with a return value must be annotated with a return type, e.g. def func() -> ti.f32"
                )
            return ()
        if value is None:
            raise TaichiSyntaxError("Kernel has a return type but does not have a return statement")
        try:
            scalars = iter(self.result._scalars(convert(value, self.result)))
        except TaichiTypeError as error:
            raise TaichiTypeError(f"Return {_mismatch(self.result, value)}: {error}") from None
        require_returnable(value, self.result)
        members = self.result._members()
        results = tuple(
            ir.Buffer("result", ir.Kind.RESULT, dtype, 0, shape, ir.Layout((), ())) for dtype, shape in members
        )
        for buffer in results:
            for component in range(buffer.components):
                state.store(ir.Place(buffer, (), ir.const(component)), next(scalars).value)
        return results

    def suited_to(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple["Kernel", Sequence[Any]]:
        """The kernel that takes these, and those of `args` that it takes. Only a routine has several."""
        return self, args

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if (arrange := self._arrangers.get(way := (len(args), *kwargs))) is None:
            arrange = self._arrangers[way] = signature.arranger(self.name, self.signature, len(args), list(kwargs))
        return arrange(args, kwargs)

    @property
    def autodiff_mode(self) -> AutodiffMode:
        """In which a call would run now."""
        return owner.watcher.mode if (owner := program.peek()) and owner.watcher else AutodiffMode.NONE

    def grad(self, *args: Any, **kwargs: Any) -> None:
        """Runs its adjoint, which moves the `.grad` of what it writes to the `.grad` of what it reads."""
        from ti_runtime.ad import calls  # Most programs take no derivatives, and need not load it.

        trace.require_python_scope(f"{self.name}.grad")
        calls.call_of(*self._checked(self._for_program(), self._positional(args, kwargs)), "grad").run_adjoint()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if trace.active.trace is not None:
            raise TaichiSyntaxError(
                f"Kernels cannot call other kernels. I.e., nested kernels are not allowed. Make {self.name} a @ti.func."
            )
        compiled = self._compiled
        if compiled and (kwargs or len(args) != compiled.arity):
            args, kwargs = self._positional(args, kwargs), {}
        if not compiled or (results := compiled.launch(args)) is MISSED:
            results = self._check_and_launch(args, kwargs)
        return self.result._build(chain.from_iterable(results)) if results and self.result else None

    def _checked(self, compiled: _Compiled, args: tuple[Any, ...]) -> tuple[Instance, Values]:
        values = Values()
        key = tuple([parameter.flatten(args[k], values) for k, parameter in enumerate(compiled.parameters)])
        instance = compiled.instances.get(key) or self._instance(key, args)
        if instance.captures.watched:
            instance.captures.check()
        return instance, values

    def _check_and_launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Results:
        compiled = self._for_program()
        if kwargs or len(args) != compiled.arity:
            args = self._positional(args, kwargs)
        instance, values = self._checked(compiled, args)
        if instance.gradient_sources:
            from ti_runtime.ad import calls

            calls.with_gradients(instance, values)
        if watcher := compiled.program.watcher:
            return watcher.launch(self, args, instance, values)  # type: ignore[no-any-return]
        if values.has_foreign:
            return instance.launcher.run_foreign(values)
        results = instance.launcher.call(values)
        checks = [instance.captures.check] if instance.captures.watched else []
        if not instance.gradient_sources:  # an array may be given another `.grad`
            compiled.shortcuts.remember(instance.launcher, args, values, checks)
        return results

    def __repr__(self) -> str:
        return f"<ti.kernel {self.name}>"


def kernel(function: Callable[..., Any]) -> Kernel:
    """Makes a function that Python calls and the device runs. Its outermost loops are parallel."""
    return Kernel(function)


def data_oriented(cls: Class) -> Class:
    """Lets a class have kernels as methods. Each is compiled for each instance, whose attributes are constants."""
    cls._data_oriented = True  # type: ignore[attr-defined]
    return cls
